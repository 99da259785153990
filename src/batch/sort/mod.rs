//! Orders the rows of a batch, one key at a time.
//!
//! The rows are sorted by a 64-bit word of the first key. Each run of equal words is then sorted by the next word,
//! which comes from further along a string or from the next key. Leading keys of small range share the first word.

mod packed;

use std::cmp::Ordering;
use std::rc::Rc;

use self::packed::Packed;
pub use self::packed::sort_by_bits;
use super::datum::{any_toasted, payload, uuids};
use super::decimal::{pack, unpack};
use super::host::check_interrupts;
use super::kernels::{Domain, Padding, ordered_bits};
use super::{Arena, Batch, Shared, Values, Vector, concatenate, reserve};

/// The working memory of [`sorted_rows`], and its result.
pub const BYTES_PER_ROW: usize = size_of::<u64>() + size_of::<Entry>() + size_of::<u32>();
/// A word holds this much of a string, and then how much there is.
const BYTES_PER_WORD: usize = 7;
/// Strings that agree this far are compared in full, which bounds the recursion.
const LONGEST_PREFIX: usize = 16 * BYTES_PER_WORD;
/// More entries are sorted in parts, between which a cancel is noticed.
const ENTRIES_PER_PART: usize = 1 << 20;

pub struct Key {
    pub column: usize,
    /// `None` if only `compare` knows the order. It also orders toasted strings.
    pub domain: Option<Domain>,
    pub descending: bool,
    pub nulls_first: bool,
    /// The ascending order of two datums.
    pub compare: Box<dyn Fn(i64, i64) -> Ordering>,
}

#[derive(Clone, Copy)]
struct Entry {
    word: i64,
    row: u32,
}

enum Lanes {
    Narrow(Shared<i64>),
    Wide(Shared<i128>),
    Text(Shared<i64>, Padding),
    Opaque(Shared<i64>),
}

/// A key, and its values in the form that is quickest to compare.
struct Sortable<'a> {
    key: &'a Key,
    lanes: Lanes,
    nulls: Option<Shared<bool>>,
}

impl<'a> Sortable<'a> {
    fn new(key: &'a Key, vector: &Vector, arena: &mut Arena) -> Self {
        let values = if key.domain.is_some() { vector.values.clone() } else { pack(vector, arena).values };
        let lanes = match (values, key.domain) {
            (Values::Decimals(units, _), _) | (Values::Datums(units), Some(Domain::Integer)) => Lanes::Narrow(units),
            (Values::Wide(units, _), _) => Lanes::Wide(units),
            (Values::Datums(lanes), Some(Domain::Float(precision, _))) => {
                Lanes::Narrow(lanes.iter().map(|&lane| ordered_bits(precision.read(lane))).collect())
            }
            (_, Some(Domain::Text(padding)))
                if let Some(dictionary) = vector.dictionary().filter(|known| known.len() <= 4 * vector.len()) =>
            {
                let ranks = dictionary.ranks(padding);
                Lanes::Narrow(vector.map_ids(|id| ranks[id]).into())
            }
            (Values::Datums(lanes), Some(Domain::Text(padding))) if !any_toasted(vector) => Lanes::Text(lanes, padding),
            (Values::Datums(_), Some(Domain::Uuid)) => Lanes::Wide(uuids(vector).into()),
            (Values::Datums(lanes), _) => Lanes::Opaque(lanes),
        };
        Self { key, lanes, nulls: vector.nulls.clone() }
    }

    /// The key of a batch, followed by that of the only row of `extra`.
    fn with_extra_row(key: &'a Key, batch: &Batch, extra: &Batch, arena: &mut Arena) -> Self {
        let column = &batch.columns[key.column];
        let mut values = if key.domain == Some(Domain::Numeric) { unpack(column) } else { column.clone() };
        let extra = &extra.columns[key.column];
        let is_same = column.dictionary().zip(extra.dictionary()).is_some_and(|(a, b)| Rc::ptr_eq(a, b));
        concatenate(&mut values, extra, arena);
        values.set_dictionary(column.dictionary().filter(|_| is_same).cloned());
        Self::new(key, &values, arena)
    }

