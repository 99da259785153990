//! The memo: groups of logical expressions that all give the same rows.

mod aggregate_early;
mod enumerate;
mod join_graph;
mod lookup;

use std::rc::Rc;

use aggregate_early::Steps;
pub use aggregate_early::split_aggregates;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::estimate::{Estimate, Scan, Surveyor};
use super::ir::{Aggregate, ColId, ColSet, Columns, Cte, Expr, Facts, JoinKind, Limit, Op, Rel, SortKey, Table};
use super::{BatchMode, Builtin, Context};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GroupId(pub usize);

#[derive(Clone)]
pub enum Logical {
    Scan(Rc<Scan>),
    Join(Join),
    /// Conditions that hold for all rows or for none.
    Gate(Rc<[Expr]>, GroupId),
    Other(Rc<Op>, SmallVec<[GroupId; 2]>),
}

/// Stands for both orders of its inputs.
#[derive(Clone)]
pub struct Join {
    pub kind: JoinKind,
    pub left: GroupId,
    pub right: GroupId,
    pub on: Terms,
    /// Tested on what an outer join returns.
    pub above: Terms,
}

pub type Terms = SmallVec<[Rc<Term>; 2]>;

/// A join condition, with what the search asks of it again and again.
pub struct Term {
    pub expr: Expr,
    pub facts: Facts,
    /// For a comparison, the columns of each side.
    sides: Option<[ColSet; 2]>,
}

impl Term {
    pub fn new(expr: Expr) -> Rc<Term> {
        let sides =
            if let Expr::Compare(_, sides) = &expr { Some([sides[0].columns(), sides[1].columns()]) } else { None };
        Rc::new(Term { facts: expr.facts(), sides, expr })
    }

    /// If it compares something of `first` alone with something of `second` alone, which side (0 or 1) is `first`'s.
    pub fn side_of(&self, first: &ColSet, second: &ColSet) -> Option<usize> {
        let sides = self.sides.as_ref().filter(|_| !self.facts.is_volatile())?;
        let is_only_of = |side: &ColSet, own: &ColSet, other: &ColSet| side.intersects(own) && !side.intersects(other);
        (0..2).find(|&at| is_only_of(&sides[at], first, second) && is_only_of(&sides[1 - at], second, first))
    }
}

pub struct Group {
    pub expressions: Vec<Logical>,
    pub columns: ColSet,
    /// The columns that it takes as parameters.
    pub outer: ColSet,
    pub estimate: Estimate,
    /// Bytes in a row.
    pub width: f64,
    /// Of everything that it evaluates.
    pub facts: Facts,
    /// The order that the query has given its rows.
    pub ordering: Vec<SortKey>,
    /// How to run it for one outer row at a time, where that might pay.
    seekable: Option<Rc<lookup::Seekable>>,
}

pub struct Memo<'a> {
    pub groups: Vec<Group>,
    pub columns: &'a Columns,
    context: Context<'a>,
    surveyor: Surveyor,
    ctes: &'a [Cte],
    steps: Steps,
    cte_groups: HashMap<usize, GroupId>,
    lookups: HashMap<(GroupId, Vec<Expr>), GroupId>,
}

impl std::ops::Index<GroupId> for Memo<'_> {
    type Output = Group;

    fn index(&self, id: GroupId) -> &Group {
        &self.groups[id.0]
    }
}

impl<'a> Memo<'a> {
    pub fn new(columns: &'a Columns, ctes: &'a [Cte], steps: Steps, context: Context<'a>) -> Self {
        let (cte_groups, lookups) = Default::default();
        Memo { groups: vec![], columns, context, surveyor: Surveyor::default(), ctes, steps, cte_groups, lookups }
    }

    pub fn cte(&mut self, id: usize) -> GroupId {
        if let Some(group) = self.cte_groups.get(&id) {
            return *group;
        }
        let group = self.insert(&self.ctes[id].tree.rel);
        self.cte_groups.insert(id, group);
        group
    }

    pub fn insert(&mut self, rel: &Rel) -> GroupId {
        match &rel.op {
            Op::Scan(table, own) => self.add_scan(table, own, vec![]),
            Op::Join(..) => self.insert_joins(rel).0,
            Op::Aggregate(_) if aggregate_early::is_candidate(rel) => self.insert_join_aggregate(rel),
            Op::Filter(conditions) => self.insert_filter(conditions, &rel.inputs[0]),
            op => {
                let inputs = rel.inputs.iter().map(|input| self.insert(input)).collect();
                let group = self.add_operator(op.clone(), inputs);
                if let Op::Aggregate(aggregate) = op {
                    self.explore_extremes(group, aggregate, &rel.inputs[0]);
                }
                group
            }
        }
    }

    fn insert_filter(&mut self, conditions: &[Expr], input: &Rel) -> GroupId {
        let own = input.columns();
        let (gating, per_row): (Vec<Expr>, Vec<Expr>) =
            conditions.iter().cloned().partition(|c| !c.mentions(&own) && !c.is_volatile());
        let group = match &input.op {
            Op::Scan(table, own) => self.add_scan(table, own, per_row),
            _ => {
                let input = self.insert(input);
                if per_row.is_empty() {
                    input
                } else {
                    self.add_operator(Op::Filter(per_row), [input].into_iter().collect())
                }
            }
        };
        if gating.is_empty() {
            return group;
        }
        let (uses, facts, ordering) = (ColSet::of(&gating), Facts::of(&gating), self[group].ordering.clone());
        let gate =
            self.add(Logical::Gate(gating.into(), group), &[group], own, uses, facts, self[group].estimate.clone());
        self.groups[gate.0].ordering = ordering;
        gate
    }

