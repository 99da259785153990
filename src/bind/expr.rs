//! Binds scalar expressions.

use std::rc::Rc;

use pgrx::pg_sys::{
    self, Aggref, BoolExprType, GroupingFunc, NodeTag, NullTestType, SubLink, SubLinkType, Var, WindowFunc,
};

use super::templates::hole;
use super::{Binder, Bound, Unsupported};
use crate::optimizer::ir::{ColId, ColSet, Expr, Facts, Subquery, SubqueryCall, SubqueryKind, Type, Volatility};
use crate::postgres::node::{Ptr, list_of};
use crate::postgres::{expr, list};

/// What a subquery adds to its expression's cost, so that conditions with one are tested last.
const SUBPLAN_COST: f64 = 1.0;

impl Binder<'_> {
    pub(super) fn value(&mut self, node: Ptr) -> Bound<Expr> {
        let is_simple = matches!(node.tag(), NodeTag::T_Var | NodeTag::T_Const);
        self.folded(if is_simple { node } else { self.database.planning.fold(node) })
    }

    pub(super) fn conditions(&mut self, node: Option<Ptr>) -> Bound<Vec<Expr>> {
        node.map_or(Ok(vec![]), |node| Ok(self.folded(self.database.planning.fold_condition(node))?.into_conjuncts()))
    }

    fn folded(&mut self, node: Ptr) -> Bound<Expr> {
        if let Some(var) = node.cast::<Var>() {
            let level = &self.levels[self.levels.len() - 1 - var.varlevelsup as usize];
            let column = level.columns.get(&(var.varno, var.varattno));
            return column
                .map(|column| Expr::Column(*column).expanded(&level.constant_keys))
                .ok_or(Unsupported::ForwardReference);
        }
        if let Some(constant) = node.cast() {
            return Ok(self.database.templates.constant(constant));
        }
        self.check_depth()?;
        if let Some(junction) = node.cast::<pg_sys::BoolExpr>() {
            let distinct = junction
                .operands()
                .next()
                .and_then(Ptr::as_distinct_test)
                .filter(|_| junction.boolop == BoolExprType::NOT_EXPR);
            if let Some(comparison) = distinct.map(|test| self.comparison(test, true)).transpose()?.flatten() {
                return Ok(comparison);
            }
            let mut operands: Vec<Expr> =
                junction.operands().map(|operand| self.folded(operand)).collect::<Bound<_>>()?;
            return Ok(match junction.boolop {
                BoolExprType::AND_EXPR => Expr::And(operands),
                BoolExprType::OR_EXPR => Expr::Or(operands),
                _ => Expr::Not(Box::new(operands.remove(0))),
            });
        }
        if let Some(test) = node.cast::<pg_sys::NullTest>().filter(|test| !test.argisrow) {
            let operand = self.folded(test.operand().expect("a test has an operand"))?;
            return Ok(if test.nulltesttype == NullTestType::IS_NULL {
                Expr::IsNull(Box::new(operand))
            } else {
                operand.into_not_null_test()
            });
        }
        if let Some(comparison) = node.cast().map(|call| self.comparison(call, false)).transpose()?.flatten() {
            return Ok(comparison);
        }
        if let Some(link) = node.cast() {
            return self.subquery(link);
        }
        if let Some(grouping) = node.cast::<GroupingFunc>()
            && self.at_level(grouping.agglevelsup, |binder| binder.level().query.groupingSets.is_null())
        {
            // Without grouping sets, every key is in every group.
            return self.value(expr::function(pg_sys::F_INT4_INT8, pg_sys::INT4OID, [expr::bigint(0)]).node());
        }
        if let Some(column) = self.computed_below(node)? {
            return Ok(Expr::Column(column));
        }
        self.call(node)
    }

    fn comparison(&mut self, call: Ptr<pg_sys::OpExpr>, nulls_match: bool) -> Bound<Option<Expr>> {
        let [left, right] = call.operands().collect::<Vec<_>>()[..] else { return Ok(None) };
        let comparison =
            self.database.templates.comparison(call.opno, call.inputcollid, left.result_type(), nulls_match);
        comparison.map(|comparison| Ok(Expr::compare(comparison, self.folded(left)?, self.folded(right)?))).transpose()
    }

    /// For a call that an operator of its own must compute, its column.
    fn computed_below(&mut self, node: Ptr) -> Bound<Option<ColId>> {
        let levels_up = node
            .cast::<Aggref>()
            .map(|call| call.agglevelsup)
            .or(node.cast::<GroupingFunc>().map(|call| call.agglevelsup));
        if let Some(levels_up) = levels_up {
            return self.at_level(levels_up, |binder| binder.aggregate(node.lifted(levels_up))).map(Some);
        }
        if let Some(call) = node.cast::<WindowFunc>() {
            let value = self.call(node)?;
            let known = self
                .level()
                .window_calls
                .iter()
                .find(|(_, (_, known))| *known == value)
                .map(|(_, (column, _))| *column);
            let column = known.filter(|_| !value.is_volatile()).unwrap_or_else(|| {
                let column = self.new_column(&value);
                self.level().window_calls.push((call.winref, (column, value)));
                column
            });
            return Ok(Some(column));
        }
        if !node.returns_set() {
            return Ok(None);
        }
        let value = self.call(node)?;
        let mut levels = std::mem::take(&mut self.level().set_calls);
        let reads = |level: &Vec<(ColId, Expr)>| value.mentions(&level.iter().map(|(column, _)| *column).collect());
        let depth = levels.iter().rposition(reads).map_or(0, |inner| inner + 1);
        levels.resize_with(levels.len().max(depth + 1), Vec::new);
        let column = self.define(value, &mut levels[depth]);
        self.level().set_calls = levels;
        Ok(Some(column))
    }

    /// `node` is a private copy.
    fn aggregate(&mut self, node: Ptr) -> Bound<ColId> {
        let value = match node.cast::<GroupingFunc>() {
            Some(mut grouping) => {
                let keys = self.level().keys.clone();
                let position = |reference: i32| {
                    keys.iter().position(|(key, _)| *key == reference as u32).expect("GROUPING names a key")
                };
                let positions: Vec<usize> = grouping.references().map(position).collect();
                grouping.refs = list::of_integers(positions.iter().map(|at| *at as i32 + 1));
                grouping.args = list_of(
                    positions.iter().enumerate().map(|(hole_at, at)| hole(hole_at, self.columns[keys[*at].1].ty)),
                );
                Expr::Call(
                    self.database.templates.intern(node),
                    positions.iter().map(|at| Expr::Column(keys[*at].1)).collect(),
                )
            }
            None => self.call(node)?,
        };
        let mut aggregates = std::mem::take(&mut self.level().aggregates);
        let column = self.define(value, &mut aggregates);
        self.level().aggregates = aggregates;
        Ok(column)
    }

    /// `node` as a template, with a hole wherever it reads a column, a subquery or a call computed below.
    pub(super) fn call(&mut self, node: Ptr) -> Bound<Expr> {
        let (mut args, mut failure) = (vec![], Ok(()));
        let template = node.map_children(|child| self.cut(child, &mut args, &mut failure));
        failure.map(|()| Expr::Call(self.database.templates.intern(template), args))
    }

    fn cut(&mut self, node: Ptr, args: &mut Vec<Expr>, failure: &mut Bound<()>) -> Ptr {
        let is_hole = matches!(
            node.tag(),
            NodeTag::T_Var | NodeTag::T_SubLink | NodeTag::T_Aggref | NodeTag::T_GroupingFunc | NodeTag::T_WindowFunc
        );
        if !is_hole && !node.returns_set() {
            return node.map_children(|child| self.cut(child, args, failure));
        }
        let arg = self.folded(node).unwrap_or_else(|reason| {
            *failure = Err(reason);
            Expr::TRUE
        });
        let position = args.iter().position(|known| *known == arg).unwrap_or_else(|| {
            args.push(arg);
            args.len() - 1
        });
        hole(position, node.ty())
    }

    /// A source's list of functions, whose calls stay in the template even though they return sets.
    pub(super) fn function_list(&mut self, calls: impl Iterator<Item = Ptr<pg_sys::RangeTblFunction>>) -> Bound<Expr> {
        let (mut args, mut failure) = (vec![], Ok(()));
        let functions = calls.map(|function| {
            function.map_children(|call| match call.returns_set() {
                true => call.map_children(|child| self.cut(child, &mut args, &mut failure)),
                false => self.cut(call, &mut args, &mut failure),
            })
        });
        let template = expr::node_list(functions.collect::<Vec<_>>());
        failure.map(|()| Expr::Call(self.database.templates.intern(template), args))
    }

    fn subquery(&mut self, link: Ptr<SubLink>) -> Bound<Expr> {
        let kind = match link.subLinkType {
            SubLinkType::EXISTS_SUBLINK => SubqueryKind::Exists,
            SubLinkType::ANY_SUBLINK => SubqueryKind::Any,
            SubLinkType::ALL_SUBLINK => SubqueryKind::All,
            SubLinkType::ROWCOMPARE_SUBLINK => SubqueryKind::Row,
            SubLinkType::ARRAY_SUBLINK => SubqueryKind::Array,
            _ => SubqueryKind::Scalar,
        };
        let query = link.query().expect("a sublink has a query");
        let mut tree = match kind {
            SubqueryKind::Exists => self.query(for_existence(query), Some(&[]))?,
            _ => self.query(query, None)?,
        };
        if kind == SubqueryKind::Exists {
            tree.output.clear();
        }
        let outer: Vec<ColId> = tree.rel.outer_columns().iter().collect();
        let parameters: Vec<ColId> = outer.iter().map(|column| self.columns.twin(*column)).collect();
        tree.rel.substitute(&|column| outer.iter().position(|id| *id == column).map(|at| Expr::Column(parameters[at])));
        let mut args: Vec<Expr> = outer.into_iter().map(Expr::Column).collect();

        let mut operands = vec![];
        let test = link.test().map(|test| self.test(test, &tree.output, &mut operands)).transpose()?;
        let (operands, values): (Vec<ColId>, Vec<Expr>) = operands.into_iter().unzip();
        args.extend(values);

        let runs_once = parameters.is_empty() && !matches!(kind, SubqueryKind::Any | SubqueryKind::All);
        let inside = tree.rel.facts().and(Facts::of(&test));
        let may_be_ambiguous =
            matches!(kind, SubqueryKind::Scalar | SubqueryKind::Row) && !tree.rel.has_at_most_one_row(&self.columns);
        let facts = Facts {
            volatility: if runs_once && test.is_none() {
                Volatility::Stable
            } else {
                inside.volatility.max(Volatility::Stable)
            },
            can_fail: inside.can_fail || inside.is_volatile() || may_be_ambiguous || kind == SubqueryKind::Array,
            leakproof: args.is_empty(),
            // The leader runs it, and hands the workers its value.
            parallel_safe: if runs_once { Facts::of(&test).parallel_safe } else { inside.parallel_safe },
            vectorized: args.is_empty(),
            cost: if args.is_empty() { 0.0 } else { SUBPLAN_COST },
        };
        let call = SubqueryCall { id: self.subqueries.len(), kind, ty: link.node().ty(), facts };
        self.subqueries.push(Subquery { tree, parameters, operands, test });
        Ok(Expr::Subquery(Rc::new(call), args))
    }

    /// Binds a sublink's test over the subquery's `output`, and lists the values that it takes from this query.
    fn test(&mut self, test: Ptr, output: &[ColId], operands: &mut Vec<(ColId, Expr)>) -> Bound<Expr> {
        // The subquery's columns become those of an entry that no query has.
        const ENTRY: i32 = i32::MAX;
        fn with_vars(node: Ptr) -> Ptr {
            match node.cast::<pg_sys::Param>().filter(|param| param.paramkind == pg_sys::ParamKind::PARAM_SUBLINK) {
                Some(param) => expr::var(ENTRY, param.paramid as i16, node.ty()),
                None if node.tag() == NodeTag::T_SubLink => node,
                None => node.map_children(with_vars),
            }
        }
        // A sublink inside the test numbers its own columns from 1 too.
        let mine = || (1..).map(|attno| (ENTRY, attno)).zip(output.iter().copied());
        let shadowed: Vec<_> =
            mine().filter_map(|(key, column)| Some((key, self.level().columns.insert(key, column)?))).collect();
        let mut test = self.folded(with_vars(test))?;
        self.level().columns.extend(shadowed);
        self.extract_operands(&mut test, &output.iter().copied().collect(), operands);
        Ok(test)
    }

    fn extract_operands(&mut self, expr: &mut Expr, output: &ColSet, operands: &mut Vec<(ColId, Expr)>) {
        if expr.mentions(output) {
            expr.args_mut().iter_mut().for_each(|arg| self.extract_operands(arg, output, operands));
        } else {
            let column = self.new_column(expr);
            operands.push((column, std::mem::replace(expr, Expr::Column(column))));
        }
    }

    /// `column` as a value of a set operation's type.
    pub(super) fn coerced(&mut self, column: ColId, ty: Type) -> Expr {
        let own = self.columns[column].ty;
        if (own.oid, own.collation) == (ty.oid, ty.collation) {
            return Expr::Column(column);
        }
        let cast = self.database.planning.fold(hole(0, own).coerced(ty));
        Expr::Call(self.database.templates.intern(cast), vec![Expr::Column(column)])
    }
}

