//! Lets equal strings of a column share one copy, where that happens often enough to pay.

use super::hash::code::bytes_word;
use super::{Arena, Layout, resize};

/// Shorter values take no more room than it does to remember them.
const MIN_BYTES: usize = 16;
/// A small column fits in the cache as it is.
const MIN_VALUES: usize = 1 << 13;
const MAX_SLOTS: usize = 1 << 16;

/// Remembers recent copies by their hash, and forgets one when another needs its slot.
#[derive(Debug, Default)]
pub struct Interner {
    /// Hashes, with the address and the length of the copy. An unused slot has length 0.
    slots: Vec<(u32, u32, i64)>,
    seen: usize,
    shared: usize,
}

impl Interner {
    /// The address of bytes equal to `image` in `arena`, which must be the same for all calls and never be reset.
    #[inline]
    pub fn copy(&mut self, image: &[u8], arena: &mut Arena) -> i64 {
        if image.len() < MIN_BYTES {
            return arena.copy(image);
        }
        self.seen += 1;
        if self.seen.is_power_of_two() && self.seen >= MIN_VALUES {
            self.adapt();
        }
        if self.slots.is_empty() {
            return arena.copy(image);
        }
        let (hash, mask) = (bytes_word(image) as u32, self.slots.len() - 1);
        let slot = &mut self.slots[hash as usize & mask];
        let length = image.len() as u32;
        if (slot.0, slot.1) == (hash, length) && Layout::Fixed(image.len()).image(slot.2) == image {
            self.shared += 1;
        } else {
            *slot = (hash, length, arena.copy(image));
        }
        slot.2
    }

    #[cold]
    fn adapt(&mut self) {
        let old = std::mem::take(&mut self.slots);
        if self.seen < MAX_SLOTS || self.shared >= self.seen / 8 {
            let count = MAX_SLOTS.min(self.seen);
            resize(&mut self.slots, count, (0, 0, 0));
            old.into_iter().filter(|slot| slot.1 > 0).for_each(|slot| self.slots[slot.0 as usize & (count - 1)] = slot);
        }
    }

    pub fn memory(&self) -> usize {
        size_of_val(&*self.slots)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copy_all(distinct: usize) -> (Interner, Arena) {
        let (mut interner, mut arena) = (Interner::default(), Arena::default());
        for value in (0..100_000).map(|number| format!("{:032}", number % distinct)) {
            let copy = interner.copy(value.as_bytes(), &mut arena);
            assert_eq!(Layout::Fixed(32).image(copy), value.as_bytes());
        }
        (interner, arena)
    }

    #[test]
    fn repeated_values_share_their_copies() {
        assert!(copy_all(100).1.memory() < 2 * MIN_VALUES * 32);
    }

    #[test]
    fn it_gives_up_on_values_that_never_repeat() {
        assert_eq!(copy_all(usize::MAX).0.memory(), 0);
    }
}
