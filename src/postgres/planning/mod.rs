//! The planner state that a statement's plan is built in: its range table, parameters and dependencies.

mod overrides;
mod single_table;

use pgrx::pg_sys::{self, NodeTag, Oid, PlannedStmt, Query, RTEKind, RangeTblEntry};

pub use self::single_table::{PathCost, SingleTable, Wishes};
use super::expr::{bitmap, exec_param, made, text};
use super::node::{Ptr, list_of};
use super::version::Permission;

/// Plans of ours depend on this made-up catalog row. The plan cache ignores it and keeps it, so it marks them.
const MARK: (i32, u32) = (pg_sys::SysCacheIdentifier::AGGFNOID as i32, 0xCA5C_ADE5);

#[inline]
pub fn is_ours(statement: Ptr<PlannedStmt>) -> bool {
    statement.dependencies().any(|item| (item.cacheId, item.hashValue) == MARK)
}

/// A worker's part of a plan has lost the mark.
///
/// # Safety
/// `query` is what an executor hook was given.
#[inline]
pub unsafe fn may_run_our_nodes(query: *mut pg_sys::QueryDesc) -> bool {
    // SAFETY: passed on to the caller, and a global of this one thread.
    unsafe { Ptr::new((*query).plannedstmt).is_some_and(is_ours) || pg_sys::ParallelWorkerNumber >= 0 }
}

#[derive(Clone, Copy)]
pub struct Planning {
    global: Ptr<pg_sys::PlannerGlobal>,
    /// PostgreSQL's expression routines reach `global` through it.
    root: Ptr<pg_sys::PlannerInfo>,
}

macro_rules! append {
    ($list:expr, $function:ident, $item:expr) => {{
        let item = $item;
        // SAFETY: the list is null or holds items of this kind.
        $list = unsafe { pg_sys::$function($list, item) };
        // SAFETY: it has just gained an item.
        unsafe { (*$list).length }
    }};
}

impl Planning {
    /// The values of `parameters` may be folded into the plan.
    pub fn new(parameters: Option<Ptr<pg_sys::ParamListInfoData>>) -> Self {
        let mut global = Ptr::<pg_sys::PlannerGlobal>::make();
        global.boundParams = parameters.map_or(std::ptr::null_mut(), Ptr::raw);
        global.maxParallelHazard = pg_sys::PROPARALLEL_UNSAFE as _;
        Planning { global, root: new_root(global, Ptr::make()) }
    }

    /// Simplifies constants and inlines SQL functions, as PostgreSQL does before it plans. Subqueries stay as they are.
    pub fn fold(self, expression: Ptr) -> Ptr {
        // SAFETY: valid planner state and expression. Only the fresh copy is changed in place.
        unsafe {
            let folded = pg_sys::eval_const_expressions(self.root.raw(), expression.raw());
            pg_sys::convert_saop_to_hashed_saop(folded);
            made(folded)
        }
    }

    /// Folds a condition, for which NULL is as good as FALSE, and takes common factors out of its ORs.
    pub fn fold_condition(self, condition: Ptr) -> Ptr {
        // SAFETY: a folded boolean expression.
        unsafe { made(pg_sys::canonicalize_qual(self.fold(condition).raw(), false)) }
    }

    /// The query that a SQL function in FROM amounts to, if it may be inlined.
    pub fn inline(self, function: Ptr<RangeTblEntry>) -> Option<Ptr<Query>> {
        // SAFETY: a function entry whose calls have been folded.
        unsafe { Ptr::new(pg_sys::inline_set_returning_function(self.root.raw(), function.raw())) }
    }

    /// Makes the plan depend on what an expression names, and looks up its operators' functions.
    pub fn depend_on(self, expression: Ptr) {
        // SAFETY: valid planner state and expression.
        unsafe { pg_sys::extract_query_dependencies_walker(expression.raw(), self.root.raw()) };
    }

    /// For one evaluation.
    pub fn cost(self, expression: Ptr) -> f64 {
        let mut cost = pg_sys::QualCost::default();
        // SAFETY: an expression without sublinks. Without a root, no statistics are sought for its variables.
        unsafe { pg_sys::cost_qual_eval_node(&mut cost, expression.raw(), std::ptr::null_mut()) };
        cost.per_tuple
    }

    pub fn is_parallel_safe(self, expression: Ptr) -> bool {
        // SAFETY: valid planner state and expression.
        unsafe { pg_sys::is_parallel_safe(self.root.raw(), expression.raw()) }
    }

    /// How many rows a call returns.
    pub fn rows(self, call: Ptr) -> f64 {
        // The root has no tables to look a column up in, so whatever comes from one becomes an unknown parameter.
        fn detached(node: Ptr) -> Ptr {
            match node.tag() {
                NodeTag::T_Var | NodeTag::T_SubLink | NodeTag::T_Aggref | NodeTag::T_GroupingFunc => {
                    exec_param(0, node.ty())
                }
                _ => node.map_children(detached),
            }
        }
        // SAFETY: valid planner state, and an expression without columns.
        unsafe { pg_sys::expression_returns_set_rows(self.root.raw(), detached(call).raw()) }
    }

