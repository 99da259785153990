//! `x NOT IN (SELECT y ...)` as two anti joins, which need not hold the subquery's rows in memory.
//!
//! The first drops the rows with a match. The second drops those whose comparison is unknown: all of them if some `y`
//! is NULL, and those whose `x` is NULL unless there is no `y` at all.

use crate::optimizer::ir::{Aggregate, Columns, Definition, Expr, JoinKind, Op, Rel};
use crate::optimizer::{Builtin, Catalog};

/// The rows of `outer` for which `test` is false against each of `rows`, which must not depend on `outer`.
pub fn exclude(outer: &Rel, rows: Rel, test: Expr, columns: &mut Columns, catalog: &dyn Catalog) -> Option<Rel> {
    let (comparison, _, listed, sought) = test.as_equality().and(test.split(&rows.columns()))?;
    if !comparison.hashable || comparison.nulls_match || !rows.is_repeatable() || !test.facts().may_run_ahead() {
        return None;
    }
    let (copy, names) = rows.duplicate(columns);
    let mut listed = listed.clone();
    listed.substitute(&|column| names.get(&column).copied().map(Expr::Column));
    let all = catalog.build(Builtin::CountRows, columns);
    let nulls = catalog.build(Builtin::Filtered(all.clone(), Expr::IsNull(Box::new(listed))), columns);
    let calls: [Definition; 2] = [all, nulls].map(|call| (columns.add(catalog.describe(call.ty(columns))), call));
    let [has_rows, has_nulls] = calls.each_ref().map(|(count, _)| {
        catalog.build(Builtin::Exceeds(Expr::Column(*count), catalog.build(Builtin::Bigint(0), columns)), columns)
    });
    let is_unknown = Expr::Or(vec![has_nulls, Expr::And(vec![has_rows, Expr::IsNull(Box::new(sought.clone()))])]);
    let counts = copy.under(Op::Aggregate(Aggregate { calls: calls.into(), ..Aggregate::default() }));
    Some(outer.clone().join(JoinKind::Anti, rows, vec![test]).join(JoinKind::Anti, counts, vec![is_unknown]))
}
