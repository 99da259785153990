//! Pushes conditions as far down as they keep their meaning, and simplifies the joins that they pass.
//!
//! A volatile condition only moves to its side of a join. Each refusal to move another says why.

use super::carry_constraints::{carry, constraints};
use super::laziness::is_pinned_to;
use super::place_volatile::place_volatile;
use crate::optimizer::ir::{
    Against, ColId, ColSet, Columns, Definition, Expr, GroupKey, JoinKind, Op, Rel, Union, Volatility,
};
use crate::optimizer::{Builtin, Catalog};

pub struct Pusher<'a> {
    pub catalog: &'a dyn Catalog,
    pub columns: &'a Columns,
}

impl Pusher<'_> {
    /// `rel` filtered by `conditions`, none of which is volatile.
    pub fn push(&self, rel: Rel, conditions: Vec<Expr>) -> Rel {
        self.sink(rel, self.tidy(conditions))
    }

    /// Like `push`, for conditions that are tidy.
    fn sink(&self, rel: Rel, conditions: Vec<Expr>) -> Rel {
        self.catalog.take_step();
        if conditions.iter().any(is_never_true) {
            return empty(&rel);
        }
        match &rel.op {
            Op::Empty(_) => rel,
            Op::Filter(_) => {
                let (Op::Filter(own), [input]) = rel.into_parts() else { unreachable!() };
                let (volatile, own): (Vec<_>, Vec<_>) = own.into_iter().partition(Expr::is_volatile);
                volatile.into_iter().fold(self.push(input, [own, conditions].concat()), place_volatile)
            }
            Op::Project(definitions) => {
                // Spelled out, a volatile column would be drawn twice.
                let stays = |(_, value): &&Definition| value.is_volatile() || is_pinned_to(value, &rel.inputs[0]);
                let staying: ColSet = definitions.iter().filter(stays).map(|(id, _)| *id).collect();
                let (kept, moved): (Vec<_>, Vec<_>) = conditions.into_iter().partition(|c| c.mentions(&staying));
                let moved = moved.into_iter().map(|condition| condition.expanded(definitions)).collect();
                self.push_below(rel, moved, kept)
            }
            Op::Join(..) => self.push_into_join(rel, conditions),
            Op::UnionAll(_) => self.push_into_union(rel, conditions),
            _ if rel.inputs.len() != 1 => rel.map_inputs(|input| self.push(input, vec![])).filter(conditions),
            op => {
                let input = if conditions.is_empty() { ColSet::default() } else { rel.inputs[0].columns() };
                let defined: ColSet = op.defined().into_iter().collect();
                let may_pass =
                    |condition: &Expr| !condition.mentions(&defined) && self.may_pass(&rel, &input, condition);
                let (moved, kept) = conditions.into_iter().partition(may_pass);
                self.push_below(rel, moved, kept)
            }
        }
    }

    fn may_pass(&self, rel: &Rel, input: &ColSet, condition: &Expr) -> bool {
        let keeps_whole_groups = |keys: &[GroupKey]| {
            let keys = keys.iter().map(|key| key.column).collect();
            // A subquery would run once a row instead of once a group.
            !condition.has_subplan() && condition.treats_groups_alike(&keys, input, self.columns)
        };
        match &rel.op {
            Op::Order(_) | Op::ProjectSet(_) => true,
            // Without keys, or with an empty grouping set, no input still makes a row.
            Op::Aggregate(aggregate) if aggregate.keys.is_empty() || aggregate.sets.is_some() => false,
            Op::Aggregate(aggregate) => keeps_whole_groups(&aggregate.keys),
            Op::Window(window) => keeps_whole_groups(&window.partition),
            Op::FirstOfGroup(keys) => keeps_whole_groups(keys),
            // Anything else could reveal a hidden row through an error or a side effect.
            Op::Barrier(Against::Leaks) => condition.facts().leakproof,
            Op::Barrier(Against::Errors) => !condition.facts().can_fail && !condition.mentions(&rel.fragile_columns()),
            // A limit would count other rows.
            _ => false,
        }
    }

    fn push_below(&self, rel: Rel, moved: Vec<Expr>, kept: Vec<Expr>) -> Rel {
        let (op, [input]) = rel.into_parts();
        let rel = self.push(input, moved).under(op);
        let makes_rows_from_none =
            matches!(&rel.op, Op::Aggregate(aggregate) if aggregate.keys.is_empty() || aggregate.sets.is_some());
        if is_empty(&rel.inputs[0]) && !makes_rows_from_none && !matches!(rel.op, Op::Limit(_)) {
            return empty(&rel);
        }
        rel.filter(kept)
    }

    fn push_into_union(&self, rel: Rel, conditions: Vec<Expr>) -> Rel {
        let Op::UnionAll(union) = rel.op else { unreachable!() };
        let (mut inputs, mut branches) = (vec![], vec![]);
        for (input, branch) in rel.inputs.into_iter().zip(union.branches) {
            let own = conditions.iter().map(|condition| condition.clone().renamed(&union.columns, &branch)).collect();
            let input = self.push(input, own);
            if !is_empty(&input) {
                inputs.push(input);
                branches.push(branch);
            }
        }
        match inputs.len() {
            0 => Rel::leaf(Op::Empty(union.columns)),
            1 => inputs
                .remove(0)
                .project(union.columns.into_iter().zip(branches.remove(0).into_iter().map(Expr::Column)).collect()),
            _ => Rel { op: Op::UnionAll(Union { columns: union.columns, branches }), inputs },
        }
    }

    fn push_into_join(&self, mut rel: Rel, mut conditions: Vec<Expr>) -> Rel {
        reduce_outer_join(&mut rel, &conditions);
        let (Op::Join(kind, mut on), [mut left, mut right]) = rel.into_parts() else { unreachable!() };
        let drops_left = matches!(kind, JoinKind::Inner | JoinKind::Semi);
        for (side, drops) in [(&mut left, drops_left), (&mut right, kind != JoinKind::Full)] {
            if drops {
                reduce_outer_joins(side, &on);
            }
            reduce_outer_joins(side, if kind == JoinKind::Inner { &conditions } else { &[] });
        }
        let (left_columns, right_columns) = (left.columns(), right.columns());
        if kind == JoinKind::Left
            && let Some(at) = conditions.iter().position(|condition| selects_unmatched(condition, &on, &right_columns))
        {
            conditions.remove(at);
            let nulls = right_columns
                .iter()
                .map(|id| (id, self.catalog.build(Builtin::Null(self.columns[id].ty), self.columns)));
            let nulls: Vec<Definition> = nulls.collect();
            return self.push(left.join(JoinKind::Anti, right, on).project(nulls), conditions);
        }

        let (mut to_left, mut to_right, mut above) = (vec![], vec![], vec![]);
        on = self.tidy(on);
        if kind == JoinKind::Inner {
            // Most of a large join's conditions only pass through on their way to the left.
            to_left.extend(conditions.extract_if(.., |c| !c.mentions(&right_columns) && c.mentions(&left_columns)));
            on = self.tidy([on, std::mem::take(&mut conditions)].concat());
        }
        for condition in conditions {
            match kind != JoinKind::Full && !condition.mentions(&right_columns) {
                true => to_left.push(condition),
                // It sees the NULLs that the join adds.
                false => above.push(condition),
            }
        }
        let mut kept = vec![];
        for condition in on {
            match (condition.mentions(&left_columns), condition.mentions(&right_columns)) {
                _ if kind == JoinKind::Full => kept.push(condition),
                (true, false) if drops_left && condition.is_volatile() => left = left.filter(vec![condition]),
                (false, true) if condition.is_volatile() => right = right.filter(vec![condition]),
                _ if condition.is_volatile() => kept.push(condition),
                // Free of both sides, it decides once for the whole join.
                (false, false) if drops_left => above.push(condition),
                (_, false) if drops_left => to_left.push(condition),
                (false, _) => to_right.push(condition),
                _ => {
                    to_right.extend(condition.implied_for(&right_columns));
                    to_left.extend(condition.implied_for(&left_columns).filter(|_| drops_left));
                    kept.push(condition);
                }
            }
        }
        if kind != JoinKind::Full {
            to_left.extend(above.iter().filter_map(|condition| condition.implied_for(&left_columns)));
        }

        left = if matches!(left.op, Op::Join(..)) { self.sink(left, to_left) } else { self.push(left, to_left) };
        if kind != JoinKind::Full {
            to_right.extend(carry(self, &constraints(&left), &kept, &right, &right_columns));
        }
        right = self.push(right, to_right);
        if drops_left {
            let mut learnt = carry(self, &constraints(&right), &kept, &left, &left_columns);
            if !learnt.is_empty() {
                let known = constraints(&left);
                learnt.retain(|condition| !known.iter().any(|(_, have)| *have == condition));
            }
            if !learnt.is_empty() {
                left = self.push(left, learnt);
            }
        }

        let is_void = above.iter().any(is_never_true)
            || (is_empty(&left) && kind != JoinKind::Full)
            || (is_empty(&right) && drops_left);
        let joined = match (&left.op, &right.op) {
            (Op::OneRow, _) if kind == JoinKind::Inner => right.filter(kept),
            (_, Op::OneRow) if kind == JoinKind::Inner => left.filter(kept),
            _ => left.join(kind, right, kept),
        };
        if is_void { empty(&joined) } else { joined.filter(above) }
    }

    /// Folds constants, splits conjunctions and drops repeats.
    fn tidy(&self, conditions: Vec<Expr>) -> Vec<Expr> {
        without_repeats(conditions.into_iter().flat_map(|c| self.fold(c).into_conjuncts()).collect())
    }

    /// Evaluates what substitution has left without columns.
    fn fold(&self, expr: Expr) -> Expr {
        let junction = |parts: Vec<Expr>, decisive: bool, join: fn(Vec<Expr>) -> Expr| {
            let parts: Vec<Expr> = parts
                .into_iter()
                .map(|part| self.fold(part))
                .filter(|part| *part != Expr::Bool(Some(!decisive)))
                .collect();
            if parts.contains(&Expr::Bool(Some(decisive))) {
                Expr::Bool(Some(decisive))
            } else {
                join(without_repeats(parts))
            }
        };
        match expr {
            Expr::And(parts) => junction(parts, false, Expr::all),
            Expr::Or(parts) => junction(parts, true, Expr::any),
            _ if expr.args().is_empty()
                || expr.contains(&|part| matches!(part, Expr::Column(_) | Expr::Subquery(..))) =>
            {
                expr
            }
            _ if expr.facts().volatility == Volatility::Immutable && !expr.facts().can_fail => {
                self.catalog.evaluate(&expr, self.columns)
            }
            _ => expr,
        }
    }
}

