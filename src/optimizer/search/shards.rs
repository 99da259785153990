//! The price of reading a table that has partitions on other servers.

use std::rc::Rc;

use super::{Candidate, Contest, Search};
use crate::optimizer::ir::{Aggregate, Facts};
use crate::optimizer::physical::{Cost, Engine, Physical, Plan, Scan};
use crate::optimizer::shards::ShardAggregate;

/// In tuples: the round trips that open and close a cursor; reading a row on its server; sending a row, and a column.
const VISIT: f64 = 20_000.0;
const REMOTE_ROW: f64 = 3.0;
const SENT_ROW: f64 = 25.0;
const SENT_COLUMN: f64 = 8.0;

impl Search<'_> {
    /// Offers a `ShardScan`. Returns whether PostgreSQL's own plan for the table could do no better.
    ///
    /// A shard's indexes are not known here, so each run is priced to read the whole shard.
    pub(super) fn scan_shards(&mut self, contest: &mut Contest, scan: &Rc<Scan>) -> bool {
        let (request, survey, facts) = (contest.request, &scan.known.survey, Facts::of(&scan.conditions));
        // The node reads ahead, and PostgreSQL's nodes below it test what cannot be sent.
        if facts.is_volatile() || (request.may_stop && !facts.may_run_ahead()) {
            return false;
        }
        if !request.order.is_empty() {
            // The servers' indexes may give the first rows at once.
            return request.share == 1.0;
        }
        let visits = self.rates.tuples(survey.leaves.len() as f64 * scan.visited * VISIT);
        let per_row = self.rates.tuples(REMOTE_ROW) + self.price(&scan.conditions, Engine::Rows);
        let reading = visits + survey.rows * scan.visited * per_row;
        let work =
            self.rows(contest.group, request) * self.rates.tuples(SENT_ROW + SENT_COLUMN * scan.own.len() as f64);
        let cost = Cost { startup: visits, ..Cost::default() }.plus(reading + work);
        let op = Physical::Scan { scan: scan.clone(), selectors: vec![], filters: vec![], reading };
        self.offer(contest, Candidate { op, inputs: &[], cost, work, engine: Engine::Batches });
        true
    }

    /// The cost of an aggregate with so many `groups`, less the rows that stay on their servers if those compute it.
    pub(super) fn aggregated_on_shards(&self, cost: Cost, aggregate: &Aggregate, input: &Plan, groups: f64) -> Cost {
        let Some(remote) = ShardAggregate::of(aggregate, input, self.memo.columns) else { return cost };
        Cost { total: cost.total - remote.transfer * (1.0 - groups / input.rows).max(0.0), ..cost }.blocking()
    }
}
