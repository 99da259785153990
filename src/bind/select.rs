//! Binds the clauses of one SELECT, in the order in which they take effect.

use std::cmp::Reverse;

use hashbrown::HashMap;
use pgrx::pg_sys::{self, Query, SortGroupClause, TargetEntry, WindowClause};

use super::{Binder, Bound};
use crate::optimizer::ir::{
    Aggregate, ColId, ColSet, Definition, Expr, Facts, GroupKey, Limit, Op, Rel, SortKey, Tree, Window,
};
use crate::postgres::node::Ptr;
use crate::postgres::version;

pub fn group_key(clause: Ptr<SortGroupClause>, column: ColId) -> GroupKey {
    let ordering = Some(clause.sortop.to_u32()).filter(|operator| *operator != 0);
    GroupKey {
        column,
        output: column,
        equality: clause.eqop.into(),
        ordering,
        nulls_first: clause.nulls_first,
        hashable: clause.hashable,
    }
}

/// The select list, hidden entries included, and the relation that it is computed from.
struct Targets {
    rel: Rel,
    values: Vec<Expr>,
    /// Positions in `values`, by sort-group reference.
    positions: HashMap<u32, usize>,
}

impl Binder<'_> {
    pub(super) fn select(&mut self, query: Ptr<Query>) -> Bound<Tree> {
        let (rel, grouping) = match query.set_operation() {
            Some(operation) => {
                let tree = self.set_operation(operation)?;
                // The select list reads the result through the leftmost leaf's entry.
                let first = query.targets().next().and_then(|target| target.value()?.cast::<pg_sys::Var>());
                first.into_iter().for_each(|var| self.name_columns(var.varno, &tree.output));
                (tree.rel, None)
            }
            None => {
                let rel = self.join_tree_item(query.join_tree().expect("a SELECT has a join tree").node())?;
                self.group_by(query, rel)?
            }
        };
        let values = query.targets().map(|target| self.target(target, grouping.as_ref())).collect::<Bound<_>>()?;
        let positions =
            query.targets().enumerate().map(|(position, target)| (target.ressortgroupref, position)).collect();
        let mut targets = Targets { rel, values, positions };
        if let Some(aggregate) = grouping {
            let having = self.conditions(query.having())?;
            targets.rel = self
                .aggregate_rows(std::mem::take(&mut targets.rel), aggregate, &targets.values, &having)
                .filter(having);
        }
        self.windows(query, &mut targets)?;
        self.finish(query, targets)
    }

    /// Grouping sets may hold one expression as two keys, and then only the target's reference tells which it is.
    fn target(&mut self, target: Ptr<TargetEntry>, grouping: Option<&Aggregate>) -> Bound<Expr> {
        let position = self.level().keys.iter().position(|(reference, _)| *reference == target.ressortgroupref);
        match grouping.filter(|aggregate| aggregate.sets.is_some()).zip(position) {
            Some((aggregate, position)) => Ok(Expr::Column(aggregate.keys[position].output)),
            None => self.value(target.value().expect("a target has a value")),
        }
    }

    /// Computes the grouping keys, and returns an aggregate without its calls if the query has one.
    fn group_by(&mut self, query: Ptr<Query>, rel: Rel) -> Bound<(Rel, Option<Aggregate>)> {
        let sets = query.grouping_sets();
        if !query.hasAggs && query.groupClause.is_null() && sets.is_none() && query.having().is_none() {
            return Ok((rel, None));
        }
        // With neither keys nor aggregates, the rows make no difference and PostgreSQL does not read them.
        let rel = if query.hasAggs || !query.groupClause.is_null() { rel } else { Rel::default() };
        let (group_entry, values) = query.group_entry().unzip();
        let values: Vec<Expr> = values.into_iter().flatten().map(|value| self.value(value)).collect::<Bound<_>>()?;
        let rel = self.expand_sets(rel);
        let (available, mut definitions, mut keys) = (rel.columns(), vec![], Vec::<GroupKey>::new());
        let mut outputs = vec![];
        for (clause, value) in query.group_by().zip(values) {
            let is_constant = !value.mentions(&available) && !value.is_volatile();
            let constant = (sets.is_some() && is_constant && version::KEEPS_CONSTANT_KEYS).then(|| value.clone());
            let mut column = self.column_for(value, &available, &mut definitions);
            let is_repeated = keys.iter().any(|key| key.column == column);
            if is_repeated && sets.is_some() {
                // Grouping sets turn keys to NULL one by one.
                let copy = self.columns.twin(column);
                definitions.push((copy, Expr::Column(column).expanded(&definitions)));
                column = copy;
            }
            let output = if sets.is_some() { self.columns.twin(column) } else { column };
            if sets.is_some() || !is_repeated {
                keys.push(GroupKey { output, ..group_key(clause, column) });
            }
            self.level().keys.push((clause.tleSortGroupRef, column));
            self.level().constant_keys.extend(constant.map(|value| (output, value)));
            outputs.push(output);
        }
        group_entry.into_iter().for_each(|index| self.name_columns(index, &outputs));
        let position = |reference: &u32| {
            query.group_by().position(|clause| clause.tleSortGroupRef == *reference).expect("a set names keys")
        };
        let sets = sets.map(|sets| sets.iter().rev().map(|set| set.iter().map(position).collect()).collect());
        Ok((rel.project(definitions), Some(Aggregate { keys, sets, ..Aggregate::default() })))
    }

    /// `values` and `having` are what will be computed from the groups.
    fn aggregate_rows(&mut self, rel: Rel, mut aggregate: Aggregate, values: &[Expr], having: &[Expr]) -> Rel {
        let (outputs, keys): (Vec<ColId>, Vec<ColId>) =
            aggregate.keys.iter().map(|key| (key.output, key.column)).unzip();
        let level = self.level();
        aggregate.calls =
            level.aggregates.drain(..).map(|(column, call)| (column, call.renamed(&outputs, &keys))).collect();
        let later = level
            .window_calls
            .iter()
            .map(|(_, call)| call)
            .chain(level.set_calls.iter().flatten())
            .map(|(_, call)| call);
        let read = ColSet::of(values.iter().chain(having).chain(later));
        // The parser lets a column through without a key only if a primary key among the keys determines it.
        aggregate.carried = read.within(&rel.columns()).iter().filter(|column| !outputs.contains(column)).collect();
        rel.under(Op::Aggregate(aggregate))
    }

    /// Runs the set-returning calls that have been bound so far.
    fn expand_sets(&mut self, rel: Rel) -> Rel {
        self.level().set_calls.drain(..).fold(rel, |rel, calls| rel.under(Op::ProjectSet(calls)))
    }

    /// Takes away the set-returning calls that do not go into the `read` columns.
    fn withhold_sets_except(&mut self, mut read: ColSet) -> Vec<Vec<Definition>> {
        let (levels, mut withheld) = (&mut self.level().set_calls, vec![]);
        for calls in levels.iter_mut().rev() {
            withheld.insert(0, calls.extract_if(.., |(column, _)| !read.contains(*column)).collect::<Vec<_>>());
            read.add_all(&ColSet::of(calls.iter().map(|(_, call)| call)));
        }
        levels.retain(|calls| !calls.is_empty());
        withheld.retain(|calls| !calls.is_empty());
        withheld
    }

    fn set_results(&mut self) -> ColSet {
        self.level().set_calls.iter().flatten().map(|(column, _)| *column).collect()
    }

    /// Computes the targets at `positions` now, and returns their columns.
    fn compute(&mut self, targets: &mut Targets, positions: impl IntoIterator<Item = usize>) -> Vec<ColId> {
        let positions: Vec<usize> = positions.into_iter().collect();
        let sets = self.set_results();
        if positions.iter().any(|at| targets.values[*at].mentions(&sets)) {
            targets.rel = self.expand_sets(std::mem::take(&mut targets.rel));
        }
        let (available, mut definitions) = (targets.rel.columns(), Vec::<Definition>::new());
        let mut columns = vec![];
        for at in positions {
            let value = targets.values[at].clone();
            let is_done =
                matches!(value, Expr::Column(column) if definitions.iter().any(|(defined, _)| *defined == column));
            let column = value
                .bare_column()
                .filter(|_| is_done)
                .unwrap_or_else(|| self.column_for(value, &available, &mut definitions));
            targets.values[at] = Expr::Column(column);
            columns.push(column);
        }
        targets.rel = std::mem::take(&mut targets.rel).project(definitions);
        columns
    }

    fn keys(
        &mut self,
        targets: &mut Targets,
        clauses: impl Iterator<Item = Ptr<SortGroupClause>> + Clone,
    ) -> Vec<GroupKey> {
        let positions: Vec<usize> = clauses.clone().map(|clause| targets.positions[&clause.tleSortGroupRef]).collect();
        let mut keys: Vec<GroupKey> = vec![];
        for key in clauses.zip(self.compute(targets, positions)).map(|(clause, column)| group_key(clause, column)) {
            if !keys.iter().any(|known| (known.column, known.equality) == (key.column, key.equality)) {
                keys.push(key);
            }
        }
        keys
    }

    fn windows(&mut self, query: Ptr<Query>, targets: &mut Targets) -> Bound<()> {
        let calls = std::mem::take(&mut self.level().window_calls);
        let mut clauses: Vec<Ptr<WindowClause>> =
            query.windows().filter(|clause| calls.iter().any(|(window, _)| *window == clause.winref)).collect();
        // A window whose order extends another's comes first, so that one sort serves both.
        clauses.sort_by_cached_key(|clause| {
            let keys = clause.partition_by().chain(clause.order_by());
            Reverse(keys.map(|key| (key.tleSortGroupRef, key.sortop.to_u32(), key.nulls_first)).collect::<Vec<_>>())
        });
        let all_keys = clauses.iter().flat_map(|clause| clause.partition_by().chain(clause.order_by()));
        let read = ColSet::of(all_keys.clone().map(|key| &targets.values[targets.positions[&key.tleSortGroupRef]]));
        let later_sets = self.withhold_sets_except(read);
        self.keys(targets, all_keys);
        self.level().set_calls = later_sets;
        for clause in clauses {
            let (partition, order) = (self.keys(targets, clause.partition_by()), self.keys(targets, clause.order_by()));
            let offsets = [
                clause.start().map(|start| self.value(start)).transpose()?,
                clause.end().map(|end| self.value(end)).transpose()?,
            ];
            let calls =
                calls.iter().filter(|(window, _)| *window == clause.winref).map(|(_, call)| call.clone()).collect();
            let mut frames = self.database.frames.borrow_mut();
            frames.push(clause);
            let window = Window { frame: Some(frames.len() - 1), partition, order, offsets, calls };
            targets.rel = std::mem::take(&mut targets.rel).under(Op::Window(window));
        }
        Ok(())
    }

    /// DISTINCT, ORDER BY and LIMIT. A value that none of them needs is computed as late as makes no difference.
    fn finish(&mut self, query: Ptr<Query>, mut targets: Targets) -> Bound<Tree> {
        let outputs: Vec<usize> =
            query.targets().enumerate().filter(|(_, target)| !target.resjunk).map(|(position, _)| position).collect();
        let sort_keys = |keys: &[GroupKey]| keys.iter().filter_map(GroupKey::sort_key).collect::<Vec<SortKey>>();
        let distinct = self.keys(&mut targets, query.distinct());
        let ordered = self.keys(&mut targets, query.order_by());
        let mut order = sort_keys(&ordered);
        if query.hasDistinctOn {
            order.extend(
                sort_keys(&distinct).into_iter().filter(|key| ordered.iter().all(|known| known.column != key.column)),
            );
            self.compute(
                &mut targets,
                outputs.iter().copied().filter(|_| query.hasTargetSRFs && query.sortClause.is_null()),
            );
        } else if !query.distinctClause.is_null() {
            targets.rel = self.distinct(std::mem::take(&mut targets.rel), distinct.clone());
        }
        if !order.is_empty() {
            targets.rel = targets.rel.under(Op::Order(order));
        }
        if query.hasDistinctOn {
            targets.rel = targets.rel.under(Op::FirstOfGroup(distinct));
        }
        targets.rel = self.expand_sets(targets.rel);

        let (offset, count) =
            (query.offset().map(|it| self.value(it)).transpose()?, query.limit().map(|it| self.value(it)).transpose()?);
        if offset.is_some() || count.is_some() {
            // The rows that OFFSET skips still have their side effects and their errors.
            if offset.is_some() && !Facts::of(&targets.values).may_run_ahead() {
                self.compute(&mut targets, outputs.iter().copied());
            }
            let ties = if query.limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES { ordered } else { vec![] };
            targets.rel = targets.rel.under(Op::Limit(Limit { offset, count, ties }));
        }
        let output = self.compute(&mut targets, outputs);
        Ok(Tree { rel: targets.rel, output })
    }
}
