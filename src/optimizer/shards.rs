//! What can be sent to the servers that hold a table's shards: a join's keys, and whole aggregates.

use std::rc::Rc;

use super::ir::{Aggregate, Columns, Comparison, Expr, Facts, Op};
use super::physical::{Channel, Physical, Plan, Scan};

/// A server reads and plans a key in about the time that it takes to send this many rows.
const ROWS_PER_KEY: f64 = 10.0;
const MOST_KEYS: f64 = 50_000.0;
/// So many are always worth sending, even if the server must compare each row with each of them.
const FEW_KEYS: f64 = 64.0;

/// An equality by which a build side's values are sent, so that only rows that match one come back.
#[derive(Clone)]
pub struct SentKey {
    pub equality: Rc<Comparison>,
    /// The side (0 or 1) of the equality that `column` is on.
    pub side: usize,
    pub column: Expr,
    pub value: Expr,
    /// If the build side has more distinct values, none is sent.
    pub most: usize,
}

impl SentKey {
    /// `side` is the scan's side of a hash join's `condition`.
    pub fn of(condition: &Expr, side: usize, scan: &Scan, columns: &Columns) -> Option<SentKey> {
        let (equality, sides) = condition.as_equality().filter(|(equality, _)| !equality.nulls_match)?;
        let (column, value) = (sides[side].clone(), sides[1 - side].clone());
        // The test may run ahead of a security policy, and on a server with other collations.
        let is_safe = equality.facts.leakproof && columns[column.bare_column()?].equal_is_identical;
        // PostgreSQL hashes a list only if both sides have one type.
        let pays = if equality.types[0] == equality.types[1] { scan.known.survey.rows / ROWS_PER_KEY } else { 0.0 };
        let most = pays.clamp(FEW_KEYS, MOST_KEYS) as usize;
        (is_safe && !value.has_subquery()).then(|| SentKey { equality: equality.clone(), side, column, value, most })
    }
}

/// An aggregate whose groups each lie in one shard, in terms of the table's own columns.
pub struct ShardAggregate<'p> {
    pub scan: &'p Scan,
    pub selectors: &'p [Channel],
    /// The cost of fetching the table's rows.
    pub transfer: f64,
    /// The value of each key, and then of each call.
    pub values: Vec<Expr>,
}

impl<'p> ShardAggregate<'p> {
    pub fn of(aggregate: &Aggregate, mut input: &'p Plan, columns: &Columns) -> Option<Self> {
        let mut projections = vec![];
        while let Physical::Plain(op) = &input.op
            && let Op::Project(definitions) = &**op
        {
            projections.push(definitions);
            input = &input.inputs[0];
        }
        let Physical::Scan { scan, selectors, .. } = &input.op else { return None };
        let partitioning = scan.table.partitioning.as_ref().filter(|_| scan.table.sharded)?;

        let keys = aggregate.keys.iter().map(|key| Expr::Column(key.column));
        let spell_out = |value: Expr| projections.iter().fold(value, |value, definitions| value.expanded(definitions));
        let values: Vec<Expr> =
            keys.chain(aggregate.calls.iter().map(|(_, call)| call.clone())).map(spell_out).collect();
        let (keys, calls) = values.split_at(aggregate.keys.len());
        let grouped = keys.iter().filter_map(Expr::bare_column).filter(|column| scan.own.contains(column));
        let is_grouped = |attno| grouped.clone().any(|column| columns[column].attno == attno);
        let is_whole = aggregate.sets.is_none()
            && aggregate.carried.is_empty()
            && !keys.is_empty()
            && partitioning.key_columns.iter().copied().all(is_grouped);
        let is_simple = calls.iter().all(|call| call.aggregate().is_some())
            && !values.iter().chain(&scan.conditions).any(Expr::has_subquery)
            && !Facts::of(projections.iter().copied().flatten().map(|(_, value)| value).chain(calls)).is_volatile();
        (is_whole && is_simple).then_some(ShardAggregate { scan, selectors, transfer: input.work, values })
    }
}
