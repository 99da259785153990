//! What all custom nodes share: one trait, and a handle on the node's plan and state.

mod callbacks;
mod input;
mod portions;
mod usage;

use std::any::Any;
use std::ffi::c_void;

use pgrx::pg_sys::{self, CustomScan, CustomScanState, EState, ParallelContext, PlanState};

pub use self::callbacks::{custom_scan, operator_of, register};
pub use self::input::Input;
pub use self::portions::Portions;
pub use self::usage::Usage;
use super::expression::Scope;
use super::spec::ExprIndex;
use super::spill::Exchange;
use crate::batch::Batch;
use crate::postgres::explain::Explain;
use crate::postgres::list;
use crate::postgres::node::{Ptr, nodes};

/// The work of one kind of node. It is dropped with the query's memory context, also after an error, so its `Drop`
/// must not call PostgreSQL. No node supports backward scans, or mark and restore.
pub trait Operator: Any {
    /// More of the node's own rows, before `plan.qual` and `plan.targetlist`. The batch may borrow memory that stays
    /// valid until the next call. After `None` there is no further call before a rescan.
    fn next(&mut self) -> Option<Batch>;

    /// The conjuncts of `plan.qual` that are still to be tested on the rows of `next`.
    fn remaining_qual(&self, node: Node) -> Vec<Ptr> {
        node.qual()
    }

    /// Says, before the first `next`, that the parent takes batches and not rows.
    fn serve_batches(&mut self) {}

    /// Starts over. The inputs already know which of their parameters have changed.
    fn rescan(&mut self);

    /// Ends the inputs and gives back what PostgreSQL tracks. It is not called after an error.
    fn end(&mut self);

    fn explain(&self, _explain: &mut Explain) {}

    /// What it has used in this process, if it holds rows.
    fn usage(&self) -> Option<Usage> {
        None
    }

    /// Where a node keeps the exchange through which its processes hand each other batches. The methods below then
    /// look after it.
    fn exchange(&mut self) -> Option<&mut Option<Exchange>> {
        None
    }

    /// Lets go of all that came through the exchange, which is about to be emptied.
    fn release_exchanged(&mut self) {}

    /// The bytes of shared memory that a `parallel_aware` node needs for a leader and this many workers.
    ///
    /// A plan may run without workers and without any of the shared-memory calls.
    fn shared_size(&mut self, workers: usize) -> usize {
        self.exchange().map_or(0, |_| Exchange::shared_size(workers))
    }

    /// In the leader, before the workers start. The memory is not zeroed.
    fn initialize_shared(&mut self, shared: Shared) {
        self.exchange().into_iter().for_each(|exchange| *exchange = Exchange::create(shared));
    }

    /// In the leader, between two runs of the workers. The node's `rescan` may come before or after it.
    fn reinitialize_shared(&mut self, _shared: Shared) {
        if let Some(&mut Some(exchange)) = self.exchange() {
            self.release_exchanged();
            exchange.reset();
        }
    }

    /// In a worker, before its first `next`.
    fn attach_shared(&mut self, shared: Shared) {
        self.exchange().into_iter().for_each(|exchange| *exchange = Some(Exchange::attach(shared)));
    }

    /// No more rows are wanted for now, and shared memory is about to go. It may be called more than once.
    fn shutdown(&mut self) {
        if self.exchange().and_then(Option::take).is_some() {
            self.release_exchanged();
        }
    }
}

/// A node's part of the parallel query's shared memory.
#[derive(Clone, Copy)]
pub struct Shared {
    pub node: Node,
    /// As many bytes as `shared_size` asked for.
    pub memory: *mut c_void,
    /// Known only in the leader.
    pub context: Option<Ptr<ParallelContext>>,
}

/// A custom node that is being executed.
#[derive(Clone, Copy)]
pub struct Node {
    state: Ptr<CustomScanState>,
    flags: i32,
}

impl Node {
    pub fn state(self) -> Ptr<CustomScanState> {
        self.state
    }

    pub fn plan_state(self) -> Ptr<PlanState> {
        // SAFETY: a node's state starts with a `PlanState`.
        unsafe { Ptr::new(self.state.raw()).expect("a node is not null") }
    }

