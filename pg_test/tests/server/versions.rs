//! What has to be done in another way on older versions of PostgreSQL.

use pg_test::Server;

use crate::{JULY_LOANS, library, library_on};

#[test]
fn every_kind_of_explain_names_the_planner_once() {
    let mut database = library();
    database.run(&format!(
        "prepare july as {JULY_LOANS};
         create function nested() returns bigint language plpgsql as $$ begin execute 'execute july'; return 1; end $$"
    ));
    let statements = [
        "execute july".into(),
        format!("declare c cursor for {JULY_LOANS}"),
        "create table copied as execute july".into(),
        "select nested(), count(*) from loan".into(),
    ];
    for statement in statements {
        let plan = database.value(&format!("begin; explain (analyze, format json) {statement}; rollback"));
        let parsed: serde_json::Value = serde_json::from_str(&plan).unwrap();
        assert_eq!(parsed[0]["Optimizer"], "pg_cascades", "{plan}");
        assert_eq!(plan.matches("Optimizer").count(), 1, "{plan}");
    }
}

#[test]
fn a_cached_plan_runs_on_after_it_was_explained() {
    let mut database = library();
    let expected = database.value(JULY_LOANS);
    database.run(&format!("prepare july as {JULY_LOANS}; prepare broken as select 1 / (count(*) - 6000) from loan"));
    assert_eq!(database.failure("explain analyze execute broken").sqlstate, "22012");
    database.run("do $$ begin execute 'explain (format json) execute july'; execute 'execute july'; end $$");
    assert_eq!(database.value("execute july"), expected);
}

#[test]
fn only_postgres_scans_where_snapshots_can_expire() {
    // 17 removed the setting.
    let has_setting = library().major() < 17;
    let threshold = if has_setting { "old_snapshot_threshold = 60" } else { "" };
    let server = Server::start(&format!("shared_preload_libraries = 'pg_cascades'\n{threshold}"));
    let mut database = library_on(&server);
    assert_eq!(database.plan(JULY_LOANS).contains("TableScan"), !has_setting);
    database.assert_same(JULY_LOANS);
}
