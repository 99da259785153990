//! Turns subqueries and lateral joins into ordinary joins.
//!
//! A join computes the subquery for outer rows that might never have asked, so nothing in it may fail or be volatile.
//! The exception is what PostgreSQL itself joins: a plain IN or EXISTS among the conditions of WHERE. The search can
//! still run the result as an index lookup for each outer row.

use super::decorrelate::{Decorrelator, Freed, without_order};
use super::exclude::exclude;
use super::laziness::{is_plain, may_be_endless, may_compute_ahead};
use super::lift_projections::lift_projections;
use super::shield::shield;
use super::{drop_unused, is_cheaper, rewrite_each};
use crate::optimizer::ir::{
    Aggregate, ColId, ColSet, Definition, Expr, Facts, JoinKind, Op, Rel, Statement, SubqueryCall, SubqueryKind,
};
use crate::optimizer::{Builtin, Context};

pub fn unnest(statement: &mut Statement, context: Context) {
    let mut ahead = ColSet::default();
    rewrite_each(statement, |statement, rel| {
        Unnester { statement, context, is_speculative: false, ahead: &mut ahead }.visit(rel)
    });
    drop_unused(statement);
    shield(statement, ahead);
}

struct Unnester<'a> {
    statement: &'a mut Statement,
    context: Context<'a>,
    /// The rewrite under way may cost more than the original, and must be weighed against it.
    is_speculative: bool,
    /// The columns that are now computed for outer rows that do not exist too.
    ahead: &'a mut ColSet,
}

/// A private copy of a subquery that reads the caller's expressions.
struct Instance {
    rel: Rel,
    output: Vec<ColId>,
    test: Option<Expr>,
}

/// A relation to join to the outer one.
struct Attachment {
    kind: JoinKind,
    freed: Freed,
}

impl Attachment {
    fn to(self, outer: Rel) -> Rel {
        outer.join(self.kind, self.freed.rel, self.freed.conditions)
    }
}

