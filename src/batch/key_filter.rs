//! A compact superset of a join's build keys, against which a scan tests its rows.

use std::cell::{Cell, OnceCell};

use super::kernels::{Mask, positions, vectorized};
use super::reserve;

/// A bitmap this small is always preferred to a Bloom filter: it is exact, and stays in the processor's cache.
const SMALL_BITMAP_WORDS: usize = 1 << 15;
const MOST_LISTED_KEYS: usize = 1 << 16;
const RESTING_BATCHES: u32 = 16;
const BLOOM_KEYS_PER_WORD: usize = 3;
/// Starts an exported builder that still holds its keys, where any other has its kind.
const HELD: i64 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterKind {
    /// One bit for each key, modulo the number of bits. It is exact while the keys' range is no wider than that.
    Bitmap,
    /// Four bits for each key, all in one word.
    Bloom,
}

#[derive(Debug)]
pub struct KeyFilter {
    kind: FilterKind,
    least: i64,
    greatest: i64,
    /// A power of two of them.
    words: Vec<u64>,
    /// The keys of a Bloom filter, if they are few. Some may be repeated.
    listed: Option<Vec<i64>>,
    bits_set: OnceCell<usize>,
    /// How many more batches are not tested against the range first, since that last removed too little.
    range_rests: Cell<u32>,
}

#[inline(always)]
fn bitmap_place(key: i64) -> (usize, u64) {
    ((key >> 6) as usize, 1 << (key & 63))
}

#[inline(always)]
fn bloom_place(key: i64) -> (usize, u64) {
    let product = u128::from(key as u64 ^ 0x243F_6A88_85A3_08D3) * 0x9E37_79B9_7F4A_7C15;
    let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    let bit = |shift: u32| 1 << (hash >> shift & 63);
    ((hash >> 16) as usize, bit(40) | bit(46) | bit(52) | bit(58))
}

impl KeyFilter {
    fn new(kind: FilterKind, word_count: usize) -> Self {
        let mut words = Vec::new();
        reserve(&mut words, word_count);
        words.resize(word_count, 0);
        Self {
            kind,
            least: i64::MAX,
            greatest: i64::MIN,
            words,
            listed: None,
            bits_set: OnceCell::new(),
            range_rests: Cell::new(0),
        }
    }

    pub fn kind(&self) -> FilterKind {
        self.kind
    }

    fn is_exact_bitmap(&self) -> bool {
        self.kind == FilterKind::Bitmap && self.greatest.abs_diff(self.least) / 64 < self.words.len() as u64
    }

    /// At least the number of keys, if `keys` can list them.
    pub fn key_count(&self) -> Option<usize> {
        let bits = || self.words.iter().map(|word| word.count_ones() as usize).sum();
        if self.is_exact_bitmap() { Some(*self.bits_set.get_or_init(bits)) } else { self.listed.as_ref().map(Vec::len) }
    }

