//! Parses and runs a statement that a user has handed to a function, with that user's rights.

use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, DestReceiver, Oid, PlanState, PlannedStmt, Query, QueryDesc, TupleTableSlot};

use super::node::{Ptr, nodes};
use super::slot::Slot;
use super::version;

/// Runs `work` read-only, and then undoes whatever it has changed, settings included.
pub fn without_effects<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the subtransaction ends here on every path, and its end restores `XactReadOnly`.
    unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::XactReadOnly = true;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        pg_sys::CurrentMemoryContext = memory;
        if outcome.is_err() {
            pg_sys::FlushErrorState();
        }
        pg_sys::RollbackAndReleaseCurrentSubTransaction();
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        outcome.unwrap_or_else(|error| resume_unwind(error))
    }
}

/// As SET LOCAL does.
pub fn set_local(name: &CStr, value: &CStr) {
    use pg_sys::{GucAction::GUC_ACTION_LOCAL, GucContext::PGC_USERSET, GucSource::PGC_S_SESSION};
    // SAFETY: both strings are copied.
    unsafe {
        pg_sys::set_config_option(
            name.as_ptr(),
            value.as_ptr(),
            PGC_USERSET,
            PGC_S_SESSION,
            GUC_ACTION_LOCAL,
            true,
            0,
            false,
        )
    };
}

/// The queries that `text` amounts to, with views and row security applied, and their tables locked.
pub fn analyze(text: &CStr) -> Vec<Ptr<Query>> {
    // SAFETY: the queries are copied out of SPI's memory before it is freed. A syntax error does not return.
    unsafe {
        let memory = pg_sys::CurrentMemoryContext;
        pg_sys::SPI_connect();
        let prepared = pg_sys::SPI_prepare(text.as_ptr(), 0, std::ptr::null_mut());
        pg_sys::CurrentMemoryContext = memory;
        let sources = nodes::<pg_sys::CachedPlanSource>(pg_sys::SPI_plan_get_plan_sources(prepared));
        let queries = sources.flat_map(|source| nodes::<Query>(source.query_list)).map(Ptr::deep_copy).collect();
        pg_sys::SPI_finish();
        queries
    }
}

/// Plans a copy of `query` through all planner hooks, as if the client had sent it.
pub fn plan(query: Ptr<Query>, text: &CStr) -> Ptr<PlannedStmt> {
    let (options, parameters) = (pg_sys::CURSOR_OPT_PARALLEL_OK as i32, std::ptr::null_mut());
    // SAFETY: a valid query that nobody else reads.
    unsafe { Ptr::new(pg_sys::pg_plan_query(query.deep_copy().raw(), text.as_ptr(), options, parameters)) }
        .expect("a query has a plan")
}

/// Raises the error that EXPLAIN would if the user lacks a privilege that the plan needs.
pub fn require_privileges(plan: Ptr<PlannedStmt>, text: &CStr) {
    execute(plan, text, &mut |_| {}, (pg_sys::EXEC_FLAG_EXPLAIN_ONLY, 0), |_| {});
}

/// Whether the current user may read every row and column of a table, and so its statistics too.
pub fn is_wholly_readable(table: Oid) -> bool {
    // SAFETY: catalog lookups on a locked table.
    unsafe {
        pg_sys::pg_class_aclcheck(table, pg_sys::GetUserId(), pg_sys::ACL_SELECT as pg_sys::AclMode)
            == pg_sys::AclResult::ACLCHECK_OK
            && pg_sys::check_enable_rls(table, Oid::INVALID, true) != pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
    }
}

/// Runs a plan under the active snapshot, and drops its rows.
pub fn run(plan: Ptr<PlannedStmt>, text: &CStr) {
    execute(plan, text, &mut |_| {}, (0, 0), |_| {});
}

/// Like `run`, but shows each row to `take_row`, and then each plan node that has run to `take_node`.
pub fn observe(
    plan: Ptr<PlannedStmt>,
    text: &CStr,
    mut take_row: impl FnMut(Slot),
    mut take_node: impl FnMut(Ptr<PlanState>),
) {
    #[pg_guard]
    unsafe extern "C-unwind" fn visit(state: *mut PlanState, context: *mut c_void) -> bool {
        // SAFETY: an initialized node or null, and the context given below.
        unsafe {
            let Some(node) = Ptr::new(state) else { return false };
            if node.instrument.as_ref().is_some_and(|counts| counts.running || counts.nloops > 0.0) {
                (*context.cast::<&mut dyn FnMut(Ptr<PlanState>)>())(node);
            }
            pg_sys::planstate_tree_walker(state, Some(visit), context)
        }
    }
    let mut take_node: &mut dyn FnMut(Ptr<PlanState>) = &mut take_node;
    execute(plan, text, &mut take_row, (0, pg_sys::InstrumentOption::INSTRUMENT_ROWS), |query| {
        // SAFETY: the plan has not ended, and `take_node` outlives the walk.
        unsafe { visit(query.planstate, (&raw mut take_node).cast()) };
    });
}

#[repr(C)]
struct Receiver<'a> {
    base: DestReceiver,
    take_row: &'a mut dyn FnMut(Slot),
}

#[pg_guard]
unsafe extern "C-unwind" fn receive(slot: *mut TupleTableSlot, receiver: *mut DestReceiver) -> bool {
    // SAFETY: a filled slot, and the receiver that `execute` made.
    unsafe { ((*receiver.cast::<Receiver>()).take_row)(Slot::new(slot).expect("there is a row")) };
    true
}

fn execute(
    plan: Ptr<PlannedStmt>,
    text: &CStr,
    take_row: &mut dyn FnMut(Slot),
    (flags, instruments): (u32, pg_sys::InstrumentOption::Type),
    before_end: impl FnOnce(Ptr<QueryDesc>),
) {
    // SAFETY: the executor's steps in their order. The receiver and the text outlive them.
    unsafe {
        let mut receiver =
            Receiver { base: DestReceiver { receiveSlot: Some(receive), ..*pg_sys::None_Receiver }, take_row };
        let query = pg_sys::CreateQueryDesc(
            plan.raw(),
            text.as_ptr(),
            pg_sys::GetActiveSnapshot(),
            std::ptr::null_mut(),
            (&raw mut receiver).cast(),
            std::ptr::null_mut(),
            std::ptr::null_mut(),
            instruments as i32,
        );
        pg_sys::ExecutorStart(query, flags as i32);
        if flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY == 0 {
            version::run_to_end(query);
            pg_sys::ExecutorFinish(query);
        }
        before_end(Ptr::new(query).expect("PostgreSQL returns a descriptor"));
        pg_sys::ExecutorEnd(query);
        pg_sys::FreeQueryDesc(query);
    }
}

/// A value as the client would receive it, in the current memory context.
pub fn printed<'a>(value: pg_sys::Datum, ty: Oid) -> &'a CStr {
    let (mut function, mut is_varlena) = (Oid::INVALID, false);
    // SAFETY: an output function returns a terminated string for a value of its type.
    unsafe {
        pg_sys::getTypeOutputInfo(ty, &mut function, &mut is_varlena);
        CStr::from_ptr(pg_sys::OidOutputFunctionCall(function, value))
    }
}
