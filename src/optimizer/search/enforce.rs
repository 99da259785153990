//! Enforcers: nodes that add a required property to any plan.

use std::rc::Rc;

use super::{Candidate, Contest, Distribution, Request, Search};
use crate::optimizer::ir::Facts;
use crate::optimizer::memo::GroupId;
use crate::optimizer::physical::{Engine, Physical, Plan};

/// PostgreSQL's `parallel_setup_cost` is low against what a worker takes to start and to stop.
const SETUP_WEIGHT: f64 = 4.5;
/// And its `parallel_tuple_cost` is high against what a row takes to cross.
const TUPLE_WEIGHT: f64 = 0.5;

impl Search<'_> {
    pub(super) fn enforce_order(&mut self, contest: &mut Contest) {
        let (group, request, settings) = (contest.group, contest.request, self.context.settings);
        if request.order.is_empty() {
            return;
        }
        let whole = Request::whole(request.distribution);
        let wide_keys = self.count_wide(request.order.iter().map(|key| key.column));
        let Some(input) = self.best(group, &whole) else { return };
        for &engine in self.engines(&whole, Facts::HARMLESS, group) {
            let work = self.rates.handover(&input, engine)
                + self.rates.sort(engine, input.rows, input.rows * request.share, input.width, wide_keys);
            let cost = input
                .cost
                .plus(work)
                .blocking()
                .plus(input.rows * self.rates.tuples(0.2))
                .allowed_if(settings.enable_sort);
            let op = Physical::Sort { keys: request.order.clone(), presorted: 0, engine };
            self.offer(contest, Candidate { op, inputs: &[&input], cost, work, engine });
        }
        // When few rows are wanted, an index on the first key may spare most of the input.
        if request.order.len() > 1
            && request.share < 1.0
            && settings.enable_incremental_sort
            && let Some(input) = self.best(group, &request.ordered(request.order[..1].to_vec()))
            && !matches!(input.op, Physical::Sort { .. })
        {
            let runs = self.memo[group].estimate.groups([request.order[0].column]).min(input.rows);
            let run = input.rows / runs;
            let work = self.rates.handover(&input, Engine::Rows)
                + runs * self.rates.sort(Engine::Rows, run, run, input.width, wide_keys);
            let mut cost = input.cost.plus(work);
            cost.startup += (cost.total - cost.startup) / runs;
            let op = Physical::Sort { keys: request.order.clone(), presorted: 1, engine: Engine::Rows };
            self.offer(contest, Candidate { op, inputs: &[&input], cost, work, engine: Engine::Rows });
        }
    }

    pub(super) fn enforce_gathering(&mut self, contest: &mut Contest) {
        let request = contest.request;
        if let Some(input) = self.divided(contest.group, request) {
            let candidate = self.gathering(&input, request, &[]);
            self.offer(contest, Candidate { inputs: &[&input], ..candidate });
        }
    }

    /// The group's rows divided among workers, if a Gather may stand here.
    pub(super) fn divided(&mut self, group: GroupId, request: &Request) -> Option<Rc<Plan>> {
        // Workers are not told when a parameter changes.
        let may_gather = request.distribution == Distribution::Leader && self.memo[group].outer.is_empty();
        may_gather.then(|| self.best(group, &request.at(Distribution::Divided)))?
    }

    pub(super) fn gather_setup(&self) -> f64 {
        self.context.settings.parallel_setup_cost * SETUP_WEIGHT
    }

    /// A Gather over `input` that keeps the requested order.
    pub(super) fn gathering<'p>(&self, input: &Plan, request: &Request, inputs: &'p [&'p Rc<Plan>]) -> Candidate<'p> {
        let settings = self.context.settings;
        let per_row = settings.parallel_tuple_cost * TUPLE_WEIGHT * (1.0 + input.width / 200.0);
        let work = self.rates.handover(input, Engine::Rows) + input.rows * self.rates.processes() * per_row;
        let cost = input
            .cost
            .plus(work)
            .plus_setup(self.gather_setup())
            .allowed_if(request.order.is_empty() || settings.enable_gathermerge);
        let op =
            Physical::Gather { workers: self.workers_for(input).min(settings.workers), order: request.order.clone() };
        Candidate { op, inputs, cost, work, engine: Engine::Rows }
    }

    /// One more worker each time that the largest divided table triples.
    fn workers_for(&self, plan: &Plan) -> u32 {
        match &plan.op {
            Physical::Scan { scan, .. } | Physical::SeqScan(scan) | Physical::Delegated(scan, _) => {
                let ratio = scan.known.survey.pages / self.context.settings.min_parallel_pages.max(1.0);
                scan.table.workers.unwrap_or(1 + ratio.max(1.0).log(3.0) as u32)
            }
            _ => {
                plan.inputs.iter().filter(|input| input.divided).map(|input| self.workers_for(input)).fold(1, u32::max)
            }
        }
    }
}
