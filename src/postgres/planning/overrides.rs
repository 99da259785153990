//! Changes to the globals of PostgreSQL's planner, for the length of one call.

use pgrx::pg_sys;

/// Puts a global back when it is dropped, which an error on its way up also does.
#[must_use]
pub struct Override<T: Copy> {
    place: *mut T,
    previous: T,
}

impl<T: Copy> Override<T> {
    /// # Safety
    /// `place` is a global of this one thread.
    unsafe fn new(place: *mut T, value: T) -> Self {
        // SAFETY: passed on to the caller.
        Override { place, previous: unsafe { place.replace(value) } }
    }
}

impl<T: Copy> Drop for Override<T> {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        unsafe { self.place.write(self.previous) }
    }
}

pub fn aggregating_by_leaf() -> Override<bool> {
    // SAFETY: a setting.
    unsafe { Override::new(&raw mut pg_sys::enable_partitionwise_aggregate, true) }
}

pub fn without_pruning() -> Override<bool> {
    // SAFETY: a setting.
    unsafe { Override::new(&raw mut pg_sys::enable_partition_pruning, false) }
}

/// Citus's hook on a table's paths crashes unless its planner hook is at work, in any database of the server.
pub fn without_citus() -> Option<Override<pg_sys::set_rel_pathlist_hook_type>> {
    // SAFETY: a hook, and a setting that need not exist.
    unsafe {
        let hook = &raw mut pg_sys::set_rel_pathlist_hook;
        let is_loaded = (*hook).is_some() && !pg_sys::GetConfigOption(c"citus.version".as_ptr(), true, false).is_null();
        is_loaded.then(|| Override::new(hook, None))
    }
}
