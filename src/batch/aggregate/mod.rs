//! The running states of aggregates, kept in one array for all groups.

mod count;
mod extreme;
mod float;
mod sum;

pub use count::Count;
pub use extreme::{Extreme, LaneExtreme, NumericExtreme, TextExtreme};
pub use float::{FloatSum, Moments};
pub use sum::Sum;

use super::{Arena, Layout, Vector};

/// Groups are numbered from 0. Where a method takes `groups` and vectors, row `i` belongs to group `groups[i]`.
pub trait Accumulator {
    /// Adds empty states until there are this many.
    fn grow(&mut self, groups: usize);

    fn update(&mut self, groups: &[u32], arguments: &[Vector]);

    /// The columns that [`Self::states`] returns.
    fn state_layouts(&self) -> Vec<Layout>;

    /// The states of these groups as plain values, which stay valid until `arena` or the accumulator changes.
    fn states(&mut self, groups: &[u32], arena: &mut Arena) -> Vec<Vector>;

    /// Takes in what [`Self::states`] returned for other rows.
    fn merge(&mut self, groups: &[u32], states: &[Vector]) {
        self.update(groups, states);
    }

    /// As [`Self::states`], for groups that are complete and will not be read again.
    fn results(&mut self, groups: &[u32], arena: &mut Arena) -> Vec<Vector> {
        self.states(groups, arena)
    }

    fn memory(&self) -> usize;

    /// Forgets all groups.
    fn clear(&mut self);
}

/// Calls `visit` with the group and the value of each row that is not NULL.
#[inline]
fn for_each_value<T>(
    groups: &[u32],
    values: impl IntoIterator<Item = T>,
    vector: &Vector,
    mut visit: impl FnMut(usize, T),
) {
    let rows = groups.iter().zip(values);
    match vector.nulls.as_deref() {
        None => rows.for_each(|(&group, value)| visit(group as usize, value)),
        Some(nulls) => {
            rows.zip(nulls).filter(|(_, null)| !**null).for_each(|((&group, value), _)| visit(group as usize, value));
        }
    }
}

/// A vector of datums, with a NULL for each `None`.
pub fn optional_datums(values: impl IntoIterator<Item = Option<i64>>) -> Vector {
    let (lanes, nulls) = values.into_iter().map(|value| (value.unwrap_or(0), value.is_none())).unzip();
    Vector::datums(lanes, Some(nulls))
}

/// A value passed by reference, in memory of its own.
#[derive(Clone)]
struct OwnedVarlena(Box<[u64]>);

impl OwnedVarlena {
    fn new(lane: i64) -> Self {
        let image = Layout::Varlena.image(lane);
        let mut words = Vec::new();
        super::resize(&mut words, image.len().div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
        Self(words.into())
    }

    fn lane(&self) -> i64 {
        self.0.as_ptr() as i64
    }

    /// With the allocator's own overhead.
    fn memory(&self) -> usize {
        size_of_val(&*self.0) + 16
    }
}

/// An optional varlena for each group.
#[derive(Default)]
struct Varlenas {
    values: Vec<Option<OwnedVarlena>>,
    memory: usize,
}

impl Varlenas {
    fn get(&self, group: usize) -> Option<i64> {
        Some(self.values.get(group)?.as_ref()?.lane())
    }

    fn set(&mut self, group: usize, lane: Option<i64>) {
        if self.values.len() <= group {
            super::resize(&mut self.values, group + 1, None);
        }
        let value = lane.map(OwnedVarlena::new);
        self.memory += value.as_ref().map_or(0, OwnedVarlena::memory);
        self.memory -= std::mem::replace(&mut self.values[group], value).as_ref().map_or(0, OwnedVarlena::memory);
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    fn memory(&self) -> usize {
        size_of_val(&*self.values) + self.memory
    }
}
