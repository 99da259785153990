//! Removes columns that nothing reads, and the joins and grouping keys that unique keys make needless.
//!
//! A volatile definition stays, since its side effects count.

use super::drop_unused;
use crate::optimizer::Context;
use crate::optimizer::ir::{
    Aggregate, Attno, ColSet, Columns, Definition, Expr, GroupKey, JoinKind, Op, Rel, Statement, Tree, Window,
};

pub fn prune(statement: &mut Statement, _: Context) {
    let columns = &statement.columns;
    let prune_tree = |tree: &mut Tree| {
        tree.rel = prune_rel(std::mem::take(&mut tree.rel), tree.output.iter().copied().collect(), columns);
    };
    prune_tree(&mut statement.main);
    statement.subqueries.iter_mut().for_each(|subquery| prune_tree(&mut subquery.tree));
    for id in (0..statement.ctes.len()).rev() {
        let mut read = ColSet::default();
        for tree in statement.trees() {
            tree.rel.walk(&mut |rel| match &rel.op {
                Op::ReadCte(cte, columns) if *cte == id => read.extend(columns.iter().map(|(_, source)| *source)),
                _ => {}
            });
        }
        let cte = &mut statement.ctes[id];
        cte.tree.output.retain(|column| cte.fenced || read.contains(*column));
        let needed = cte.tree.output.iter().copied().collect();
        cte.tree.rel = prune_rel(std::mem::take(&mut cte.tree.rel), needed, &statement.columns);
    }
    drop_unused(statement);
}

fn prune_rel(mut rel: Rel, mut needed: ColSet, columns: &Columns) -> Rel {
    let keep = |definitions: &mut Vec<Definition>| {
        definitions.retain(|(id, value)| needed.contains(*id) || value.is_volatile())
    };
    match &mut rel.op {
        Op::Empty(own) | Op::Scan(_, own) => own.retain(|column| needed.contains(*column)),
        Op::ReadCte(_, own) => own.retain(|(column, _)| needed.contains(*column)),
        Op::Project(definitions) | Op::Window(Window { calls: definitions, .. }) => {
            keep(definitions);
            if definitions.is_empty() {
                return prune_rel(rel.inputs.remove(0), needed, columns);
            }
        }
        Op::Aggregate(aggregate) => {
            keep(&mut aggregate.calls);
            carry_dependent_keys(aggregate, &rel.inputs[0], columns);
            aggregate.carried.retain(|column| needed.contains(*column));
            needed = ColSet::default();
        }
        Op::UnionAll(union) => {
            for list in &mut union.branches {
                let mut is_needed = union.columns.iter().map(|column| needed.contains(*column));
                list.retain(|_| is_needed.next() == Some(true));
            }
            union.columns.retain(|column| needed.contains(*column));
        }
        // Each left row comes out once, matched or not.
        Op::Join(JoinKind::Left, on)
            if !rel.inputs[1].columns().intersects(&needed)
                && rel.inputs[1].matches_at_most_once(on, columns)
                && !rel.inputs[1].facts().is_volatile()
                && !on.iter().any(|condition| condition.is_volatile()) =>
        {
            return prune_rel(rel.inputs.remove(0), needed, columns);
        }
        _ => {}
    }
    needed.add_all(&rel.op.uses());
    // Right to left, since a lateral input reads its left neighbour.
    let is_join = matches!(rel.op, Op::Join(..));
    for (position, input) in rel.inputs.iter_mut().enumerate().rev() {
        *input = prune_rel(std::mem::take(input), needed.clone(), columns);
        if is_join && position == 1 {
            needed.add_all(&input.outer_columns());
        }
    }
    rel
}

/// Where the keys include a table's primary key, its other columns need no comparing, nor does what is computed from them.
fn carry_dependent_keys(aggregate: &mut Aggregate, input: &Rel, columns: &Columns) {
    if aggregate.sets.is_some() || aggregate.keys.len() < 2 {
        return;
    }
    let computed: &[Definition] = if let Op::Project(definitions) = &input.op { definitions } else { &[] };
    let mut pending = vec![input];
    while let Some(rel) = pending.pop() {
        match &rel.op {
            Op::Scan(table, own) => {
                let own: ColSet = own.iter().copied().collect();
                let key_for = |attno: &Attno| {
                    let mut grouped = aggregate.keys.iter().map(|key| key.column);
                    grouped
                        .find(|id| own.contains(*id) && columns[*id].attno == *attno && table.not_null.contains(attno))
                };
                let unique =
                    table.unique_keys.iter().find_map(|unique| unique.iter().map(key_for).collect::<Option<ColSet>>());
                let is_dependent = |key: &mut GroupKey| {
                    let value = Expr::Column(key.column).expanded(computed);
                    unique.as_ref().is_some_and(|unique| !unique.contains(key.column))
                        && value.only_mentions(&own)
                        && !value.is_volatile()
                };
                aggregate.carried.extend(aggregate.keys.extract_if(.., is_dependent).map(|key| key.column));
            }
            Op::Filter(_) | Op::Project(_) | Op::Join(..) | Op::Barrier(_) => pending.extend(&rel.inputs),
            _ => {}
        }
    }
}
