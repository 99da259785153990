//! One bit for each row, so that boolean logic handles 64 rows at a time.

use std::ops::{BitAndAssign, BitOrAssign, Not};

use smallvec::{SmallVec, smallvec};

use super::loops::vectorized;
use crate::batch::BATCH_ROWS;

/// For each byte: the positions of its set bits, and how many there are.
static SET_BITS: [([u8; 8], u8); 256] = {
    let mut table = [([0; 8], 0); 256];
    let mut entry = 0;
    while entry < 256 * 8 {
        let (byte, bit) = (entry / 8, entry % 8);
        if byte >> bit & 1 == 1 {
            table[byte].0[table[byte].1 as usize] = bit as u8;
            table[byte].1 += 1;
        }
        entry += 1;
    }
    table
};

/// The bits beyond the last row are zero.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    words: SmallVec<[u64; BATCH_ROWS / 64]>,
    rows: usize,
}

impl Mask {
    pub fn empty(rows: usize) -> Self {
        Self { words: smallvec![0; rows.div_ceil(64)], rows }
    }

    /// The rows whose item passes `test`.
    #[inline(always)]
    pub fn of<T: Copy>(items: &[T], test: impl Fn(T) -> bool + Copy) -> Self {
        #[inline(always)]
        fn word_of<T: Copy>(items: &[T], test: impl Fn(T) -> bool) -> u64 {
            let mut word = 0;
            for (bit, &item) in items.iter().enumerate() {
                word |= u64::from(test(item)) << bit;
            }
            word
        }
        let mut mask = Self::empty(items.len());
        let (words, (whole, rest)) = (mask.words.as_mut_slice(), items.as_chunks::<64>());
        vectorized(
            #[inline(always)]
            || {
                for (index, items) in whole.iter().enumerate() {
                    words[index] = word_of(items, test);
                }
                if let Some(last) = words.get_mut(whole.len()) {
                    *last = word_of(rest, test);
                }
            },
        );
        mask
    }

    pub fn of_flags(flags: &[bool]) -> Self {
        /// Moves the low bit of each of eight bytes into the highest byte.
        const GATHER: u64 = 0x0102_0408_1020_4080;
        let mut mask = Self::empty(flags.len());
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut mask.words);
        let (whole, rest) = bytemuck::cast_slice::<bool, u8>(flags).as_chunks();
        for (index, flags) in whole.iter().enumerate() {
            bytes[index] = (u64::from_le_bytes(*flags).wrapping_mul(GATHER) >> 56) as u8;
        }
        rest.iter().enumerate().for_each(|(bit, flag)| bytes[whole.len()] |= flag << bit);
        mask
    }

    pub fn count(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The rows that are set, in order.
    pub fn positions(&self) -> Vec<u32> {
        let mut positions = vec![0; self.count() + 8];
        let mut count = 0;
        vectorized(
            #[inline(always)]
            || {
                for (index, word) in self.words.iter().enumerate().filter(|(_, word)| **word != 0) {
                    for offset in (0..64).step_by(8) {
                        let ((bits, set), first) =
                            (SET_BITS[usize::from((word >> offset) as u8)], index as u32 * 64 + offset);
                        let room = &mut positions[count..count + 8];
                        for bit in 0..8 {
                            room[bit] = first + u32::from(bits[bit]);
                        }
                        count += usize::from(set);
                    }
                }
            },
        );
        positions.truncate(count);
        positions
    }

    /// A mask of `rows` rows, in which row `positions[i]` has this one's bit `i`.
    pub fn scattered(&self, positions: &[u32], rows: usize) -> Self {
        let mut mask = Self::empty(rows);
        for position in self.positions().into_iter().map(|index| positions[index as usize] as usize) {
            mask.words[position / 64] |= 1 << (position % 64);
        }
        mask
    }

    /// One item for each row, made from its bit.
    #[inline(always)]
    pub fn expand<T: Copy + Default>(&self, item: impl Fn(u64) -> T) -> Vec<T> {
        let mut items = vec![T::default(); self.words.len() * 64];
        vectorized(
            #[inline(always)]
            || {
                for (index, items) in items.as_chunks_mut::<64>().0.iter_mut().enumerate() {
                    let word = self.words[index];
                    for (bit, room) in items.iter_mut().enumerate() {
                        *room = item(word >> bit & 1);
                    }
                }
            },
        );
        items.truncate(self.rows);
        items
    }
}

impl BitAndAssign<&Mask> for Mask {
    fn bitand_assign(&mut self, other: &Mask) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
    }
}

impl BitOrAssign<&Mask> for Mask {
    fn bitor_assign(&mut self, other: &Mask) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word |= other);
    }
}

impl Not for Mask {
    type Output = Self;

    fn not(mut self) -> Self {
        self.words.iter_mut().for_each(|word| *word = !*word);
        if let Some(last) = self.words.last_mut() {
            *last &= u64::MAX >> (self.rows.wrapping_neg() % 64);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_its_flags(flags in prop::collection::vec(any::<bool>(), 0..200)) {
            let mask = Mask::of_flags(&flags);
            let set: Vec<u32> = (0..flags.len() as u32).filter(|&row| flags[row as usize]).collect();
            prop_assert_eq!(&mask.expand(|bit| bit == 1), &flags);
            prop_assert_eq!(&mask.positions(), &set);
            prop_assert_eq!(&!Mask::of(&flags, |flag| !flag), &mask);
            prop_assert_eq!((!Mask::empty(set.len())).scattered(&set, flags.len()), mask);
        }
    }
}
