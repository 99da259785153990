//! Vectors, decimals, hash tables, filters and kernels. Nothing here calls PostgreSQL.

pub mod aggregate;
mod arena;
pub mod datum;
pub mod decimal;
pub mod hash;
pub mod key_filter;
pub mod kernels;
pub mod sort;
mod store;
mod vector;
pub mod wire;

pub use arena::Arena;
pub use datum::Layout;
pub use store::{Column, Store, concatenate};
pub use vector::{BATCH_ROWS, Batch, NO_ROW, Scale, Shared, Values, Vector};

/// Makes room for `more` items. A failure is a panic, and so an ordinary error, where `Vec` would abort the server.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        assert!(items.try_reserve(more).is_ok(), "out of memory");
        prefer_huge_pages(items.as_ptr() as usize, items.capacity() * size_of::<T>());
    }
}

/// A large array is filled in less than half the time if the kernel backs it with huge pages.
fn prefer_huge_pages(_address: usize, _bytes: usize) {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    if _bytes >= 4 << 20 {
        const PAGE: usize = 4096;
        const MADV_HUGEPAGE: i32 = 14;
        unsafe extern "C" {
            fn madvise(address: usize, length: usize, advice: i32) -> i32;
        }
        // SAFETY: advice, which changes no contents. It covers whole pages, so as not to split the mapping.
        unsafe { madvise(_address - _address % PAGE, _bytes + _address % PAGE, MADV_HUGEPAGE) };
    }
}

/// `Vec::resize`, failing as [`reserve`] does.
#[inline]
pub fn resize<T: Clone>(items: &mut Vec<T>, len: usize, value: T) {
    reserve(items, len.saturating_sub(items.len()));
    items.resize(len, value);
}

/// Starts to bring the memory at `address` into the cache.
#[inline]
pub fn prefetch<T>(_address: *const T) {
    // SAFETY: a hint, which is harmless at any address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
}
