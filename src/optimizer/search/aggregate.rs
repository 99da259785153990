//! Ways to aggregate: in batches, or by PostgreSQL's node over hashed or sorted rows, whole or in two phases.

use std::rc::Rc;

use super::{Candidate, Contest, Distribution, Request, Search};
use crate::optimizer::BatchMode;
use crate::optimizer::ir::{Aggregate, AggregateFacts, BatchSupport, Facts, GroupKey, Op, SortKey};
use crate::optimizer::memo::GroupId;
use crate::optimizer::physical::{Cost, Engine, Grouping, Phase, Physical, Plan};

/// Hashing and comparing a key that does not fit a machine word, in tuples.
const WIDE_KEY: f64 = 1.5;

/// An aggregate and what it reads.
struct Task<'a> {
    op: &'a Rc<Op>,
    aggregate: &'a Aggregate,
    input: GroupId,
}

impl Task<'_> {
    fn all(&self, test: impl Fn(AggregateFacts) -> bool) -> bool {
        self.aggregate.calls.iter().filter_map(|(_, call)| call.aggregate()).all(test)
    }

    fn is_hashable(&self) -> bool {
        self.aggregate.keys.iter().all(|key| key.hashable)
    }

    /// An input order that brings each group together and starts with `wanted`. Of grouping sets, the first one.
    fn input_order(&self, wanted: &[SortKey]) -> Option<Vec<SortKey>> {
        let keys: Vec<SortKey> = self.aggregate.keys.iter().map(GroupKey::sort_key).collect::<Option<_>>()?;
        match &self.aggregate.sets {
            Some(sets) => wanted.is_empty().then(|| sets[0].iter().map(|at| keys[*at]).collect()),
            None => wanted
                .iter()
                .all(|key| keys.contains(key))
                .then(|| wanted.iter().chain(keys.iter().filter(|key| !wanted.contains(key))).copied().collect()),
        }
    }
}

