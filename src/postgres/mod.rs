//! Small wrappers around PostgreSQL, and every difference between its major versions.

pub mod list;
pub mod node;
