//! The share of rows that meet a condition, judged from spreads alone.

use super::{Doubt, Estimate, Spread};
use crate::optimizer::ir::{ColId, ColSet, Expr, Role, Strategy};

const ONE_BOUND: f64 = 1.0 / 3.0;
/// Between two bounds. People ask for narrow ranges.
const TWO_BOUNDS: f64 = 0.005;
const UNKNOWN: f64 = 0.4;

impl Estimate {
    pub fn filtered(&self, conditions: &[Expr]) -> Estimate {
        let by_column = self.by_column(conditions);
        let shares: Vec<_> = by_column.iter().map(|(column, own)| (*column, self.selectivity_of_all(own))).collect();
        self.restricted(self.selectivity_of_all(conditions), &shares, Doubt::of_guesses(conditions))
    }

    /// What `conditions` demand of each column alone.
    pub(super) fn by_column(&self, conditions: &[Expr]) -> Vec<(ColId, Vec<Expr>)> {
        let known: ColSet = ColSet::of(conditions).iter().filter(|column| self.spreads.contains_key(column)).collect();
        let about = |column: ColId| {
            let only = ColSet::from_iter([column]);
            let part = |condition: &Expr| match condition.columns().within(&known).single() {
                Some(subject) => (subject == column).then(|| condition.clone()),
                None => condition.implied_for(&only),
            };
            Some((column, conditions.iter().filter_map(part).collect::<Vec<_>>())).filter(|(_, own)| !own.is_empty())
        };
        known.iter().filter_map(about).collect()
    }

    /// What is left by conditions that keep `share` of the rows, and `own_shares` by those on each column alone.
    pub(super) fn restricted(&self, share: f64, own_shares: &[(ColId, f64)], doubt: Doubt) -> Estimate {
        let restrict = |(column, spread): (&ColId, &Spread)| {
            // One year of a calendar is one stretch of its keys, and the facts that refer to it probably lie there.
            let narrows = |subject: &ColId| subject == column || self.spreads[subject].rises_with(spread);
            let narrowing =
                own_shares.iter().filter(|(subject, _)| narrows(subject)).map(|(_, share)| *share).reduce(f64::min);
            let own = narrowing.unwrap_or(1.0).max(f64::MIN_POSITIVE);
            (*column, narrowing.map_or(*spread, |own| spread.narrowed(own)).thinned(self.rows * own, share / own))
        };
        let left = Estimate::new(self.rows * share, self.spreads.iter().map(restrict));
        Estimate { keys: self.keys.clone(), doubt: self.doubt + doubt, ..left }
    }

    pub fn selectivity_of_all<'a>(&self, conditions: impl IntoIterator<Item = &'a Expr>) -> f64 {
        let mut bounded: Vec<(&Expr, bool)> = vec![];
        let mut share = 1.0;
        for condition in conditions {
            share *= self.selectivity(condition);
            let Expr::Compare(comparison, sides) = condition else { continue };
            if comparison.strategy != Strategy::Equal {
                let is_less = matches!(comparison.strategy, Strategy::Less | Strategy::LessOrEqual);
                if bounded.contains(&(&sides[0], !is_less)) || bounded.contains(&(&sides[1], is_less)) {
                    share *= TWO_BOUNDS / (ONE_BOUND * ONE_BOUND);
                }
                bounded.extend([(&sides[0], is_less), (&sides[1], !is_less)]);
            }
        }
        share
    }

    pub fn selectivity(&self, condition: &Expr) -> f64 {
        let one_value = |spread: Spread| (1.0 - spread.null_share) / spread.distinct;
        match condition {
            Expr::Bool(value) => f64::from(*value == Some(true)),
            Expr::And(parts) => self.selectivity_of_all(parts),
            Expr::Or(parts) => 1.0 - parts.iter().map(|part| 1.0 - self.selectivity(part)).product::<f64>(),
            Expr::Not(negated) => (1.0 - self.selectivity(negated)).max(0.05),
            Expr::IsNull(value) => self.spread(value).map_or(UNKNOWN, |spread| spread.null_share.max(0.01)),
            Expr::Compare(comparison, sides) if comparison.strategy == Strategy::Equal => {
                match (self.spread(&sides[0]), self.spread(&sides[1])) {
                    (Some(left), Some(right)) => 1.0 / left.span.max(right.span),
                    (Some(spread), None) | (None, Some(spread)) => one_value(spread),
                    (None, None) => 1.0,
                }
            }
            Expr::Compare(..) => ONE_BOUND,
            _ => match (condition.role(), condition.args().first().and_then(|subject| self.spread(subject))) {
                (Role::InList { length }, Some(spread)) => (f64::from(length) * one_value(spread)).min(1.0),
                _ => UNKNOWN,
            },
        }
    }
}

impl Spread {
    pub fn rises_with(&self, other: &Spread) -> bool {
        self.is_in_order && other.is_in_order && self.pool == other.pool
    }

    /// The values that it has in common with `other`.
    pub fn meeting(self, other: Spread) -> Spread {
        let (distinct, span) = (self.distinct.min(other.distinct), self.span.min(other.span));
        Spread { distinct, span, skew: self.skew.max(other.skew), ..self }
    }

    /// What is left in a table of `rows` rows by a join that leaves `left` of its `key`.
    pub fn after_join(self, key: &Spread, left: &Spread, rows: f64) -> Spread {
        match self.rises_with(key) {
            true => Spread { null_share: self.null_share, ..self.narrowed(left.span / key.span) },
            false => self.thinned(rows, left.distinct / key.distinct),
        }
    }

    /// What is left by a condition on the column itself.
    fn narrowed(self, share: f64) -> Spread {
        let span = (self.span * share / (1.0 - self.null_share).max(share)).max(1.0);
        Spread { distinct: self.distinct.min(span), span, null_share: 0.0, skew: self.skew.powf(share), ..self }
    }
}