    pub fn plan(self) -> Ptr<CustomScan> {
        // SAFETY: the plan outlives its execution.
        unsafe { Ptr::new(self.state.ss.ps.plan.cast()).expect("a node has a plan") }
    }

    pub fn estate(self) -> Ptr<EState> {
        // SAFETY: the executor's state outlives its nodes.
        unsafe { Ptr::new(self.state.ss.ps.state).expect("a node has an executor state") }
    }

    /// Whether the node will only be explained, never run.
    pub fn explain_only(self) -> bool {
        self.flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as i32 != 0
    }

    pub fn expression(self, index: ExprIndex) -> Ptr {
        // SAFETY: `custom_exprs` is a list of expressions.
        unsafe { nodes(self.plan().custom_exprs) }.nth(index).expect("the plan data names an element of custom_exprs")
    }

    /// The conjuncts of `plan.qual`.
    pub fn qual(self) -> Vec<Ptr> {
        // SAFETY: a list of expressions.
        unsafe { nodes(self.plan().scan.plan.qual) }.collect()
    }

    /// The expressions of `custom_scan_tlist`, one for each column of the node's own row.
    pub fn row(self) -> Vec<Ptr> {
        // SAFETY: a target list.
        unsafe { expressions_of(self.plan().custom_scan_tlist) }
    }

    /// The expressions of `plan.targetlist`.
    pub fn targets(self) -> Vec<Ptr> {
        // SAFETY: a target list.
        unsafe { expressions_of(self.plan().scan.plan.targetlist) }
    }

    /// Initializes `lefttree`. Call it once.
    pub fn outer(mut self) -> Input {
        let input = Input::new(self, self.plan().scan.plan.lefttree);
        self.state.ss.ps.lefttree = input.state().raw();
        input
    }

    /// Initializes `righttree`. Call it once.
    pub fn inner(mut self) -> Input {
        let input = Input::new(self, self.plan().scan.plan.righttree);
        self.state.ss.ps.righttree = input.state().raw();
        input
    }

    /// Reads one of the statement's subplans, which the executor has initialized before any node that refers to it.
    pub fn subplan(self, plan_id: i32) -> Input {
        // SAFETY: a list of plan states, some of which may be null.
        let state = unsafe {
            list::pointers(self.estate().es_subplanstates).nth(plan_id as usize - 1).and_then(|s| Ptr::new(s))
        };
        Input::of_state(self, state.expect("a subplan comes before its readers"))
    }

    /// Initializes one more input, at any time. `plan` runs in the query's memory context.
    pub fn add_member(mut self, plan: impl FnOnce() -> Ptr<pg_sys::Plan>) -> Input {
        Scope::new(self.plan_state()).in_query_memory(|| {
            let input = Input::new(self, plan().raw());
            // SAFETY: a list of plan states, or null.
            self.state.custom_ps = unsafe { pg_sys::lappend(self.state.custom_ps, input.state().raw()) };
            input
        })
    }

    /// Sets a `PARAM_EXEC` slot that this node owns. The value must last as long as anything may read it.
    pub fn set_parameter(self, id: i32, value: Option<pg_sys::Datum>) {
        // SAFETY: the plan reserves the slot.
        let slot = unsafe { &mut *self.estate().es_param_exec_vals.add(id as usize) };
        (slot.value, slot.isnull) = (value.unwrap_or(pg_sys::Datum::null()), value.is_none());
    }

    /// Initializes `custom_plans`. Call it once.
    pub fn members(mut self) -> Vec<Input> {
        // SAFETY: `custom_plans` is a list of plans.
        let plans = unsafe { list::pointers(self.plan().custom_plans) };
        let inputs: Vec<Input> = plans.map(|plan| Input::new(self, plan)).collect();
        self.state.custom_ps = list::of_pointers(inputs.iter().map(|input| input.state().raw::<PlanState>()));
        inputs
    }
}

/// # Safety
/// `targets` is a target list that outlives the result.
unsafe fn expressions_of(targets: *mut pg_sys::List) -> Vec<Ptr> {
    // SAFETY: passed on to the caller.
    unsafe {
        let entries = nodes::<pg_sys::TargetEntry>(targets);
        entries.map(|entry| Ptr::new(entry.expr.cast()).expect("a target entry has an expression")).collect()
    }
}
