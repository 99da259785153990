//! Decodes stored tuples a column at a time.
//!
//! Each tuple has a cursor, and all cursors step over the same column together. The steps of different tuples do not
//! depend on each other and take no branch for a NULL, so the processor overlaps them. A fixed-width column that no
//! tuple lacks takes no step at all: it only adds to an offset that all cursors share.

use std::hint::select_unpredictable;

use pgrx::pg_sys::{self, HeapTupleHeaderData};

use super::numeric::NumericReader;
use super::prefetch::Upcoming;
use super::table::Table;
use super::tuple::{GROUP, MASK_COLUMNS, Tuple, align, low_bits, skip_short_varlenas, stand_in, varlena_at, width};
use crate::batch::kernels::vectorized;
use crate::batch::{Layout, Scale, Values, Vector, decimal};
use crate::postgres::version::{self, Storage};

const TUPLE_ALIGNMENT: usize = 8;
const VARLENA: i16 = -1;

/// Some of the visible tuples of the pages that a `PageReader` has pinned. They and the vectors that point into them
/// are valid until that reader's next call.
#[derive(Default)]
pub struct Tuples {
    table: Option<Table>,
    tuples: Vec<Tuple>,
    /// Tuples that were only counted.
    counted: usize,
    /// The column that the cursors are at.
    column: usize,
    /// Whether they have left the starts of their tuples.
    moved: bool,
    /// To be added to every cursor.
    offset: usize,
    /// Every cursor is a multiple of this.
    alignment: usize,
    /// The bits of `Tuple::stored` that all tuples have.
    common: u64,
    pub(super) upcoming: Upcoming,
}

impl Tuples {
    pub(super) fn start(&mut self, table: Table) {
        self.tuples.clear();
        (self.table, self.counted, self.moved) = (Some(table), 0, false);
        (self.column, self.offset, self.alignment, self.common) = (0, 0, TUPLE_ALIGNMENT, u64::MAX);
    }

    /// Adds the tuples that `header_at` finds among so many places.
    ///
    /// # Safety
    /// They are tuples of the table, on a pinned page.
    #[inline(always)]
    pub(super) unsafe fn extend(
        &mut self,
        places: usize,
        mut header_at: impl FnMut(usize) -> Option<*const HeapTupleHeaderData>,
    ) {
        self.tuples.reserve(places);
        let (mut count, mut common) = (self.tuples.len(), self.common);
        let room = self.tuples.as_mut_ptr();
        // SAFETY: passed on to the caller; the room is reserved.
        unsafe {
            for place in 0..places {
                let Some(header) = header_at(place) else { continue };
                let tuple = Tuple::at_start(header);
                common &= tuple.stored;
                room.add(count).write(tuple);
                count += 1;
            }
            self.tuples.set_len(count);
        }
        self.common = common;
    }

    pub(super) fn add_count(&mut self, tuples: usize) {
        self.counted += tuples;
    }

