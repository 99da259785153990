//! What the planner tells the executor: the plan data of each custom node.
//!
//! Every node is a `CustomScan` with `scanrelid = 0`, laid out the same way:
//!
//! - Its inputs are `lefttree` and `righttree` (`custom_plans` for [`Spec::Append`]). Any input may be a node of
//!   PostgreSQL's, and so may the parent.
//! - `custom_scan_tlist` describes the row that the operator makes. `plan.qual` then filters that row, in the order
//!   given, and `plan.targetlist` projects it; both refer to it with `INDEX_VAR`.
//! - `custom_private` holds one `String` node, the [`Spec`] as JSON. An [`ExprIndex`] in it names an element of
//!   `custom_exprs`, whose variables are `OUTER_VAR` and `INNER_VAR` unless its field says otherwise.
//! - Only a [`Spec::Scan`] may hold a volatile expression. No expression returns a set.

use serde::{Deserialize, Serialize};

/// A position in the node's `custom_exprs`.
pub type ExprIndex = usize;

/// An OID as a plain number.
pub type RawOid = u32;

/// Names what one build side publishes. It is a `PARAM_EXEC` slot that nothing else uses.
pub type ChannelId = i32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Spec {
    /// `DynamicTableScan` over a partitioned table, `TableScan` over a plain one. Its row is a list of `Var`s of
    /// `range_index`: user columns, system columns or the whole row, all numbered as in that table.
    Scan(ScanSpec),
    /// `ShardScan`. Its `lefttree` is PostgreSQL's plan for a table with foreign partitions, of which it initializes
    /// only parts. Its row is that plan's, written with `Var`s of the table.
    Shards(ShardSpec),
    /// `PartitionSelector`. Its row is its input's, unchanged.
    Selector(SelectorSpec),
    /// `BatchProject`. Its row is its input's, unchanged.
    Project(Vec<FilterUse>),
    /// `BatchAppend`. Its row is that of each input in turn. A `parallel_aware` node runs each input from
    /// `first_whole` on in one process only; every process runs the inputs before it, which divide their rows.
    Append { first_whole: usize },
    /// `BatchHashJoin`. Its row is a list of `OUTER_VAR` (probe) and `INNER_VAR` (build) `Var`s.
    HashJoin(HashJoinSpec),
    /// `BatchAggregate`. Its row is a list of `OUTER_VAR` `Var`s, `Aggref`s and `GroupingFunc`s.
    Aggregate(AggregateSpec),
    /// `BatchSort`. Its row is its input's, unchanged.
    Sort(SortSpec),
    /// `BatchWindow`. Its row is its input's, then a `FuncExpr` over `OUTER_VAR` for each window function.
    Window(WindowSpec),
    /// `BatchCteScan`. It has no input; its row is that of the CTE's plan.
    Cte(CteSpec),
}

/// A `parallel_aware` scan divides its pages among the processes. Any other reads them all, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanSpec {
    /// The table named in the query.
    pub range_index: u32,
    /// The leaves that survive static pruning have the `leaf_count` range table entries from this one on, in bound
    /// order. A plain table is its own only leaf.
    pub first_leaf: u32,
    pub leaf_count: u32,
    /// All leaves of the table, pruned or not.
    pub total_leaves: u32,
    /// The conjuncts of `plan.qual` that mention a partition key and hold a parameter or a stable function, written
    /// with `Var`s of `range_index`. They prune at start-up and again when their parameters change.
    pub pruning: Vec<ExprIndex>,
    /// The selectors whose partition sets this scan intersects.
    pub selectors: Vec<ChannelId>,
    pub filters: Vec<FilterUse>,
    pub ends: Option<Ends>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShardSpec {
    /// It has neither filters nor ends.
    pub leaves: ScanSpec,
    /// For each member of the plan below, the planned leaves that it reads.
    pub members: Vec<Vec<usize>>,
    pub keys: Vec<KeyUse>,
}

/// The shards are sent a selector's list of keys, and return only the rows that match one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyUse {
    pub channel: ChannelId,
    /// Among the keys of that channel's [`SelectorTarget`].
    pub position: usize,
    /// The `PARAM_EXEC` slot for the array. NULL lets all rows pass.
    pub param: i32,
    /// The column that is tested, with a `Var` of the table.
    pub column: ExprIndex,
}

/// The parent wants only the least or the greatest value of the root's range key. The scan is not `parallel_aware`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ends {
    pub least: bool,
    pub greatest: bool,
    /// For each planned leaf, the place of its top partition in the key's order, or `None` in the default one.
    pub ranks: Vec<Option<u32>>,
}

