//! How far an estimate may be off. A plan that suffers badly from a wrong one is priced for the average outcome.

use crate::optimizer::ir::{Expr, Role};

/// No plan is priced for a worse error than this.
const WORST_FACTOR: f64 = 8.0;

/// The variance of the logarithm of a count, so that independent doubts add up.
#[derive(Clone, Copy, Default)]
pub struct Doubt(f64);

impl Doubt {
    pub const NONE: Doubt = Doubt(0.0);

    fn of_factor(factor: f64) -> Doubt {
        Doubt(factor.ln().powi(2))
    }

    /// The keys that one side holds may be the other's commonest, or its rarest.
    pub fn of_join() -> Doubt {
        Doubt::of_factor(2.0)
    }

    /// Of conditions for which there are no statistics.
    pub fn of_guesses<'a>(conditions: impl IntoIterator<Item = &'a Expr>) -> Doubt {
        conditions.into_iter().map(|_| Doubt::of_factor(3.0)).sum()
    }

    /// Of conditions on one table, which keep the given share of each column that they restrict. The shares have been
    /// multiplied, although columns often depend on each other.
    pub fn of_table(conditions: &[Expr], shares: impl Iterator<Item = f64> + Clone) -> Doubt {
        let all_but_least = shares.clone().product::<f64>() / shares.fold(1.0, f64::min).max(f64::MIN_POSITIVE);
        let dependence = Doubt::of_factor(all_but_least.clamp(WORST_FACTOR.powi(-2), 1.0).sqrt());
        dependence + Doubt::of_guesses(conditions.iter().filter(|condition| !has_statistics(condition)))
    }

    /// The true count over the estimate, on average: a tenfold excess outweighs a tenfold shortfall.
    pub fn factor(self) -> f64 {
        (self.0 / 2.0).exp().min(WORST_FACTOR)
    }
}

fn has_statistics(condition: &Expr) -> bool {
    let is_plain = |side: &Expr| side.bare_column().is_some() || side.columns().is_empty();
    match condition {
        Expr::And(_) | Expr::Or(_) | Expr::Not(_) => condition.args().iter().all(has_statistics),
        Expr::Call(..) if !matches!(condition.role(), Role::InList { .. }) => false,
        _ => condition.args().iter().all(is_plain) && condition.columns().single().is_some(),
    }
}

impl std::ops::Add for Doubt {
    type Output = Doubt;

    fn add(self, other: Doubt) -> Doubt {
        Doubt(self.0 + other.0)
    }
}

impl std::iter::Sum for Doubt {
    fn sum<I: Iterator<Item = Doubt>>(doubts: I) -> Doubt {
        doubts.fold(Doubt::NONE, |sum, doubt| sum + doubt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_second_restricted_column_brings_doubt() {
        let factor = |shares: &[f64]| Doubt::of_table(&[], shares.iter().copied()).factor();
        assert_eq!([factor(&[]), factor(&[1e-6])], [1.0, 1.0]);
        assert!(1.0 < factor(&[1e-6, 0.5]) && factor(&[1e-6, 0.5]) < factor(&[1e-6, 0.05]));
    }

    #[test]
    fn doubt_grows_with_each_join_up_to_a_limit() {
        let factor = |joins: usize| (0..joins).map(|_| Doubt::of_join()).sum::<Doubt>().factor();
        assert!(factor(1) < factor(2));
        assert_eq!(factor(100), WORST_FACTOR);
    }
}
