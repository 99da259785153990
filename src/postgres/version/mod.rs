//! Every difference between PostgreSQL 15, 16, 17 and 18. No other module asks which version it is built for.
//!
//! Each item has the meaning that it has in the newest version, and the older ones are made to match it.

#![allow(unused_imports, unused_mut, unused_unsafe, unused_variables, reason = "each version needs only some")]

mod catalog;
mod executor;
mod explain;
#[cfg(not(feature = "pg18"))]
mod grouping;
mod locale;
mod plan;
mod query;
mod storage;

pub use self::catalog::*;
pub use self::executor::*;
pub use self::explain::*;
pub use self::locale::*;
pub use self::plan::*;
pub use self::query::*;
pub use self::storage::*;
