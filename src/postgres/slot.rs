//! Tuple table slots.

use pgrx::pg_sys::{self, Datum, TupleDesc, TupleTableSlot};

use super::datum::Intake;
use super::node::Ptr;

/// A slot that outlives every use of the handle.
pub type Slot = Ptr<TupleTableSlot>;

/// One for each column. The descriptor is a plan node's, so none is dropped.
pub fn intakes_of(descriptor: TupleDesc) -> Vec<Intake> {
    // SAFETY: a live descriptor.
    unsafe { super::version::attributes(descriptor) }.iter().map(|column| Intake::of(column.atttypid)).collect()
}

impl Slot {
    /// `None` where PostgreSQL signals the end of the rows.
    ///
    /// # Safety
    /// As for [`Ptr::new`].
    #[inline]
    pub unsafe fn if_filled(slot: *mut TupleTableSlot) -> Option<Self> {
        // SAFETY: passed on to the caller.
        unsafe { Self::new(slot) }.filter(|slot| slot.tts_flags & pg_sys::TTS_FLAG_EMPTY as u16 == 0)
    }

    #[inline]
    fn width(self) -> usize {
        // SAFETY: a slot in use has a descriptor.
        unsafe { (*self.tts_tupleDescriptor).natts as usize }
    }

    /// Every column of a filled slot, with whether it is NULL.
    #[inline]
    pub fn columns(&self) -> impl Iterator<Item = (Datum, bool)> {
        let width = self.width();
        // SAFETY: both arrays have an entry for each column, and all are valid after the call.
        unsafe {
            if (self.tts_nvalid as usize) < width {
                pg_sys::slot_getsomeattrs_int(self.raw(), width as i32);
            }
            (0..width).map(|column| (*self.tts_values.add(column), *self.tts_isnull.add(column)))
        }
    }

    /// Makes a virtual slot hold the row that the caller then writes into its values and NULL flags.
    #[inline]
    pub fn refill(&mut self) -> (&mut [Datum], &mut [bool]) {
        let width = self.width();
        // SAFETY: both arrays have an entry for each column. Clearing frees a row that a reader materialized.
        unsafe {
            if self.tts_flags & pg_sys::TTS_FLAG_SHOULDFREE as u16 != 0 {
                pg_sys::ExecClearTuple(self.raw());
            }
            self.tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            self.tts_nvalid = width as i16;
            (
                std::slice::from_raw_parts_mut(self.tts_values, width),
                std::slice::from_raw_parts_mut(self.tts_isnull, width),
            )
        }
    }
}
