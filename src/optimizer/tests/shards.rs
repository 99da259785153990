//! What is sent to shards, and what must not be.

use std::rc::Rc;

use super::world::{World, equal, less};
use crate::optimizer::ir::{ColId, JoinKind, Op, Rel, Table};
use crate::optimizer::physical::{Physical, Plan};
use crate::optimizer::shards::ShardAggregate;

/// Its first column is the shard key.
fn orders(world: &World, rows: f64) -> (Rel, [ColId; 2]) {
    let (mut rel, columns) = world.table("orders", rows, 4, [1e3, 500.0]);
    let Op::Scan(table, _) = &mut rel.op else { unreachable!() };
    *table = Rc::new(Table { scannable: false, sharded: true, parallel_safe: false, ..(**table).clone() });
    (rel, columns)
}

/// For each selector target in the plan, how many conditions choose shards, and the limit of each key that is sent.
fn targets(plan: &Plan) -> Vec<(usize, Vec<usize>)> {
    let Physical::Selector(own) = &plan.op else {
        return plan.inputs.iter().flat_map(|input| targets(input)).collect();
    };
    own.iter().map(|target| (target.conditions.len(), target.keys.iter().map(|key| key.most).collect())).collect()
}

fn joined(world: &World, rows: f64, kind: JoinKind, column: usize) -> Vec<(usize, Vec<usize>)> {
    let (orders, own) = orders(world, rows);
    let (tenants, [id, region]) = world.table("tenants", 1e3, 1, [1e3, 100.0]);
    let rel = orders.join(kind, tenants.filter(vec![less(region, world.number(2))]), vec![equal(own[column], id)]);
    targets(&world.optimize(rel, &own).1.main)
}

#[test]
fn keys_are_sent_on_any_column_and_the_more_the_larger_the_table() {
    assert_eq!(joined(&World::new(), 1e5, JoinKind::Inner, 0), [(1, vec![10_000])]);
    assert_eq!(joined(&World::new(), 1e8, JoinKind::Semi, 1), [(0, vec![50_000])]);
}

#[test]
fn nothing_is_sent_for_a_preserved_side_or_when_switched_off() {
    let mut world = World::new();
    assert_eq!(joined(&world, 1e5, JoinKind::Anti, 0), []);
    world.settings.runtime_filters = false;
    world.settings.enable_nestloop = false;
    assert_eq!(joined(&world, 1e5, JoinKind::Inner, 0), [(1, vec![])]);
}

#[test]
fn an_aggregate_is_sent_only_if_it_groups_by_the_shard_key() {
    for (keys, is_sent) in [(&[0][..], true), (&[1, 0], true), (&[1], false), (&[], false)] {
        let world = World::new();
        let (orders, own) = orders(&world, 1e6);
        let keys: Vec<ColId> = keys.iter().map(|key| own[*key]).collect();
        let (rel, count) = world.aggregate(orders, &keys, world.count(vec![]));
        let (statement, solution) = world.optimize(rel, &[count]);
        let Physical::Aggregate(op, ..) = &solution.main.op else { panic!("{solution}") };
        let Op::Aggregate(aggregate) = &**op else { unreachable!() };
        assert_eq!(ShardAggregate::of(aggregate, &solution.main.inputs[0], &statement.columns).is_some(), is_sent);
    }
}
