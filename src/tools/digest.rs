//! A fingerprint of a query's answer, which needs no memory for its rows.

use std::hash::{DefaultHasher, Hash, Hasher};

/// Two answers have equal digests if they have the same rows, and their sort keys come in the same order. Rows that
/// tie may come in any.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest {
    pub rows: u64,
    sum_of_rows: u64,
    chain_of_keys: u64,
}

impl Digest {
    /// `sort_keys` are positions in `row`.
    pub fn add(&mut self, row: &[impl Hash], sort_keys: &[usize]) {
        let keys: Vec<_> = sort_keys.iter().map(|key| &row[*key]).collect();
        self.rows += 1;
        self.sum_of_rows = self.sum_of_rows.wrapping_add(hash(row));
        self.chain_of_keys = hash((self.chain_of_keys, keys));
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(rows: &[[&str; 2]], sort_keys: &[usize]) -> Digest {
        let mut digest = Digest::default();
        rows.iter().for_each(|row| digest.add(row, sort_keys));
        digest
    }

    #[test]
    fn only_the_order_of_the_sort_keys_counts() {
        let (first, second) = ([["1", "a"], ["1", "b"]], [["1", "b"], ["1", "a"]]);
        assert_eq!(digest(&first, &[]), digest(&second, &[]));
        assert_eq!(digest(&first, &[0]), digest(&second, &[0]));
        assert_ne!(digest(&first, &[0, 1]), digest(&second, &[0, 1]));
    }

    #[test]
    fn repeats_and_column_boundaries_count() {
        let (a, b) = (["a", ""], ["", "a"]);
        assert_ne!(digest(&[a], &[]), digest(&[b], &[]));
        assert_ne!(digest(&[a, a], &[]), digest(&[b, b], &[]));
    }
}
