//! Finds the tuples of a table's pages that a snapshot sees.

use std::ffi::c_int;
use std::rc::Rc;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{
    self, BlockNumber, Buffer, EState, HeapTupleData, HeapTupleHeaderData, ItemPointerData, PageHeaderData, Relation,
    Snapshot, SnapshotType,
};
use smallvec::SmallVec;

use super::buffers::{BufferGetBlockNumber, Buffers, Extent};
use super::index::Locations;
use super::prefetch::{CACHE_LINE, PAGE_BYTES, map_in, prefetch};
use super::table::Table;
use super::tuples::Tuples;
use crate::batch::BATCH_ROWS;
use crate::batch::kernels::vectorized;
use crate::postgres::node::Ptr;
use crate::postgres::version;

// These are called for every page or tuple, inside one guard for them all.
unsafe extern "C-unwind" {
    fn ReleaseBuffer(buffer: Buffer);
    fn LockBuffer(buffer: Buffer, mode: c_int);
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
}

const LINE_POINTERS: usize = std::mem::offset_of!(PageHeaderData, pd_linp);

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
    buffers: Buffers,
    /// The only tuples that matter, and a position among them.
    only: Option<(Rc<Locations>, usize)>,
    /// The pages of the tuples last returned.
    pinned: Vec<Buffer>,
    /// The page after those, which is on its way into the processor's cache.
    ahead: Option<Buffer>,
}

impl PageReader {
    pub fn open(estate: Ptr<EState>, table: Table, extent: Extent, reach: Reach) -> Self {
        let only = extent.only.clone().map(|locations| (locations, 0));
        let snapshot = estate.es_snapshot;
        table.count(|counts| counts.numscans += 1);
        // SAFETY: an open heap table, and the query's snapshot and memory.
        unsafe {
            let previous = pg_sys::MemoryContextSwitchTo(estate.es_query_cxt);
            let mut buffers = Buffers::open(table, extent);
            pg_sys::MemoryContextSwitchTo(previous);
            let ahead = pg_guard_ffi_boundary(|| buffers.next());
            Self { table, snapshot, reach, buffers, only, pinned: Vec::new(), ahead }
        }
    }

    pub fn is_spent(&self) -> bool {
        self.ahead.is_none()
    }

    /// Replaces `tuples` with the visible ones of at most so many further pages, which stay pinned until the next
    /// call. It stops early at about a batch, and there may be none.
    pub fn read(&mut self, pages: usize, tuples: &mut Tuples) {
        tuples.start(self.table);
        self.release();
        // SAFETY: each buffer is pinned while its page is read. The closure owns nothing that an error would leak.
        unsafe {
            let pages = pages.min(version::spare_pins(&self.table.0) as usize / 2).max(1);
            pg_guard_ffi_boundary(|| {
                for _ in 0..pages {
                    let Some(buffer) = self.ahead.filter(|_| tuples.len() < BATCH_ROWS) else { break };
                    self.ahead = self.buffers.next();
                    self.collect(buffer, tuples);
                    match self.reach {
                        Reach::Tuples => self.pinned.push(buffer),
                        Reach::LinePointers => ReleaseBuffer(buffer),
                    }
                }
            });
        }
        super::mapping::count_pages(self.pinned.len());
        self.look_ahead(
            if self.reach == Reach::Tuples { self.pinned.len() } else { pages },
            &mut tuples.upcoming.pages,
        );
        self.table.count(|counts| counts.tuples_returned += tuples.len() as i64);
        self.buffers.report();
    }

