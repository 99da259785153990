//! Key codes, and the table that joins and aggregates look them up in.

pub mod code;
mod table;

pub use table::{ABSENT, Bounds, CodeTable, bounds};
