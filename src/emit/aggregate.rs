//! Aggregation, by our node or by PostgreSQL's.

use pgrx::pg_sys::{Agg, AggSplit, AggStrategy, Aggref, GroupingFunc};

use super::frame::Frame;
use super::{Bound, Emitter, Node, Want};
use crate::executor::spec::{self, AggregateSpec, Spec};
use crate::optimizer::Catalog;
use crate::optimizer::ir::{Aggregate, ColId, ColSet, Expr, GroupKey, Op};
use crate::optimizer::physical::{Engine, Grouping, Phase, Plan};
use crate::postgres::node::{Ptr, list_of};
use crate::postgres::{expr, list};

impl Emitter<'_> {
    pub(super) fn aggregate(&mut self, plan: &Plan, op: &Op, grouping: Grouping, phase: Phase, want: Want) -> Node {
        let Op::Aggregate(aggregate) = op else { unreachable!("by the search") };
        if let Some(node) = self.aggregate_on_shards(plan, aggregate, &want) {
            return node;
        }
        let wanted = want.columns();
        // A node computes only the calls that it returns or tests, and a volatile one must run even if unread.
        let is_skipped = |(column, call): &&(ColId, Expr)| call.is_volatile() && !wanted.contains(*column);
        let skipped: ColSet = aggregate.calls.iter().filter(is_skipped).map(|(column, _)| *column).collect();
        if !skipped.is_empty() {
            let input = self.input(plan, &skipped.union(&wanted), Bound::All);
            return self.evaluate(plan, input, &want, Engine::Rows);
        }
        let calls: Vec<_> = aggregate.calls.iter().filter(|(column, _)| wanted.contains(*column)).collect();
        let mut needed =
            if phase == Phase::Final { wanted.clone() } else { ColSet::of(calls.iter().map(|(_, call)| call)) };
        needed.extend(op.key_columns());
        let ends = plan.inputs[0].ends_for(aggregate, &self.statement.columns);
        let input = self.input(
            &plan.inputs[0],
            &needed,
            ends.map_or(Bound::All, |(least, greatest)| Bound::Ends(least, greatest)),
        );
        let columns = input.columns.clone();
        let mut frame = Frame::over(input);
        let inherited = std::mem::take(&mut frame.params);
        for key in &aggregate.keys {
            frame.values.insert(key.output, frame.values[&key.column]);
        }
        let mut number = 0;
        let given_order = aggregate.calls.iter().find_map(|(_, call)| self.database.aggregate_order(call));
        for (column, call) in calls {
            let is_presorted = grouping == Grouping::Presorted && self.database.aggregate_order(call) == given_order;
            let state = frame.values.get(column).copied();
            let call = match state.filter(|_| phase == Phase::Final) {
                Some(state) => self.combining_call(call, state),
                None => self.translate(&mut frame, call),
            };
            if let Some(mut call) = call.cast::<Aggref>() {
                (call.aggno, call.aggtransno) = (number, number);
                call.set_presorted(is_presorted);
                number += 1;
                if phase != Phase::Whole {
                    call.mark(split(phase));
                }
            }
            if let Some(mut grouping) = call.cast::<GroupingFunc>().filter(|_| aggregate.sets.is_some()) {
                let attno = |key: i32| {
                    columns.iter().position(|column| *column == aggregate.keys[key as usize - 1].column).expect("a key")
                        as i32
                        + 1
                };
                grouping.cols = list::of_integers(grouping.references().map(attno));
            }
            frame.values.insert(*column, call);
        }
        let own_params = expr::bitmap(frame.params.iter().copied());
        frame.params.extend(inherited);

        if grouping == Grouping::Batches {
            let key = |key: &GroupKey| spec::GroupKey {
                column: columns.iter().position(|column| *column == key.column).expect("the input has the keys"),
                equality: key.equality,
                collation: self.statement.columns[key.column].ty.collation,
            };
            let spec = AggregateSpec {
                keys: aggregate.keys.iter().map(key).collect(),
                grouping_sets: aggregate.sets.clone(),
                groups: plan.rows,
            };
            frame.is_parallel_aware = plan.divided;
            let row: Vec<ColId> = wanted.within(&plan.columns).iter().collect();
            return self.custom(plan, &Spec::Aggregate(spec), frame, &row, vec![], &want);
        }
        let mut node = match &aggregate.sets {
            Some(sets) => self.grouping_sets(plan, aggregate, sets, grouping, &columns),
            None => self.agg_node(plan, &aggregate.keys, grouping, &columns),
        };
        (node.aggsplit, node.aggParams) = (split(phase), own_params);
        self.assemble(node.plan(), plan, frame, &want)
    }

    /// The call that finishes `call` from partial states.
    fn combining_call(&self, call: &Expr, state: Ptr) -> Ptr {
        let Expr::Call(template, _) = call else { unreachable!("an aggregate is a call") };
        let mut call = self.database.templates.node(template).cast::<Aggref>().expect("an aggregate").shallow_copy();
        (call.args, call.aggfilter) = (expr::target_list([state]), std::ptr::null_mut());
        call.node()
    }

    fn agg_node(&self, plan: &Plan, keys: &[GroupKey], grouping: Grouping, columns: &[ColId]) -> Ptr<Agg> {
        let mut node = Ptr::<Agg>::make();
        (node.numCols, node.grpColIdx, node.grpOperators, node.grpCollations) = self.group_arrays(keys, columns);
        node.numGroups = plan.rows.clamp(1.0, 1e9) as _;
        node.aggstrategy = match grouping {
            _ if keys.is_empty() => AggStrategy::AGG_PLAIN,
            Grouping::Sorted | Grouping::Presorted => AggStrategy::AGG_SORTED,
            _ => AggStrategy::AGG_HASHED,
        };
        node
    }

    /// A chain of nodes, each with a set and those that are prefixes of it. `sets` has the largest first.
    fn grouping_sets(
        &self,
        plan: &Plan,
        aggregate: &Aggregate,
        sets: &[Vec<usize>],
        grouping: Grouping,
        columns: &[ColId],
    ) -> Ptr<Agg> {
        let mut rollups: Vec<Vec<&Vec<usize>>> = vec![];
        for set in sets {
            let shares_pass = |rollup: &&mut Vec<&Vec<usize>>| {
                rollup[0].starts_with(set) && (grouping == Grouping::Sorted || rollup[0].is_empty())
            };
            match rollups.iter_mut().find(shares_pass) {
                Some(rollup) => rollup.push(set),
                None => rollups.push(vec![set]),
            }
        }
        let mut nodes = rollups.iter().enumerate().map(|(position, rollup)| {
            let keys: Vec<GroupKey> = rollup[0].iter().map(|key| aggregate.keys[*key]).collect();
            let mut node = self.agg_node(plan, &keys, grouping, columns);
            node.numGroups = (node.numGroups / rollups.len() as std::ffi::c_long).max(1);
            node.groupingSets = list::of_pointers(rollup.iter().map(|set| list::of_integers(0..set.len() as i32)));
            if grouping == Grouping::Sorted && position > 0 {
                node.plan.lefttree =
                    self.sort_node(&keys.iter().filter_map(GroupKey::sort_key).collect::<Vec<_>>(), columns).raw();
            }
            node
        });
        let mut top = nodes.next().expect("there is a set");
        top.chain = list_of(nodes);
        if top.aggstrategy == AggStrategy::AGG_HASHED && sets.iter().any(Vec::is_empty) {
            top.aggstrategy = AggStrategy::AGG_MIXED;
        }
        top
    }
}

fn split(phase: Phase) -> AggSplit::Type {
    match phase {
        Phase::Whole => AggSplit::AGGSPLIT_SIMPLE,
        Phase::Partial => AggSplit::AGGSPLIT_INITIAL_SERIAL,
        Phase::Final => AggSplit::AGGSPLIT_FINAL_DESERIAL,
    }
}
