//! What a build side saves on the probe side.

use smallvec::SmallVec;

use super::{Restriction, Restrictions, filters, is_lookup_loop, restrictions, routed, selecting, sent};
use crate::optimizer::Context;
use crate::optimizer::estimate::partition_share;
use crate::optimizer::ir::Columns;
use crate::optimizer::physical::{HashJoin, Physical, Plan, Scan, Survival};

/// What a scan pays for a key or a row that it finds through an index, in tuples.
const LOOKED_UP_ROW: f64 = 40.0;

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
    /// How many times more keys to reckon with than are estimated.
    pub doubt: f64,
}

/// Works out what a join saves on its probe side.
pub struct Appraiser<'a> {
    pub join: &'a HashJoin,
    pub overlap: &'a Overlap,
    pub columns: &'a Columns,
    pub context: Context<'a>,
}

impl Appraiser<'_> {
    /// The cost saved, and what is left of the probe side.
    pub fn saving(&self, probe: &Plan, build: &Plan) -> (f64, Survival) {
        self.below(probe, &restrictions(self.join, probe, build, self.columns), Survival::EVERYTHING)
    }

    /// `left` is what the joins between have already left of this node's first scan.
    fn below(&self, plan: &Plan, restrictions: &Restrictions, left: Survival) -> (f64, Survival) {
        if restrictions.is_empty() {
            return (0.0, Survival::EVERYTHING);
        }
        if let Physical::Scan { scan, reading, .. } = &plan.op {
            let survival = self.at_scan(scan, *reading, restrictions);
            return (
                reading * left.pages * (1.0 - survival.pages) + plan.work * left.rows * (1.0 - survival.rows),
                survival,
            );
        }
        let (mut saved, mut survival) = (0.0, Survival::EVERYTHING);
        for (position, input) in plan.inputs.iter().enumerate() {
            let left = match &plan.op {
                Physical::HashJoin(join) if position == 0 => {
                    Survival { pages: left.pages * join.survival.pages, rows: left.rows * join.survival.rows }
                }
                Physical::HashJoin(_) => Survival::EVERYTHING,
                _ => left,
            };
            let routed = routed(plan, position, restrictions, self.columns);
            let (more, mut here) = self.below(input, &routed, left);
            if here.rows == 1.0 && is_lookup_loop(plan) {
                let usable = routed.iter().filter(|it| filters(self.join, it, self.columns, self.context));
                let shares = usable.map(|restriction| self.overlap.column_shares[restriction.position]);
                here.rows = shares.product::<f64>().max(self.overlap.matched_share);
            }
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
                let fetching = fetches * overlap.doubt * LOOKED_UP_ROW * self.context.settings.cpu_tuple_cost;
                survival.pages = survival.pages.min(fetching / reading);
            }
        }
        Survival { rows: survival.rows.max(overlap.matched_share).min(partitions), ..survival }
    }
}
