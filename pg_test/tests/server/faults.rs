//! An error or a cancel in the middle of a query leaves nothing behind.

use std::time::{Duration, Instant};

use pg_test::{MODES, Session};
use postgres::NoTls;

use crate::library;

/// Fails on a row in the middle of a page, with hash tables built and leaves open.
const FAILING: &str = "select member_id, sum(1 / (l.id - 3000)) from loan l join calendar using (day) group by 1";

/// Would run for hours.
const ENDLESS: &str = "select count(*) from loan a, loan b, loan c where a.days + b.days + c.days < 0";

/// TRUNCATE refuses a table that the session has open, and VACUUM FREEZE waits for other sessions' pins.
fn assert_nothing_is_held(session: &mut Session, other: &mut Session) {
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
            Instant::now()
        });
        assert_eq!(database.failure(ENDLESS).sqlstate, "57014");
        let delay = canceller.join().unwrap().elapsed();
        assert!(delay < Duration::from_secs(3), "{mode:?} took {delay:?}");
        assert_nothing_is_held(&mut database, &mut other);
    }
}

/// Resident private memory counts Rust's allocations too, which PostgreSQL's own accounts miss.
#[cfg(target_os = "linux")]
#[test]
fn errors_caught_in_a_loop_leave_no_memory() {
    let mut database = library();
    let resident_kilobytes = r"select substring(pg_read_file('/proc/self/status') from 'RssAnon:\s*(\d+)')";
    for batch in ["off", "force"] {
        database.run(&format!("set pg_cascades.batch = '{batch}'"));
        let mut after_failing = |times: usize| {
            database.run(&format!(
                "do $$ begin for i in 1..{times} loop
                   begin execute '{FAILING}'; exception when division_by_zero then end;
                 end loop; end $$"
            ));
            database.value(resident_kilobytes).parse::<i64>().unwrap()
        };
        let (warm, later) = (after_failing(100), after_failing(600));
        assert!(later - warm < 1024, "with batch {batch}, memory grew from {warm} kB to {later} kB");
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
