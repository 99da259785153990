//! The extension's regions of the server's shared memory.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_void};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::{pg_guard, pg_sys};

#[derive(Clone, Copy)]
pub struct Region {
    pub name: &'static CStr,
    /// Called once the server's settings are final.
    pub bytes: fn() -> usize,
    /// Takes the memory, which is aligned, starts as zeroes, and outlives every backend.
    pub attach: unsafe fn(*mut c_void),
}

type Hook = Option<unsafe extern "C-unwind" fn()>;

thread_local! {
    static REGIONS: RefCell<Vec<Region>> = const { RefCell::new(Vec::new()) };
    static PREVIOUS_REQUEST: Cell<Hook> = const { Cell::new(None) };
    static PREVIOUS_STARTUP: Cell<Hook> = const { Cell::new(None) };
}

/// Call it while the library is being preloaded.
pub fn reserve(region: Region) {
    if REGIONS.with_borrow(Vec::is_empty) {
        // SAFETY: hooks are set while the library loads.
        unsafe {
            PREVIOUS_REQUEST.set(pg_sys::shmem_request_hook);
            PREVIOUS_STARTUP.set(pg_sys::shmem_startup_hook);
            pg_sys::shmem_request_hook = Some(request);
            pg_sys::shmem_startup_hook = Some(attach);
        }
    }
    REGIONS.with_borrow_mut(|regions| regions.push(region));
}

#[pg_guard]
unsafe extern "C-unwind" fn request() {
    // SAFETY: this is the hook in which memory may be requested.
    unsafe {
        PREVIOUS_REQUEST.get().into_iter().for_each(|previous| pg_guard_ffi_boundary(|| previous()));
        for region in REGIONS.with_borrow(Vec::clone) {
            pg_sys::RequestAddinShmemSpace((region.bytes)());
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn attach() {
    // SAFETY: the memory that was requested. The postmaster makes it before any backend runs, so no lock is needed.
    unsafe {
        PREVIOUS_STARTUP.get().into_iter().for_each(|previous| pg_guard_ffi_boundary(|| previous()));
        for region in REGIONS.with_borrow(Vec::clone) {
            let (bytes, mut existed) = ((region.bytes)(), false);
            let memory = pg_sys::ShmemInitStruct(region.name.as_ptr(), bytes, &mut existed);
            if !existed {
                memory.cast::<u8>().write_bytes(0, bytes);
            }
            (region.attach)(memory);
        }
    }
}
