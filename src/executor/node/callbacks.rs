//! The callbacks through which PostgreSQL drives an [`Operator`].

use std::any::Any;
use std::ffi::{CStr, CString, c_int, c_void};

use pgrx::pg_guard;
use pgrx::pg_sys::{
    self, CustomExecMethods, CustomScan, CustomScanMethods, CustomScanState, EState, ExplainState, List, NodeTag,
    ParallelContext, PlanState, TupleTableSlot,
};

use super::{Node, Operator, Shared};
use crate::batch::Batch;
use crate::batch::host::check_interrupts;
use crate::executor::spec::Spec;
use crate::executor::tail::Tail;
use crate::postgres::explain::Explain;
use crate::postgres::list;
use crate::postgres::node::{Ptr, nodes};
use crate::postgres::owned::give_to_context;
use crate::postgres::parallel::process_number;

/// Tables of callbacks, which PostgreSQL only reads.
struct Methods<T>(T);

// SAFETY: they point only to functions and constant strings.
unsafe impl<T> Sync for Methods<T> {}

const fn named(name: &'static CStr) -> Methods<CustomScanMethods> {
    Methods(CustomScanMethods { CustomName: name.as_ptr(), CreateCustomScanState: Some(create) })
}

static TABLE_SCAN: Methods<CustomScanMethods> = named(c"TableScan");
static DYNAMIC_TABLE_SCAN: Methods<CustomScanMethods> = named(c"DynamicTableScan");
static SHARD_SCAN: Methods<CustomScanMethods> = named(c"ShardScan");
static SELECTOR: Methods<CustomScanMethods> = named(c"PartitionSelector");
static PROJECT: Methods<CustomScanMethods> = named(c"BatchProject");
static APPEND: Methods<CustomScanMethods> = named(c"BatchAppend");
static HASH_JOIN: Methods<CustomScanMethods> = named(c"BatchHashJoin");
static AGGREGATE: Methods<CustomScanMethods> = named(c"BatchAggregate");
static SORT: Methods<CustomScanMethods> = named(c"BatchSort");
static WINDOW: Methods<CustomScanMethods> = named(c"BatchWindow");
static CTE_SCAN: Methods<CustomScanMethods> = named(c"BatchCteScan");

static EXECUTION: Methods<CustomExecMethods> = Methods(CustomExecMethods {
    CustomName: c"pg_cascades".as_ptr(),
    BeginCustomScan: Some(begin),
    ExecCustomScan: Some(next_row),
    EndCustomScan: Some(end),
    ReScanCustomScan: Some(rescan),
    MarkPosCustomScan: None,
    RestrPosCustomScan: None,
    EstimateDSMCustomScan: Some(shared_size),
    InitializeDSMCustomScan: Some(initialize_shared),
    ReInitializeDSMCustomScan: Some(reinitialize_shared),
    InitializeWorkerCustomScan: Some(attach_shared),
    ShutdownCustomScan: Some(shutdown),
    ExplainCustomScan: Some(explain),
});

/// Makes the nodes known by name, so that parallel workers can read plans that hold them.
pub fn register() {
    let scans = [&TABLE_SCAN, &DYNAMIC_TABLE_SCAN, &SHARD_SCAN, &CTE_SCAN];
    for methods in scans.into_iter().chain([&SELECTOR, &PROJECT, &APPEND, &HASH_JOIN, &AGGREGATE, &SORT, &WINDOW]) {
        // SAFETY: the table is static.
        unsafe { pg_sys::RegisterCustomScanMethods(&methods.0) }
    }
}

