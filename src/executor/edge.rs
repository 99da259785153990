//! Where rows become batches, and batches rows.

use pgrx::pg_sys::{Datum, TupleDesc, TupleTableSlot, ffi::pg_guard_ffi_boundary};

use crate::batch::decimal::datum_at;
use crate::batch::{Arena, Batch, Vector};
use crate::postgres::datum::{Intake, datum_of};
use crate::postgres::slot::{Slot, intakes_of};

/// A batch of rows ends early once their values take this much.
const BATCH_BYTES: usize = 256 << 10;

/// Copies rows into a batch.
pub struct RowCollector {
    intakes: Vec<Intake>,
    arena: Arena,
}

impl RowCollector {
    pub fn new(descriptor: TupleDesc) -> Self {
        Self { intakes: intakes_of(descriptor), arena: Arena::default() }
    }

    /// Takes rows until `next` has none or the batch is full. The batch is valid until the next call.
    #[inline]
    pub fn collect(&mut self, max_rows: usize, mut next: impl FnMut() -> Option<Slot>) -> Batch {
        self.arena.reset();
        let empty = |&intake| (intake, Vec::with_capacity(max_rows), Vec::with_capacity(max_rows));
        let mut columns: Vec<(Intake, Vec<i64>, Vec<bool>)> = self.intakes.iter().map(empty).collect();
        let mut rows = 0;
        while rows < max_rows && self.arena.memory() < BATCH_BYTES {
            let Some(slot) = next() else { break };
            for ((intake, lanes, nulls), (datum, null)) in columns.iter_mut().zip(slot.columns()) {
                lanes.push(if null { 0 } else { intake.keep(datum, &mut self.arena) });
                nulls.push(null);
            }
            rows += 1;
        }
        Batch {
            rows,
            columns: columns.into_iter().map(|(_, lanes, nulls)| Vector::datums(lanes, Some(nulls))).collect(),
        }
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
        let batch = self.collector.collect(if self.finished { 0 } else { max_rows }, || {
            // SAFETY: `fetch` gives a live slot or null, and holds nothing that needs dropping.
            let slot = unsafe { Slot::if_filled(pg_guard_ffi_boundary(&mut fetch)) };
            self.finished = slot.is_none();
            slot
        });
        (batch.rows > 0).then_some(batch)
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
