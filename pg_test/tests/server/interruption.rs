//! A cancel, a time-out or the end of a process, in each phase of a query. The query itself sets it off at a given row.

use pg_test::MODES;

use crate::faults::assert_nothing_is_held;
use crate::{JULY_LOANS, library};

/// `strike` is true for every row but one. It is immutable, so planning calls it if its argument is a constant.
const PHASES: [(&str, &str); 5] = [
    ("planning", "select count(*) from loan join calendar using (day) where strike(5000)"),
    ("building", "select count(*) from loan a, loan b where a.id = b.id and strike(a.id) and strike(b.id)"),
    ("probing", "select count(*) from loan l join book k on k.id = book_id where strike(greatest(l.id, k.id::int))"),
    ("grouping", "select sum(strike(l.id)::int) from loan l join calendar using (day) group by md5(l.id::text)"),
    ("sorting", "select id from loan where strike(id) order by md5(id::text) offset 5000"),
];

/// Runs each phase in each mode with little memory, so that it spills. `action` may name the `leader`.
fn assert_survived(action: &str, statement_timeout: &str, sqlstate: &str) {
    let mut database = library();
    database.run(&format!(
        "create function strike(id int) returns bool immutable parallel safe language plpgsql as $$
         declare leader int := current_setting('test.leader');
         begin if id = 5000 then perform {action}; perform pg_sleep(50); end if; return true; end $$"
    ));
    let (expected, mut other) = (database.value(JULY_LOANS), database.connect());
    for (mode, (phase, query)) in [0, 2, 3, 5].into_iter().flat_map(|mode| PHASES.map(|phase| (MODES[mode], phase))) {
        let leader = database.process_id();
        database.run(&format!(
            "{}; set test.leader = {leader}; set work_mem = '64kB'; set parallel_leader_participation = off;
             set pg_cascades.on_fallback = error",
            mode.settings()
        ));
        let failure = database.failure(&format!("set local statement_timeout = '{statement_timeout}'; {query}"));
        // The connection may close before the client has read why.
        assert!(failure.sqlstate == sqlstate || database.client.is_closed(), "{phase}, {mode:?}: {}", failure.message);
        if database.try_rows("select").is_err() {
            assert_eq!(sqlstate, "57P01");
            database.reconnect();
        }
        // `other` would be gone if the server had restarted.
        other.wait_until(&format!("not exists (select from pg_ls_tmpdir() where name like 'pgsql_tmp{leader}.%')"));
        assert_eq!(database.value(JULY_LOANS), expected);
    }
    assert_nothing_is_held(&mut database, &mut other);
}

#[test]
fn a_cancel() {
    assert_survived("pg_cancel_backend(leader)", "40s", "57014");
}

#[test]
fn a_statement_timeout() {
    assert_survived("null", "150ms", "57014");
}

#[test]
fn the_end_of_the_session() {
    assert_survived("pg_terminate_backend(leader)", "40s", "57P01");
}

#[test]
fn the_end_of_whichever_process_has_the_row() {
    assert_survived("pg_terminate_backend(pg_backend_pid())", "40s", "57P01");
}
