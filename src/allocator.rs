//! Keeps freed blocks for reuse. Batches allocate and free the same few sizes all the time, and `malloc` is slow at
//! sizes of some kilobytes and gives such memory back to the system in between.
//!
//! It also keeps a failed allocation from aborting the process, which would restart the server. One that is sized by
//! data may fail, and becomes an error. Any other falls back on a spare block, which lasts until such an error comes.

#[cfg(not(target_os = "linux"))]
use std::alloc::System;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::OnceLock;

#[cfg(target_os = "linux")]
use crate::large_blocks::Mapping as System;

/// Blocks are rounded up to a power of two within these bounds.
const SMALLEST: usize = 16;
const LARGEST: usize = 16 << 10;
const CLASSES: usize = LARGEST.ilog2() as usize + 1;
const ALIGNMENT: usize = 16;
/// Of each size, no more than this is kept.
const KEPT_BYTES: usize = 512 << 10;
/// The largest that can be had is taken, and never touched. The last still holds a block of a memory context.
const SPARE_LAYOUTS: [Layout; 3] =
    [Layout::new::<[u8; 4 << 20]>(), Layout::new::<[u8; 2 << 20]>(), Layout::new::<[u8; 5 << 18]>()];

/// A list of free blocks, each of which starts with the address of the next.
struct FreeList {
    first: Cell<*mut u8>,
    bytes: Cell<usize>,
}

thread_local! {
    static FREE: [FreeList; CLASSES] =
        const { [const { FreeList { first: Cell::new(null_mut()), bytes: Cell::new(0) } }; CLASSES] };
    static SPARE: Cell<Option<(*mut u8, Layout)>> = const { Cell::new(None) };
    static MAY_FAIL: Cell<bool> = const { Cell::new(false) };
}

static LAST_RESORT: OnceLock<fn() -> !> = OnceLock::new();

/// Says what to do when even the spare block is not enough. It must not unwind.
pub fn set_last_resort(give_up: fn() -> !) {
    LAST_RESORT.get_or_init(|| give_up);
}

/// Runs `work`, which copes with a failed allocation and does not panic.
pub fn fallibly<T>(work: impl FnOnce() -> T) -> T {
    MAY_FAIL.set(true);
    let result = work();
    MAY_FAIL.set(false);
    result
}

/// Takes the spare block if it is not held already. False means that memory is short.
#[inline]
pub fn hold_spare() -> bool {
    if SPARE.get().is_none() {
        // SAFETY: no layout is empty.
        let take = |layout| (unsafe { System.alloc(layout) }, layout);
        SPARE.set(SPARE_LAYOUTS.into_iter().map(take).find(|(block, _)| !block.is_null()));
    }
    SPARE.get().is_some()
}

/// Leaves its memory to whoever asks next, PostgreSQL included.
pub fn release_spare() {
    if let Some((block, layout)) = SPARE.take() {
        // SAFETY: `hold_spare` allocated it.
        unsafe { System.dealloc(block, layout) };
    }
}

/// Makes a request to the system, which changes nothing if it fails.
#[inline(never)]
fn ask(request: impl Fn() -> *mut u8) -> *mut u8 {
    if MAY_FAIL.get() {
        return if hold_spare() { request() } else { null_mut() };
    }
    let mut block = request();
    if block.is_null() {
        release_spare();
        block = request();
    }
    match LAST_RESORT.get() {
        Some(give_up) if block.is_null() => give_up(),
        _ => block,
    }
}

struct Recycling;

#[global_allocator]
static ALLOCATOR: Recycling = Recycling;

/// What the system is asked for, if blocks of this layout are recycled.
#[inline]
fn rounded(layout: Layout) -> Option<Layout> {
    let is_recycled = layout.size() <= LARGEST && layout.align() <= ALIGNMENT;
    is_recycled.then(|| Layout::from_size_align(layout.size().max(SMALLEST).next_power_of_two(), ALIGNMENT).ok())?
}

#[inline]
fn with_list<R>(block: Layout, work: impl FnOnce(&FreeList) -> R) -> R {
    FREE.with(|lists| work(&lists[block.size().ilog2() as usize]))
}

// SAFETY: a block is in one list or with one owner, and always came from the system with its rounded layout.
unsafe impl GlobalAlloc for Recycling {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract; a listed block starts with an aligned address.
        unsafe {
            let Some(block) = rounded(layout) else { return ask(|| System.alloc(layout)) };
            with_list(block, |list| {
                let first = list.first.get();
                if first.is_null() {
                    return ask(|| System.alloc(block));
                }
                list.first.set(first.cast::<*mut u8>().read());
                list.bytes.set(list.bytes.get() - block.size());
                first
            })
        }
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract; every recycled block has room for an address.
        unsafe {
            let Some(block) = rounded(layout) else { return System.dealloc(pointer, layout) };
            with_list(block, |list| {
                if list.bytes.get() >= KEPT_BYTES {
                    return System.dealloc(pointer, block);
                }
                pointer.cast::<*mut u8>().write(list.first.replace(pointer));
                list.bytes.set(list.bytes.get() + block.size());
            });
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract, and a block of at least that size.
        unsafe {
            if rounded(layout).is_none() {
                return ask(|| System.alloc_zeroed(layout));
            }
            let pointer = self.alloc(layout);
            if !pointer.is_null() {
                pointer.write_bytes(0, layout.size());
            }
            pointer
        }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract; a block that keeps its rounded layout already has the room.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            match (rounded(layout), rounded(wanted)) {
                (None, None) => ask(|| System.realloc(pointer, layout, size)),
                (old, new) if old == new => pointer,
                _ => {
                    let moved = self.alloc(wanted);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(pointer, size.min(layout.size()));
                        self.dealloc(pointer, layout);
                    }
                    moved
                }
            }
        }
    }
}
