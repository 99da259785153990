//! The memory of hash joins and aggregates, and their exchange between processes.

use pg_test::{Database, Mode};

const SERIAL: Mode = Mode { batch: "force", parallel: false };
const PARALLEL: Mode = Mode { batch: "force", parallel: true };

/// Also the kilobytes by which the session's peak of resident memory grew.
#[cfg(target_os = "linux")]
fn analyze_with_growth(database: &mut Database, query: &str) -> (pg_test::Plan, i64) {
    let high_water_mark = r"select substring(pg_read_file('/proc/self/status') from 'VmHWM:\s*(\d+)')";
    let before: i64 = database.value(high_water_mark).parse().unwrap();
    let plan = database.analyze(query);
    (plan, database.value(high_water_mark).parse::<i64>().unwrap() - before)
}

/// The rows come from no table, so shared buffers do not count towards the process's resident memory.
#[cfg(target_os = "linux")]
#[test]
fn a_node_that_spills_stays_near_its_limit() {
    const LIMIT_KILOBYTES: i64 = 4096;
    let mut database = Database::create();
    for query in [
        "select count(a.label), count(b.label) from ROWS a full join ROWS b using (id)",
        "select count(*), max(total) from (select sum(id) as total from ROWS r group by label) totals",
        "select count(distinct label) from ROWS r group by rollup (id % 3)",
        "select max(n) from (select count(*) as n from ROWS r group by rollup (id / 4, id / 2, label)) totals",
    ] {
        let with_rows = |count: usize| {
            let ids = format!("select generate_series(1, {count}) as id");
            query.replace("ROWS", &format!("(select id, repeat(id::text, 5) as label from ({ids}) ids)"))
        };
        database.reconnect();
        database.run(&SERIAL.settings());
        database.run("set enable_mergejoin = off; set hash_mem_multiplier = 1; set work_mem = '64kB'");
        database.analyze(&with_rows(3000));
        database.run(&format!("set work_mem = {LIMIT_KILOBYTES}"));
        let (plan, growth) = analyze_with_growth(&mut database, &with_rows(400_000));
        assert!(plan.contains("Disk Usage"), "{plan}");
        assert!(growth <= LIMIT_KILOBYTES * 3 / 2, "memory grew by {growth} kB\n{plan}");
    }
}

/// A worker that sleeps in the first input reaches the nodes of the second after the others have left them.
#[test]
fn processes_that_come_late_or_never_change_no_answer() {
    let mut database = Database::create();
    database.run(
        "create table t as select i as id, i % 5000 as key, md5((i % 7000)::text) as label from generate_series(1, 30000) i;
         create table slow as select 1 as id;
         create function nap(int) returns int stable parallel safe language plpgsql as
           $$ begin perform pg_sleep(0.05); return $1; end $$;
         analyze",
    );
    let query = "with keys as materialized (select key, max(label) as label from t group by key)
                 select count(*), sum(n), sum(labels) from (
                   select nap(id)::int8 as n, 0::int8 as labels from slow
                   union all
                   select count(*), count(distinct b.label) from t a join t b on a.id = b.key group by rollup (a.label)
                   union all
                   select a.id, length(b.label) from t a full join t b on a.id = b.key * 7
                   union all
                   select t.id, length(keys.label) from t join keys using (key)
                 ) groups";
    let expected = database.reference_answer(query).unwrap();
    database.run(&PARALLEL.settings());
    let plan = database.plan(query);
    for node in ["BatchAggregate", "BatchHashJoin", "BatchCteScan"] {
        assert!(plan.contains(&format!("Parallel Custom Scan ({node})")), "{plan}");
    }
    for work_mem in ["64kB", "16MB"] {
        for (workers, leader) in [(0, "on"), (0, "off"), (1, "on"), (1, "off"), (2, "on"), (2, "off")] {
            database.run(&format!(
                "set work_mem = '{work_mem}'; set max_parallel_workers = {workers};
                 set parallel_leader_participation = {leader}"
            ));
            assert_eq!(
                database.check_answer(query, &expected),
                Ok(()),
                "{work_mem}, {workers} workers, leader {leader}"
            );
        }
    }
}

#[test]
fn spilling_keeps_the_order_of_a_groups_rows() {
    let mut database = Database::create();
    database.run(&SERIAL.settings());
    database.run("set work_mem = '64kB'; set enable_sort = off");
    let query = "select count(*) from (select id % 9000 as key, array_agg(id) as ids from generate_series(0, 26999) id group by 1) g
                 where ids = array[key, key + 9000, key + 18000]";
    assert!(database.analyze(query).contains("Disk Usage"));
    assert_eq!(database.value(query), "9000");
}

#[cfg(target_os = "linux")]
#[test]
fn large_toasted_values_are_not_all_expanded_at_once() {
    let mut database = Database::create();
    database.run("create table docs as select id, repeat(md5(id::text), 32000) as doc from generate_series(1, 100) id");
    for (query, node) in [
        ("select length(max(doc || 'y')) from docs", "BatchAggregate"),
        ("select count(distinct doc) from docs", "BatchAggregate"),
        (
            "select count(*) from (select array_agg(id) as ids from docs group by doc) g where ids[1] > 0",
            "BatchAggregate",
        ),
        ("select max(a.id::int8 * b.id) from docs a join docs b using (doc)", "BatchHashJoin"),
        (
            "select max(a.id::int8 * b.id) from docs a join (select * from docs tablesample system (100)) b using (doc)",
            "BatchHashJoin",
        ),
    ] {
        database.reconnect();
        database.run(&SERIAL.settings());
        database.run("set work_mem = '4MB'; set enable_sort = off; set enable_nestloop = off");
        let (plan, growth) = analyze_with_growth(&mut database, query);
        assert!(plan.contains(node), "{plan}");
        assert!(growth < 32 * 1024, "100 values of 1 MB grew memory by {growth} kB\n{plan}");
    }
}

#[test]
fn explain_shows_what_the_workers_used() {
    let mut database = Database::create();
    database.run("create table t as select md5(id::text) as label from generate_series(1, 30000) id; analyze");
    database.run(&PARALLEL.settings());
    database.run("set work_mem = '64kB'; set parallel_leader_participation = off; set enable_sort = off");
    let plan = database.analyze("select label from t group by label having count(*) > 1");
    assert!(plan.contains("Parallel Custom Scan (BatchAggregate)"), "{plan}");
    assert!(plan.contains("Peak Memory Usage") && plan.contains("Disk Usage"), "{plan}");
}
