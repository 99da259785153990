//! Sorts by as many leading keys as fit in one integer beside the row number.

use super::{Lanes, Sortable};
use crate::batch::host::check_interrupts;
use crate::batch::{reserve, resize};

/// Fewer rows are sorted faster by comparing.
const LEAST_RADIX_ROWS: usize = 1 << 11;
const MOST_DIGIT_BITS: u32 = 11;

pub struct Packed {
    /// How many keys the words hold.
    pub keys: usize,
    words: Vec<u64>,
    row_bits: u32,
}

fn bits_for(greatest: u64) -> u32 {
    u64::BITS - greatest.leading_zeros()
}

impl Packed {
    pub fn sort(rows: usize, keys: &[Sortable]) -> Self {
        let (mut words, row_bits) = (Vec::new(), bits_for(rows as u64));
        resize(&mut words, rows, 0);
        let (mut count, mut bits) = (0, 0);
        while let Some(more) = keys.get(count).and_then(|key| append(&mut words, key, u64::BITS - row_bits - bits)) {
            (count, bits) = (count + 1, bits + more);
        }
        words.iter_mut().zip(0..).for_each(|(word, row)| *word = *word << row_bits | row);
        sort_by_bits(&mut words, row_bits, bits);
        Self { keys: count, words, row_bits }
    }

    /// The rows in order, in runs that agree in the packed keys.
    pub fn ties(&self) -> impl Iterator<Item = impl ExactSizeIterator<Item = u32>> {
        let (bits, mask) = (self.row_bits, (1 << self.row_bits) - 1);
        let runs = self.words.chunk_by(move |a, b| (a ^ b) >> bits == 0);
        runs.map(move |run| run.iter().map(move |word| (word & mask) as u32))
    }
}

/// Shifts a key into the words, if it needs at most `room` bits. Returns how many it took.
fn append(words: &mut [u64], key: &Sortable, room: u32) -> Option<u32> {
    let Lanes::Narrow(lanes) = &key.lanes else { return None };
    check_interrupts();
    let (nulls, flip) = (key.nulls.as_deref(), -i64::from(key.key.descending));
    let values =
        || lanes.iter().enumerate().map(|(row, lane)| nulls.is_none_or(|nulls| !nulls[row]).then(|| lane ^ flip));
    let (least, greatest) = values().flatten().fold((i64::MAX, i64::MIN), |ends, at| (ends.0.min(at), ends.1.max(at)));
    let last = if least > greatest { 0 } else { greatest.abs_diff(least).checked_add(nulls.is_some().into())? };
    let bits = Some(bits_for(last)).filter(|&bits| bits <= room && bits < u64::BITS)?;
    let (null, first) = if nulls.is_some() && key.key.nulls_first { (0, 1) } else { (last, 0) };
    for (word, value) in words.iter_mut().zip(values()) {
        *word = *word << bits | value.map_or(null, |value| value.wrapping_sub(least) as u64 + first);
    }
    Some(bits)
}

/// Sorts by `bits` bits from `first` on. No higher bit is set.
pub fn sort_by_bits(words: &mut Vec<u64>, first: u32, bits: u32) {
    if words.len() < LEAST_RADIX_ROWS || words.is_sorted() {
        return words.sort_unstable();
    }
    let passes = bits.div_ceil(MOST_DIGIT_BITS);
    let (digit_bits, mut other) = (bits.div_ceil(passes.max(1)), Vec::new());
    reserve(&mut other, words.len());
    other.resize(words.len(), 0);
    for shift in (0..passes).map(|pass| first + pass * digit_bits) {
        check_interrupts();
        let digit = |word: u64| (word >> shift) as usize & ((1 << digit_bits) - 1) & ((1 << MOST_DIGIT_BITS) - 1);
        let mut places = [0u32; 1 << MOST_DIGIT_BITS];
        words.iter().for_each(|&word| places[digit(word)] += 1);
        places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        for &word in words.iter() {
            let place = &mut places[digit(word)];
            other[*place as usize] = word;
            *place += 1;
        }
        std::mem::swap(words, &mut other);
    }
}
