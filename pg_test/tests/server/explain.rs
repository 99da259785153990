//! What EXPLAIN shows, as `docs/explain.md` describes it.

use pg_test::MODES;

use crate::{JULY_LOANS, library};

#[test]
fn a_join_on_the_partition_key_has_the_documented_shape() {
    let mut database = library();
    database.run("set pg_cascades.batch = off; set enable_nestloop = off");
    let plan = database.analyze("select id from loan join calendar using (day) where month = 7").to_string();
    let mut rest = plan.as_str();
    for part in [
        "Hash Join",
        "Custom Scan (DynamicTableScan) on loan",
        "Partitions: 1 scanned of 13",
        "Hash",
        "Custom Scan (PartitionSelector)",
        "on calendar",
        "Optimizer: pg_cascades",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part} is missing or out of place in\n{plan}")).1;
    }
}

#[test]
fn every_format_names_the_planner_and_the_partitions() {
    let mut database = library();
    for (format, planner) in [
        ("text", "Optimizer: pg_cascades"),
        ("json", r#""Optimizer": "pg_cascades""#),
        ("yaml", r#"Optimizer: "pg_cascades""#),
        ("xml", "<Optimizer>pg_cascades</Optimizer>"),
    ] {
        for mode in MODES {
            database.run(&mode.settings());
            let plan = database.rows(&format!("explain (analyze, verbose, format {format}) {JULY_LOANS}")).join("\n");
            assert!(plan.contains(planner) && plan.contains("loan_7") && !plan.contains("loan_8"), "{mode:?}\n{plan}");
            if format == "json" {
                serde_json::from_str::<serde_json::Value>(&plan).expect("valid JSON");
            }
        }
    }
}

#[test]
fn a_generic_plan_is_explained_without_its_parameters() {
    let mut database = library();
    let query = "select count(*) from loan join calendar using (day) where month = $1 and loan.day > $2";
    let explain = match database.major() {
        15 => format!(
            "set plan_cache_mode = force_generic_plan; prepare q as {query}; explain verbose execute q (1, current_date)"
        ),
        _ => format!("explain (generic_plan, verbose) {query}"),
    };
    let plan = database.rows(&explain).join("\n");
    assert!(plan.contains("Optimizer: pg_cascades") && plan.contains("$2"), "{plan}");
}

#[test]
fn workers_take_part_in_a_parallel_plan() {
    let mut database = library();
    database.run("insert into loan select l.* from loan l, generate_series(1, 20); analyze loan");
    for mode in MODES.into_iter().filter(|mode| mode.parallel) {
        database.run(&mode.settings());
        let plan =
            database.analyze("select month, sum(fee) from loan join calendar using (day) where quarter = 2 group by 1");
        assert!(plan.contains("Workers Launched") && plan.contains("3 scanned of 13"), "{mode:?}\n{plan}");
    }
}
