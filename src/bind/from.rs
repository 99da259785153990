//! Binds the FROM clause.

use std::rc::Rc;

use pgrx::pg_sys::{self, JoinType, Query, RTEKind, RangeTblEntry};

use super::catalog::BoundSource;
use super::{Binder, Bound, Unsupported};
use crate::optimizer::ir::{Against, Attno, ColId, ColSet, Column, Expr, JoinKind, Op, Rel, Source, Type};
use crate::postgres::expr;
use crate::postgres::node::{Ptr, list_of};
use crate::postgres::planning::require_view_access;
use crate::postgres::relation::with_relation;

/// Rows assumed of XMLTABLE and JSON_TABLE.
const TABLE_FUNCTION_ROWS: f64 = 100.0;

impl Binder<'_> {
    pub(super) fn join_tree_item(&mut self, item: Ptr) -> Bound<Rel> {
        self.check_depth()?;
        if let Some(list) = item.cast::<pg_sys::FromExpr>() {
            let mut joined: Option<Rel> = None;
            for item in list.items() {
                let rel = self.join_tree_item(item)?;
                joined = Some(match joined {
                    Some(left) => left.join(JoinKind::Inner, rel, vec![]),
                    None => rel,
                });
            }
            return Ok(joined.unwrap_or_default().filter(self.conditions(list.condition())?));
        }
        let Some(join) = item.cast::<pg_sys::JoinExpr>() else {
            return self.entry(item.cast::<pg_sys::RangeTblRef>().expect("the only other kind of item").rtindex);
        };
        let left = self.join_tree_item(join.left().expect("a join has two sides"))?;
        let right = self.join_tree_item(join.right().expect("a join has two sides"))?;
        let on = self.conditions(join.condition())?;
        let joined = match join.jointype {
            JoinType::JOIN_LEFT => left.join(JoinKind::Left, right, on),
            JoinType::JOIN_RIGHT => right.join(JoinKind::Left, left, on),
            JoinType::JOIN_FULL => left.join(JoinKind::Full, right, on),
            _ => left.join(JoinKind::Inner, right, on),
        };
        let entry = self.level().query.entry(join.rtindex);
        let columns = self.level().references.columns(join.rtindex);
        let values = columns
            .into_iter()
            .map(|(attno, var)| (attno, entry.join_column(attno).unwrap_or_else(|| expr::null(var.node().ty()))));
        let joined = self.computed_columns(joined, join.rtindex, values.collect())?;
        self.with_whole_row(joined, entry, join.rtindex)
    }

    pub(super) fn entry(&mut self, index: i32) -> Bound<Rel> {
        self.level().named.insert(index);
        let query = self.level().query;
        let entry = query.entry(index);
        let rel = match entry.rtekind {
            RTEKind::RTE_RELATION => return self.table(entry, index),
            RTEKind::RTE_SUBQUERY => {
                if let Some(permission) = query.permission(entry) {
                    require_view_access(permission);
                    self.database.planning.add_entry(entry, Some(permission));
                }
                let rel = self.subquery_entry(entry.query().expect("the entry holds a query"), index)?;
                if entry.security_barrier { rel.under(Op::Barrier(Against::Leaks)) } else { rel }
            }
            RTEKind::RTE_CTE => self.cte_entry(entry, index)?,
            RTEKind::RTE_FUNCTION => self.function_entry(entry, index)?,
            RTEKind::RTE_RESULT => Rel::default(),
            _ => self.source(entry, index)?,
        };
        self.with_whole_row(rel, entry, index)
    }

    fn subquery_entry(&mut self, query: Ptr<Query>, index: i32) -> Bound<Rel> {
        let wanted: Vec<Attno> = self.level().references.columns(index).into_iter().map(|(attno, _)| attno).collect();
        let tree = self.query(query, Some(&wanted))?;
        self.name_columns(index, &tree.output);
        Ok(tree.rel)
    }

    /// Makes `columns` those of an entry, in order.
    pub(super) fn name_columns(&mut self, index: i32, columns: &[ColId]) {
        self.level().columns.extend((1..).map(|attno| (index, attno)).zip(columns.iter().copied()));
    }

    /// Gives an entry columns with these values, which are computed right above `rel`.
    fn computed_columns(&mut self, rel: Rel, index: i32, values: Vec<(Attno, Ptr)>) -> Bound<Rel> {
        let (available, mut definitions) = (if values.is_empty() { ColSet::default() } else { rel.columns() }, vec![]);
        for (attno, value) in values {
            let value = self.value(value)?;
            let column = self.column_for(value, &available, &mut definitions);
            self.level().columns.insert((index, attno), column);
        }
        Ok(rel.project(definitions))
    }

    fn with_whole_row(&mut self, rel: Rel, entry: Ptr<RangeTblEntry>, index: i32) -> Bound<Rel> {
        let row = self.level().references.whole_row(index).map(|var| (0, expr::whole_row(entry, index, var.vartype)));
        self.computed_columns(rel, index, row.into_iter().collect())
    }

    fn table(&mut self, entry: Ptr<RangeTblEntry>, index: i32) -> Bound<Rel> {
        if entry.sample().is_some_and(|sample| {
            sample.contains(&|part| matches!(part.tag(), pg_sys::NodeTag::T_Var | pg_sys::NodeTag::T_SubLink))
        }) {
            return Err(Unsupported::VaryingSample);
        }
        let (level, database) = (self.levels.last_mut().expect("inside a query"), self.database);
        let generated: Vec<(Attno, Ptr)> = with_relation(entry.relid, |relation| {
            let read = level.references.columns(index).into_iter();
            read.filter_map(|(attno, _)| Some((attno, relation.generation(attno)?))).collect()
        });
        // The stored row lacks the virtual columns.
        let is_row_stored = generated.is_empty();
        let whole_row = level.references.whole_row(index).filter(|_| is_row_stored);
        for (_, value) in &generated {
            value.visit_vars(&mut |mut var| var.varno = index);
            level.references.add(*value, 0);
        }

        let table = database.add_table(entry, level.query.permission(entry));
        let bound = database.table(&table);
        let stored = level
            .references
            .columns(index)
            .into_iter()
            .filter(|(attno, _)| generated.iter().all(|(other, _)| other != attno));
        let own = stored.chain(whole_row.map(|var| (0, var))).map(|(attno, var)| {
            let typical = database.describe_type(var.node().ty());
            let width = bound.own_statistics(attno).map_or(typical.width, |statistics| statistics.width);
            let column = self.columns.add(Column { attno, width, ..typical });
            level.columns.insert((index, attno), column);
            column
        });
        let mut rel = Rel::leaf(Op::Scan(Rc::new(table), own.collect()));
        // Virtual columns are computed anew above each policy. Otherwise a leakproof condition on one would take its
        // expression past the barrier, to fail on a hidden row.
        let mut policies = entry.policies();
        loop {
            if !is_row_stored {
                rel = self.computed_columns(rel, index, generated.clone())?;
                rel = self.with_whole_row(rel, entry, index)?;
            }
            let Some(policy) = policies.next() else { return Ok(rel) };
            rel = rel.filter(self.conditions(Some(policy))?).under(Op::Barrier(Against::Leaks));
        }
    }

    fn function_entry(&mut self, entry: Ptr<RangeTblEntry>, index: i32) -> Bound<Rel> {
        let planning = self.database.planning;
        let mut folded = entry.shallow_copy();
        folded.functions = list_of(entry.calls().map(|function| function.map_children(|call| planning.fold(call))));
        match planning.inline(folded) {
            Some(query) => self.subquery_entry(query, index),
            None => self.source(folded, index),
        }
    }

    fn source(&mut self, entry: Ptr<RangeTblEntry>, index: i32) -> Bound<Rel> {
        let planning = self.database.planning;
        let (call, rows) = match entry.rtekind {
            RTEKind::RTE_FUNCTION => {
                let rows = entry
                    .calls()
                    .filter_map(|function| function.call())
                    .map(|call| planning.rows(call))
                    .fold(1.0, f64::max);
                (self.function_list(entry.calls())?, rows)
            }
            RTEKind::RTE_VALUES => {
                let rows = entry.rows().expect("VALUES has a row");
                (self.call(planning.fold(rows.node()))?, f64::from(rows.length))
            }
            RTEKind::RTE_TABLEFUNC => {
                (self.call(planning.fold(entry.table_function().expect("the entry holds one")))?, TABLE_FUNCTION_ROWS)
            }
            _ => (Expr::TRUE, if entry.enrtuples < 0.0 { 1000.0 } else { entry.enrtuples }),
        };
        let read: Vec<(Attno, Type)> =
            self.level().references.columns(index).into_iter().map(|(attno, var)| (attno, var.node().ty())).collect();
        let mut columns = vec![];
        for (attno, ty) in read {
            let column = self.columns.add(Column { attno, ..self.database.describe_type(ty) });
            self.level().columns.insert((index, attno), column);
            columns.push(column);
        }
        let mut sources = self.database.sources.borrow_mut();
        sources.push(BoundSource { entry, range_index: planning.add_entry(entry, None) });
        let is_private = entry.rtekind == RTEKind::RTE_NAMEDTUPLESTORE;
        Ok(Rel::leaf(Op::Source(Source { handle: sources.len() - 1, call, columns, rows, is_private })))
    }
}
