//! Plans for the subqueries and CTEs that a tree uses, and the price of expressions that run them.

use std::rc::Rc;

use super::{Distribution, Request, Search};
use crate::optimizer::ir::{ColSet, Expr, Op, Rel, Subquery, SubqueryCall, SubqueryKind};
use crate::optimizer::memo::Group;
use crate::optimizer::physical::{Engine, Plan, SubqueryPlan};

/// In tuples. PostgreSQL prices a regular expression or a JSON path like an addition.
const OPAQUE_CALL: f64 = 5.0;

impl Search<'_> {
    /// Plans what `rel` uses, then `rel` itself.
    pub(super) fn plan_tree(&mut self, rel: &Rel, request: impl FnOnce(&Group) -> Request) -> Option<Rc<Plan>> {
        self.plan_dependencies(rel)?;
        let group = self.memo.insert(rel);
        self.best(group, &request(&self.memo[group]))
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
        let mut hashed = false;
        let plan = self.plan_tree(&subquery.tree.rel, |group| {
            let whole = Request::whole(if runs_once { Distribution::Leader } else { Distribution::Local });
            hashed = call.kind == SubqueryKind::Any
                && is_hashable(subquery)
                && group.estimate.rows * (group.width + 40.0) < hash_mem;
            match call.kind {
                SubqueryKind::Exists => whole.stopping_at(1.0 / group.estimate.rows),
                _ if is_searched && !hashed => whole.stopping_at(0.5),
                _ => whole,
            }
        })?;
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
