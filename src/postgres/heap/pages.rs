//! Pins a table's pages and finds the tuples on them that a snapshot sees.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{
    self, BlockNumber, Buffer, BufferAccessStrategy, BufferAccessStrategyType, EState, ForkNumber, HeapTupleData,
    HeapTupleHeaderData, ItemPointerData, PageHeaderData, ReadStream, Relation, Snapshot, SnapshotType,
};

use super::table::Table;
use super::tuples::Tuples;
use crate::batch::BATCH_ROWS;
use crate::postgres::node::Ptr;

// These are called for every page or tuple, inside one guard for them all.
unsafe extern "C-unwind" {
    fn read_stream_next_buffer(stream: *mut ReadStream, data: *mut *mut c_void) -> Buffer;
    fn ReleaseBuffer(buffer: Buffer);
    fn LockBuffer(buffer: Buffer, mode: c_int);
    fn BufferGetBlockNumber(buffer: Buffer) -> BlockNumber;
    fn heap_page_prune_opt(table: Relation, buffer: Buffer);
    fn HeapTupleSatisfiesVisibility(tuple: *mut HeapTupleData, snapshot: Snapshot, buffer: Buffer) -> bool;
    fn CheckForSerializableConflictOutNeeded(table: Relation, snapshot: Snapshot) -> bool;
    fn HeapCheckForSerializableConflictOut(
        visible: bool,
        table: Relation,
        tuple: *mut HeapTupleData,
        buffer: Buffer,
        snapshot: Snapshot,
    );
    fn PredicateLockRelation(table: Relation, snapshot: Snapshot);
}

const PAGE_BYTES: usize = pg_sys::BLCKSZ as usize;
const CACHE_LINE: usize = 64;
const NO_BUFFER: Buffer = 0;
const NO_BLOCK: BlockNumber = BlockNumber::MAX;

/// Hands out one table's blocks to the processes that share its scan.
pub struct BlockCursor {
    next: AtomicU64,
    /// One more than the table's size, once a process has measured it. Any size measured after the snapshot was
    /// taken covers every tuple that the snapshot sees.
    limit: AtomicU32,
}

impl BlockCursor {
    /// No process may be using it.
    pub fn restart(&self) {
        self.next.store(0, Relaxed);
        self.limit.store(0, Relaxed);
    }

    /// Whether every block has been handed out.
    pub fn is_spent(&self) -> bool {
        self.limit.load(Relaxed).checked_sub(1).is_some_and(|size| self.next.load(Relaxed) >= size.into())
    }

    /// Long runs keep reads sequential, and short ones near the end let the processes finish together.
    fn claim(&self, size: u32) -> std::ops::Range<u32> {
        let size = u64::from(size);
        let length = (size.saturating_sub(self.next.load(Relaxed)) / 16).clamp(4, 256);
        let first = self.next.fetch_add(length, Relaxed);
        first.min(size) as u32..(first + length).min(size) as u32
    }
}

/// The blocks that this process is yet to read.
struct Blocks {
    claimed: std::ops::Range<u32>,
    size: u32,
    shared: Option<Ptr<BlockCursor>>,
}

/// It neither panics nor calls PostgreSQL, and so needs no guard.
unsafe extern "C-unwind" fn next_block(_: *mut ReadStream, blocks: *mut c_void, _: *mut c_void) -> BlockNumber {
    // SAFETY: the reader's own `Blocks`, which outlive its stream.
    let blocks = unsafe { &mut *blocks.cast::<Blocks>() };
    if let Some(cursor) = blocks.shared.filter(|_| blocks.claimed.is_empty()) {
        blocks.claimed = cursor.claim(blocks.size);
    }
    blocks.claimed.next().unwrap_or(NO_BLOCK)
}

/// How much of a page its reader will look at.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The tuples are only counted.
    LinePointers,
    Tuples,
}

/// One pass over one table. After an error, PostgreSQL releases its pins and memory; otherwise call `close`.
pub struct PageReader {
    table: Table,
    snapshot: Snapshot,
    reach: Reach,
    stream: *mut ReadStream,
    strategy: BufferAccessStrategy,
    blocks: *mut Blocks,
    /// The pages of the tuples last returned.
    pinned: Vec<Buffer>,
    /// The page after those, which is on its way into the processor's cache.
    ahead: Buffer,
}

