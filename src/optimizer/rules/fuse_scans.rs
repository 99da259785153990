//! Computes totals over the same tables and joins in one pass, when they differ only in their filters and calls.
//!
//! The pass reads the rows that any of them wants, and each call takes only its own through FILTER. Valid when nothing
//! in them can fail, since the pass also computes totals that a CASE might have skipped.

use std::rc::Rc;

use hashbrown::HashMap;

use super::{appraise, prune, simplify, whole};
use crate::optimizer::ir::{
    Aggregate, Attno, ColId, ColSet, Columns, Cte, Definition, Expr, Facts, JoinKind, Oid, Op, Rel, Statement,
    Subquery, SubqueryCall, SubqueryKind, Table, Tree, Volatility,
};
use crate::optimizer::{Builtin, Context};

/// The share of their cost that fusing must undercut, as some of the totals might never have run.
const WORTHWHILE: f64 = 0.7;

/// An aggregate without keys over inner joins of tables.
struct Total {
    rel: Rel,
    /// In the order of their identities.
    scans: Vec<(Rc<Table>, Vec<ColId>)>,
    conditions: Vec<Expr>,
    calls: Vec<Definition>,
}

/// Totals over the same tables, written in shared columns.
#[derive(Default)]
struct Family {
    /// By position among the scans and attribute number.
    columns: HashMap<(usize, Attno), ColId>,
    members: Vec<Total>,
}

pub fn fuse_scans(statement: &mut Statement, context: Context) {
    let mut totals = vec![];
    statement.trees().for_each(|tree| tree.rel.walk(&mut |rel| totals.extend(Total::of(rel))));
    if totals.len() < 2 {
        return;
    }
    let mut families: Vec<(Vec<Oid>, Family)> = vec![];
    for total in totals {
        let tables: Vec<Oid> = total.scans.iter().map(|(table, _)| table.identity).collect();
        let position = families.iter().position(|(known, _)| *known == tables).unwrap_or_else(|| {
            families.push((tables, Family::default()));
            families.len() - 1
        });
        families[position].1.adopt(total, &mut statement.columns);
    }
    let mut values = HashMap::new();
    for (_, family) in families.iter().filter(|(_, family)| family.members.len() > 1) {
        let Some((fused, outputs)) = family.fuse(&mut statement.columns, context) else { continue };
        let apart: f64 = family.members.iter().map(|total| appraise(whole(&total.rel), statement, context).cost).sum();
        if appraise(whole(&fused), statement, context).cost < apart * WORTHWHILE {
            statement.ctes.push(Cte { name: b"totals".as_slice().into(), tree: whole(&fused), fenced: true });
            values.extend(outputs.into_iter().map(|(own, shared)| (own, read_once(statement, shared))));
        }
    }
    if values.is_empty() {
        return;
    }
    statement.rewrite(|_, mut rel, _| {
        rel.walk_mut(&mut |rel| match &rel.op {
            Op::Aggregate(total) if total.calls.first().is_some_and(|(column, _)| values.contains_key(column)) => {
                *rel = Rel::default()
                    .project(total.calls.iter().map(|(column, _)| (*column, values[column].clone())).collect());
            }
            _ => {}
        });
        rel
    });
    simplify(statement, context);
    prune(statement, context);
}

/// A column of the last CTE's only row, as a value that parallel workers can be handed.
fn read_once(statement: &mut Statement, source: ColId) -> Expr {
    let column = statement.columns.twin(source);
    let rel = Rel::leaf(Op::ReadCte(statement.ctes.len() - 1, vec![(column, source)]));
    statement.subqueries.push(Subquery { tree: Tree { rel, output: vec![column] }, ..Subquery::default() });
    let (id, ty) = (statement.subqueries.len() - 1, statement.columns[column].ty);
    let facts = Facts { volatility: Volatility::Stable, ..Facts::HARMLESS };
    Expr::Subquery(Rc::new(SubqueryCall { id, kind: SubqueryKind::Scalar, ty, facts }), vec![])
}