    /// Adds an entry to the plan's range table, stripped of what the executor does not read. The executor checks
    /// `permission` whether or not the plan scans the entry.
    pub fn add_entry(self, entry: Ptr<RangeTblEntry>, permission: Option<Ptr<Permission>>) -> u32 {
        let mut flat = Ptr::<RangeTblEntry>::make();
        (flat.alias, flat.eref, flat.rtekind, flat.inFromCl) = (entry.alias, entry.eref, entry.rtekind, entry.inFromCl);
        (flat.relid, flat.inh, flat.relkind, flat.rellockmode) =
            (entry.relid, entry.inh, entry.relkind, entry.rellockmode);
        (flat.funcordinality, flat.ctename, flat.self_reference, flat.enrname) =
            (entry.funcordinality, entry.ctename, entry.self_reference, entry.enrname);
        if let Some(permission) = permission {
            permission.require_for(flat, self.global);
        }
        self.push_entry(flat)
    }

    /// An entry that only lets a cached plan lock a partition, and be told when it changes.
    pub fn add_leaf(self, leaf: Oid, names: Ptr<pg_sys::Alias>) -> u32 {
        let mut entry = Ptr::<RangeTblEntry>::make();
        (entry.rtekind, entry.relid, entry.eref) = (RTEKind::RTE_RELATION, leaf, names.raw());
        (entry.relkind, entry.rellockmode) = (pg_sys::RELKIND_RELATION as _, pg_sys::AccessShareLock as _);
        self.push_entry(entry)
    }

    /// An entry for a scan of something that is no table.
    pub fn add_derived(self, kind: RTEKind::Type, name: &[u8], columns: usize) -> u32 {
        let mut entry = Ptr::<RangeTblEntry>::make();
        (entry.rtekind, entry.eref, entry.ctename) = (kind, alias(name, columns).raw(), text(name));
        self.push_entry(entry)
    }

    fn push_entry(mut self, entry: Ptr<RangeTblEntry>) -> u32 {
        let index = append!(self.global.finalrtable, lappend, entry.raw());
        if entry.relid != Oid::INVALID && entry.rtekind != RTEKind::RTE_NAMEDTUPLESTORE {
            append!(self.global.relationOids, lappend_oid, entry.relid);
            self.global.add_relation(index);
        }
        index as u32
    }

    pub fn entry(self, index: u32) -> Ptr<RangeTblEntry> {
        // SAFETY: a list of entries.
        unsafe { super::node::nodes(self.global.finalrtable) }
            .nth(index as usize - 1)
            .expect("the entry has been added")
    }

    /// A new `PARAM_EXEC` slot. One without a type carries no value.
    pub fn add_param(mut self, ty: Option<Oid>) -> i32 {
        append!(self.global.paramExecTypes, lappend_oid, ty.unwrap_or(Oid::INVALID)) - 1
    }

    /// Returns its plan id. One that `rewinds` is run again and again without new parameters.
    pub fn add_subplan(mut self, plan: Ptr<pg_sys::Plan>, rewinds: bool) -> i32 {
        let id = append!(self.global.subplans, lappend, plan.raw());
        if rewinds {
            // SAFETY: the set is null or came from `bms_add_member`.
            self.global.rewindPlanIDs = unsafe { pg_sys::bms_add_member(self.global.rewindPlanIDs, id) };
        }
        id
    }

    pub fn next_node_id(mut self) -> i32 {
        self.global.lastPlanNodeId += 1;
        self.global.lastPlanNodeId - 1
    }

    /// The plan holds for this transaction's snapshot only.
    pub fn mark_transient(mut self) {
        self.global.transientPlan = true;
    }

    pub fn mark_parallel(mut self) {
        self.global.parallelModeNeeded = true;
    }

    pub fn finish(mut self, query: Ptr<Query>, plan: Ptr<pg_sys::Plan>, jit_flags: i32) -> Ptr<PlannedStmt> {
        let mut mark = Ptr::<pg_sys::PlanInvalItem>::make();
        (mark.cacheId, mark.hashValue) = MARK;
        append!(self.global.invalItems, lappend, mark.raw());
        let (global, mut out) = (self.global, Ptr::<PlannedStmt>::make());
        (out.commandType, out.queryId, out.canSetTag, out.utilityStmt) =
            (query.commandType, query.queryId, query.canSetTag, query.utilityStmt);
        (out.hasReturning, out.stmt_location, out.stmt_len) =
            (!query.returningList.is_null(), query.stmt_location, query.stmt_len);
        (out.transientPlan, out.dependsOnRole, out.parallelModeNeeded) =
            (global.transientPlan, global.dependsOnRole, global.parallelModeNeeded);
        (out.planTree, out.subplans, out.rewindPlanIDs, out.jitFlags) =
            (plan.raw(), global.subplans, global.rewindPlanIDs, jit_flags);
        global.hand_over_range_table(out);
        (out.resultRelations, out.appendRelations) = (global.resultRelations, global.appendRelations);
        (out.relationOids, out.invalItems, out.paramExecTypes) =
            (global.relationOids, global.invalItems, global.paramExecTypes);
        out
    }

