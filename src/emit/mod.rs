//! Turns the optimizer's plan into PostgreSQL's plan nodes.
//!
//! It goes from the top down. Each node is told which values its parent wants and which conditions to apply first, so
//! projections and filters fold into the node below them wherever that node can evaluate expressions.

mod aggregate;
mod frame;
mod insert;
mod join;
mod order;
mod scan;
mod shards;
mod source;
mod subplan;
mod union;
mod window;

use std::collections::BTreeSet;

use hashbrown::HashMap;
use pgrx::pg_sys::{self, PlannedStmt, Query, RTEKind};

use self::frame::{Frame, Input};
pub use self::insert::emit_insert;
use crate::bind::Database;
use crate::executor::spec::{RankLimit, Spec};
use crate::optimizer::ir::{ColId, ColSet, Definition, Expr, Facts, Op, Statement};
use crate::optimizer::physical::{Channel, Engine, Physical, Plan, Solution};
use crate::postgres::node::{Ptr, list_of};
use crate::postgres::{expr, session};

/// A finished plan node.
struct Node {
    plan: Ptr<pg_sys::Plan>,
    /// The `PARAM_EXEC` slots that it reads and does not set.
    params: BTreeSet<i32>,
}

/// What a parent wants of a node.
#[derive(Clone, Default)]
struct Want {
    targets: Vec<Expr>,
    /// To be tested first, in this order.
    quals: Vec<Expr>,
    bound: Bound,
}

/// How many rows the parent reads at most.
#[derive(Clone, Copy, Default, PartialEq)]
enum Bound {
    #[default]
    All,
    Rows(u64),
    /// A Limit node will tell PostgreSQL's own sort.
    AtRunTime,
    /// A window drops the others, and its input is sorted by exactly its keys.
    Ranks(RankLimit),
    /// An aggregate wants only the least, the greatest, or both values of a scan's range key.
    Ends(bool, bool),
}

impl Want {
    fn of(columns: &[ColId]) -> Want {
        Want { targets: columns.iter().copied().map(Expr::Column).collect(), ..Want::default() }
    }

    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.targets.iter().chain(&self.quals)
    }

    fn columns(&self) -> ColSet {
        ColSet::of(self.exprs())
    }

    /// The targets, if they are different columns among `available` and nothing else is wanted.
    fn plain_columns(&self, available: &ColSet) -> Option<Vec<ColId>> {
        let column = |target: &Expr| if let Expr::Column(column) = target { Some(*column) } else { None };
        let columns: Vec<ColId> = self.targets.iter().map(column).collect::<Option<_>>()?;
        (self.quals.is_empty() && self.columns().within(available).iter().count() == columns.len()).then_some(columns)
    }
}

struct Emitter<'a> {
    database: &'a Database,
    statement: &'a Statement,
    solution: &'a Solution,
    /// The outer columns that parameters hold at this point, the innermost last.
    parameters: Vec<(ColId, i32)>,
    /// The InitPlans that run once for the statement.
    once: Vec<Ptr<pg_sys::SubPlan>>,
    /// By subquery, the parameters that its InitPlan among those sets.
    results: HashMap<usize, Vec<i32>>,
    /// By CTE, its plan id and its parameter.
    ctes: HashMap<usize, (i32, i32)>,
    /// By recursion, the parameter of its work table.
    work_tables: HashMap<usize, i32>,
    channels: HashMap<Channel, join::Publication>,
    /// How many selectors and windows have been numbered.
    selectors: u32,
    windows: u32,
    /// The parameter by which the Gather above restarts its parallel-aware nodes.
    gather: Option<i32>,
    has_batches: bool,
}

