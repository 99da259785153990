//! Adds the planner's name to each plan that EXPLAIN prints.

#[cfg_attr(feature = "pg18", path = "per_plan.rs")]
#[cfg_attr(not(feature = "pg18"), path = "at_executor_end.rs")]
mod hooks;

use std::ffi::CStr;
use std::sync::OnceLock;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, ExplainState, PlannedStmt};

pub use self::hooks::with_explain_hooked;
use crate::postgres::node::Ptr;

pub type PlannerName = fn(Ptr<PlannedStmt>) -> Option<&'static CStr>;

static PLANNER_NAME: OnceLock<PlannerName> = OnceLock::new();

/// Call it once, when the library is loaded.
pub fn hook_explain(planner_name: PlannerName) {
    PLANNER_NAME.get_or_init(|| planner_name);
    hooks::install();
}

#[pg_guard]
unsafe extern "C-unwind" fn name_planner(statement: *mut PlannedStmt, state: *mut ExplainState) {
    // SAFETY: EXPLAIN has just printed this plan.
    unsafe {
        if let Some(name) = Ptr::new(statement).zip(PLANNER_NAME.get()).and_then(|(plan, name)| name(plan)) {
            pg_sys::ExplainPropertyText(c"Optimizer".as_ptr(), name.as_ptr(), state);
        }
    }
}

impl Ptr<ExplainState> {
    /// Whether a column needs its table's name.
    pub fn has_several_tables(self) -> bool {
        cfg_select! {
            feature = "pg18" => self.rtable_size > 1,
            // SAFETY: the field is null or a list.
            _ => unsafe { self.rtable.as_ref() }.is_some_and(|entries| entries.length > 1),
        }
    }
}
