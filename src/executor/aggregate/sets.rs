//! The grouping sets of a node, and which of them can be computed from which.

use crate::executor::spec::AggregateSpec;

pub struct Set {
    /// Positions in the node's keys, ascending.
    pub keys: Vec<usize>,
    /// The input columns that a group holds: its keys, then those that it carries.
    pub columns: Vec<usize>,
    /// The earlier set from whose states this one is computed. Without one it reads the input.
    pub parent: Option<usize>,
}

/// The sets from finest to coarsest. `wanted` are the input columns in the node's row.
pub fn arrange(spec: &AggregateSpec, wanted: &[usize], may_merge: bool) -> Vec<Set> {
    let mut carried = wanted.to_vec();
    carried.retain(|&column| spec.keys.iter().all(|key| key.column != column));
    let mut key_lists = spec.grouping_sets.clone().unwrap_or_else(|| vec![(0..spec.keys.len()).collect()]);
    for keys in &mut key_lists {
        keys.sort_unstable();
        keys.dedup();
    }
    key_lists.sort_by_key(|keys| std::cmp::Reverse(keys.len()));
    let mut sets: Vec<Set> = Vec::new();
    for keys in key_lists {
        let parent = sets.iter().rposition(|finer| may_merge && keys.iter().all(|key| finer.keys.contains(key)));
        let carried = if keys.is_empty() { &[] } else { &carried[..] };
        let columns = keys.iter().map(|&key| spec.keys[key].column).chain(carried.iter().copied()).collect();
        sets.push(Set { keys, columns, parent });
    }
    sets
}

impl Set {
    /// Where a group of this set holds an input column.
    pub fn position_of(&self, column: usize) -> Option<usize> {
        self.columns.iter().position(|&held| held == column)
    }

    /// The value of `GROUPING` over these keys.
    pub fn grouping(&self, keys: &[usize]) -> i64 {
        keys.iter().fold(0, |bits, key| bits << 1 | i64::from(!self.keys.contains(key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::executor::spec::GroupKey;

    #[test]
    fn each_set_comes_from_the_coarsest_that_contains_it() {
        let keys = [4, 2, 7].map(|column| GroupKey { column, equality: 0, collation: 0 }).to_vec();
        let grouping_sets = Some(vec![vec![], vec![0], vec![1, 0], vec![2, 1], vec![0, 1, 2]]);
        let sets = arrange(&AggregateSpec { keys, grouping_sets, groups: 1.0 }, &[2, 9], true);
        let found: Vec<_> = sets.iter().map(|set| (&set.columns[..], set.parent, set.grouping(&[0, 1, 2]))).collect();
        let expected: [(&[usize], _, _); 5] = [
            (&[4, 2, 7, 9], None, 0b000),
            (&[4, 2, 9], Some(0), 0b001),
            (&[2, 7, 9], Some(0), 0b100),
            (&[4, 9], Some(1), 0b011),
            (&[], Some(3), 0b111),
        ];
        assert_eq!(found, expected);
    }
}