/// The plan of a SELECT. One that `scrolls` can run backward.
pub fn emit_select(
    query: Ptr<Query>,
    scrolls: bool,
    statement: &Statement,
    solution: &Solution,
    database: &Database,
) -> Ptr<PlannedStmt> {
    let mut emitter = Emitter::new(database, statement, solution);
    let mut top = emitter.main();
    if scrolls && !top.plan.runs_backward() {
        top = emitter.pass_through(Ptr::<pg_sys::Material>::make().plan(), &solution.main, top);
    }
    for (mut emitted, written) in top.plan.outputs().zip(query.targets().filter(|target| !target.resjunk)) {
        (emitted.resname, emitted.resorigtbl, emitted.resorigcol) =
            (written.resname, written.resorigtbl, written.resorigcol);
    }
    emitter.finish(query, top.plan)
}

impl<'a> Emitter<'a> {
    fn new(database: &'a Database, statement: &'a Statement, solution: &'a Solution) -> Self {
        let (parameters, once, results, ctes, work_tables, channels, selectors, windows, gather, has_batches) =
            Default::default();
        Emitter {
            database,
            statement,
            solution,
            parameters,
            once,
            results,
            ctes,
            work_tables,
            channels,
            selectors,
            windows,
            gather,
            has_batches,
        }
    }

    fn main(&mut self) -> Node {
        self.emit(&self.solution.main, Want::of(&self.statement.main.output))
    }

    fn finish(self, query: Ptr<Query>, mut top: Ptr<pg_sys::Plan>) -> Ptr<PlannedStmt> {
        top.initPlan = list_of(self.once.iter().copied().chain(top.init_plans()));
        // Compiling takes longer than it can save on the few rows that batches leave to PostgreSQL's nodes.
        let jit_flags = if self.has_batches { 0 } else { session::jit_flags(top.total_cost) };
        self.database.planning.finish(query, top, jit_flags)
    }

    fn emit(&mut self, plan: &Plan, want: Want) -> Node {
        let is_custom =
            plan.batched && !matches!(plan.op, Physical::Plain(_) | Physical::Filter(..) | Physical::Scan { .. });
        if is_custom && Facts::of(want.exprs()).is_volatile() {
            return self.above(plan, want, Engine::Rows);
        }
        match &plan.op {
            Physical::Plain(op) => match &**op {
                Op::Project(definitions) => self.project(plan, definitions, want),
                Op::ProjectSet(definitions) => {
                    self.rigid(plan, want, |emitter, columns, _| emitter.project_set(plan, definitions, columns))
                }
                Op::Window(window) => self.window(plan, window, want),
                Op::Limit(limit) => self.limit(plan, limit, want),
                Op::FirstOfGroup(keys) => self.first_of_group(plan, keys, want),
                Op::Recursion(id, union, keys) => self.recursion(plan, *id, union, keys, want),
                leaf => self.leaf(plan, leaf, want),
            },
            Physical::Filter(op, engine) => self.filter(plan, op, *engine, want),
            Physical::Gate(conditions) => self.gate(plan, conditions, want),
            Physical::Scan { scan, selectors, .. } if scan.table.sharded => {
                self.shard_scan(plan, scan, selectors, want)
            }
            Physical::Scan { scan, selectors, filters, .. } => self.scan(plan, scan, selectors, filters, want),
            Physical::SeqScan(scan) => self.seq_scan(plan, scan, want),
            Physical::Delegated(scan, terms) => self.delegated(plan, scan, terms, want),
            Physical::HashJoin(join) => self.hash_join(plan, join, want),
            Physical::NestedLoop { kind, on, above } => self.nested_loop(plan, *kind, on, above, want),
            Physical::MergeJoin { kind, on, keys, above } => self.merge_join(plan, *kind, on, keys, above, want),
            Physical::Selector(targets) => self.selector(plan, targets, want),
            Physical::Sieve(filters) => self.sieve(plan, filters, want),
            Physical::Materialize => self.rigid(plan, want, |emitter, columns, _| {
                let input = emitter.emit(&plan.inputs[0], Want::of(columns));
                emitter.pass_through(Ptr::<pg_sys::Material>::make().plan(), plan, input)
            }),
            Physical::Memoize(keys) => {
                self.rigid(plan, want, |emitter, columns, _| emitter.memoize(plan, keys, columns))
            }
            Physical::Aggregate(op, grouping, phase) => self.aggregate(plan, op, *grouping, *phase, want),
            Physical::Sort { keys, presorted, engine } => self.sort(plan, keys, *presorted, *engine, want),
            Physical::Append(op, engine) => self.append(plan, op, *engine, want),
            Physical::MergeAppend(op, keys) => self.merge_append(plan, op, keys, want),
            Physical::Gather { workers, order } => self.gather(plan, *workers, order, want),
        }
    }

