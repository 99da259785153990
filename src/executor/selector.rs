//! `PartitionSelector`: passes a join's build rows on, and tells scans which partitions can match them.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::rc::Rc;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, ExecutorStart_hook_type, NodeTag, PlanState, QueryDesc};

use super::channel::{KeyCollector, LeafChannel};
use super::node::{self, Input, Node, Operator};
use super::pruning::{PlannedLeaves, Router};
use super::spec::{SelectorSpec, SelectorTarget};
use crate::batch::Batch;
use crate::postgres::error::keeping_errors_whole;
use crate::postgres::explain::Explain;
use crate::postgres::global::Global;
use crate::postgres::node::Ptr;
use crate::postgres::partition::LeafSet;
use crate::postgres::planning::may_run_our_nodes;

pub struct Selector {
    number: u32,
    input: Input,
    targets: Vec<Target>,
    /// Whether the input is only a part of the build side, so that the join says when all of it has been seen.
    held: bool,
}

struct Target {
    channel: Rc<LeafChannel>,
    conditions: Vec<Ptr>,
    /// Missing if the node will not run.
    routing: Option<Routing>,
    keys: Vec<KeyCollector>,
}

struct Routing {
    leaves: Rc<PlannedLeaves>,
    router: Router,
    /// Once all of these are selected, further rows change nothing.
    reachable: LeafSet,
    selected: LeafSet,
}

impl Target {
    /// A join begins its probe side first, so the scan has already told the channel of its leaves.
    fn new(node: Node, spec: &SelectorTarget) -> Self {
        let channel = LeafChannel::open(node, spec.channel);
        channel.depend_on(node.plan_state());
        let conditions: Vec<Ptr> = spec.conditions.iter().map(|&index| node.expression(index)).collect();
        let routing = channel.leaves.get().map(|leaves| {
            let tree = leaves.tree();
            // The scan applies the other conditions itself. They matter here only to complete a key.
            let useful = |condition: &&Ptr| tree.has_compound_key() || mentions_input(**condition);
            let conditions: Vec<Ptr> = conditions.iter().filter(useful).copied().collect();
            let mut router = Router::new(node, tree, spec.range_index, &conditions);
            let mut reachable = router.reachable(tree);
            leaves.keep_planned(&mut reachable);
            Routing { leaves: Rc::clone(leaves), selected: router.start(tree), router, reachable }
        });
        let keys = spec.keys.iter().map(|key| KeyCollector::new(node, node.expression(key.value), key.most)).collect();
        Self { channel, conditions, routing, keys }
    }
}

fn mentions_input(expression: Ptr) -> bool {
    expression.cast::<pg_sys::Var>().is_some_and(|var| var.varno == pg_sys::OUTER_VAR)
        || expression.any_child(mentions_input)
}

impl Selector {
    pub fn begin(node: Node, spec: SelectorSpec) -> Self {
        let input = node.outer();
        let targets: Vec<Target> = spec.targets.iter().map(|target| Target::new(node, target)).collect();
        targets.iter().for_each(|target| target.channel.selector.set(spec.number));
        if !node.plan().scan.plan.allParam.is_null() {
            PARAMETERIZED_SELECTORS.set(PARAMETERIZED_SELECTORS.get().wrapping_add(1));
        }
        Self { number: spec.number, input, targets, held: false }
    }

    /// From now on the end of the input does not finish the selection: `finish` does.
    pub fn hold(&mut self) {
        self.held = true;
    }

    /// Selects the partitions that some build rows can match.
    fn route(&mut self, rows: &Batch) {
        for routing in self.targets.iter_mut().filter_map(|target| target.routing.as_mut()) {
            if !routing.reachable.is_subset(&routing.selected) {
                routing.router.route(routing.leaves.tree(), rows, &mut routing.selected);
            }
        }
    }

