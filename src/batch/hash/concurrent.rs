//! A code table that several processes fill at once, in memory that they all see.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::code::{NULL_CODE, mix};
use super::table::{ABSENT, Bounds, CodeTable, PREFETCH_DISTANCE, View, slots_for};
use crate::batch::prefetch;

/// The id of a slot that has been claimed, until its code is written.
const BUSY: u32 = ABSENT - 1;
/// The two halves of the code, and the id.
const SLOT_WORDS: usize = 3;

/// How the table lies in its words, all of which start as [`ABSENT`].
#[derive(Clone, Copy)]
pub enum Geometry {
    /// The cell of NULL follows the others.
    Array {
        first: u64,
        cells: usize,
    },
    Hashed {
        slots: usize,
    },
}

impl Geometry {
    /// Ids stay below this.
    pub const MOST_IDS: usize = BUSY as usize;

    /// For so many codes within these bounds.
    pub fn new(count: usize, (low, high): Bounds, memory_limit: usize) -> Self {
        // Each page of shared memory costs every process a fault, so an array may be less empty than a private one.
        match CodeTable::new(memory_limit.min(4 << 20)).suits_array(count, (low, high)) {
            true => Self::Array { first: low.max(NULL_CODE + 1), cells: high.saturating_sub(low) as usize + 1 },
            false => Self::Hashed { slots: slots_for(count) },
        }
    }

    pub fn words(self) -> usize {
        match self {
            Self::Array { cells, .. } => cells + 1,
            Self::Hashed { slots } => slots * SLOT_WORDS,
        }
    }

    /// Gives each code the id that `id_at` makes of its position, and tells `displaced` of that id and the one before.
    #[inline]
    pub fn insert(
        self,
        words: &[AtomicU32],
        codes: &[u64],
        id_at: impl Fn(usize) -> u32,
        mut displaced: impl FnMut(u32, u32),
    ) {
        for (position, &code) in codes.iter().enumerate() {
            if let Some(&later) = codes.get(position + PREFETCH_DISTANCE) {
                prefetch(&words[self.home(later)]);
            }
            let id = id_at(position);
            let previous = match self {
                Self::Array { .. } => words[self.home(code)].swap(id, Relaxed),
                Self::Hashed { .. } => swap_hashed(words.as_chunks().0, self.home(code) / SLOT_WORDS, code, id),
            };
            displaced(id, previous);
        }
    }

    /// The first word to look at for a code.
    #[inline]
    fn home(self, code: u64) -> usize {
        match self {
            Self::Array { first, cells } => cells.min(code.wrapping_sub(first) as usize),
            Self::Hashed { slots } => (mix(code) as usize & (slots - 1)) * SLOT_WORDS,
        }
    }

    /// The table, once nobody inserts any more.
    pub fn view(self, words: &[u32]) -> View<'_> {
        match self {
            Self::Array { first, cells } => View::Array { first, cells: &words[..cells], null_id: words[cells] },
            Self::Hashed { .. } => View::Hashed(bytemuck::cast_slice(words)),
        }
    }
}

#[inline]
fn swap_hashed(slots: &[[AtomicU32; SLOT_WORDS]], mut position: usize, code: u64, new_id: u32) -> u32 {
    let halves = (code as u32, (code >> 32) as u32);
    loop {
        let [low, high, id] = &slots[position];
        match id.load(Acquire) {
            ABSENT if id.compare_exchange(ABSENT, BUSY, Relaxed, Relaxed).is_ok() => {
                low.store(halves.0, Relaxed);
                high.store(halves.1, Relaxed);
                id.store(new_id, Release);
                return ABSENT;
            }
            ABSENT | BUSY => std::thread::yield_now(),
            _ if (low.load(Relaxed), high.load(Relaxed)) == halves => return id.swap(new_id, Relaxed),
            _ => position = (position + 1) & (slots.len() - 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Finder, bounds};
    use super::*;

    #[test]
    fn every_row_is_chained_to_its_code_whoever_inserts_it() {
        const SHARE: usize = 5000;
        for spread in [1, 1 << 40] {
            let codes: Vec<u64> = (0..4 * SHARE as u64).map(|row| row % 3001 * spread).collect();
            let geometry = Geometry::new(codes.len(), bounds(codes.iter().copied()), 1 << 20);
            assert_eq!(matches!(geometry, Geometry::Array { .. }), spread == 1);
            let absent = |count| Vec::from_iter((0..count).map(|_| AtomicU32::new(ABSENT)));
            let (words, links) = (&absent(geometry.words()), &absent(codes.len()));
            std::thread::scope(|scope| {
                for (part, codes) in codes.chunks(SHARE).enumerate() {
                    let link = |row: u32, next| links[row as usize].store(next, Relaxed);
                    scope.spawn(move || geometry.insert(words, codes, |at| (part * SHARE + at) as u32, link));
                }
            });
            let words: Vec<u32> = words.iter().map(|word| word.load(Relaxed)).collect();
            let mut heads = Vec::new();
            Finder::default().find(geometry.view(&words), &codes[..3001], &mut heads);
            for (key, &head) in heads.iter().enumerate() {
                let next = |&row: &u32| Some(links[row as usize].load(Relaxed)).filter(|&row| row != ABSENT);
                let mut rows = Vec::from_iter(std::iter::successors(Some(head), next));
                rows.sort_unstable();
                assert_eq!(rows, Vec::from_iter((key as u32..codes.len() as u32).step_by(3001)));
            }
        }
    }
}
