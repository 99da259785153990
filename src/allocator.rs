//! Keeps freed blocks for reuse. Batches allocate and free the same few sizes all the time, and `malloc` is slow at
//! sizes of some kilobytes and gives such memory back to the system in between.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

/// Blocks are rounded up to a power of two within these bounds.
const SMALLEST: usize = 16;
const LARGEST: usize = 16 << 10;
const CLASSES: usize = LARGEST.ilog2() as usize + 1;
const ALIGNMENT: usize = 16;
/// Of each size, no more than this is kept.
const KEPT_BYTES: usize = 512 << 10;

/// A list of free blocks, each of which starts with the address of the next.
struct FreeList {
    first: Cell<*mut u8>,
    bytes: Cell<usize>,
}

thread_local! {
    static FREE: [FreeList; CLASSES] =
        const { [const { FreeList { first: Cell::new(null_mut()), bytes: Cell::new(0) } }; CLASSES] };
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
            let Some(block) = rounded(layout) else { return System.alloc(layout) };
            with_list(block, |list| {
                let first = list.first.get();
                if first.is_null() {
                    return System.alloc(block);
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
                return System.alloc_zeroed(layout);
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
                (None, None) => System.realloc(pointer, layout, size),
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
