//! Tables that another planner must have, or would do better with.

use pgrx::pg_sys::Oid;

use super::fallback::Fallback;
use super::{installation, settings};
use crate::bind::Database;
use crate::postgres::{rivals, session};

/// `database` holds the tables that the statement reads, and `target` is the one that it inserts into.
pub fn check(database: &Database, target: Option<Oid>) -> Result<(), Fallback> {
    let (tables, installed) = (database.tables.borrow(), installation::current());
    let all = || tables.iter().map(|table| table.entry.relid).chain(target);
    if installed.has_citus && all().any(rivals::is_planned_by_citus) {
        return Err(Fallback::CitusTable);
    }
    if installed.has_timescaledb && all().any(rivals::is_planned_by_timescaledb) {
        return Err(Fallback::TimescaleTable);
    }
    let sharded = || tables.iter().filter(|table| table.has_shards()).count();
    if session::joins_partitionwise() && !settings::is_forced() && sharded() > 1 {
        return Err(Fallback::JoinOfShards);
    }
    Ok(())
}
