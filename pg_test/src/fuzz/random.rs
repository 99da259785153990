//! A seeded source of choices that needs no exclusive borrow, so that choices can nest.

use std::cell::RefCell;
use std::ops::RangeInclusive;

pub struct Random(RefCell<fastrand::Rng>);

impl Random {
    pub fn new(seed: u64) -> Random {
        Random(fastrand::Rng::with_seed(seed).into())
    }

    pub fn within(&self, range: RangeInclusive<usize>) -> usize {
        self.0.borrow_mut().u32(*range.start() as u32..=*range.end() as u32) as usize
    }

    pub fn below(&self, limit: usize) -> usize {
        self.within(0..=limit - 1)
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn try_pick<T>(&self, items: impl IntoIterator<Item = T>) -> Option<T> {
        self.shuffled(items).pop()
    }

    pub fn shuffled<T>(&self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        for last in 1..items.len() {
            items.swap(last, self.within(0..=last));
        }
        items
    }

    pub fn several<T>(&self, count: RangeInclusive<usize>, make: impl FnMut() -> T) -> Vec<T> {
        std::iter::repeat_with(make).take(self.within(count)).collect()
    }

    /// Text that is there by chance, and that shrinking may drop.
    pub fn maybe(&self, chance: usize, make: impl FnOnce() -> String) -> String {
        if self.percent(chance) { super::script::optional(make()) } else { String::new() }
    }
}
