//! The custom scan nodes.

pub mod spec;

/// Makes the nodes known by name, so that parallel workers can read plans that hold them.
pub fn register() {}
