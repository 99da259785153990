//! Remembers, for all processes, in which buffer a scan last found each block.
//!
//! PostgreSQL's buffer table costs several cache misses for each page, one after the other. Here neighbouring blocks
//! have neighbouring entries, so a scan can also see which buffers come next. An entry is only a hint: nothing locks
//! it, another block may have taken it, and the buffer manager checks it.

use std::cell::Cell;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use pgrx::pg_guard;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, BlockNumber, Buffer};

use super::table::Table;
use crate::postgres::version::{self, File};

/// At least; more entries make it rarer that two tables want the same ones.
const ENTRIES_PER_BUFFER: usize = 4;
/// So many consecutive blocks have consecutive entries.
const STRETCH: u32 = 256;
/// Pinning a hinted buffer does not raise its usage count, so a buffer below this one is pinned the usual way.
const WELL_USED: u32 = 2;

type Hook = Option<unsafe extern "C-unwind" fn()>;

thread_local! {
    static ENTRIES: Cell<&'static [AtomicI32]> = const { Cell::new(&[]) };
    static PREVIOUS_REQUEST: Cell<Hook> = const { Cell::new(None) };
    static PREVIOUS_STARTUP: Cell<Hook> = const { Cell::new(None) };
}

/// Asks for the shared memory. Without it, there are no hints.
pub fn install() {
    // SAFETY: hooks are set while the library loads.
    unsafe {
        PREVIOUS_REQUEST.set(pg_sys::shmem_request_hook);
        PREVIOUS_STARTUP.set(pg_sys::shmem_startup_hook);
        pg_sys::shmem_request_hook = Some(request_memory);
        pg_sys::shmem_startup_hook = Some(attach_memory);
    }
}

fn entry_count() -> usize {
    // SAFETY: a setting that is fixed before shared memory is sized.
    (unsafe { pg_sys::NBuffers } as usize * ENTRIES_PER_BUFFER).next_power_of_two()
}

#[pg_guard]
unsafe extern "C-unwind" fn request_memory() {
    // SAFETY: this is the hook in which memory may be requested.
    unsafe {
        PREVIOUS_REQUEST.get().into_iter().for_each(|previous| pg_guard_ffi_boundary(|| previous()));
        pg_sys::RequestAddinShmemSpace(entry_count() * size_of::<AtomicI32>());
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn attach_memory() {
    // SAFETY: the memory that was requested, which outlives every backend. Any content is valid, so it needs neither
    // initializing nor a lock.
    unsafe {
        PREVIOUS_STARTUP.get().into_iter().for_each(|previous| pg_guard_ffi_boundary(|| previous()));
        let bytes = entry_count() * size_of::<AtomicI32>();
        let memory = pg_sys::ShmemInitStruct(c"pg_cascades buffer hints".as_ptr(), bytes, &mut false);
        ENTRIES.set(std::slice::from_raw_parts(memory.cast(), entry_count()));
    }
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