/// Rows whose column is NULL, or is not among a hash join's build keys, may be dropped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FilterUse {
    pub channel: ChannelId,
    /// A position in the node's row, from 0.
    pub column: usize,
}

/// A selector is the direct input of a `Hash` node or the build input of a `BatchHashJoin`. The scans that it serves
/// are on the probe side of that join and below the same `Gather`, if any; they and the nodes between have all
/// parameters of the build side in `extParam`. A selector is never `parallel_aware`: it sees the whole build side,
/// unless its parent is a `BatchHashJoin` with `shared_build`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SelectorSpec {
    /// Counts from 1 within the statement; EXPLAIN shows it here and on the scans.
    pub number: u32,
    pub targets: Vec<SelectorTarget>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SelectorTarget {
    /// Exactly one scan lists this channel.
    pub channel: ChannelId,
    pub range_index: u32,
    /// A row of the table matters only if all of these hold between it and some build row. They are written with
    /// `Var`s of `range_index` and `OUTER_VAR`, and `postgres::partition` accepts each as able to prune.
    pub conditions: Vec<ExprIndex>,
    /// Only for a `ShardScan`, which is never below a Gather.
    pub keys: Vec<ListedKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedKey {
    pub value: ExprIndex,
    /// If it has more distinct values, there is no list.
    pub most: usize,
}

/// Which rows a join returns. `lefttree` probes and `righttree` is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinMode {
    Inner,
    /// Matches, and probe rows without one.
    Left,
    /// Matches, and build rows without one.
    Right,
    Full,
    /// Probe rows with a match, once each.
    Semi,
    /// Probe rows without a match.
    Anti,
    /// Build rows with a match, once each.
    RightSemi,
    /// Build rows without a match.
    RightAnti,
}

/// Where the probe side is divided among processes, a mode that marks build rows needs `shared_build`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HashJoinSpec {
    pub mode: JoinMode,
    /// May be empty: then every pair of rows is tested against `residual`.
    pub keys: Vec<JoinKey>,
    /// Further conditions of a match.
    pub residual: Vec<ExprIndex>,
    /// The build side is divided among the processes too, and the node is `parallel_aware`.
    pub shared_build: bool,
    /// Nothing is built if there is no probe row. The join neither publishes nor shares its build side.
    pub probes_first: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinKey {
    /// `probe = build`: an `OpExpr` with a strict hashable operator, whose sides may differ in type.
    pub equality: ExprIndex,
    pub nulls_match: bool,
    /// Where to publish a filter of this key's build values. Set only if `executor::support::filters` allows it.
    pub filter: Option<ChannelId>,
}

/// A `parallel_aware` node takes input that is divided among the processes, and returns each finished group from
/// exactly one of them. `plan_rows` and `groups` are estimates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AggregateSpec {
    /// An input column in the node's row that is no key has the value of any one row of its group.
    pub keys: Vec<GroupKey>,
    /// Each set lists positions in `keys`; so does `GroupingFunc.refs`, counting from 1.
    pub grouping_sets: Option<Vec<Vec<usize>>>,
    pub groups: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupKey {
    /// A position in the input's row, from 0.
    pub column: usize,
    /// A hashable operator.
    pub equality: RawOid,
    pub collation: RawOid,
}

/// Sorts the rows that this process is given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SortSpec {
    pub keys: Vec<SortKey>,
    /// The parent reads at most this many rows.
    pub limit: Option<u64>,
    pub ranks: Option<RankLimit>,
}

/// Rows may be dropped if their rank is beyond `last`, among those that agree in the first `partition_keys` keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankLimit {
    pub partition_keys: usize,
    /// At least 1.
    pub last: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SortKey {
    /// A position in the input's row, from 0.
    pub column: usize,
    /// The `<` or `>` of a btree family.
    pub operator: RawOid,
    pub collation: RawOid,
    pub nulls_first: bool,
}

/// The input is sorted so that the rows of a partition, and the peers within it, are adjacent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WindowSpec {
    pub partition: Vec<SortKey>,
    pub order: Vec<SortKey>,
    pub frame_end: FrameEnd,
}

/// The last row of a frame that starts with its partition.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum FrameEnd {
    Row,
    LastPeer,
    Partition,
}

/// Stands for a `CteScan`, with the same InitPlan and parameters. A CTE's readers are all of one kind. A reader below a
/// Gather is `parallel_aware`, and the leader then computes the whole CTE before it starts the workers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CteSpec {
    /// In the server's encoding.
    pub name: Vec<u8>,
    pub plan_id: i32,
    /// The `cteParam`, through which the readers find each other.
    pub channel: ChannelId,
    /// Whether each row goes to one process, and not to all.
    pub divided: bool,
}
