//! How the rows of two relations match.

use super::{Estimate, Spread};
use crate::optimizer::ir::{ColSet, Expr};

/// How many values a join key can take, of which each side holds some. `keys` has both sides of each of its columns.
/// `unique_pool` is the size of a table in which those columns are unique.
pub fn key_domain(keys: &[[Spread; 2]], unique_pool: Option<f64>) -> f64 {
    // Where both sides have common values, those are mostly the same ones.
    let span = |[left, right]: &[Spread; 2]| (left.span.max(right.span) / left.skew.min(right.skew)).max(1.0);
    let tables = |[left, right]: &[Spread; 2]| (left.pool, right.pool);
    // Columns that join the same two tables can have no more combinations than those have rows.
    let of_pair = |(first, key): (usize, &[Spread; 2])| {
        if keys[..first].iter().any(|earlier| tables(earlier) == tables(key)) {
            return 1.0;
        }
        let spans = keys.iter().filter(|other| tables(other) == tables(key)).map(span);
        let pool = unique_pool.unwrap_or(key[0].pool.max(key[1].pool));
        spans.clone().product::<f64>().min(pool).max(spans.fold(1.0, f64::max))
    };
    keys.iter().enumerate().map(of_pair).product()
}

/// Seen from the left side.
pub struct Matching {
    /// The share of left rows that have a match.
    pub matched_share: f64,
    /// Matches for an average left row.
    pub matches: f64,
}

impl Matching {
    pub fn of<'a>(
        left: &Estimate,
        right: &Estimate,
        right_columns: &ColSet,
        on: impl IntoIterator<Item = &'a Expr>,
    ) -> Matching {
        let (mut keys, mut key_columns, mut others) = (vec![], ColSet::default(), vec![]);
        for condition in on {
            let sides = condition.as_equality().and(condition.split(right_columns));
            match sides.and_then(|(_, _, own, other)| Some([left.spread(other)?, right.spread(own)?])) {
                Some(spreads) => {
                    keys.push(spreads);
                    key_columns.extend(condition.args().iter().filter_map(Expr::bare_column));
                }
                None => others.push(condition),
            }
        }
        let pool_if_unique = |side: &Estimate, at: usize| {
            keys.first().filter(|_| side.keys.iter().any(|key| key.is_subset(&key_columns))).map(|key| key[at].pool)
        };
        let domain =
            key_domain(&keys, pool_if_unique(left, 0).into_iter().chain(pool_if_unique(right, 1)).reduce(f64::max));
        let present = keys.iter().map(|[_, right]| right.distinct).product::<f64>().min(right.rows).min(domain);
        let not_null = keys.iter().map(|[left, _]| 1.0 - left.null_share).fold(1.0, f64::min);
        let residual = if others.is_empty() { 1.0 } else { left.selectivity_of_all(others) };
        let key_share = not_null * present / domain;
        let per_key = right.rows / present * residual;
        Matching { matched_share: key_share * per_key.min(1.0), matches: key_share * per_key }
    }
}
