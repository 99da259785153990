//! All that the optimizer may ask of the database.

use std::rc::Rc;

use super::ir::{
    Attno, ColId, Column, Columns, Comparison, Definition, Expr, GroupKey, Oid, SortKey, Strategy, Table, Type, Window,
};

pub trait Catalog {
    /// Raises the server's error if the user has cancelled.
    fn check_interrupts(&self);

    /// The same, and counts towards the limit of the work on one statement.
    fn take_step(&self);

    fn trace(&self, text: &str);

    /// Whether the batch executor computes all of its calls.
    fn batches_window(&self, window: &Window) -> bool;

    /// The operator of the same family and collation as `like` for these input types.
    fn comparison(&self, like: &Comparison, types: [Oid; 2], strategy: Strategy) -> Option<Rc<Comparison>>;

    /// How to group `column` so that values which `equality` matches alike on its given side fall together.
    fn group_key(&self, column: ColId, equality: &Comparison, side: usize) -> Option<GroupKey>;

    /// How to tell which rows tie under `key`.
    fn peer_key(&self, key: SortKey) -> Option<GroupKey>;

    fn sorts_descending(&self, operator: Oid) -> bool;

    /// A type's own equality.
    fn identity(&self, ty: Type, nulls_match: bool) -> Option<Rc<Comparison>>;

    /// A computed column of this type.
    fn describe(&self, ty: Type) -> Column;

    /// The order in which an aggregate call wants its rows, if that is by plain columns and it wants them all.
    fn aggregate_order(&self, call: &Expr) -> Option<Vec<SortKey>>;

    /// Nothing unless the steps give exactly the call's own result.
    fn split_aggregate(&self, call: &Expr, columns: &mut Columns) -> Option<Split>;

    fn build(&self, what: Builtin, columns: &Columns) -> Expr;

    /// Whether [`Builtin::AnyValue`] can be built for the type.
    fn has_any_value(&self, _: Type) -> bool {
        true
    }

    /// The value of an immutable expression without columns that cannot fail.
    fn evaluate(&self, expr: &Expr, columns: &Columns) -> Expr;

    /// The leaves that a scan must read, judging by constants, and their size.
    fn survey(&self, scan: &ScanRequest) -> Survey;

    /// For each list of conditions, the share of the surveyed rows that satisfy it.
    fn selectivities(&self, scan: &ScanRequest, survey: &Survey, lists: &[Vec<Expr>]) -> Vec<f64>;

    fn column_statistics(&self, table: &Table, survey: &Survey, attno: Attno) -> Option<ColumnStatistics>;

    /// Whether `condition` rules out partitions, once the values of all columns but the scan's are known.
    fn selects(&self, scan: &ScanRequest, condition: &Expr) -> Option<Selects>;

    /// Whether a hash join on `equality` can publish a run-time filter.
    fn filters(&self, equality: &Expr, columns: &Columns) -> bool;

    /// What PostgreSQL's own best plan for a scan would cost. Nothing if it cannot divide the scan as asked.
    fn quote(&self, scan: &ScanRequest, survey: &Survey, terms: &Delegation) -> Option<Quote>;
}

/// The expressions that rules make up.
pub enum Builtin {
    Null(Type),
    Bigint(i64),
    /// The value, or a bigint 0 for NULL.
    ZeroIfNull(Expr),
    /// The second expression if the first is true, otherwise the third.
    Choose(Expr, Expr, Expr),
    /// Whether one bigint is greater than another.
    Exceeds(Expr, Expr),
    CountRows,
    AnyValue(Expr),
    /// An aggregate call that only takes the rows that meet a condition.
    Filtered(Expr, Expr),
    RowNumber,
}

/// An aggregate call in steps, each over the columns of the one before.
pub struct Split {
    /// Aggregates over a part of a group.
    pub partial: Vec<Definition>,
    /// Aggregates over the parts.
    pub combining: Vec<Definition>,
    pub result: Expr,
    /// It takes nothing from a row in which all its arguments are NULL.
    pub ignores_null_rows: bool,
}

/// A table with conditions on it. Columns other than `own` are parameters.
pub struct ScanRequest<'a> {
    pub table: &'a Table,
    pub own: &'a [ColId],
    pub conditions: &'a [Expr],
    pub columns: &'a Columns,
}

#[derive(Default)]
pub struct Survey {
    /// Positions among the table's leaves. A plain table is its own only leaf.
    pub leaves: Vec<usize>,
    /// The table has shards, but the leaves that remain are all permanent heaps on this server.
    pub avoids_shards: bool,
    pub pages: f64,
    pub rows: f64,
}

#[derive(Clone, Copy)]
pub struct ColumnStatistics {
    pub distinct: f64,
    pub null_share: f64,
    /// Between the values' order and the rows' order on disk, from -1 to 1.
    pub correlation: f64,
    /// How much likelier two rows are to agree than if all values were equally common.
    pub skew: f64,
}

#[derive(Clone, Copy)]
pub struct Selects {
    /// The number of partitions at the level that the condition prunes.
    pub fanout: f64,
    /// They are ranges, so neighbouring values share one.
    pub ordered: bool,
}

/// What is asked of a scan that PostgreSQL plans.
#[derive(Clone, Default)]
pub struct Delegation {
    /// Each key's value; the key's own column does not matter.
    pub order: Vec<(Expr, SortKey)>,
    /// The share of the rows that is likely to be read, if not all.
    pub share: Option<f64>,
    /// Parallel workers share the scan.
    pub divided: bool,
}

pub struct Quote {
    pub startup: f64,
    pub total: f64,
    /// How many of its nodes the `enable_*` settings forbid.
    pub disabled: u32,
    pub uses_index: bool,
}
