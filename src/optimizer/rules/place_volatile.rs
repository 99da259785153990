//! Tests a volatile condition that is about one side of a join on that side, before joining.
//!
//! PostgreSQL does the same, and people count on it: `WHERE random() < a.weight` draws once for a row of `a`, not once
//! for each of its matches.

use crate::optimizer::ir::{Expr, JoinKind, Op, Rel};

/// `rel` filtered by `condition`, after the conditions that it already has.
pub fn place_volatile(mut rel: Rel, condition: Expr) -> Rel {
    match (receiver(&rel, &condition), &mut rel.op) {
        (Some(side), _) => rel.inputs[side] = place_volatile(std::mem::take(&mut rel.inputs[side]), condition),
        (None, Op::Filter(own)) => own.push(condition),
        (None, _) => return rel.filter(vec![condition]),
    }
    rel
}

/// The input of `rel` on the way to a join's side that can take the condition.
fn receiver(rel: &Rel, condition: &Expr) -> Option<usize> {
    match &rel.op {
        Op::Join(kind, _) => {
            match rel.inputs.iter().map(|side| condition.mentions(&side.columns())).collect::<Vec<_>>()[..] {
                [true, false] if *kind != JoinKind::Full => Some(0),
                [false, true] if *kind == JoinKind::Inner => Some(1),
                _ => None,
            }
        }
        Op::Filter(_) | Op::Project(_) if !condition.mentions(&rel.op.defined().into_iter().collect()) => {
            receiver(&rel.inputs[0], condition).map(|_| 0)
        }
        _ => None,
    }
}
