//! Keeps conditions that can fail away from the rows that unnesting has computed ahead.
//!
//! `1 / (SELECT sum(x) FROM b WHERE b.id = a.id) > 0` must not meet the sum of an id that no row of `a` has. A barrier
//! above the join leaves only those that have found their outer row.

use crate::optimizer::ir::{Against, ColId, ColSet, Op, Rel, Statement};

/// `ahead` are the columns of the right inputs of the joins that unnesting has made.
pub fn shield(statement: &mut Statement, ahead: ColSet) {
    if ahead.is_empty() {
        return;
    }
    let mut exposed = tested_by_failing_conditions(statement).within(&ahead);
    statement.rewrite(|_, rel, _| with_barriers(rel, &mut exposed));
}

/// A column, and what becomes part of a condition that tests it.
struct Origin {
    column: ColId,
    from: ColSet,
    can_fail: bool,
}

/// With the columns that those are computed from.
pub fn tested_by_failing_conditions(statement: &Statement) -> ColSet {
    let (mut conditions, mut origins) = (vec![], vec![]);
    let copy = |column: ColId, from: ColSet| Origin { column, from, can_fail: false };
    for tree in statement.trees() {
        tree.rel.walk(&mut |rel| match &rel.op {
            Op::Filter(own) | Op::Join(_, own) => conditions.extend(own),
            Op::Project(definitions) => {
                origins.extend(definitions.iter().map(|(column, value)| Origin {
                    can_fail: value.facts().can_fail,
                    ..copy(*column, value.columns())
                }))
            }
            Op::ReadCte(_, read) => {
                origins.extend(read.iter().map(|(own, source)| copy(*own, ColSet::from_iter([*source]))))
            }
            Op::UnionAll(union) => {
                let merged = |at: usize| union.branches.iter().map(|branch| branch[at]).collect();
                origins.extend(union.columns.iter().enumerate().map(|(at, column)| copy(*column, merged(at))))
            }
            _ => {}
        });
    }
    let tested = with_origins(ColSet::of(conditions.iter().copied()), &origins);
    let mut exposed = ColSet::of(conditions.into_iter().filter(|condition| condition.facts().can_fail));
    exposed.extend(origins.iter().filter(|it| it.can_fail && tested.contains(it.column)).map(|it| it.column));
    with_origins(exposed, &origins)
}

fn with_origins(mut columns: ColSet, origins: &[Origin]) -> ColSet {
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for origin in origins {
            if columns.contains(origin.column) && !origin.from.is_subset(&columns) {
                columns.add_all(&origin.from);
                has_grown = true;
            }
        }
    }
    columns
}

fn with_barriers(rel: Rel, exposed: &mut ColSet) -> Rel {
    let rel = rel.map_inputs(|input| with_barriers(input, exposed));
    match rel.op {
        Op::Join(..) if !exposed.is_empty() && rel.inputs[1].columns().intersects(exposed) => {
            *exposed = std::mem::take(exposed).minus(&rel.inputs[1].columns());
            rel.under(Op::Barrier(Against::Errors))
        }
        _ => rel,
    }
}
