//! Nested loops and merge joins: the joins that keep their outer input's order.

use std::rc::Rc;

use super::{Candidate, Contest, Distribution, Request, Search};
use crate::optimizer::ir::{ColId, Expr, JoinKind, SortKey};
use crate::optimizer::memo::{GroupId, Join, Term, Terms};
use crate::optimizer::physical::{Cost, Engine, Physical, Plan};

/// No lookup costs fewer tuples than this.
const CHEAPEST_LOOKUP: f64 = 5.0;
/// What a fresh worker pays, in tuples, to map the pages around one that it touches, and to map all of a table, by page.
const MAPPING_A_FETCH: f64 = 130.0;
const MAPPING_A_PAGE: f64 = 25.0;

/// The chance that a loop which drops rows keeps far fewer than estimated, so that its reader never stops early. After
/// a full sort, stopping early has too little left to save for that to be ignored.
const LIMIT_NEVER_REACHED: f64 = 0.2;

impl Search<'_> {
    pub(super) fn implement_loop_join(&mut self, contest: &mut Contest, join: &Join) {
        let request = contest.request;
        // Unless few rows are wanted, sorting the result is as good as keeping an order through the joins.
        if join.kind == JoinKind::Full || (!request.order.is_empty() && request.share == 1.0) {
            return;
        }
        let is_lateral = self.is_lateral(join);
        let orders = [(join.left, join.right), (join.right, join.left)];
        for (outer, inner) in orders.into_iter().take(if join.kind == JoinKind::Inner && !is_lateral { 2 } else { 1 }) {
            let is_ordered_by_outer = request.order.iter().all(|key| self.memo[outer].columns.contains(key.column));
            let Some(outer_plan) = is_ordered_by_outer.then(|| self.best(outer, request)).flatten() else { continue };
            if !contest.is_won_by(outer_plan.cost.plus(outer_plan.rows * self.rates.tuples(CHEAPEST_LOOKUP)))
                && outer_plan.rows > 10.0
            {
                continue;
            }
            // An estimate that is too low costs a loop far more than one that is too high.
            let loops = outer_plan.rows.max(2.0) * self.memo[outer].estimate.doubt.factor();
            let sides = Loop { join, outer, outer_plan: &outer_plan, loops };
            match is_lateral {
                true => self.offer_dependent_loop(contest, &sides, inner, &join.on),
                false => self.offer_independent_loop(contest, &sides, inner),
            }
            if let Some((lookup, rest)) = self.memo.lookup(inner, &join.on) {
                self.offer_dependent_loop(contest, &sides, lookup, &rest);
            }
        }
    }

    /// The inner side is the same for each outer row.
    fn offer_independent_loop(&mut self, contest: &mut Contest, sides: &Loop, inner: GroupId) {
        let request = Request {
            may_stop: contest.request.may_stop || !sides.join.kind.returns_right(),
            ..Request::whole(contest.request.undivided())
        };
        let loops = sides.loops;
        if !contest
            .is_won_by(sides.outer_plan.cost.plus(loops * self.memo[inner].estimate.rows * self.rates.tuples(0.5)))
        {
            return;
        }
        let Some(plan) = self.best(inner, &request) else { return };
        let storing =
            self.rates.handover(&plan, Engine::Rows) + plan.rows * self.rates.insertion(Engine::Rows, plan.width);
        let stored = self.cache(inner, &plan, Physical::Materialize, plan.cost.plus(storing));
        let total = stored
            .cost
            .plus(loops * plan.rows * self.rates.tuples(0.5))
            .allowed_if(self.context.settings.enable_material);
        self.offer_loop(contest, sides, &stored, total, &sides.join.on);
        if !self.context.settings.enable_material {
            self.offer_dependent_loop(contest, sides, inner, &sides.join.on);
        }
    }

    /// The inner side runs for each outer row.
    fn offer_dependent_loop(&mut self, contest: &mut Contest, sides: &Loop, inner: GroupId, on: &Terms) {
        let mut request = Request { may_stop: contest.request.may_stop, ..Request::whole(Distribution::Local) };
        if !sides.join.kind.returns_right() {
            request = request.stopping_at(if on.is_empty() { 1.0 } else { 3.0 } / self.memo[inner].estimate.rows);
        }
        let Some(plan) = self.best(inner, &request) else { return };
        // A search for a match that is not there reads everything.
        let read = (1.0 + request.share) / 2.0;
        // With common keys on both sides, a lookup finds more rows than an average key has.
        let read = read * (self.rows(contest.group, contest.request) / (sides.outer_plan.rows * plan.rows)).max(1.0);
        let run = Cost { total: plan.cost.startup + (plan.cost.total - plan.cost.startup) * read, ..plan.cost };
        let run =
            run.plus(self.rates.handover(&plan, Engine::Rows) * read + self.rates.node_setup(plan.engine()) / 4.0);
        let loops = sides.loops;
        let mapping = (loops * (plan.rows + 1.0) * MAPPING_A_FETCH).min(pages(&plan) * MAPPING_A_PAGE);
        let first_touch =
            Cost::default().plus(if contest.request.is_divided() { self.rates.tuples(mapping) } else { 0.0 });
        self.offer_loop(contest, sides, &plan, first_touch.beside(run, loops), on);

        let parameters: Vec<ColId> =
            self.memo[inner].outer.clone().within(&self.memo[sides.outer].columns).iter().collect();
        let misses = self.memo[sides.outer].estimate.groups(parameters.iter().copied());
        let misses = if misses * 2.0 < sides.outer_plan.rows { misses * loops / sides.outer_plan.rows } else { loops };
        if misses * 2.0 < loops
            && sides.join.kind.returns_right()
            && misses * (plan.rows * (plan.width + 40.0) + 80.0) < self.context.settings.hash_mem
            && self.may_memoize(inner, &parameters)
        {
            let total = first_touch
                .beside(run.plus(plan.rows * self.rates.tuples(4.0)), misses)
                .plus(loops * self.rates.tuples(CHEAPEST_LOOKUP));
            let cached = self.cache(inner, &plan, Physical::Memoize(parameters), plan.cost);
            self.offer_loop(contest, sides, &cached, total, on);
        }
    }

    /// Whether the rows of `group` may be remembered by the values of `parameters`.
    pub(super) fn may_memoize(&self, group: GroupId, parameters: &[ColId]) -> bool {
        let is_hashable = |column: &ColId| {
            self.context.catalog.identity(self.memo.columns[*column].ty, false).is_some_and(|it| it.hashable)
        };
        self.context.settings.enable_memoize
            && !self.memo[group].facts.is_volatile()
            && !parameters.is_empty()
            && parameters.iter().all(is_hashable)
    }

    pub(super) fn cache(&self, group: GroupId, plan: &Rc<Plan>, op: Physical, cost: Cost) -> Rc<Plan> {
        self.plan(
            &self.memo[group],
            plan.rows,
            false,
            Candidate { op, inputs: &[plan], cost, work: 0.0, engine: Engine::Rows },
        )
    }

    /// `all_runs` is the cost of the inner side for all outer rows.
    fn offer_loop(&mut self, contest: &mut Contest, sides: &Loop, inner: &Rc<Plan>, all_runs: Cost, on: &Terms) {
        let (outer, join) = (sides.outer_plan, sides.join);
        let tests = self.price(on.iter().chain(&join.above).map(|term| &term.expr), Engine::Rows);
        let own = self.rates.handover(outer, Engine::Rows)
            + sides.loops * (self.rates.tuples(2.0) + inner.rows * tests)
            + self.rows(contest.group, contest.request)
                * self.rates.output(Engine::Rows, self.memo[contest.group].width);
        let mut cost = outer.cost.beside(all_runs, 1.0).plus(own).allowed_if(self.context.settings.enable_nestloop);
        let drops_rows = self.rows(contest.group, contest.request) < 0.9 * outer.rows;
        let risk = if drops_rows && starts_with_sort(outer) { LIMIT_NEVER_REACHED * all_runs.total } else { 0.0 };
        cost.startup = (cost.startup + inner.cost.startup + risk).min(cost.total);
        if contest.is_won_by(cost) {
            let op = Physical::NestedLoop { kind: join.kind, on: on.clone(), above: join.above.clone() };
            self.offer(
                contest,
                Candidate { op, inputs: &[outer, inner], cost, work: own + all_runs.total, engine: Engine::Rows },
            );
        }
    }

    /// Tried where hashing is not possible or not allowed, and where its order is wanted for the first few rows.
    pub(super) fn implement_merge_join(&mut self, contest: &mut Contest, join: &Join) {
        let (request, settings) = (contest.request, self.context.settings);
        let is_hashable =
            join.on.iter().any(|term| term.expr.as_equality().is_some_and(|(comparison, _)| comparison.hashable));
        let is_of_use =
            if request.order.is_empty() { !is_hashable || !settings.enable_hashjoin } else { request.share < 1.0 };
        if !is_of_use
            || self.is_lateral(join)
            || (join.kind == JoinKind::Full && (request.is_divided() || !request.order.is_empty()))
        {
            return;
        }
        let (mut on, mut rest, mut orders) = (Terms::new(), Terms::new(), [vec![], vec![]]);
        for term in &join.on {
            match self
                .merge_keys(join, term)
                .filter(|keys| (0..2).all(|at| orders[at].iter().all(|key: &SortKey| key.column != keys[at].column)))
            {
                Some(keys) => {
                    on.push(term.clone());
                    orders.iter_mut().zip(keys).for_each(|(order, key)| order.push(key));
                }
                None => rest.push(term.clone()),
            }
        }
        // A full merge join can test nothing but its keys and constants.
        let is_possible = match join.kind {
            JoinKind::Full => rest.iter().all(|term| matches!(term.expr, Expr::Bool(_))),
            _ => !on.is_empty(),
        };
        let [left_order, right_order] = orders;
        if !is_possible || !left_order.starts_with(&request.order) {
            return;
        }
        let Some(left) = self.best(join.left, &request.ordered(left_order.clone())) else { return };
        let Some(right) = self.best(join.right, &request.ordered(right_order).at(request.undivided())) else { return };
        // The join steps back over runs of equal keys.
        let right = self.cache(
            join.right,
            &right,
            Physical::Materialize,
            right.cost.plus(self.rates.handover(&right, Engine::Rows)),
        );
        let per_pair = self.rates.output(Engine::Rows, self.memo[contest.group].width)
            + self.price(rest.iter().map(|term| &term.expr), Engine::Rows);
        let work = self.rates.handover(&left, Engine::Rows)
            + (left.rows + right.rows) * self.rates.tuples(2.0)
            + self.rows(contest.group, request) * per_pair;
        let mut cost = left.cost.beside(right.cost, 1.0).plus(work).allowed_if(settings.enable_mergejoin);
        cost.startup += right.cost.startup;
        on.extend(rest);
        let op = Physical::MergeJoin { kind: join.kind, on, keys: left_order, above: join.above.clone() };
        self.offer(contest, Candidate { op, inputs: &[&left, &right], cost, work, engine: Engine::Rows });
    }

    /// How to sort the left and the right input to merge them on `term`.
    fn merge_keys(&self, join: &Join, term: &Term) -> Option<[SortKey; 2]> {
        let (comparison, sides) = term.expr.as_equality().filter(|(comparison, _)| !comparison.nulls_match)?;
        let left = term.side_of(&self.memo[join.left].columns, &self.memo[join.right].columns)?;
        let key = |side: usize| {
            let column = sides[side]
                .bare_column()
                .filter(|column| self.memo.columns[*column].ty.collation == comparison.collation)?;
            Some(SortKey { column, operator: comparison.merge_orders?[side], nulls_first: false })
        };
        Some([key(left)?, key(1 - left)?])
    }
}

/// A nested loop with its outer side chosen.
struct Loop<'a> {
    join: &'a Join,
    outer: GroupId,
    outer_plan: &'a Rc<Plan>,
    loops: f64,
}

/// Whether all its rows are sorted before the first is returned.
fn starts_with_sort(plan: &Plan) -> bool {
    matches!(plan.op, Physical::Sort { presorted: 0, .. })
        || plan.inputs.first().is_some_and(|input| starts_with_sort(input))
}

/// The pages of all tables that `plan` reads through an index.
fn pages(plan: &Plan) -> f64 {
    match &plan.op {
        Physical::Delegated(scan, _) => scan.known.survey.pages,
        _ => plan.inputs.iter().map(|input| pages(input)).sum(),
    }
}
