//! A backend's memory stays flat, however many queries it runs and however often one of them starts over.
//!
//! Resident private memory, which only Linux reports, also counts Rust's allocations. PostgreSQL's accounts miss them.

use super::Finding;
use crate::{Answer, Database, MODES, Session};

const RESIDENT_KILOBYTES: &str = r"substring(pg_read_file('/proc/self/status') from 'RssAnon:\s*(\d+)')::int";

/// What the allocators' own comings and goings may account for.
const SLACK_KILOBYTES: i64 = 1024;

/// `{}` stands for a month. The last one fails, with tables built and leaves open.
const QUERIES: [&str; 10] = [
    "select count(*), sum(fee) from loan join calendar using (day) where month = {}",
    "select genre, avg(fee), max(title) from loan l join book k on k.id = book_id where day < date '2024-01-01' + {}
     group by rollup (genre)",
    "select name, rank() over (partition by branch_id order by age) from member where id > {} order by 2, 1 limit 5",
    "select city from branch b where budget > (select avg(age) * {} from member where branch_id = b.id)",
    "with busy as materialized (select month, count(*) as days from calendar where month <= {} group by 1)
     select * from busy a join busy b using (days)",
    "select branch_id, string_agg(name, ','), count(distinct age) from member where id > {} group by 1",
    "select id from member where id > {} except select member_id from loan where day = '2024-05-05'",
    "select tags, to_jsonb(k) from book k where title like '%{}%' order by tags, id",
    "execute by_day ({})",
    "select member_id, sum(1 / (month - {})) from loan l join calendar using (day) where month = {} group by 1",
];

/// Each is run again for every value of `g`, with a part of the plan that it must have.
const RESCANNED: [(&str, &str); 8] = [
    ("DynamicTableScan", "select sum(value) from tiny where key = g % 9"),
    ("PartitionSelector", "select count(*) from tiny join few using (key) where few.key < g % 4"),
    ("BatchHashJoin", "select max(tiny.label) from tiny join few using (label) where tiny.value < g % 9"),
    ("BatchAggregate", "select length(string_agg(label, ',')) from few where key <> g"),
    ("BatchAggregate", "select count(distinct key % 3) from few where key <> g group by label limit 1"),
    ("BatchSort", "select key from few where key <> g order by array[key] desc offset 1 limit 1"),
    ("BatchWindow", "select max(r) from (select sum(key) over (order by label) as r from few where key <> g) w"),
    ("BatchCteScan", "select count(*) from kept where key <> g"),
];

pub fn resident_kilobytes(session: &mut Session) -> i64 {
    session.value(&format!("select {RESIDENT_KILOBYTES}")).parse().expect("a number")
}

fn finding(what: String, warm: i64, last: i64) -> Finding {
    Finding {
        text: format!("{what}: {warm} kB when warm, {last} kB at the end"),
        is_kept: last - warm < SLACK_KILOBYTES,
    }
}

/// A tenth of the queries fail. Memory is first measured after a fifth of them.
pub fn over_queries(count: usize) -> Finding {
    let mut database = Database::create();
    database.load("library");
    database.run("prepare by_day (int) as select sum(days) from loan where day = date '2024-06-01' + $1");
    let mut resident = Vec::new();
    for number in 1..=count {
        if number % 50 == 1 {
            // Workers end with their query, so one turn in ten is enough for the leader's part.
            let turn = number / 50;
            database.run(&MODES[turn % 3 + if turn.is_multiple_of(10) { 3 } else { 0 }].settings());
            database.run("set pg_cascades.on_fallback = error");
        }
        let query = QUERIES[number % QUERIES.len()].replace("{}", &(1 + number / 7 % 12).to_string());
        match database.answer(&query) {
            Answer::Error(failure) => assert_eq!((number % 10, &*failure.sqlstate), (9, "22012"), "{query}"),
            Answer::Rows(_) => assert_ne!(number % 10, 9, "{query}"),
        }
        if number == count / 5 || number == count {
            resident.push(resident_kilobytes(&mut database));
        }
    }
    finding(format!("{count} queries"), resident[0], resident[1])
}

/// Memory is measured within the query, after a tenth of the rescans and after the last.
pub fn over_rescans(count: usize) -> Vec<Finding> {
    let mut database = Database::create();
    database.run(
        "create table few as select key, 'label ' || key as label from generate_series(0, 7) key;
         create table tiny (key int, value numeric, label text) partition by list (key);
         create table tiny_low partition of tiny for values in (0, 1, 2, 3);
         create table tiny_high partition of tiny default;
         insert into tiny select key, key / 3.0, label from few;
         analyze; set statement_timeout = 0; set work_mem = '64kB'; set enable_nestloop = off; set enable_mergejoin = off",
    );
    database.run(&MODES[2].settings());
    let measure = |(node, subquery): (&str, &str)| {
        // A subquery with a volatile call is not unnested.
        let query = |count: usize| {
            format!(
                "with kept as materialized (table few)
                 select {RESIDENT_KILOBYTES} from (select generate_series(1, {count}) as g) s
                 where coalesce((select num_nulls(value) + random() from ({subquery}) v (value)), 0) * 0 + g in ({}, {count})",
                count / 10
            )
        };
        let plan = database.analyze(&query(100));
        assert!(plan.is_ours() && plan.runs(node, 100), "{node} is not rescanned in:\n{plan}");
        let resident: Vec<i64> =
            database.rows(&query(count)).iter().map(|row| row.parse().expect("a number")).collect();
        finding(format!("{count} rescans of {node}"), resident[0], resident[1])
    };
    RESCANNED.into_iter().map(measure).collect()
}
