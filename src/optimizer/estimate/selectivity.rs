//! The share of rows that meet a condition, judged from spreads alone.

use std::rc::Rc;

use super::{Estimate, Spread, clamp_rows};
use crate::optimizer::ir::{Expr, Role, Strategy};

const ONE_BOUND: f64 = 1.0 / 3.0;
/// Between two bounds. People ask for narrow ranges.
const TWO_BOUNDS: f64 = 0.005;
const UNKNOWN: f64 = 0.4;

impl Estimate {
    pub fn filtered(&self, conditions: &[Expr]) -> Estimate {
        let share = self.selectivity_of_all(conditions);
        let mut spreads = (*self.spreads).clone();
        spreads.values_mut().for_each(|spread| *spread = spread.thinned(self.rows, share));
        for condition in conditions {
            let own = condition
                .args()
                .iter()
                .filter_map(Expr::bare_column)
                .filter(|column| self.spreads.contains_key(column));
            if let ([column], Expr::Compare(..) | Expr::Call(..)) = (&own.collect::<Vec<_>>()[..], condition) {
                spreads.entry(*column).and_modify(|spread| *spread = spread.narrowed(self.selectivity(condition)));
            }
        }
        Estimate { rows: clamp_rows(self.rows * share), spreads: Rc::new(spreads), keys: self.keys.clone() }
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
    /// What is left by a condition on the column itself.
    pub(super) fn narrowed(self, share: f64) -> Spread {
        let span = (self.span * share / (1.0 - self.null_share).max(share)).max(1.0);
        Spread { distinct: self.distinct.min(span), span, null_share: 0.0, ..self }
    }
}
