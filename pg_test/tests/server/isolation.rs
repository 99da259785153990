//! What a scan sees of other transactions, at each isolation level.

use pg_test::{Database, MODES};

use crate::library;

/// Each reads the loans of 7 July in another way: by a join that prunes, by line pointers alone, by a run-time filter
/// that goes through an index, and by a sort.
const READS: [&str; 4] = [
    "select count(*), sum(fee) from loan join calendar using (day) where month = 7",
    "select count(*) from loan",
    "select count(*), sum(fee) from loan join (values (7), (9007)) wanted (id) using (id)",
    "select id, fee from loan order by fee desc nulls last, id limit 3",
];

const INSERT: &str = "insert into loan values (7, '2024-07-07', 1, 1, 1, 50)";

/// July's leaf is large enough for an index to be worth asking.
fn indexed_library() -> Database<'static> {
    let mut database = library();
    database.run(
        "insert into loan select i, '2024-07-07', 1, 1, 1, 1 from generate_series(9000, 21000) i;
         create index on loan_7 (id)",
    );
    database.run("vacuum analyze loan");
    database
}

#[test]
fn each_level_sees_what_it_sees_under_postgresql() {
    let mut database = indexed_library();
    let mut other = database.connect();
    for level in ["read committed", "repeatable read", "serializable"] {
        database.run(&format!("begin isolation level {level}"));
        let before = database.value(READS[0]);
        other.run(&format!("begin; {INSERT}; update loan set fee = fee + 60 where id = 9007"));
        assert_eq!(database.value(READS[0]), before, "{level}");
        other.run("commit");
        other.run("vacuum loan");
        assert_eq!(database.value(READS[0]) != before, level == "read committed", "{level}");
        database.run(
            "update loan set fee = 70 where id = 9008; savepoint undone; delete from loan where id > 9007;
             rollback to undone",
        );
        READS.into_iter().for_each(|read| database.assert_same(read));
        database.run("rollback");
    }
}

#[test]
fn serializable_transactions_cannot_both_miss_the_other_write() {
    let mut first = indexed_library();
    let mut second = first.connect();
    for (mode, read) in MODES.into_iter().flat_map(|mode| READS.map(|read| (mode, read))) {
        // A write must find the earlier read's lock, and a read must find the earlier write.
        for steps in [[read, INSERT], [INSERT, read]] {
            for session in [&mut *first, &mut second] {
                session.run(&format!("begin isolation level serializable; {}", mode.settings()));
                session.run("set pg_cascades.on_fallback = error; set enable_nestloop = off; select 1");
            }
            for step in steps {
                first.run(step);
                second.run(step);
            }
            first.run("commit");
            assert_eq!(second.failure("commit").sqlstate, "40001", "{mode:?}: {steps:?}");
        }
    }
}

/// A scan measures a table before it opens an index. Rows added from then on may lie beyond what it will read.
#[test]
fn a_serializable_scan_has_its_lock_once_it_has_measured_the_table() {
    let mut reader = indexed_library();
    let mut other = reader.connect();
    reader.run("set pg_cascades.batch = force; set pg_cascades.on_fallback = error; set enable_nestloop = off");
    reader.run(&format!("prepare read as {}; execute read", READS[2]));
    other.run("begin; reindex index loan_7_id_idx");
    reader.run("begin isolation level serializable; set local lock_timeout = 1; savepoint started");
    assert_eq!(reader.failure("execute read").sqlstate, "55P03");
    let locks = "select count(*) from pg_locks where mode = 'SIReadLock' and relation = 'loan_7'::regclass
                 and database = (select oid from pg_database where datname = current_database())";
    assert_eq!(other.value(locks), "1");
}

#[test]
fn a_leaf_that_a_join_ruled_out_is_guarded_by_the_other_table() {
    let mut first = library();
    let mut second = first.connect();
    // The first misses the loan that the second moves into July, and the second misses the first's new loan.
    first.run(&format!("begin isolation level serializable; {}", READS[0]));
    second.run("begin isolation level serializable; select count(*) from loan_7");
    second.run("update calendar set month = 7 where day = '2024-08-01'");
    first.run(INSERT);
    second.run("commit");
    assert_eq!(first.failure("commit").sqlstate, "40001");
}

#[test]
fn a_unique_index_says_nothing_of_rows_that_it_never_held() {
    let mut database = library();
    database.run("create table seat (number int, taken int); insert into seat values (1, 0), (1, 1)");
    let mut other = database.connect();
    database.run("begin isolation level repeatable read; select 1");
    other.run("update seat set number = 2 where taken = 1");
    other.run("create unique index on seat (number)");
    database.assert_same("select id from branch left join seat on number = id");
}
