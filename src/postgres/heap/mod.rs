//! Reads heap tables a few pages at a time, and their tuples a column at a time.

mod pages;
mod table;
mod tuples;

pub use self::pages::{BlockCursor, PageReader, Reach};
pub use self::table::Table;
pub use self::tuples::Tuples;
