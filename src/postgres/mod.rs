//! Small wrappers around PostgreSQL. `version` holds every difference between its major versions.

pub mod aggregate;
pub mod collation;
pub mod datum;
pub mod error;
pub mod explain;
pub mod expr;
mod fields;
pub mod fmgr;
pub mod heap;
pub mod hooks;
pub mod list;
pub mod lookup;
pub mod node;
pub mod owned;
pub mod parallel;
pub mod partition;
pub mod planning;
pub mod relation;
pub mod session;
pub mod slot;
pub mod sort;
pub mod temp_file;
pub mod version;
