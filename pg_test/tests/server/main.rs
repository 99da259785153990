//! Server tests that need more than a file of queries: several sessions, notices, or a server of their own.

mod concurrency;
mod differential;
mod explain;
mod faults;
mod hashing;
mod invalidation;
mod kernels;
mod large_queries;
mod loading;
mod manual;
mod neighbours;
mod scans;
mod settings;
mod shards;
mod tools;
mod ways_in;

use pg_test::Database;

/// Reads one of the thirteen partitions of `loan`, which only the join can tell.
const JULY_LOANS: &str = "select count(*), sum(fee) from loan join calendar using (day) where month = 7";

/// A database that holds `schemas/library.sql`, in a session where every supported query is planned here.
fn library() -> Database<'static> {
    let mut database = Database::create();
    database.load("library");
    database.run("set pg_cascades.force = on");
    database
}
