//! The settings that shape a plan.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchMode {
    Off,
    On,
    Force,
}

/// Costs and switches have the names of PostgreSQL's settings.
#[derive(Clone)]
pub struct Settings {
    pub batch: BatchMode,
    pub partition_selection: bool,
    pub runtime_filters: bool,
    pub trace: bool,
    pub distortion: super::Distortion,
    /// The share of its rows that a cursor is expected to fetch.
    pub cursor_fraction: Option<f64>,
    /// Workers for one Gather; 0 rules parallel plans out.
    pub workers: u32,
    pub leader_participates: bool,
    pub min_parallel_pages: f64,
    /// In bytes.
    pub work_mem: f64,
    pub hash_mem: f64,
    pub seq_page_cost: f64,
    pub random_page_cost: f64,
    pub cpu_tuple_cost: f64,
    pub cpu_operator_cost: f64,
    pub parallel_setup_cost: f64,
    pub parallel_tuple_cost: f64,
    pub enable_seqscan: bool,
    pub enable_indexscan: bool,
    pub enable_hashjoin: bool,
    pub enable_mergejoin: bool,
    pub enable_nestloop: bool,
    pub enable_hashagg: bool,
    pub enable_sort: bool,
    pub enable_incremental_sort: bool,
    pub enable_presorted_aggregate: bool,
    /// Whether PostgreSQL's hash join can build on the left input of such a join.
    pub can_reverse_row_join: fn(super::ir::JoinKind) -> bool,
    /// Whether PostgreSQL makes a join of an IN that refers to the outer row.
    pub joins_correlated_in: bool,
    pub enable_material: bool,
    pub enable_memoize: bool,
    pub enable_gathermerge: bool,
    pub enable_parallel_hash: bool,
    pub enable_parallel_append: bool,
    pub enable_partition_pruning: bool,
}
