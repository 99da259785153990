//! The search picks what the costs say, and places selectors only where they are legal.

use super::world::{World, equal, less};
use crate::optimizer::ir::{ColId, JoinKind, Limit, Op, Rel};

/// The plan's lines without their indentation, rows and costs.
fn plan(world: &World, rel: Rel, output: &[ColId]) -> Vec<String> {
    let text = world.optimize(rel, output).1.to_string();
    text.lines().map(|line| line.trim().split(" (rows").next().unwrap_or_default().to_string()).collect()
}

/// Partitioned facts, changed by `change`, joined to a few days.
fn facts_and_days(world: &World, kind: JoinKind, change: impl FnOnce(Rel, [ColId; 2]) -> Rel) -> Vec<String> {
    let (facts, [day, item]) = world.table("facts", 1e7, 1000, [1e3, 1e4]);
    let (days, [key, week]) = world.table("days", 1e3, 1, [1e3, 100.0]);
    let rel =
        change(facts, [day, item]).join(kind, days.filter(vec![less(week, world.number(2))]), vec![equal(day, key)]);
    let (rel, count) = world.aggregate(rel, &[], world.count(vec![]));
    plan(world, rel, &[count])
}

fn selects(plan: &[String]) -> bool {
    plan.iter().any(|line| line.starts_with("Selector"))
}

fn hashing() -> World {
    let mut world = World::new();
    world.settings.enable_nestloop = false;
    world
}

#[test]
fn the_small_side_is_built_and_selects_partitions() {
    let plan = facts_and_days(&hashing(), JoinKind::Inner, |facts, _| facts);
    assert_eq!(
        plan[1..],
        ["HashJoin Inner [#0 = #2]", "Scan facts, partitions from 1, #0 from 2", "Selector [1]", "Scan days"]
    );
}

#[test]
fn a_preserved_side_is_read_whole() {
    assert!(selects(&facts_and_days(&hashing(), JoinKind::Semi, |facts, _| facts)));
    assert!(!selects(&facts_and_days(&hashing(), JoinKind::Anti, |facts, _| facts)));
    assert!(!selects(&facts_and_days(&hashing(), JoinKind::Full, |facts, _| facts)));
}

#[test]
fn a_selector_reaches_through_a_grouping_column_but_not_through_a_limit() {
    let world = hashing();
    assert!(selects(&facts_and_days(&world, JoinKind::Inner, |facts, keys| world
        .aggregate(facts, &keys, world.count(vec![]))
        .0)));
    let limit = Op::Limit(Limit { offset: None, count: Some(world.number(1_000_000)), ties: vec![] });
    assert!(!selects(&facts_and_days(&world, JoinKind::Inner, |facts, _| facts.under(limit))));
}

#[test]
fn selection_can_be_switched_off() {
    let mut world = hashing();
    world.settings.partition_selection = false;
    assert!(!selects(&facts_and_days(&world, JoinKind::Inner, |facts, _| facts)));
}

#[test]
fn without_hash_joins_a_loop_prunes_on_each_outer_row() {
    let mut world = World::new();
    world.settings.enable_hashjoin = false;
    assert_eq!(
        facts_and_days(&world, JoinKind::Inner, |facts, _| facts)[1..],
        ["NestedLoop Inner []", "Scan days", "Scan facts"]
    );
}

#[test]
fn a_merge_join_has_its_inputs_sorted() {
    let mut world = hashing();
    world.settings.enable_hashjoin = false;
    let plan = facts_and_days(&world, JoinKind::Inner, |facts, _| facts);
    assert_eq!(
        plan[1..],
        ["MergeJoin Inner [#0 = #2]", "Sort [0]", "Scan facts", "Materialize", "Sort [2]", "Scan days"]
    );
}

#[test]
fn workers_are_started_for_large_tables_only() {
    for (rows, is_parallel) in [(1e8, true), (1e4, false)] {
        let mut world = World::new();
        world.settings.workers = 2;
        let (table, [value]) = world.table("t", rows, 1, [10.0]);
        let (rel, count) = world.aggregate(table, &[value], world.count(vec![]));
        assert_eq!(plan(&world, rel, &[count]).contains(&"Gather 2".to_string()), is_parallel);
    }
}

#[test]
fn a_chain_longer_than_one_graph_is_planned_without_a_cross_product() {
    let world = hashing();
    let tables = (0..150).map(|_| world.table("t", 1e3, 1, [1e3, 500.0]));
    let (rel, _) = tables
        .reduce(|(left, [_, link]), (right, own)| (left.join(JoinKind::Inner, right, vec![equal(link, own[0])]), own))
        .expect("tables");
    assert_eq!(
        plan(&world, rel, &[]).iter().filter(|line| line.starts_with("HashJoin") && line.contains('=')).count(),
        149
    );
}