    /// Has PostgreSQL plan a query without subqueries inside this plan, and returns the finished plan tree.
    /// `gather_param` is that of the Gather above it.
    pub fn graft(self, query: Ptr<Query>, wishes: &Wishes, gather_param: Option<i32>) -> Option<Ptr<pg_sys::Plan>> {
        unsafe extern "C-unwind" {
            fn SS_finalize_plan(root: *mut pg_sys::PlannerInfo, plan: *mut pg_sys::Plan);
        }
        let plan = wishes.best_path(self.global, query, |mut root, path| {
            root.outer_params = bitmap(wishes.parameters.iter().copied());
            // SAFETY: the same steps, in the same order, as PostgreSQL's planner takes with its best path.
            unsafe {
                let plan = pg_sys::create_plan(root.raw(), path.raw());
                // A parallel-aware scan may only be finalized below a Gather.
                let mut gather = Ptr::<pg_sys::Gather>::make();
                (gather.plan.lefttree, gather.rescan_param) = (plan, gather_param.unwrap_or(-1));
                pg_sys::ffi::pg_guard_ffi_boundary(|| SS_finalize_plan(root.raw(), gather.raw()));
                Ptr::new(pg_sys::set_plan_references(root.raw(), plan))
            }
        });
        plan.flatten()
    }
}

fn new_root(global: Ptr<pg_sys::PlannerGlobal>, query: Ptr<Query>) -> Ptr<pg_sys::PlannerInfo> {
    let mut root = Ptr::<pg_sys::PlannerInfo>::make();
    (root.glob, root.parse, root.query_level, root.wt_param_id) = (global.raw(), query.raw(), 1, -1);
    // SAFETY: reads a global of this one thread.
    root.planner_cxt = unsafe { pg_sys::CurrentMemoryContext };
    root
}

/// A name, with so many numbered columns.
pub fn alias(name: &[u8], columns: usize) -> Ptr<pg_sys::Alias> {
    let mut alias = Ptr::<pg_sys::Alias>::make();
    // SAFETY: the string node takes over a C string in the current context.
    let column = |number: usize| unsafe { made(pg_sys::makeString(text(format!("column{number}")))) };
    (alias.aliasname, alias.colnames) = (text(name), list_of((1..=columns).map(column)));
    alias
}

/// PostgreSQL checks a view's privileges before it plans, so that no statistics are read on a stranger's behalf.
pub fn require_view_access(permission: Ptr<Permission>) {
    // SAFETY: takes plain values; the error does not return.
    unsafe {
        if !permission.is_granted() {
            let name = pg_sys::get_rel_name(permission.relid);
            pg_sys::aclcheck_error(pg_sys::AclResult::ACLCHECK_NO_PRIV, pg_sys::ObjectType::OBJECT_VIEW, name);
        }
    }
}

impl Ptr<PlannedStmt> {
    pub fn subplans(self) -> impl Iterator<Item = Ptr<pg_sys::Plan>> {
        // SAFETY: a list of plans, with nulls for those that are not used.
        unsafe { super::list::pointers::<pg_sys::Plan>(self.subplans).filter_map(|plan| Ptr::new(plan)) }
    }
}

impl Ptr<pg_sys::Plan> {
    pub fn can_project(self) -> bool {
        // SAFETY: a valid plan. PostgreSQL's answer is wrong for a node that it never asks about.
        self.tag() != pg_sys::NodeTag::T_IncrementalSort && unsafe { pg_sys::is_projection_capable_plan(self.raw()) }
    }

    pub fn inputs(self) -> impl Iterator<Item = Self> {
        // SAFETY: each is a plan, or null.
        [self.lefttree, self.righttree].into_iter().filter_map(|input| unsafe { Ptr::new(input) })
    }

    pub fn runs_backward(self) -> bool {
        // SAFETY: a valid plan.
        unsafe { pg_sys::ExecSupportsBackwardScan(self.raw()) }
    }
}

impl<T: super::node::Tagged + PlanNode> Ptr<T> {
    /// The fields that all plan nodes share.
    pub fn plan(self) -> Ptr<pg_sys::Plan> {
        // SAFETY: every plan node starts with a `Plan`.
        unsafe { Ptr::new(self.raw()) }.expect("a handle is never null")
    }
}

/// A struct that starts with a `Plan`.
pub trait PlanNode {}

macro_rules! plan_nodes {
    ($($name:ident)*) => { $(impl PlanNode for pg_sys::$name {})* };
}

plan_nodes! {
    Agg Append CteScan CustomScan FunctionScan Gather GatherMerge Hash HashJoin IncrementalSort Limit Material Memoize
    MergeAppend MergeJoin NamedTuplestoreScan NestLoop ProjectSet RecursiveUnion Result SeqScan Sort SubqueryScan
    TableFuncScan Unique ValuesScan WindowAgg WorkTableScan
}
