//! Moves a parallel worker's slowest step out of the leader's way.
//!
//! A worker maps each buffer that it reads, and its exit unmaps them all while the leader only waits: about a tenth
//! of the time that a large scan takes. Done shortly before the end of the worker's last scan, the same work runs
//! while the leader still has pages to read.

use std::cell::Cell;

use pgrx::pg_sys;

/// Fewer pages are unmapped in under a millisecond.
const MANY_PAGES: usize = 4096;

thread_local! {
    static UNFINISHED_SCANS: Cell<usize> = const { Cell::new(0) };
    static PAGES_READ: Cell<usize> = const { Cell::new(0) };
}

fn is_worker() -> bool {
    // SAFETY: set once, when a worker starts.
    unsafe { pg_sys::ParallelWorkerNumber >= 0 }
}

/// A scan that a worker has begun and not yet finished once.
pub struct WorkerScan(());

impl WorkerScan {
    /// `None` in any other process.
    pub fn begin() -> Option<Self> {
        is_worker().then(|| {
            UNFINISHED_SCANS.set(UNFINISHED_SCANS.get() + 1);
            Self(())
        })
    }

    /// Whether unmapping is worth it, once this scan is near its end.
    pub fn is_last_of_many_pages(&self) -> bool {
        UNFINISHED_SCANS.get() == 1 && PAGES_READ.get() >= MANY_PAGES
    }

    /// The buffers keep their content, and any that is touched later is mapped again.
    pub fn unmap_buffers(self) {
        #[cfg(target_os = "linux")]
        {
            // SAFETY: the pool is a shared mapping, for which this only drops page table entries. It fails, harmlessly,
            // where the pool is not aligned to the system's pages.
            unsafe {
                libc::madvise(
                    pg_sys::BufferBlocks.cast(),
                    pg_sys::NBuffers as usize * pg_sys::BLCKSZ as usize,
                    libc::MADV_DONTNEED,
                )
            };
        }
    }
}

impl Drop for WorkerScan {
    fn drop(&mut self) {
        UNFINISHED_SCANS.set(UNFINISHED_SCANS.get() - 1);
    }
}

pub(super) fn count_pages(pages: usize) {
    PAGES_READ.set(PAGES_READ.get().saturating_add(pages));
}
