//! Starts an aggregate over UNION ALL inside each branch, from where the search can move it below the branch's joins.
//!
//! Valid because a group's rows are the same however they are divided among first steps.

use std::rc::Rc;

use super::{is_cheaper, rewrite_each};
use crate::optimizer::Context;
use crate::optimizer::halves::{Halves, exact_key, may_start_early, source};
use crate::optimizer::ir::{Aggregate, ColId, ColSet, Columns, Definition, JoinKind, Op, Rel, Statement, Union};

/// Each branch is planned twice more to weigh it.
const MOST_BRANCHES: usize = 12;

pub fn aggregate_branches(statement: &mut Statement, context: Context) {
    rewrite_each(statement, |statement, mut rel| {
        rel.walk_mut(&mut |rel| {
            if let Some(stepwise) = in_steps(rel, &mut statement.columns, context)
                && is_cheaper(&stepwise, rel, statement, context)
            {
                *rel = stepwise;
            }
        });
        rel
    });
}

fn in_steps(rel: &Rel, columns: &mut Columns, context: Context) -> Option<Rel> {
    let Rel { op: Op::UnionAll(union), inputs } = may_start_early(rel).then(|| source(rel))? else { return None };
    if inputs.len() > MOST_BRANCHES || !inputs.iter().any(ends_in_join) {
        return None;
    }
    let halves = Halves::of(rel, |(_, call)| context.catalog.split_aggregate(call, columns).map(Rc::new))?;
    let grouped: Vec<ColId> = union.columns.iter().copied().filter(|id| halves.grouped.contains(*id)).collect();
    // Without keys, an empty branch would make a row, and so a group.
    if grouped.is_empty() && !rel.op.key_columns().is_empty() {
        return None;
    }
    let (mut firsts, mut branches) = (vec![], vec![]);
    for (input, branch) in inputs.iter().zip(&union.branches) {
        let mut output: Vec<ColId> = grouped.iter().map(|column| branch[union.position(*column)]).collect();
        let keys = output.iter().copied().collect::<ColSet>();
        let keys = keys.iter().map(|column| exact_key(column, columns, context.catalog)).collect::<Option<_>>()?;
        let own = |(column, call): &Definition| (columns.twin(*column), call.clone().renamed(&union.columns, branch));
        let calls: Vec<Definition> = halves.partial.iter().map(own).collect();
        output.extend(calls.iter().map(|(column, _)| *column));
        firsts.push(input.clone().under(Op::Aggregate(Aggregate { keys, calls, ..Aggregate::default() })));
        branches.push(output);
    }
    let columns = grouped.into_iter().chain(halves.partial.iter().map(|(column, _)| *column)).collect();
    let united = Rel { op: Op::UnionAll(Union { columns, branches }), inputs: firsts };
    Some(halves.rest.into_iter().fold(united, Rel::under))
}

fn ends_in_join(rel: &Rel) -> bool {
    match rel.op {
        Op::Project(_) => ends_in_join(&rel.inputs[0]),
        Op::Join(kind, _) => matches!(kind, JoinKind::Inner | JoinKind::Left),
        _ => false,
    }
}
