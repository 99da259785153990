//! One stored tuple: which columns it has, and how a cursor steps over their values.

use std::hint::select_unpredictable;

use pgrx::pg_sys::{self, HeapTupleHeaderData};

use crate::batch::Layout;

const BITMAP_START: usize = std::mem::offset_of!(HeapTupleHeaderData, t_bits);
/// So many columns have a bit in [`Tuple::stored`].
pub const MASK_COLUMNS: usize = 64;
/// So many tuples step over varlenas side by side.
pub const GROUP: usize = 4;

/// What is read in place of a NULL, whose cursor may be at the very end of its page. As a varlena it is short and
/// empty, and there is room on both sides of it.
#[inline(always)]
pub fn stand_in() -> usize {
    static WORDS: [u64; 2] = [0, 3];
    &raw const WORDS[1] as usize
}

#[derive(Clone, Copy)]
pub struct Tuple {
    pub header: *const HeapTupleHeaderData,
    pub cursor: usize,
    /// A bit for each of 64 columns, set if the tuple stores a value for it.
    pub stored: u64,
}

impl Tuple {
    /// # Safety
    /// The tuple's page is pinned, as for every method here.
    #[inline(always)]
    pub unsafe fn at_start(header: *const HeapTupleHeaderData) -> Self {
        // SAFETY: the eight bytes end within the header, whose length is at least 24.
        unsafe {
            let length = usize::from((*header).t_hoff);
            let from = BITMAP_START.min(length.wrapping_sub(8));
            let bitmap = header.byte_add(from).cast::<u64>().read_unaligned() >> (8 * (BITMAP_START - from));
            let has_nulls = u32::from((*header).t_infomask) & pg_sys::HEAP_HASNULL != 0;
            let stored = select_unpredictable(has_nulls, bitmap, u64::MAX) & low_bits(width(header));
            Self { header, cursor: header as usize + length, stored }
        }
    }

    /// Steps over the values that it stores for some varlena columns, the first of which `offset` leads to.
    #[inline(always)]
    pub unsafe fn skip_varlenas(&mut self, offset: usize, columns: u64, alignment: usize) {
        let (mut cursor, mut left) = (self.cursor + offset, self.stored & columns);
        while left != 0 {
            // SAFETY: the tuple stores another value.
            (cursor, left) = (unsafe { varlena_at(cursor, alignment) }.1, left & (left - 1));
        }
        self.cursor = cursor;
    }

    /// The bits of the 64 columns from `first` on.
    pub unsafe fn stored_from(self, first: usize) -> u64 {
        // SAFETY: a tuple with NULLs has a bit for each of its columns.
        unsafe {
            let has_nulls = u32::from((*self.header).t_infomask) & pg_sys::HEAP_HASNULL != 0;
            let bit = |column: usize| *self.header.cast::<u8>().add(BITMAP_START + column / 8) >> (column % 8) & 1;
            let columns = (first..width(self.header)).take(MASK_COLUMNS);
            columns
                .filter(|&column| !has_nulls || bit(column) == 1)
                .fold(0, |bits, column| bits | 1 << (column - first))
        }
    }
}

/// As `Tuple::skip_varlenas`, unless a value is NULL or has no short header. Each step waits for the one before it,
/// so only those of different tuples can overlap.
///
/// # Safety
/// The pages are pinned, and `offset` leads from each cursor to the first of the `count` columns.
#[inline(always)]
pub unsafe fn skip_short_varlenas(group: &mut [Tuple; GROUP], offset: usize, columns: u64, count: usize) -> bool {
    let [a, b, c, d] = group;
    if a.stored & b.stored & c.stored & d.stored & columns != columns {
        return false;
    }
    let mut at = (a.cursor + offset, b.cursor + offset, c.cursor + offset, d.cursor + offset);
    for _ in 0..count {
        // SAFETY: each cursor is at a stored value.
        let payloads = unsafe { (short_payload(at.0), short_payload(at.1), short_payload(at.2), short_payload(at.3)) };
        if payloads.0 | payloads.1 | payloads.2 | payloads.3 >= 128 {
            return false;
        }
        at = (at.0 + payloads.0 + 1, at.1 + payloads.1 + 1, at.2 + payloads.2 + 1, at.3 + payloads.3 + 1);
    }
    (a.cursor, b.cursor, c.cursor, d.cursor) = at;
    true
}

/// The bytes after a short varlena header. Any other first byte gives a huge number.
#[inline(always)]
unsafe fn short_payload(at: usize) -> usize {
    // SAFETY: the caller has a value there.
    usize::from(unsafe { *(at as *const u8) }).wrapping_sub(3).rotate_right(1)
}

/// How many columns the table had when the tuple was stored.
///
/// # Safety
/// The tuple's page is pinned.
#[inline(always)]
pub unsafe fn width(header: *const HeapTupleHeaderData) -> usize {
    // SAFETY: the caller has the page pinned.
    unsafe { usize::from((*header).t_infomask2) & pg_sys::HEAP_NATTS_MASK as usize }
}

#[inline(always)]
pub fn low_bits(count: usize) -> u64 {
    if count >= MASK_COLUMNS { u64::MAX } else { (1 << count) - 1 }
}

#[inline(always)]
pub fn align(address: usize, alignment: usize) -> usize {
    (address + alignment - 1) & !(alignment - 1)
}

/// Where the varlena at or after a cursor starts, and where it ends.
///
/// # Safety
/// The cursor is at a stored varlena or at its padding.
#[inline(always)]
pub unsafe fn varlena_at(cursor: usize, alignment: usize) -> (usize, usize) {
    // SAFETY: passed on to the caller.
    let first = unsafe { *(cursor as *const u8) };
    if first & 1 == 1 && first != 1 {
        return (cursor, cursor + usize::from(first >> 1));
    }
    long_varlena_at(cursor, first, alignment)
}

#[cold]
fn long_varlena_at(cursor: usize, first: u8, alignment: usize) -> (usize, usize) {
    // Padding is zeroes, and only a value with a long header is padded.
    let start = if first == 1 { cursor } else { align(cursor, alignment) };
    (start, start + Layout::Varlena.image(start as i64).len())
}
