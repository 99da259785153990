//! 18 has a hook that runs after each plan is printed.

use std::ffi::c_char;
use std::sync::OnceLock;

use pgrx::pg_sys::{self, ExplainState, IntoClause, ParamListInfo, PlannedStmt, QueryEnvironment};

use super::name_planner;

static PREVIOUS: OnceLock<pg_sys::explain_per_plan_hook_type> = OnceLock::new();

pub fn install() {
    // SAFETY: a backend has one thread.
    unsafe {
        PREVIOUS.get_or_init(|| pg_sys::explain_per_plan_hook);
        pg_sys::explain_per_plan_hook = Some(after_plan);
    }
}

/// The hook sees every EXPLAIN as it is.
///
/// # Safety
/// `statement` is a utility statement.
pub unsafe fn with_explain_hooked(statement: *mut PlannedStmt) -> *mut PlannedStmt {
    statement
}

unsafe extern "C-unwind" fn after_plan(
    statement: *mut PlannedStmt,
    into: *mut IntoClause,
    state: *mut ExplainState,
    text: *const c_char,
    parameters: ParamListInfo,
    environment: *mut QueryEnvironment,
) {
    // SAFETY: PostgreSQL's own arguments, and nothing here needs dropping.
    unsafe {
        name_planner(statement, state);
        if let Some(previous) = PREVIOUS.get().copied().flatten() {
            previous(statement, into, state, text, parameters, environment);
        }
    }
}
