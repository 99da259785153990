//! What a hash join's build side can tell the scans below its probe side: which partitions and which rows can match.
//!
//! The search asks what that would save; afterwards the selectors and filters are placed along the same routes.

mod appraise;
mod place;

use std::rc::Rc;

pub use appraise::{Appraiser, Overlap};
pub use place::place;
use smallvec::SmallVec;

use super::ir::{ColSet, Columns, Expr, Facts, GroupKey, JoinKind, Op};
use super::physical::{Engine, HashJoin, Physical, Plan, Scan, Term};
use super::shards::SentKey;
use super::{Context, Selects};

/// Each is tried against the conditions of every join below, so a join with more offers only so many.
const MOST_RESTRICTIONS: usize = 32;

/// A join condition on its way down the probe side. Rows that fail it for every build row may be dropped.
#[derive(Clone)]
struct Restriction<'a> {
    /// Which of the join's conditions.
    position: usize,
    term: &'a Term,
    /// The side of the comparison that `key` stands for.
    side: usize,
    /// The probe side's value, in the columns of the node that has been reached.
    key: Expr,
    /// Something above could fail on an aggregate of only some of a group's rows.
    needs_whole_groups: bool,
}

type Restrictions<'a> = SmallVec<[Restriction<'a>; 2]>;

impl Restriction<'_> {
    fn condition(&self) -> Expr {
        let mut condition = self.term.expr.clone();
        condition.args_mut()[self.side] = self.key.clone();
        condition
    }
}

/// The join's keys come first. A selector evaluates the build side of a bound for every build row, as PostgreSQL's
/// pruning under a nested loop does.
fn restrictions<'a>(join: &'a HashJoin, probe: &Plan, build: &Plan, columns: &Columns) -> Restrictions<'a> {
    let keys = join.keys.iter().map(|(term, side)| (&**term, *side));
    let bounds = join.residual.iter().filter_map(|term| Some((&**term, term.side_of(&probe.columns, &build.columns)?)));
    let all =
        keys.chain(bounds).enumerate().filter(|(_, (term, _))| join.ignores_unmatched() && !term.expr.has_subplan());
    let is_fragile = has_fragile_key(join, columns);
    all.take(MOST_RESTRICTIONS)
        .map(|(position, (term, side))| Restriction {
            position,
            term,
            side,
            key: term.expr.args()[side].clone(),
            needs_whole_groups: term.facts.can_fail || is_fragile,
        })
        .collect()
}

/// Whether hashing a row can fail on a computed value, such as the sum of only some of a group's rows.
fn has_fragile_key(join: &HashJoin, columns: &Columns) -> bool {
    let is_computed = |term: &Term| term.expr.columns().iter().any(|column| columns[column].attno == 0);
    join.keys.iter().any(|(term, _)| term.facts.can_fail && is_computed(term))
}

/// The restrictions that may pass from `plan` to its input at `position`, in that input's columns.
fn routed<'a>(plan: &Plan, position: usize, restrictions: &Restrictions<'a>, columns: &Columns) -> Restrictions<'a> {
    let input = &plan.inputs[position];
    let is_there = |key: &Expr| key.only_mentions(&input.columns);
    let keeps_groups = |keys: &[GroupKey], restriction: &Restriction| {
        let (keys, condition) = (keys.iter().map(|key| key.column).collect(), restriction.condition());
        !restriction.needs_whole_groups && condition.treats_groups_alike(&keys, &plan.columns, columns)
    };
    let through_join =
        |kind: JoinKind, is_left: bool, terms: &mut dyn Iterator<Item = &Rc<Term>>, key: &Expr| match kind {
            JoinKind::Full => None,
            // Dropped from the nullable side, a row would come back as NULLs.
            _ if is_there(key) => (is_left || kind == JoinKind::Inner).then(|| key.clone()),
            _ if is_left && kind != JoinKind::Inner => None,
            _ => terms.filter_map(|term| across(&term.expr, key, &input.columns, columns)).next(),
        };
    let is_fragile = restrictions.iter().any(|restriction| !restriction.needs_whole_groups)
        && matches!(&plan.op, Physical::HashJoin(join) if has_fragile_key(join, columns));
    let route = |restriction: &Restriction<'a>| {
        let key = &restriction.key;
        let mut can_fail = false;
        let key = match &plan.op {
            Physical::HashJoin(join) => {
                can_fail = join.residual.iter().chain(&join.above).any(|term| term.facts.can_fail) || is_fragile;
                through_join(
                    join.kind,
                    (position == 0) != join.is_reversed,
                    &mut join.keys.iter().map(|(term, _)| term),
                    key,
                )?
            }
            // The inner side of a loop starts afresh too often.
            Physical::NestedLoop { kind, on, above } | Physical::MergeJoin { kind, on, above, .. } if position == 0 => {
                can_fail = on.iter().chain(above).any(|term| term.facts.can_fail);
                through_join(*kind, true, &mut on.iter(), key)?
            }
            Physical::Plain(op)
            | Physical::Filter(op, _)
            | Physical::Aggregate(op, ..)
            | Physical::Append(op, _)
            | Physical::MergeAppend(op, _) => {
                let facts = Facts::of(op.exprs());
                can_fail = facts.can_fail;
                match &**op {
                    _ if facts.is_volatile() => return None,
                    Op::Filter(_) | Op::ProjectSet(_) => key.clone(),
                    Op::Project(definitions) => key.clone().expanded(definitions),
                    Op::UnionAll(union) => key.clone().renamed(&union.columns, &union.branches[position]),
                    Op::Aggregate(aggregate)
                        if aggregate.sets.is_none() && keeps_groups(&aggregate.keys, restriction) =>
                    {
                        key.clone()
                    }
                    Op::Window(window) if keeps_groups(&window.partition, restriction) => key.clone(),
                    Op::FirstOfGroup(keys) if keeps_groups(keys, restriction) => key.clone(),
                    // A limit would count other rows.
                    _ => return None,
                }
            }
            Physical::Gate(_)
            | Physical::Sort { .. }
            | Physical::Selector(_)
            | Physical::Sieve(_)
            | Physical::Materialize => key.clone(),
            // What the leader learns does not reach the workers of a Gather below it.
            _ => return None,
        };
        let is_usable = is_there(&key) && key.mentions(&input.columns);
        is_usable.then_some(Restriction {
            key,
            needs_whole_groups: restriction.needs_whole_groups || can_fail,
            ..*restriction
        })
    };
    restrictions.iter().filter_map(route).collect()
}

