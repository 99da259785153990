//! Before 18, the one hook that runs while a plan's output is still open is `ExecutorEnd`, which is not given that
//! output. So the hook at the start of EXPLAIN remembers it.
//!
//! No hook here holds anything that needs dropping, so errors may jump over them.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::ptr::{fn_addr_eq, null_mut};
use std::sync::OnceLock;
use std::time::Instant;

use pgrx::pg_guard;
use pgrx::pg_sys::{
    self, BufferUsage, CmdType, ExplainState, IntoClause, Node, NodeTag, ParamListInfo, PlannedStmt, Query, QueryDesc,
    QueryEnvironment,
};

use super::name_planner;
use crate::postgres::node::{Ptr, Tagged};
use crate::postgres::owned::give_to_context;

type ExplainHook = unsafe extern "C-unwind" fn(
    *mut Query,
    c_int,
    *mut IntoClause,
    *mut ExplainState,
    *const c_char,
    ParamListInfo,
    *mut QueryEnvironment,
);

// Without pgrx's guards, which would change the errors that pass through.
unsafe extern "C-unwind" {
    fn standard_ExecutorEnd(query: *mut QueryDesc);
    fn ExplainOneUtility(
        statement: *mut Node,
        into: *mut IntoClause,
        state: *mut ExplainState,
        text: *const c_char,
        parameters: ParamListInfo,
        environment: *mut QueryEnvironment,
    );
}

#[derive(Clone, Copy)]
struct Previous {
    explain: pg_sys::ExplainOneQuery_hook_type,
    end: pg_sys::ExecutorEnd_hook_type,
}

static PREVIOUS: OnceLock<Previous> = OnceLock::new();

fn previous() -> Previous {
    *PREVIOUS.get().expect("hooks run only once they are installed")
}

pub fn install() {
    // SAFETY: a backend has one thread.
    unsafe {
        PREVIOUS.get_or_init(|| Previous { explain: pg_sys::ExplainOneQuery_hook, end: pg_sys::ExecutorEnd_hook });
        pg_sys::ExplainOneQuery_hook = Some(explain);
        pg_sys::ExecutorEnd_hook = Some(end);
    }
}

thread_local! {
    /// The outputs whose memory is still there.
    static OUTPUTS: RefCell<Vec<*mut ExplainState>> = const { RefCell::new(Vec::new()) };
}

struct Remembered(*mut ExplainState);

