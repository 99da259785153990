//! Keeps conditions that can fail away from the rows that unnesting has computed ahead.
//!
//! `1 / (SELECT sum(x) FROM b WHERE b.id = a.id) > 0` must not meet the sum of an id that no row of `a` has. A barrier
//! above the join leaves only those that have found their outer row.

use crate::optimizer::ir::{ColSet, Op, Rel, Statement};

/// `ahead` are the columns of the right inputs of the joins that unnesting has made.
pub fn shield(statement: &mut Statement, ahead: ColSet) {
    if ahead.is_empty() {
        return;
    }
    let mut exposed = tested_by_failing_conditions(statement).within(&ahead);
    statement.rewrite(|_, rel, _| with_barriers(rel, &mut exposed));
}

/// With the columns that those are computed from.
fn tested_by_failing_conditions(statement: &Statement) -> ColSet {
    let (mut tested, mut sources) = (ColSet::default(), vec![]);
    for tree in statement.trees() {
        tree.rel.walk(&mut |rel| match &rel.op {
            Op::Filter(conditions) | Op::Join(_, conditions) => {
                tested.add_all(&ColSet::of(conditions.iter().filter(|condition| condition.facts().can_fail)))
            }
            Op::Project(definitions) => sources
                .extend(definitions.iter().map(|(column, value)| (*column, value.columns(), value.facts().can_fail))),
            Op::ReadCte(_, columns) => {
                sources.extend(columns.iter().map(|(own, source)| (*own, ColSet::from_iter([*source]), false)))
            }
            Op::UnionAll(union) => sources.extend(
                (union.columns.iter().enumerate())
                    .map(|(at, column)| (*column, union.branches.iter().map(|branch| branch[at]).collect(), false)),
            ),
            _ => {}
        });
    }
    // A value that can fail becomes part of any condition that tests it.
    sources.iter().filter(|(.., can_fail)| *can_fail).for_each(|(_, from, _)| tested.add_all(from));
    while let Some((_, from, _)) =
        sources.iter().find(|(column, from, _)| tested.contains(*column) && !from.is_subset(&tested))
    {
        tested.add_all(from);
    }
    tested
}

fn with_barriers(rel: Rel, exposed: &mut ColSet) -> Rel {
    let rel = rel.map_inputs(|input| with_barriers(input, exposed));
    match rel.op {
        Op::Join(..) if !exposed.is_empty() && rel.inputs[1].columns().intersects(exposed) => {
            *exposed = std::mem::take(exposed).minus(&rel.inputs[1].columns());
            rel.under(Op::Barrier)
        }
        _ => rel,
    }
}
