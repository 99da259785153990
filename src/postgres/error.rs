//! Keeps PostgreSQL's errors whole on their way through Rust.
//!
//! pgrx turns an error into a panic, and raises it anew where the panic reaches C. The copy has no context, position
//! or object names, and a SQLSTATE that pgrx does not know becomes XX000. So an error context callback saves each
//! error as it is first raised, and writes its fields back into the copy.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use pgrx::pg_sys::panic::{CaughtError, ErrorReportWithLevel};
use pgrx::pg_sys::{self, ErrorContextCallback, ErrorData, MemoryContext};

// These are called while an error is being raised, where pgrx's guards must not be.
unsafe extern "C-unwind" {
    fn geterrcode() -> c_int;
    fn CopyErrorData() -> *mut ErrorData;
    fn FreeErrorData(error: *mut ErrorData);
    fn errcode(code: c_int) -> c_int;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_log(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
    fn errcontext_msg(format: *const c_char, ...) -> c_int;
    fn errposition(position: c_int) -> c_int;
    fn internalerrposition(position: c_int) -> c_int;
    fn internalerrquery(query: *const c_char) -> c_int;
    fn err_generic_string(field: c_int, text: *const c_char) -> c_int;
}

/// Set from the moment that an error becomes a panic until its copy is raised.
static UNWINDING: AtomicBool = AtomicBool::new(false);
/// Advances whenever work starts or an error has been turned into a panic.
static PROGRESS: AtomicU32 = AtomicU32::new(0);

fn note_progress() {
    PROGRESS.store(PROGRESS.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
}

/// Covers the running of our plans. Call it once, when the library is loaded.
pub fn install() {
    let pgrx_hook = std::panic::take_hook();
    // Under RUST_BACKTRACE, pgrx's hook keeps a backtrace, which then goes into the detail of PostgreSQL's next error.
    // Printing it takes megabytes, so only a bug may have one.
    std::panic::set_hook(Box::new(move |panic| match panic.payload().downcast_ref() {
        Some(CaughtError::PostgresError(_)) => {
            UNWINDING.store(true, Ordering::Relaxed);
            note_progress();
        }
        _ if panic.payload().is::<ErrorReportWithLevel>() => {}
        _ => pgrx_hook(panic),
    }));
    super::version::hook_executor_run();
}

struct Saved {
    error: *mut ErrorData,
    memory: MemoryContext,
    /// The [`PROGRESS`] at the last error, if that was for want of memory.
    short_at: Option<u32>,
}

/// Runs `work`, which calls C or a `#[pg_guard]` function.
///
/// # Safety
/// An error jumps over this frame and its caller's, so neither may hold anything that needs dropping.
pub unsafe fn keeping_errors_whole<T>(work: impl FnOnce() -> T + Copy) -> T {
    crate::allocator::hold_spare();
    note_progress();
    // SAFETY: the callback is removed before its frame ends; after an error, whoever catches it resets the stack.
    unsafe {
        let mut saved = Saved { error: std::ptr::null_mut(), memory: pg_sys::CurrentMemoryContext, short_at: None };
        let previous = pg_sys::error_context_stack;
        let mut callback = ErrorContextCallback { previous, callback: Some(on_report), arg: (&raw mut saved).cast() };
        pg_sys::error_context_stack = &raw mut callback;
        let result = work();
        pg_sys::error_context_stack = previous;
        if !saved.error.is_null() {
            FreeErrorData(saved.error);
        }
        result
    }
}

unsafe extern "C-unwind" fn on_report(saved: *mut c_void) {
    /// The first two characters of a SQLSTATE, of which `00` and `01` are no errors.
    const CLASS_MASK: c_int = 0xFFF;
    const WARNING_CLASS: c_int = 1 << 6;
    const OUT_OF_MEMORY: c_int = pgrx::PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as c_int;
    // SAFETY: PostgreSQL is raising a report, and passes the argument given above.
    unsafe {
        let saved = &mut *saved.cast::<Saved>();
        if matches!(geterrcode() & CLASS_MASK, 0 | WARNING_CLASS) {
            return;
        }
        // A copy that fails for want of memory raises another error, and a few of those restart the server.
        let short_at = (geterrcode() == OUT_OF_MEMORY).then(|| PROGRESS.load(Ordering::Relaxed));
        let is_stuck = std::mem::replace(&mut saved.short_at, short_at) == short_at && short_at.is_some();
        if is_stuck && !crate::allocator::hold_spare() {
            super::host::end_session();
        }
        crate::allocator::release_spare();
        let reporting = std::ptr::replace(&raw mut pg_sys::CurrentMemoryContext, saved.memory);
        let mut unneeded = CopyErrorData();
        pg_sys::CurrentMemoryContext = reporting;
        let is_copy = UNWINDING.swap(false, Ordering::Relaxed);
        match saved.error.as_ref() {
            Some(original) if is_copy && original.lineno == (*unneeded).lineno => restore(original),
            _ => std::mem::swap(&mut saved.error, &mut unneeded),
        }
        if !unneeded.is_null() {
            FreeErrorData(unneeded);
        }
    }
}

/// # Safety
/// An error is being raised.
unsafe fn restore(original: &ErrorData) {
    type Setter = unsafe extern "C-unwind" fn(*const c_char, ...) -> c_int;
    let texts: [(Setter, *mut c_char); 5] = [
        (errmsg_internal, original.message),
        (errdetail_internal, original.detail),
        (errdetail_log, original.detail_log),
        (errhint, original.hint),
        (errcontext_msg, original.context),
    ];
    let names = [
        (pg_sys::PG_DIAG_SCHEMA_NAME, original.schema_name),
        (pg_sys::PG_DIAG_TABLE_NAME, original.table_name),
        (pg_sys::PG_DIAG_COLUMN_NAME, original.column_name),
        (pg_sys::PG_DIAG_DATATYPE_NAME, original.datatype_name),
        (pg_sys::PG_DIAG_CONSTRAINT_NAME, original.constraint_name),
    ];
    // SAFETY: each string is terminated, and is copied.
    unsafe {
        errcode(original.sqlerrcode);
        errposition(original.cursorpos);
        internalerrposition(original.internalpos);
        internalerrquery(original.internalquery);
        for (set, text) in texts.into_iter().filter(|(_, text)| !text.is_null()) {
            set(c"%s".as_ptr(), text);
        }
        for (field, name) in names.into_iter().filter(|(_, name)| !name.is_null()) {
            err_generic_string(field.into(), name);
        }
    }
}
