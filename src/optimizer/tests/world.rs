//! A database of integer columns, and shorthands for building queries on it.

use std::cell::RefCell;
use std::rc::Rc;

use crate::optimizer::ir::*;
use crate::optimizer::physical::Solution;
use crate::optimizer::*;

const INTEGER: Type = Type { oid: 23, typmod: -1, collation: 0 };
const LESS: Oid = 97;

/// A table's rows, its partitions, and the distinct values of each column. The first column is the partition key.
struct Contents {
    rows: f64,
    partitions: usize,
    distinct: Vec<f64>,
}

pub struct World {
    pub settings: Settings,
    columns: RefCell<Columns>,
    subqueries: RefCell<Vec<Subquery>>,
    tables: RefCell<Vec<Contents>>,
    labels: RefCell<Vec<String>>,
}

pub fn column(column: ColId) -> Expr {
    Expr::Column(column)
}

fn comparison(strategy: Strategy, nulls_match: bool) -> Rc<Comparison> {
    let is_equality = strategy == Strategy::Equal;
    Rc::new(Comparison {
        operator: strategy as Oid,
        collation: 0,
        types: [INTEGER.oid; 2],
        strategy,
        family: Some(1),
        standard: true,
        hashable: is_equality,
        merge_orders: is_equality.then_some([LESS; 2]),
        nulls_match,
        facts: Facts { cost: 0.0025, ..Facts::HARMLESS },
    })
}

pub fn equal(left: ColId, right: ColId) -> Expr {
    Expr::compare(comparison(Strategy::Equal, false), column(left), column(right))
}

pub fn less(left: ColId, right: Expr) -> Expr {
    Expr::compare(comparison(Strategy::Less, false), column(left), right)
}

pub fn key(column: ColId) -> GroupKey {
    GroupKey { column, output: column, equality: 96, ordering: Some(LESS), nulls_first: false, hashable: true }
}

impl World {
    pub fn new() -> World {
        let settings = Settings {
            batch: BatchMode::On,
            partition_selection: true,
            runtime_filters: true,
            trace: false,
            distortion: Default::default(),
            cursor_fraction: None,
            workers: 0,
            leader_participates: true,
            min_parallel_pages: 1024.0,
            work_mem: 64e6,
            hash_mem: 128e6,
            seq_page_cost: 1.0,
            random_page_cost: 4.0,
            cpu_tuple_cost: 0.01,
            cpu_operator_cost: 0.0025,
            parallel_setup_cost: 1000.0,
            parallel_tuple_cost: 0.1,
            enable_seqscan: true,
            enable_indexscan: true,
            enable_hashjoin: true,
            enable_mergejoin: true,
            enable_nestloop: true,
            enable_hashagg: true,
            enable_sort: true,
            enable_incremental_sort: true,
            enable_presorted_aggregate: true,
            can_reverse_row_join: |_| true,
            joins_correlated_in: true,
            enable_material: true,
            enable_memoize: true,
            enable_gathermerge: true,
            enable_parallel_hash: true,
            enable_parallel_append: true,
            enable_partition_pruning: true,
        };
        let (columns, subqueries, tables, labels) = Default::default();
        World { settings, columns, subqueries, tables, labels }
    }

    /// A column with as many values as the table has rows is its primary key.
    pub fn table<const N: usize>(
        &self,
        name: &str,
        rows: f64,
        partitions: usize,
        distinct: [f64; N],
    ) -> (Rel, [ColId; N]) {
        let own = std::array::from_fn(|at| {
            self.columns.borrow_mut().add(Column { attno: at as Attno + 1, ..self.describe(INTEGER) })
        });
        let keys: Vec<Vec<Attno>> =
            (1..).zip(distinct).filter(|(_, count)| *count == rows).map(|(attno, _)| vec![attno]).collect();
        let table = Table {
            handle: self.tables.borrow().len(),
            identity: name.bytes().map(Oid::from).sum(),
            name: name.into(),
            scannable: true,
            parallel_safe: true,
            repeatable: true,
            not_null: keys.concat(),
            indexes: keys.iter().map(|columns| Index { columns: columns.clone(), plain: true }).collect(),
            unique_keys: keys,
            partitioning: (partitions > 1).then(|| Partitioning { key_columns: vec![1], ordering: None }),
            ..Table::default()
        };
        self.tables.borrow_mut().push(Contents { rows, partitions, distinct: distinct.into() });
        (Rel::leaf(Op::Scan(Rc::new(table), own.into())), own)
    }

    pub fn call(&self, label: &str, facts: Facts, role: Role, args: Vec<Expr>) -> Expr {
        let mut labels = self.labels.borrow_mut();
        let handle = labels.iter().position(|known| known == label).unwrap_or(labels.len());
        labels.push(label.into());
        Expr::Call(Rc::new(Template { handle, label: label.into(), ty: INTEGER, facts, strict: false, role }), args)
    }

    pub fn number(&self, value: i64) -> Expr {
        self.call(&value.to_string(), Facts::HARMLESS, Role::Literal { integer: Some(value) }, vec![])
    }

    /// A function that may raise an error, and so may reveal its argument.
    pub fn risky(&self, argument: ColId) -> Expr {
        self.call(
            "risky",
            Facts { can_fail: true, leakproof: false, ..Facts::HARMLESS },
            Role::Scalar,
            vec![column(argument)],
        )
    }

    pub fn count(&self, args: Vec<Expr>) -> Expr {
        let facts = AggregateFacts {
            on_empty: EmptyResult::Zero,
            combinable: true,
            sorts: false,
            ignores_order: true,
            batch: BatchSupport::Parallel,
            extreme: None,
        };
        self.call("count", Facts::HARMLESS, Role::Aggregate(facts), args)
    }

