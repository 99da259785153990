//! Each rule fires where it is valid, and holds back where it is not.

use super::world::{World, column, equal, less};
use crate::optimizer::ir::verify::{Fault, verify};
use crate::optimizer::ir::{Against, ColId, Expr, JoinKind, Limit, Op, Rel, SubqueryKind, Tree};

#[track_caller]
fn assert_becomes(world: &World, rel: Rel, output: &[ColId], expected: &[&str]) {
    assert_eq!(world.optimize(rel, output).0.to_string().lines().collect::<Vec<_>>(), expected);
}

/// Table a has columns #0 and #1, and table b has #2, its key, and #3.
fn two_tables(world: &World) -> (Rel, Rel, [ColId; 4]) {
    let (a, [a_ref, a_value]) = world.table("a", 1e5, 1, [1e3, 50.0]);
    let (b, [b_key, b_value]) = world.table("b", 1e3, 1, [1e3, 50.0]);
    (a, b, [a_ref, a_value, b_key, b_value])
}

#[test]
fn a_range_crosses_an_equality() {
    let world = World::new();
    let (a, b, [a_ref, a_value, b_key, _]) = two_tables(&world);
    let rel = a.join(JoinKind::Inner, b, vec![]).filter(vec![equal(a_ref, b_key), less(b_key, world.number(5))]);
    let expected =
        ["InnerJoin [#0 = #2]", "  Filter [#0 < 5]", "    Scan a [#0, #1]", "  Filter [#2 < 5]", "    Scan b [#2]"];
    assert_becomes(&world, rel, &[a_value], &expected);
}

#[test]
fn a_range_in_an_outer_join_leaves_the_preserved_side_alone() {
    let world = World::new();
    let (a, b, [a_ref, _, b_key, b_value]) = two_tables(&world);
    let rel = a.join(JoinKind::Left, b, vec![equal(a_ref, b_key), less(b_key, world.number(5))]);
    assert_becomes(
        &world,
        rel,
        &[b_value],
        &["LeftJoin [#0 = #2]", "  Scan a [#0]", "  Filter [#2 < 5]", "    Scan b [#2, #3]"],
    );
}

#[test]
fn a_condition_that_rejects_nulls_makes_an_outer_join_inner() {
    let world = World::new();
    let (a, b, [a_ref, _, b_key, b_value]) = two_tables(&world);
    let rel = a.join(JoinKind::Full, b, vec![equal(a_ref, b_key)]).filter(vec![less(a_ref, column(b_value))]);
    assert_becomes(&world, rel, &[], &["InnerJoin [#0 = #2, #0 < #3]", "  Scan a [#0]", "  Scan b [#2, #3]"]);
}

#[test]
fn a_join_condition_above_makes_an_outer_join_inner() {
    let world = World::new();
    let (a, b, [a_ref, _, b_key, b_value]) = two_tables(&world);
    let (c, [c_key]) = world.table("c", 50.0, 1, [50.0]);
    let rel =
        a.join(JoinKind::Left, b, vec![equal(a_ref, b_key)]).join(JoinKind::Inner, c, vec![equal(b_value, c_key)]);
    assert!(!world.optimize(rel, &[]).0.to_string().contains("LeftJoin"));
}

#[test]
fn a_table_that_only_repeats_rows_is_semi_joined_unless_rows_are_counted() {
    for is_counted in [false, true] {
        let world = World::new();
        let (a, b, [a_ref, _, b_key, b_value]) = two_tables(&world);
        let (rel, count) =
            world.aggregate(a.join(JoinKind::Inner, b, vec![equal(a_ref, b_key)]), &[b_value], world.count(vec![]));
        let tree = world.optimize(rel, &[if is_counted { count } else { b_value }]).0.to_string();
        assert_eq!(tree.contains("SemiJoin"), !is_counted, "{tree}");
    }
}

#[test]
fn asking_for_the_unmatched_rows_makes_an_anti_join() {
    let world = World::new();
    let (a, b, [a_ref, _, b_key, _]) = two_tables(&world);
    let rel = a.join(JoinKind::Left, b, vec![equal(a_ref, b_key)]).filter(vec![Expr::IsNull(Box::new(column(b_key)))]);
    assert_becomes(&world, rel, &[a_ref], &["AntiJoin [#0 = #2]", "  Scan a [#0]", "  Scan b [#2]"]);
}

