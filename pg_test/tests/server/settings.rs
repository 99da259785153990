//! Each setting does what `docs/settings.md` says, to cached plans too.

use crate::{JULY_LOANS, library};

const LOCKING_QUERY: &str = "select m.id from member m join branch b on b.id = m.branch_id for update";

#[test]
fn defaults() {
    let mut database = pg_test::Database::create();
    let settings = "select substr(name, 13), boot_val from pg_settings where name like 'pg_cascades.%' order by name";
    let expected =
        "batch|on enable|on force|off on_fallback|silent partition_selection|on runtime_filters|on trace|off";
    assert_eq!(database.rows(settings).join(" "), expected);
    assert_eq!(database.failure("set pg_cascades.batch = sometimes").sqlstate, "22023");
}

#[test]
fn a_change_reaches_a_prepared_statement() {
    let mut database = library();
    database.run(&format!("set pg_cascades.batch = force; prepare july as {JULY_LOANS}"));
    for (setting, sign) in
        [("batch", "Batch"), ("partition_selection", "PartitionSelector"), ("enable", "Optimizer: pg_cascades")]
    {
        assert!(database.plan("execute july").contains(sign), "{sign}");
        database.run(&format!("begin; set local pg_cascades.{setting} = off"));
        assert!(!database.plan("execute july").contains(sign), "{sign}");
        database.run("commit");
    }
    assert!(database.plan("execute july").is_ours());
}

#[test]
fn switched_off_it_gives_the_plan_of_a_database_without_it() {
    let mut database = library();
    database.run("set pg_cascades.enable = off");
    let switched_off = database.plan(JULY_LOANS).to_string();
    database.run("reset pg_cascades.enable; drop extension pg_cascades");
    assert_eq!(database.plan(JULY_LOANS).to_string(), switched_off);
}

#[test]
fn a_trivial_statement_takes_the_fast_path_unless_forced() {
    let mut database = library();
    let lookup = "select name from member where id = 7";
    assert!(database.plan(lookup).is_ours());
    database.run("reset pg_cascades.force");
    assert!(!database.plan(lookup).is_ours());
    assert!(database.plan(JULY_LOANS).is_ours());
}

#[test]
fn a_fallback_is_reported_at_the_chosen_level() {
    let mut database = library();
    database.run("set client_min_messages = log");
    for (choice, levels) in [("silent", &[][..]), ("log", &["LOG"]), ("notice", &["NOTICE"])] {
        database.run(&format!("set pg_cascades.on_fallback = {choice}"));
        database.take_notices();
        assert!(!database.rows(LOCKING_QUERY).is_empty());
        let notices = database.take_notices();
        assert_eq!(notices.iter().filter_map(|notice| notice.split(':').next()).collect::<Vec<_>>(), levels);
        assert!(notices.iter().all(|notice| notice.contains("lock")), "{notices:?}");
    }
    database.run("set pg_cascades.on_fallback = error");
    assert!(database.failure(LOCKING_QUERY).message.contains("lock"));
    assert!(!database.rows(JULY_LOANS).is_empty());
}

#[test]
fn trace_prints_plans_and_times() {
    let mut database = library();
    database.take_notices();
    database.run(JULY_LOANS);
    assert_eq!(database.take_notices(), [""; 0]);
    database.run(&format!("set pg_cascades.trace = on; {JULY_LOANS}"));
    let trace = database.take_notices().join("\n");
    assert!(["loan", "calendar", " ms"].iter().all(|word| trace.contains(word)), "{trace}");
}

#[test]
fn runtime_filters_can_be_switched_off() {
    let mut database = library();
    let query = "select sum(fee) from loan l join book k on k.id = l.book_id where k.title = 'title 37'";
    database.run("set pg_cascades.batch = force; set enable_nestloop = off");
    let plan = database.analyze(query);
    assert!(plan.contains("Runtime Filter"), "{plan}");
    database.run("set pg_cascades.runtime_filters = off");
    assert!(!database.analyze(query).contains("Runtime Filter"));
}
