//! An alternative for an aggregate over joins: aggregate before joining the tables that only supply wide keys.
//!
//! The first step groups by the join columns, so each of its rows joins exactly as the rows that it stands for would
//! have. The second step combines what the joins return.

use std::rc::Rc;

use hashbrown::HashMap;
use smallvec::smallvec;

use super::join_graph::JoinGraph;
use super::{GroupId, Join, Memo};
use crate::optimizer::estimate::{Estimate, clamp_rows};
use crate::optimizer::ir::{Aggregate, ColId, ColSet, Columns, Definition, Expr, GroupKey, Op, Rel, Statement};
use crate::optimizer::{Context, Split};

/// A key this wide costs more to fetch and compare than the join column that leads to it.
const WIDE_KEY: u32 = 9;
/// The first step must leave at most this share of the rows.
const MOST_LEFT: f64 = 0.4;

/// By the column of an aggregate call.
pub type Steps = HashMap<ColId, Rc<Split>>;

/// Splits the calls that the memo may want in two steps, since it cannot add columns itself.
pub fn split_aggregates(statement: &mut Statement, context: Context) -> Steps {
    let mut calls: Vec<Definition> = vec![];
    for tree in statement.trees() {
        tree.rel.walk(&mut |rel| match &rel.op {
            Op::Aggregate(aggregate) if is_candidate(rel, &statement.columns) => {
                calls.extend_from_slice(&aggregate.calls)
            }
            _ => {}
        });
    }
    let split = |(column, call): Definition| {
        Some((column, Rc::new(context.catalog.split_aggregate(&call, &mut statement.columns)?)))
    };
    calls.into_iter().filter_map(split).collect()
}

pub fn is_candidate(rel: &Rel, columns: &Columns) -> bool {
    let has_wide_key = rel.op.key_columns().iter().any(|column| columns[*column].width >= WIDE_KEY);
    // The first step also meets rows that the later joins drop.
    has_wide_key && matches!(below_projections(&rel.inputs[0]).0.op, Op::Join(..)) && {
        std::iter::successors(Some(rel), |rel| rel.inputs.first().filter(|input| matches!(input.op, Op::Project(_))))
            .all(|rel| rel.op.facts().may_run_ahead())
    }
}

/// What lies below the projections at the top of `rel`, and their definitions from the lowest up.
fn below_projections(rel: &Rel) -> (&Rel, Vec<&Vec<Definition>>) {
    let Op::Project(definitions) = &rel.op else { return (rel, vec![]) };
    let (below, mut projections) = below_projections(&rel.inputs[0]);
    projections.push(definitions);
    (below, projections)
}

impl Memo<'_> {
    pub(super) fn insert_join_aggregate(&mut self, aggregate: &Aggregate, input: &Rel) -> GroupId {
        let (joins, projections) = below_projections(input);
        let (top, mut graph) = self.insert_joins(joins);
        let input = projections
            .iter()
            .fold(top, |below, definitions| self.add_operator(Op::Project(definitions.to_vec()), smallvec![below]));
        let group = self.add_operator(Op::Aggregate(aggregate.clone()), smallvec![input]);
        let spell_out =
            |expr: &Expr| projections.iter().rev().fold(expr.clone(), |expr, definitions| expr.expanded(definitions));
        if !self[top].facts.is_volatile()
            && let Some(alternative) = self.aggregate_in_steps(aggregate, &mut graph, spell_out)
        {
            self.absorb(group, alternative);
        }
        group
    }

    fn aggregate_in_steps(
        &mut self,
        aggregate: &Aggregate,
        graph: &mut JoinGraph,
        spell_out: impl Fn(&Expr) -> Expr,
    ) -> Option<GroupId> {
        let (mut partial, mut combining, mut results) = (vec![], vec![], vec![]);
        for (column, call) in &aggregate.calls {
            match call.aggregate() {
                Some(_) => {
                    let split = self.steps.get(column)?;
                    partial.extend(split.partial.iter().map(|(column, call)| (*column, spell_out(call))));
                    combining.extend_from_slice(&split.combining);
                    results.push((*column, split.result.clone()));
                }
                // GROUPING() only looks at the keys.
                None => combining.push((*column, call.clone())),
            }
        }
        let keys = Op::Aggregate(aggregate.clone()).key_columns().into_iter();
        let mut keys: Vec<Definition> = keys.map(|column| (column, spell_out(&Expr::Column(column)))).collect();
        let (mut kept, arguments) =
            (ColSet::of(keys.iter().map(|(_, value)| value)), ColSet::of(partial.iter().map(|(_, call)| call)));
        let wide: ColSet = kept.iter().filter(|column| self.columns[*column].width >= WIDE_KEY).collect();
        let (early, joins) = graph
            .postponing(self, |vertex| vertex.columns.intersects(&wide) && !vertex.columns.intersects(&arguments))?;

        kept.add_all(&ColSet::of(joins.iter().flat_map(|(join, _)| &join.on).map(|term| &term.expr)));
        let key = |column: ColId| {
            let equality = self
                .context
                .catalog
                .identity(self.columns[column].ty, false)
                .filter(|_| self.columns[column].equal_is_identical)?;
            self.context.catalog.group_key(column, &equality, 0).filter(|key| key.hashable)
        };
        let first_keys: Vec<GroupKey> = kept.within(&self[early].columns).iter().map(key).collect::<Option<_>>()?;
        let before = self[early].estimate.clone();
        if first_keys.is_empty() || before.groups(first_keys.iter().map(|key| key.column)) > before.rows * MOST_LEFT {
            return None;
        }
        let mut group = self.add_operator(
            Op::Aggregate(Aggregate { keys: first_keys, calls: partial, ..Aggregate::default() }),
            smallvec![early],
        );
        for (join, factor) in joins {
            let estimate = Estimate { rows: clamp_rows(self[group].estimate.rows * factor), ..before.clone() };
            group = self.add_join(Join { left: group, ..join }, estimate);
        }
        keys.retain(|(column, value)| *value != Expr::Column(*column));
        let second = Op::Aggregate(Aggregate { calls: combining, ..aggregate.clone() });
        Some(
            [Op::Project(keys), second, Op::Project(results)]
                .into_iter()
                .fold(group, |below, op| self.add_operator(op, smallvec![below])),
        )
    }
}
