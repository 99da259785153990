//! The database, as the optimizer sees it.

use std::cell::RefCell;
use std::rc::Rc;

use hashbrown::HashMap;
use pgrx::pg_sys::{self, Oid, RangeTblEntry, WindowClause};

use super::limits::Budget;
use super::tables::{BoundTable, Partitions};
use super::templates::{STRATEGIES, Templates, hole_position};
use crate::executor::spec::FrameEnd;
use crate::executor::support;
use crate::optimizer::ir::{
    self, Attno, ColId, Column, Columns, Comparison, Expr, GroupKey, SortKey, Strategy, Table, Type,
};
use crate::optimizer::{
    Builtin, Catalog, ColumnStatistics, Delegation, Quote, ScanRequest, Selects, Settings, Split, Survey,
};
use crate::postgres::collation::Collation;
use crate::postgres::node::Ptr;
use crate::postgres::planning::{PathCost, Planning, Wishes};
use crate::postgres::version::{self, Permission};
use crate::postgres::{expr, lookup};

/// Everything that the handles in one statement's IR stand for.
pub struct Database {
    pub planning: Planning,
    pub settings: Settings,
    pub templates: Templates,
    pub tables: RefCell<Vec<Rc<BoundTable>>>,
    pub sources: RefCell<Vec<BoundSource>>,
    pub frames: RefCell<Vec<Ptr<WindowClause>>>,
    partitions: RefCell<HashMap<Oid, Rc<Partitions>>>,
    selections: RefCell<HashMap<(usize, Expr), Option<Selects>>>,
    filtering: RefCell<HashMap<Rc<Comparison>, bool>>,
    budget: Budget,
}

#[derive(Clone, Copy)]
pub struct BoundSource {
    pub entry: Ptr<RangeTblEntry>,
    pub range_index: u32,
}

impl Database {
    pub fn new(planning: Planning, settings: Settings) -> Self {
        let (tables, sources, frames, partitions, selections, filtering) = Default::default();
        Database {
            planning,
            templates: Templates::new(planning, settings.trace),
            settings,
            tables,
            sources,
            frames,
            partitions,
            selections,
            filtering,
            budget: Budget::default(),
        }
    }

    pub fn table(&self, table: &Table) -> Rc<BoundTable> {
        self.tables.borrow()[table.handle].clone()
    }

    pub(super) fn add_table(&self, entry: Ptr<RangeTblEntry>, permission: Option<Ptr<Permission>>) -> Table {
        let partitions = BoundTable::is_partitioned(entry).then(|| {
            self.partitions
                .borrow_mut()
                .entry(entry.relid)
                .or_insert_with(|| Rc::new(self.open_partitions(entry)))
                .clone()
        });
        if partitions.as_ref().is_some_and(|partitions| partitions.tree.omits_detached()) {
            self.planning.mark_transient();
        }
        let bound = BoundTable::new(entry, permission, self.planning.add_entry(entry, permission), partitions);
        // A shard that a cursor first contacts after a savepoint would lose the scan at a rollback to it.
        let sharded = bound.has_shards() && self.settings.cursor_fraction.is_none();
        let table = Table { sharded, ..bound.describe(self.tables.borrow().len(), self.planning) };
        self.tables.borrow_mut().push(Rc::new(bound));
        table
    }

    fn open_partitions(&self, entry: Ptr<RangeTblEntry>) -> Partitions {
        let partitions = Partitions::open(entry.relid);
        // Only a partition's own parent is told when it comes or goes.
        for branch in partitions.tree.branches() {
            self.planning.add_leaf(*branch, entry.names().expect("an entry has a name"));
        }
        partitions
    }

    pub(super) fn describe_type(&self, ty: Type) -> Column {
        use pg_sys::*;
        let equal_is_identical = match lookup::base_type(ty.oid.into()) {
            BOOLOID | INT2OID | INT4OID | INT8OID | OIDOID | DATEOID | TIMEOID | TIMESTAMPOID | TIMESTAMPTZOID
            | UUIDOID | BYTEAOID => true,
            TEXTOID | VARCHAROID => Collation::of(ty.collation.into()).equal_by_bytes,
            other => lookup::is_enum(other),
        };
        Column { ty, attno: 0, width: lookup::average_width(ty.oid.into(), ty.typmod), equal_is_identical }
    }

