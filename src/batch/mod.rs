//! Vectors, decimals, hash tables, filters and kernels. Nothing here calls PostgreSQL.

mod arena;
pub mod datum;
pub mod decimal;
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
    assert!(items.try_reserve(more).is_ok(), "out of memory");
}
