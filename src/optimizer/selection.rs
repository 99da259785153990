//! What a hash join's build side can tell the scans below its probe side: which partitions and which rows can match.
//!
//! The search asks what that would save; afterwards the selectors and filters are placed along the same routes.

use std::rc::Rc;

use smallvec::SmallVec;

use super::estimate::partition_share;
use super::ir::{ColSet, Columns, Expr, Facts, GroupKey, JoinKind, Op};
use super::physical::{Channel, Engine, HashJoin, Physical, Plan, Scan, SelectorTarget, Solution, Survival, Term};
use super::shards::SentKey;
use super::{Context, Selects};

/// Smaller scans gain nothing from a run-time filter.
const FEWEST_FILTERED_ROWS: f64 = 500.0;
/// What a scan pays for a key or a row that it finds through an index, in tuples.
const LOOKED_UP_ROW: f64 = 40.0;
/// What a selector pays for a build row, in tuples.
const ROUTED_ROW: f64 = 8.0;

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

/// The join's keys come first.
fn restrictions<'a>(join: &'a HashJoin, probe: &Plan, build: &Plan) -> Restrictions<'a> {
    let keys = join.keys.iter().map(|(term, side)| (&**term, *side));
    let bounds = join.residual.iter().filter_map(|term| Some((&**term, term.side_of(&probe.columns, &build.columns)?)));
    // The selector evaluates the build side of each, for rows that the join itself might never test.
    let bounds = bounds.filter(|(term, _)| term.facts.may_run_ahead());
    let all =
        keys.chain(bounds).enumerate().filter(|(_, (term, _))| join.ignores_unmatched() && !term.expr.has_subplan());
    all.map(|(position, (term, side))| Restriction {
        position,
        term,
        side,
        key: term.expr.args()[side].clone(),
        needs_whole_groups: term.facts.can_fail,
    })
    .collect()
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
    let route = |restriction: &Restriction<'a>| {
        let key = &restriction.key;
        let mut can_fail = false;
        let key = match &plan.op {
            Physical::HashJoin(join) => {
                can_fail = join.residual.iter().chain(&join.above).any(|term| term.facts.can_fail);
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
            Physical::Gate(_) | Physical::Sort { .. } | Physical::Selector(_) | Physical::Materialize => key.clone(),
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
    let (comparison, _, to, from) = equality.as_equality().and(equality.split(target))?;
    let (to, from) = (to.bare_column()?, from.bare_column()?);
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

/// How the keys of a join's two sides overlap.
pub struct Overlap {
    /// The share of probe rows that find their key.
    pub matched_share: f64,
    /// Pairs with equal keys, for each probe row.
    pub pairs: f64,
    /// The number of different keys in the build side.
    pub build_keys: f64,
    /// For each column of the key alone, the share of probe rows that find their value.
    pub column_shares: SmallVec<[f64; 2]>,
}

/// Works out what a join saves on its probe side.
pub struct Appraiser<'a> {
    pub join: &'a HashJoin,
    pub overlap: &'a Overlap,
    pub columns: &'a Columns,
    pub context: Context<'a>,
}

const EVERYTHING: Survival = Survival { pages: 1.0, rows: 1.0 };

impl Appraiser<'_> {
    /// The cost saved, and what is left of the probe side.
    pub fn saving(&self, probe: &Plan, build: &Plan) -> (f64, Survival) {
        self.below(probe, &restrictions(self.join, probe, build), EVERYTHING)
    }

    /// `left` is what the joins between have already left of this node's first scan.
    fn below(&self, plan: &Plan, restrictions: &Restrictions, left: Survival) -> (f64, Survival) {
        if restrictions.is_empty() {
            return (0.0, EVERYTHING);
        }
        if let Physical::Scan { scan, reading, .. } = &plan.op {
            let survival = self.at_scan(scan, *reading, restrictions);
            return (
                reading * left.pages * (1.0 - survival.pages) + plan.work * left.rows * (1.0 - survival.rows),
                survival,
            );
        }
        let (mut saved, mut survival) = (0.0, EVERYTHING);
        for (position, input) in plan.inputs.iter().enumerate() {
            let left = match &plan.op {
                Physical::HashJoin(join) if position == 0 => {
                    Survival { pages: left.pages * join.leaves.pages, rows: left.rows * join.leaves.rows }
                }
                Physical::HashJoin(_) => EVERYTHING,
                _ => left,
            };
            let (more, here) = self.below(input, &routed(plan, position, restrictions, self.columns), left);
            saved += more;
            survival = if position == 0 { here } else { survival };
        }
        (saved + plan.work * left.rows * (1.0 - survival.rows), survival)
    }

    fn at_scan(&self, scan: &Scan, reading: f64, restrictions: &Restrictions) -> Survival {
        let (overlap, survey) = (self.overlap, &scan.known.survey);
        let selecting = selecting(scan, restrictions, self.columns, self.context);
        let selecting: Vec<_> = selecting.iter().map(|(condition, selects)| (condition, *selects)).collect();
        let partitions = partition_share(&selecting, overlap.build_keys, overlap.matched_share);
        let mut survival = Survival { pages: partitions, rows: 1.0 };
        let narrows = |restriction: &&Restriction| match scan.table.sharded {
            true => sent(self.join, scan, restriction, self.columns, self.context)
                .is_some_and(|key| overlap.build_keys <= key.most as f64),
            false => filters(self.join, restriction, self.columns, self.context),
        };
        for restriction in restrictions.iter().filter(narrows) {
            let share = overlap.column_shares[restriction.position];
            survival.rows *= share;
            // With few keys, the scan looks them up in an index by itself.
            let attno = restriction.key.bare_column().map(|column| self.columns[column].attno);
            if scan.table.indexes.iter().any(|index| index.plain && index.columns.first().copied() == attno) {
                let fetches =
                    survey.rows * share + overlap.build_keys * (survey.leaves.len() as f64 * partitions).max(1.0);
                survival.pages =
                    survival.pages.min(fetches * LOOKED_UP_ROW * self.context.settings.cpu_tuple_cost / reading);
            }
        }
        Survival { rows: survival.rows.max(overlap.matched_share).min(partitions), ..survival }
    }
}

