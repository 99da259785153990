//! Queries beside other sessions' writes and DDL.

use std::time::Duration;

use pg_test::Answer;
use pg_test::endurance::{assert_kept, ledger};

use crate::{JULY_LOANS, library};

#[test]
fn a_leaf_that_may_be_read_is_locked_from_the_start() {
    let mut database = library();
    let mut other = database.connect();
    other.run("set lock_timeout = '50ms'");
    database.run(&format!("prepare july as {JULY_LOANS}; execute july"));
    for start in [format!("declare c cursor for {JULY_LOANS}"), "execute july".into()] {
        database.run(&format!("begin; {start}"));
        for change in
            ["truncate loan_2", "drop table loan_2", "vacuum full loan_2", "alter table loan detach partition loan_2"]
        {
            assert_eq!(other.failure(change).sqlstate, "55P03", "{change}");
        }
        database.run("commit");
    }
}

#[test]
fn an_open_cursor_keeps_its_snapshot_through_writes_vacuum_and_attach() {
    let mut database = library();
    let query = "select l.id, l.fee from loan l join calendar using (day) where quarter = 3";
    database.run("alter table loan detach partition loan_other; alter table loan detach partition loan_8");
    let expected = database.answer(query).normalized(query);
    database.run(&format!("begin; declare c cursor for {query}"));
    let mut rows = database.rows("fetch 3 from c");

    let mut other = database.connect();
    other.run("update loan set fee = 99 where id % 2 = 0; delete from loan where id % 3 = 0");
    other.run("vacuum loan");
    other.run("alter table loan attach partition loan_8 for values from ('2024-08-01') to ('2024-09-01')");

    rows.extend(database.rows("fetch all from c"));
    assert_eq!(Answer::Rows(rows).normalized(query).difference_from(&expected), None);
}

#[test]
fn a_session_cannot_change_a_leaf_that_its_cursor_has_yet_to_read() {
    let mut database = library();
    let query = "select l.id from loan l join calendar using (day)";
    assert!(database.plan(query).contains("DynamicTableScan"));
    for change in [
        "truncate loan_12",
        "drop table loan_12",
        "alter table loan_12 set unlogged",
        "create index on loan_12 (id)",
        "do $$ begin truncate loan_12; end $$",
    ] {
        database.run(&format!("begin; declare c no scroll cursor for {query}; fetch c; savepoint before"));
        assert_eq!(database.failure(change).sqlstate, "55006", "{change}");
        database.run(&format!("rollback to before; truncate nothing; fetch c; close c; {change}; rollback"));
    }
    assert_eq!(database.take_notices(), [""; 0]);
}

#[test]
fn a_change_that_closes_the_last_cursor_leaves_no_leaf_in_use() {
    let mut database = library();
    let query = "select l.id from loan l join calendar using (day)";
    assert!(database.plan(query).contains("DynamicTableScan"));
    database.run(&format!(
        "create table note as select 1 as n;
         create function closing() returns int language plpgsql as $$ begin execute 'close c'; return 1; end $$;
         begin; declare c no scroll cursor for {query}; fetch c;
         alter table note alter n type bigint using closing(); truncate loan_12; commit"
    ));
    assert_eq!(database.take_notices(), [""; 0]);
}

/// True once a session of this database waits for a lock in so many words.
fn waits(words: &str) -> String {
    format!(
        "exists (select from pg_stat_activity
         where datname = current_database() and wait_event_type = 'Lock' and query like '%{words}%')"
    )
}

#[test]
fn a_pending_detach_hides_the_leaf_from_new_snapshots_only() {
    let mut database = library();
    database.run(&format!("drop table loan_other; prepare july as {JULY_LOANS}"));
    let (whole, mut detacher, mut later) = (database.value(JULY_LOANS), database.connect(), database.connect());
    later.run(&format!("set pg_cascades.force = on; prepare july as {JULY_LOANS}; execute july"));
    database.run("begin isolation level repeatable read; execute july");
    std::thread::scope(|scope| {
        scope.spawn(|| detacher.run("alter table loan detach partition loan_7 concurrently"));
        later.wait_until(&waits("detach"));
        for query in [JULY_LOANS, "execute july"] {
            assert_eq!(database.value(query), whole);
            assert_eq!(later.value(query), "0|\\N");
        }
        database.run("commit");
    });
    assert_eq!(database.value("execute july"), "0|\\N");
}

#[test]
fn a_leaf_is_detached_and_dropped_while_planning_waits() {
    let mut database = library();
    database.run("drop table loan_other");
    let query = "select count(*) from loan join calendar using (day)";
    let expected = database.value(&format!("{query} where month < 12"));
    let [mut reader, mut blocker, mut detacher, mut watcher] = [(); 4].map(|()| database.connect());
    // The detach waits for `database` alone, and the reader's snapshot is older than the detach.
    database.run("begin; lock table only loan in access share mode");
    reader.run("begin isolation level repeatable read; set pg_cascades.force = on; select 1");
    blocker.run("begin; lock table loan_1");
    std::thread::scope(|scope| {
        let detach = scope.spawn(|| detacher.run("alter table loan detach partition loan_12 concurrently"));
        watcher.wait_until(&waits("detach"));
        let count = scope.spawn(|| reader.value(query));
        watcher.wait_until(&waits("join calendar"));
        database.run("commit");
        detach.join().unwrap();
        database.run("drop table loan_12");
        blocker.run("commit");
        assert_eq!(count.join().unwrap(), expected);
    });
    assert_eq!(reader.take_notices(), [""; 0]);
}

#[test]
fn a_total_holds_while_rows_move_and_partitions_change() {
    assert_kept(&[ledger::run(4, Duration::from_millis(20), |rounds| rounds < 2)]);
}