/// `query` without the clauses that cannot change whether it has a row.
fn for_existence(query: Ptr<pg_sys::Query>) -> Ptr<pg_sys::Query> {
    let keeps_a_row = query.limit().is_none_or(|limit| limit_value(limit).is_some_and(|count| count > 0));
    if query.offset().is_some() || query.set_operation().is_some() || query.hasTargetSRFs || !keeps_a_row {
        return query;
    }
    let mut copy = query.shallow_copy();
    (copy.sortClause, copy.distinctClause, copy.hasDistinctOn) = (std::ptr::null_mut(), std::ptr::null_mut(), false);
    if !query.hasAggs && query.groupClause.is_null() {
        (copy.targetList, copy.windowClause) = (std::ptr::null_mut(), std::ptr::null_mut());
    }
    (copy.limitCount, copy.limitOption) = (std::ptr::null_mut(), pg_sys::LimitOption::LIMIT_OPTION_COUNT);
    copy
}

/// The value of a LIMIT that is a plain number, which the parser has cast to bigint.
fn limit_value(limit: Ptr) -> Option<i64> {
    let cast = limit.cast::<pg_sys::FuncExpr>().filter(|cast| cast.funcid == pg_sys::F_INT8_INT4.into());
    cast.and_then(|cast| cast.operands().next()).unwrap_or(limit).as_integer()
}
