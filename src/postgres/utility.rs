//! The hook around utility statements. It is unguarded, so that their errors pass as they are.

use std::ffi::c_char;

use pgrx::pg_sys::{
    self, DestReceiver, ParamListInfo, PlannedStmt, ProcessUtility_hook_type, ProcessUtilityContext, QueryCompletion,
    QueryEnvironment,
};

use super::global::Global;
use super::{in_use, version};

static PREVIOUS: Global<ProcessUtility_hook_type> = Global::new(None);

pub fn install() {
    // SAFETY: hooks are set while the library loads.
    unsafe {
        PREVIOUS.set(pg_sys::ProcessUtility_hook);
        pg_sys::ProcessUtility_hook = Some(run);
    }
}

unsafe extern "C-unwind" {
    fn standard_ProcessUtility(
        statement: *mut PlannedStmt,
        text: *const c_char,
        is_read_only: bool,
        context: ProcessUtilityContext::Type,
        parameters: ParamListInfo,
        environment: *mut QueryEnvironment,
        destination: *mut DestReceiver,
        completion: *mut QueryCompletion,
    );
}

unsafe extern "C-unwind" fn run(
    statement: *mut PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: ProcessUtilityContext::Type,
    parameters: ParamListInfo,
    environment: *mut QueryEnvironment,
    destination: *mut DestReceiver,
    completion: *mut QueryCompletion,
) {
    let next = PREVIOUS.get().unwrap_or(standard_ProcessUtility);
    // SAFETY: the hook's own arguments, and nothing here needs dropping.
    unsafe {
        let statement = version::with_explain_hooked(statement);
        in_use::holding_claims((*(*statement).utilityStmt).type_, || {
            next(statement, text, is_read_only, context, parameters, environment, destination, completion);
        });
    }
}
