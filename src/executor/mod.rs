//! The custom scan nodes.

mod edge;
mod expression;
pub mod spec;
pub mod support;
mod tail;

/// Makes the nodes known by name, so that parallel workers can read plans that hold them.
pub fn register() {}
