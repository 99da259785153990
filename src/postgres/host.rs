//! Gives the code that knows nothing of PostgreSQL its ways to stop.

use std::ffi::{c_char, c_int};
use std::ptr::null;

use pgrx::{PgSqlErrorCode, pg_sys};

use crate::batch::host::{self, Host};

pub fn install() {
    host::install(Host { check_interrupts, out_of_memory });
    crate::allocator::set_last_resort(end_session);
}

fn check_interrupts() {
    pgrx::check_for_interrupts!();
    if !crate::allocator::hold_spare() {
        out_of_memory();
    }
}

fn out_of_memory() -> ! {
    pgrx::ereport!(ERROR, PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, "out of memory");
}

/// May run inside the allocator or a report, so it neither allocates in Rust nor unwinds.
pub(super) fn end_session() -> ! {
    unsafe extern "C-unwind" {
        fn errstart(level: c_int, domain: *const c_char) -> bool;
        fn errcode(code: c_int) -> c_int;
        fn errmsg(format: *const c_char, ...) -> c_int;
        fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
    }
    // SAFETY: the steps of `ereport`, which at this level exits the process. Reports have memory set aside for them.
    unsafe {
        pg_sys::error_context_stack = std::ptr::null_mut();
        errstart(pg_sys::FATAL as c_int, null());
        errcode(PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as c_int);
        errmsg(c"out of memory".as_ptr());
        errfinish(c"pg_cascades".as_ptr(), 0, null());
    }
    std::process::abort()
}
