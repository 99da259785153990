//! A map from key codes to 32-bit ids: an array while the codes lie close together, a hash table otherwise.

use bytemuck::{Pod, Zeroable};

use super::code::{NULL_CODE, is_exact, mix};
use crate::batch::host::check_interrupts;
use crate::batch::kernels::vectorized;
use crate::batch::{ITEMS_PER_CHECK, resize};

/// The id of a code that is not in the table.
pub const ABSENT: u32 = u32::MAX;

/// An array may have this many cells for each code and still be no larger than a hash table. It may have twice as many
/// while memory is plentiful, since keys that come in order then stay in the cache.
const CELLS_PER_CODE: u64 = 8;
/// A small array is worth having even when it is much emptier than that.
const SPARE_CELLS_PER_CODE: u64 = 256;
const MAX_SPARE_CELLS: u64 = 1 << 18;

const SMALL_SLOTS: usize = 1 << 13;

/// Tables larger than this miss the cache, so their slots are fetched ahead of use.
const CACHED_BYTES: usize = 1 << 19;
pub(super) const PREFETCH_DISTANCE: usize = 16;

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Slot {
    code: u64,
    id: u32,
}

// SAFETY: a slot is integers without padding.
unsafe impl Zeroable for Slot {}
// SAFETY: the same.
unsafe impl Pod for Slot {}