impl Drop for Remembered {
    fn drop(&mut self) {
        OUTPUTS.with_borrow_mut(|outputs| outputs.retain(|output| *output != self.0));
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn remember(state: *mut ExplainState) {
    // SAFETY: the output was allocated in a memory context, which is live.
    unsafe { give_to_context(pg_sys::GetMemoryChunkContext(state.cast()), Remembered(state)) };
    OUTPUTS.with_borrow_mut(|outputs| outputs.push(state));
}

unsafe extern "C-unwind" fn end(query: *mut QueryDesc) {
    // SAFETY: PostgreSQL's own argument, and remembered outputs are live. Printing a plan sets `pstmt`.
    unsafe {
        let statement = (*query).plannedstmt;
        let has_printed_it = |state: &*mut ExplainState| (**state).pstmt == statement;
        if let Some(state) = OUTPUTS.with_borrow(|outputs| outputs.iter().copied().find(has_printed_it)) {
            // A cached plan may run again while the output's memory lasts.
            (*state).pstmt = null_mut();
            name_planner(statement, state);
        }
        previous().end.unwrap_or(standard_ExecutorEnd)(query);
    }
}

unsafe extern "C-unwind" fn explain(
    query: *mut Query,
    options: c_int,
    into: *mut IntoClause,
    state: *mut ExplainState,
    text: *const c_char,
    parameters: ParamListInfo,
    environment: *mut QueryEnvironment,
) {
    // SAFETY: PostgreSQL's own arguments.
    unsafe {
        remember(state);
        let next = previous().explain.unwrap_or(standard_ExplainOneQuery);
        match (*query).utilityStmt {
            utility if utility.is_null() => next(query, options, into, state, text, parameters, environment),
            utility => ExplainOneUtility(utility, into, state, text, parameters, environment),
        }
    }
}

impl Tagged for pg_sys::ExplainStmt {
    const TAG: NodeTag = NodeTag::T_ExplainStmt;
}

/// EXPLAIN of a utility statement such as EXECUTE bypasses [`explain`], unless that statement is labelled a SELECT. No
/// other extension's hook may see the label, so it is left off when one comes before ours.
///
/// # Safety
/// `statement` is a utility statement.
#[pg_guard]
pub unsafe extern "C-unwind" fn with_explain_hooked(statement: *mut PlannedStmt) -> *mut PlannedStmt {
    // SAFETY: a utility statement, which outlives the copies of its nodes.
    let redirected = || unsafe {
        let outer = Ptr::new(statement)?;
        let command = Ptr::new(outer.utilityStmt)?.cast::<pg_sys::ExplainStmt>()?;
        let query = Ptr::new(command.query)?.cast::<Query>()?;
        let is_first = { pg_sys::ExplainOneQuery_hook }.is_some_and(|hook| fn_addr_eq(hook, explain as ExplainHook));
        if !is_first || query.utilityStmt.is_null() {
            return None;
        }
        let (mut outer, mut command, mut query) = (outer.shallow_copy(), command.shallow_copy(), query.shallow_copy());
        (outer.utilityStmt, command.query, query.commandType) = (command.raw(), query.raw(), CmdType::CMD_SELECT);
        Some(outer.raw())
    };
    redirected().unwrap_or(statement)
}

cfg_select! {
    feature = "pg17" => {
        unsafe extern "C-unwind" {
            fn standard_ExplainOneQuery(
                query: *mut Query,
                options: c_int,
                into: *mut IntoClause,
                state: *mut ExplainState,
                text: *const c_char,
                parameters: ParamListInfo,
                environment: *mut QueryEnvironment,
            );
        }
    }
    _ => {
        unsafe extern "C-unwind" {
            fn pg_plan_query(
                query: *mut Query,
                text: *const c_char,
                options: c_int,
                parameters: ParamListInfo,
            ) -> *mut PlannedStmt;
            fn ExplainOnePlan(
                statement: *mut PlannedStmt,
                into: *mut IntoClause,
                state: *mut ExplainState,
                text: *const c_char,
                parameters: ParamListInfo,
                environment: *mut QueryEnvironment,
                planning_time: *const pg_sys::instr_time,
                planning_buffers: *const BufferUsage,
            );
        }

        /// What EXPLAIN does without a hook, which only 17 offers as a function.
        #[allow(non_snake_case)]
        unsafe extern "C-unwind" fn standard_ExplainOneQuery(
            query: *mut Query,
            options: c_int,
            into: *mut IntoClause,
            state: *mut ExplainState,
            text: *const c_char,
            parameters: ParamListInfo,
            environment: *mut QueryEnvironment,
        ) {
            // SAFETY: the hook's arguments, and this process's own counters.
            unsafe {
                let (started, before, mut used) = (Instant::now(), pg_sys::pgBufferUsage, BufferUsage::default());
                let statement = pg_plan_query(query, text, options, parameters);
                let time = started.elapsed();
                let time = cfg_select! {
                    feature = "pg15" => pg_sys::instr_time { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() },
                    _ => pg_sys::instr_time { ticks: time.as_nanos() as i64 },
                };
                pg_sys::BufferUsageAccumDiff(&mut used, &raw const pg_sys::pgBufferUsage, &before);
                let used = if (*state).buffers { &raw const used } else { std::ptr::null() };
                ExplainOnePlan(statement, into, state, text, parameters, environment, &time, used);
            }
        }
    }
}
