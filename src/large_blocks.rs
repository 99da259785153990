//! Takes large blocks straight from the kernel.
//!
//! An array that grows inside `malloc`'s heap leaves holes there, which the process keeps. A mapping of its own grows
//! in place, is given back whole, and may have huge pages: those spare a large hash table most of its page faults and
//! address translations. Whether it gets them is the system's setting.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

const LEAST_BYTES: usize = 256 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// An array that grows is half empty at first, and a huge page there would add too much to a smaller one.
const LEAST_GROWING_HUGE: usize = 4 * HUGE_PAGE;
const SMALL_PAGE: usize = 4096;

/// Leaves smaller blocks to the system's allocator.
pub struct Mapping;

fn is_mapped(size: usize, alignment: usize) -> bool {
    size >= LEAST_BYTES && alignment <= SMALL_PAGE
}

/// # Safety
/// `start` is what the kernel answered when asked for a mapping of `size` bytes.
unsafe fn finish(start: *mut libc::c_void, size: usize, least_huge: usize) -> *mut u8 {
    if start == libc::MAP_FAILED {
        return null_mut();
    }
    if size >= least_huge {
        // SAFETY: advice on a mapping of our own.
        unsafe { libc::madvise(start, size, libc::MADV_HUGEPAGE) };
    }
    start.cast()
}

// SAFETY: a block's layout tells where it came from, and a mapping is aligned to a page.
unsafe impl GlobalAlloc for Mapping {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract.
        unsafe {
            if is_mapped(layout.size(), layout.align()) { self.alloc_zeroed(layout) } else { System.alloc(layout) }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the caller's contract; a new mapping holds zeroes.
        unsafe {
            match is_mapped(layout.size(), layout.align()) {
                true => finish(libc::mmap(null_mut(), layout.size(), access, kind, -1, 0), layout.size(), HUGE_PAGE),
                false => System.alloc_zeroed(layout),
            }
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe {
            match is_mapped(layout.size(), layout.align()) {
                true => _ = libc::munmap(pointer.cast(), layout.size()),
                false => System.dealloc(pointer, layout),
            }
        }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract.
        unsafe {
            match [layout.size(), size].map(|size| is_mapped(size, layout.align())) {
                [false, false] => System.realloc(pointer, layout, size),
                [true, true] => finish(
                    libc::mremap(pointer.cast(), layout.size(), size, libc::MREMAP_MAYMOVE),
                    size,
                    LEAST_GROWING_HUGE,
                ),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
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

#[cfg(test)]
mod tests {
    #[test]
    fn an_array_keeps_its_items_as_it_grows_and_shrinks_across_the_threshold() {
        let mut items: Vec<u32> = Vec::new();
        (0..3 << 20).for_each(|item| items.push(item));
        for len in [1 << 20, 100_000, 1000] {
            items.truncate(len);
            items.shrink_to_fit();
            assert!(items.iter().copied().eq(0..len as u32));
        }
    }
}
