//! Connects each hash join with the scans that its build side can help.

use std::rc::Rc;

use super::{Restrictions, filters, is_lookup_loop, restrictions, routed, selecting, sent};
use crate::optimizer::Context;
use crate::optimizer::ir::{ColId, Columns, Expr, Facts};
use crate::optimizer::physical::{Channel, HashJoin, Physical, Plan, SelectorTarget, Solution};
use crate::optimizer::shards::SentKey;

/// Smaller scans gain nothing from a run-time filter.
const FEWEST_FILTERED_ROWS: f64 = 500.0;
/// What a selector pays for a build row, in tuples.
const ROUTED_ROW: f64 = 8.0;
/// A filter that is expected to pass a larger share is only made where that is cheap.
const MOST_PASSED: f64 = 0.7;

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
    /// How many nodes take one of the filters.
    takers: usize,
}

impl Placer<'_> {
    fn visit(&mut self, plan: &mut Rc<Plan>) {
        let Plan { op, inputs, .. } = Rc::make_mut(plan);
        inputs.iter_mut().for_each(|input| self.visit(input));
        let (Physical::HashJoin(join), [probe, build]) = (op, &mut inputs[..]) else { return };
        if !join.may_publish {
            return;
        }
        self.context.catalog.check_interrupts();
        let mut published = Published::default();
        self.deliver(probe, join, &restrictions(join, probe, build, self.columns), build.rows, &mut published);
        join.filters = published.filters;
        if !published.targets.is_empty() {
            stack(Physical::Selector(published.targets), build);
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
                let takers = published.takers;
                self.deliver(&mut plan.inputs[position], join, &routed, build_rows, published);
                if published.takers == takers && is_lookup_loop(plan) && join.survival.rows < MOST_PASSED {
                    let filters = self.subscribe(join, &routed, published);
                    if !filters.is_empty() {
                        stack(Physical::Sieve(filters), &mut plan.inputs[position]);
                    }
                }
            }
            return;
        };
        let conditions: Vec<Expr> =
            selecting(scan, restrictions, self.columns, self.context).into_iter().map(|(c, _)| c).collect();
        let routing = build_rows * ROUTED_ROW * self.context.settings.cpu_tuple_cost;
        let keys: Vec<SentKey> =
            restrictions.iter().filter_map(|it| sent(join, scan, it, self.columns, self.context)).collect();
        let pays = scan.table.sharded || join.survival.pages < 0.9 || routing < 100.0 + *reading / 50.0;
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
            plan.rows >= FEWEST_FILTERED_ROWS && (join.survival.rows < MOST_PASSED || build_rows * 4.0 < plan.rows);
        if is_worth_trying && !Facts::of(&scan.conditions).is_volatile() {
            consumed.extend(self.subscribe(join, restrictions, published));
        }
    }

    /// Has the join publish the filters that can stand for `restrictions`. Returns each with the column that it tests.
    fn subscribe(
        &mut self,
        join: &HashJoin,
        restrictions: &Restrictions,
        published: &mut Published,
    ) -> Vec<(Channel, ColId)> {
        let mut taken = vec![];
        for restriction in restrictions {
            if let Some(column) =
                restriction.key.bare_column().filter(|_| filters(join, restriction, self.columns, self.context))
            {
                let known = published.filters.iter().find(|(position, _)| *position == restriction.position);
                let channel = known.map(|(_, channel)| *channel).unwrap_or_else(|| {
                    let channel = self.open_channel();
                    published.filters.push((restriction.position, channel));
                    channel
                });
                taken.push((channel, column));
            }
        }
        published.takers += usize::from(!taken.is_empty());
        taken
    }

    fn open_channel(&mut self) -> Channel {
        self.channels += 1;
        self.channels
    }
}

/// Puts a node that passes rows on above `plan`.
fn stack(op: Physical, plan: &mut Rc<Plan>) {
    let batched = plan.batched || matches!(op, Physical::Sieve(_));
    *plan = Rc::new(Plan { op, inputs: vec![plan.clone()], batched, ..(**plan).clone() });
}
