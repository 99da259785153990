//! A backend's memory stays flat. `make endure` runs two of these for longer.

use pg_test::endurance::{assert_kept, memory};

use crate::faults::FAILING;
use crate::library;

#[test]
fn over_many_queries() {
    assert_kept(&[memory::over_queries(3000)]);
}

#[test]
fn over_many_rescans() {
    assert_kept(&memory::over_rescans(30_000));
}

/// Each such array has a memory context of its own, and allocates nothing in the row's.
#[test]
fn over_rows_that_expand_an_array() {
    let mut database = library();
    database.run(
        "create table list as select i as id, array[i] as items from generate_series(1, 20000) i; analyze list;
         create function arrays_held() returns bigint language sql
           as $$ select count(*) from pg_backend_memory_contexts where name = 'expanded array' $$;
         set pg_cascades.batch = force",
    );
    let query = "select arrays_held() from list where cardinality(items || 1) + id = 20002";
    database.assert_same(query);
    assert_eq!(database.value(query), "1");
}

#[test]
fn over_errors_that_a_loop_catches() {
    let mut database = library();
    for batch in ["off", "force"] {
        database.run(&format!("set pg_cascades.batch = '{batch}'"));
        let mut after_failing = |times: usize| {
            database.run(&format!(
                "do $$ begin for i in 1..{times} loop
                   begin execute '{FAILING}'; exception when division_by_zero then end;
                 end loop; end $$"
            ));
            memory::resident_kilobytes(&mut database)
        };
        let (warm, later) = (after_failing(100), after_failing(600));
        assert!(later - warm < 1024, "with batch {batch}, memory grew from {warm} kB to {later} kB");
    }
}
