//! Small wrappers around PostgreSQL, and every difference between its major versions.

pub mod explain;
pub mod heap;
pub mod list;
pub mod node;
pub mod owned;
pub mod partition;