/// A table, wherever its memory is.
#[derive(Clone, Copy)]
pub enum View<'a> {
    Array { first: u64, cells: &'a [u32], null_id: u32 },
    Hashed(&'a [Slot]),
}

/// Searches one table, and adapts to how often it misses. A table that changes needs a new one.
#[derive(Default)]
pub struct Finder {
    /// Whether the last search missed so often that it would have paid to consult `presence` first.
    mostly_absent: bool,
    /// Made when first needed.
    presence: Option<Presence>,
}

impl Finder {
    /// Sets `ids` to the id of each code.
    pub fn find(&mut self, table: View, codes: &[u64], ids: &mut Vec<u32>) {
        ids.clear();
        match table {
            View::Array { first, cells, null_id } => ids.extend(codes.iter().map(|&code| {
                let outside = if code == NULL_CODE { null_id } else { ABSENT };
                cells.get(code.wrapping_sub(first) as usize).map_or(outside, |&id| id)
            })),
            View::Hashed(slots) => {
                if self.mostly_absent {
                    self.presence.get_or_insert_with(|| Presence::of(slots)).find(slots, codes, ids);
                } else {
                    ids.resize(codes.len(), ABSENT);
                    for (row, (id, &code)) in ids.iter_mut().zip(codes).enumerate() {
                        prefetch(slots, codes, row);
                        *id = slots[position(slots, code)].id;
                    }
                }
                let absent: u32 = ids.iter().map(|&id| u32::from(id == ABSENT)).sum();
                self.mostly_absent = absent as usize > ids.len() / 3;
            }
        }
    }
}

enum Layout {
    /// `cells[i]` is the id of the code `first + i`.
    Array { first: u64, cells: Vec<u32>, null_id: u32 },
    /// Linear probing in a power of two of slots.
    Hashed(Vec<Slot>),
}

/// The memory of a table that is no longer needed, for one of about its size.
#[derive(Default)]
pub struct Room(Vec<Slot>);

pub struct CodeTable {
    layout: Layout,
    len: usize,
    memory_limit: usize,
    /// How many codes may come in all, and memory for their slots.
    expected: (usize, Room),
    finder: Finder,
}

impl CodeTable {
    /// What one code costs at most, once the table has grown for it.
    pub const BYTES_PER_CODE: usize = 40;

    /// `memory_limit` bounds what is spent on speed alone.
    pub fn new(memory_limit: usize) -> Self {
        Self { layout: Layout::empty(), len: 0, memory_limit, expected: Default::default(), finder: Finder::default() }
    }

    pub fn clear(&mut self) -> Room {
        match std::mem::replace(self, Self::new(self.memory_limit)).layout {
            Layout::Hashed(slots) => Room(slots),
            Layout::Array { .. } => Room::default(),
        }
    }

    /// Spares an empty table its growth, if about this many codes come.
    pub fn expect(&mut self, codes: usize, room: Room) {
        let codes = codes.min(self.memory_limit / 4 / Self::BYTES_PER_CODE);
        self.expected = (codes, if room.0.len() == slots_for(codes) { room } else { Room::default() });
    }

    /// Growing costs more than filling, so a table that is far from its limit grows fourfold.
    fn slots_to_hold(&self, count: usize) -> usize {
        let slots = slots_for(count.max(self.expected.0));
        let leaps = self.len > SMALL_SLOTS && 2 * slots * size_of::<Slot>() <= self.memory_limit / 4;
        if leaps { 2 * slots } else { slots }
    }

    /// Sets `ids` to the id of each code.
    pub fn find(&mut self, codes: &[u64], ids: &mut Vec<u32>) {
        let view = match &self.layout {
            Layout::Array { first, cells, null_id } => View::Array { first: *first, cells, null_id: *null_id },
            Layout::Hashed(slots) => View::Hashed(slots),
        };
        self.finder.find(view, codes, ids);
    }

    /// Calls `visit` with each code's position and id, in order. It must replace an id that is [`ABSENT`].
    #[inline]
    pub fn upsert(&mut self, codes: &[u64], mut visit: impl FnMut(usize, &mut u32)) {
        self.reserve(codes);
        self.finder.presence = None;
        for start in (0..codes.len()).step_by(ITEMS_PER_CHECK) {
            if start > 0 {
                check_interrupts();
            }
            self.upsert_part(&codes[start..codes.len().min(start + ITEMS_PER_CHECK)], |row, id| visit(start + row, id));
        }
    }

    /// There is room for the codes.
    #[inline]
    fn upsert_part(&mut self, codes: &[u64], mut visit: impl FnMut(usize, &mut u32)) {
        let mut added = 0;
        match &mut self.layout {
            Layout::Array { first, cells, null_id } => {
                let is_large = size_of_val(&**cells) > CACHED_BYTES;
                for (row, &code) in codes.iter().enumerate() {
                    if is_large && let Some(later) = codes.get(row + 2 * PREFETCH_DISTANCE) {
                        crate::batch::prefetch(cells.as_ptr().wrapping_add(later.wrapping_sub(*first) as usize));
                    }
                    let id = cells.get_mut(code.wrapping_sub(*first) as usize).unwrap_or(&mut *null_id);
                    added += usize::from(*id == ABSENT);
                    visit(row, id);
                }
            }
            Layout::Hashed(slots) => {
                for (row, &code) in codes.iter().enumerate() {
                    prefetch(slots, codes, row);
                    let position = position(slots, code);
                    let slot = &mut slots[position];
                    if slot.id == ABSENT {
                        slot.code = code;
                        added += 1;
                    }
                    visit(row, &mut slot.id);
                }
            }
        }
        self.len += added;
    }

    /// Makes room for `codes`, in whichever layout suits them together with those in the table.
    fn reserve(&mut self, codes: &[u64]) {
        let count = self.len + codes.len();
        let (low, high) = match &self.layout {
            Layout::Hashed(slots) if slots_for(count) <= slots.len() => return,
            Layout::Hashed(slots) => {
                // A few codes are usually enough to rule an array out.
                let present = slots.iter().filter(|slot| slot.id != ABSENT).map(|slot| slot.code);
                let sample = bounds(present.clone().take(64));
                if self.suits_array(count, sample) { bounds(present.chain(codes.iter().copied())) } else { sample }
            }
            Layout::Array { first, cells, .. } => {
                let covers = |code: u64| (code.wrapping_sub(*first) < cells.len() as u64) | (code == NULL_CODE);
                if vectorized(
                    #[inline(always)]
                    || codes.iter().map(|&code| u64::from(!covers(code))).sum::<u64>(),
                ) == 0
                {
                    return;
                }
                let ends = [*first, first + (cells.len() as u64).saturating_sub(1)];
                bounds(codes.iter().copied().chain(ends))
            }
        };
        if !self.suits_array(count, (low, high)) {
            let (length, Room(mut slots)) = (self.slots_to_hold(count), std::mem::take(&mut self.expected.1));
            slots.clear();
            resize(&mut slots, length, Slot { code: NULL_CODE, id: ABSENT });
            self.move_to(Layout::Hashed(slots));
            return;
        }
        match &mut self.layout {
            Layout::Array { first, cells, .. } if *first == low => {
                resize(cells, (high - low + 1) as usize, ABSENT);
            }
            _ => {
                // Growing downwards copies the array, so leave room for more of that.
                let margin = if self.len == 0 { 0 } else { high.saturating_sub(low) / 4 };
                let first = low.min(high).saturating_sub(margin).max(NULL_CODE + 1);
                let cells = filled((high + 1 - first) as usize, ABSENT);
                self.move_to(Layout::Array { first, cells, null_id: ABSENT });
            }
        }
    }

    pub(super) fn suits_array(&self, count: usize, (low, high): Bounds) -> bool {
        let (count, limit) = (count as u64, self.memory_limit as u64);
        let while_small = (count * SPARE_CELLS_PER_CODE).min(MAX_SPARE_CELLS).min(limit / 64);
        let affordable = count * CELLS_PER_CODE + while_small.max((count * CELLS_PER_CODE).min(limit / 16));
        high.saturating_sub(low) < affordable && is_exact(high)
    }

    pub fn memory(&self) -> usize {
        match &self.layout {
            Layout::Array { cells, .. } => size_of_val(&**cells),
            Layout::Hashed(slots) => size_of_val(&**slots),
        }
    }

    /// What it may take besides, while it makes room for `more` codes.
    pub fn growth(&self, more: usize) -> usize {
        match &self.layout {
            Layout::Hashed(slots) if slots.len() >= slots_for(self.len + more) => 0,
            _ => self.slots_to_hold(self.len + more) * size_of::<Slot>(),
        }
    }

    /// What an empty table takes when it is given this many codes at once.
    pub fn memory_for(&self, count: usize, (low, high): Bounds) -> usize {
        match self.suits_array(count, (low, high)) {
            true => high.saturating_sub(low) as usize * size_of::<u32>(),
            false => slots_for(count) * (size_of::<Slot>() + 1),
        }
    }

    fn move_to(&mut self, layout: Layout) {
        let old = std::mem::replace(&mut self.layout, layout);
        let mut put = |code: u64, id: u32| match &mut self.layout {
            _ if id == ABSENT => {}
            Layout::Array { first, cells, null_id } => {
                *cells.get_mut(code.wrapping_sub(*first) as usize).unwrap_or(null_id) = id;
            }
            Layout::Hashed(slots) => {
                let position = position(slots, code);
                slots[position] = Slot { code, id };
            }
        };
        match old {
            Layout::Array { first, cells, null_id } => {
                put(NULL_CODE, null_id);
                (first..).zip(cells).for_each(|(code, id)| put(code, id));
            }
            Layout::Hashed(mut slots) => {
                for slots in slots.chunks_mut(1 << 12) {
                    check_interrupts();
                    // Whether a slot is in use cannot be predicted, so those that are move together without a branch.
                    let mut used = 0;
                    for position in 0..slots.len() {
                        slots[used] = slots[position];
                        used += usize::from(slots[used].id != ABSENT);
                    }
                    slots[..used].iter().for_each(|slot| put(slot.code, slot.id));
                }
            }
        }
    }
}

impl Layout {
    fn empty() -> Self {
        Self::Array { first: NULL_CODE, cells: Vec::new(), null_id: ABSENT }
    }
}

/// A small table is kept emptier, so that most searches end at the first slot.
pub(super) fn slots_for(count: usize) -> usize {
    (count * 5).div_ceil(3).max(SMALL_SLOTS.min(count * 4)).next_power_of_two()
}

/// The least and the greatest of some codes, other than that of NULL.
pub type Bounds = (u64, u64);

pub const NO_BOUNDS: Bounds = (u64::MAX, 0);

pub fn bounds(codes: impl Iterator<Item = u64>) -> Bounds {
    codes.filter(|&code| code != NULL_CODE).fold(NO_BOUNDS, |(low, high), code| (low.min(code), high.max(code)))
}

fn filled<T: Clone>(length: usize, value: T) -> Vec<T> {
    let mut items = Vec::new();
    resize(&mut items, length, value);
    items
}

#[inline]
fn home(slots: &[Slot], code: u64) -> usize {
    mix(code) as usize & (slots.len() - 1)
}

/// The slot that holds `code`, or the empty one where it belongs.
#[inline]
fn position(slots: &[Slot], code: u64) -> usize {
    let mut position = home(slots, code);
    loop {
        let slot = slots[position];
        if slot.code == code || slot.id == ABSENT {
            return position;
        }
        position = (position + 1) & (slots.len() - 1);
    }
}

/// One bit for each of eight times as many hashes as there are slots, set if a code in the table has that hash.
struct Presence(Vec<u8>);

impl Presence {
    fn of(slots: &[Slot]) -> Self {
        let mut presence = Self(filled(slots.len(), 0));
        for slot in slots.iter().filter(|slot| slot.id != ABSENT) {
            let (byte, bit) = presence.place(slot.code);
            presence.0[byte] |= 1 << bit;
        }
        presence
    }

    #[inline]
    fn place(&self, code: u64) -> (usize, u64) {
        let hash = mix(code) >> 29;
        ((hash >> 3) as usize & (self.0.len() - 1), hash & 7)
    }

    /// Looks only for the codes that may be there. Up to 64 advance one slot at a time together, so that no branch
    /// depends on what a slot holds.
    fn find(&self, slots: &[Slot], codes: &[u64], ids: &mut Vec<u32>) {
        ids.resize(codes.len(), ABSENT);
        for (codes, ids) in codes.chunks(64).zip(ids.chunks_mut(64)) {
            let mut open = 0;
            for (row, &code) in codes.iter().enumerate() {
                let (byte, bit) = self.place(code);
                open |= u64::from(self.0[byte] >> bit & 1) << row;
            }
            let mut distance = 0;
            while open != 0 {
                let mut rows = std::mem::take(&mut open);
                while rows != 0 {
                    let row = rows.trailing_zeros() as usize;
                    let slot = slots[(home(slots, codes[row]) + distance) & (slots.len() - 1)];
                    ids[row] = slot.id;
                    open |= u64::from((slot.code != codes[row]) & (slot.id != ABSENT)) << row;
                    rows &= rows - 1;
                }
                distance += 1;
            }
        }
    }
}

#[inline]
fn prefetch(slots: &[Slot], codes: &[u64], row: usize) {
    if size_of_val(slots) > CACHED_BYTES
        && let Some(&code) = codes.get(row + PREFETCH_DISTANCE)
    {
        crate::batch::prefetch(slots.as_ptr().wrapping_add(home(slots, code)));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    fn batch() -> impl Strategy<Value = Vec<u64>> {
        let run = (0..40_000u64, 1..300u64, 0..400usize)
            .prop_map(|(first, step, length)| (first..).step_by(step as usize).take(length).collect());
        prop_oneof![8 => run, 2 => prop::collection::vec(0..3u64, 0..4), 1 => prop::collection::vec(any::<u64>(), 0..4)]
    }

    proptest! {
        #[test]
        fn behaves_as_a_map_through_changes_of_layout(batches in prop::collection::vec(batch(), 1..12)) {
            let (mut table, mut model, mut ids) = (CodeTable::new(1 << 20), HashMap::new(), Vec::new());
            for codes in &batches {
                table.upsert(codes, |row, id| {
                    assert_eq!(*id, model.get(&codes[row]).copied().unwrap_or(ABSENT));
                    *id = row as u32;
                    model.insert(codes[row], *id);
                });
            }
            let probes: Vec<u64> = batches.concat().iter().flat_map(|&code| [code, code.wrapping_add(1), 0]).collect();
            let expected: Vec<u32> = probes.iter().map(|code| model.get(code).copied().unwrap_or(ABSENT)).collect();
            for mostly_absent in [false, true] {
                table.finder.mostly_absent = mostly_absent;
                table.find(&probes, &mut ids);
                prop_assert_eq!(&ids, &expected);
            }
        }
    }

    #[test]
    fn dense_codes_stay_in_an_array() {
        let mut table = CodeTable::new(1 << 20);
        for first in (1..100u64).rev() {
            let codes: Vec<u64> = (first * 1000..).take(1000).chain([NULL_CODE]).collect();
            table.upsert(&codes, |_, id| *id = 0);
        }
        assert!(matches!(table.layout, Layout::Array { .. }));
    }
}
