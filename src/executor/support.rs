//! What the planner may ask about the executor's abilities.

pub use super::aggregate::{AggregateSupport, aggregate};
pub use super::channel::filters;
pub use super::expression::{cannot_fail, has_kernels};
pub use super::window::{accumulates, ignores_frame};
