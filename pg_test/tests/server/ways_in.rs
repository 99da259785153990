//! Every way in which a query reaches the planner.

use std::io::Read;

use pg_test::{Database, MODES};

use crate::library;

const REPORT: &str = "select l.id, l.fee from loan l join calendar c using (day) where holiday = 'spring'";

/// A session in which a fallback is an error.
fn strict_library() -> Database<'static> {
    let mut database = library();
    database.run("set pg_cascades.on_fallback = error");
    database
}

#[test]
fn prepared_statements_with_custom_and_generic_plans() {
    let mut database = strict_library();
    database.run(
        "prepare report (int, date) as
         select count(*), sum(fee) from loan l join calendar c using (day) where quarter = $1 and l.day >= $2",
    );
    for plans in ["custom", "generic"] {
        database.assert_script_same(&format!(
            "set plan_cache_mode = force_{plans}_plan;
             execute report (1, '2024-02-10'); execute report (3, '2024-01-01'); execute report (null, null)"
        ));
        database.run("set max_parallel_workers_per_gather = 0");
        assert_eq!(database.partitions_read("loan", "execute report (1, '2024-02-10')"), Ok(2));
    }
}

#[test]
fn the_extended_protocol_with_a_suspended_portal() {
    let mut database = strict_library();
    let expected = database.rows("select id from loan where extract(month from day) = 5 order by id");
    for mode in MODES {
        database.run(&mode.settings());
        let mut transaction = database.client.transaction().unwrap();
        let query = "select id from loan join calendar using (day) where month = $1 order by id";
        let portal = transaction.bind(query, &[&5]).unwrap();
        let mut rows = transaction.query_portal(&portal, 7).unwrap();
        rows.extend(transaction.query_portal(&portal, 0).unwrap());
        assert_eq!(rows.iter().map(|row| row.get::<_, i32>(0).to_string()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn cursors_scroll_and_outlive_their_transaction() {
    let mut database = strict_library();
    database.assert_script_same(&format!(
        "begin; declare c scroll cursor for {REPORT} order by id;
         fetch 5 from c; fetch backward 3 from c; fetch last from c; fetch absolute 2 from c; commit"
    ));
    database.assert_script_same(&format!(
        "begin; declare c scroll cursor for {REPORT}; move all in c; fetch backward all from c; commit"
    ));
    database.assert_script_same(&format!(
        "begin; declare c cursor with hold for {REPORT} order by id; fetch 2 from c; commit; fetch all from c; close c"
    ));
}

#[test]
fn a_plain_cursor_can_go_back_and_name_its_row() {
    let mut database = library();
    database.assert_script_same(&format!(
        "begin; declare c cursor for {REPORT} order by l.fee, l.id; move 9 in c; fetch backward 3 from c; commit"
    ));
    database
        .assert_script_same("begin; declare c cursor for table member; move all in c; fetch backward 3 from c; commit");
    database.assert_script_same(
        "begin; declare c cursor for select id from loan where id = 77; fetch c;
         update loan set days = 0 where current of c returning id; rollback",
    );
}

#[test]
fn a_cursor_can_name_its_row_whatever_other_tables_it_consults() {
    let mut database = library();
    for query in [
        "select id from loan where id = 77 + (select count(*) from calendar where month < 0)",
        "select id, (select count(*) from member m where m.id = member_id) from loan where id + 0 = 77",
        "select id from loan where id + 0 = 77 union all select id from member where id + 0 < 0",
        "with l as (select id from loan where id + 0 = 77) select * from l where id not in (select -id from member)",
    ] {
        database.assert_script_same(&format!(
            "begin; declare c cursor for {query}; fetch c;
             update loan set days = 0 where current of c returning id; rollback"
        ));
    }
}

#[test]
fn a_portal_that_has_read_ahead_refuses_to_name_its_row() {
    let mut database = library();
    database.run("set pg_cascades.force = on; set pg_cascades.batch = force");
    let mut transaction = database.client.transaction().unwrap();
    let portal = transaction.bind("select id + 1 from member", &[]).unwrap();
    transaction.query_portal(&portal, 1).unwrap();
    let name: String = transaction.query_one("select name from pg_cursors where name <> ''", &[]).unwrap().get(0);
    let error = transaction.batch_execute(&format!("delete from member where current of {name}")).unwrap_err();
    assert_eq!(error.code().map(|code| code.code()), Some("24000"));
}

#[test]
fn plpgsql_variables_and_loops() {
    let mut database = library();
    database.run(
        "create function busiest(last int) returns table (month int, member int) language plpgsql as $$
         declare row record;
         begin
           for row in select distinct c.month from calendar c where c.month <= last loop
             month := row.month;
             select member_id into member from loan join calendar c using (day)
             where c.month = row.month group by 1 order by count(*) desc, 1 limit 1;
             return next;
           end loop;
         end $$",
    );
    database.assert_same("select * from busiest(12)");
}

#[test]
fn copy_of_a_query() {
    let mut database = strict_library();
    let copy = |database: &mut Database| {
        let mut text = String::new();
        let mut reader = database.client.copy_out(&format!("copy ({REPORT} order by id) to stdout")).unwrap();
        reader.read_to_string(&mut text).unwrap();
        text
    };
    let ours = copy(&mut database);
    database.run("set pg_cascades.enable = off");
    assert!(!ours.is_empty());
    assert_eq!(ours, copy(&mut database));
}

#[test]
fn statements_that_store_a_result() {
    let mut database = strict_library();
    database.assert_script_same(&format!("create table kept as {REPORT}; table kept; drop table kept"));
    database.assert_script_same(&format!(
        "create materialized view kept as {REPORT} with no data; refresh materialized view kept;
         table kept; drop materialized view kept"
    ));
}

#[test]
fn insert_from_a_query() {
    let mut database = strict_library();
    database.run("create table kept (number serial, gone int, id bigint, fee numeric(5, 1), note text default 'new')");
    database.run("alter table kept drop column gone");
    database.assert_script_same(&format!(
        "truncate kept restart identity; insert into kept (id, fee) {REPORT} order by id; table kept"
    ));
    // The scan must not see the rows that its own statement adds.
    database.assert_script_same(
        "begin; insert into loan select l.* from loan l join calendar using (day) where month < 4;
         select count(*) from loan; rollback",
    );
}

#[test]
fn other_writes_are_left_to_postgresql() {
    let mut database = library();
    for statement in [
        "update loan l set fee = 0 from calendar c where c.day = l.day and month = 1",
        "delete from loan l using calendar c where c.day = l.day and month = 1",
        "merge into nothing n using branch b on b.id = n.id when not matched then insert values (b.id)",
    ] {
        assert!(!database.plan(statement).is_ours(), "{statement}");
    }
}

#[test]
fn the_action_of_a_rule() {
    let mut database = library();
    database.run("create rule show as on update to branch do also values (old.city), (new.city)");
    database.assert_script_same("begin; update branch set city = 'moved' where id = 1; rollback");
}

#[test]
fn a_rule_needs_the_privileges_of_the_statement_that_fires_it() {
    let mut database = strict_library();
    database.run(
        "create view door as select 1 as id, 2 as other;
         create rule show as on insert to door do instead select city from branch;
         create table hatch (id int, other int);
         create rule copy as on insert to hatch do instead insert into nothing select id from branch;
         grant insert (other) on door, hatch to pg_monitor; set role pg_monitor",
    );
    for target in ["door", "hatch"] {
        assert_eq!(database.failure(&format!("insert into {target} (id) values (1)")).sqlstate, "42501", "{target}");
        assert!(database.plan(&format!("insert into {target} (other) values (1)")).is_ours(), "{target}");
    }
}