    /// Emits those of the `needed` columns that `plan` has.
    fn input(&mut self, plan: &Plan, needed: &ColSet, bound: Bound) -> Input {
        let columns: Vec<ColId> = needed.clone().within(&plan.columns).iter().collect();
        Input { node: self.emit(plan, Want { bound, ..Want::of(&columns) }), columns }
    }

    /// For a node that evaluates nothing: `build` makes it with just the given columns, and another node does the rest.
    fn rigid(&mut self, plan: &Plan, want: Want, build: impl FnOnce(&mut Self, &[ColId], Bound) -> Node) -> Node {
        self.rigid_with(plan, want, &[], build)
    }

    /// Like `rigid`, for a node that also needs `keys` among its columns.
    fn rigid_with(
        &mut self,
        plan: &Plan,
        want: Want,
        keys: &[ColId],
        build: impl FnOnce(&mut Self, &[ColId], Bound) -> Node,
    ) -> Node {
        if let Some(columns) =
            want.plain_columns(&plan.columns).filter(|columns| keys.iter().all(|key| columns.contains(key)))
        {
            return build(self, &columns, want.bound);
        }
        let mut needed = want.columns().within(&plan.columns);
        needed.extend(keys.iter().copied());
        let columns: Vec<ColId> = needed.iter().collect();
        let node = build(self, &columns, if want.quals.is_empty() { want.bound } else { Bound::All });
        self.evaluate(plan, Input { node, columns }, &want, Engine::Rows)
    }

    /// `plan` with a node of its own above it for what is wanted.
    fn above(&mut self, plan: &Plan, want: Want, engine: Engine) -> Node {
        let input = self.input(plan, &want.columns(), if want.quals.is_empty() { want.bound } else { Bound::All });
        self.evaluate(plan, input, &want, engine)
    }

    /// A node that only filters and projects.
    fn evaluate(&mut self, plan: &Plan, input: Input, want: &Want, engine: Engine) -> Node {
        if engine == Engine::Batches && !Facts::of(want.exprs()).is_volatile() {
            let row = input.columns.clone();
            return self.custom(plan, &Spec::Project(vec![]), Frame::over(input), &row, vec![], want);
        }
        if want.quals.is_empty() {
            return self.assemble(Ptr::<pg_sys::Result>::make().plan(), plan, Frame::over(input), want);
        }
        // Result ignores its qual.
        let mut scan = Ptr::<pg_sys::SubqueryScan>::make();
        scan.scan.scanrelid = self.database.planning.add_derived(RTEKind::RTE_SUBQUERY, b"rows", input.columns.len());
        scan.subplan = input.node.plan.raw();
        let frame = Frame::scanning(scan.scan.scanrelid, input);
        self.assemble(scan.plan(), plan, frame, want)
    }