impl Total {
    fn of(rel: &Rel) -> Option<Total> {
        let Op::Aggregate(aggregate @ Aggregate { sets: None, .. }) = &rel.op else { return None };
        if !aggregate.keys.is_empty()
            || aggregate.calls.is_empty()
            || !rel.outer_columns().is_empty()
            || !rel.facts().may_run_ahead()
        {
            return None;
        }
        let mut total = Total { rel: rel.clone(), scans: vec![], conditions: vec![], calls: aggregate.calls.clone() };
        let mut pending = vec![&rel.inputs[0]];
        while let Some(rel) = pending.pop() {
            match &rel.op {
                Op::Scan(table, own) if table.scannable => total.scans.push((table.clone(), own.clone())),
                Op::Filter(conditions) | Op::Join(JoinKind::Inner, conditions) => {
                    total.conditions.extend_from_slice(conditions)
                }
                Op::Project(definitions) => {
                    total.exprs_mut().for_each(|expr| *expr = expr.clone().expanded(definitions))
                }
                _ => return None,
            }
            pending.extend(&rel.inputs);
        }
        total.scans.sort_by_key(|(table, _)| table.identity);
        let is_self_contained = total.exprs_mut().all(|expr| !expr.has_subquery());
        is_self_contained.then_some(total)
    }

    fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.conditions.iter_mut().chain(self.calls.iter_mut().map(|(_, call)| call))
    }
}

impl Family {
    fn adopt(&mut self, mut total: Total, columns: &mut Columns) {
        let mut names = HashMap::new();
        for (position, (_, own)) in total.scans.iter().enumerate() {
            for column in own {
                names.insert(
                    *column,
                    *self.columns.entry((position, columns[*column].attno)).or_insert_with(|| columns.twin(*column)),
                );
            }
        }
        total.exprs_mut().for_each(|expr| expr.substitute(&|column| names.get(&column).copied().map(Expr::Column)));
        self.members.push(total);
    }

    /// The one aggregate, and for each member's call its column there. Nothing if the members join differently.
    fn fuse(&self, columns: &mut Columns, context: Context) -> Option<(Rel, Vec<(ColId, ColId)>)> {
        let first = &self.members[0];
        let is_common = |condition: &&Expr| self.members.iter().all(|total| total.conditions.contains(condition));
        let own = |total: &Total| {
            total.conditions.iter().filter(|condition| !is_common(condition)).cloned().collect::<Vec<_>>()
        };
        let of_table = |position: usize| {
            self.columns.iter().filter(|((at, _), _)| *at == position).map(|(_, column)| *column).collect()
        };
        let tables: Vec<ColSet> = (0..first.scans.len()).map(of_table).collect();
        if !self.members.iter().flat_map(own).all(|condition| tables.iter().any(|table| condition.only_mentions(table)))
        {
            return None;
        }
        let scans = first.scans.iter().zip(&tables).map(|((table, _), read)| {
            let mut wishes: Vec<Expr> = vec![];
            for total in &self.members {
                let wish = Expr::all(own(total).into_iter().filter(|condition| condition.mentions(read)).collect());
                wishes.extend((!wishes.contains(&wish)).then_some(wish));
            }
            Rel::leaf(Op::Scan(table.clone(), read.iter().collect())).filter(vec![Expr::any(wishes)])
        });
        let joined = scans.reduce(|left, right| left.join(JoinKind::Inner, right, vec![]))?;

        let (mut tests, mut calls, mut outputs) = (Vec::<Definition>::new(), vec![], vec![]);
        for total in &self.members {
            let test = Expr::all(own(total));
            let wanted =
                tests.iter().find(|(_, known)| *known == test).map(|(column, _)| *column).unwrap_or_else(|| {
                    tests.push((columns.add(context.catalog.describe(test.ty(columns))), test));
                    tests[tests.len() - 1].0
                });
            for (column, call) in &total.calls {
                let shared = columns.twin(*column);
                calls.push((
                    shared,
                    context.catalog.build(Builtin::Filtered(call.clone(), Expr::Column(wanted)), columns),
                ));
                outputs.push((*column, shared));
            }
        }
        let input = joined.filter(first.conditions.iter().filter(is_common).cloned().collect()).project(tests);
        Some((input.under(Op::Aggregate(Aggregate { calls, ..Aggregate::default() })), outputs))
    }
}
