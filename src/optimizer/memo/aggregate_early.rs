//! Alternatives for an aggregate over joins: aggregate before joining the tables that its calls do not read.
//!
//! The first step groups by the join columns, so each of its rows joins exactly as the rows that it stands for would
//! have. The second step combines what the joins return, unless each of those rows is a final group already.

use std::rc::Rc;

use hashbrown::HashMap;
use smallvec::smallvec;

use super::enumerate::Set;
use super::join_graph::JoinGraph;
use super::{GroupId, Join, Logical, Memo};
use crate::optimizer::estimate::{Estimate, clamp_rows};
use crate::optimizer::halves::{Halves, exact_key, may_start_early, source};
use crate::optimizer::ir::{Aggregate, ColId, ColSet, Definition, Expr, GroupKey, JoinKind, Op, Rel, Statement};
use crate::optimizer::{Context, Split};

/// The first step must leave at most this share of the rows.
const MOST_LEFT: f64 = 0.4;

/// By the column of an aggregate call.
pub type Steps = HashMap<ColId, Rc<Split>>;

/// Splits the calls that the memo may want in two steps, since it cannot add columns itself.
pub fn split_aggregates(statement: &mut Statement, context: Context) -> Steps {
    let mut calls: Vec<Definition> = vec![];
    for tree in statement.trees() {
        tree.rel.walk(&mut |rel| match &rel.op {
            Op::Aggregate(aggregate) if is_candidate(rel) => calls.extend_from_slice(&aggregate.calls),
            _ => {}
        });
    }
    let split = |(column, call): Definition| {
        Some((column, Rc::new(context.catalog.split_aggregate(&call, &mut statement.columns)?)))
    };
    calls.into_iter().filter_map(split).collect()
}

pub fn is_candidate(rel: &Rel) -> bool {
    may_start_early(rel) && matches!(source(rel).op, Op::Join(..))
}

impl Memo<'_> {
    pub(super) fn insert_join_aggregate(&mut self, rel: &Rel) -> GroupId {
        let (top, mut graph) = self.insert_joins(source(rel));
        let group = self.add_above_joins(rel, top);
        let halves = Halves::of(rel, |(column, _)| self.steps.get(column).cloned());
        if let Some(halves) = halves.filter(|_| !self[top].facts.is_volatile()) {
            for late in self.late_sets(&halves, &graph) {
                let alternative = self.aggregate_before(late, &halves, &mut graph, top);
                alternative.into_iter().for_each(|alternative| self.absorb(group, alternative));
            }
        }
        group
    }

    fn add_above_joins(&mut self, rel: &Rel, joins: GroupId) -> GroupId {
        if matches!(rel.op, Op::Join(..)) {
            return joins;
        }
        let input = self.add_above_joins(&rel.inputs[0], joins);
        self.add_operator(rel.op.clone(), smallvec![input])
    }

    /// The vertices to join after the first step: those that only supply wide keys, or all that no call reads.
    fn late_sets(&self, halves: &Halves, graph: &JoinGraph) -> Vec<Set> {
        let wide: ColSet = halves.grouped.iter().filter(|column| self.columns[*column].is_wide()).collect();
        let read = graph.vertices_of(self, &ColSet::of(halves.partial.iter().map(|(_, call)| call)));
        let early = if read == 0 { graph.largest_free_vertex(self) } else { read };
        let mut sets = vec![graph.vertices_of(self, &wide) & !read, graph.everything() & !early];
        sets.dedup();
        sets
    }

    fn aggregate_before(&mut self, late: Set, halves: &Halves, graph: &mut JoinGraph, top: GroupId) -> Option<GroupId> {
        let (early, joins) = graph.postponing(self, late)?;
        let mut kept = halves.grouped.clone();
        for (join, _) in &joins {
            // Where the first step's side is filled with NULLs, the calls miss that row.
            let may_miss = join.kind == JoinKind::Left && halves.ignores_rows_without(&self[early].columns);
            if join.kind == JoinKind::Full || (join.right == early && !may_miss) {
                return None;
            }
            kept.add_all(&ColSet::of(join.on.iter().chain(&join.above).map(|term| &term.expr)));
            kept.add_all(&self[join.right].outer);
        }
        let key = |column: ColId| exact_key(column, self.columns, self.context.catalog);
        let keys: Vec<GroupKey> = kept.within(&self[early].columns).iter().map(key).collect::<Option<_>>()?;
        let before =
            Estimate { spreads: graph.spreads(self, graph.everything() & !late), ..self[early].estimate.clone() };
        let is_final = self.keeps_groups_apart(&keys, &joins, early, &halves.fixed);
        if keys.is_empty() || (!is_final && before.groups(keys.iter().map(|key| key.column)) > before.rows * MOST_LEFT)
        {
            return None;
        }
        let (calls, rest) =
            if is_final { (&halves.whole, &halves.rest[..1]) } else { (&halves.partial, &halves.rest[..]) };
        let first = Op::Aggregate(Aggregate { keys, calls: calls.clone(), ..Aggregate::default() });
        let estimate = Estimate::of(&first, &[&before]);
        let mut group = self.add_operator(first, smallvec![early]);
        self.groups[group.0].estimate = estimate;
        for (join, factor) in joins {
            let rows = clamp_rows(self[group].estimate.rows * factor);
            let (rows, join) = match join.right == early {
                true => (rows.max(self[join.left].estimate.rows), Join { right: group, ..join }),
                false => (rows, Join { left: group, ..join }),
            };
            group = self.add_join(join, Estimate { rows, ..self[top].estimate.clone() });
        }
        Some(rest.iter().fold(group, |below, op| self.add_operator(op.clone(), smallvec![below])))
    }

    /// Whether no join repeats a group of the first step, and no two of them agree in the `fixed` columns.
    fn keeps_groups_apart(&self, keys: &[GroupKey], joins: &[(Join, f64)], early: GroupId, fixed: &ColSet) -> bool {
        let conditions = |join: &Join| join.on.iter().map(|term| term.expr.clone()).collect::<Vec<_>>();
        let never_repeats = |(join, _): &(Join, f64)| match &self[join.right].expressions[0] {
            _ if join.right == early => false,
            _ if !join.kind.returns_right() => true,
            Logical::Scan(scan) => Rel::leaf(Op::Scan(scan.table.clone(), scan.own.clone()))
                .matches_at_most_once(&conditions(join), self.columns),
            _ => false,
        };
        let inner = joins.iter().filter(|(join, _)| join.kind == JoinKind::Inner);
        let ties: Vec<Expr> = inner.flat_map(|(join, _)| conditions(join)).collect();
        let equals_fixed = |column: ColId, tie: &Expr| {
            let (comparison, _, own, other) = tie.as_equality().and(tie.split(&ColSet::from_iter([column])))?;
            let pair = [own.bare_column()?, other.bare_column().filter(|other| fixed.contains(*other))?];
            pair.iter().all(|column| comparison.is_native_to(*column, self.columns)).then_some(())
        };
        let is_fixed = |key: &GroupKey| {
            fixed.contains(key.column) || ties.iter().any(|tie| equals_fixed(key.column, tie).is_some())
        };
        keys.iter().all(is_fixed) && joins.iter().all(never_repeats)
    }
}
