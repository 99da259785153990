//! PostgreSQL's comparators, and its sort that spills to disk.

use std::cmp::Ordering;

use pgrx::pg_sys::{self, Oid, SortSupportData, TupleDesc, Tuplesortstate, ffi::pg_guard_ffi_boundary};

use super::datum::datum_of;
use super::node::Ptr;
use super::slot::Slot;

/// The order that a btree `<` or `>` stands for.
#[derive(Clone, Copy)]
pub struct Comparator(Ptr<SortSupportData>);

impl Comparator {
    /// It lives in the current memory context.
    pub fn new(operator: Oid, collation: Oid) -> Self {
        // SAFETY: the struct is zeroed and filled in as sortsupport.h asks.
        unsafe {
            let support = pg_sys::palloc0(size_of::<SortSupportData>()).cast::<SortSupportData>();
            (*support).ssup_cxt = pg_sys::CurrentMemoryContext;
            (*support).ssup_collation = collation;
            pg_sys::PrepareSortSupportFromOrderingOp(operator, support);
            Self(Ptr::new(support).expect("palloc0 does not return null"))
        }
    }

    pub fn is_descending(self) -> bool {
        self.0.ssup_reverse
    }

    /// The ascending order of two datums, neither NULL.
    pub fn compare(self, a: i64, b: i64) -> Ordering {
        pg_sys::check_for_interrupts!();
        let compare = self.0.comparator.expect("sort support has a comparator");
        // SAFETY: datums of the operator's type, and a guarded call.
        unsafe { pg_guard_ffi_boundary(|| compare(datum_of(a), datum_of(b), self.0.raw())) }.cmp(&0)
    }
}

pub struct SortColumn {
    /// From 0.
    pub column: usize,
    pub operator: Oid,
    pub collation: Oid,
    pub nulls_first: bool,
}

/// A tuplesort within `work_mem`. After an error, its memory context and resource owner free it.
pub struct Tuplesort {
    state: *mut Tuplesortstate,
    input: Slot,
    output: Slot,
}

impl Tuplesort {
    pub fn begin(descriptor: TupleDesc, keys: &[SortColumn], limit: Option<u64>) -> Self {
        let mut numbers: Vec<i16> = keys.iter().map(|key| key.column as i16 + 1).collect();
        let mut operators: Vec<Oid> = keys.iter().map(|key| key.operator).collect();
        let mut collations: Vec<Oid> = keys.iter().map(|key| key.collation).collect();
        let mut nulls_first: Vec<bool> = keys.iter().map(|key| key.nulls_first).collect();
        let limit = limit.and_then(|limit| i64::try_from(limit).ok());
        let options = if limit.is_some() { pg_sys::TUPLESORT_ALLOWBOUNDED } else { pg_sys::TUPLESORT_NONE };
        // SAFETY: the arrays have an entry for each key and are copied; the descriptor outlives the sort.
        unsafe {
            let state = pg_sys::tuplesort_begin_heap(
                descriptor,
                keys.len() as i32,
                numbers.as_mut_ptr(),
                operators.as_mut_ptr(),
                collations.as_mut_ptr(),
                nulls_first.as_mut_ptr(),
                pg_sys::work_mem,
                std::ptr::null_mut(),
                options as i32,
            );
            limit.inspect(|&limit| pg_sys::tuplesort_set_bound(state, limit));
            let slot = |kind| Ptr::new(pg_sys::MakeSingleTupleTableSlot(descriptor, kind)).expect("a new slot");
            Self {
                state,
                input: slot(&raw const pg_sys::TTSOpsVirtual),
                output: slot(&raw const pg_sys::TTSOpsMinimalTuple),
            }
        }
    }

    /// Adds the row that `fill` puts in a virtual slot.
    pub fn put(&mut self, fill: impl FnOnce(Slot)) {
        fill(self.input);
        // SAFETY: a sort that is still taking rows, and a slot with its descriptor.
        unsafe { pg_sys::tuplesort_puttupleslot(self.state, self.input.raw()) }
    }

    /// Call it once, between the last `put` and the first `next`. Returns the kilobytes used on disk, if any.
    pub fn perform(&mut self) -> Option<u64> {
        let mut statistics = pg_sys::TuplesortInstrumentation::default();
        // SAFETY: a live sort.
        unsafe {
            pg_sys::tuplesort_performsort(self.state);
            pg_sys::tuplesort_get_stats(self.state, &mut statistics);
        }
        (statistics.spaceType == pg_sys::TuplesortSpaceType::SORT_SPACE_TYPE_DISK)
            .then_some(statistics.spaceUsed as u64)
    }

    /// The row is valid until the next call.
    pub fn next(&mut self) -> Option<Slot> {
        // SAFETY: a finished sort, and a slot for its minimal tuples.
        unsafe { pg_sys::tuplesort_gettupleslot(self.state, true, false, self.output.raw(), std::ptr::null_mut()) }
            .then_some(self.output)
    }

    pub fn end(self) {
        // SAFETY: none of the three is used again.
        unsafe {
            pg_sys::ExecDropSingleTupleTableSlot(self.input.raw());
            pg_sys::ExecDropSingleTupleTableSlot(self.output.raw());
            pg_sys::tuplesort_end(self.state);
        }
    }
}
