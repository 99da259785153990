//! Remembers, for all processes, in which buffer a scan last found each block.
//!
//! PostgreSQL's buffer table costs several cache misses for each page, one after the other. Here neighbouring blocks
//! have neighbouring entries, so a scan can also see which buffers come next. An entry is only a hint: nothing locks
//! it, another block may have taken it, and the buffer manager checks it.

use std::cell::Cell;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use pgrx::pg_sys::{self, BlockNumber, Buffer};

use super::table::Table;
use crate::postgres::shared_memory::{Region, reserve};
use crate::postgres::version::{self, File};

/// At least; more entries make it rarer that two tables want the same ones.
const ENTRIES_PER_BUFFER: usize = 4;
/// So many consecutive blocks have consecutive entries.
const STRETCH: u32 = 256;
/// Pinning a hinted buffer does not raise its usage count, so a buffer below this one is pinned the usual way.
const WELL_USED: u32 = 2;

thread_local! {
    static ENTRIES: Cell<&'static [AtomicI32]> = const { Cell::new(&[]) };
}

/// Asks for the shared memory. Without it, there are no hints.
pub fn install() {
    reserve(Region {
        name: c"pg_cascades buffer hints",
        bytes: || entry_count() * size_of::<AtomicI32>(),
        // SAFETY: the memory has that size, and any content is valid.
        attach: |memory| ENTRIES.set(unsafe { std::slice::from_raw_parts(memory.cast(), entry_count()) }),
    });
}

fn entry_count() -> usize {
    // SAFETY: a setting that is fixed before shared memory is sized.
    (unsafe { pg_sys::NBuffers } as usize * ENTRIES_PER_BUFFER).next_power_of_two()
}

/// The hints for one table.
#[derive(Clone, Copy)]
pub(super) struct Hints {
    pub file: File,
    entries: &'static [AtomicI32],
}

impl Hints {
    /// A temporary table has none: it is not in shared buffers, and may share its file's number with one that is.
    pub fn new(table: Table) -> Self {
        Self { file: version::file_of(&table.0), entries: if table.0.rd_islocaltemp { &[] } else { ENTRIES.get() } }
    }

    #[inline]
    fn entry(&self, block: BlockNumber) -> Option<&AtomicI32> {
        let (database, file) = version::file_numbers(self.file);
        let table = file.to_u32() ^ database.to_u32().rotate_left(16);
        let stretch = (u64::from(table) << 32 | u64::from(block / STRETCH)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let start = (stretch ^ stretch >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32;
        self.entries.get((start as usize + (block % STRETCH) as usize) & self.entries.len().wrapping_sub(1))
    }

    #[inline]
    pub fn remember(&self, block: BlockNumber, buffer: Buffer) {
        // An entry that is not written stays in other processors' caches.
        if let Some(entry) = self.entry(block).filter(|entry| entry.load(Relaxed) != buffer) {
            entry.store(buffer, Relaxed);
        }
    }

    /// The shared buffer that seems to hold a block.
    #[inline]
    pub fn guess(&self, block: BlockNumber) -> Option<Buffer> {
        let buffer = self.entry(block)?.load(Relaxed);
        // SAFETY: a descriptor that exists, read without its lock.
        let (tag, state) = unsafe {
            let index = (1..=pg_sys::NBuffers).contains(&buffer).then(|| buffer as usize - 1)?;
            let descriptor = &raw const (*pg_sys::BufferDescriptors.add(index)).bufferdesc;
            ((&raw const (*descriptor).tag).read_volatile(), (&raw const (*descriptor).state.value).read_volatile())
        };
        let holds_block = (version::tagged_file(tag), tag.blockNum) == (version::file_numbers(self.file).1, block);
        let usage = (state & pg_sys::BUF_USAGECOUNT_MASK) >> pg_sys::BUF_USAGECOUNT_SHIFT;
        (holds_block && usage >= WELL_USED).then_some(buffer)
    }
}
