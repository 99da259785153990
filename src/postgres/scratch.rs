//! Memory contexts for garbage.

use pgrx::pg_sys::{self, MemoryContext};

use super::fmgr::guarded;

/// It lies below the context that was current when it was made, and is freed with that one.
#[derive(Clone, Copy)]
pub struct Scratch(MemoryContext);

impl Scratch {
    pub fn new() -> Self {
        Self::with_blocks(pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize, pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize)
    }

    /// For what one function leaves behind, since a plan may call many.
    pub fn small() -> Self {
        Self::with_blocks(1 << 10, 1 << 20)
    }

    fn with_blocks(first: usize, largest: usize) -> Self {
        let name = c"pg_cascades scratch".as_ptr();
        // SAFETY: the name is a constant, as PostgreSQL requires.
        Self(unsafe { pg_sys::AllocSetContextCreateInternal(pg_sys::CurrentMemoryContext, name, 0, first, largest) })
    }

    /// Runs `work` in this context. What it allocates lasts until the next call.
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.empty();
        self.as_current(work)
    }

    /// Runs `work` in this context, behind one guard, and then frees what it allocated there.
    ///
    /// # Safety
    /// As for [`guarded`].
    pub unsafe fn run_guarded<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: passed on to the caller.
        let result = self.as_current(|| unsafe { guarded(work) });
        self.empty();
        result
    }

    /// Makes this the current context again, after the work has left it.
    #[inline]
    pub fn resume(self) {
        // SAFETY: a live context.
        unsafe { pg_sys::CurrentMemoryContext = self.0 }
    }

    #[inline]
    fn as_current<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: both contexts are live. After an error, PostgreSQL chooses the current one anew.
        unsafe {
            let outer = std::ptr::replace(&raw mut pg_sys::CurrentMemoryContext, self.0);
            let result = work();
            pg_sys::CurrentMemoryContext = outer;
            result
        }
    }

    #[inline]
    fn empty(self) {
        // SAFETY: a live context, whose content lasts only until this call.
        unsafe { reset(self.0) }
    }
}

/// As `MemoryContextReset`, without the cost of a guard when there is nothing to free.
///
/// # Safety
/// The context is live, and nothing in or below it is used again.
#[inline]
pub unsafe fn reset(context: MemoryContext) {
    // SAFETY: passed on to the caller.
    unsafe {
        // The flag says nothing of the contexts below, such as that of an expanded array.
        if !(*context).isReset || !(*context).firstchild.is_null() {
            pg_sys::MemoryContextReset(context);
        }
    }
}
