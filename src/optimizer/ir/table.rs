//! What the optimizer knows about a table.

pub type Attno = i16;

/// One mention of a table in the query. A partitioned table is one table.
#[derive(Clone, Default)]
pub struct Table {
    /// The catalog's name for this mention.
    pub handle: usize,
    /// The same for all mentions of one table.
    pub identity: super::Oid,
    pub name: String,
    /// Our own scan can read it. Other tables are left to PostgreSQL's planner.
    pub scannable: bool,
    /// It is not scannable because some leaves are foreign tables, and a `ShardScan` may read it.
    pub sharded: bool,
    pub parallel_safe: bool,
    /// A sample without a seed gives other rows each time.
    pub repeatable: bool,
    /// The `parallel_workers` storage parameter.
    pub workers: Option<u32>,
    pub not_null: Vec<Attno>,
    /// Under each column's own equality and collation.
    pub unique_keys: Vec<Vec<Attno>>,
    /// Those of the table, or of any of its leaves.
    pub indexes: Vec<Index>,
    pub partitioning: Option<Partitioning>,
}

#[derive(Clone, PartialEq)]
pub struct Index {
    /// The key columns in order if `plain`; otherwise every column that its keys or its predicate mention.
    pub columns: Vec<Attno>,
    /// A btree on whole columns, with default operator classes, over all rows of all leaves.
    pub plain: bool,
}

#[derive(Clone)]
pub struct Partitioning {
    /// The columns that any level's key mentions.
    pub key_columns: Vec<Attno>,
    /// The column in whose order the top partitions lie, with its `<` and `>`.
    pub ordering: Option<(Attno, super::Oid, super::Oid)>,
}

impl Table {
    /// Whether its leaves and rows are estimated here, and not by PostgreSQL's planner.
    pub fn is_surveyable(&self) -> bool {
        self.scannable || self.sharded
    }

    pub fn is_partitioned_by(&self, attno: Attno) -> bool {
        self.partitioning.as_ref().is_some_and(|partitioning| partitioning.key_columns.contains(&attno))
    }

    pub fn is_indexed_by(&self, attno: Attno) -> bool {
        self.indexes.iter().any(|index| index.columns.contains(&attno))
    }
}
