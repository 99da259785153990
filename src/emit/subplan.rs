//! Subqueries in expressions, and CTEs: plans of their own, which hand over their results through parameters.

use pgrx::pg_sys::{self, SubLinkType, SubPlan};

use super::frame::{Frame, vars};
use super::{Emitter, Node, Want};
use crate::optimizer::ir::{ColId, Expr, Subquery, SubqueryCall, SubqueryKind, Type};
use crate::postgres::node::{Ptr, list_of};
use crate::postgres::{expr, list};

impl Emitter<'_> {
    pub(super) fn subquery(&mut self, frame: &mut Frame, call: &SubqueryCall, args: &[Expr]) -> Ptr {
        let subquery = &self.statement.subqueries[call.id];
        let (values, operands) = args.split_at(subquery.parameters.len());
        // Where all outer values are parameters already, the result only changes when they do.
        let held = |value: &Expr| {
            if let Expr::Column(column) = value {
                self.parameter(*column).filter(|_| !frame.values.contains_key(column))
            } else {
                None
            }
        };
        let held: Option<Vec<i32>> = values.iter().map(held).collect();
        let results = match held.filter(|_| !matches!(call.kind, SubqueryKind::Any | SubqueryKind::All)) {
            Some(held) => self.init_plan(frame, call, &held),
            None => return self.sub_plan(frame, call, values, operands),
        };
        frame.params.extend(&results);
        match call.kind {
            SubqueryKind::Row => self.test(frame, subquery, &results, operands),
            _ => expr::exec_param(results[0], call.ty),
        }
    }

    /// Returns the parameters that hold its result.
    fn init_plan(&mut self, frame: &mut Frame, call: &SubqueryCall, held: &[i32]) -> Vec<i32> {
        if let Some(results) = self.results.get(&call.id) {
            return results.clone();
        }
        let node = self.subquery_plan(call, held);
        let types: Vec<Type> =
            if call.kind == SubqueryKind::Row { vars(0, node.plan).map(Ptr::ty).collect() } else { vec![call.ty] };
        let results: Vec<i32> = types.iter().map(|ty| self.database.planning.add_param(Some(ty.oid.into()))).collect();
        let mut init_plan = self.register(node.plan, link_type(call.kind), "InitPlan", false);
        init_plan.set_results(&results);
        if held.is_empty() {
            self.once.push(init_plan);
            self.results.insert(call.id, results.clone());
        } else {
            init_plan.parallel_safe = self.mark_safe(node.plan, call);
            frame.init_plans.push(init_plan);
            frame.params.extend(node.params);
        }
        results
    }

    fn sub_plan(&mut self, frame: &mut Frame, call: &SubqueryCall, values: &[Expr], operands: &[Expr]) -> Ptr {
        let (subquery, chosen) = (
            &self.statement.subqueries[call.id],
            self.solution.subqueries[call.id].as_ref().expect("it has been planned"),
        );
        let planning = self.database.planning;
        let new_param = |column: &ColId| planning.add_param(Some(self.statement.columns[*column].ty.oid.into()));
        let params: Vec<i32> = subquery.parameters.iter().map(new_param).collect();
        let outputs: Vec<i32> =
            subquery.tree.output.iter().filter(|_| subquery.test.is_some()).map(new_param).collect();
        let mut node = self.subquery_plan(call, &params);
        let rewinds = params.is_empty() && !chosen.hashed;
        if rewinds {
            node = self.pass_through(Ptr::<pg_sys::Material>::make().plan(), &chosen.plan, node);
        }
        let mut sub_plan = self.register(node.plan, link_type(call.kind), "SubPlan", rewinds);
        (sub_plan.useHashTable, sub_plan.parallel_safe) = (chosen.hashed, self.mark_safe(node.plan, call));
        (sub_plan.parParam, sub_plan.args) =
            (list::of_integers(params.iter().copied()), list_of(self.translate_all(frame, values)));
        if subquery.test.is_some() {
            sub_plan.testexpr = self.test(frame, subquery, &outputs, operands).raw();
            sub_plan.paramIds = list::of_integers(outputs.iter().copied());
            outputs.iter().for_each(|param| _ = frame.params.remove(param));
        }
        frame.params.extend(node.params.into_iter().filter(|param| !params.contains(param)));
        sub_plan.node()
    }

    /// Workers are only sent the subplans that say they are safe.
    fn mark_safe(&self, mut plan: Ptr<pg_sys::Plan>, call: &SubqueryCall) -> bool {
        plan.parallel_safe = call.facts.parallel_safe;
        plan.parallel_safe
    }

    /// `params` hold its outer values.
    fn subquery_plan(&mut self, call: &SubqueryCall, params: &[i32]) -> Node {
        let (subquery, chosen) = (
            &self.statement.subqueries[call.id],
            self.solution.subqueries[call.id].as_ref().expect("it has been planned"),
        );
        let held = subquery.parameters.iter().copied().zip(params.iter().copied()).collect();
        let node = self.apart(held, |emitter| emitter.emit(&chosen.plan, Want::of(&subquery.tree.output)));
        // Memoize only reuses a run that has ended, and EXISTS stops at the first row.
        if let Some(mut cache) = node.plan.cast::<pg_sys::Memoize>() {
            cache.singlerow = call.kind == SubqueryKind::Exists;
        }
        node
    }

    /// Emits a tree that sees nothing of its user but `parameters`.
    fn apart(&mut self, parameters: Vec<(ColId, i32)>, emit: impl FnOnce(&mut Self) -> Node) -> Node {
        let outer = (std::mem::replace(&mut self.parameters, parameters), self.gather.take());
        let node = emit(self);
        (self.parameters, self.gather) = outer;
        node
    }

    /// The comparison of `operands` with the row that `outputs` hold.
    fn test(&mut self, frame: &mut Frame, subquery: &Subquery, outputs: &[i32], operands: &[Expr]) -> Ptr {
        let definitions: Vec<_> = subquery.operands.iter().copied().zip(operands.iter().cloned()).collect();
        let test = subquery.test.clone().expect("the subquery has a test").expanded(&definitions);
        let depth = self.parameters.len();
        self.parameters.extend(subquery.tree.output.iter().copied().zip(outputs.iter().copied()));
        let test = self.translate(frame, &test);
        self.parameters.truncate(depth);
        test
    }

    fn register(
        &mut self,
        plan: Ptr<pg_sys::Plan>,
        kind: SubLinkType::Type,
        label: &str,
        rewinds: bool,
    ) -> Ptr<SubPlan> {
        let mut sub_plan = Ptr::<SubPlan>::make();
        (sub_plan.subLinkType, sub_plan.plan_id) = (kind, self.database.planning.add_subplan(plan, rewinds));
        sub_plan.plan_name = expr::text(format!("{label} {}", sub_plan.plan_id));
        let first =
            vars(0, plan).next().map_or(Type { oid: pg_sys::VOIDOID.into(), typmod: -1, collation: 0 }, Ptr::ty);
        (sub_plan.firstColType, sub_plan.firstColTypmod, sub_plan.firstColCollation) =
            (first.oid.into(), first.typmod, first.collation.into());
        sub_plan
    }

    /// The plan id of a CTE, and the parameter through which its readers find each other.
    pub(super) fn cte(&mut self, id: usize) -> (i32, i32) {
        if let Some(known) = self.ctes.get(&id) {
            return *known;
        }
        let (cte, plan) = (&self.statement.ctes[id], self.solution.ctes[id].as_ref().expect("it has been planned"));
        let node = self.apart(vec![], |emitter| emitter.emit(plan, Want::of(&cte.tree.output)));
        let (mut init_plan, param) =
            (self.register(node.plan, SubLinkType::CTE_SUBLINK, "CTE", false), self.database.planning.add_param(None));
        (init_plan.plan_name, init_plan.setParam) =
            (expr::text([b"CTE ", &*cte.name].concat()), list::of_integers([param]));
        self.once.push(init_plan);
        *self.ctes.entry(id).or_insert((init_plan.plan_id, param))
    }
}

fn link_type(kind: SubqueryKind) -> SubLinkType::Type {
    match kind {
        SubqueryKind::Scalar => SubLinkType::EXPR_SUBLINK,
        SubqueryKind::Array => SubLinkType::ARRAY_SUBLINK,
        SubqueryKind::Exists => SubLinkType::EXISTS_SUBLINK,
        SubqueryKind::Any => SubLinkType::ANY_SUBLINK,
        SubqueryKind::All => SubLinkType::ALL_SUBLINK,
        SubqueryKind::Row => SubLinkType::ROWCOMPARE_SUBLINK,
    }
}