    /// `expr` for PostgreSQL's planner to look at: the scan's columns, which are numbered as in `attnos`, are those of
    /// range table entry 1, and any other value is an unknown parameter.
    fn sketch(&self, expr: &Expr, scan: &ScanRequest, attnos: &[Attno]) -> Ptr {
        self.templates.instantiate(
            expr,
            &mut |leaf| match scan.own.iter().position(|own| *leaf == Expr::Column(*own)) {
                Some(at) => expr::var(1, attnos[at], leaf.ty(scan.columns)),
                None => expr::exec_param(0, leaf.ty(scan.columns)),
            },
        )
    }

    fn sketches(&self, conditions: &[Expr], scan: &ScanRequest, attnos: &[Attno]) -> Vec<Ptr> {
        conditions
            .iter()
            .filter(|condition| !condition.has_subplan())
            .map(|condition| self.sketch(condition, scan, attnos))
            .collect()
    }

    /// Whether a condition is tested above PostgreSQL's plan for a table, and not in it. That planner is given no
    /// subplans. And `postgres_fdw` runs a subquery just before it sends the value, and fails if that has left a
    /// request for another shard pending on its connection.
    pub fn withholds(&self, table: &Table, condition: &Expr) -> bool {
        let sharded = || self.tables.borrow().iter().filter(|table| table.has_shards()).count();
        condition.has_subplan() || (condition.has_subquery() && self.table(table).has_shards() && sharded() > 1)
    }

    /// Nothing if there is no such plan.
    fn path_cost(&self, scan: &ScanRequest, leaf: Option<Oid>, terms: &Delegation) -> Option<PathCost> {
        let (table, attnos) = self.table(scan.table).single(leaf, &attnos(scan));
        let outputs =
            terms.order.iter().map(|(value, _)| value.clone()).chain(scan.own.iter().copied().map(Expr::Column));
        let targets = outputs.map(|value| self.sketch(&value, scan, &attnos)).collect();
        let order: Vec<_> = terms.order.iter().map(|(_, key)| *key).enumerate().collect();
        let query = table.select(targets, self.sketches(scan.conditions, scan, &attnos), &order);
        let wishes = Wishes { share: terms.share, divided: terms.divided, parameters: vec![0], by_leaf: false };
        // A sort would compute its keys for the rows that a withheld condition rejects too. Other leaves may need one.
        let may_sort = !terms.order.iter().any(|(value, _)| value.facts().can_fail)
            || !scan.conditions.iter().any(|condition| self.withholds(scan.table, condition));
        wishes.cost(query).filter(|cost| may_sort || (cost.only_walks_index && leaf.is_none()))
    }

    /// Where the window's frame ends, if it starts with the partition and has neither offset nor exclusion.
    pub fn frame_end(&self, window: &ir::Window) -> Option<FrameEnd> {
        use pg_sys::*;
        let options =
            window.frame.map_or(FRAMEOPTION_DEFAULTS, |frame| self.frames.borrow()[frame].frameOptions as u32);
        let has = |option: u32| options & option != 0;
        match () {
            () if !has(FRAMEOPTION_START_UNBOUNDED_PRECEDING)
                || has(FRAMEOPTION_EXCLUSION | FRAMEOPTION_END_OFFSET) =>
            {
                None
            }
            () if has(FRAMEOPTION_END_UNBOUNDED_FOLLOWING) => Some(FrameEnd::Partition),
            () if has(FRAMEOPTION_ROWS) => Some(FrameEnd::Row),
            () => Some(FrameEnd::LastPeer),
        }
    }
}

fn attnos(scan: &ScanRequest) -> Vec<Attno> {
    scan.own.iter().map(|column| scan.columns[*column].attno).collect()
}

impl Catalog for Database {
    fn check_interrupts(&self) {
        crate::batch::host::check_interrupts();
    }

    fn take_step(&self) {
        self.check_interrupts();
        self.budget.spend_step();
    }

    fn trace(&self, text: &str) {
        pgrx::notice!("pg_cascades: {text}");
    }

