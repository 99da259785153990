//! Window functions.

use pgrx::pg_sys;

use super::frame::{Frame, Input};
use super::{Bound, Emitter, Node, Want};
use crate::executor::spec::{FrameEnd, RankLimit, Spec, WindowSpec};
use crate::optimizer::ir::{ColId, ColSet, Expr, GroupKey, Role, Strategy, Window};
use crate::optimizer::physical::{Engine, Physical, Plan};
use crate::postgres::expr;
use crate::postgres::node::{Ptr, list_of};

impl Emitter<'_> {
    pub(super) fn window(&mut self, plan: &Plan, window: &Window, want: Want) -> Node {
        // Each mention of a call would evaluate its arguments anew.
        let is_costly = window.calls.iter().any(|(_, call)| call.has_subplan() || call.is_volatile());
        if is_costly && want.plain_columns(&plan.columns).is_none() {
            return self.above(plan, want, Engine::Rows);
        }
        // WindowAgg computes its output before it filters, so the select list would meet the rejected rows.
        if !want.quals.is_empty() && want.targets.iter().any(|target| !matches!(target, Expr::Column(_))) {
            let columns: Vec<ColId> = ColSet::of(&want.targets).within(&plan.columns).iter().collect();
            let node = self.window(plan, window, Want { targets: Want::of(&columns).targets, ..want.clone() });
            return self.evaluate(plan, Input { node, columns }, &Want { quals: vec![], ..want }, plan.engine());
        }
        let Physical::Plain(op) = &plan.op else { unreachable!("a window has one implementation") };
        let bound = self.rank_limit(&plan.inputs[0], window, &want).map_or(Bound::All, Bound::Ranks);
        let input = self.input(&plan.inputs[0], &want.columns().union(&op.uses()), bound);
        // Once a rank has passed its bound, the rest of the partition can be skipped.
        let stops = || want.quals.iter().filter(|qual| bounds_rank(qual, window));
        let ends_early = window.partition.is_empty() && stops().next().is_some();
        if plan.batched && !ends_early {
            return self.batch_window(plan, window, input, &want);
        }
        let mut node = Ptr::<pg_sys::WindowAgg>::make();
        (node.partNumCols, node.partColIdx, node.partOperators, node.partCollations) =
            self.group_arrays(&window.partition, &input.columns);
        (node.ordNumCols, node.ordColIdx, node.ordOperators, node.ordCollations) =
            self.group_arrays(&window.order, &input.columns);
        (node.topWindow, node.frameOptions) = (true, pg_sys::FRAMEOPTION_DEFAULTS as i32);
        self.windows += 1;
        node.set_number(self.windows);
        if let Some(clause) = window.frame.map(|frame| self.database.frames.borrow()[frame]) {
            (node.frameOptions, node.startInRangeFunc, node.endInRangeFunc) =
                (clause.frameOptions, clause.startInRangeFunc, clause.endInRangeFunc);
            (node.inRangeColl, node.inRangeAsc, node.inRangeNullsFirst) =
                (clause.inRangeColl, clause.inRangeAsc, clause.inRangeNullsFirst);
        }
        let mut frame = Frame::over(input);
        [node.startOffset, node.endOffset] = window.offsets.each_ref().map(|offset| {
            offset.as_ref().map_or(std::ptr::null_mut(), |offset| self.translate(&mut frame, offset).raw())
        });
        for (column, call) in &window.calls {
            let mut call = self.translate(&mut frame, call).cast::<pg_sys::WindowFunc>().expect("a window's call");
            call.winref = node.winref;
            frame.values.insert(*column, call.node());
        }
        (node.runCondition, node.runConditionOrig) =
            (self.list(&mut frame, stops()), list_of(self.translate_all(&mut frame, stops())));
        self.assemble(node.plan(), plan, frame, &want)
    }

    /// Where only the first ranks are wanted, and no call looks at later rows, the sort need not keep the others.
    fn rank_limit(&self, input: &Plan, window: &Window, want: &Want) -> Option<RankLimit> {
        let sort = if let Physical::Gather { .. } = input.op { &input.inputs[0] } else { input };
        let is_own_sort = matches!(&sort.op, Physical::Sort { keys, .. }
            if *keys == window.input_order() && keys.len() == window.partition.len() + window.order.len());
        let is_dense = |call: &Expr| {
            let Expr::Call(template, _) = call else { return false };
            let function = self.database.templates.node(template).cast::<pg_sys::WindowFunc>();
            function.is_some_and(|function| function.winfnoid == pg_sys::F_DENSE_RANK_.into())
        };
        let only_ranks = window.calls.iter().all(|(_, call)| matches!(call.role(), Role::Ranking) && !is_dense(call));
        let bounds = want.quals.iter().filter(|qual| bounds_rank(qual, window));
        let last = bounds.filter_map(|qual| qual.args()[1].integer()).min()?;
        (is_own_sort && only_ranks)
            .then_some(RankLimit { partition_keys: window.partition.len(), last: last.max(1) as usize })
    }

    fn batch_window(&mut self, plan: &Plan, window: &Window, input: Input, want: &Want) -> Node {
        let keys = |keys: &[GroupKey]| self.sort_keys(keys.iter().filter_map(GroupKey::sort_key), &input);
        let frame_end = self.database.frame_end(window).unwrap_or(FrameEnd::Partition);
        let spec = WindowSpec { partition: keys(&window.partition), order: keys(&window.order), frame_end };
        let mut row = input.columns.clone();
        let mut frame = Frame::over(input);
        for (column, call) in &window.calls {
            // EXPLAIN can show a WindowFunc only under a WindowAgg.
            let call = self.translate(&mut frame, call).cast::<pg_sys::WindowFunc>().expect("a window's call");
            let mut function = expr::function(call.winfnoid.into(), call.wintype, []);
            function.args = call.args;
            frame.values.insert(*column, function.node());
            row.push(*column);
        }
        self.custom(plan, &Spec::Window(spec), frame, &row, vec![], want)
    }
}

fn bounds_rank(condition: &Expr, window: &Window) -> bool {
    let Expr::Compare(comparison, sides) = condition else { return false };
    let is_rank =
        |(column, call): &(ColId, Expr)| sides[0] == Expr::Column(*column) && matches!(call.role(), Role::Ranking);
    matches!(comparison.strategy, Strategy::Less | Strategy::LessOrEqual)
        && sides[1].integer().is_some()
        && window.calls.iter().any(is_rank)
}
