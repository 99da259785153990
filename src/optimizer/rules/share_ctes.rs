//! Decides for each CTE whether its readers share one result or each get a copy of its query.
//!
//! Copies are valid only if they must agree. A shared CTE need only make the rows that some reader's conditions let
//! through. A fenced one is left as written.

use super::shield::tested_by_failing_conditions;
use super::{Appraisal, appraise, prune, simplify};
use crate::optimizer::Context;
use crate::optimizer::ir::{Against, ColId, ColSet, Expr, Op, Rel, Statement, Tree};

/// Reading a shared row, and finding that it is not wanted, in units of `cpu_tuple_cost`.
const SPOOL_READ: f64 = 4.0;

/// A reader, in the CTE's own columns.
#[derive(PartialEq)]
struct Reader {
    conditions: Vec<Expr>,
    output: Vec<ColId>,
}

pub fn share_ctes(statement: &mut Statement, context: Context) {
    // Last to first, so that each CTE's readers are final when its turn comes.
    for id in (0..statement.ctes.len()).rev() {
        let readers = readers(statement, id);
        if readers.is_empty() || statement.ctes[id].fenced {
            continue;
        }
        let body = statement.ctes[id].tree.clone();
        let wanted = Expr::any(readers.iter().map(|reader| Expr::all(reader.conditions.clone())).collect());
        let restriction =
            if readers.iter().any(|reader| reader.conditions.is_empty()) { vec![] } else { restriction(wanted) };
        let shared = Tree { rel: body.rel.clone().filter(restriction), output: body.output.clone() };
        if readers.len() == 1
            || (body.rel.is_repeatable() && copies_are_cheaper(&shared, &body, &readers, statement, context))
        {
            inline(statement, id, &body);
        } else {
            statement.ctes[id].tree = shared;
        }
        simplify(statement, context);
        prune(statement, context);
    }
}

/// What the readers' conditions imply for each column alone, which can sink further than the whole.
fn restriction(wanted: Expr) -> Vec<Expr> {
    wanted.columns().iter().filter_map(|column| wanted.implied_for(&ColSet::from_iter([column]))).collect()
}

fn copies_are_cheaper(
    shared: &Tree,
    body: &Tree,
    readers: &[Reader],
    statement: &mut Statement,
    context: Context,
) -> bool {
    let once = appraise(shared.clone(), statement, context);
    let spooling =
        once.storing(context) + once.rows * context.settings.cpu_tuple_cost * SPOOL_READ * readers.len() as f64;
    let mut copies = 0.0;
    for reader in readers {
        let copy: Appraisal = match reader.conditions.is_empty() {
            true => once,
            false => {
                let rel = body.rel.clone().filter(reader.conditions.clone());
                appraise(Tree { rel, output: reader.output.clone() }, statement, context)
            }
        };
        copies += copy.cost;
        if copies > once.cost + spooling {
            return false;
        }
    }
    true
}

fn readers(statement: &Statement, id: usize) -> Vec<Reader> {
    fn visit(rel: &Rel, above: &[Expr], id: usize, fragile: &ColSet, found: &mut Vec<Reader>) {
        match &rel.op {
            Op::ReadCte(cte, columns) if *cte == id => {
                let (own, output): (Vec<ColId>, Vec<ColId>) = columns.iter().copied().unzip();
                let sound = columns.iter().filter(|(_, source)| !fragile.contains(*source));
                let scope: ColSet = sound.map(|(own, _)| *own).collect();
                let may_move = |c: &&Expr| c.only_mentions(&scope) && c.facts().may_run_ahead() && !c.has_subquery();
                let conditions = above.iter().filter(may_move).map(|c| c.clone().renamed(&own, &output)).collect();
                found.push(Reader { conditions, output });
            }
            Op::Filter(conditions) => visit(&rel.inputs[0], conditions, id, fragile, found),
            _ => rel.inputs.iter().for_each(|input| visit(input, &[], id, fragile, found)),
        }
    }
    let (mut found, fragile) = (vec![], statement.ctes[id].tree.rel.fragile_columns());
    statement.trees().for_each(|tree| visit(&tree.rel, &[], id, &fragile, &mut found));
    found
}

fn inline(statement: &mut Statement, id: usize, body: &Tree) {
    let exposed = tested_by_failing_conditions(statement);
    let fragile = body.rel.fragile_columns().within(&exposed);
    statement.rewrite(|columns, mut rel, _| {
        rel.walk_mut(&mut |rel| match &rel.op {
            Op::ReadCte(cte, read) if *cte == id => {
                let (mut copy, names) = body.rel.duplicate(columns);
                // PostgreSQL would finish the CTE first, so a query may count on it to drop the rows that fail.
                if read.iter().any(|(own, source)| exposed.contains(*own) || fragile.contains(*source)) {
                    copy = copy.under(Op::Barrier(Against::Errors));
                }
                *rel = copy.project(read.iter().map(|(own, source)| (*own, Expr::Column(names[source]))).collect());
            }
            _ => {}
        });
        rel
    });
    statement.ctes[id].tree = Tree::default();
}
