//! Implementations of the operators that leave little to choose.

use std::rc::Rc;

use super::{Candidate, Contest, Distribution, Request, Search};
use crate::optimizer::BatchMode;
use crate::optimizer::ir::{Definition, Expr, Facts, Limit, Op, SortKey, Union};
use crate::optimizer::memo::{GroupId, Logical};
use crate::optimizer::physical::{Cost, Engine, Physical, Plan};

/// Rounds of a recursive query.
const ROUNDS: f64 = 10.0;
/// The rows that a limit wants are rarely spread evenly, and waiting for them costs far more than hurrying saves.
const LIMIT_CAUTION: f64 = 3.0;

impl Search<'_> {
    pub(super) fn implement_operator(&mut self, contest: &mut Contest, op: &Rc<Op>, inputs: &[GroupId]) {
        let request = contest.request;
        // These give rows in one order only, and cannot be divided.
        let gives = |order: &[SortKey]| order.starts_with(&request.order) && !request.is_divided();
        match &**op {
            Op::Aggregate(aggregate) => self.implement_aggregate(contest, op, aggregate, inputs[0]),
            Op::UnionAll(union) => self.implement_union(contest, op, union, inputs),
            Op::Barrier(_) => contest.enter(self.best(inputs[0], request)),
            Op::Order(keys) if gives(keys) => contest.enter(self.best(inputs[0], &request.ordered(keys.clone()))),
            Op::Filter(_) | Op::Project(_) | Op::ProjectSet(_) => {
                if request.order.iter().all(|key| self.memo[inputs[0]].columns.contains(key.column)) {
                    let input = self.best(inputs[0], request);
                    self.offer_row_by_row(contest, op, inputs[0], input);
                } else if let Op::Project(definitions) = &**op {
                    let input = self.ordered_by_expression(request, definitions, inputs[0]);
                    self.offer_row_by_row(contest, op, inputs[0], input);
                }
            }
            Op::Window(window) if gives(&window.input_order()) => {
                let input = self.best(inputs[0], &request.ordered(window.input_order()));
                self.offer_row_by_row(contest, op, inputs[0], input);
            }
            Op::FirstOfGroup(_) if gives(&self.memo[inputs[0]].ordering) => {
                let input = self.best(inputs[0], &request.ordered(vec![]));
                self.offer_row_by_row(contest, op, inputs[0], input);
            }
            Op::Limit(limit) if gives(&self.memo[inputs[0]].ordering) => {
                self.implement_limit(contest, op, limit, inputs[0])
            }
            Op::Recursion(..) if gives(&[]) => {
                let below = Request { may_stop: true, ..Request::whole(Distribution::Local) };
                let (Some(first), Some(step)) = (self.best(inputs[0], &below), self.best(inputs[1], &below)) else {
                    return;
                };
                let cost = first
                    .cost
                    .beside(step.cost, ROUNDS)
                    .plus(self.rows(contest.group, request) * self.rates.tuples(5.0));
                self.offer(
                    contest,
                    Candidate {
                        op: Physical::Plain(op.clone()),
                        inputs: &[&first, &step],
                        cost,
                        work: 0.0,
                        engine: Engine::Rows,
                    },
                );
            }
            Op::OneRow | Op::Empty(_) | Op::Source(_) | Op::ReadCte(..) | Op::WorkTable(..)
                if gives(&[]) || (request.order.is_empty() && matches!(**op, Op::ReadCte(..))) =>
            {
                let may_batch = matches!(**op, Op::ReadCte(id, _)
                    if !self.statement.ctes[id].fenced || self.memo[contest.group].facts.may_run_ahead());
                let engine =
                    if may_batch { self.engines(request, Facts::HARMLESS, contest.group)[0] } else { Engine::Rows };
                let per_row = if engine == Engine::Batches { 0.5 } else { 3.0 + self.memo[contest.group].width / 50.0 };
                let reading = self.rows(contest.group, request) * self.rates.tuples(per_row);
                let cost = Cost::default().plus(reading + self.price(op.exprs(), Engine::Rows));
                self.offer(
                    contest,
                    Candidate { op: Physical::Plain(op.clone()), inputs: &[], cost, work: 0.0, engine },
                );
            }
            _ => {}
        }
    }

    /// An operator that streams over one input.
    fn offer_row_by_row(&mut self, contest: &mut Contest, op: &Rc<Op>, below: GroupId, input: Option<Rc<Plan>>) {
        let Some(input) = input else { return };
        let has_batch_form = match &**op {
            Op::Window(window) => self.context.catalog.batches_window(window),
            other => matches!(other, Op::Filter(_) | Op::Project(_)),
        };
        let may_batch = has_batch_form && self.engines(contest.request, op.facts(), below)[0] == Engine::Batches;
        let is_forced = self.context.settings.batch == BatchMode::Force && !matches!(**op, Op::Project(_));
        // A window gains more than it costs to turn the workers' rows into batches.
        let gains = matches!((&**op, &input.op), (Op::Window(_), Physical::Gather { .. }));
        let engine = if may_batch && (is_forced || gains) {
            Engine::Batches
        } else if may_batch {
            input.engine()
        } else {
            Engine::Rows
        };
        let (physical, overhead) = match &**op {
            Op::Filter(_) => (Physical::Filter(op.clone(), engine), 0.0),
            Op::Project(_) => (Physical::Plain(op.clone()), 0.0),
            Op::Window(window) if engine == Engine::Batches => {
                (Physical::Plain(op.clone()), 1.0 + window.calls.len() as f64)
            }
            Op::Window(window) => (Physical::Plain(op.clone()), 6.0 + 3.0 * window.calls.len() as f64),
            _ => (Physical::Plain(op.clone()), 1.0),
        };
        let work = self.rates.handover(&input, engine)
            + input.rows * (self.price(op.exprs(), engine) + self.rates.tuples(overhead));
        self.offer(contest, Candidate { op: physical, inputs: &[&input], cost: input.cost.plus(work), work, engine });
    }

    /// A scan in the order of computed values, which an expression or nearest-neighbour index may give.
    fn ordered_by_expression(
        &mut self,
        request: &Request,
        definitions: &[Definition],
        input: GroupId,
    ) -> Option<Rc<Plan>> {
        let Logical::Scan(scan) = self.memo[input].expressions[0].clone() else { return None };
        let mut contest = self.contest(input, request);
        let order = request.order.iter().map(|key| (Expr::Column(key.column).expanded(definitions), *key));
        self.delegate_scan(&mut contest, &scan, order.collect());
        contest.best
    }

    pub(super) fn implement_gate(&mut self, contest: &mut Contest, conditions: Rc<[Expr]>, input: GroupId) {
        let Some(input) = self.best(input, contest.request) else { return };
        let work = self.rates.handover(&input, Engine::Rows);
        let cost = input.cost.plus(work + self.price(conditions.iter(), Engine::Rows));
        self.offer(
            contest,
            Candidate { op: Physical::Gate(conditions), inputs: &[&input], cost, work, engine: Engine::Rows },
        );
    }

    fn implement_limit(&mut self, contest: &mut Contest, op: &Rc<Op>, limit: &Limit, input: GroupId) {
        let (wanted, available) = (self.memo[contest.group].estimate.rows, &self.memo[input].estimate);
        let share = (LIMIT_CAUTION * available.doubt.factor() * wanted / available.rows).min(1.0);
        let below = contest.request.ordered(vec![]);
        let below = if limit.count.is_some() { below.stopping_at(share * contest.request.share) } else { below };
        let Some(input) = self.best(input, &below) else { return };
        let read = input.cost.plus(self.rates.handover(&input, Engine::Rows));
        let cost = Cost { total: read.startup + (read.total - read.startup) * share, ..read };
        self.offer(
            contest,
            Candidate { op: Physical::Plain(op.clone()), inputs: &[&input], cost, work: 0.0, engine: Engine::Rows },
        );
    }

    fn implement_union(&mut self, contest: &mut Contest, op: &Rc<Op>, union: &Union, inputs: &[GroupId]) {
        let request = contest.request;
        let is_merged = !request.order.is_empty();
        if is_merged && (request.share == 1.0 || request.is_divided()) {
            return;
        }
        let mut plans = vec![];
        for (input, branch) in inputs.iter().zip(&union.branches) {
            let in_branch = |key: &SortKey| SortKey { column: branch[union.position(key.column)], ..*key };
            let below = request.ordered(request.order.iter().map(in_branch).collect());
            // A branch that cannot be divided is run by one of the processes.
            let may_run_whole = request.is_divided() && self.context.settings.enable_parallel_append;
            let plan = self
                .best(*input, &below)
                .or_else(|| may_run_whole.then(|| self.best(*input, &below.at(Distribution::Local)))?);
            let Some(plan) = plan else { return };
            plans.push(plan);
        }
        let inputs: Vec<&Rc<Plan>> = plans.iter().collect();
        let engines = if is_merged { &[Engine::Rows] } else { self.engines(request, Facts::HARMLESS, contest.group) };
        for &engine in engines {
            let mut cost = Cost { startup: plans[0].cost.startup, ..Cost::default() };
            for plan in &plans {
                let is_whole = request.is_divided() && !plan.divided;
                cost = cost.beside(plan.cost.plus(self.rates.handover(plan, engine)), if is_whole { 0.8 } else { 1.0 });
            }
            let work = self.rows(contest.group, request) * self.rates.output(engine, 0.0) / 2.0;
            let physical = match is_merged {
                true => {
                    cost.startup = plans.iter().map(|plan| plan.cost.startup).sum();
                    Physical::MergeAppend(op.clone(), request.order.clone())
                }
                false => Physical::Append(op.clone(), engine),
            };
            self.offer(contest, Candidate { op: physical, inputs: &inputs, cost: cost.plus(work), work, engine });
        }
    }
}
