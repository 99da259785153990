//! One node under construction: what its columns refer to, and which parameters it comes to depend on.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use pgrx::pg_sys::{self, INDEX_VAR, INNER_VAR, OUTER_VAR};

use super::{Emitter, Node, Want};
use crate::executor::{self, spec::Spec};
use crate::optimizer::ir::{ColId, Expr};
use crate::optimizer::physical::Plan;
use crate::postgres::expr;
use crate::postgres::node::{Ptr, list_of};

/// A finished node, and the column in each of its outputs.
pub struct Input {
    pub node: Node,
    pub columns: Vec<ColId>,
}

impl Input {
    /// Counts from 0.
    pub fn position(&self, column: ColId) -> usize {
        self.columns.iter().position(|own| *own == column).expect("the input was asked for the column")
    }
}

#[derive(Default)]
pub struct Frame {
    /// What stands for each column. Any other is a parameter.
    pub values: HashMap<ColId, Ptr>,
    pub params: BTreeSet<i32>,
    pub init_plans: Vec<Ptr<pg_sys::SubPlan>>,
    pub is_parallel_aware: bool,
    children: [Option<Ptr<pg_sys::Plan>>; 2],
}

impl Frame {
    pub fn over(outer: Input) -> Frame {
        let mut frame = Frame { children: [Some(outer.node.plan), None], ..Frame::default() };
        frame.read(OUTER_VAR, outer);
        frame
    }

    pub fn joining(outer: Input, inner: Input) -> Frame {
        let mut frame = Frame::over(outer);
        frame.children[1] = Some(inner.node.plan);
        frame.read(INNER_VAR, inner);
        frame
    }

    /// For a node that holds its input itself, and reads it as a range table entry.
    pub fn scanning(range_index: u32, input: Input) -> Frame {
        let mut frame = Frame::default();
        frame.read(range_index as i32, input);
        frame
    }

    fn read(&mut self, varno: i32, input: Input) {
        self.values.extend(input.columns.into_iter().zip(vars(varno, input.node.plan)));
        self.params.extend(input.node.params);
    }

    /// All outputs of the outer input.
    pub fn outer_row(&self) -> Vec<Ptr> {
        vars(OUTER_VAR, self.children[0].expect("the node has an input")).collect()
    }
}

/// A `Var` for each output of `plan`.
pub fn vars(varno: i32, plan: Ptr<pg_sys::Plan>) -> impl Iterator<Item = Ptr> {
    plan.outputs()
        .map(move |output| expr::var(varno, output.resno, output.value().expect("an output has a value").ty()))
}

impl Emitter<'_> {
    pub(super) fn translate(&mut self, frame: &mut Frame, expr: &Expr) -> Ptr {
        self.database.templates.instantiate(expr, &mut |leaf| match leaf {
            Expr::Subquery(call, args) => self.subquery(frame, call, args),
            Expr::Column(column) if frame.values.contains_key(column) => frame.values[column].deep_copy(),
            Expr::Column(column) => {
                let param = self.parameter(*column).expect("every column has a source");
                frame.params.insert(param);
                expr::exec_param(param, self.statement.columns[*column].ty)
            }
            _ => unreachable!("only columns and subqueries are leaves"),
        })
    }

    pub(super) fn parameter(&self, column: ColId) -> Option<i32> {
        self.parameters.iter().rfind(|(held, _)| *held == column).map(|(_, param)| *param)
    }

    pub(super) fn translate_all<'e>(
        &mut self,
        frame: &mut Frame,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> Vec<Ptr> {
        exprs.into_iter().map(|expr| self.translate(frame, expr)).collect()
    }

    pub(super) fn list<'e>(
        &mut self,
        frame: &mut Frame,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> *mut pg_sys::List {
        list_of(self.translate_all(frame, exprs))
    }

    /// Fills in what all nodes have.
    pub(super) fn assemble(&mut self, mut node: Ptr<pg_sys::Plan>, plan: &Plan, mut frame: Frame, want: &Want) -> Node {
        node.qual = self.list(&mut frame, &want.quals);
        node.targetlist = expr::target_list(self.translate_all(&mut frame, &want.targets));
        [node.lefttree, node.righttree] = frame.children.map(|child| child.map_or(std::ptr::null_mut(), Ptr::raw));
        (node.startup_cost, node.total_cost) = (plan.cost.setup + plan.cost.startup, plan.cost.once());
        node.plan_rows = plan.rows.round().max(1.0);
        node.set_disabled_nodes(plan.cost.disabled);
        node.plan_width = want
            .targets
            .iter()
            .map(|target| target.bare_column().map_or(8, |column| self.statement.columns[column].width))
            .sum::<u32>() as i32;
        if want.targets.is_empty() {
            node.plan_width = frame.children[0].map_or(0, |child| child.plan_width);
        }
        (node.plan_node_id, node.parallel_aware) = (self.database.planning.next_node_id(), frame.is_parallel_aware);
        frame.params.extend(self.gather.filter(|_| frame.is_parallel_aware));
        self.settle_params(node, frame)
    }

    /// Gives `node` its InitPlans, and tells it which parameters it must be rescanned for.
    pub(super) fn settle_params(&mut self, mut node: Ptr<pg_sys::Plan>, mut frame: Frame) -> Node {
        node.allParam = expr::bitmap(frame.params.iter().copied());
        for init_plan in &frame.init_plans {
            init_plan.results().for_each(|param| _ = frame.params.remove(&param));
        }
        node.extParam = expr::bitmap(frame.params.iter().copied());
        node.initPlan = list_of(frame.init_plans);
        Node { plan: node, params: frame.params }
    }

    /// One of our own nodes, whose row has the values of the columns in `row`.
    pub(super) fn custom(
        &mut self,
        plan: &Plan,
        spec: &Spec,
        mut frame: Frame,
        row: &[ColId],
        exprs: Vec<Ptr>,
        want: &Want,
    ) -> Node {
        let values: Vec<Ptr> = row.iter().map(|column| frame.values[column]).collect();
        frame.values = row
            .iter()
            .zip(&values)
            .zip(1..)
            .map(|((column, value), attno)| (*column, expr::var(INDEX_VAR, attno, value.ty())))
            .collect();
        let mut node = executor::custom_scan(spec);
        (node.custom_scan_tlist, node.custom_exprs) = (expr::target_list(values), list_of(exprs));
        self.has_batches = true;
        self.assemble(node.plan(), plan, frame, want)
    }
}