    #[inline]
    fn compare(&self, a: u32, b: u32) -> Ordering {
        let (a, b) = (a as usize, b as usize);
        if let Some(nulls) = self.nulls.as_ref().filter(|nulls| nulls[a] || nulls[b]) {
            return if self.key.nulls_first { nulls[b].cmp(&nulls[a]) } else { nulls[a].cmp(&nulls[b]) };
        }
        let (a, b) = if self.key.descending { (b, a) } else { (a, b) };
        match &self.lanes {
            Lanes::Narrow(lanes) => lanes[a].cmp(&lanes[b]),
            Lanes::Wide(lanes) => lanes[a].cmp(&lanes[b]),
            Lanes::Text(lanes, _) if lanes[a] == lanes[b] => Ordering::Equal,
            Lanes::Text(lanes, padding) => text(lanes[a], *padding).cmp(text(lanes[b], *padding)),
            Lanes::Opaque(lanes) => (self.key.compare)(lanes[a], lanes[b]),
        }
    }

    /// Moves the NULLs to their end of the entries. Returns them, and the others.
    fn split_nulls<'e>(&self, entries: &'e mut [Entry]) -> (&'e mut [Entry], &'e mut [Entry]) {
        let Some(nulls) = &self.nulls else { return entries.split_at_mut(0) };
        let mut leading = 0;
        for position in 0..entries.len() {
            if nulls[entries[position].row as usize] == self.key.nulls_first {
                entries.swap(leading, position);
                leading += 1;
            }
        }
        let (first, last) = entries.split_at_mut(leading);
        if self.key.nulls_first { (first, last) } else { (last, first) }
    }

    #[inline]
    fn sort_by_word(&self, entries: &mut [Entry], word_of: impl Fn(usize) -> i64) {
        let flip = -i64::from(self.key.descending);
        entries.iter_mut().for_each(|entry| entry.word = word_of(entry.row as usize) ^ flip);
        sort_in_parts(entries, &|a, b| a.word.cmp(&b.word));
    }
}

#[inline]
fn text<'a>(lane: i64, padding: Padding) -> &'a [u8] {
    padding.strip(payload(lane).expect("toasted strings are opaque"))
}

#[inline]
fn text_word(text: &[u8]) -> i64 {
    let word = match text.first_chunk() {
        Some(bytes) => (u64::from_be_bytes(*bytes) & !0xFF) | 8,
        None => text
            .iter()
            .zip((8..64).step_by(8).rev())
            .fold(text.len() as u64, |word, (&byte, shift)| word | u64::from(byte) << shift),
    };
    word as i64 ^ i64::MIN
}

fn sort_in_parts(entries: &mut [Entry], compare: &impl Fn(&Entry, &Entry) -> Ordering) {
    check_interrupts();
    if entries.len() <= ENTRIES_PER_PART {
        entries.sort_unstable_by(compare);
    } else if !entries.is_sorted_by(|a, b| compare(a, b).is_le()) {
        let (low, _, high) = entries.select_nth_unstable_by(entries.len() / 2, compare);
        sort_in_parts(low, compare);
        sort_in_parts(high, compare);
    }
}

fn ties(entries: &mut [Entry]) -> impl Iterator<Item = &mut [Entry]> {
    entries.chunk_by_mut(|a, b| a.word == b.word).filter(|run| run.len() > 1)
}

fn sort(entries: &mut [Entry], keys: &[Sortable]) {
    let Some((key, later)) = keys.split_first().filter(|_| entries.len() > 1) else { return };
    let (nulls, values) = key.split_nulls(entries);
    sort(nulls, later);
    sort_values(values, keys, 0);
}