impl Unnester<'_> {
    fn visit(&mut self, rel: Rel) -> Rel {
        self.context.catalog.take_step();
        let mut rel = rel.map_inputs(|input| self.visit(input));
        if let Op::Join(kind, on) = &mut rel.op {
            // As filters, the subqueries of an inner join's condition, or those about a nullable side alone, can join.
            let (kind, left) = (*kind, rel.inputs[0].columns());
            let moves = |c: &mut Expr| {
                c.has_subplan() && (kind == JoinKind::Inner || (kind != JoinKind::Full && !c.mentions(&left)))
            };
            let moved: Vec<Expr> = on.extract_if(.., moves).collect();
            if kind == JoinKind::Inner {
                let joined = self.unnest_lateral(rel);
                return self.unnest_expressions(joined.filter(moved));
            }
            if !moved.is_empty() {
                rel.inputs[1] = self.unnest_expressions(std::mem::take(&mut rel.inputs[1]).filter(moved));
            }
            return self.unnest_lateral(rel);
        }
        self.unnest_expressions(rel)
    }

    fn unnest_expressions(&mut self, rel: Rel) -> Rel {
        if !matches!(rel.op, Op::Filter(_) | Op::Project(_) | Op::Aggregate(_))
            || !rel.op.exprs().iter().any(|e| e.has_subplan())
        {
            return rel;
        }
        // A join loses the order. Sorting restores it, unless it is an order among the rows of a set-returning function.
        let order = rel.inputs[0].ordering().to_vec();
        if !order.is_empty() && rel.inputs[0].contains(&|op| matches!(op, Op::ProjectSet(_))) {
            return rel;
        }
        let (mut op, [mut input]) = rel.into_parts();
        let mut has_joined = false;
        if let Op::Filter(conditions) = &mut op {
            // The plain conditions first: they shrink the domain.
            input = input.filter(conditions.extract_if(.., |c| !c.has_subplan() && !c.is_volatile()).collect());
            for condition in std::mem::take(conditions) {
                let original = |outer: Rel| outer.filter(vec![condition.clone()]);
                let join = self.filtering_join(&input, &condition);
                if let Some(join) = join.filter(|join| self.pays(&input, join, original, |rel| rel)) {
                    (input, has_joined) = (join.to(input), true);
                } else if let Some(rest) = self.not_in(&input, &condition) {
                    (input, has_joined) = (rest, true);
                } else {
                    conditions.push(condition);
                }
            }
        }
        let is_filter = matches!(op, Op::Filter(_));
        for expr in op.exprs_mut() {
            has_joined |= self.unnest_values(&mut input, expr, is_filter);
        }
        if has_joined && !order.is_empty() {
            input = input.under(Op::Order(order));
        }
        match op {
            Op::Filter(conditions) => input.filter(conditions),
            op => input.under(op),
        }
    }

    /// Whether `join`, finished by `joined`, should replace what `original` makes of `outer`.
    fn pays(
        &mut self,
        outer: &Rel,
        join: &Attachment,
        original: impl Fn(Rel) -> Rel,
        joined: impl Fn(Rel) -> Rel,
    ) -> bool {
        if !std::mem::take(&mut self.is_speculative) {
            return true;
        }
        let rel = joined(outer.clone().join(join.kind, join.freed.rel.clone(), join.freed.conditions.clone()));
        is_cheaper(&rel, &original(outer.clone()), self.statement, self.context)
    }

    /// `outer` under a NOT IN whose subquery is the same for all rows, if joins cost less than the subquery does.
    fn not_in(&mut self, outer: &Rel, condition: &Expr) -> Option<Rel> {
        let Expr::Not(negated) = condition else { return None };
        let Expr::Subquery(call, args) = &**negated else { return None };
        let own = outer.columns();
        let instance = self.instantiate(call, args, &own).filter(|_| call.kind == SubqueryKind::Any)?;
        if instance.rel.outer_columns().intersects(&own) || !may_compute_ahead(&instance.rel, outer, self.statement) {
            return None;
        }
        let rows = without_order(instance.rel);
        let joined = exclude(outer, rows, instance.test?, &mut self.statement.columns, self.context.catalog)?;
        is_cheaper(&joined, &outer.clone().filter(vec![condition.clone()]), self.statement, self.context)
            .then_some(joined)
    }

    /// The semi or anti join that keeps the same rows as `condition`.
    fn filtering_join(&mut self, outer: &Rel, condition: &Expr) -> Option<Attachment> {
        let (is_negated, subquery) = match condition {
            Expr::Not(negated) => (true, &**negated),
            _ => (false, condition),
        };
        let Expr::Subquery(call, args) = subquery else { return None };
        let wants_match = match call.kind {
            SubqueryKind::Exists | SubqueryKind::Any => !is_negated,
            SubqueryKind::All => is_negated,
            _ => return None,
        };
        let own = outer.columns();
        let instance = self.instantiate(call, args, &own)?;
        let is_correlated = instance.rel.outer_columns().intersects(&own);
        let is_in = call.kind == SubqueryKind::Any && !is_negated;
        let may_join = match is_correlated {
            true => {
                let is_joinable =
                    call.kind == SubqueryKind::Exists || (is_in && self.context.settings.joins_correlated_in);
                (is_joinable && is_plain(&instance.rel))
                    || (may_compute_ahead(&instance.rel, outer, self.statement) && !Facts::of(&instance.test).can_fail)
            }
            false => is_in || !may_be_endless(outer, self.statement),
        };
        if !may_join {
            return None;
        }
        let mut conditions = vec![];
        if let Some(test) = instance.test {
            let is_known = |side: &Expr| {
                let columns = &self.statement.columns;
                side.bare_column()
                    .is_some_and(|id| outer.is_never_null(id, columns) || instance.rel.is_never_null(id, columns))
            };
            let is_two_valued = matches!(&test, Expr::Compare(_, sides) if sides.iter().all(is_known));
            let sought = if call.kind == SubqueryKind::All { Expr::Not(Box::new(test.clone())) } else { test.clone() };
            conditions = match wants_match || is_two_valued {
                true => sought.into_conjuncts(),
                // One unknown comparison also rules the row out. If the subquery is the same for all rows, there are faster ways.
                false if is_correlated => vec![Expr::Or(vec![sought, Expr::IsNull(Box::new(test))])],
                false => return None,
            };
        }
        let mut freed =
            self.decorrelate(outer, without_order(instance.rel), |decorrelator, rel| decorrelator.free(rel))?;
        freed.conditions.extend(conditions);
        Some(Attachment { kind: if wants_match { JoinKind::Semi } else { JoinKind::Anti }, freed })
    }

    /// Replaces the subqueries in `expr` with columns joined to `outer`. With `null_is_false`, `expr` may turn from
    /// NULL to FALSE. Returns whether it joined anything.
    fn unnest_values(&mut self, outer: &mut Rel, expr: &mut Expr, null_is_false: bool) -> bool {
        let is_monotone = null_is_false && matches!(expr, Expr::And(_) | Expr::Or(_));
        let mut has_joined = false;
        for arg in expr.args_mut().iter_mut().filter(|arg| arg.has_subplan()) {
            has_joined |= self.unnest_values(outer, arg, is_monotone);
        }
        let Expr::Subquery(call, args) = &*expr else { return has_joined };
        let own = outer.columns();
        let unnested = self.instantiate(call, args, &own).and_then(|instance| match call.kind {
            _ if !instance.rel.outer_columns().intersects(&own) => None,
            SubqueryKind::Scalar => self.scalar_join(outer, instance, expr),
            SubqueryKind::Exists => self.marking_join(outer, instance),
            SubqueryKind::Any if null_is_false => self.marking_join(outer, instance),
            _ => None,
        });
        let Some((join, value)) = unnested else { return has_joined };
        let result = self.new_column(expr);
        let computing = |value: &Expr, rel: Rel| rel.project(vec![(result, value.clone())]);
        if !self.pays(outer, &join, |rel| computing(expr, rel), |rel| computing(&value, rel)) {
            return has_joined;
        }
        self.ahead.add_all(&join.freed.rel.columns());
        *outer = join.to(std::mem::take(outer));
        *expr = value;
        true
    }

    /// A left join with one row for each outer row that finds any, and the expression that tells whether it did.
    fn marking_join(&mut self, outer: &Rel, instance: Instance) -> Option<(Attachment, Expr)> {
        let rel =
            without_order(instance.rel).filter(instance.test.into_iter().flat_map(Expr::into_conjuncts).collect());
        let count = self.build(Builtin::CountRows);
        let found = self.new_column(&count);
        let total = Some(rel).filter(|rel| may_compute_ahead(rel, outer, self.statement))?;
        let total = total.under(totals(vec![(found, count)]));
        let (freed, repairs) = self.decorrelate(outer, total, |decorrelator, rel| decorrelator.free_groups(rel))?;
        let any = self.build(Builtin::Exceeds(Expr::Column(found).expanded(&repairs), self.build(Builtin::Bigint(0))));
        // Counting reads every match, where the subquery stops at the first.
        self.is_speculative = true;
        Some((Attachment { kind: JoinKind::Left, freed }, any))
    }

    fn scalar_join(&mut self, outer: &Rel, instance: Instance, original: &Expr) -> Option<(Attachment, Expr)> {
        let mut value = Expr::Column(instance.output[0]);
        // What lies above a total stays in the expression, and is evaluated as lazily as before.
        let mut rel = instance.rel;
        while is_above_total(&rel) {
            let (op, [input]) = rel.into_parts();
            value = match op {
                Op::Project(definitions) => value.expanded(&definitions),
                Op::Filter(having) => {
                    let null = self.build(Builtin::Null(value.ty(&self.statement.columns)));
                    self.build(Builtin::Choose(Expr::all(having), value, null))
                }
                _ => value,
            };
            rel = input;
        }
        if !rel.is_total() {
            if !self.context.catalog.has_any_value(value.ty(&self.statement.columns)) {
                return None;
            }
            let (count, any) = (self.build(Builtin::CountRows), self.build(Builtin::AnyValue(value)));
            let (rows, sample) = (self.new_column(&count), self.new_column(&any));
            rel = without_order(rel).under(totals(vec![(rows, count), (sample, any)]));
            // With several rows, the subquery itself raises the error.
            let is_ambiguous = self.build(Builtin::Exceeds(Expr::Column(rows), self.build(Builtin::Bigint(1))));
            value = self.build(Builtin::Choose(is_ambiguous, original.clone(), Expr::Column(sample)));
            self.is_speculative = true;
        }
        let is_speculative = self.is_speculative;
        let total = Some(rel).filter(|rel| may_compute_ahead(rel, outer, self.statement))?;
        let (freed, repairs) = self.decorrelate(outer, total, |decorrelator, rel| decorrelator.free_groups(rel))?;
        self.is_speculative |= is_speculative;
        Some((Attachment { kind: JoinKind::Left, freed }, value.expanded(&repairs)))
    }

    fn unnest_lateral(&mut self, rel: Rel) -> Rel {
        if !rel.inputs[1].outer_columns().intersects(&rel.inputs[0].columns()) {
            return rel;
        }
        // Lifting the right side's projections often leaves nothing dependent, or a bare total.
        let lifted = lift_projections(rel);
        if !matches!(lifted.op, Op::Join(..)) {
            return lifted.map_inputs(|join| self.unnest_lateral(join));
        }
        let (Op::Join(kind, on), [left, right]) = lifted.into_parts() else { unreachable!() };
        match self.lateral_join(&left, kind, &right, &on) {
            Some((join, repairs, above)) => {
                let original = |left: Rel| left.join(kind, right.clone(), on.clone());
                let finish = |rel: Rel| rel.project(repairs.clone()).filter(above.clone());
                if !self.pays(&left, &join, original, finish) {
                    return original(left);
                }
                self.ahead.add_all(&join.freed.rel.columns());
                finish(join.to(left))
            }
            None => left.join(kind, right, on),
        }
    }

    /// The join, the columns to compute after it, and the conditions to test after that.
    fn lateral_join(
        &mut self,
        left: &Rel,
        kind: JoinKind,
        right: &Rel,
        on: &[Expr],
    ) -> Option<(Attachment, Vec<Definition>, Vec<Expr>)> {
        if !right.facts().may_run_ahead() || !(is_plain(right) || may_compute_ahead(right, left, self.statement)) {
            return None;
        }
        if right.is_total() && (kind == JoinKind::Inner || (kind == JoinKind::Left && on.is_empty())) {
            let (freed, repairs) =
                self.decorrelate(left, right.clone(), |decorrelator, rel| decorrelator.free_groups(rel))?;
            return Some((Attachment { kind: JoinKind::Left, freed }, repairs, on.to_vec()));
        }
        if !is_plain(right) && Facts::of(on).can_fail {
            return None;
        }
        let mut freed = self.decorrelate(left, right.clone(), |decorrelator, rel| decorrelator.free(rel))?;
        freed.conditions.extend_from_slice(on);
        Some((Attachment { kind, freed }, vec![], vec![]))
    }

    fn decorrelate<T>(
        &mut self,
        outer: &Rel,
        rel: Rel,
        free: impl Fn(&mut Decorrelator, Rel) -> Option<T>,
    ) -> Option<T> {
        if has_ordered_input(&rel) {
            return None;
        }
        let mut decorrelator = Decorrelator {
            catalog: self.context.catalog,
            columns: &mut self.statement.columns,
            outer,
            parameters: rel.outer_columns().within(&outer.columns()),
            is_speculative: false,
        };
        let freed = free(&mut decorrelator, rel);
        self.is_speculative = freed.is_some() && decorrelator.is_speculative;
        freed
    }

    /// Nothing if the subquery is volatile, or the same for all rows of a relation with the `own` columns.
    fn instantiate(&mut self, call: &SubqueryCall, args: &[Expr], own: &ColSet) -> Option<Instance> {
        self.is_speculative = false;
        if call.facts.and(Facts::of(args)).is_volatile() || !ColSet::of(args).intersects(own) {
            return None;
        }
        let subquery = &self.statement.subqueries[call.id];
        let (mut rel, names) = subquery.tree.rel.duplicate(&mut self.statement.columns);
        let copied: Vec<ColId> =
            names.iter().filter(|(old, _)| self.ahead.contains(**old)).map(|(_, new)| *new).collect();
        self.ahead.extend(copied);
        let given = subquery.parameters.iter().chain(&subquery.operands);
        let value = |column: ColId| match given.clone().position(|id| *id == column) {
            Some(at) => Some(args[at].clone()),
            None => names.get(&column).copied().map(Expr::Column),
        };
        rel.substitute(&value);
        let mut test = subquery.test.clone();
        test.iter_mut().for_each(|test| test.substitute(&value));
        Some(Instance { rel, output: subquery.tree.output.iter().map(|column| names[column]).collect(), test })
    }

    fn build(&self, what: Builtin) -> Expr {
        self.context.catalog.build(what, &self.statement.columns)
    }

    fn new_column(&mut self, value: &Expr) -> ColId {
        let column = self.context.catalog.describe(value.ty(&self.statement.columns));
        self.statement.columns.add(column)
    }
}

fn totals(calls: Vec<Definition>) -> Op {
    Op::Aggregate(Aggregate { calls, ..Aggregate::default() })
}

fn is_above_total(rel: &Rel) -> bool {
    matches!(rel.op, Op::Project(_) | Op::Filter(_) | Op::Order(_))
        && (rel.inputs[0].is_total() || is_above_total(&rel.inputs[0]))
}

/// Whether some operator, such as `array_agg`, is given its rows in an order that the query asked for.
fn has_ordered_input(rel: &Rel) -> bool {
    let is_consumed = matches!(rel.op, Op::Aggregate(_) | Op::Window(_)) && !rel.inputs[0].ordering().is_empty();
    is_consumed || rel.inputs.iter().any(has_ordered_input)
}
