//! Large and deep queries are planned in reasonable time or fall back; none takes the server down.

use pg_test::{Answer, Database};

use crate::library;

/// Requires that `query` is planned here, well within a time that an exponential search would exceed.
#[track_caller]
fn assert_planned(database: &mut Database, query: &str, expected: &str) {
    database.run("set statement_timeout = '20s'; set pg_cascades.on_fallback = error");
    assert_eq!(database.value(query), expected);
}

fn join_of(tables: usize, linked: impl Fn(usize, usize) -> bool) -> String {
    let from: Vec<_> = (0..tables).map(|table| format!("branch t{table}")).collect();
    let pairs = (0..tables).flat_map(|right| (0..right).map(move |left| (left, right)));
    // A different expression for each pair keeps the graph from becoming one equivalence class.
    let link = |(left, right)| format!("t{left}.id + {right} = t{right}.id + {right}");
    let links: Vec<_> = pairs.filter(|&(left, right)| linked(left, right)).map(link).collect();
    format!("select count(*) from {} where {}", from.join(", "), links.join(" and "))
}

#[test]
fn chains_stars_and_cliques() {
    let mut database = library();
    for tables in [12, 100] {
        assert_planned(&mut database, &join_of(tables, |left, right| left + 1 == right), "8");
        assert_planned(&mut database, &join_of(tables, |left, _| left == 0), "8");
        assert_planned(&mut database, &join_of(tables, |_, _| true), "8");
    }
}

#[test]
fn a_long_chain_of_outer_joins() {
    let joins: String = (1..60).map(|t| format!(" left join member t{t} on t{t}.id = t{}.id + 1", t - 1)).collect();
    assert_planned(&mut library(), &format!("select count(*), count(t59.id) from member t0{joins}"), "60|1");
}

#[test]
fn a_union_of_200_partitioned_joins() {
    let branch = |day| {
        format!("select distinct day from loan join calendar c using (day) where extract(doy from c.day) = {day}")
    };
    let branches: Vec<_> = (1..=200).map(branch).collect();
    assert_planned(&mut library(), &format!("select count(*) from ({}) u", branches.join(" union all ")), "200");
}

#[test]
fn a_list_of_100_000_values() {
    let values: Vec<_> = (0..100_000).map(|value| (value * 2).to_string()).collect();
    let query =
        format!("select count(*) from loan l join book k on k.id = book_id where l.id in ({})", values.join(","));
    assert_planned(&mut library(), &query, "3000");
}

#[test]
fn deep_nesting_ends_in_the_answer_or_an_ordinary_error() {
    let mut database = library();
    let shapes: [fn(String) -> String; 4] = [
        |inner| format!("select id + 0 as id from ({inner}) t"),
        |inner| format!("select max(id) as id from ({inner}) t"),
        |inner| format!("select id from branch where id in ({inner})"),
        |inner| inner.replacen("id", "id + 0", 1),
    ];
    for shape in shapes {
        for depth in [20, 200, 700] {
            let query = (0..depth).fold("select id from branch where id = 3".into(), |inner, _| shape(inner));
            match database.answer(&query) {
                Answer::Rows(rows) => assert_eq!(rows, ["3"]),
                Answer::Error(failure) => assert_eq!(failure.sqlstate, "54001", "{}", failure.message),
            }
        }
    }
}

/// Requires that `query`, which PostgreSQL can plan, is left to it for this reason.
#[track_caller]
fn assert_falls_back(database: &mut Database, query: &str, reason: &str) {
    let found = database.fallback_reason(query).unwrap();
    assert!(found.as_ref().is_some_and(|found| found.contains(reason)), "{found:?}");
}

#[test]
fn long_sums_and_unions_are_planned_here_and_longer_ones_fall_back() {
    let sum = |terms| format!("select sum({}) from branch", vec!["id"; terms].join(" + "));
    let union = |arms| format!("select count(*) from ({}) u", vec!["select id from branch"; arms].join(" union all "));
    let mut database = library();
    database.assert_same(&sum(400));
    database.assert_same(&union(400));
    assert_falls_back(&mut database, &sum(2500), "nested too deeply");
    assert_falls_back(&mut database, &union(2500), "nested too deeply");
}

#[test]
fn an_expression_that_doubles_on_each_level_does_not_exhaust_memory() {
    let level = |at| format!(", c{} as materialized (select id + id as id from c{at})", at + 1);
    let levels: String = (0..40).map(level).collect();
    let query = format!("with c0 as (select id::bigint from branch){levels} select count(*) from c40 where id > 0");
    assert_eq!(library().value(&query), "8");
}

#[test]
fn a_search_that_outgrows_its_budget_falls_back() {
    let shared: Vec<_> =
        (0..400).map(|at| format!("c{at} as (select max(id + {at}) from branch group by city)")).collect();
    let readers: Vec<_> = (0..400).map(|at| format!("select from c{at} a join c{at} b using (max)")).collect();
    let query = format!("with {} {}", shared.join(", "), readers.join(" union all "));
    assert_falls_back(&mut library(), &query, "too large");
}
