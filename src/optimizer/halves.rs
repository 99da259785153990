//! An aggregate in two steps, so that the first can run below joins or in the branches of a union.

use std::rc::Rc;

use super::ir::{Aggregate, ColId, ColSet, Columns, Definition, Expr, GroupKey, Op, Rel};
use super::{Catalog, Split};

/// Written in the columns of the aggregate's [`source`].
pub struct Halves {
    /// The calls of the first step.
    pub partial: Vec<Definition>,
    /// The columns that the keys read.
    pub grouped: ColSet,
    /// What finishes the work, from the lowest up. The first only computes keys.
    pub rest: [Op; 3],
    /// The calls as they were, for a first step that needs no second.
    pub whole: Vec<Definition>,
    /// The columns that are the same throughout each final group.
    pub fixed: ColSet,
    ignores_null_rows: bool,
}

/// An aggregate and the projections right below it.
fn layers(aggregate: &Rel) -> impl Iterator<Item = &Rel> {
    std::iter::successors(Some(aggregate), |rel| rel.inputs.first().filter(|input| matches!(input.op, Op::Project(_))))
}

/// What an aggregate reads, apart from projections.
pub fn source(aggregate: &Rel) -> &Rel {
    &layers(aggregate).last().expect("the aggregate itself").inputs[0]
}

/// Whether it is an aggregate whose first step may also meet rows that are dropped later.
pub fn may_start_early(rel: &Rel) -> bool {
    matches!(rel.op, Op::Aggregate(_)) && layers(rel).all(|layer| layer.op.facts().may_run_ahead())
}

/// A key for the first step, whose groups hold only values that no expression can tell apart.
pub fn exact_key(column: ColId, columns: &Columns, catalog: &dyn Catalog) -> Option<GroupKey> {
    let equality = catalog.identity(columns[column].ty, false).filter(|_| columns[column].equal_is_identical)?;
    catalog.group_key(column, &equality, 0).filter(|key| key.hashable)
}

impl Halves {
    /// Nothing unless `split` knows the steps of each call.
    pub fn of(rel: &Rel, mut split: impl FnMut(&Definition) -> Option<Rc<Split>>) -> Option<Halves> {
        let Op::Aggregate(aggregate) = &rel.op else { return None };
        let spell_out = |expr: Expr| {
            layers(rel).fold(expr, |expr, layer| match &layer.op {
                Op::Project(definitions) => expr.expanded(definitions),
                _ => expr,
            })
        };
        let (mut partial, mut combining, mut results, mut ignores_null_rows) = (vec![], vec![], vec![], true);
        for definition @ (column, call) in &aggregate.calls {
            // GROUPING() only looks at the keys.
            if call.aggregate().is_none() {
                combining.push(definition.clone());
                continue;
            }
            let split = split(definition)?;
            partial.extend(split.partial.iter().map(|(column, call)| (*column, spell_out(call.clone()))));
            combining.extend_from_slice(&split.combining);
            results.push((*column, split.result.clone()));
            ignores_null_rows &= split.ignores_null_rows;
        }
        let keys = rel.op.key_columns().into_iter();
        let mut keys: Vec<Definition> = keys.map(|column| (column, spell_out(Expr::Column(column)))).collect();
        let grouped = ColSet::of(keys.iter().map(|(_, value)| value));
        keys.retain(|(column, value)| *value != Expr::Column(*column));
        let whole = aggregate.calls.iter().map(|(column, call)| (*column, spell_out(call.clone()))).collect();
        let fixed = rel.op.key_columns().into_iter().filter(|_| aggregate.sets.is_none()).collect();
        let second = Op::Aggregate(Aggregate { calls: combining, ..aggregate.clone() });
        Some(Halves {
            partial,
            grouped,
            rest: [Op::Project(keys), second, Op::Project(results)],
            whole,
            fixed,
            ignores_null_rows,
        })
    }

    /// Whether a row adds nothing to any call when all of `columns` are NULL.
    pub fn ignores_rows_without(&self, columns: &ColSet) -> bool {
        let mut arguments = self.partial.iter().flat_map(|(_, call)| call.args());
        self.ignores_null_rows && arguments.all(|argument| argument.is_null_without(columns))
    }
}