impl PageReader {
    /// `size` was measured during this query. With a `shared` cursor, it reads only the blocks that it claims.
    pub fn open(estate: Ptr<EState>, table: Table, size: u32, shared: Option<Ptr<BlockCursor>>, reach: Reach) -> Self {
        let snapshot = estate.es_snapshot;
        if let Some(cursor) = shared {
            cursor.limit.store(size + 1, Relaxed);
        }
        table.count(1, 0);
        // SAFETY: an open heap table and the query's snapshot. What is allocated lives in the query's context.
        unsafe {
            pg_guard_ffi_boundary(|| PredicateLockRelation(table.0.raw(), snapshot));
            let previous = pg_sys::MemoryContextSwitchTo(estate.es_query_cxt);
            // A table that would flood the buffer pool is read through a small ring, as PostgreSQL reads it.
            let large = !table.0.rd_islocaltemp && size > pg_sys::NBuffers as u32 / 4;
            let strategy =
                if large { pg_sys::GetAccessStrategy(BufferAccessStrategyType::BAS_BULKREAD) } else { null_mut() };
            let blocks = pg_sys::palloc(size_of::<Blocks>()).cast::<Blocks>();
            blocks.write(Blocks { claimed: 0..if shared.is_some() { 0 } else { size }, size, shared });
            let stream = pg_sys::read_stream_begin_relation(
                (pg_sys::READ_STREAM_SEQUENTIAL | pg_sys::READ_STREAM_USE_BATCHING) as c_int,
                strategy,
                table.0.raw(),
                ForkNumber::MAIN_FORKNUM,
                Some(next_block),
                blocks.cast(),
                0,
            );
            pg_sys::MemoryContextSwitchTo(previous);
            let ahead = pg_sys::read_stream_next_buffer(stream, null_mut());
            Self { table, snapshot, reach, stream, strategy, blocks, pinned: Vec::new(), ahead }
        }
    }

    pub fn is_spent(&self) -> bool {
        self.ahead == NO_BUFFER
    }

    /// Replaces `tuples` with the visible ones of at most so many further pages, which stay pinned until the next
    /// call. It stops early at about a batch, and there may be none.
    pub fn read(&mut self, pages: usize, tuples: &mut Tuples) {
        tuples.start(self.table);
        // SAFETY: each buffer is pinned while its page is read. The closure owns nothing that an error would leak.
        unsafe {
            self.release();
            let spare = match self.table.0.rd_islocaltemp {
                true => pg_sys::GetAdditionalLocalPinLimit(),
                false => pg_sys::GetAdditionalPinLimit(),
            };
            let pages = pages.min(spare as usize / 2).max(1);
            pg_guard_ffi_boundary(|| {
                while self.pinned.len() < pages && tuples.len() < BATCH_ROWS && !self.is_spent() {
                    let buffer = self.ahead;
                    self.pinned.push(buffer);
                    self.ahead = read_stream_next_buffer(self.stream, null_mut());
                    if !self.is_spent() {
                        let bytes = if self.reach == Reach::Tuples { PAGE_BYTES } else { PAGE_BYTES / 16 };
                        prefetch(page_of(self.ahead), bytes);
                    }
                    self.collect(buffer, tuples);
                }
            });
        }
        self.table.count(0, tuples.len());
    }

    /// # Safety
    /// The buffer is pinned, and the caller guards against errors.
    unsafe fn collect(&self, buffer: Buffer, tuples: &mut Tuples) {
        let (table, snapshot) = (self.table.0.raw(), self.snapshot);
        // SAFETY: visibility is judged under the page's lock. After that the pin keeps visible tuples in place.
        unsafe {
            let page = page_of(buffer);
            let header = page.cast::<PageHeaderData>();
            if (*header).pd_prune_xid != pg_sys::InvalidTransactionId {
                heap_page_prune_opt(table, buffer);
            }
            LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
            // A standby may see the flag before its snapshot sees the tuples.
            let all_visible =
                (*header).pd_flags & pg_sys::PD_ALL_VISIBLE as u16 != 0 && !(*snapshot).takenDuringRecovery;
            let serializable = CheckForSerializableConflictOutNeeded(table, snapshot);
            let stored = line_pointers(page).iter().enumerate().filter(|(_, line)| line.is_normal());
            if all_visible && !serializable {
                tuples.extend(line_pointers(page).len(), stored.map(|(_, line)| line.tuple(page)), self.reach);
            } else {
                let block = BufferGetBlockNumber(buffer);
                let visible = stored.filter(|&(index, line)| {
                    let mut tuple = HeapTupleData {
                        t_len: line.length(),
                        t_self: item_pointer(block, index),
                        t_tableOid: self.table.oid(),
                        t_data: line.tuple(page).cast_mut(),
                    };
                    let visible = all_visible
                        || is_plainly_visible(&*tuple.t_data, snapshot)
                        || HeapTupleSatisfiesVisibility(&mut tuple, snapshot, buffer);
                    if serializable {
                        HeapCheckForSerializableConflictOut(visible, table, &mut tuple, buffer, snapshot);
                    }
                    visible
                });
                tuples.extend(line_pointers(page).len(), visible.map(|(_, line)| line.tuple(page)), self.reach);
            }
            LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int);
        }
    }

    /// The `ctid` of each of the tuples last read that remain.
    pub fn locate(&self, tuples: &Tuples) -> Vec<ItemPointerData> {
        let mut wanted = tuples.headers().peekable();
        let mut found = Vec::with_capacity(tuples.len());
        for &buffer in &self.pinned {
            // SAFETY: the page is pinned, so the line pointers of visible tuples do not change, and no other one comes
            // to point at those tuples.
            unsafe {
                let (page, block) = (page_of(buffer), pg_sys::BufferGetBlockNumber(buffer));
                for (index, line) in line_pointers(page).iter().enumerate() {
                    if line.is_normal() && wanted.next_if_eq(&line.tuple(page)).is_some() {
                        found.push(item_pointer(block, index));
                    }
                }
            }
        }
        found
    }

    fn release(&mut self) {
        // SAFETY: this reader pinned them.
        unsafe { pg_guard_ffi_boundary(|| self.pinned.iter().for_each(|&buffer| ReleaseBuffer(buffer))) };
        self.pinned.clear();
    }

    pub fn close(mut self) {
        if !self.is_spent() {
            self.pinned.push(self.ahead);
        }
        self.release();
        // SAFETY: all three are this reader's own, and the stream goes before what it uses.
        unsafe {
            pg_sys::read_stream_end(self.stream);
            pg_sys::FreeAccessStrategy(self.strategy);
            pg_sys::pfree(self.blocks.cast());
        }
    }
}

