//! `count(*)` and `count(x)`.

use super::{Accumulator, for_each_value};
use crate::batch::{Arena, Layout, Vector, resize};

#[derive(Default)]
pub struct Count {
    counts: Vec<i64>,
}

impl Accumulator for Count {
    fn grow(&mut self, groups: usize) {
        resize(&mut self.counts, groups, 0);
    }

    fn update(&mut self, groups: &[u32], arguments: &[Vector]) {
        match (&mut self.counts[..], arguments.first().and_then(|argument| argument.nulls.as_deref())) {
            ([only], None) => *only += groups.len() as i64,
            ([only], Some(nulls)) => *only += nulls.iter().filter(|null| !**null).count() as i64,
            (counts, None) => groups.iter().for_each(|&group| counts[group as usize] += 1),
            (counts, Some(nulls)) => {
                groups.iter().zip(nulls).for_each(|(&group, null)| counts[group as usize] += i64::from(!null));
            }
        }
    }

    fn state_layouts(&self) -> Vec<Layout> {
        vec![Layout::ByValue]
    }

    fn states(&mut self, groups: &[u32], _: &mut Arena) -> Vec<Vector> {
        vec![Vector::datums(groups.iter().map(|&group| self.counts[group as usize]).collect(), None)]
    }

    fn merge(&mut self, groups: &[u32], states: &[Vector]) {
        for_each_value(groups, states[0].lanes(), &states[0], |group, count| self.counts[group] += count);
    }

    fn memory(&self) -> usize {
        size_of_val(&*self.counts)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}
