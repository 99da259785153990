//! Reads the tables once for aggregates that join the same tables in the same way, and differ only in their filters,
//! keys and calls.
//!
//! The one pass reads the rows that any of them wants. Aggregates with the same keys share their groups too, and each
//! call takes only its own rows through FILTER. Valid when nothing in the pass can fail, since it also serves
//! aggregates that a CASE might have skipped.

mod family;
mod summary;

use std::rc::Rc;

use self::family::{Family, Fusion};
use self::summary::Summary;
use super::{appraise, prune, simplify, whole};
use crate::optimizer::Context;
use crate::optimizer::ir::{
    ColId, Cte, Expr, Facts, Op, Rel, Statement, Subquery, SubqueryCall, SubqueryKind, Tree, Volatility,
};

/// Fusing must save this share of the pass's cost, as some of the aggregates might never have run.
const MARGIN: f64 = 0.3;
/// The whole statement is planned once more for each family, so a statement with more is left alone.
const MOST_AGGREGATES: usize = 48;

pub fn fuse_scans(statement: &mut Statement, context: Context) {
    let mut known_cost = None;
    for family in families(statement) {
        for alike in family.by_keys(&mut statement.columns) {
            let fusion = alike.share_groups(statement.ctes.len(), &mut statement.columns, context);
            fusion.into_iter().for_each(|fusion| adopt_if_cheaper(fusion, statement, &mut known_cost, context));
        }
    }
    for family in families(statement) {
        let fusion = family.share_rows(statement.ctes.len(), &mut statement.columns);
        fusion.into_iter().for_each(|fusion| adopt_if_cheaper(fusion, statement, &mut known_cost, context));
    }
}

fn families(statement: &mut Statement) -> Vec<Family> {
    let mut aggregates = vec![];
    for tree in statement.trees() {
        tree.rel.walk(&mut |rel| aggregates.extend(matches!(rel.op, Op::Aggregate(_)).then_some(rel)));
    }
    if !(2..=MOST_AGGREGATES).contains(&aggregates.len()) {
        return vec![];
    }
    let mut summaries: Vec<Summary> = aggregates.into_iter().filter_map(Summary::of).collect();
    summaries.sort_by_cached_key(Summary::tables);
    let relatives = summaries.chunk_by(|a, b| a.tables() == b.tables()).filter(|members| members.len() > 1);
    relatives.map(|members| Family::of(members.to_vec(), &mut statement.columns)).collect()
}

/// A reader of a CTE gets no run-time filter, so only the whole statement's cost can tell.
fn adopt_if_cheaper(fusion: Fusion, statement: &mut Statement, known_cost: &mut Option<f64>, context: Context) {
    let pass = appraise(whole(&fusion.shared), statement, context);
    let storing = pass.storing(context);
    if storing > MARGIN * pass.cost {
        return;
    }
    let cost = |statement: &mut Statement| appraise(statement.main.clone(), statement, context).with_dependencies;
    let before = *known_cost.get_or_insert_with(|| cost(statement));
    let apart = (statement.main.clone(), statement.subqueries.clone(), statement.ctes.clone());
    adopt(fusion, statement, context);
    let after = cost(statement);
    match after + storing + MARGIN * pass.cost < before {
        true => *known_cost = Some(after),
        false => (statement.main, statement.subqueries, statement.ctes) = apart,
    }
}

fn adopt(fusion: Fusion, statement: &mut Statement, context: Context) {
    let is_one_row =
        fusion.shared.has_at_most_one_row(&statement.columns) && matches!(fusion.shared.op, Op::Aggregate(_));
    statement.ctes.push(Cte { name: b"fused".as_slice().into(), tree: whole(&fusion.shared), fenced: false });
    let mut readers = fusion.readers;
    for reader in readers.values_mut().filter(|_| is_one_row) {
        if let Op::ReadCte(cte, columns) = &reader.op {
            let values = columns.iter().map(|(own, shared)| (*own, read_once(statement, *cte, *shared)));
            *reader = Rel::default().project(values.collect());
        }
    }
    statement.rewrite(|_, mut rel, _| {
        rel.walk_mut(&mut |rel| {
            if let Some(reader) = Summary::of(rel).and_then(|summary| readers.remove(&summary.name)) {
                *rel = reader;
            }
        });
        rel
    });
    keep_readers_from_workers(statement);
    simplify(statement, context);
    prune(statement, context);
}

/// A subquery that runs for each row cannot do so in a worker, now that it reads a CTE.
fn keep_readers_from_workers(statement: &mut Statement) {
    fn mark(expr: &mut Expr, subqueries: &[Subquery]) {
        expr.args_mut().iter_mut().for_each(|argument| mark(argument, subqueries));
        if let Expr::Subquery(call, args) = expr
            && !args.is_empty()
            && !subqueries[call.id].tree.rel.facts().parallel_safe
        {
            *call = Rc::new(SubqueryCall { facts: Facts { parallel_safe: false, ..call.facts }, ..**call });
        }
    }
    for position in 0..statement.trees().count() {
        let mut rel = std::mem::take(&mut statement.tree_mut(position).rel);
        rel.walk_mut(&mut |rel| rel.op.exprs_mut().into_iter().for_each(|expr| mark(expr, &statement.subqueries)));
        statement.tree_mut(position).rel = rel;
    }
}

/// A column of a CTE's only row, as a value that parallel workers can be handed.
fn read_once(statement: &mut Statement, cte: usize, source: ColId) -> Expr {
    let column = statement.columns.twin(source);
    let rel = Rel::leaf(Op::ReadCte(cte, vec![(column, source)]));
    statement.subqueries.push(Subquery { tree: Tree { rel, output: vec![column] }, ..Subquery::default() });
    let (id, ty) = (statement.subqueries.len() - 1, statement.columns[column].ty);
    let facts = Facts { volatility: Volatility::Stable, ..Facts::HARMLESS };
    Expr::Subquery(Rc::new(SubqueryCall { id, kind: SubqueryKind::Scalar, ty, facts }), vec![])
}
