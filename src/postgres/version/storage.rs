//! Files, buffers, and the statistics on reading them.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys::{
    self, BlockNumber, Buffer, BufferAccessStrategy, BufferTag, ForkNumber, Oid, PgStat_TableStatus, Relation,
    RelationData,
};

/// Names a table's file.
pub type File = cfg_select! {
    feature = "pg15" => pg_sys::RelFileNode,
    _ => pg_sys::RelFileLocator,
};

pub fn file_of(table: &RelationData) -> File {
    cfg_select! {
        feature = "pg15" => table.rd_node,
        _ => table.rd_locator,
    }
}

/// The file's database, and its number there.
#[inline]
pub fn file_numbers(file: File) -> (Oid, Oid) {
    cfg_select! {
        feature = "pg15" => (file.dbNode, file.relNode),
        _ => (file.dbOid, file.relNumber),
    }
}

/// The number of the file that a buffer holds a block of.
#[inline]
pub fn tagged_file(tag: BufferTag) -> Oid {
    cfg_select! {
        feature = "pg15" => tag.rnode.relNode,
        _ => tag.relNumber,
    }
}

/// Before 17, `old_snapshot_threshold` lets VACUUM remove rows that a snapshot needs. Only PostgreSQL's scans notice.
pub fn snapshots_can_expire() -> bool {
    cfg_select! {
        // SAFETY: a setting that is fixed at start-up.
        any(feature = "pg15", feature = "pg16") => unsafe { pg_sys::old_snapshot_threshold >= 0 },
        _ => false,
    }
}

/// How many more buffers of the table this process may pin.
pub fn spare_pins(table: &RelationData) -> u32 {
    // SAFETY: reads this process's state and its settings.
    unsafe {
        cfg_select! {
            feature = "pg18" => match table.rd_islocaltemp {
                true => pg_sys::GetAdditionalLocalPinLimit(),
                false => pg_sys::GetAdditionalPinLimit(),
            },
            // Nothing tells how many it holds already, so this leaves room for many other scans.
            _ => match table.rd_islocaltemp {
                true => pg_sys::num_temp_buffers as u32 / 128,
                false => (pg_sys::NBuffers / pg_sys::MaxBackends) as u32 / 4,
            },
        }
    }
}

/// Additions to a table's cumulative statistics.
#[derive(Default)]
pub struct TableCounts {
    pub numscans: i64,
    pub tuples_returned: i64,
    pub blocks_fetched: i64,
    pub blocks_hit: i64,
}

impl TableCounts {
    #[inline]
    pub fn add_to(self, status: &mut PgStat_TableStatus) {
        cfg_select! {
            feature = "pg15" => {
                status.t_counts.t_numscans += self.numscans;
                status.t_counts.t_tuples_returned += self.tuples_returned;
                status.t_counts.t_blocks_fetched += self.blocks_fetched;
                status.t_counts.t_blocks_hit += self.blocks_hit;
            }
            _ => {
                status.counts.numscans += self.numscans;
                status.counts.tuples_returned += self.tuples_returned;
                status.counts.blocks_fetched += self.blocks_fetched;
                status.counts.blocks_hit += self.blocks_hit;
            }
        }
    }
}

/// Tells `pg_stat_io`, which came with 16, of blocks that were found in shared buffers.
pub fn count_hits(strategy: BufferAccessStrategy, hits: u32) {
    cfg_select! {
        feature = "pg15" => {}
        _ => {
            use pg_sys::IOContext::{IOCONTEXT_BULKREAD, IOCONTEXT_NORMAL};
            use pg_sys::IOObject::IOOBJECT_RELATION;
            use pg_sys::IOOp::IOOP_HIT;
            let context = if strategy.is_null() { IOCONTEXT_NORMAL } else { IOCONTEXT_BULKREAD };
            // SAFETY: the same event as the buffer manager reports.
            unsafe {
                cfg_select! {
                    feature = "pg18" => pg_sys::pgstat_count_io_op(IOOBJECT_RELATION, context, IOOP_HIT, hits, 0),
                    _ => pg_sys::pgstat_count_io_op_n(IOOBJECT_RELATION, context, IOOP_HIT, hits),
                }
            }
        }
    }
}

/// Given a stream and its owner's data, names the next block, or `BlockNumber::MAX` to end the stream.
pub type NextBlock = unsafe extern "C-unwind" fn(*mut ReadStream, *mut c_void, *mut c_void) -> BlockNumber;

// `next` and `reset` are called for every page, so their callers guard against errors.
cfg_select! {
    any(feature = "pg15", feature = "pg16") => {
        /// Reads one block at a time, and leaves reading ahead to the operating system.
        pub struct ReadStream {
            table: Relation,
            strategy: BufferAccessStrategy,
            next_block: NextBlock,
            data: *mut c_void,
        }

        unsafe extern "C-unwind" {
            fn ReadBufferExtended(
                table: Relation,
                fork: ForkNumber::Type,
                block: BlockNumber,
                mode: pg_sys::ReadBufferMode::Type,
                strategy: BufferAccessStrategy,
            ) -> Buffer;
        }

        /// # Safety
        /// The stream is live, and the caller guards against errors.
        #[inline]
        pub unsafe fn read_stream_next_buffer(stream: *mut ReadStream, _: *mut *mut c_void) -> Buffer {
            // SAFETY: passed on to the caller.
            unsafe {
                let ReadStream { table, strategy, next_block, data } = *stream;
                let (fork, mode) = (ForkNumber::MAIN_FORKNUM, pg_sys::ReadBufferMode::RBM_NORMAL);
                match next_block(stream, data, null_mut()) {
                    BlockNumber::MAX => pg_sys::InvalidBuffer as Buffer,
                    block => ReadBufferExtended(table, fork, block, mode, strategy),
                }
            }
        }

        pub unsafe fn read_stream_reset(_: *mut ReadStream) {}

        pub unsafe fn read_stream_end(stream: *mut ReadStream) {
            // SAFETY: `begin_read_stream` allocated it.
            unsafe { pg_sys::pfree(stream.cast()) }
        }
    }
    _ => {
        pub use pg_sys::{ReadStream, read_stream_end};

        unsafe extern "C-unwind" {
            pub fn read_stream_next_buffer(stream: *mut ReadStream, data: *mut *mut c_void) -> Buffer;
            pub fn read_stream_reset(stream: *mut ReadStream);
        }
    }
}

/// A stream of mostly consecutive blocks, in the current memory context.
///
/// # Safety
/// All arguments outlive the stream, and `next_block` neither waits nor calls PostgreSQL.
pub unsafe fn begin_read_stream(
    table: Relation,
    strategy: BufferAccessStrategy,
    next_block: NextBlock,
    data: *mut c_void,
) -> *mut ReadStream {
    // SAFETY: passed on to the caller.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => {
                let stream = pg_sys::palloc(size_of::<ReadStream>()).cast::<ReadStream>();
                stream.write(ReadStream { table, strategy, next_block, data });
                stream
            }
            _ => {
                let flags = cfg_select! {
                    feature = "pg17" => pg_sys::READ_STREAM_SEQUENTIAL,
                    _ => pg_sys::READ_STREAM_SEQUENTIAL | pg_sys::READ_STREAM_USE_BATCHING,
                };
                let fork = ForkNumber::MAIN_FORKNUM;
                pg_sys::read_stream_begin_relation(flags as c_int, strategy, table, fork, Some(next_block), data, 0)
            }
        }
    }
}