/// Where a condition drops all null-extended rows of a side, the join need not make them.
fn reduce_outer_join(rel: &mut Rel, conditions: &[Expr]) {
    let Op::Join(kind @ (JoinKind::Left | JoinKind::Full), _) = &mut rel.op else { return };
    let [left, right] = [0, 1].map(|side| {
        let columns = rel.inputs[side].columns();
        conditions.iter().any(|condition| condition.rejects_nulls(&columns))
    });
    *kind = match (*kind, left, right) {
        (JoinKind::Left, _, true) | (_, true, true) => JoinKind::Inner,
        (JoinKind::Full, false, true) => {
            rel.inputs.swap(0, 1);
            JoinKind::Left
        }
        (_, true, false) => JoinKind::Left,
        (kind, ..) => kind,
    };
}

/// The same for the outer joins among the joins at the top of `rel`, by conditions that cannot move down to them.
fn reduce_outer_joins(rel: &mut Rel, conditions: &[Expr]) {
    if !conditions.is_empty() && matches!(rel.op, Op::Join(..) | Op::Filter(_)) {
        reduce_outer_join(rel, conditions);
        let preserved = if matches!(rel.op, Op::Join(JoinKind::Inner, _)) { 2 } else { 1 };
        rel.inputs.iter_mut().take(preserved).for_each(|input| reduce_outer_joins(input, conditions));
    }
}

fn without_repeats(mut conditions: Vec<Expr>) -> Vec<Expr> {
    if conditions.len() > 1 {
        let mut seen = hashbrown::HashSet::new();
        conditions.retain(|condition| condition.is_volatile() || seen.insert(condition.clone()));
    }
    conditions
}

fn is_never_true(condition: &Expr) -> bool {
    matches!(condition, Expr::Bool(Some(false) | None))
}

fn is_empty(rel: &Rel) -> bool {
    matches!(rel.op, Op::Empty(_))
}

fn empty(like: &Rel) -> Rel {
    Rel::leaf(Op::Empty(like.columns().iter().collect::<Vec<ColId>>()))
}

/// Whether `condition` is `column IS NULL` for a right column that no match can have NULL.
fn selects_unmatched(condition: &Expr, on: &[Expr], right: &ColSet) -> bool {
    let Expr::IsNull(tested) = condition else { return false };
    let column = tested.bare_column().filter(|column| right.contains(*column));
    column.is_some_and(|column| on.iter().any(|term| term.rejects_nulls(&ColSet::from_iter([column]))))
}