#[test]
fn an_unread_outer_join_goes_only_if_it_is_on_a_key() {
    let world = World::new();
    let (a, b, [a_ref, _, b_key, _]) = two_tables(&world);
    assert_becomes(&world, a.join(JoinKind::Left, b, vec![equal(a_ref, b_key)]), &[a_ref], &["Scan a [#0]"]);
    let (a, b, [a_ref, _, _, b_value]) = two_tables(&world);
    let rel = a.join(JoinKind::Left, b, vec![equal(a_ref, b_value)]);
    assert_becomes(&world, rel, &[a_ref], &["LeftJoin [#0 = #3]", "  Scan a [#0]", "  Scan b [#3]"]);
}

#[test]
fn only_leakproof_conditions_pass_a_barrier() {
    let world = World::new();
    let (a, _, [a_ref, a_value, ..]) = two_tables(&world);
    let rel = a.under(Op::Barrier(Against::Leaks)).filter(vec![world.risky(a_value), less(a_ref, world.number(5))]);
    assert_becomes(
        &world,
        rel,
        &[],
        &["Filter [risky(#1)]", "  Barrier", "    Filter [#0 < 5]", "      Scan a [#0, #1]"],
    );
}

#[test]
fn no_condition_passes_a_limit() {
    let world = World::new();
    let (a, _, [a_ref, ..]) = two_tables(&world);
    let limit = Op::Limit(Limit { offset: None, count: Some(world.number(9)), ties: vec![] });
    let rel = a.under(limit).filter(vec![less(a_ref, world.number(5))]);
    assert_becomes(&world, rel, &[], &["Filter [#0 < 5]", "  Limit [9]", "    Scan a [#0]"]);
}

#[test]
fn exists_becomes_a_semi_join() {
    let world = World::new();
    let (a, b, [a_ref, _, b_key, _]) = two_tables(&world);
    let exists = world.subquery(SubqueryKind::Exists, b_key, |outer| Tree {
        rel: a.filter(vec![equal(a_ref, outer)]),
        output: vec![],
    });
    assert_becomes(&world, b.filter(vec![exists]), &[b_key], &["SemiJoin [#5 = #2]", "  Scan b [#2]", "  Scan a [#5]"]);
}

/// For each row of b, a count over the rows of a that `matches` picks.
fn counting(world: &World, matches: fn(ColId, ColId) -> Expr, argument: impl Fn(ColId) -> Vec<Expr>) -> String {
    let (a, b, [a_ref, a_value, _, b_value]) = two_tables(world);
    let count = world.define(world.subquery(SubqueryKind::Scalar, b_value, |outer| {
        let (rel, count) = world.aggregate(a.filter(vec![matches(a_ref, outer)]), &[], world.count(argument(a_value)));
        Tree { rel, output: vec![count] }
    }));
    world.optimize(b.project(vec![count.clone()]), &[count.0]).0.to_string()
}

#[test]
fn an_unnested_count_of_nothing_is_zero() {
    let tree = counting(&World::new(), equal, |_| vec![]);
    assert!(tree.contains("zero_if_null") && tree.contains("LeftJoin") && !tree.contains("subquery"), "{tree}");
}

#[test]
fn an_inequality_is_unnested_through_the_distinct_outer_values() {
    let tree = counting(&World::new(), |inner, outer| less(inner, column(outer)), |_| vec![]);
    assert!(tree.contains("<=>") && tree.matches("Scan b").count() == 2 && !tree.contains("subquery"), "{tree}");
}

#[test]
fn a_subquery_that_can_fail_is_not_computed_ahead() {
    let world = World::new();
    let tree = counting(&world, equal, |value| vec![world.risky(value)]);
    assert!(tree.contains("Scalar subquery 0(#3)"), "{tree}");
}

#[test]
fn totals_over_one_table_share_a_scan() {
    let world = World::new();
    let total = |bound: i64| {
        let (table, [value]) = world.table("a", 1e6, 1, [1e3]);
        world.aggregate(table.filter(vec![less(value, world.number(bound))]), &[], world.count(vec![]))
    };
    let [(first, low), (second, high)] = [5, 9].map(total);
    let tree = world.optimize(first.join(JoinKind::Inner, second, vec![]), &[low, high]).0.to_string();
    assert_eq!(tree.matches("Scan a").count(), 1, "{tree}");
}

#[test]
fn the_verifier_finds_a_column_out_of_scope() {
    let world = World::new();
    let (a, b, [a_ref, _, b_key, b_value]) = two_tables(&world);
    let statement = world.statement(a.join(JoinKind::Semi, b, vec![equal(a_ref, b_key)]), &[b_value]);
    assert_eq!(verify(&statement), Err(Fault::OutOfScope(b_value)));
}
