//! Frees a dependent relation of its outer columns (Neumann and Kemper, "Unnesting Arbitrary Queries", 2015).
//!
//! The result is a relation that is computed once, and conditions that pick from it the rows of each outer row.
//! Conditions on outer columns rise through the tree. An operator that works on groups of rows lets equalities
//! through by also grouping on their inner side. Whatever cannot rise is evaluated against the domain, the distinct
//! outer values, and the condition becomes "the domain's value is this outer row's".

use crate::optimizer::ir::{
    Aggregate, ColId, ColSet, Columns, Definition, EmptyResult, Expr, GroupKey, JoinKind, Limit, Op, Rel, Window,
};
use crate::optimizer::{Builtin, Catalog};

pub struct Decorrelator<'a> {
    pub catalog: &'a dyn Catalog,
    pub columns: &'a mut Columns,
    /// Where the outer values come from.
    pub outer: &'a Rel,
    /// The columns of `outer` that the dependent relation uses.
    pub parameters: ColSet,
    /// The result holds more than a rearrangement of the original, and may well cost more.
    pub is_speculative: bool,
}

pub struct Freed {
    pub rel: Rel,
    pub conditions: Vec<Expr>,
}

/// A relation with a copy of the domain joined in.
struct Bound {
    rel: Rel,
    /// Groups by the copy's columns, in the order of the parameters.
    keys: Vec<GroupKey>,
}

