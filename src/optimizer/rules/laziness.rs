//! What a rewrite would compute that the query as written might never get to.
//!
//! A CTE makes its rows only as they are asked for, so what it computes counts for its readers.

use super::Reach;
use crate::optimizer::ir::{ColSet, Expr, GroupKey, Op, Rel, Statement};

/// Whether PostgreSQL can make a join of `dependent` too, and so may evaluate its parts for any row.
pub fn is_plain(dependent: &Rel) -> bool {
    match dependent.op {
        Op::Aggregate(_) | Op::Window(_) | Op::Limit(_) | Op::ProjectSet(_) => false,
        Op::Order(_) | Op::UnionAll(_) if !dependent.outer_columns().is_empty() => false,
        _ => dependent.inputs.iter().all(is_plain),
    }
}

/// Whether `value` must be computed right above `input`. Spelled out elsewhere, it could fail for a row that `input`
/// does not have, and for which PostgreSQL would not compute it.
pub fn is_pinned_to(value: &Expr, input: &Rel) -> bool {
    if !value.facts().can_fail {
        return false;
    }
    let (read, own) = (value.columns(), input.columns());
    let reads_only = |keys: &[GroupKey]| read.is_subset(&keys.iter().map(|key| key.column).collect::<ColSet>());
    match &input.op {
        // A condition on their keys would pass them.
        Op::Window(window) if reads_only(&window.partition) => true,
        Op::FirstOfGroup(keys) if reads_only(keys) => true,
        // What it reads from elsewhere is there even when the input is empty.
        _ => (read.is_empty() || !read.is_subset(&own)) && !input.is_total() && !is_plain(input),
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