    fn add_scan(&mut self, table: &Rc<Table>, own: &[ColId], conditions: Vec<Expr>) -> GroupId {
        let (scan, estimate) = self.surveyor.scan(table.clone(), own.to_vec(), conditions, self.columns, self.context);
        let facts = Op::Scan(scan.table.clone(), vec![]).facts().and(Facts::of(&scan.conditions));
        let uses = ColSet::of(&scan.conditions);
        self.add(Logical::Scan(Rc::new(scan)), &[], own.iter().copied().collect(), uses, facts, estimate)
    }

    fn add_operator(&mut self, op: Op, inputs: SmallVec<[GroupId; 2]>) -> GroupId {
        let estimate = match &op {
            Op::ReadCte(id, columns) => {
                let cte = self.cte(*id);
                self[cte].estimate.renamed(columns)
            }
            _ => Estimate::of(&op, &inputs.iter().map(|input| &self[*input].estimate).collect::<Vec<_>>()),
        };
        let ordering = match &op {
            Op::Order(keys) => keys.clone(),
            op if op.keeps_order() => self[inputs[0]].ordering.clone(),
            _ => vec![],
        };
        let mut facts = op.facts();
        if let Op::ReadCte(id, _) = &op {
            // A CTE makes its rows as they are asked for.
            facts.can_fail = !self[self.cte_groups[id]].facts.may_run_ahead();
            // Workers are handed all its rows, in batches.
            facts.parallel_safe = !facts.can_fail
                && self.context.settings.batch != BatchMode::Off
                && !self[self.cte_groups[id]].columns.iter().any(|column| self.columns[column].ty.is_record());
        }
        let (columns, uses) = (op.columns(inputs.iter().map(|input| &self[*input].columns)), op.uses());
        let group = self.add(Logical::Other(Rc::new(op), inputs.clone()), &inputs, columns, uses, facts, estimate);
        self.groups[group.0].ordering = ordering;
        group
    }

    /// A new group, whose first expression reads the columns in `uses` and has `facts` of its own.
    fn add(
        &mut self,
        first: Logical,
        inputs: &[GroupId],
        columns: ColSet,
        uses: ColSet,
        facts: Facts,
        estimate: Estimate,
    ) -> GroupId {
        let inputs = inputs.iter().map(|input| &self[*input]);
        let outer = inputs.clone().fold(uses, |outer, input| outer.union(&input.outer));
        let outer = inputs.clone().fold(outer, |outer, input| outer.minus(&input.columns)).minus(&columns);
        let group = Group {
            facts: inputs.fold(facts, |facts, input| facts.and(input.facts)),
            width: columns.iter().map(|column| f64::from(self.columns[column].width)).sum(),
            expressions: vec![first],
            columns,
            outer,
            estimate,
            ordering: vec![],
            seekable: None,
        };
        self.groups.push(group);
        GroupId(self.groups.len() - 1)
    }

    /// Makes the expressions of `other` alternatives in `group`, which has the same rows.
    fn absorb(&mut self, group: GroupId, other: GroupId) {
        let alternatives = self[other].expressions.clone();
        self.groups[group.0].expressions.extend(alternatives);
    }

    /// A minimum or maximum is also the first value in an order, which an index or the partitions may give at once.
    fn explore_extremes(&mut self, group: GroupId, aggregate: &Aggregate, input: &Rel) {
        let (conditions, scan) = match &input.op {
            Op::Filter(conditions) => (&conditions[..], &input.inputs[0]),
            _ => (&[][..], input),
        };
        let Op::Scan(table, _) = &scan.op else { return };
        if !aggregate.keys.is_empty() || aggregate.sets.is_some() || Facts::of(conditions).is_volatile() {
            return;
        }
        let first_value = |definition: &(ColId, Expr)| {
            let operator = definition.1.aggregate()?.extreme?;
            let column = definition.1.args()[0].bare_column().filter(|column| scan.columns().contains(*column))?;
            table.is_indexed_by(self.columns[column].attno).then_some(())?;
            let one = self.context.catalog.build(Builtin::Bigint(1), self.columns);
            let nulls_first = self.context.catalog.sorts_descending(operator);
            let ordered = scan
                .clone()
                .filter([conditions, &[Expr::Column(column).into_not_null_test()]].concat())
                .under(Op::Order(vec![SortKey { column, operator, nulls_first }]));
            let first = ordered.under(Op::Limit(Limit { offset: None, count: Some(one), ties: vec![] }));
            Some(first.under(Op::Aggregate(Aggregate { calls: vec![definition.clone()], ..Aggregate::default() })))
        };
        let parts: Option<Vec<Rel>> = aggregate.calls.iter().map(first_value).collect();
        if let Some(rel) = parts.into_iter().flatten().reduce(|left, right| left.join(JoinKind::Inner, right, vec![])) {
            let alternative = self.insert(&rel);
            self.absorb(group, alternative);
        }
    }
}
