//! Small wrappers around PostgreSQL, and every difference between its major versions.

pub mod collation;
pub mod datum;
pub mod explain;
pub mod heap;
pub mod list;
pub mod node;
pub mod owned;
pub mod partition;
pub mod slot;
pub mod sort;
