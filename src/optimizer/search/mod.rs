//! The search: for each group and each set of required properties, the cheapest plan.
//!
//! It goes from the top down. An implementation passes the requirements that it keeps on to its inputs; a sort or a
//! Gather enforces those that nothing below provides.

mod aggregate;
mod alternatives;
mod cost;
mod enforce;
mod hash_join;
mod loop_join;
mod operators;
mod scan;
mod shards;
mod subquery;

use std::rc::Rc;

pub use alternatives::weigh;
use cost::Rates;

use super::ir::{ColId, Facts, SortKey, Statement};
use super::memo::{Group, GroupId, Logical, Memo, split_aggregates};
use super::physical::{Cost, Engine, Physical, Plan, Solution, SubqueryPlan};
use super::{BatchMode, Context, Distortion};

/// Where a plan runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Distribution {
    /// It runs once, in the leader, and may start workers of its own.
    Leader,
    /// It gives all rows within one process, which may be a worker, and may run many times.
    Local,
    /// Each process under a Gather gives some of the rows.
    Divided,
}

/// What is required of a plan, and what is known of its reader.
#[derive(Clone, PartialEq)]
struct Request {
    order: Vec<SortKey>,
    distribution: Distribution,
    /// The share of the rows that the reader is likely to take.
    share: f64,
    /// The reader may stop early, so nothing that can fail may run ahead of it.
    may_stop: bool,
}

impl Request {
    /// All rows, in any order.
    fn whole(distribution: Distribution) -> Request {
        Request { order: vec![], distribution, share: 1.0, may_stop: false }
    }

    fn ordered(&self, order: Vec<SortKey>) -> Request {
        Request { order, ..*self }
    }

    fn at(&self, distribution: Distribution) -> Request {
        Request { distribution, ..self.clone() }
    }

    /// Shares are rounded to powers of two, so that similar requests share their answer.
    fn stopping_at(self, share: f64) -> Request {
        Request { share: share.clamp(1e-12, 1.0).log2().ceil().exp2(), may_stop: true, ..self }
    }

    fn is_divided(&self) -> bool {
        self.distribution == Distribution::Divided
    }

    /// For an input that each process needs all of.
    fn undivided(&self) -> Distribution {
        if self.is_divided() { Distribution::Local } else { self.distribution }
    }
}

/// The best plan so far for one group and request.
struct Contest<'r> {
    group: GroupId,
    request: &'r Request,
    best: Option<Rc<Plan>>,
    /// If present, there is never a best plan: every entry is kept here instead.
    entries: Option<Vec<Rc<Plan>>>,
    distortion: Distortion,
}

impl Contest<'_> {
    fn is_won_by(&self, cost: Cost) -> bool {
        let score = |cost: Cost| {
            let (disabled, price) = cost.score(self.request.share);
            (disabled, self.distortion.apparent(price))
        };
        self.best.as_ref().is_none_or(|best| score(cost) < score(best.cost))
    }

    fn enter(&mut self, plan: Option<Rc<Plan>>) {
        if let Some(entries) = &mut self.entries {
            entries.extend(plan);
        } else if plan.as_ref().is_some_and(|plan| self.is_won_by(plan.cost)) {
            self.best = plan;
        }
    }
}

/// A node, before it is known to win.
struct Candidate<'p> {
    op: Physical,
    inputs: &'p [&'p Rc<Plan>],
    cost: Cost,
    work: f64,
    engine: Engine,
}

struct Search<'a> {
    memo: Memo<'a>,
    statement: &'a Statement,
    context: Context<'a>,
    rates: Rates<'a>,
    /// By group.
    winners: Vec<Vec<(Request, Option<Rc<Plan>>)>>,
    subqueries: Vec<Option<SubqueryPlan>>,
    ctes: Vec<Option<Rc<Plan>>>,
}

/// Nothing if some operator has no implementation.
pub fn solve(statement: &mut Statement, context: Context) -> Option<Solution> {
    Search::run(statement, context).map(|(_, solution)| solution)
}

impl<'a> Search<'a> {
    /// The finished search, and what it has found.
    fn run(statement: &'a mut Statement, context: Context<'a>) -> Option<(Self, Solution)> {
        let steps = split_aggregates(statement, context);
        let statement = &*statement;
        let mut search = Search {
            memo: Memo::new(&statement.columns, &statement.ctes, steps, context),
            statement,
            context,
            rates: Rates(context.settings),
            winners: vec![],
            subqueries: vec![None; statement.subqueries.len()],
            ctes: vec![None; statement.ctes.len()],
        };
        let mut request = Request::whole(Distribution::Leader);
        if let Some(share) = context.settings.cursor_fraction {
            request = request.stopping_at(share);
        }
        let group = search.insert_tree(&statement.main.rel)?;
        let main = search.best(group, &request)?;
        let solution = Solution { main, subqueries: search.subqueries.clone(), ctes: search.ctes.clone() };
        Some((search, solution))
    }

