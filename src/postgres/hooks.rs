//! The hooks through which PostgreSQL calls the planner side of the extension.

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use pgrx::pg_guard;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, ParamListInfo, PlannedStmt, Query};

use super::node::Ptr;
use super::version;

#[derive(Clone, Copy)]
pub struct Handlers {
    pub plan: fn(Request) -> Ptr<PlannedStmt>,
    /// What EXPLAIN calls the planner that made a plan.
    pub planner_name: version::PlannerName,
    /// Must not read the catalog.
    pub extensions_changed: fn(),
    /// Must not read the catalog.
    pub table_changed: fn(),
}

#[derive(Clone, Copy)]
struct Installed {
    handlers: Handlers,
    previous_planner: pg_sys::planner_hook_type,
}

thread_local! {
    static INSTALLED: Cell<Option<Installed>> = const { Cell::new(None) };
}

fn installed() -> Installed {
    INSTALLED.get().expect("hooks run only once they are installed")
}

pub fn install(handlers: Handlers) {
    version::hook_explain(handlers.planner_name);
    // SAFETY: runs once, in the postmaster, while libraries are preloaded.
    unsafe {
        INSTALLED.set(Some(Installed { handlers, previous_planner: pg_sys::planner_hook }));
        pg_sys::planner_hook = Some(plan);
        pg_sys::CacheRegisterRelcacheCallback(Some(table_changed), 0.into());
        pg_sys::CacheRegisterSyscacheCallback(version::EXTENSION_CACHE as i32, Some(extensions_changed), 0.into());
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
    pub fn of(query: Ptr<Query>, text: &std::ffi::CStr) -> Request {
        Request { query, parameters: None, text: text.as_ptr(), options: pg_sys::CURSOR_OPT_PARALLEL_OK as c_int }
    }

    /// Whether a `CURSOR_OPT_*` flag is set.
    pub fn wants(self, option: u32) -> bool {
        self.options & option as c_int != 0
    }

    /// Has the planner that was there before plan `query`, which it may change.
    pub fn pass_on(self, query: Ptr<Query>) -> Ptr<PlannedStmt> {
        let parameters = self.parameters.map_or(std::ptr::null_mut(), Ptr::raw);
        // SAFETY: the arguments that this planner was called with.
        let statement = unsafe {
            Ptr::new(match installed().previous_planner {
                Some(previous) => pg_guard_ffi_boundary(|| previous(query.raw(), self.text, self.options, parameters)),
                None => pg_sys::standard_planner(query.raw(), self.text, self.options, parameters),
            })
        };
        statement.expect("a planner returns a plan")
    }
}

unsafe extern "C-unwind" fn plan(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    parameters: ParamListInfo,
) -> *mut PlannedStmt {
    // SAFETY: PostgreSQL's own arguments, and nothing here needs dropping.
    unsafe { super::error::keeping_errors_whole(|| guarded_plan(query, text, options, parameters)) }
}

#[pg_guard]
unsafe extern "C-unwind" fn guarded_plan(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    parameters: ParamListInfo,
) -> *mut PlannedStmt {
    // SAFETY: PostgreSQL passes a query, and parameters or null, which outlive the call.
    let (query, parameters) = unsafe { (Ptr::new(query).expect("there is a query"), Ptr::new(parameters)) };
    (installed().handlers.plan)(Request { query, parameters, text, options }).raw()
}

#[pg_guard]
unsafe extern "C-unwind" fn extensions_changed(_argument: Datum, _cache: c_int, _hash: u32) {
    (installed().handlers.extensions_changed)();
}

#[pg_guard]
unsafe extern "C-unwind" fn table_changed(_argument: Datum, _table: pg_sys::Oid) {
    (installed().handlers.table_changed)();
}
