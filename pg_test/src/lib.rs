//! Holds pg_cascades against PostgreSQL's own planner on a real server. `docs/testing.md` describes the parts.

mod answer;
pub mod case_file;
mod database;
pub mod endurance;
pub mod fuzz;
mod installation;
mod plan;
mod server;

pub use answer::{Answer, Failure};
pub use database::{Database, MODES, Mode, Session};
pub use plan::Plan;
pub use server::Server;

use std::path::PathBuf;

/// The `pg_test` folder.
pub fn package_root() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into()).into()
}

fn schema_path(name: &str) -> PathBuf {
    package_root().join("schemas").join(name).with_extension("sql")
}
