//! Pins a table's blocks in order, alone or in turns with other processes.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use pgrx::pg_sys::{self, BlockNumber, Buffer, BufferAccessStrategy, BufferAccessStrategyType, ForkNumber};

use super::hints::Hints;
use super::index::Locations;
use super::table::Table;
use crate::postgres::node::Ptr;
use crate::postgres::version::{self, File, ReadStream, read_stream_next_buffer, read_stream_reset};

// These are called for every page, inside the caller's one guard.
unsafe extern "C-unwind" {
    fn ReadRecentBuffer(file: File, fork: ForkNumber::Type, block: BlockNumber, buffer: Buffer) -> bool;
    pub(super) fn BufferGetBlockNumber(buffer: Buffer) -> BlockNumber;
}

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

    /// The share of the blocks that has been handed out.
    pub fn progress(&self) -> f64 {
        (self.next.load(Relaxed) as f64 / f64::from(self.limit.load(Relaxed).max(1))).min(1.0)
    }

    /// Long runs keep reads sequential, and short ones near the end let the processes finish together.
    fn claim(&self, size: u32) -> Range<u32> {
        let size = u64::from(size);
        let length = (size.saturating_sub(self.next.load(Relaxed)) / 16).clamp(4, 512);
        let first = self.next.fetch_add(length, Relaxed);
        first.min(size) as u32..(first + length).min(size) as u32
    }
}

/// Which of a table's blocks a process reads.
pub struct Extent {
    /// What `Table::start_reading` returned during this query.
    pub size: u32,
    /// With a cursor, it reads only the blocks that it claims.
    pub shared: Option<Ptr<BlockCursor>>,
    /// With locations, it may leave out all other tuples. The processes of one scan need not agree on them.
    pub only: Option<Rc<Locations>>,
}

/// The blocks that this process is yet to pin.
struct Blocks {
    hints: Hints,
    extent: Extent,
    claimed: Range<u32>,
    /// Among the extent's locations.
    position: usize,
    /// Whether the stream must take the next block, whatever its hint.
    misled: bool,
}

impl Blocks {
    /// The next block, which is then the start of `claimed`.
    #[inline]
    fn peek(&mut self) -> Option<BlockNumber> {
        loop {
            if let Some(only) = &self.extent.only {
                self.claimed.start = only.seek(&mut self.position, self.claimed.start).unwrap_or(self.claimed.end);
            }
            if !self.claimed.is_empty() {
                return Some(self.claimed.start);
            }
            self.claimed = Some(self.extent.shared?.claim(self.extent.size)).filter(|claimed| !claimed.is_empty())?;
        }
    }
}

/// Ends the stream early where hints can take over. It neither panics nor calls PostgreSQL, so it needs no guard.
unsafe extern "C-unwind" fn next_block(_: *mut ReadStream, blocks: *mut c_void, _: *mut c_void) -> BlockNumber {
    // SAFETY: the `Blocks` of the stream's owner, which outlive the stream.
    let blocks = unsafe { &mut *blocks.cast::<Blocks>() };
    let block =
        blocks.peek().filter(|&block| std::mem::take(&mut blocks.misled) || blocks.hints.guess(block).is_none());
    block.and_then(|_| blocks.claimed.next()).unwrap_or(BlockNumber::MAX)
}

/// After an error, PostgreSQL releases its pins and memory; otherwise call `close`.
pub(super) struct Buffers {
    table: Table,
    /// The stream points to them too.
    blocks: Rc<UnsafeCell<Blocks>>,
    stream: *mut ReadStream,
    strategy: BufferAccessStrategy,
    /// Whether the stream has to be drained before the next guess.
    streaming: bool,
    /// The guessed buffers that the statistics do not yet count.
    guessed: u32,
}

impl Buffers {
    /// Its stream lives in the current memory context.
    pub fn open(table: Table, extent: Extent) -> Self {
        let Extent { size, shared, .. } = extent;
        if let Some(cursor) = shared {
            cursor.limit.store(size + 1, Relaxed);
        }
        let claimed = 0..if shared.is_some() { 0 } else { size };
        // SAFETY: an open heap table; the callback's data is freed after the stream.
        unsafe {
            // A table that would flood the buffer pool is read through a small ring, as PostgreSQL reads it.
            let large = !table.0.rd_islocaltemp && size > pg_sys::NBuffers as u32 / 4;
            let strategy =
                if large { pg_sys::GetAccessStrategy(BufferAccessStrategyType::BAS_BULKREAD) } else { null_mut() };
            let blocks = Rc::new(UnsafeCell::new(Blocks {
                hints: Hints::new(table),
                extent,
                claimed,
                position: 0,
                misled: false,
            }));
            let stream = version::begin_read_stream(table.0.raw(), strategy, next_block, blocks.get().cast());
            Self { table, blocks, stream, strategy, streaming: false, guessed: 0 }
        }
    }

    /// Pins the next block, for the caller to release.
    ///
    /// # Safety
    /// The caller guards against errors.
    #[inline]
    pub unsafe fn next(&mut self) -> Option<Buffer> {
        // SAFETY: the stream and the blocks are live, and no reference to the blocks is held while the stream runs.
        unsafe {
            loop {
                if self.streaming {
                    let buffer = read_stream_next_buffer(self.stream, null_mut());
                    if buffer != 0 {
                        (*self.blocks.get()).hints.remember(BufferGetBlockNumber(buffer), buffer);
                        return Some(buffer);
                    }
                    self.streaming = false;
                }
                let blocks = &mut *self.blocks.get();
                let block = blocks.peek()?;
                if let Some(buffer) = blocks.hints.guess(block)
                    && ReadRecentBuffer(blocks.hints.file, ForkNumber::MAIN_FORKNUM, block, buffer)
                {
                    blocks.claimed.start += 1;
                    self.guessed += 1;
                    return Some(buffer);
                }
                blocks.misled = true;
                read_stream_reset(self.stream);
                self.streaming = true;
            }
        }
    }

    /// Tells of the shared buffers that seem to hold some of the next blocks, with a wanted line of each if it is known.
    #[inline]
    pub fn foresee(&self, count: usize, mut found: impl FnMut(Buffer, Option<u16>)) {
        // SAFETY: the stream is not running.
        let blocks = unsafe { &*self.blocks.get() };
        let mut look = |block, line| blocks.hints.guess(block).map_or((), |buffer| found(buffer, line));
        match &blocks.extent.only {
            Some(only) => only.blocks(blocks.position).take(count).for_each(|(block, line)| look(block, Some(line))),
            None => blocks.claimed.clone().take(count).for_each(|block| look(block, None)),
        }
    }

    /// Counts guessed buffers as the hits that they were.
    pub fn report(&mut self) {
        let hits = std::mem::take(&mut self.guessed);
        if hits > 0 {
            self.table.count(|counts| {
                counts.blocks_fetched += i64::from(hits);
                counts.blocks_hit += i64::from(hits);
            });
            version::count_hits(self.strategy, hits);
        }
    }

    pub fn close(self) {
        // SAFETY: both are its own, and the stream goes before what it uses.
        unsafe {
            version::read_stream_end(self.stream);
            pg_sys::FreeAccessStrategy(self.strategy);
        }
    }
}