    pub fn define(&self, value: Expr) -> Definition {
        let ty = value.ty(&self.columns.borrow());
        (self.columns.borrow_mut().add(self.describe(ty)), value)
    }

    /// `rel` grouped by `keys` with one call, and that call's column.
    pub fn aggregate(&self, rel: Rel, keys: &[ColId], call: Expr) -> (Rel, ColId) {
        let call = self.define(call);
        let result = call.0;
        (
            rel.under(Op::Aggregate(Aggregate {
                keys: keys.iter().copied().map(key).collect(),
                calls: vec![call],
                ..Aggregate::default()
            })),
            result,
        )
    }

    /// `body` is given the column that stands for `outer`.
    pub fn subquery(&self, kind: SubqueryKind, outer: ColId, body: impl FnOnce(ColId) -> Tree) -> Expr {
        let parameter = self.columns.borrow_mut().twin(outer);
        let tree = body(parameter);
        let ty = if kind == SubqueryKind::Scalar { INTEGER } else { Type::BOOL };
        let call = SubqueryCall { id: self.subqueries.borrow().len(), kind, ty, facts: tree.rel.facts() };
        self.subqueries.borrow_mut().push(Subquery { tree, parameters: vec![parameter], ..Subquery::default() });
        Expr::Subquery(Rc::new(call), vec![column(outer)])
    }

    pub fn statement(&self, rel: Rel, output: &[ColId]) -> Statement {
        Statement {
            columns: self.columns.take(),
            main: Tree { rel, output: output.into() },
            subqueries: self.subqueries.take(),
            ctes: vec![],
        }
    }

    /// The statement after all rules, and its plan.
    pub fn optimize(&self, rel: Rel, output: &[ColId]) -> (Statement, Solution) {
        let mut statement = self.statement(rel, output);
        let solution =
            optimize(&mut statement, Context { catalog: self, settings: &self.settings }).expect("there is a plan");
        (statement, solution)
    }
}

impl Catalog for World {
    fn check_interrupts(&self) {}

    fn take_step(&self) {}

    fn trace(&self, _: &str) {}

    fn comparison(&self, _: &Comparison, _: [Oid; 2], strategy: Strategy) -> Option<Rc<Comparison>> {
        Some(comparison(strategy, false))
    }

    fn group_key(&self, column: ColId, _: &Comparison, _: usize) -> Option<GroupKey> {
        Some(key(column))
    }

    fn peer_key(&self, sorted: SortKey) -> Option<GroupKey> {
        Some(key(sorted.column))
    }

    fn sorts_descending(&self, _: Oid) -> bool {
        false
    }

    fn identity(&self, _: Type, nulls_match: bool) -> Option<Rc<Comparison>> {
        Some(comparison(Strategy::Equal, nulls_match))
    }

    fn describe(&self, ty: Type) -> Column {
        Column { ty, attno: 0, width: 4, equal_is_identical: true }
    }

    fn aggregate_order(&self, _: &Expr) -> Option<Vec<SortKey>> {
        None
    }

    fn split_aggregate(&self, _: &Expr, _: &mut Columns) -> Option<Split> {
        None
    }

    fn build(&self, what: Builtin, _: &Columns) -> Expr {
        let plain = |label, args| self.call(label, Facts::HARMLESS, Role::Scalar, args);
        match what {
            Builtin::Null(_) => plain("null", vec![]),
            Builtin::Bigint(value) => self.number(value),
            Builtin::ZeroIfNull(value) => plain("zero_if_null", vec![value]),
            Builtin::Choose(condition, then, otherwise) => plain("if", vec![condition, then, otherwise]),
            Builtin::Exceeds(left, right) => Expr::compare(comparison(Strategy::Greater, false), left, right),
            Builtin::CountRows => self.count(vec![]),
            Builtin::Filtered(call, condition) => self.count([call.args(), &[condition]].concat()),
            Builtin::AnyValue(value) => plain("any_value", vec![value]),
            Builtin::RowNumber => self.call("row_number", Facts::HARMLESS, Role::Ranking, vec![]),
        }
    }

    fn evaluate(&self, expr: &Expr, _: &Columns) -> Expr {
        expr.clone()
    }

    fn survey(&self, scan: &ScanRequest) -> Survey {
        let contents = &self.tables.borrow()[scan.table.handle];
        Survey {
            leaves: (0..contents.partitions).collect(),
            pages: (contents.rows / 100.0).ceil(),
            rows: contents.rows,
            avoids_shards: false,
        }
    }

    /// Each condition keeps a hundredth.
    fn selectivities(&self, _: &ScanRequest, _: &Survey, lists: &[Vec<Expr>]) -> Vec<f64> {
        lists.iter().map(|list| 0.01_f64.powi(list.len() as i32)).collect()
    }

    fn column_statistics(&self, table: &Table, _: &Survey, attno: Attno) -> Option<ColumnStatistics> {
        Some(ColumnStatistics {
            distinct: self.tables.borrow()[table.handle].distinct[attno as usize - 1],
            null_share: 0.0,
            correlation: 0.0,
            skew: 1.0,
        })
    }

    fn selects(&self, scan: &ScanRequest, condition: &Expr) -> Option<Selects> {
        let (_, _, side, _) = condition.split(&scan.own.iter().copied().collect())?;
        let fanout = self.tables.borrow()[scan.table.handle].partitions as f64;
        scan.table
            .is_partitioned_by(scan.columns[side.bare_column()?].attno)
            .then_some(Selects { fanout, ordered: true })
    }

    fn filters(&self, _: &Expr, _: &Columns) -> bool {
        true
    }

    fn batches_window(&self, _: &Window) -> bool {
        false
    }

    fn quote(&self, _: &ScanRequest, _: &Survey, _: &Delegation) -> Option<Quote> {
        None
    }
}