    /// Touches the descriptors and starts of the next pages together, so that their cache misses overlap, and lists
    /// those that are worth fetching whole.
    fn look_ahead(&self, count: usize, whole: &mut Vec<*const u8>) {
        let mut lines = SmallVec::<[u16; 32]>::new();
        whole.clear();
        // SAFETY: a shared buffer can be read whatever it holds, and each address is kept within its page.
        unsafe {
            self.buffers.foresee(count, |buffer, line| {
                whole.push(page_of(buffer));
                lines.extend(line);
            });
            let bytes = if self.reach == Reach::Tuples && self.only.is_none() { PAGE_BYTES } else { 1 };
            whole.iter().for_each(|&page| map_in(page, bytes));
            for (&page, &line) in whole.iter().zip(&lines) {
                let place = (LINE_POINTERS + (usize::from(line) - 1) * size_of::<LinePointer>()) % PAGE_BYTES;
                let tuple = page.add(page.add(place).cast::<LinePointer>().read_volatile().offset() % PAGE_BYTES);
                map_in(tuple, 1);
                prefetch(tuple.wrapping_add(CACHE_LINE), 2);
            }
        }
        whole.reverse();
        if self.only.is_some() {
            whole.clear();
        }
    }

    /// # Safety
    /// The buffer is pinned, and the caller guards against errors.
    unsafe fn collect(&mut self, buffer: Buffer, tuples: &mut Tuples) {
        let (table, snapshot) = (self.table.0.raw(), self.snapshot);
        // SAFETY: visibility is judged under the page's lock. After that the pin keeps visible tuples in place.
        unsafe {
            let (page, next_page) = (page_of(buffer), page_of(self.ahead.unwrap_or(buffer)));
            if self.only.is_none() {
                prefetch(next_page, 6);
            }
            let header = page.cast::<PageHeaderData>();
            if (*header).pd_prune_xid != pg_sys::InvalidTransactionId {
                heap_page_prune_opt(table, buffer);
            }
            LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
            // A standby may see the flag before its snapshot sees the tuples.
            let all_visible =
                (*header).pd_flags & pg_sys::PD_ALL_VISIBLE as u16 != 0 && !(*snapshot).takenDuringRecovery;
            let serializable = CheckForSerializableConflictOutNeeded(table, snapshot);
            if !all_visible || serializable {
                let block = BufferGetBlockNumber(buffer);
                self.collect_where(page, next_page, tuples, |index, line| {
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
            } else if let Some((locations, position)) = &mut self.only {
                let block = BufferGetBlockNumber(buffer);
                locations.seek(position, block);
                collect_listed(page, locations.lines(*position, block), tuples);
            } else if self.reach == Reach::Tuples {
                self.collect_where(page, next_page, tuples, |_, _| true);
            } else {
                tuples.add_count(line_pointers(page).iter().map(|line| u32::from(line.is_normal())).sum::<u32>() as usize);
            }
            LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as c_int);
        }
    }

    /// The next page is requested a little with each tuple: asked for at once, much of it would be dropped.
    ///
    /// # Safety
    /// Both pages are pinned, and the first is locked.
    #[inline(always)]
    unsafe fn collect_where(
        &self,
        page: *const u8,
        next_page: *const u8,
        tuples: &mut Tuples,
        mut is_visible: impl FnMut(usize, LinePointer) -> bool,
    ) {
        // SAFETY: passed on to the caller.
        let lines = unsafe { line_pointers(page) };
        let (stride, room) = (PAGE_BYTES / lines.len().max(1), &mut *tuples);
        // SAFETY: that page is pinned too.
        unsafe { map_in(next_page, PAGE_BYTES) };
        // SAFETY: each is a tuple of the table on this page.
        vectorized(
            #[inline(always)]
            move || unsafe {
                room.extend(
                    lines.len(),
                    #[inline(always)]
                    move |index| {
                        let share = next_page.wrapping_add(index * stride);
                        prefetch(share, 1);
                        if stride > CACHE_LINE {
                            prefetch(share.wrapping_add(CACHE_LINE), 1);
                            prefetch(share.wrapping_add(stride.min(3 * CACHE_LINE) - 1), 1);
                        }
                        if stride > 3 * CACHE_LINE {
                            prefetch(share.wrapping_add(3 * CACHE_LINE), (stride / CACHE_LINE - 2).min(4));
                        }
                        let line = *lines.get_unchecked(index);
                        (line.is_normal() && is_visible(index, line)).then(|| line.tuple(page))
                    },
                )
            },
        );
        if self.reach == Reach::LinePointers {
            tuples.forget_all_but_count();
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
        self.pinned.extend(self.ahead);
        self.release();
        self.buffers.close();
    }
}

/// Adds the tuples whose chains start at some lines, in the order of the page.
///
/// # Safety
/// The page is pinned, locked and all visible, so that no chain has more than one version.
unsafe fn collect_listed(page: *const u8, starts: impl Iterator<Item = u16>, tuples: &mut Tuples) {
    // SAFETY: passed on to the caller.
    let lines = unsafe { line_pointers(page) };
    let version = |start: u16| {
        let index = usize::from(start) - 1;
        let index = lines.get(index)?.redirection().unwrap_or(index);
        lines.get(index)?.is_normal().then_some(index)
    };
    let mut listed: SmallVec<[usize; 16]> = starts.filter_map(version).collect();
    listed.sort_unstable();
    listed.dedup();
    // SAFETY: each is a tuple of the table on this page.
    unsafe { tuples.extend(listed.len(), |place| Some(lines[listed[place]].tuple(page))) }
}

/// PostgreSQL's `ItemIdData`: 15 bits of offset, 2 of state and 15 of length.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct LinePointer(u32);

impl LinePointer {
    #[inline(always)]
    fn is_normal(self) -> bool {
        self.0 >> 15 & 3 == pg_sys::LP_NORMAL
    }

    #[inline(always)]
    fn offset(self) -> usize {
        self.0 as usize & 0x7FFF
    }

    /// The index of the line that it leads to.
    fn redirection(self) -> Option<usize> {
        (self.0 >> 15 & 3 == pg_sys::LP_REDIRECT).then(|| self.offset() - 1)
    }

    #[inline(always)]
    fn length(self) -> u32 {
        self.0 >> 17
    }

    #[inline(always)]
    fn tuple(self, page: *const u8) -> *const HeapTupleHeaderData {
        page.wrapping_add(self.offset()).cast()
    }
}

/// # Safety
/// The page is pinned while the result is used.
#[inline]
unsafe fn line_pointers<'a>(page: *const u8) -> &'a [LinePointer] {
    // SAFETY: they lie between the header and `pd_lower`, which is zero on a page that was never initialized.
    unsafe {
        let bytes = usize::from((*page.cast::<PageHeaderData>()).pd_lower).saturating_sub(LINE_POINTERS);
        std::slice::from_raw_parts(page.add(LINE_POINTERS).cast(), bytes / size_of::<LinePointer>())
    }
}

/// # Safety
/// The buffer is valid.
#[inline]
unsafe fn page_of(buffer: Buffer) -> *const u8 {
    // SAFETY: shared buffers count up from 1, and local ones down from -1.
    unsafe {
        match buffer {
            1.. => pg_sys::BufferBlocks.add((buffer - 1) as usize * PAGE_BYTES).cast(),
            _ => (*pg_sys::LocalBufferBlockPointers.add((-buffer - 1) as usize)).cast(),
        }
    }
}

#[inline]
fn item_pointer(block: BlockNumber, index: usize) -> ItemPointerData {
    let ip_blkid = pg_sys::BlockIdData { bi_hi: (block >> 16) as u16, bi_lo: block as u16 };
    ItemPointerData { ip_blkid, ip_posid: index as u16 + 1 }
}

/// Whether the hint bits show a tuple that was committed before anything the snapshot doubts, and never deleted.
///
/// # Safety
/// The snapshot is valid, and the tuple's page is locked.
#[inline]
unsafe fn is_plainly_visible(tuple: &HeapTupleHeaderData, snapshot: Snapshot) -> bool {
    let has = |bits: u32| u32::from(tuple.t_infomask) & bits == bits;
    // SAFETY: passed on to the caller; a stored tuple uses this half of the union.
    let (snapshot, inserter) = unsafe { (&*snapshot, tuple.t_choice.t_heap.t_xmin) };
    let old = (inserter.into_inner().wrapping_sub(snapshot.xmin.into_inner()) as i32) < 0;
    snapshot.snapshot_type == SnapshotType::SNAPSHOT_MVCC
        && has(pg_sys::HEAP_XMIN_COMMITTED | pg_sys::HEAP_XMAX_INVALID)
        && (old || has(pg_sys::HEAP_XMIN_FROZEN))
}