    /// The distinct keys in order, if `key_count` is known.
    pub fn keys(&self) -> Vec<i64> {
        let mut keys = self.listed.clone().unwrap_or_default();
        if self.is_exact_bitmap() {
            let modulus = self.words.len() as i64 * 64;
            for (index, &word) in self.words.iter().enumerate().filter(|(_, word)| **word != 0) {
                let bits = std::iter::successors(Some(word), |rest| Some(rest & (rest - 1)).filter(|&rest| rest != 0));
                let places = bits.map(|rest| index as i64 * 64 + i64::from(rest.trailing_zeros()));
                reserve(&mut keys, 64);
                keys.extend(places.map(|place| self.least + (place.wrapping_sub(self.least) & (modulus - 1))));
            }
        }
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    fn insert(&mut self, keys: &[i64]) {
        let mask = self.words.len() - 1;
        for &key in keys {
            let (word, bits) = if self.kind == FilterKind::Bitmap { bitmap_place(key) } else { bloom_place(key) };
            self.words[word & mask] |= bits;
            (self.least, self.greatest) = (self.least.min(key), self.greatest.max(key));
        }
    }

    /// The positions of the keys that may be in the set, in order.
    pub fn select(&self, keys: &[i64]) -> Vec<u32> {
        match self.kind {
            FilterKind::Bitmap => self.select_by(keys, bitmap_place),
            FilterKind::Bloom => self.select_by(keys, bloom_place),
        }
    }

    #[inline(always)]
    fn select_by(&self, keys: &[i64], place: impl Fn(i64) -> (usize, u64)) -> Vec<u32> {
        let (least, span) = (self.least, self.greatest.wrapping_sub(self.least) as u64);
        let mask = self.words.len() - 1;
        let words = &self.words[..=mask];
        let passes = move |key: i64| {
            let (word, bits) = place(key);
            (key.wrapping_sub(least) as u64 <= span) & (!words[word & mask] & bits == 0)
        };
        if self.range_rests.replace(self.range_rests.get().saturating_sub(1)) == 0 {
            let in_range = Mask::of(keys, |key| key.wrapping_sub(least) as u64 <= span);
            if in_range.count() <= keys.len() / 2 {
                return positions(in_range.positions().into_iter().map(|row| (row, passes(keys[row as usize]))));
            }
            self.range_rests.set(RESTING_BATCHES);
        }
        vectorized(
            #[inline(always)]
            move || positions(keys.iter().enumerate().map(move |(position, &key)| (position as u32, passes(key)))),
        )
    }
}

/// Holds the keys back while they are few, so that the filter can be made to measure.
#[derive(Debug)]
pub struct KeyFilterBuilder {
    most_words: usize,
    held: Vec<i64>,
    /// Made at its largest size, once the keys became too many to hold.
    started: Option<KeyFilter>,
}

impl KeyFilterBuilder {
    /// The held keys and the filter together stay within about `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self { most_words: 1 << (bytes / 16).max(1).ilog2(), held: Vec::new(), started: None }
    }

    pub fn add(&mut self, keys: &[i64]) {
        if self.started.is_none() && self.held.len() + keys.len() > self.most_words {
            let kind = if self.bitmap_words(keys) <= self.most_words { FilterKind::Bitmap } else { FilterKind::Bloom };
            self.started = Some(self.release(kind, self.most_words));
        }
        match &mut self.started {
            Some(filter) => filter.insert(keys),
            None => {
                reserve(&mut self.held, keys.len());
                self.held.extend_from_slice(keys);
            }
        }
    }

    /// The filter of the keys added since the last call.
    pub fn finish(&mut self) -> KeyFilter {
        self.started.take().unwrap_or_else(|| {
            let bitmap = self.bitmap_words(&[]);
            if bitmap <= SMALL_BITMAP_WORDS.max(2 * self.held.len()).min(self.most_words) {
                self.release(FilterKind::Bitmap, bitmap.next_power_of_two())
            } else {
                let listed = (self.held.len() <= MOST_LISTED_KEYS).then(|| self.held.clone());
                let words = self.held.len().div_ceil(BLOOM_KEYS_PER_WORD).next_power_of_two();
                KeyFilter { listed, ..self.release(FilterKind::Bloom, words) }
            }
        })
    }

    /// What it knows of the keys so far, for [`Self::absorb`].
    pub fn export(&self) -> Vec<i64> {
        let (head, body): (&[i64], &[i64]) = match &self.started {
            Some(filter) => (&[filter.kind as i64, filter.least, filter.greatest], bytemuck::cast_slice(&filter.words)),
            None => (&[HELD], &self.held),
        };
        let mut state = head.to_vec();
        reserve(&mut state, body.len());
        state.extend_from_slice(body);
        state
    }

