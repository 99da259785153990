//! Nodes that make, keep or consume an order: sorts, limits and Gather.

use pgrx::pg_sys::{self, Oid};

use super::frame::{Frame, Input};
use super::{Bound, Emitter, Node, Want};
use crate::executor::spec::{self, SortSpec, Spec};
use crate::optimizer::ir::{ColId, GroupKey, Limit, SortKey};
use crate::optimizer::physical::{Engine, Plan};
use crate::postgres::expr;
use crate::postgres::node::Ptr;

/// The count, positions, operators and collations of some keys, as plan nodes hold them.
pub type KeyArrays = (i32, *mut i16, *mut Oid, *mut Oid);

fn sorted_columns(keys: &[SortKey]) -> Vec<ColId> {
    keys.iter().map(|key| key.column).collect()
}

impl Emitter<'_> {
    /// `keys` are columns among `columns`, each with its operator.
    fn key_arrays(&self, keys: impl ExactSizeIterator<Item = (ColId, u32)> + Clone, columns: &[ColId]) -> KeyArrays {
        let position = |key: ColId| {
            columns.iter().position(|column| *column == key).expect("the key is among the columns") as i16 + 1
        };
        let collations = keys.clone().map(|(column, _)| self.statement.columns[column].ty.collation.into());
        let positions = keys.clone().map(|(column, _)| position(column));
        (
            keys.len() as i32,
            expr::array(positions),
            expr::array(keys.map(|(_, operator)| operator.into())),
            expr::array(collations),
        )
    }

    pub(super) fn group_arrays(&self, keys: &[GroupKey], columns: &[ColId]) -> KeyArrays {
        self.key_arrays(keys.iter().map(|key| (key.column, key.equality)), columns)
    }

    /// Also says for each key whether NULLs come first.
    pub(super) fn sort_arrays(&self, keys: &[SortKey], columns: &[ColId]) -> (KeyArrays, *mut bool) {
        (
            self.key_arrays(keys.iter().map(|key| (key.column, key.operator)), columns),
            expr::array(keys.iter().map(|key| key.nulls_first)),
        )
    }

    /// The same, for one of our own nodes.
    pub(super) fn sort_keys(&self, keys: impl Iterator<Item = SortKey>, input: &Input) -> Vec<spec::SortKey> {
        keys.map(|key| spec::SortKey {
            column: input.position(key.column),
            operator: key.operator,
            collation: self.statement.columns[key.column].ty.collation,
            nulls_first: key.nulls_first,
        })
        .collect()
    }

    pub(super) fn sort_node(&self, keys: &[SortKey], columns: &[ColId]) -> Ptr<pg_sys::Sort> {
        let mut sort = Ptr::<pg_sys::Sort>::make();
        ((sort.numCols, sort.sortColIdx, sort.sortOperators, sort.collations), sort.nullsFirst) =
            self.sort_arrays(keys, columns);
        sort
    }

    pub(super) fn sort(&mut self, plan: &Plan, keys: &[SortKey], presorted: usize, engine: Engine, want: Want) -> Node {
        let key_columns = sorted_columns(keys);
        let bound = if want.quals.is_empty() { want.bound } else { Bound::All };
        if engine == Engine::Batches && bound != Bound::AtRunTime {
            let input =
                self.input(&plan.inputs[0], &want.columns().union(&key_columns.into_iter().collect()), Bound::All);
            let spec = SortSpec {
                keys: self.sort_keys(keys.iter().copied(), &input),
                limit: if let Bound::Rows(rows) = bound { Some(rows) } else { None },
                ranks: if let Bound::Ranks(ranks) = bound { Some(ranks) } else { None },
            };
            let row = input.columns.clone();
            return self.custom(plan, &Spec::Sort(spec), Frame::over(input), &row, vec![], &want);
        }
        self.rigid_with(plan, want, &key_columns, |emitter, columns, _| {
            let input = emitter.emit(&plan.inputs[0], Want::of(columns));
            let sort = emitter.sort_node(keys, columns);
            if presorted == 0 {
                return emitter.pass_through(sort.plan(), plan, input);
            }
            let mut incremental = Ptr::<pg_sys::IncrementalSort>::make();
            (incremental.sort, incremental.nPresortedCols) = (*sort, presorted as i32);
            incremental.sort.plan.type_ = pg_sys::NodeTag::T_IncrementalSort;
            emitter.pass_through(incremental.plan(), plan, input)
        })
    }

    pub(super) fn limit(&mut self, plan: &Plan, limit: &Limit, want: Want) -> Node {
        let ties: Vec<ColId> = limit.ties.iter().map(|key| key.column).collect();
        self.rigid_with(plan, want, &ties, |emitter, columns, _| {
            let unknown = if limit.count.is_some() && ties.is_empty() { Bound::AtRunTime } else { Bound::All };
            let input = emitter.emit(
                &plan.inputs[0],
                Want { bound: limit.rows_read().map_or(unknown, Bound::Rows), ..Want::of(columns) },
            );
            let (mut node, mut frame) =
                (Ptr::<pg_sys::Limit>::make(), Frame::over(Input { node: input, columns: vec![] }));
            [node.limitOffset, node.limitCount] = [&limit.offset, &limit.count].map(|value| {
                value.as_ref().map_or(std::ptr::null_mut(), |value| emitter.translate(&mut frame, value).raw())
            });
            if !ties.is_empty() {
                node.limitOption = pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES;
                (node.uniqNumCols, node.uniqColIdx, node.uniqOperators, node.uniqCollations) =
                    emitter.group_arrays(&limit.ties, columns);
            }
            emitter.pass_through_in(node.plan(), plan, frame)
        })
    }

    pub(super) fn first_of_group(&mut self, plan: &Plan, keys: &[GroupKey], want: Want) -> Node {
        self.rigid_with(plan, want, &keys.iter().map(|key| key.column).collect::<Vec<_>>(), |emitter, columns, _| {
            let input = emitter.emit(&plan.inputs[0], Want::of(columns));
            let mut node = Ptr::<pg_sys::Unique>::make();
            (node.numCols, node.uniqColIdx, node.uniqOperators, node.uniqCollations) =
                emitter.group_arrays(keys, columns);
            emitter.pass_through(node.plan(), plan, input)
        })
    }

    pub(super) fn gather(&mut self, plan: &Plan, workers: u32, order: &[SortKey], want: Want) -> Node {
        self.rigid_with(plan, want, &sorted_columns(order), |emitter, columns, bound| {
            let planning = emitter.database.planning;
            planning.mark_parallel();
            let rescan = planning.add_param(None);
            emitter.gather = Some(rescan);
            let mut input = emitter.emit(&plan.inputs[0], Want { bound, ..Want::of(columns) });
            emitter.gather = None;
            input.params.remove(&rescan);
            // All that is left are results of InitPlans, which the leader computes for the workers.
            let results = expr::bitmap(input.params.iter().copied());
            let node = if order.is_empty() {
                let mut node = Ptr::<pg_sys::Gather>::make();
                (node.num_workers, node.rescan_param, node.initParam) = (workers as i32, rescan, results);
                node.plan()
            } else {
                let mut node = Ptr::<pg_sys::GatherMerge>::make();
                (node.num_workers, node.rescan_param, node.initParam) = (workers as i32, rescan, results);
                ((node.numCols, node.sortColIdx, node.sortOperators, node.collations), node.nullsFirst) =
                    emitter.sort_arrays(order, columns);
                node.plan()
            };
            emitter.pass_through(node, plan, input)
        })
    }
}