    fn batches_window(&self, window: &ir::Window) -> bool {
        let is_computed = |(_, call): &ir::Definition| {
            let Expr::Call(template, _) = call else { return false };
            let function = self.templates.node(template).cast::<pg_sys::WindowFunc>();
            function.filter(|function| function.aggfilter.is_null() && !call.has_subquery()).is_some_and(|function| {
                support::ignores_frame(function.winfnoid)
                    || (support::accumulates(function.winfnoid) && self.frame_end(window).is_some())
            })
        };
        window.offsets.iter().all(Option::is_none)
            && window.partition.iter().chain(&window.order).all(|key| key.sort_key().is_some())
            && window.calls.iter().all(is_computed)
    }

    fn comparison(&self, like: &Comparison, types: [ir::Oid; 2], strategy: Strategy) -> Option<Rc<Comparison>> {
        let (_, kind) = STRATEGIES.iter().find(|(known, _)| *known == strategy)?;
        let operator = lookup::family_member(like.family?.into(), types.map(Oid::from), *kind)?;
        self.templates.comparison(operator, like.collation.into(), types[0].into(), false)
    }

    fn group_key(&self, column: ColId, equality: &Comparison, side: usize) -> Option<GroupKey> {
        let ordering = equality.merge_orders.map(|orders| orders[side]);
        let own = match ordering {
            Some(ordering) => lookup::equality_of_ordering(ordering.into())?.0,
            None => lookup::hash_equalities(equality.operator.into()).filter(|_| equality.hashable)?[side],
        };
        // Values of one side that differ may still equal the same value of the other, as times do across a clock change.
        let is_exact = equality.facts.volatility == ir::Volatility::Immutable;
        is_exact.then_some(GroupKey {
            column,
            output: column,
            equality: own.into(),
            ordering,
            nulls_first: false,
            hashable: equality.hashable,
        })
    }

    fn peer_key(&self, key: SortKey) -> Option<GroupKey> {
        let (equality, _) = lookup::equality_of_ordering(key.operator.into())?;
        let SortKey { column, operator, nulls_first } = key;
        Some(GroupKey {
            column,
            output: column,
            equality: equality.into(),
            ordering: Some(operator),
            nulls_first,
            hashable: false,
        })
    }

    fn sorts_descending(&self, operator: ir::Oid) -> bool {
        lookup::equality_of_ordering(operator.into()).is_some_and(|(_, descends)| descends)
    }

    fn identity(&self, ty: Type, nulls_match: bool) -> Option<Rc<Comparison>> {
        self.templates.comparison(
            lookup::default_equality(ty.oid.into())?,
            ty.collation.into(),
            ty.oid.into(),
            nulls_match,
        )
    }

    fn describe(&self, ty: Type) -> Column {
        self.describe_type(ty)
    }

    fn aggregate_order(&self, call: &Expr) -> Option<Vec<SortKey>> {
        let Expr::Call(template, args) = call else { return None };
        let is_plain = |node: &Ptr<pg_sys::Aggref>| {
            node.aggkind as u8 == b'n' && node.aggdistinct.is_null() && !node.aggorder.is_null()
        };
        let node = self.templates.node(template).cast().filter(is_plain).filter(|_| !call.is_volatile())?;
        let key = |clause: Ptr<pg_sys::SortGroupClause>| {
            let input = node.inputs().find(|input| input.ressortgroupref == clause.tleSortGroupRef)?.value()?;
            let Expr::Column(column) = args[hole_position(input)?] else { return None };
            Some(SortKey { column, operator: clause.sortop.into(), nulls_first: clause.nulls_first })
        };
        node.order_by().map(key).collect()
    }

    fn split_aggregate(&self, call: &Expr, columns: &mut Columns) -> Option<Split> {
        self.split(call, columns)
    }

    fn has_any_value(&self, ty: Type) -> bool {
        version::any_value(ty).is_some()
    }

    fn build(&self, what: Builtin, columns: &Columns) -> Expr {
        self.builtin(what, columns)
    }

    fn evaluate(&self, expr: &Expr, _: &Columns) -> Expr {
        let node = self.templates.instantiate(expr, &mut |_| unreachable!("the expression has no columns"));
        self.planning.fold(node).cast().map_or_else(|| expr.clone(), |constant| self.templates.constant(constant))
    }