/// Adds selectors and run-time filters to the hash joins of all plans.
pub fn place(solution: &mut Solution, columns: &Columns, context: Context) {
    let mut placer = Placer { columns, context, channels: 0 };
    let subqueries = solution.subqueries.iter_mut().flatten().map(|subquery| &mut subquery.plan);
    subqueries
        .chain(solution.ctes.iter_mut().flatten())
        .chain([&mut solution.main])
        .for_each(|plan| placer.visit(plan));
}

struct Placer<'a> {
    columns: &'a Columns,
    context: Context<'a>,
    channels: Channel,
}

/// What one join publishes.
#[derive(Default)]
struct Published {
    targets: Vec<SelectorTarget>,
    filters: Vec<(usize, Channel)>,
}

impl Placer<'_> {
    fn visit(&mut self, plan: &mut Rc<Plan>) {
        let Plan { op, inputs, .. } = Rc::make_mut(plan);
        inputs.iter_mut().for_each(|input| self.visit(input));
        let (Physical::HashJoin(join), [probe, build]) = (op, &mut inputs[..]) else { return };
        if !join.may_publish {
            return;
        }
        let mut published = Published::default();
        self.deliver(probe, join, &restrictions(join, probe, build), build.rows, &mut published);
        join.filters = published.filters;
        if !published.targets.is_empty() {
            *build = Rc::new(Plan {
                op: Physical::Selector(published.targets),
                inputs: vec![build.clone()],
                ..(**build).clone()
            });
        }
    }

    fn deliver(
        &mut self,
        plan: &mut Rc<Plan>,
        join: &HashJoin,
        restrictions: &Restrictions,
        build_rows: f64,
        published: &mut Published,
    ) {
        if restrictions.is_empty() {
            return;
        }
        let plan = Rc::make_mut(plan);
        let Physical::Scan { scan, selectors, filters: consumed, reading } = &mut plan.op else {
            for position in 0..plan.inputs.len() {
                let routed = routed(plan, position, restrictions, self.columns);
                self.deliver(&mut plan.inputs[position], join, &routed, build_rows, published);
            }
            return;
        };
        let conditions: Vec<Expr> =
            selecting(scan, restrictions, self.columns, self.context).into_iter().map(|(c, _)| c).collect();
        let routing = build_rows * ROUTED_ROW * self.context.settings.cpu_tuple_cost;
        let keys: Vec<SentKey> =
            restrictions.iter().filter_map(|it| sent(join, scan, it, self.columns, self.context)).collect();
        let pays = scan.table.sharded || join.leaves.pages < 0.9 || routing < 100.0 + *reading / 50.0;
        if (!conditions.is_empty() && pays) || !keys.is_empty() {
            let channel = self.open_channel();
            selectors.push(channel);
            published.targets.push(SelectorTarget { channel, scan: scan.clone(), conditions, keys });
        }
        if scan.table.sharded {
            return;
        }
        // Estimates are too often wrong to skip a filter on their word, unless it is costly to make.
        let is_worth_trying =
            plan.rows >= FEWEST_FILTERED_ROWS && (join.leaves.rows < 0.7 || build_rows * 4.0 < plan.rows);
        for restriction in restrictions.iter().filter(|_| is_worth_trying && !Facts::of(&scan.conditions).is_volatile())
        {
            if let Some(column) =
                restriction.key.bare_column().filter(|_| filters(join, restriction, self.columns, self.context))
            {
                let known = published.filters.iter().find(|(position, _)| *position == restriction.position);
                let channel = known.map(|(_, channel)| *channel).unwrap_or_else(|| {
                    let channel = self.open_channel();
                    published.filters.push((restriction.position, channel));
                    channel
                });
                consumed.push((channel, column));
            }
        }
    }

    fn open_channel(&mut self) -> Channel {
        self.channels += 1;
        self.channels
    }
}