    fn contest<'r>(&self, group: GroupId, request: &'r Request) -> Contest<'r> {
        Contest { group, request, best: None, entries: None, distortion: self.context.settings.distortion }
    }

    fn best(&mut self, group: GroupId, request: &Request) -> Option<Rc<Plan>> {
        self.winners.resize_with(self.memo.groups.len(), Vec::new);
        if let Some((_, winner)) = self.winners[group.0].iter().find(|(known, _)| known == request) {
            return winner.clone();
        }
        self.context.catalog.take_step();
        let mut contest = self.contest(group, request);
        let is_open = match request.distribution {
            Distribution::Local => true,
            Distribution::Divided => self.memo[group].facts.parallel_safe && !self.memo[group].facts.is_volatile(),
            Distribution::Leader => {
                contest.enter(self.best(group, &request.at(Distribution::Local)));
                self.context.settings.workers > 0 && contest.is_won_by(Cost::default().plus_setup(self.gather_setup()))
            }
        };
        if is_open {
            self.compete(&mut contest);
        }
        self.winners[group.0].push((request.clone(), contest.best.clone()));
        contest.best
    }

    /// Enters each implementation of each of the group's expressions, and then the enforcers.
    fn compete(&mut self, contest: &mut Contest) {
        for position in 0..self.memo[contest.group].expressions.len() {
            match self.memo[contest.group].expressions[position].clone() {
                Logical::Scan(scan) => self.implement_scan(contest, &scan),
                Logical::Join(join) => {
                    self.implement_hash_join(contest, &join);
                    self.implement_loop_join(contest, &join);
                    self.implement_merge_join(contest, &join);
                }
                Logical::Gate(conditions, input) => self.implement_gate(contest, conditions, input),
                Logical::Other(op, inputs) => self.implement_operator(contest, &op, &inputs),
            }
        }
        self.enforce_order(contest);
        self.enforce_gathering(contest);
    }

    fn offer(&self, contest: &mut Contest, candidate: Candidate) {
        if contest.is_won_by(self.with_setup(candidate.cost, &candidate)) {
            let rows = self.rows(contest.group, contest.request);
            contest.enter(Some(self.plan(&self.memo[contest.group], rows, contest.request.is_divided(), candidate)));
        }
    }

    fn plan(&self, group: &Group, rows: f64, divided: bool, candidate: Candidate) -> Rc<Plan> {
        Rc::new(Plan {
            inputs: candidate.inputs.iter().map(|input| Rc::clone(input)).collect(),
            columns: group.columns.clone(),
            outer: group.outer.clone(),
            rows,
            width: group.width,
            cost: self.with_setup(candidate.cost, &candidate),
            work: candidate.work,
            batched: candidate.engine == Engine::Batches,
            divided,
            op: candidate.op,
        })
    }

    fn with_setup(&self, cost: Cost, candidate: &Candidate) -> Cost {
        // Staying in batches costs nothing, and is far safer than rows if the estimate is too low.
        let starts_batches = !candidate.inputs.iter().any(|input| input.batched);
        if starts_batches { cost.plus_setup(self.rates.node_setup(candidate.engine)) } else { cost }
    }

    fn count_wide(&self, columns: impl Iterator<Item = ColId>) -> usize {
        columns.filter(|column| self.memo.columns[*column].is_wide()).count()
    }

    /// In one process.
    fn rows(&self, group: GroupId, request: &Request) -> f64 {
        self.memo[group].estimate.rows / if request.is_divided() { self.rates.processes() } else { 1.0 }
    }

    /// The engines to try for a node that evaluates something with `facts` over `input`, the best guess first.
    fn engines(&self, request: &Request, facts: Facts, input: GroupId) -> &'static [Engine] {
        let reads_too_far = request.may_stop && !facts.and(self.memo[input].facts).may_run_ahead();
        match self.context.settings.batch {
            _ if facts.is_volatile() || reads_too_far => &[Engine::Rows],
            BatchMode::Off => &[Engine::Rows],
            BatchMode::On => &[Engine::Batches, Engine::Rows],
            BatchMode::Force => &[Engine::Batches],
        }
    }
}