/// The first key is not NULL in any entry. If it is text, all agree in the first `offset` bytes.
fn sort_values(entries: &mut [Entry], keys: &[Sortable], offset: usize) {
    let (key, later) = (&keys[0], &keys[1..]);
    match &key.lanes {
        Lanes::Narrow(lanes) => {
            key.sort_by_word(entries, |row| lanes[row]);
            ties(entries).for_each(|run| sort(run, later));
        }
        Lanes::Wide(lanes) => {
            key.sort_by_word(entries, |row| (lanes[row] >> 64) as i64);
            for run in ties(entries) {
                key.sort_by_word(run, |row| lanes[row] as i64 ^ i64::MIN);
                ties(run).for_each(|run| sort(run, later));
            }
        }
        Lanes::Text(lanes, padding) if offset < LONGEST_PREFIX => {
            let rest = |row: usize| &text(lanes[row], *padding)[offset..];
            key.sort_by_word(entries, |row| text_word(rest(row)));
            for run in ties(entries) {
                let goes_on = rest(run[0].row as usize).len() > BYTES_PER_WORD;
                if goes_on { sort_values(run, keys, offset + BYTES_PER_WORD) } else { sort(run, later) }
            }
        }
        _ => {
            sort_in_parts(entries, &|a, b| key.compare(a.row, b.row));
            if !later.is_empty() {
                entries.chunk_by_mut(|a, b| key.compare(a.row, b.row).is_eq()).for_each(|run| sort(run, later));
            }
        }
    }
}

/// The row numbers in order.
pub fn sorted_rows(batch: &Batch, keys: &[Key]) -> Vec<u32> {
    let mut arena = Arena::default();
    let keys: Vec<_> = keys.iter().map(|key| Sortable::new(key, &batch.columns[key.column], &mut arena)).collect();
    let (packed, mut entries, mut rows) = (Packed::sort(batch.rows, &keys), Vec::new(), Vec::new());
    let later = &keys[packed.keys..];
    reserve(&mut rows, batch.rows);
    for run in packed.ties() {
        if run.len() == 1 || later.is_empty() {
            rows.extend(run);
            continue;
        }
        reserve(&mut entries, run.len());
        entries.extend(run.map(|row| Entry { word: 0, row }));
        sort(&mut entries, later);
        rows.extend(entries.drain(..).map(|entry| entry.row));
    }
    rows
}

/// The rows of `batch` that sort strictly before the only row of `bound`.
pub fn rows_before(batch: &Batch, bound: &Batch, keys: &[Key]) -> Vec<u32> {
    let bound_row = batch.rows as u32;
    let (mut before, mut tied) = (Vec::new(), Vec::from_iter(0..bound_row));
    let mut arena = Arena::default();
    for key in keys {
        let sortable = Sortable::with_extra_row(key, batch, bound, &mut arena);
        tied.retain(|&row| {
            let ordering = sortable.compare(row, bound_row);
            if ordering.is_lt() {
                before.push(row);
            }
            ordering.is_eq()
        });
        if tied.is_empty() {
            break;
        }
    }
    before
}

/// How many of the sorted `rows` of a batch do not sort after the only row of `bound`.
pub fn count_through(batch: &Batch, rows: &[u32], bound: &Batch, keys: &[Key]) -> usize {
    let mut arena = Arena::default();
    let keys: Vec<_> = keys.iter().map(|key| Sortable::with_extra_row(key, batch, bound, &mut arena)).collect();
    let ordering = |row| keys.iter().map(|key| key.compare(row, batch.rows as u32)).find(|ordering| ordering.is_ne());
    rows.partition_point(|&row| ordering(row) != Some(Ordering::Greater))
}

/// Those of the sorted `rows` whose rank is at most `last`, among the rows that agree in the first `partition` keys.
pub fn highest_ranks(batch: &Batch, rows: &[u32], keys: &[Key], partition: usize, last: usize) -> Vec<u32> {
    let mut arena = Arena::default();
    let keys: Vec<_> = keys.iter().map(|key| Sortable::new(key, &batch.columns[key.column], &mut arena)).collect();
    let agree = |keys: &[Sortable], a, b| keys.iter().all(|key| key.compare(a, b).is_eq());
    let mut kept = Vec::new();
    reserve(&mut kept, rows.len());
    for group in rows.chunk_by(|&a, &b| agree(&keys[..partition], a, b)) {
        let (best, rest) = group.split_at(last.min(group.len()));
        let ties = rest.iter().take_while(|&&row| agree(&keys[partition..], best[last - 1], row));
        kept.extend(best.iter().chain(ties));
    }
    kept
}

