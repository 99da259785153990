//! Lifts projections above joins and filters, so that joins meet and can be reordered, and values are computed only
//! for rows that survive.
//!
//! Valid for any definition that is neither volatile nor pinned to its input. From the nullable side of an outer join
//! a definition may only rise if it is NULL whenever that side is missing, and no part of it can fail then.

use super::laziness::is_pinned_to;
use crate::optimizer::ir::{ColSet, Definition, Expr, Facts, JoinKind, Op, Rel};

/// Spelling a column out copies its definition; past this cost, nested copies could grow without bound.
const MOST_COPIED_COST: f64 = 50.0;

pub fn lift_projections(rel: Rel) -> Rel {
    let mut rel = rel.map_inputs(lift_projections);
    let mut lifted = vec![];
    match rel.op {
        Op::Filter(_) => peel(&mut rel.inputs[0], false, &mut lifted),
        Op::Join(kind, _) => {
            peel(&mut rel.inputs[0], kind == JoinKind::Full, &mut lifted);
            let (left, mut right) = (&lifted, vec![]);
            if !left.is_empty() {
                spell_out(&mut rel.inputs[1], left);
            }
            peel(&mut rel.inputs[1], matches!(kind, JoinKind::Left | JoinKind::Full), &mut right);
            spell_out_in(&mut rel.op, &right);
            if kind.returns_right() {
                lifted.extend(right);
            }
        }
        _ => return rel,
    }
    spell_out_in(&mut rel.op, &lifted);
    rel.project(lifted)
}

/// Takes the projections that may rise off the top of `input`.
fn peel(input: &mut Rel, is_nullable: bool, lifted: &mut Vec<Definition>) {
    let Op::Project(definitions) = &input.op else { return };
    let facts = Facts::of(definitions.iter().map(|(_, value)| value));
    let below = if is_nullable { input.inputs[0].columns() } else { ColSet::default() };
    if facts.is_volatile()
        || facts.cost > MOST_COPIED_COST
        || definitions.iter().any(|(_, value)| is_pinned_to(value, &input.inputs[0]))
        || (is_nullable && !definitions.iter().all(|(_, value)| vanishes_without(value, &below)))
    {
        return;
    }
    let (Op::Project(definitions), [below]) = std::mem::take(input).into_parts() else { unreachable!() };
    *input = below;
    let start = lifted.len();
    peel(input, is_nullable, lifted);
    let spelled: Vec<_> = definitions.into_iter().map(|(id, value)| (id, value.expanded(&lifted[start..]))).collect();
    lifted.extend(spelled);
}

/// Whether `value` is NULL when all of `columns` are. A strict function still evaluates its other arguments.
fn vanishes_without(value: &Expr, columns: &ColSet) -> bool {
    value.is_null_without(columns)
        && value.args().iter().all(|arg| !arg.facts().can_fail || vanishes_without(arg, columns))
}

fn spell_out_in(op: &mut Op, definitions: &[Definition]) {
    for expr in op.exprs_mut().into_iter().filter(|_| !definitions.is_empty()) {
        *expr = std::mem::replace(expr, Expr::TRUE).expanded(definitions);
    }
}

/// A lateral input may use the lifted columns.
fn spell_out(rel: &mut Rel, definitions: &[Definition]) {
    rel.walk_mut(&mut |rel| spell_out_in(&mut rel.op, definitions));
}