/// A zeroed plan node with only `methods` and `custom_private` set.
pub fn custom_scan(spec: &Spec) -> Ptr<CustomScan> {
    let methods = match spec {
        Spec::Scan(scan) if scan.first_leaf == scan.range_index => &TABLE_SCAN,
        Spec::Scan(_) => &DYNAMIC_TABLE_SCAN,
        Spec::Shards(_) => &SHARD_SCAN,
        Spec::Selector(_) => &SELECTOR,
        Spec::Project(_) => &PROJECT,
        Spec::Append { .. } => &APPEND,
        Spec::HashJoin(_) => &HASH_JOIN,
        Spec::Aggregate(_) => &AGGREGATE,
        Spec::Sort(_) => &SORT,
        Spec::Window(_) => &WINDOW,
        Spec::Cte(_) => &CTE_SCAN,
    };
    let json = serde_json::to_vec(spec).expect("plan data is plain data");
    let json = CString::new(json).expect("JSON holds no zero byte");
    let mut plan = Ptr::<CustomScan>::make();
    plan.methods = &methods.0;
    // SAFETY: the string is terminated, and is copied.
    plan.custom_private = list::of_pointers([unsafe { pg_sys::makeString(pg_sys::pstrdup(json.as_ptr())) }]);
    plan
}

fn spec_of(plan: Ptr<CustomScan>) -> Spec {
    // SAFETY: `custom_scan` made the list, with one `String` node.
    let json = unsafe {
        CStr::from_ptr(nodes::<pg_sys::String>(plan.custom_private).next().expect("a node has plan data").sval)
    };
    serde_json::from_slice(json.to_bytes()).expect("plan data is a serialized Spec")
}

#[repr(C)]
struct State {
    base: CustomScanState,
    running: *mut Running,
}

/// An operator, and the filter and projection that follow it.
pub(super) struct Running {
    node: Node,
    source: Fused,
    tail: Tail,
}

struct Fused {
    operator: Box<dyn Operator>,
    finished: bool,
}

impl Fused {
    fn next(&mut self) -> Option<Batch> {
        if self.finished {
            return None;
        }
        check_interrupts();
        let batch = self.operator.next();
        self.finished = batch.is_none();
        batch
    }
}

impl Running {
    /// What runs behind an initialized node, if the node is one of ours.
    pub(super) fn of(state: Ptr<PlanState>) -> Option<Ptr<Self>> {
        // SAFETY: the tag and then the methods prove that the node is a `State`.
        unsafe {
            let state = (state.tag() == NodeTag::T_CustomScanState).then(|| state.raw::<CustomScanState>())?;
            std::ptr::eq((*state).methods, &EXECUTION.0).then(|| Ptr::new((*state.cast::<State>()).running))?
        }
    }

    pub(super) fn operator(&mut self) -> &mut dyn Operator {
        &mut *self.source.operator
    }

    pub(super) fn next_batch(&mut self) -> Option<Batch> {
        self.tail.next_batch(|| self.source.next())
    }
}

/// The operator of an initialized node, if it is a `T`.
pub fn operator_of<T: Operator>(state: Ptr<PlanState>) -> Option<Ptr<T>> {
    let mut running = Running::of(state)?;
    // SAFETY: the operator lives as long as its node.
    unsafe { Ptr::new((running.operator() as &mut dyn Any).downcast_mut::<T>()?) }
}

/// # Safety
/// `create` made the node and `begin` has returned.
unsafe fn running<'a>(state: *mut CustomScanState) -> &'a mut Running {
    // SAFETY: passed on to the caller. PostgreSQL does not enter a node that is already at work.
    unsafe { &mut *(*state.cast::<State>()).running }
}