    pub(super) fn forget_all_but_count(&mut self) {
        self.counted += self.tuples.drain(..).len();
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.tuples.len() + self.counted
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = *const HeapTupleHeaderData> {
        self.tuples.iter().map(|tuple| tuple.header)
    }

    /// Keeps the tuples at these ascending positions.
    pub fn retain(&mut self, positions: &[u32]) {
        if self.counted > 0 {
            return self.counted = positions.len();
        }
        let mut common = u64::MAX;
        for (to, &from) in positions.iter().enumerate() {
            let tuple = self.tuples[from as usize];
            common &= tuple.stored;
            self.tuples[to] = tuple;
        }
        self.tuples.truncate(positions.len());
        self.common = common;
    }

    /// `xmin`, `xmax`, `cmin` or `cmax`, by its attribute number.
    pub fn system_column(&self, number: i32) -> Vector {
        let read = |header: *const HeapTupleHeaderData| {
            // SAFETY: the page is pinned, and a stored tuple uses these halves of the unions.
            let value = unsafe {
                let fields = &(*header).t_choice.t_heap;
                match number {
                    pg_sys::MinTransactionIdAttributeNumber => fields.t_xmin.into_inner(),
                    pg_sys::MaxTransactionIdAttributeNumber => fields.t_xmax.into_inner(),
                    _ => fields.t_field3.t_cid,
                }
            };
            i64::from(value as i32)
        };
        Vector::datums(self.headers().map(read).collect(), None)
    }

    /// A column of the table, from 0. Reading columns in ascending order is fastest.
    pub fn column(&mut self, column: usize) -> Vector {
        let table = self.table.expect("tuples have been read");
        let storage = &table.storage()[column];
        // SAFETY: the pages are pinned, and `seek` leaves each cursor where its tuple stores this column, if it does.
        let mut lanes = unsafe {
            self.seek(table.storage(), column);
            match (storage.attbyval, storage.attlen) {
                (true, 1) => self.fixed(storage, |at| i64::from(*(at as *const i8))),
                (true, 2) => self.fixed(storage, |at| i64::from((at as *const i16).read_unaligned())),
                (true, 4) => self.fixed(storage, |at| i64::from((at as *const i32).read_unaligned())),
                (true, _) => self.fixed(storage, |at| (at as *const i64).read_unaligned()),
                (false, 1..) => self.fixed(storage, |at| at as i64),
                (false, _) => self.variable(storage, |start, _, _| (start as i64, true)).0,
            }
        };
        let mut nulls = self.nulls(column);
        if let Some(nulls) = nulls.as_mut().filter(|_| storage.atthasmissing)
            && let Some(value) = table.missing_value(column)
        {
            // SAFETY: the pages are pinned.
            for (row, _) in self.headers().enumerate().filter(|&(_, header)| unsafe { width(header) } <= column) {
                (lanes[row], nulls[row]) = (value.value() as i64, false);
            }
        }
        Vector::datums(lanes, nulls)
    }

    /// A NUMERIC column that is declared with this scale and at most 18 digits, as scaled integers if it can be.
    pub fn decimal_column(&mut self, column: usize, scale: u8) -> Vector {
        let table = self.table.expect("tuples have been read");
        let (storage, reader) = (&table.storage()[column], NumericReader::of(scale));
        // SAFETY: as for `column`. A tuple's header lies before each value, and no NUMERIC is under three bytes.
        let (units, all_right) = unsafe {
            self.seek(table.storage(), column);
            self.variable(
                storage,
                #[inline(always)]
                move |start, end, stored| {
                    let (units, right) = reader.read(start, end);
                    (select_unpredictable(stored, units, 0), right | !stored)
                },
            )
        };
        match all_right && !(storage.atthasmissing && self.nulls(column).is_some()) {
            true => Vector::new(Values::Decimals(units.into(), Scale::uniform(scale)), self.nulls(column)),
            false => decimal::unpack(&self.column(column)),
        }
    }

    /// Which tuples store nothing for the column last sought, if any does not.
    fn nulls(&mut self, column: usize) -> Option<Vec<bool>> {
        let bit = 1 << (column % MASK_COLUMNS);
        (self.common & bit == 0).then(|| self.upcoming.map(&mut self.tuples, move |tuple| tuple.stored & bit == 0))
    }

    /// Moves the cursors to a column.
    unsafe fn seek(&mut self, storage: &[Storage], target: usize) {
        // SAFETY: the caller has the pages pinned, and each step is over the column that the cursors are at.
        unsafe {
            if target < self.column {
                self.rewind();
            }
            loop {
                if self.column > 0 && self.column.is_multiple_of(MASK_COLUMNS) {
                    self.tuples.iter_mut().for_each(|tuple| tuple.stored = tuple.stored_from(self.column));
                    self.common = self.tuples.iter().fold(u64::MAX, |common, tuple| common & tuple.stored);
                }
                match &storage[self.column..target] {
                    [] => return,
                    rest @ [first, ..] if first.attlen == VARLENA => self.step_varlenas(rest),
                    [first, ..] if first.attlen < 0 => drop(self.variable(first, |_, _, _| (0, true))),
                    rest => self.step_fixed(rest),
                }
            }
        }
    }

    unsafe fn rewind(&mut self) {
        if self.column >= MASK_COLUMNS {
            // SAFETY: the caller has the pages pinned.
            self.tuples.iter_mut().for_each(|tuple| *tuple = unsafe { Tuple::at_start(tuple.header) });
            self.common = self.tuples.iter().fold(u64::MAX, |common, tuple| common & tuple.stored);
        } else if self.moved {
            // SAFETY: as above.
            self.tuples.iter_mut().for_each(|tuple| {
                tuple.cursor = tuple.header as usize + usize::from(unsafe { (*tuple.header).t_hoff })
            });
        }
        (self.column, self.offset, self.alignment, self.moved) = (0, 0, TUPLE_ALIGNMENT, false);
    }

    /// Steps over the first of these columns, and perhaps over more of the same width.
    fn step_fixed(&mut self, columns: &[Storage]) {
        let (length, alignment) = (columns[0].attlen as usize, version::alignment(&columns[0]));
        let first = self.column % MASK_COLUMNS;
        if self.common >> first & 1 == 1 && alignment <= self.alignment {
            self.offset = align(self.offset, alignment) + length;
            return self.column += 1;
        }
        let count = if length.is_multiple_of(alignment) { self.alike(columns) } else { 1 };
        let (mask, offset) = (low_bits(count) << first, self.offset);
        self.move_each(
            #[inline(always)]
            move |tuple| {
                let (cursor, values) = (tuple.cursor + offset, (tuple.stored & mask).count_ones() as usize);
                select_unpredictable(values > 0, align(cursor, alignment) + values * length, cursor)
            },
        );
        let before = if self.common & mask != 0 { alignment } else { self.alignment | offset };
        self.alignment = 1 << (before | length).trailing_zeros();
        (self.column, self.offset, self.moved) = (self.column + count, 0, true);
    }

    #[inline(always)]
    fn move_each(&mut self, new_cursor: impl Fn(&Tuple) -> usize) {
        let (upcoming, tuples) = (&mut self.upcoming, &mut self.tuples[..]);
        vectorized(
            #[inline(always)]
            move || {
                upcoming.along(
                    tuples,
                    1,
                    #[inline(always)]
                    move |_, tuple| tuple.cursor = new_cursor(tuple),
                )
            },
        );
    }

    /// How many of these columns, from the first, are stored alike and have their bits in `Tuple::stored`.
    fn alike(&self, columns: &[Storage]) -> usize {
        let same = |other: &&Storage| {
            (other.attlen, version::alignment(other)) == (columns[0].attlen, version::alignment(&columns[0]))
        };
        columns.iter().take(MASK_COLUMNS - self.column % MASK_COLUMNS).take_while(same).count()
    }

    /// Steps over the leading varlenas of these columns. NULLs take no room, so only their number matters.
    unsafe fn step_varlenas(&mut self, columns: &[Storage]) {
        let (count, offset, alignment) = (self.alike(columns), self.offset, version::alignment(&columns[0]));
        let mask = low_bits(count) << (self.column % MASK_COLUMNS);
        let (upcoming, (groups, rest)) = (&mut self.upcoming, self.tuples.as_chunks_mut());
        // SAFETY: the caller has the cursors at the first column.
        vectorized(
            #[inline(always)]
            move || unsafe {
                upcoming.along(
                    groups,
                    GROUP,
                    #[inline(always)]
                    move |_, group| {
                        if !skip_short_varlenas(group, offset, mask, count) {
                            for tuple in group {
                                tuple.skip_varlenas(offset, mask, alignment);
                            }
                        }
                    },
                );
                rest.iter_mut().for_each(|tuple| tuple.skip_varlenas(offset, mask, alignment));
            },
        );
        (self.column, self.offset, self.alignment, self.moved) = (self.column + count, 0, 1, true);
    }

    /// Reads the column of varlenas or C strings that the cursors are at, and steps over it. `read` is told where a
    /// value starts and ends and whether it is stored, and says if it succeeded. So does the result, for all of them.
    #[inline(always)]
    unsafe fn variable(
        &mut self,
        storage: &Storage,
        read: impl Fn(usize, usize, bool) -> (i64, bool) + Copy,
    ) -> (Vec<i64>, bool) {
        let (bit, offset, alignment) = (1 << (self.column % MASK_COLUMNS), self.offset, version::alignment(storage));
        let upcoming = &mut self.upcoming;
        let (tuples, always_stored, is_varlena) =
            (&mut self.tuples[..], self.common & bit != 0, storage.attlen == VARLENA);
        let result = vectorized(
            #[inline(always)]
            // SAFETY: the caller has the cursors at this column.
            move || unsafe {
                match (is_varlena, always_stored) {
                    (true, true) => read_each(tuples, upcoming, offset, None, Some(alignment), read),
                    (true, false) => read_each(tuples, upcoming, offset, Some(bit), Some(alignment), read),
                    (false, _) => read_each(tuples, upcoming, offset, Some(bit), None, read),
                }
            },
        );
        (self.column, self.offset, self.alignment, self.moved) = (self.column + 1, 0, 1, true);
        result
    }

    /// Reads the fixed-width column that the cursors are at, and leaves them there.
    #[inline(always)]
    fn fixed(&mut self, storage: &Storage, read: impl Fn(usize) -> i64) -> Vec<i64> {
        let (bit, offset, alignment) = (1 << (self.column % MASK_COLUMNS), self.offset, version::alignment(storage));
        if self.common & bit != 0 && alignment <= self.alignment {
            let offset = align(offset, alignment);
            return self.upcoming.map(&mut self.tuples, move |tuple| read(tuple.cursor + offset));
        }
        let place = move |tuple: &Tuple| align(tuple.cursor + offset, alignment);
        self.upcoming.map(&mut self.tuples, move |tuple| {
            read(select_unpredictable(tuple.stored & bit != 0, place(tuple), stand_in()))
        })
    }
}

/// The loop of `Tuples::variable`. It needs no `bit` for a column without NULLs, and no `alignment` for C strings.
#[inline(always)]
unsafe fn read_each(
    tuples: &mut [Tuple],
    upcoming: &mut Upcoming,
    offset: usize,
    bit: Option<u64>,
    alignment: Option<usize>,
    read: impl Fn(usize, usize, bool) -> (i64, bool),
) -> (Vec<i64>, bool) {
    let mut succeeded = true;
    let lanes = upcoming.map(
        tuples,
        #[inline(always)]
        |tuple| {
            let (cursor, stored) = (tuple.cursor + offset, bit.is_none() || tuple.stored & bit.unwrap_or(0) != 0);
            let at = select_unpredictable(stored, cursor, stand_in());
            let (start, end) = match alignment {
                // SAFETY: passed on to the caller.
                Some(alignment) => unsafe { varlena_at(at, alignment) },
                None => (at, at + Layout::CString.image(at as i64).len()),
            };
            tuple.cursor = select_unpredictable(stored, end, cursor);
            let (lane, success) = read(start, end, stored);
            succeeded &= success;
            lane
        },
    );
    (lanes, succeeded)
}
