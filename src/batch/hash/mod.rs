//! Key codes, and the table that joins and aggregates look them up in.

pub mod code;
mod concurrent;
mod table;

pub use concurrent::Geometry;
pub use table::{ABSENT, Bounds, CodeTable, Finder, NO_BOUNDS, Room, bounds};
