//! An error or a cancel in the middle of a query leaves nothing behind.

use std::time::Duration;

use pg_test::{MODES, Session};
use postgres::NoTls;

use crate::{JULY_LOANS, library};

/// Fails on a row in the middle of a page, with hash tables built and leaves open.
pub const FAILING: &str = "select member_id, sum(1 / (l.id - 3000)) from loan l join calendar using (day) group by 1";

/// Would run for hours.
const ENDLESS: &str = "select count(*) from loan a, loan b, loan c where a.days + b.days + c.days < 0";

/// TRUNCATE refuses a table that the session has open, and VACUUM FREEZE waits for other sessions' pins.
pub fn assert_nothing_is_held(session: &mut Session, other: &mut Session) {
    other.run("set statement_timeout = '10s'");
    other.run("vacuum (freeze, disable_page_skipping) loan");
    session.run("begin; truncate loan, calendar; rollback");
    assert_eq!(session.take_notices(), [""; 0]);
}

#[test]
fn an_error_leaves_no_pin_or_open_table() {
    let mut database = library();
    let mut other = database.connect();
    for mode in MODES {
        other.run("update loan set days = days where id = 3000");
        database.run(&mode.settings());
        assert_eq!(database.failure(FAILING).sqlstate, "22012");
        assert_nothing_is_held(&mut database, &mut other);
    }
}

#[test]
fn a_cancel_is_answered_and_leaves_nothing() {
    let mut database = library();
    let mut other = database.connect();
    for mode in MODES {
        database.run(&mode.settings());
        let token = database.client.cancel_token();
        let canceller = std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(300));
            token.cancel_query(NoTls).expect("send the cancel");
        });
        assert!(database.failure(ENDLESS).message.contains("user request"), "{mode:?}");
        canceller.join().unwrap();
        assert_nothing_is_held(&mut database, &mut other);
    }
}

#[test]
fn spilling_stops_at_temp_file_limit() {
    let mut database = library();
    database.run("set work_mem = '64kB'; set temp_file_limit = '16kB'");
    for mode in MODES {
        database.run(&mode.settings());
        let query = "select md5(l.id || m.name), count(*) from loan l, member m group by 1 having count(*) > 1";
        assert_eq!(database.failure(query).sqlstate, "53400", "{mode:?}");
    }
}

#[test]
fn the_planner_may_be_entered_again_by_a_function_that_it_folds() {
    let mut database = library();
    database.run(
        "create function busiest_day(month int) returns date immutable language plpgsql as $$ begin
           return (select day from loan join calendar c using (day) where c.month = 12 / $1
                   group by 1 order by count(*) desc, 1 limit 1);
         end $$",
    );
    let query =
        |month| format!("select l.id from loan l join book k on k.id = book_id where day = busiest_day({month})");
    assert_eq!(database.failure(&query(0)).sqlstate, "22012");
    database.assert_same(&query(3));
}

#[test]
fn a_bug_in_the_optimizer_falls_back_with_a_warning() {
    let mut database = library();
    let expected = database.value(JULY_LOANS);
    database.run("set pg_cascades.debug_plant_bug = on");
    assert_eq!(database.value(JULY_LOANS), expected);
    let notices = database.take_notices().concat();
    assert!(notices.starts_with("WARNING") && notices.contains("a planted bug"), "{notices}");
    database.run("reset pg_cascades.debug_plant_bug");
    assert!(database.plan(JULY_LOANS).is_ours());
}

#[test]
fn an_error_keeps_its_code_and_context_in_every_phase() {
    let mut database = library();
    for volatility in ["immutable", "stable", "volatile"] {
        database.run(&format!(
            "create or replace function refuse() returns date {volatility} language plpgsql as $$ begin
               raise 'refused' using errcode = 'ZQ001', table = 'loan';
             end $$"
        ));
        // A stable call prunes as the executor starts, which pg_cascades takes part in even while it is off.
        for enable in ["on", "off"] {
            database.run(&format!("set pg_cascades.enable = {enable}"));
            let query = "prepare refused as select count(*) from loan where day = refuse(); execute refused";
            let error = database.client.simple_query(query).unwrap_err();
            let error = error.as_db_error().unwrap();
            assert_eq!((error.code().code(), error.table()), ("ZQ001", Some("loan")), "{volatility}, {enable}");
            assert!(error.where_().is_some_and(|context| context.contains("refuse()")), "{volatility}, {enable}");
            database.run("deallocate all");
        }
    }
}

#[test]
fn endless_recursion_through_a_plan_ends_at_the_stack_limit() {
    let mut database = library();
    database.run(
        "create function deeper(int) returns bigint stable language plpgsql as $$ begin
           return (select sum(deeper(m.id)) from member m join branch b on b.id = m.branch_id where m.id <= $1);
         end $$",
    );
    for mode in &MODES[..3] {
        database.run(&mode.settings());
        assert_eq!(database.failure("select deeper(1)").sqlstate, "54001");
    }
}

#[test]
fn an_error_shows_no_backtrace_of_an_earlier_one() {
    let mut database = library();
    let alone = database.failure(FAILING).message;
    database.run(&format!("{}; set pg_cascades.on_fallback = error", MODES[2].settings()));
    database.failure("select from loan for update");
    assert_eq!(database.failure(FAILING).message, alone);
}
