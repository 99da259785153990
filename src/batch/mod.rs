//! Vectors, decimals, hash tables, filters and kernels. Nothing here calls PostgreSQL.

pub mod aggregate;
mod arena;
pub mod datum;
pub mod decimal;
mod dictionary;
pub mod hash;
pub mod host;
mod interner;
pub mod kernels;
pub mod key_filter;
pub mod sort;
mod store;
mod vector;
pub mod wire;

pub use arena::Arena;
pub use datum::Layout;
pub use dictionary::Dictionary;
pub use store::{Column, Store, concatenate};
pub use vector::{BATCH_ROWS, Batch, NO_ROW, Scale, Shared, Values, Vector, gather};

/// Makes room for `more` items. A failure is an ordinary error, where `Vec` would end the session.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        host::grow(|| items.try_reserve(more));
    }
}

/// How many items a long loop handles between two checks for a cancel.
const ITEMS_PER_CHECK: usize = 1 << 18;

/// `Vec::resize`, failing as [`reserve`] does.
#[inline]
pub fn resize<T: Clone>(items: &mut Vec<T>, len: usize, value: T) {
    reserve(items, len.saturating_sub(items.len()));
    if len > items.len() + ITEMS_PER_CHECK {
        fill_interruptibly(items, len, value);
    } else {
        items.resize(len, value);
    }
}

/// Fresh memory is slow to touch.
#[cold]
fn fill_interruptibly<T: Clone>(items: &mut Vec<T>, len: usize, value: T) {
    while items.len() < len {
        items.resize(len.min(items.len() + ITEMS_PER_CHECK), value.clone());
        host::check_interrupts();
    }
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