impl Search<'_> {
    pub(super) fn implement_aggregate(
        &mut self,
        contest: &mut Contest,
        op: &Rc<Op>,
        aggregate: &Aggregate,
        input: GroupId,
    ) {
        let (task, request, mode) = (Task { op, aggregate, input }, contest.request, self.context.settings.batch);
        let needed = if request.is_divided() { BatchSupport::Parallel } else { BatchSupport::Serial };
        let is_batchable = mode != BatchMode::Off
            && task.is_hashable()
            && !op.facts().is_volatile()
            && task.all(|call| call.batch >= needed);
        if is_batchable && request.order.is_empty() {
            self.offer_aggregate(contest, &task, Grouping::Batches, Request::whole(request.distribution));
        }
        if request.is_divided() || (is_batchable && mode == BatchMode::Force && self.context.settings.enable_hashagg) {
            return;
        }
        if request.order.is_empty() && !aggregate.keys.is_empty() && task.is_hashable() && task.all(|call| !call.sorts)
        {
            self.offer_aggregate(contest, &task, Grouping::Hashed, Request::whole(request.distribution));
        }
        // Sorting would lose an order that the query has given the rows of each group.
        let keeps_order = aggregate.keys.is_empty() || self.memo[input].ordering.is_empty();
        let has_alternative = is_batchable || (task.is_hashable() && task.all(|call| !call.sorts));
        if let Some(order) = task.input_order(&request.order).filter(|_| keeps_order || !has_alternative) {
            let streams = !aggregate.keys.is_empty() && aggregate.sets.is_none();
            let below = if streams { request.clone() } else { Request::whole(request.distribution) };
            // One sort can also give a call's rows their order, which spares a sort for each group.
            let within = aggregate.calls.iter().find_map(|(_, call)| self.context.catalog.aggregate_order(call));
            let is_sortable =
                |keys: &Vec<SortKey>| streams && keys.iter().all(|key| self.memo[input].columns.contains(key.column));
            if let Some(within) =
                within.filter(is_sortable).filter(|_| self.context.settings.enable_presorted_aggregate)
            {
                self.offer_aggregate(
                    contest,
                    &task,
                    Grouping::Presorted,
                    below.ordered([order.clone(), within].concat()),
                );
            }
            self.offer_aggregate(contest, &task, Grouping::Sorted, below.ordered(order));
        }
    }

    fn offer_aggregate(&mut self, contest: &mut Contest, task: &Task, grouping: Grouping, below: Request) {
        let (group, groups) = (contest.group, self.rows(contest.group, contest.request));
        if let Some(input) = self.best(task.input, &below) {
            let mut candidate = self.aggregation(task, grouping, Phase::Whole, &input, groups, self.memo[group].width);
            if let (Some(_), Physical::Scan { scan, .. }) =
                (input.ends_for(task.aggregate, self.memo.columns), &input.op)
            {
                // A leaf at each end, or more where few hold a row.
                let share = (2.0 / input.rows.min(scan.known.survey.leaves.len() as f64)).min(1.0);
                candidate.cost = Cost { total: candidate.cost.total * share, ..candidate.cost }.blocking();
            }
            candidate.cost = self.aggregated_on_shards(candidate.cost, task.aggregate, &input, groups);
            self.offer(contest, Candidate { inputs: &[&input], ..candidate });
        }
        let facts = task.op.facts();
        let splits = grouping != Grouping::Batches && task.aggregate.sets.is_none() && task.all(|call| call.combinable);
        if splits
            && facts.parallel_safe
            && !facts.is_volatile()
            && self.memo[group].outer.is_empty()
            && let Some(input) = self.divided(task.input, &below)
        {
            let partial_groups = groups.min(input.rows);
            let width = self.memo[group].width;
            let partial = self.aggregation(task, grouping, Phase::Partial, &input, partial_groups, width);
            let partial =
                self.plan(&self.memo[group], partial_groups, true, Candidate { inputs: &[&input], ..partial });
            let inputs = [&partial];
            let gather = self.gathering(&partial, &below.at(Distribution::Leader), &inputs);
            let gathered = self.plan(&self.memo[group], partial_groups * self.rates.processes(), false, gather);
            let candidate = self.aggregation(task, grouping, Phase::Final, &gathered, groups, width);
            self.offer(contest, Candidate { inputs: &[&gathered], ..candidate });
        }
    }

    /// A node without its inputs, which returns `groups` rows in each process.
    fn aggregation(
        &mut self,
        task: &Task,
        grouping: Grouping,
        phase: Phase,
        input: &Plan,
        groups: f64,
        width: f64,
    ) -> Candidate<'static> {
        let (rates, settings, aggregate) = (self.rates, self.context.settings, task.aggregate);
        let engine = if grouping == Grouping::Batches { Engine::Batches } else { Engine::Rows };
        let (calls, keys) = (aggregate.calls.len() as f64, aggregate.keys.len());
        let passes = aggregate.sets.as_ref().map_or(1.0, |sets| sets.len() as f64);
        let arguments = if phase == Phase::Final { 0.0 } else { self.price(task.op.exprs(), engine) };
        let sorts =
            aggregate.calls.iter().filter(|(_, call)| call.aggregate().is_some_and(|facts| facts.sorts)).count() as f64;
        let sorting = |count: f64| count * rates.sort(engine, input.rows, input.rows, input.width, 0);
        let mut work = rates.handover(input, engine)
            + input.rows * (arguments + passes * calls * rates.transition(engine))
            + sorting(sorts - f64::from(grouping == Grouping::Presorted)) / 2.0;
        let output = groups * (rates.output(engine, width) + calls * rates.transition(engine));
        let cost = if matches!(grouping, Grouping::Sorted | Grouping::Presorted) || keys == 0 {
            work += input.rows
                * rates.evaluation(Facts { cost: settings.cpu_operator_cost * keys as f64, ..Facts::HARMLESS }, engine)
                + sorting(passes - 1.0);
            let cost = input.cost.plus(work + output);
            if keys == 0 { cost.blocking() } else { cost }
        } else {
            // Each process meets most groups, and then hands on those that it does not finish.
            let local = if input.divided && phase == Phase::Whole {
                (groups * rates.processes()).min(input.rows) + groups
            } else {
                groups
            };
            let table_bytes = local * (width + 24.0 + 16.0 * calls);
            let wide_keys = self.count_wide(aggregate.keys.iter().map(|key| key.column)) as f64;
            work += input.rows * (passes * rates.probe(engine, keys, table_bytes) + rates.tuples(wide_keys * WIDE_KEY))
                + local * rates.insertion(engine, width)
                + rates.spill(input.rows * input.width, table_bytes, settings.hash_mem);
            input.cost.plus(work).blocking().plus(output).allowed_if(settings.enable_hashagg)
        };
        Candidate {
            op: Physical::Aggregate(task.op.clone(), grouping, phase),
            inputs: &[],
            cost,
            work: work + output,
            engine,
        }
    }
}