    fn project(&mut self, plan: &Plan, definitions: &[Definition], want: Want) -> Node {
        // Spelled out twice, a definition would be evaluated twice; spelled out inside another, perhaps never.
        let may_spell_out = |(column, value): &Definition| {
            let mut uses = 0;
            want.exprs().for_each(|expr| expr.walk(&mut |part| uses += usize::from(*part == Expr::Column(*column))));
            match value.is_volatile() {
                true => uses == 1 && want.quals.is_empty() && want.targets.contains(&Expr::Column(*column)),
                false => uses < 2 || value.facts().cost == 0.0,
            }
        };
        let spell_out = |exprs: &[Expr]| exprs.iter().map(|expr| expr.clone().expanded(definitions)).collect();
        if definitions.iter().all(may_spell_out) {
            return self.emit(
                &plan.inputs[0],
                Want { targets: spell_out(&want.targets), quals: spell_out(&want.quals), ..want },
            );
        }
        let mut needed = want.columns().within(&plan.columns);
        needed.extend(definitions.iter().filter(|(_, value)| value.is_volatile()).map(|(column, _)| *column));
        let columns: Vec<ColId> = needed.iter().collect();
        let node =
            self.emit(&plan.inputs[0], Want { targets: spell_out(&Want::of(&columns).targets), ..Want::default() });
        self.evaluate(plan, Input { node, columns }, &want, plan.engine())
    }

    fn filter(&mut self, plan: &Plan, op: &Op, engine: Engine, mut want: Want) -> Node {
        want.quals.splice(0..0, cheapest_first(op.exprs()));
        let input = &plan.inputs[0];
        let is_own_node = engine == Engine::Batches && !input.batched;
        let mut node = if is_own_node { self.above(input, want, engine) } else { self.emit(input, want) };
        node.plan.plan_rows = plan.rows.round().max(1.0);
        node
    }

    fn gate(&mut self, plan: &Plan, conditions: &[Expr], want: Want) -> Node {
        if !want.quals.is_empty() {
            return self.above(plan, want, Engine::Rows);
        }
        let mut frame = Frame::over(self.input(&plan.inputs[0], &want.columns(), want.bound));
        let mut result = Ptr::<pg_sys::Result>::make();
        result.resconstantqual = self.list(&mut frame, conditions).cast();
        self.assemble(result.plan(), plan, frame, &want)
    }

    fn project_set(&mut self, plan: &Plan, calls: &[Definition], columns: &[ColId]) -> Node {
        // Every call counts towards the number of rows, read or not.
        let all: Vec<ColId> = columns
            .iter()
            .copied()
            .chain(calls.iter().map(|(column, _)| *column).filter(|call| !columns.contains(call)))
            .collect();
        let targets: Vec<Expr> = all.iter().map(|column| Expr::Column(*column).expanded(calls)).collect();
        let input = self.input(&plan.inputs[0], &ColSet::of(&targets), Bound::All);
        let node = self.assemble(
            Ptr::<pg_sys::ProjectSet>::make().plan(),
            plan,
            Frame::over(input),
            &Want { targets, ..Want::default() },
        );
        if all.len() == columns.len() {
            node
        } else {
            self.evaluate(plan, Input { node, columns: all }, &Want::of(columns), Engine::Rows)
        }
    }

    /// Finishes a node that returns its input's rows as they are.
    fn pass_through(&mut self, node: Ptr<pg_sys::Plan>, plan: &Plan, input: Node) -> Node {
        self.pass_through_in(node, plan, Frame::over(Input { node: input, columns: vec![] }))
    }

    fn pass_through_in(&mut self, mut node: Ptr<pg_sys::Plan>, plan: &Plan, frame: Frame) -> Node {
        let row = frame.outer_row();
        let finished = self.assemble(node, plan, frame, &Want::default());
        node.targetlist = expr::target_list(row);
        finished
    }
}

/// Keeps the written order among conditions that cost the same, as PostgreSQL does.
fn cheapest_first<'e>(conditions: impl IntoIterator<Item = &'e Expr>) -> Vec<Expr> {
    let mut conditions: Vec<Expr> = conditions.into_iter().cloned().collect();
    conditions.sort_by_cached_key(|condition| (condition.facts().cost * 1e6).round() as u64);
    conditions
}