impl Decorrelator<'_> {
    pub fn free(&mut self, rel: Rel) -> Option<Freed> {
        if !rel.outer_columns().intersects(&self.parameters) {
            return Some(Freed { rel, conditions: vec![] });
        }
        match rel.op {
            Op::Join(..) => self.free_join(rel),
            Op::UnionAll(_) => self.free_union(rel),
            Op::Aggregate(ref aggregate) if aggregate.keys.is_empty() => self.free_total(rel),
            Op::Limit(_) => self.free_limit(rel),
            Op::Filter(_) | Op::Project(_) | Op::ProjectSet(_) | Op::Order(_) | Op::Aggregate(_) | Op::Window(_) => {
                let (op, [input]) = rel.into_parts();
                let input = self.free(input)?;
                self.free_above(op, input)
            }
            // Only leakproof conditions may pass a barrier, and the rest gain nothing from a join.
            _ => None,
        }
    }

    fn free_above(&mut self, mut op: Op, mut input: Freed) -> Option<Freed> {
        if let Op::Filter(conditions) = op {
            let (rising, staying): (Vec<_>, Vec<_>) =
                conditions.into_iter().partition(|c| c.mentions(&self.parameters));
            input.conditions.extend(rising);
            return Some(Freed { rel: input.rel.filter(staying), ..input });
        }
        if op.uses().intersects(&self.parameters) {
            let bound = self.bind(input)?;
            op.exprs_mut().into_iter().for_each(|expr| self.localize(expr, &bound.keys));
            input = self.release(bound)?;
        }
        let keys = match &mut op {
            Op::Aggregate(Aggregate { keys, sets: None, .. }) => keys,
            Op::Aggregate(_) => return None,
            Op::Window(window) => &mut window.partition,
            _ => return Some(Freed { rel: input.rel.under(op), ..input }),
        };
        let input = self.group(input, keys)?;
        if matches!(&op, Op::Window(window) if window.partition.iter().any(|key| key.ordering.is_none())) {
            return None;
        }
        Some(Freed { rel: input.rel.under(op), ..input })
    }

    /// Adds to `keys` what keeps the rows of different outer rows in different groups.
    pub fn group(&mut self, input: Freed, keys: &mut Vec<GroupKey>) -> Option<Freed> {
        let inner = input.rel.columns();
        let is_key = |condition: &Expr| {
            condition.as_equality().and(condition.split(&inner)).is_some_and(|(comparison, side, expr, _)| {
                !expr.mentions(&self.parameters) && self.catalog.group_key(ColId(0), comparison, side).is_some()
            })
        };
        let mut input = match input.conditions.iter().all(|condition| !condition.mentions(&inner) || is_key(condition))
        {
            true => input,
            false => {
                let bound = self.bind(input)?;
                self.release(bound)?
            }
        };
        let inner = input.rel.columns();
        let mut definitions = vec![];
        for condition in &mut input.conditions {
            let Some((comparison, side, expr, _)) = condition.split(&inner) else { continue };
            let comparison = comparison.clone();
            let native = expr.bare_column().filter(|column| comparison.is_native_to(*column, self.columns));
            let column = match native {
                Some(column) => column,
                None if expr.ty(self.columns).collation != comparison.collation => return None,
                None => {
                    let column = self.columns.add(self.catalog.describe(expr.ty(self.columns)));
                    definitions
                        .push((column, std::mem::replace(&mut condition.args_mut()[side], Expr::Column(column))));
                    column
                }
            };
            if !keys.iter().any(|key| key.column == column) {
                keys.push(self.catalog.group_key(column, &comparison, side)?);
            }
        }
        Some(Freed { rel: input.rel.project(definitions), ..input })
    }

    /// An aggregate without keys, grouped instead. An outer row that finds no group must be given the values in the
    /// returned definitions, which are over the grouped relation with NULLs for a missing row.
    pub fn free_groups(&mut self, rel: Rel) -> Option<(Freed, Vec<Definition>)> {
        let (Op::Aggregate(mut aggregate), [input]) = rel.into_parts() else { return None };
        // As written, the least or greatest value may be one step into an index.
        self.is_speculative |= aggregate.has_only_extremes() && !input.contains(&|op| matches!(op, Op::Join(..)));
        let mut repairs = vec![];
        for (column, call) in &mut aggregate.calls {
            match call.aggregate()?.on_empty {
                EmptyResult::Null => {}
                EmptyResult::Zero => {
                    let count = self.columns.twin(*column);
                    repairs.push((*column, self.catalog.build(Builtin::ZeroIfNull(Expr::Column(count)), self.columns)));
                    *column = count;
                }
                EmptyResult::Unknown => return None,
            }
        }
        let input = self.free(input)?;
        aggregate.sets.is_none().then_some(())?;
        Some((self.free_above(Op::Aggregate(aggregate), input)?, repairs))
    }

    /// An aggregate without keys has a row for each outer value, so the domain supplies those that have no group.
    fn free_total(&mut self, rel: Rel) -> Option<Freed> {
        let (mut groups, repairs) = self.free_groups(rel)?;
        let domain = self.domain()?;
        groups.conditions.iter_mut().for_each(|condition| self.localize(condition, &domain.keys));
        let rel = domain.rel.join(JoinKind::Left, groups.rel, groups.conditions).project(repairs);
        self.release(Bound { rel, keys: domain.keys })
    }

    /// Numbers the rows of each outer row, and keeps the first ones.
    fn free_limit(&mut self, rel: Rel) -> Option<Freed> {
        let (Op::Limit(limit @ Limit { offset: None, .. }), [input]) = rel.into_parts() else { return None };
        let count = self.catalog.build(Builtin::Bigint(limit.rows_read()? as i64), self.columns);
        let order = input.ordering().iter().map(|key| self.catalog.peer_key(*key)).collect::<Option<_>>()?;
        let call = self.catalog.build(Builtin::RowNumber, self.columns);
        let number = self.columns.add(self.catalog.describe(call.ty(self.columns)));
        let window =
            Window { frame: None, partition: vec![], order, offsets: [None, None], calls: vec![(number, call)] };
        let is_early =
            Expr::Not(Box::new(self.catalog.build(Builtin::Exceeds(Expr::Column(number), count), self.columns)));
        self.is_speculative = true;
        self.free(without_order(input).under(Op::Window(window)).filter(vec![is_early]))
    }

    fn free_join(&mut self, rel: Rel) -> Option<Freed> {
        let (Op::Join(kind, mut on), [left, mut right]) = rel.into_parts() else { unreachable!() };
        let mut left = self.free(left).filter(|_| kind != JoinKind::Full)?;
        if kind == JoinKind::Inner && !right.outer_columns().intersects(&left.rel.columns()) {
            let right = self.free(right)?;
            left.conditions.extend(right.conditions);
            return self.free_above(Op::Filter(on), Freed { rel: left.rel.join(kind, right.rel, vec![]), ..left });
        }
        if ColSet::of(&on).union(&right.outer_columns()).intersects(&self.parameters) {
            // The right side then depends on its neighbour alone, and is unnested from it in turn.
            let bound = self.bind(left)?;
            on.iter_mut().for_each(|condition| self.localize(condition, &bound.keys));
            right.walk_mut(&mut |rel| rel.op.exprs_mut().into_iter().for_each(|expr| self.localize(expr, &bound.keys)));
            left = self.release(bound)?;
        }
        Some(Freed { rel: left.rel.join(kind, right, on), ..left })
    }

    fn free_union(&mut self, rel: Rel) -> Option<Freed> {
        let Op::UnionAll(mut union) = rel.op else { unreachable!() };
        let (mut inputs, mut keys) = (vec![], vec![]);
        for (input, branch) in rel.inputs.into_iter().zip(&mut union.branches) {
            let input = self.free(input)?;
            let bound = self.bind(input)?;
            branch.extend(bound.keys.iter().map(|key| key.column));
            inputs.push(bound.rel);
            keys = bound.keys;
        }
        for key in &mut keys {
            key.column = self.columns.twin(key.column);
            union.columns.push(key.column);
        }
        self.release(Bound { rel: Rel { op: Op::UnionAll(union), inputs }, keys })
    }

    /// The distinct outer values, from a second run of the outer query.
    fn domain(&mut self) -> Option<Bound> {
        if !self.outer.facts().may_run_ahead() || !self.outer.is_repeatable() {
            return None;
        }
        let (copy, names) = self.outer.duplicate(self.columns);
        let key = |parameter: ColId| {
            let column = &self.columns[parameter];
            let equality = self.catalog.identity(column.ty, true).filter(|_| column.equal_is_identical)?;
            self.catalog.group_key(names[&parameter], &equality, 0)
        };
        let keys: Vec<GroupKey> = self.parameters.iter().map(key).collect::<Option<_>>()?;
        self.is_speculative = true;
        Some(Bound { rel: copy.under(Op::Aggregate(Aggregate { keys: keys.clone(), ..Aggregate::default() })), keys })
    }

    fn bind(&mut self, mut input: Freed) -> Option<Bound> {
        let domain = self.domain()?;
        input.conditions.iter_mut().for_each(|condition| self.localize(condition, &domain.keys));
        Some(Bound { rel: domain.rel.join(JoinKind::Inner, input.rel, input.conditions), keys: domain.keys })
    }

    fn release(&self, bound: Bound) -> Option<Freed> {
        let matches = |(parameter, key): (ColId, &GroupKey)| {
            let may_be_null = !self.outer.is_never_null(parameter, self.columns);
            let equality = self.catalog.identity(self.columns[parameter].ty, may_be_null)?;
            Some(Expr::compare(equality, Expr::Column(key.column), Expr::Column(parameter)))
        };
        let conditions = self.parameters.iter().zip(&bound.keys).map(matches).collect::<Option<_>>()?;
        Some(Freed { rel: bound.rel, conditions })
    }

    /// Makes `expr` read a copy of the domain instead of the outer row.
    fn localize(&self, expr: &mut Expr, keys: &[GroupKey]) {
        expr.substitute(&|column| {
            self.parameters.iter().position(|id| id == column).map(|at| Expr::Column(keys[at].column))
        });
    }
}

/// `rel` without the sort that gives it its order.
pub fn without_order(mut rel: Rel) -> Rel {
    match rel.op {
        Op::Order(_) => rel.inputs.remove(0),
        Op::Project(_) | Op::Filter(_) => rel.map_inputs(without_order),
        _ => rel,
    }
}