/// PostgreSQL's `ItemIdData`: 15 bits of offset, 2 of state and 15 of length.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct LinePointer(u32);

impl LinePointer {
    fn is_normal(self) -> bool {
        self.0 >> 15 & 3 == pg_sys::LP_NORMAL
    }

    fn length(self) -> u32 {
        self.0 >> 17
    }

    fn tuple(self, page: *const u8) -> *const HeapTupleHeaderData {
        page.wrapping_add(self.0 as usize & 0x7FFF).cast()
    }
}

/// # Safety
/// The page is pinned while the result is used.
unsafe fn line_pointers<'a>(page: *const u8) -> &'a [LinePointer] {
    const START: usize = std::mem::offset_of!(PageHeaderData, pd_linp);
    // SAFETY: they lie between the header and `pd_lower`, which is zero on a page that was never initialized.
    unsafe {
        let bytes = usize::from((*page.cast::<PageHeaderData>()).pd_lower).saturating_sub(START);
        std::slice::from_raw_parts(page.add(START).cast(), bytes / size_of::<LinePointer>())
    }
}

/// # Safety
/// The buffer is valid.
unsafe fn page_of(buffer: Buffer) -> *const u8 {
    // SAFETY: shared buffers count up from 1, and local ones down from -1.
    unsafe {
        match buffer {
            1.. => pg_sys::BufferBlocks.add((buffer - 1) as usize * PAGE_BYTES).cast(),
            _ => (*pg_sys::LocalBufferBlockPointers.add((-buffer - 1) as usize)).cast(),
        }
    }
}

fn item_pointer(block: BlockNumber, index: usize) -> ItemPointerData {
    let ip_blkid = pg_sys::BlockIdData { bi_hi: (block >> 16) as u16, bi_lo: block as u16 };
    ItemPointerData { ip_blkid, ip_posid: index as u16 + 1 }
}

/// Whether the hint bits show a tuple that was committed before anything the snapshot doubts, and never deleted.
///
/// # Safety
/// The snapshot is valid, and the tuple's page is locked.
unsafe fn is_plainly_visible(tuple: &HeapTupleHeaderData, snapshot: Snapshot) -> bool {
    let has = |bits: u32| u32::from(tuple.t_infomask) & bits == bits;
    // SAFETY: passed on to the caller; a stored tuple uses this half of the union.
    let (snapshot, inserter) = unsafe { (&*snapshot, tuple.t_choice.t_heap.t_xmin) };
    let old = (inserter.into_inner().wrapping_sub(snapshot.xmin.into_inner()) as i32) < 0;
    snapshot.snapshot_type == SnapshotType::SNAPSHOT_MVCC
        && has(pg_sys::HEAP_XMIN_COMMITTED | pg_sys::HEAP_XMAX_INVALID)
        && (old || has(pg_sys::HEAP_XMIN_FROZEN))
}

#[inline]
fn prefetch(start: *const u8, bytes: usize) {
    for _line in (0..bytes).step_by(CACHE_LINE).map(|offset| start.wrapping_add(offset)) {
        // SAFETY: a hint, which is harmless at any address.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch(_line.cast(), std::arch::x86_64::_MM_HINT_T1)
        };
    }
}
