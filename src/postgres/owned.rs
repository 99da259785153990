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
