//! What the processes of a parallel scan share.

use std::ffi::c_void;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::postgres::heap::BlockCursor;
use crate::postgres::node::Ptr;
use crate::postgres::partition::LeafSet;

#[repr(C)]
struct Leaf {
    cursor: BlockCursor,
    scanned: AtomicBool,
}

/// The memory holds these parts in this order.
pub struct SharedScan {
    /// The first leaf that no process has taken.
    untaken: &'static AtomicU64,
    /// The rows that each run-time filter has removed.
    removed: &'static [AtomicU64],
    leaves: &'static [Leaf],
}

impl SharedScan {
    pub fn size(leaves: usize, filters: usize) -> usize {
        (1 + filters) * size_of::<AtomicU64>() + leaves * size_of::<Leaf>()
    }

    /// # Safety
    /// The memory is aligned, has `size(leaves, filters)` bytes, and outlives the result and its cursors.
    pub unsafe fn at(memory: *mut c_void, leaves: usize, filters: usize) -> Self {
        let counters = memory.cast::<AtomicU64>();
        // SAFETY: passed on to the caller.
        unsafe {
            Self {
                untaken: &*counters,
                removed: slice::from_raw_parts(counters.add(1), filters),
                leaves: slice::from_raw_parts(counters.add(1 + filters).cast(), leaves),
            }
        }
    }

    /// Starts the scan over, and keeps its counts. No other process may be at work.
    pub fn restart(&self) {
        self.untaken.store(0, Relaxed);
        self.leaves.iter().for_each(|leaf| leaf.cursor.restart());
    }

    pub fn clear(&self) {
        self.restart();
        self.removed.iter().for_each(|rows| rows.store(0, Relaxed));
        self.leaves.iter().for_each(|leaf| leaf.scanned.store(false, Relaxed));
    }

    /// A leaf that no other process has been given.
    pub fn take_leaf(&self) -> Option<usize> {
        Some(self.untaken.fetch_add(1, Relaxed) as usize).filter(|&leaf| leaf < self.leaves.len())
    }

    pub fn cursor(&self, leaf: usize) -> Ptr<BlockCursor> {
        // SAFETY: the contract of `at`.
        unsafe { Ptr::new((&raw const self.leaves[leaf].cursor).cast_mut()).expect("a reference is not null") }
    }

    pub fn add_counts(&self, scanned: &LeafSet, removed: impl Iterator<Item = u64>) {
        scanned.ones().for_each(|leaf| self.leaves[leaf].scanned.store(true, Relaxed));
        for (total, rows) in self.removed.iter().zip(removed) {
            total.fetch_add(rows, Relaxed);
        }
    }

    pub fn scanned(&self) -> impl Iterator<Item = usize> {
        (0..self.leaves.len()).filter(|&leaf| self.leaves[leaf].scanned.load(Relaxed))
    }

    pub fn removed(&self) -> impl Iterator<Item = u64> {
        self.removed.iter().map(|rows| rows.load(Relaxed))
    }
}