    /// Adds the keys of another builder of the same size. It fails if the two have settled on different kinds.
    pub fn absorb(&mut self, state: &[i64]) -> bool {
        match *state {
            [HELD, ref keys @ ..] => self.add(keys),
            [kind, least, greatest, ref words @ ..] => {
                let kind = if kind == FilterKind::Bitmap as i64 { FilterKind::Bitmap } else { FilterKind::Bloom };
                let own = self.started.take().unwrap_or_else(|| self.release(kind, words.len()));
                let own = self.started.insert(own);
                if (own.kind, own.words.len()) != (kind, words.len()) {
                    return false;
                }
                own.words.iter_mut().zip(words).for_each(|(word, &other)| *word |= other as u64);
                (own.least, own.greatest) = (own.least.min(least), own.greatest.max(greatest));
            }
            _ => return false,
        }
        true
    }

    pub fn clear(&mut self) {
        (self.held, self.started) = (Vec::new(), None);
    }

    /// The size of an exact bitmap of the held keys and some more.
    fn bitmap_words(&self, more: &[i64]) -> usize {
        let widen = |(least, greatest): (i64, i64), &key: &i64| (least.min(key), greatest.max(key));
        let (least, greatest) = self.held.iter().chain(more).fold((i64::MAX, i64::MIN), widen);
        (greatest.max(least).abs_diff(least) / 64) as usize + 1
    }

    fn release(&mut self, kind: FilterKind, words: usize) -> KeyFilter {
        let mut filter = KeyFilter::new(kind, words);
        filter.insert(&std::mem::take(&mut self.held));
        filter
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn filter_of(keys: &[i64], bytes: usize) -> KeyFilter {
        let mut builder = KeyFilterBuilder::new(bytes);
        keys.chunks(7).for_each(|chunk| builder.add(chunk));
        builder.finish()
    }

    #[test]
    fn no_keys_reject_everything() {
        assert!(filter_of(&[], 1024).select(&[i64::MIN, -1, 0, 1, i64::MAX]).is_empty());
    }

    #[test]
    fn dense_keys_are_exact() {
        let filter = filter_of(&[-70, 3, 57], 1024);
        let probes: Vec<i64> = (-500..500).collect();
        assert_eq!(filter.kind(), FilterKind::Bitmap);
        assert_eq!(filter.select(&probes), [430, 503, 557]);
    }

    #[test]
    fn sparse_keys_let_few_others_through() {
        let keys: Vec<i64> = (0..12_000).map(|key| key << 20).collect();
        let others: Vec<i64> = keys.iter().map(|key| key + 1).collect();
        let filter = filter_of(&keys, 1 << 20);
        assert_eq!(filter.kind(), FilterKind::Bloom);
        assert!(filter.select(&others).len() < others.len() / 100);
    }

    proptest! {
        #[test]
        fn every_key_passes_and_is_listed(
            keys in prop::collection::vec(prop_oneof![200 => -300i64..300, 1 => any::<i64>()], 0..200),
            bytes in 0usize..4096,
        ) {
            let filter = filter_of(&keys, bytes);
            prop_assert_eq!(filter.select(&keys).len(), keys.len());
            if let Some(count) = filter.key_count() {
                let distinct = Vec::from_iter(std::collections::BTreeSet::from_iter(keys));
                prop_assert!(count >= distinct.len());
                prop_assert_eq!(filter.keys(), distinct);
            }
        }
    }

    #[test]
    fn a_builder_takes_over_the_keys_of_another() {
        for (own, other, step) in [(10, 10, 1), (10, 5000, 1), (5000, 10, 1 << 33), (5000, 5000, 1 << 33)] {
            let keys: Vec<i64> = (0..own + other).map(|key| key as i64 * step).collect();
            let (mut first, mut second) = (KeyFilterBuilder::new(1 << 14), KeyFilterBuilder::new(1 << 14));
            first.add(&keys[..own]);
            second.add(&keys[own..]);
            assert!(first.absorb(&second.export()));
            assert_eq!(first.finish().select(&keys).len(), keys.len());
        }
    }
}
