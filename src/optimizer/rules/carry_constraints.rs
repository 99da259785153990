//! Carries what is known of a column across an equality: with `a = b`, `a < 5` gives `b < 5`.
//!
//! Valid when both compare in one operator family and collation, or when equal values are identical, so that any
//! condition treats them alike.

use super::Pusher;
use crate::optimizer::ir::{ColId, ColSet, Comparison, Expr, JoinKind, Op, Rel, Role, Volatility};

/// Conditions on one output column each, against values that are fixed for the whole relation, which all its rows meet.
pub fn constraints(rel: &Rel) -> Vec<(ColId, &Expr)> {
    let mut found = vec![];
    collect(rel, &mut found);
    found
}

fn collect<'a>(rel: &'a Rel, found: &mut Vec<(ColId, &'a Expr)>) {
    match &rel.op {
        Op::Filter(conditions) if matches!(rel.inputs[0].op, Op::Scan(..) | Op::ReadCte(..)) => {
            let own = rel.inputs[0].columns();
            found.extend(conditions.iter().filter_map(|condition| Some((constrained(condition, &own)?, condition))));
        }
        Op::Join(JoinKind::Inner, _) => {
            collect(&rel.inputs[0], found);
            let start = found.len();
            collect(&rel.inputs[1], found);
            // What a lateral input compares itself with changes from row to row.
            if found[start..].iter().any(|(_, condition)| condition.columns().single().is_none()) {
                let left = rel.inputs[0].columns();
                let fixed: Vec<_> = found.drain(start..).filter(|(_, condition)| !condition.mentions(&left)).collect();
                found.extend(fixed);
            }
        }
        Op::Join(JoinKind::Full, _) | Op::UnionAll(_) | Op::Recursion(..) | Op::Barrier(_) => {}
        _ => rel.inputs.iter().take(1).for_each(|input| collect(input, found)),
    }
}

fn constrained(condition: &Expr, own: &ColSet) -> Option<ColId> {
    let subject = match condition {
        Expr::Compare(comparison, _) if !comparison.nulls_match => condition.split(own)?.2,
        Expr::Call(_, args) if matches!(condition.role(), Role::InList { .. }) && args.len() == 1 => &args[0],
        _ => return None,
    };
    subject.bare_column().filter(|_| !condition.is_volatile() && !condition.has_subplan())
}

/// The conditions on `rel`, whose columns are `target`, that follow from `known` and the equalities among `on`.
pub fn carry(pusher: &Pusher, known: &[(ColId, &Expr)], on: &[Expr], rel: &Rel, target: &ColSet) -> Vec<Expr> {
    let mut carried = vec![];
    for equality in on.iter().filter(|term| !known.is_empty() && term.as_equality().is_some()) {
        let Some((comparison, side, to, from)) = equality.split(target) else { continue };
        let is_transitive = comparison.facts.volatility == Volatility::Immutable && !comparison.nulls_match;
        let Some(from) = from.bare_column().filter(|_| is_transitive && to.bare_column().is_some()) else { continue };
        let about_from = known.iter().filter(|(column, _)| *column == from);
        carried.extend(about_from.filter_map(|(_, condition)| restate(pusher, condition, from, to, comparison, side)));
    }
    // PostgreSQL carries only equalities, so it may never compute a column for the rows that another would meet.
    carried.retain(|condition| condition.as_equality().is_some() || !condition.mentions(&rel.fragile_columns()));
    carried
}

/// `condition`, said of `to` instead of `from`. `to` is on the given side of `equality`.
fn restate(
    pusher: &Pusher,
    condition: &Expr,
    from: ColId,
    to: &Expr,
    equality: &Comparison,
    side: usize,
) -> Option<Expr> {
    let target = to.bare_column()?;
    let (source_column, target_column) = (&pusher.columns[from], &pusher.columns[target]);
    let are_alike = (source_column.ty.oid, source_column.ty.collation)
        == (target_column.ty.oid, target_column.ty.collation)
        && source_column.equal_is_identical
        && target_column.equal_is_identical
        && equality.is_native_to(from, pusher.columns);
    // A value that can fail must not be evaluated for a table that the original condition never reaches.
    let is_safe =
        |value: &Expr| !value.facts().can_fail || matches!(value, Expr::Subquery(..)) || value.args().is_empty();
    let Some((comparison, at, _, value)) = condition.split(&ColSet::from_iter([from])) else {
        return (are_alike && condition.facts().may_run_ahead()).then(|| condition.clone().renamed(&[from], &[target]));
    };
    if !is_safe(value) {
        return None;
    }
    if are_alike {
        return Some(condition.clone().renamed(&[from], &[target]));
    }
    let is_compatible = comparison.family.is_some()
        && (comparison.family, comparison.collation) == (equality.family, equality.collation)
        && comparison.facts.volatility == Volatility::Immutable;
    let strategy = if at == 0 { comparison.strategy } else { comparison.strategy.mirrored() };
    let types = [equality.types[side], comparison.types[1 - at]];
    let restated = pusher.catalog.comparison(comparison, types, strategy).filter(|_| is_compatible)?;
    (restated.facts.volatility == Volatility::Immutable).then(|| Expr::compare(restated, to.clone(), value.clone()))
}
