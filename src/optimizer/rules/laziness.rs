//! What a join would compute that a subquery, run for one outer row at a time, might never get to.
//!
//! A CTE makes its rows only as they are asked for, so what it computes counts for its readers.

use super::Reach;
use crate::optimizer::ir::{Op, Rel, Statement};

/// Whether PostgreSQL can make a join of `dependent` too, and so may evaluate its parts for any row.
pub fn is_plain(dependent: &Rel) -> bool {
    match dependent.op {
        Op::Aggregate(_) | Op::Window(_) | Op::Limit(_) | Op::ProjectSet(_) => false,
        Op::Order(_) | Op::UnionAll(_) if !dependent.outer_columns().is_empty() => false,
        _ => dependent.inputs.iter().all(is_plain),
    }
}

/// Whether nobody can tell if all of `dependent` is computed, for the rows of `outer` and for others.
pub fn may_compute_ahead(dependent: &Rel, outer: &Rel, statement: &Statement) -> bool {
    let (needed, read_anyway) = (Reach::of(dependent, statement).ctes, Reach::of(outer, statement).ctes);
    let mut further = statement.ctes.iter().enumerate().filter(|(id, _)| needed[*id] && !read_anyway[*id]);
    dependent.facts().may_run_ahead()
        && further.all(|(_, cte)| cte.tree.rel.facts().may_run_ahead())
        && !may_be_endless(outer, statement)
}

/// Whether it may end only when its reader stops. A join could read all of it first.
pub fn may_be_endless(rel: &Rel, statement: &Statement) -> bool {
    let recurs = |rel: &Rel| rel.contains(&|op| matches!(op, Op::Recursion(..)));
    let mut ctes = statement.ctes.iter().zip(Reach::of(rel, statement).ctes);
    recurs(rel) || ctes.any(|(cte, is_read)| is_read && recurs(&cte.tree.rel))
}
