//! A Cascades optimizer and batch executor for PostgreSQL. `docs/architecture.md` follows a query through it.

mod allocator;
mod batch;
mod bind;
mod emit;
mod executor;
#[cfg(target_os = "linux")]
mod large_blocks;
mod optimizer;
mod planner;
mod postgres;
mod tools;

use pgrx::pg_guard;

pgrx::pg_module_magic!();

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    planner::install();
    executor::register();
    postgres::error::install();
    postgres::host::install();
    postgres::utility::install();
    postgres::heap::hints::install();
    postgres::counters::install();
}
