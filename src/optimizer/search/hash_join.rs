//! Hash joins, costed with what the build side saves on the probe side.

use std::rc::Rc;

use super::{Candidate, Contest, Distribution, Request, Search};
use crate::optimizer::estimate::Matching;
use crate::optimizer::ir::{Facts, JoinKind};
use crate::optimizer::memo::{GroupId, Join, Term, Terms};
use crate::optimizer::physical::{Engine, HashJoin, Physical, Plan, Survival};
use crate::optimizer::selection::{Appraiser, Overlap};

/// An inner join never builds on a side that is this many times the other.
const MOST_LOPSIDED: f64 = 8.0;

impl Search<'_> {
    pub(super) fn implement_hash_join(&mut self, contest: &mut Contest, join: &Join) {
        if !contest.request.order.is_empty() || self.is_lateral(join) {
            return;
        }
        for (probe, build, is_reversed) in [(join.left, join.right, false), (join.right, join.left, true)] {
            let is_lopsided = self.memo[build].estimate.rows > MOST_LOPSIDED * self.memo[probe].estimate.rows;
            if is_lopsided && join.kind == JoinKind::Inner {
                continue;
            }
            let facts = join.on.iter().chain(&join.above).fold(Facts::HARMLESS, |facts, term| facts.and(term.facts));
            for &engine in self.engines(contest.request, facts, probe) {
                // Batches win on all but a few rows.
                if engine == Engine::Rows
                    && contest
                        .best
                        .as_ref()
                        .is_some_and(|best| best.batched && best.cost.disabled == 0 && best.cost.total > 100.0)
                {
                    continue;
                }
                if let Some(hash_join) = self.hash_join(join, probe, build, is_reversed, engine) {
                    self.offer_hash_joins(contest, hash_join, probe, build);
                }
            }
        }
    }

    pub(super) fn is_lateral(&self, join: &Join) -> bool {
        self.memo[join.right].outer.intersects(&self.memo[join.left].columns)
    }

    fn hash_join(
        &self,
        join: &Join,
        probe: GroupId,
        build: GroupId,
        is_reversed: bool,
        engine: Engine,
    ) -> Option<HashJoin> {
        let (mut keys, mut residual) = (vec![], Terms::new());
        for term in &join.on {
            let is_hashable = term.expr.as_equality().is_some_and(|(comparison, _)| {
                comparison.hashable && (engine == Engine::Batches || !comparison.nulls_match)
            });
            // A table is kept across rescans unless its input has changed, so its keys may depend on nothing else.
            let is_self_contained = |side: &usize| {
                let key = &term.expr.args()[1 - side];
                key.only_mentions(&self.memo[build].columns) && (engine == Engine::Rows || !key.has_subplan())
            };
            match term
                .side_of(&self.memo[probe].columns, &self.memo[build].columns)
                .filter(|_| is_hashable)
                .filter(is_self_contained)
            {
                Some(side) => keys.push((term.clone(), side)),
                None => residual.push(term.clone()),
            }
        }
        // PostgreSQL's hash join needs a key.
        let has_mode = !is_reversed || (self.context.settings.can_reverse_row_join)(join.kind);
        let is_possible = (has_mode && !keys.is_empty()) || engine == Engine::Batches;
        is_possible.then(|| HashJoin {
            engine,
            kind: join.kind,
            is_reversed,
            keys,
            residual,
            above: join.above.clone(),
            may_publish: !self.memo[build].facts.is_volatile(),
            filters: vec![],
            survival: Survival::EVERYTHING,
        })
    }

    fn offer_hash_joins(&mut self, contest: &mut Contest, join: HashJoin, probe: GroupId, build: GroupId) {
        let request = contest.request;
        // Only a shared table tells a process which build rows the others have matched.
        let tracks_build_rows = join.kind == JoinKind::Full || (join.is_reversed && join.kind != JoinKind::Inner);
        let must_share = tracks_build_rows && request.is_divided();
        if must_share && join.engine == Engine::Rows {
            return;
        }
        let Some(probe_plan) = self.best(probe, request) else { return };
        let Some(build_plan) = self.best(build, &Request::whole(request.undivided())) else { return };
        let overlap = self.overlap(&join, probe, build);
        if !must_share {
            self.offer_hash_join(contest, &join, &overlap, &probe_plan, &build_plan);
        }
        match request.distribution {
            // A Gather in the probe side cuts it off from the build side's help.
            Distribution::Leader => {
                if let Some(local) =
                    self.best(probe, &request.at(Distribution::Local)).filter(|local| !Rc::ptr_eq(local, &probe_plan))
                {
                    self.offer_hash_join(contest, &join, &overlap, &local, &build_plan);
                }
            }
            Distribution::Divided if join.engine == Engine::Batches && self.context.settings.enable_parallel_hash => {
                if let Some(shared) = self.best(build, &Request::whole(Distribution::Divided)) {
                    self.offer_hash_join(contest, &join, &overlap, &probe_plan, &shared);
                }
            }
            _ => {}
        }
    }

    fn overlap(&self, join: &HashJoin, probe: GroupId, build: GroupId) -> Overlap {
        let (probe, build) = (&self.memo[probe], &self.memo[build]);
        let matching = Matching::of(
            &probe.estimate,
            &build.estimate,
            &build.columns,
            join.keys.iter().map(|(term, _)| &term.expr),
        );
        let distinct = join.keys.iter().filter_map(|(term, side)| build.estimate.spread(&term.expr.args()[1 - side]));
        let build_keys = distinct.map(|spread| spread.distinct).reduce(f64::max).unwrap_or(build.estimate.rows);
        let alone = |(term, _): &(Rc<Term>, usize)| match join.keys.len() {
            1 => matching.matched_share,
            _ => Matching::of(&probe.estimate, &build.estimate, &build.columns, [&term.expr]).matched_share,
        };
        let column_shares = join.keys.iter().map(alone).collect();
        let doubt = build.estimate.doubt.factor();
        Overlap { matched_share: matching.matched_share, pairs: matching.matches, build_keys, column_shares, doubt }
    }

    fn offer_hash_join(
        &mut self,
        contest: &mut Contest,
        join: &HashJoin,
        overlap: &Overlap,
        probe: &Rc<Plan>,
        build: &Rc<Plan>,
    ) {
        let (rates, settings, engine) = (self.rates, self.context.settings, join.engine);
        let build_rows = build.rows * if build.divided { rates.processes() } else { 1.0 };
        let [table_bytes, own_bytes] = [build_rows, build.rows].map(|rows| rows * (build.width + 24.0));
        let exchange = if build.divided {
            rates.node_setup(engine) * 100.0 + build.rows * rates.insertion(engine, build.width)
        } else {
            0.0
        };
        let building = rates.handover(build, engine)
            + build.rows * (rates.insertion(engine, build.width) + rates.probe(engine, join.keys.len(), table_bytes))
            + exchange;
        let built = build
            .cost
            .plus(building)
            .allowed_if(settings.enable_hashjoin && (settings.enable_nestloop || !join.keys.is_empty()));
        if !contest.is_won_by(built.blocking()) {
            return;
        }

        let appraiser = Appraiser { join, overlap, columns: self.memo.columns, context: self.context };
        let (saved, survival) = if join.may_publish { appraiser.saving(probe, build) } else { (0.0, join.survival) };
        let stops_at_first = !join.kind.returns_right() && !join.is_reversed && join.residual.is_empty();
        let pairs = probe.rows
            * if stops_at_first {
                overlap.matched_share
            } else {
                overlap.pairs * if join.keys.is_empty() { survival.rows } else { 1.0 }
            };
        let probed = probe.rows * survival.rows;
        let filtering = if engine == Engine::Batches { probe.rows * survival.pages * rates.tuples(0.02) } else { 0.0 };
        let work = rates.handover(probe, engine) * survival.rows
            + probed * rates.probe(engine, join.keys.len(), table_bytes)
            + pairs
                * (rates.output(engine, if join.residual.is_empty() { 0.0 } else { 60.0 })
                    + self.price(join.residual.iter().chain(&join.above).map(|term| &term.expr), engine))
            + self.rows(contest.group, contest.request) * rates.output(engine, self.memo[contest.group].width)
            + rates.spill(own_bytes + probed * probe.width, own_bytes, settings.hash_mem);
        let mut probing = probe.cost;
        let remaining = (1.0 - saved / probing.total.max(f64::MIN_POSITIVE)).max(0.001);
        (probing.startup, probing.total) = (probing.startup * remaining, probing.total * remaining);
        let cost = probing.plus(work + filtering).after(built);
        if contest.is_won_by(cost) {
            let op = Physical::HashJoin(HashJoin { survival, ..join.clone() });
            self.offer(contest, Candidate { op, inputs: &[probe, build], cost, work, engine });
        }
    }
}
