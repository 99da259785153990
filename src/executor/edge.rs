//! Where rows become batches, and batches rows.

use pgrx::pg_sys::{Datum, TupleDesc, TupleTableSlot, ffi::pg_guard_ffi_boundary};

use crate::batch::decimal::datum_at;
use crate::batch::{Arena, Batch, Layout, Vector};
use crate::postgres::datum::{datum_of, keep};
pub use crate::postgres::datum::{detoasted, layout_of};
use crate::postgres::slot::Slot;
pub use crate::postgres::slot::layouts_of;

/// A batch of rows ends early once their values take this much.
const BATCH_BYTES: usize = 256 << 10;

/// Copies rows into a batch.
pub struct RowCollector {
    layouts: Vec<Layout>,
    columns: Vec<(Vec<i64>, Vec<bool>)>,
    rows: usize,
    arena: Arena,
}

impl RowCollector {
    pub fn new(descriptor: TupleDesc) -> Self {
        Self { layouts: layouts_of(descriptor), columns: Vec::new(), rows: 0, arena: Arena::default() }
    }

    /// Frees the values of the last batch.
    pub fn start(&mut self, expected_rows: usize) {
        let empty = |_| (Vec::with_capacity(expected_rows), Vec::with_capacity(expected_rows));
        self.columns = self.layouts.iter().map(empty).collect();
        self.rows = 0;
        self.arena.reset();
    }

    #[inline]
    pub fn push(&mut self, slot: Slot) {
        for (((lanes, nulls), &layout), (datum, null)) in self.columns.iter_mut().zip(&self.layouts).zip(slot.columns())
        {
            lanes.push(if null { 0 } else { keep(datum, layout, &mut self.arena) });
            nulls.push(null);
        }
        self.rows += 1;
    }

    pub fn finish(&mut self) -> Batch {
        let columns = self.columns.drain(..).map(|(lanes, nulls)| Vector::datums(lanes, Some(nulls)));
        Batch { rows: self.rows, columns: columns.collect() }
    }
}

/// Reads a source of rows a batch at a time.
pub struct RowReader {
    collector: RowCollector,
    finished: bool,
}

impl RowReader {
    pub fn new(descriptor: TupleDesc) -> Self {
        Self { collector: RowCollector::new(descriptor), finished: false }
    }

    /// At least one row, valid until the next call. `fetch` is guarded here, so it must call PostgreSQL unguarded.
    /// After its last row it is not called again until [`Self::reset`].
    pub fn read(&mut self, max_rows: usize, mut fetch: impl FnMut() -> *mut TupleTableSlot) -> Option<Batch> {
        if self.finished {
            return None;
        }
        self.collector.start(max_rows);
        while self.collector.rows < max_rows && self.collector.arena.memory() < BATCH_BYTES && !self.finished {
            // SAFETY: `fetch` gives a live slot or null, and holds nothing that needs dropping.
            match unsafe { Slot::if_filled(pg_guard_ffi_boundary(&mut fetch)) } {
                Some(slot) => self.collector.push(slot),
                None => self.finished = true,
            }
        }
        Some(self.collector.finish()).filter(|batch| batch.rows > 0)
    }

    pub fn reset(&mut self) {
        self.finished = false;
    }
}

/// One value as a datum, with whether it is NULL. A column that is not read gives NULL.
#[inline]
pub fn value_at(vector: &Vector, row: usize, arena: &mut Arena) -> (Datum, bool) {
    let null = vector.is_empty() || vector.is_null(row);
    (datum_of(if null { 0 } else { datum_at(vector, row, arena) }), null)
}

/// Puts one row in a virtual slot. NUMERIC datums are made in `arena`.
#[inline]
pub fn fill_slot(mut slot: Slot, batch: &Batch, row: usize, arena: &mut Arena) {
    let (values, nulls) = slot.refill();
    for ((value, null), vector) in values.iter_mut().zip(nulls).zip(&batch.columns) {
        (*value, *null) = value_at(vector, row, arena);
    }
}
