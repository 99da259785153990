//! A cached plan notices every change to what it was built on.

use pg_test::Database;

use crate::{JULY_LOANS, library};

/// Caches a plan of `query`, makes each change in another session, and requires the new answer from it.
#[track_caller]
fn assert_follows(database: &mut Database, query: &str, changes: &[&str]) {
    database.run(&format!("prepare cached as {query}"));
    let mut other = database.connect();
    let mut previous = database.answer("execute cached").normalized(query);
    for change in changes {
        assert!(database.plan("execute cached").is_ours());
        other.run(change);
        let expected = other.reference_answer(query).unwrap();
        assert!(expected.difference_from(&previous).is_some(), "the answer does not depend on: {change}");
        assert_eq!(database.answer("execute cached").normalized(query).difference_from(&expected), None, "{change}");
        previous = expected;
    }
}

#[test]
fn partitions_come_and_go() {
    let changes = [
        "alter table loan detach partition loan_7",
        "alter table loan attach partition loan_7 for values from ('2024-07-01') to ('2024-08-01')",
        "truncate loan_7",
        "drop table loan_7; insert into loan values (0, '2024-07-07', 1, 1, 1, 1)",
    ];
    assert_follows(&mut library(), JULY_LOANS, &changes);
}

#[test]
fn partitions_come_and_go_on_a_lower_level() {
    let mut database = library();
    database.run(
        "drop table loan_7;
         create table loan_7 partition of loan for values from ('2024-07-01') to ('2024-08-01') partition by list (days)",
    );
    let changes = [
        "create table short partition of loan_7 for values in (1); insert into loan values (0, '2024-07-07', 1, 1, 1, 1)",
        "create table long (like loan); insert into long values (0, '2024-07-07', 1, 1, 2, 1);
         alter table loan_7 attach partition long for values in (2)",
        "alter table loan_7 detach partition short",
    ];
    assert_follows(&mut database, JULY_LOANS, &changes);
}

#[test]
fn a_view_or_a_folded_function_is_replaced() {
    let mut database = library();
    let function = |month| format!("create or replace function chosen() returns int immutable return {month}");
    let view = |test| format!("create or replace view season as select day from calendar where month {test} chosen()");
    database.run(&format!("{}; {}", function(3), view("=")));
    assert_follows(&mut database, "select sum(id) from loan join season using (day)", &[&function(4), &view("<")]);
}

#[test]
fn the_key_that_made_a_join_needless_is_dropped() {
    let query = "select count(*) from loan left join calendar using (day)";
    let change = "alter table calendar drop constraint calendar_pkey; insert into calendar table calendar";
    assert_follows(&mut library(), query, &[change]);
}

#[test]
fn a_column_becomes_nullable() {
    let query = "select count(city), count(*) filter (where city is null) from branch where city is null or id = 1";
    let change = "alter table branch alter city drop not null; insert into branch (id) values (99)";
    assert_follows(&mut library(), query, &[change]);
}

#[test]
fn a_child_table_appears() {
    let change = "create table annex () inherits (branch); insert into annex (id, city) values (1, 'new')";
    assert_follows(&mut library(), "select count(*) from member m join branch b on b.id = m.branch_id", &[change]);
}

#[test]
fn the_index_of_a_leaf_is_dropped() {
    let mut database = library();
    database.run("create index july_id on loan_7 (id); set enable_seqscan = off");
    database.run("prepare cached as select day from loan where id = 26 and day between '2024-07-01' and '2024-07-31'");
    assert!(database.plan("execute cached").contains("july_id"));
    database.connect().run("drop index july_id");
    assert_eq!(database.value("execute cached"), "2024-07-01");
}

#[test]
fn the_role_changes_under_row_security() {
    let mut database = library();
    database.run(
        "alter table loan enable row level security; create policy short on loan using (days < 10);
         grant select on loan, calendar to pg_monitor",
    );
    database.run(&format!("prepare cached as {JULY_LOANS}"));
    let short = database.value(&format!("{JULY_LOANS} and days < 10"));
    assert_ne!(database.value("execute cached"), short);
    database.run("set role pg_monitor");
    assert_eq!(database.value("execute cached"), short);
    database.connect().run("revoke select on calendar from pg_monitor");
    assert_eq!(database.failure("execute cached").sqlstate, "42501");
}
