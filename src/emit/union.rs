//! UNION ALL and recursive unions.

use pgrx::pg_sys;

use super::frame::{Frame, Input};
use super::{Bound, Emitter, Node, Want};
use crate::executor::spec::Spec;
use crate::optimizer::ir::{ColId, GroupKey, Op, SortKey, Union};
use crate::optimizer::physical::{Engine, Plan};
use crate::postgres::node::{Ptr, list_of};

impl Emitter<'_> {
    /// Each branch with the union's `columns`.
    fn branches(&mut self, plan: &Plan, union: &Union, columns: &[ColId], bound: Bound) -> Vec<Node> {
        let own =
            |branch: &Vec<ColId>| columns.iter().map(|column| branch[union.position(*column)]).collect::<Vec<_>>();
        plan.inputs
            .iter()
            .zip(&union.branches)
            .map(|(input, branch)| self.emit(input, Want { bound, ..Want::of(&own(branch)) }))
            .collect()
    }

    /// A frame whose `columns` come from whichever branch is being read, and the branches, those that `come_first` first.
    fn union_frame(
        &self,
        plan: &Plan,
        branches: Vec<Node>,
        columns: &[ColId],
        varno: i32,
        comes_first: impl Fn(&Plan) -> bool,
    ) -> (Frame, *mut pg_sys::List, usize) {
        let mut frame = Frame::default();
        self.expose(&mut frame, varno, columns.iter().copied().zip(1..));
        frame.is_parallel_aware = plan.divided && plan.inputs.iter().any(|input| !input.divided);
        branches.iter().for_each(|branch| frame.params.extend(&branch.params));
        let (first, rest): (Vec<_>, Vec<_>) =
            branches.iter().zip(&plan.inputs).partition(|(_, input)| comes_first(input));
        let count = first.len();
        (frame, list_of(first.into_iter().chain(rest).map(|(branch, _)| branch.plan)), count)
    }

    pub(super) fn append(&mut self, plan: &Plan, op: &Op, engine: Engine, want: Want) -> Node {
        let Op::UnionAll(union) = op else { unreachable!("an append implements a union") };
        if engine == Engine::Batches && !self.has_record(&union.columns) {
            let row: Vec<ColId> = want.columns().within(&plan.columns).iter().collect();
            let branches =
                self.branches(plan, union, &row, if want.quals.is_empty() { want.bound } else { Bound::All });
            // EXPLAIN cannot follow a column into one of a custom node's members, so the row gets an entry of its own.
            let entry = self.database.planning.add_derived(pg_sys::RTEKind::RTE_SUBQUERY, b"branch", row.len()) as i32;
            let (frame, members, first_whole) =
                self.union_frame(plan, branches, &row, entry, |input| input.divided || !plan.divided);
            let node = self.custom(plan, &Spec::Append { first_whole }, frame, &row, vec![], &want);
            let mut custom = node.plan.cast::<pg_sys::CustomScan>().expect("just made");
            (custom.custom_plans, custom.custom_relids) = (members, crate::postgres::expr::bitmap([entry]));
            return node;
        }
        self.rigid(plan, want, |emitter, columns, bound| {
            let branches = emitter.branches(plan, union, columns, bound);
            let (frame, members, whole) =
                emitter.union_frame(plan, branches, columns, pg_sys::OUTER_VAR, |input| !input.divided);
            let mut node = Ptr::<pg_sys::Append>::unpruned();
            (node.appendplans, node.first_partial_plan) = (members, whole as i32);
            emitter.assemble(node.plan(), plan, frame, &Want::of(columns))
        })
    }

    pub(super) fn merge_append(&mut self, plan: &Plan, op: &Op, keys: &[SortKey], want: Want) -> Node {
        let Op::UnionAll(union) = op else { unreachable!("an append implements a union") };
        self.rigid_with(
            plan,
            want,
            &keys.iter().map(|key| key.column).collect::<Vec<_>>(),
            |emitter, columns, bound| {
                let branches = emitter.branches(plan, union, columns, bound);
                let (frame, members, _) = emitter.union_frame(plan, branches, columns, pg_sys::OUTER_VAR, |_| true);
                let mut node = Ptr::<pg_sys::MergeAppend>::unpruned();
                node.mergeplans = members;
                ((node.numCols, node.sortColIdx, node.sortOperators, node.collations), node.nullsFirst) =
                    emitter.sort_arrays(keys, columns);
                emitter.assemble(node.plan(), plan, frame, &Want::of(columns))
            },
        )
    }

    pub(super) fn recursion(&mut self, plan: &Plan, id: usize, union: &Union, keys: &[GroupKey], want: Want) -> Node {
        let (columns, mut node) = (union.columns.clone(), Ptr::<pg_sys::RecursiveUnion>::make());
        node.wtParam = self.database.planning.add_param(None);
        self.work_tables.insert(id, node.wtParam);
        let mut branches = self
            .branches(plan, union, &columns, Bound::All)
            .into_iter()
            .map(|node| Input { node, columns: columns.clone() });
        let mut frame =
            Frame::joining(branches.next().expect("the first round"), branches.next().expect("the later rounds"));
        self.expose(&mut frame, pg_sys::OUTER_VAR, columns.iter().copied().zip(1..));
        frame.params.remove(&node.wtParam);
        (node.numCols, node.dupColIdx, node.dupOperators, node.dupCollations) = self.group_arrays(keys, &columns);
        node.numGroups = plan.rows.clamp(1.0, 1e6) as _;
        let node = self.assemble(node.plan(), plan, frame, &Want::of(&columns));
        match want.plain_columns(&plan.columns) {
            Some(wanted) if wanted == columns => node,
            _ => self.evaluate(plan, Input { node, columns }, &want, Engine::Rows),
        }
    }
}
