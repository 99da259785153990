//! Queries beside other sessions' writes and DDL.

use std::sync::atomic::{AtomicBool, Ordering};

use pg_test::{Answer, MODES};

use crate::{JULY_LOANS, library};

#[test]
fn a_leaf_that_may_be_read_is_locked_from_the_start() {
    let mut database = library();
    let mut other = database.connect();
    other.run("set lock_timeout = '50ms'");
    database.run(&format!("prepare july as {JULY_LOANS}; execute july"));
    for start in [format!("declare c cursor for {JULY_LOANS}"), "execute july".into()] {
        database.run(&format!("begin; {start}"));
        assert_eq!(other.failure("truncate loan_2").sqlstate, "55P03");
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
fn serializable_transactions_cannot_both_miss_the_other_write() {
    let mut database = library();
    let mut other = database.connect();
    let read = format!("begin isolation level serializable; set pg_cascades.force = on; {JULY_LOANS}");
    let write = "insert into loan values (0, '2024-07-07', 1, 1, 1, 1)";
    database.run(&read);
    other.run(&read);
    database.run(write);
    other.run(write);
    database.run("commit");
    assert_eq!(other.failure("commit").sqlstate, "40001");
}

#[test]
fn a_total_holds_while_rows_move_and_partitions_change() {
    const CHANGES: [&str; 6] = [
        "update loan set day = make_date(2024, 1 + (id + extract(month from day)::int) % 11, 9) where id % 20 = 0",
        "alter table loan attach partition loan_spare for values from ('2023-01-01') to ('2024-01-01')",
        "create index concurrently spare_index on loan_3 (day)",
        "vacuum loan",
        "drop index concurrently spare_index",
        "alter table loan detach partition loan_spare concurrently",
    ];
    let mut database = library();
    // A concurrent detach is refused while there is a default partition.
    database.run("drop table loan_other; create table loan_spare (like loan)");
    let query = "select count(*), sum(fee) from loan join calendar using (day)";
    let total = database.value(query);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for mode in [MODES[0], MODES[5]] {
            let (mut reader, total, is_done) = (database.connect(), &total, &is_done);
            reader.run(&format!("{}; prepare total as {query}", mode.settings()));
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    assert_eq!(&reader.value(query), total, "{mode:?}");
                    assert_eq!(&reader.value("execute total"), total, "{mode:?}");
                }
            });
        }
        let outcome = CHANGES.repeat(3).into_iter().try_for_each(|change| database.try_rows(change).map(drop));
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(outcome, Ok(()));
    });
}
