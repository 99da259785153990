//! Plans for the subqueries and CTEs that a tree uses, and the price of expressions that run them.

use super::{Distribution, Request, Search};
use crate::optimizer::ir::{ColSet, Expr, Op, Rel, Subquery, SubqueryCall, SubqueryKind};
use crate::optimizer::memo::GroupId;
use crate::optimizer::physical::{Engine, Physical, SubqueryPlan};

/// In tuples. PostgreSQL prices a regular expression or a JSON path like an addition.
const OPAQUE_CALL: f64 = 5.0;
/// What Memoize pays for a run that it has not seen, and for each of its rows, in tuples.
const REMEMBERED_RUN: f64 = 30.0;
const REMEMBERED_ROW: f64 = 2.0;
/// Its outer values may never repeat, so a subquery is memoized only if a run costs so many times that.
const MEMOIZE_MARGIN: f64 = 30.0;

impl Search<'_> {
    /// Plans what `rel` uses, and gives `rel` its group.
    pub(super) fn insert_tree(&mut self, rel: &Rel) -> Option<GroupId> {
        self.plan_dependencies(rel)?;
        Some(self.memo.insert(rel))
    }

    fn plan_dependencies(&mut self, rel: &Rel) -> Option<()> {
        let (mut ctes, mut calls) = (vec![], vec![]);
        rel.walk(&mut |rel| {
            if let Op::ReadCte(id, _) = rel.op {
                ctes.push(id);
            }
            for expr in rel.op.exprs() {
                expr.walk(&mut |part| calls.extend(if let Expr::Subquery(call, _) = part { Some(call) } else { None }));
            }
        });
        for id in ctes {
            if self.ctes[id].is_none() {
                self.plan_dependencies(&self.statement.ctes[id].tree.rel)?;
                let (group, may_stop) = (self.memo.cte(id), self.statement.ctes[id].fenced);
                self.ctes[id] = Some(self.best(group, &Request { may_stop, ..Request::whole(Distribution::Leader) })?);
            }
        }
        for call in calls {
            if self.subqueries[call.id].is_none() {
                self.subqueries[call.id] = Some(self.plan_subquery(call)?);
            }
        }
        Some(())
    }

    fn plan_subquery(&mut self, call: &SubqueryCall) -> Option<SubqueryPlan> {
        let (subquery, hash_mem) = (&self.statement.subqueries[call.id], self.context.settings.hash_mem);
        let is_searched = matches!(call.kind, SubqueryKind::Any | SubqueryKind::All);
        let runs_once = subquery.parameters.is_empty() && !is_searched;
        let group = self.insert_tree(&subquery.tree.rel)?;
        let (rows, width) = (self.memo[group].estimate.rows, self.memo[group].width);
        let hashed = call.kind == SubqueryKind::Any && is_hashable(subquery) && rows * (width + 40.0) < hash_mem;
        let whole = Request::whole(if runs_once { Distribution::Leader } else { Distribution::Local });
        let request = match call.kind {
            SubqueryKind::Exists => whole.stopping_at(1.0 / rows),
            _ if is_searched && !hashed => whole.stopping_at(0.5),
            _ => whole,
        };
        let mut plan = self.best(group, &request)?;
        let run = plan.cost.score(request.share).1 - plan.cost.setup;
        let remembering = self.rates.tuples(REMEMBERED_RUN + REMEMBERED_ROW * rows * request.share);
        if run > remembering * MEMOIZE_MARGIN && self.may_memoize(group, &subquery.parameters) {
            plan = self.cache(group, &plan, Physical::Memoize(subquery.parameters.clone()), plan.cost);
        }
        Some(SubqueryPlan { plan, hashed })
    }

    /// What evaluating `exprs` costs for one row.
    pub(super) fn price<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>, engine: Engine) -> f64 {
        let mut price = 0.0;
        for expr in exprs {
            price += self.rates.evaluation(expr.facts(), engine);
            expr.walk(&mut |part| {
                price += self.rates.tuples(if is_opaque_call(part) { OPAQUE_CALL } else { 0.0 });
                if let Expr::Subquery(call, args) = part
                    && let Some(subquery) =
                        self.subqueries[call.id].as_ref().filter(|subquery| !args.is_empty() && !subquery.hashed)
                {
                    let plan = &subquery.plan;
                    let share = if call.kind == SubqueryKind::Exists { 1.0 / plan.rows } else { 1.0 };
                    price += plan.cost.score(share).1 - plan.cost.setup * 0.75;
                }
            });
        }
        price
    }
}

/// Whether it runs, for each row, a function that is too involved to have a kernel.
fn is_opaque_call(expr: &Expr) -> bool {
    matches!(expr, Expr::Call(template, args) if !template.facts.vectorized && !args.is_empty())
}

/// Whether the test is equalities with the operands on the left and the subquery's columns on the right.
fn is_hashable(subquery: &Subquery) -> bool {
    let operands: ColSet = subquery.operands.iter().copied().collect();
    let is_key = |condition: Expr| {
        let is_in_place = condition.split(&operands).is_some_and(|(_, side, _, _)| side == 0);
        is_in_place
            && condition.as_equality().is_some_and(|(comparison, _)| comparison.hashable && !comparison.nulls_match)
    };
    subquery.parameters.is_empty()
        && subquery.test.clone().is_some_and(|test| test != Expr::TRUE && test.into_conjuncts().into_iter().all(is_key))
}