/// For each row, in how many leading keys it equals the row before it. The first follows the only row of `before`.
pub fn shared_prefixes(before: &Batch, batch: &Batch, keys: &[Key]) -> Vec<usize> {
    let mut shared = vec![0; batch.rows];
    let mut arena = Arena::default();
    for (position, key) in keys.iter().enumerate() {
        let sortable = Sortable::with_extra_row(key, batch, before, &mut arena);
        if let (Lanes::Narrow(lanes), None) = (&sortable.lanes, &sortable.nulls) {
            let earlier = lanes.last().into_iter().chain(&**lanes);
            for ((shared, lane), earlier) in shared.iter_mut().zip(&**lanes).zip(earlier) {
                *shared += usize::from((*shared == position) & (lane == earlier));
            }
            continue;
        }
        for (row, shared) in (0u32..).zip(&mut shared).filter(|(_, shared)| **shared == position) {
            *shared += usize::from(sortable.compare(row.checked_sub(1).unwrap_or(batch.rows as u32), row).is_eq());
        }
    }
    shared
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::batch::datum::varlena_of;

    fn key(column: usize, domain: Domain, descending: bool) -> Key {
        Key { column, domain: Some(domain), descending, nulls_first: !descending, compare: Box::new(|a, b| a.cmp(&b)) }
    }

    proptest! {
        #[test]
        fn agrees_with_a_plain_sort(rows in prop::collection::vec(("a{0,9}[ab]{0,3}", prop::option::of(-2..3i64)), 1..60)) {
            let mut arena = Arena::default();
            let texts = rows.iter().map(|(text, _)| varlena_of(text.as_bytes(), &mut arena)).collect();
            let (numbers, nulls) = rows.iter().map(|(_, number)| (number.unwrap_or(9), number.is_none())).unzip();
            let columns = vec![Vector::datums(texts, None), Vector::datums(numbers, Some(nulls))];
            let batch = Batch { rows: rows.len(), columns };
            let keys = [key(0, Domain::Text(Padding::Significant), false), key(1, Domain::Integer, true)];
            let rank = |row: &u32| (&rows[*row as usize].0, std::cmp::Reverse(rows[*row as usize].1));

            let sorted = sorted_rows(&batch, &keys);
            prop_assert!(sorted.len() == rows.len() && sorted.iter().map(rank).is_sorted());

            let mut before = rows_before(&batch, &batch.take(&[0]), &keys);
            before.sort_unstable();
            prop_assert_eq!(before, (0..rows.len() as u32).filter(|row| rank(row) < rank(&0)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn many_rows_sort_by_keys_of_any_range() {
        for (spread, descending) in [(1, false), (1 << 20, true), (1 << 45, false), (i64::MAX / 40, true)] {
            let value =
                |row: u32, modulus: u32| Some(i64::from(row * 7919 % modulus) - 40).filter(|_| !row.is_multiple_of(11));
            let pair = |row: u32| [value(row, 80).map(|value| value * spread), value(row / 3, 1000)];
            let column = |key: usize| crate::batch::aggregate::optional_datums((0..5000).map(|row| pair(row)[key]));
            let batch = Batch { rows: 5000, columns: vec![column(0), column(1)] };
            let mut sorted = sorted_rows(&batch, &[0, 1].map(|column| key(column, Domain::Integer, descending)));
            if descending {
                sorted.reverse();
            }
            assert!(sorted.iter().map(|&row| pair(row)).is_sorted());
            sorted.sort_unstable();
            assert!(sorted.into_iter().eq(0..5000));
        }
    }
}
