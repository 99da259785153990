//! The memory of hash joins and aggregates, and their exchange between processes.

use pg_test::{Database, Mode};

const SERIAL: Mode = Mode { batch: "force", parallel: false };
const PARALLEL: Mode = Mode { batch: "force", parallel: true };

/// The rows come from no table, so shared buffers do not count towards the process's resident memory.
#[cfg(target_os = "linux")]
#[test]
fn a_node_that_spills_stays_near_its_limit() {
    const LIMIT_KILOBYTES: i64 = 4096;
    let high_water_mark = r"select substring(pg_read_file('/proc/self/status') from 'VmHWM:\s*(\d+)')";
    let mut database = Database::create();
    for query in [
        "select count(a.label), count(b.label) from ROWS a full join ROWS b using (id)",
        "select count(*), max(total) from (select sum(id) as total from ROWS r group by label) totals",
        "select count(distinct label) from ROWS r group by rollup (id % 3)",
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
        let before: i64 = database.value(high_water_mark).parse().unwrap();
        let plan = database.analyze(&with_rows(400_000));
        let growth = database.value(high_water_mark).parse::<i64>().unwrap() - before;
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
    let query = "select count(*), sum(n), sum(labels) from (
                   select nap(id)::int8 as n, 0::int8 as labels from slow
                   union all
                   select count(*), count(distinct b.label) from t a join t b on a.id = b.key group by rollup (a.label)
                 ) groups";
    let expected = database.reference_answer(query).unwrap();
    database.run(&PARALLEL.settings());
    assert!(database.plan(query).contains("Parallel Custom Scan (BatchAggregate)"));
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
    let high_water_mark = r"select substring(pg_read_file('/proc/self/status') from 'VmHWM:\s*(\d+)')";
    let mut database = Database::create();
    database.run("create table docs as select repeat(md5(id::text), 32000) as doc from generate_series(1, 200) id");
    database.reconnect();
    database.run(&SERIAL.settings());
    let before: i64 = database.value(high_water_mark).parse().unwrap();
    let plan = database.analyze("select length(max(doc || 'y')) from docs");
    let growth = database.value(high_water_mark).parse::<i64>().unwrap() - before;
    assert!(plan.contains("BatchAggregate"), "{plan}");
    assert!(growth < 64 * 1024, "200 values of 1 MB grew memory by {growth} kB");
}
