//! Rust values that belong to a memory context.

use std::ffi::c_void;
use std::ptr::NonNull;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, MemoryContext, MemoryContextCallback};

/// Keeps `value` until `context` is reset or deleted, which an error does too. Its `Drop` must not call PostgreSQL.
///
/// # Safety
/// `context` is a live memory context.
pub unsafe fn give_to_context<T: 'static>(context: MemoryContext, value: T) -> NonNull<T> {
    #[pg_guard]
    unsafe extern "C-unwind" fn release<T>(value: *mut c_void) {
        // SAFETY: the box made below; a callback runs once.
        drop(unsafe { Box::from_raw(value.cast::<T>()) });
    }
    // SAFETY: the callback lives in the context that it is registered with.
    unsafe {
        let callback =
            pg_sys::MemoryContextAllocZero(context, size_of::<MemoryContextCallback>()).cast::<MemoryContextCallback>();
        let value = NonNull::from(Box::leak(Box::new(value)));
        (*callback).func = Some(release::<T>);
        (*callback).arg = value.as_ptr().cast();
        pg_sys::MemoryContextRegisterResetCallback(context, callback);
        value
    }
}

/// A memory context for garbage, below the one that was current when it was made, and freed with that one.
pub struct Scratch(MemoryContext);

impl Scratch {
    pub fn new() -> Self {
        let (first, largest) = (pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize, pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize);
        // SAFETY: the name is a constant, as PostgreSQL requires.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(pg_sys::CurrentMemoryContext, c"scratch".as_ptr(), 0, first, largest)
        })
    }

    /// Runs `work` in this context, after freeing what earlier work left there.
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context is live. After an error, PostgreSQL chooses the current context anew.
        unsafe {
            pg_sys::MemoryContextReset(self.0);
            let previous = pg_sys::MemoryContextSwitchTo(self.0);
            let result = work();
            pg_sys::MemoryContextSwitchTo(previous);
            result
        }
    }
}