    /// For each scan, the planned leaves that the rows so far can match.
    pub fn selections(&self) -> Vec<LeafSet> {
        let routings = self.targets.iter().filter_map(|target| target.routing.as_ref());
        routings.map(|routing| routing.leaves.to_read(&routing.selected)).collect()
    }

    /// Takes the [`Self::selections`] of the whole build side.
    pub fn finish(&self, selections: Vec<LeafSet>) {
        let targets = self.targets.iter().filter(|target| target.routing.is_some());
        targets.zip(selections).for_each(|(target, selected)| target.channel.publish(selected));
    }
}

impl Operator for Selector {
    fn next(&mut self) -> Option<Batch> {
        let batch = self.input.next();
        for Target { channel, keys, .. } in &mut self.targets {
            match &batch {
                Some(rows) => keys.iter_mut().for_each(|key| key.add(rows)),
                None => channel.publish_keys(keys.iter().map(KeyCollector::list).collect()),
            }
        }
        match &batch {
            Some(rows) => self.route(rows),
            None if self.held => {}
            None => self.finish(self.selections()),
        }
        batch
    }

    fn rescan(&mut self) {
        for target in &mut self.targets {
            target.channel.withdraw();
            target.keys.iter_mut().for_each(KeyCollector::clear);
            if let Some(routing) = &mut target.routing {
                routing.selected = routing.router.start(routing.leaves.tree());
            }
        }
        self.input.rescan();
    }

    fn end(&mut self) {
        self.input.end();
    }

    fn explain(&self, explain: &mut Explain) {
        explain.integer("Selector", None, self.number.into());
        let conditions = self.targets.iter().map(|target| explain.conjunction(&target.conditions)).collect::<Vec<_>>();
        explain.list("Selects", conditions.iter().filter(|text| !text.is_empty()));
    }
}

thread_local! {
    /// How many selectors have begun whose build rows depend on parameters.
    static PARAMETERIZED_SELECTORS: Cell<u32> = const { Cell::new(0) };
}

static PREVIOUS_START: Global<ExecutorStart_hook_type> = Global::new(None);

/// A selection is stale as soon as the `Hash` above its selector has changed parameters, and PostgreSQL does not tell
/// a node who its parent is. So once a plan with such a selector has begun, a hook introduces the two.
pub fn install() {
    // SAFETY: hooks are set while the library loads.
    unsafe {
        PREVIOUS_START.set(pg_sys::ExecutorStart_hook);
        pg_sys::ExecutorStart_hook = Some(start_executor);
    }
}

/// Every statement starts here, so it is unguarded: errors pass as they are.
unsafe extern "C-unwind" fn start_executor(query: *mut QueryDesc, flags: c_int) {
    unsafe extern "C-unwind" {
        fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    }
    let next = PREVIOUS_START.get().unwrap_or(standard_ExecutorStart);
    // SAFETY: the hook's own arguments, and nothing here needs dropping. A started plan's state is complete.
    unsafe {
        if !may_run_our_nodes(query) {
            return next(query, flags);
        }
        let before = PARAMETERIZED_SELECTORS.get();
        keeping_errors_whole(|| next(query, flags));
        if PARAMETERIZED_SELECTORS.get() != before {
            let subplans = crate::postgres::list::pointers::<PlanState>((*(*query).estate).es_subplanstates);
            for plan in subplans.chain([(*query).planstate]) {
                introduce_parents(plan, std::ptr::null_mut());
            }
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn introduce_parents(state: *mut PlanState, context: *mut c_void) -> bool {
    // SAFETY: an initialized node or null, and a `Hash` has an input.
    unsafe {
        let Some(state) = Ptr::new(state) else { return false };
        if state.tag() == NodeTag::T_HashState
            && let Some(selector) = Ptr::new(state.lefttree).and_then(node::operator_of::<Selector>)
        {
            selector.targets.iter().for_each(|target| target.channel.depend_on(state));
        }
        pg_sys::planstate_tree_walker(state.raw(), Some(introduce_parents), context)
    }
}
