//! The hooks through which PostgreSQL calls the planner side of the extension.

use std::ffi::{CStr, c_char, c_int};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, ParamListInfo, PlannedStmt, Query};
use pgrx::pgrx_extern_c_guard;

use super::global::Global;
use super::node::Ptr;
use super::version;

pub trait Planner {
    /// Whether the query goes straight to the planner that was there before. Every statement comes through here, so it
    /// runs unguarded: it must neither panic nor call PostgreSQL.
    fn waves_through(query: Ptr<Query>) -> bool;
    fn plan(request: Request) -> Ptr<PlannedStmt>;
    /// What EXPLAIN calls the planner that made a plan.
    fn name(statement: Ptr<PlannedStmt>) -> Option<&'static CStr>;
    /// Must not read the catalog.
    fn extensions_changed();
    /// Must not read the catalog.
    fn table_changed();
}

static PREVIOUS: Global<pg_sys::planner_hook_type> = Global::new(None);

pub fn install<P: Planner>() {
    version::hook_explain(P::name);
    // SAFETY: runs once, in the postmaster, while libraries are preloaded.
    unsafe {
        PREVIOUS.set(pg_sys::planner_hook);
        pg_sys::planner_hook = Some(plan::<P>);
        pg_sys::CacheRegisterRelcacheCallback(Some(table_changed::<P>), 0.into());
        pg_sys::CacheRegisterSyscacheCallback(version::EXTENSION_CACHE as i32, Some(extensions_changed::<P>), 0.into());
    }
}

/// One call of the planner.
#[derive(Clone, Copy)]
pub struct Request {
    pub query: Ptr<Query>,
    pub parameters: Option<Ptr<pg_sys::ParamListInfoData>>,
    text: *const c_char,
    options: c_int,
}

impl Request {
    /// As for a query that a client has sent. The request must not outlive `text`.
    pub fn of(query: Ptr<Query>, text: &CStr) -> Request {
        Request { query, parameters: None, text: text.as_ptr(), options: pg_sys::CURSOR_OPT_PARALLEL_OK as c_int }
    }

    /// Whether a `CURSOR_OPT_*` flag is set.
    pub fn wants(self, option: u32) -> bool {
        self.options & option as c_int != 0
    }

    /// Has the planner that was there before plan `query`, which it may change.
    pub fn pass_on(self, query: Ptr<Query>) -> Ptr<PlannedStmt> {
        // SAFETY: the arguments that this planner was called with.
        let statement = unsafe { Ptr::new(pg_guard_ffi_boundary(|| self.call_previous(query))) };
        statement.expect("a planner returns a plan")
    }

    /// # Safety
    /// An error jumps over the caller.
    unsafe fn call_previous(self, query: Ptr<Query>) -> *mut PlannedStmt {
        unsafe extern "C-unwind" {
            fn standard_planner(_: *mut Query, _: *const c_char, _: c_int, _: ParamListInfo) -> *mut PlannedStmt;
        }
        let parameters = self.parameters.map_or(std::ptr::null_mut(), Ptr::raw);
        // SAFETY: the arguments that this planner was called with.
        unsafe { PREVIOUS.get().unwrap_or(standard_planner)(query.raw(), self.text, self.options, parameters) }
    }
}

unsafe extern "C-unwind" fn plan<P: Planner>(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    parameters: ParamListInfo,
) -> *mut PlannedStmt {
    // SAFETY: PostgreSQL passes a query, and parameters or null, which outlive the call. Nothing here needs dropping.
    unsafe {
        let request =
            Request { query: Ptr::new(query).unwrap_unchecked(), parameters: Ptr::new(parameters), text, options };
        if P::waves_through(request.query) { request.call_previous(request.query) } else { plan_guarded::<P>(request) }
    }
}

/// # Safety
/// An error jumps over the caller.
#[inline(never)]
unsafe fn plan_guarded<P: Planner>(request: Request) -> *mut PlannedStmt {
    // SAFETY: passed on to the caller.
    unsafe { super::error::keeping_errors_whole(|| pgrx_extern_c_guard(|| P::plan(request).raw())) }
}

unsafe extern "C-unwind" fn extensions_changed<P: Planner>(_argument: Datum, _cache: c_int, _hash: u32) {
    // SAFETY: called from C.
    unsafe { pgrx_extern_c_guard(P::extensions_changed) }
}

unsafe extern "C-unwind" fn table_changed<P: Planner>(_argument: Datum, _table: pg_sys::Oid) {
    // SAFETY: called from C.
    unsafe { pgrx_extern_c_guard(P::table_changed) }
}