#[pg_guard]
unsafe extern "C-unwind" fn create(_plan: *mut CustomScan) -> *mut pg_sys::Node {
    // SAFETY: all zeroes is a valid `State`.
    unsafe {
        let state = pg_sys::palloc0(size_of::<State>()).cast::<State>();
        (*state).base.ss.ps.type_ = NodeTag::T_CustomScanState;
        (*state).base.methods = &EXECUTION.0;
        state.cast()
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn begin(state: *mut CustomScanState, estate: *mut EState, flags: c_int) {
    check_interrupts();
    // SAFETY: `create` made the node, in the query's memory context.
    unsafe {
        // Otherwise WHERE CURRENT OF would take the scan slot for a stored row, and look for its address.
        (*state).ss.ss_currentRelation = std::ptr::null_mut();
        let node = Node { state: Ptr::new(state).expect("a callback is given its node"), flags };
        let operator = crate::executor::begin(node, spec_of(node.plan()));
        let tail = Tail::new(node, operator.remaining_qual(node));
        let running = Running { node, source: Fused { operator, finished: false }, tail };
        (*state.cast::<State>()).running = give_to_context((*estate).es_query_cxt, running).as_ptr();
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn next_row(state: *mut CustomScanState) -> *mut TupleTableSlot {
    // SAFETY: PostgreSQL calls this, and each callback below, only on a node that has begun.
    let Running { source, tail, .. } = unsafe { running(state) };
    tail.next_row(|| source.next())
}

#[pg_guard]
unsafe extern "C-unwind" fn rescan(state: *mut CustomScanState) {
    // SAFETY: the node has begun.
    let Running { source, tail, .. } = unsafe { running(state) };
    tail.reset();
    source.finished = false;
    source.operator.rescan();
}

/// # Safety
/// As for [`running`].
unsafe fn operator<'a>(state: *mut CustomScanState) -> &'a mut dyn Operator {
    // SAFETY: passed on to the caller.
    unsafe { running(state).operator() }
}

/// # Safety
/// As for [`running`], and the context is null or live.
unsafe fn shared(state: *mut CustomScanState, memory: *mut c_void, context: *mut ParallelContext) -> Shared {
    // SAFETY: passed on to the caller.
    unsafe { Shared { node: running(state).node, memory, context: Ptr::new(context) } }
}

#[pg_guard]
unsafe extern "C-unwind" fn end(state: *mut CustomScanState) {
    // SAFETY: the node has begun.
    unsafe { operator(state).end() }
}

#[pg_guard]
unsafe extern "C-unwind" fn shared_size(state: *mut CustomScanState, context: *mut ParallelContext) -> usize {
    // SAFETY: the node has begun, and the context is live.
    unsafe { operator(state).shared_size((*context).nworkers as usize) }
}

#[pg_guard]
unsafe extern "C-unwind" fn initialize_shared(
    state: *mut CustomScanState,
    context: *mut ParallelContext,
    memory: *mut c_void,
) {
    // SAFETY: the node has begun, and the context lasts until shutdown.
    unsafe { operator(state).initialize_shared(shared(state, memory, context)) }
}

#[pg_guard]
unsafe extern "C-unwind" fn reinitialize_shared(
    state: *mut CustomScanState,
    context: *mut ParallelContext,
    memory: *mut c_void,
) {
    // SAFETY: the node has begun, and the context lasts until shutdown.
    unsafe { operator(state).reinitialize_shared(shared(state, memory, context)) }
}

#[pg_guard]
unsafe extern "C-unwind" fn attach_shared(
    state: *mut CustomScanState,
    _toc: *mut pg_sys::shm_toc,
    memory: *mut c_void,
) {
    // SAFETY: the node has begun.
    unsafe { operator(state).attach_shared(shared(state, memory, std::ptr::null_mut())) }
}

#[pg_guard]
unsafe extern "C-unwind" fn shutdown(state: *mut CustomScanState) {
    // SAFETY: the node has begun.
    let Running { node, source, .. } = unsafe { running(state) };
    source.operator.shutdown();
    if process_number() > 0 {
        source.operator.usage().inspect(|usage| usage.report(node.plan_state()));
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn explain(state: *mut CustomScanState, ancestors: *mut List, output: *mut ExplainState) {
    // SAFETY: the node has begun, and these are the arguments of its EXPLAIN callback.
    unsafe {
        let plan = Ptr::new((*state).ss.ps.plan).expect("a node has a plan");
        let output = Ptr::new(output).expect("EXPLAIN has a state");
        let (Running { node, source, .. }, explain) = (running(state), &mut Explain::new(output, plan, ancestors));
        source.operator.explain(explain);
        source.operator.usage().inspect(|usage| usage.explain(node.plan_state(), explain));
    }
}