/// `key` with its column replaced by the one among `target` that `equality` makes identical to it.
fn across(equality: &Expr, key: &Expr, target: &ColSet, columns: &Columns) -> Option<Expr> {
    let (comparison, [left, right]) = equality.as_equality()?;
    let (left, right) = (left.bare_column()?, right.bare_column()?);
    let (to, from) = match (target.contains(left), target.contains(right)) {
        (true, false) => (left, right),
        (false, true) => (right, left),
        _ => return None,
    };
    let is_identical = columns[to].ty.oid == columns[from].ty.oid
        && [to, from]
            .iter()
            .all(|column| columns[*column].equal_is_identical && comparison.is_native_to(*column, columns));
    (is_identical && key.columns().single() == Some(from)).then(|| key.clone().renamed(&[from], &[to]))
}

/// The conditions among `restrictions` that rule out partitions of `scan`.
fn selecting(scan: &Scan, restrictions: &Restrictions, columns: &Columns, context: Context) -> Vec<(Expr, Selects)> {
    if !context.settings.partition_selection
        || !context.settings.enable_partition_pruning
        || scan.table.partitioning.is_none()
    {
        return vec![];
    }
    let is_key = |restriction: &&Restriction| {
        restriction.key.columns().iter().all(|id| scan.table.is_partitioned_by(columns[id].attno))
    };
    let conditions = restrictions.iter().filter(is_key).map(Restriction::condition);
    conditions
        .filter_map(|condition| {
            context.catalog.selects(&scan.request(columns), &condition).map(|selects| (condition, selects))
        })
        .collect()
}

/// Whether a run-time filter can stand for `restriction` at a scan.
fn filters(join: &HashJoin, restriction: &Restriction, columns: &Columns, context: Context) -> bool {
    context.settings.runtime_filters
        && join.engine == Engine::Batches
        && restriction.position < join.keys.len()
        && restriction.key.bare_column().is_some()
        && restriction.term.expr.as_equality().is_some_and(|(comparison, _)| !comparison.nulls_match)
        && context.catalog.filters(&restriction.term.expr, columns)
}

/// How the build values of `restriction` can be sent to the shards of `scan`.
fn sent(
    join: &HashJoin,
    scan: &Scan,
    restriction: &Restriction,
    columns: &Columns,
    context: Context,
) -> Option<SentKey> {
    let may_send = context.settings.runtime_filters && scan.table.sharded && restriction.position < join.keys.len();
    may_send.then(|| SentKey::of(&restriction.condition(), restriction.side, scan, columns))?
}

/// Whether it runs its second input anew for each row of its first, so that every row dropped before it counts.
fn is_lookup_loop(plan: &Plan) -> bool {
    matches!(plan.op, Physical::NestedLoop { .. }) && plan.inputs[1].outer.intersects(&plan.inputs[0].columns)
}