    fn survey(&self, scan: &ScanRequest) -> Survey {
        if !scan.table.is_surveyable() {
            let cost = self.path_cost(scan, None, &Delegation::default()).expect("there is always a serial path");
            return Survey { pages: cost.total / 2.0, rows: cost.rows, ..Survey::default() };
        }
        let prunes = scan.table.partitioning.is_some() && self.settings.enable_partition_pruning;
        self.table(scan.table).survey(&self.sketches(if prunes { scan.conditions } else { &[] }, scan, &attnos(scan)))
    }

    fn selectivities(&self, scan: &ScanRequest, survey: &Survey, lists: &[Vec<Expr>]) -> Vec<f64> {
        // The survey of any other table has counted its conditions in.
        if !scan.table.is_surveyable() || survey.leaves.is_empty() {
            return vec![1.0; lists.len()];
        }
        let table = self.table(scan.table);
        let ask = |leaf: Option<Oid>| {
            let (single, attnos) = table.single(leaf, &attnos(scan));
            single.selectivities(lists.iter().map(|list| self.sketches(list, scan, &attnos)), survey.rows)
        };
        let witnesses = table.witnesses(survey);
        if witnesses.is_empty() {
            return ask(None);
        }
        let all_rows: f64 = witnesses.iter().map(|(_, size)| size.rows.max(1.0)).sum();
        witnesses.iter().fold(vec![0.0; lists.len()], |sums, (leaf, size)| {
            sums.iter().zip(ask(Some(*leaf))).map(|(sum, share)| sum + share * size.rows.max(1.0) / all_rows).collect()
        })
    }

    fn column_statistics(&self, table: &Table, survey: &Survey, attno: Attno) -> Option<ColumnStatistics> {
        self.table(table).statistics(survey, attno, table.is_partitioned_by(attno))
    }

    fn selects(&self, scan: &ScanRequest, condition: &Expr) -> Option<Selects> {
        let ask = || {
            let partitions = self
                .table(scan.table)
                .partitions
                .clone()
                .filter(|_| !condition.has_subplan() && !condition.is_volatile())?;
            let selects = partitions.tree.selects(1, self.sketch(condition, scan, &attnos(scan)))?;
            Some(Selects { fanout: selects.fanout as f64, ordered: selects.ordered })
        };
        *self.selections.borrow_mut().entry((scan.table.handle, condition.clone())).or_insert_with(ask)
    }

    fn filters(&self, equality: &Expr, columns: &Columns) -> bool {
        let Expr::Compare(comparison, sides) = equality else { return false };
        let ask = || {
            let operands = sides.each_ref().map(|side| expr::null(side.ty(columns)));
            support::filters(expr::comparison(comparison.operator.into(), comparison.collation.into(), operands))
        };
        *self.filtering.borrow_mut().entry(comparison.clone()).or_insert_with(ask)
    }

    fn quote(&self, scan: &ScanRequest, survey: &Survey, terms: &Delegation) -> Option<Quote> {
        let table = self.table(scan.table);
        let Some(partitions) = table.partitions.as_ref().filter(|_| scan.table.scannable) else {
            let cost = self.path_cost(scan, None, terms)?;
            return Some(Quote {
                startup: cost.startup,
                total: cost.total,
                disabled: cost.disabled,
                uses_index: cost.uses_index,
            });
        };
        // One leaf speaks for all, so that the table is only expanded if this plan is chosen.
        let (leaf, size) = partitions.representative(&survey.leaves)?;
        let cost = self.path_cost(scan, Some(leaf), terms)?;
        let leaves = survey.leaves.len() as f64;
        let first_key = terms.order.first().and_then(|(value, _)| value.bare_column());
        let are_in_order = first_key.is_none_or(|column| scan.table.is_partitioned_by(scan.columns[column].attno));
        let total = cost.startup * leaves
            + (cost.total - cost.startup) * (survey.rows / size.rows.max(1.0)).clamp(1.0, leaves * 2.0);
        Some(Quote {
            startup: cost.startup * if are_in_order { 1.0 } else { leaves },
            total,
            disabled: cost.disabled,
            uses_index: cost.uses_index,
        })
    }
}
