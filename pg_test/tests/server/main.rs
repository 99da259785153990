//! Server tests that need more than a file of queries: several sessions, notices, or a server of their own.

mod concurrency;
mod differential;
mod estimates;
mod explain;
mod faults;
mod hashing;
mod interruption;
mod invalidation;
mod isolation;
mod kernels;
mod large_queries;
mod loading;
mod manual;
#[cfg(target_os = "linux")]
mod memory;
mod neighbours;
mod scans;
#[cfg(target_os = "linux")]
mod scarcity;
mod settings;
mod shards;
mod standby;
mod tools;
mod versions;
mod ways_in;

use pg_test::{Database, Server};

/// Reads one of the thirteen partitions of `loan`, which only the join can tell.
const JULY_LOANS: &str = "select count(*), sum(fee) from loan join calendar using (day) where month = 7";

/// A database that holds `schemas/library.sql`, in a session where every supported query is planned here.
fn library() -> Database<'static> {
    library_on(Server::shared())
}

fn library_on(server: &Server) -> Database<'_> {
    let mut database = Database::on(server);
    database.load("library");
    database.run("set pg_cascades.force = on");
    database
}
