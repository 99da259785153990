//! Rewrites of the logical tree. Each rule has a file of its own, headed by why it is valid.

mod aggregate_branches;
mod carry_constraints;
mod decorrelate;
mod drop_repeats;
mod exclude;
mod fuse_scans;
mod laziness;
mod lift_projections;
mod place_volatile;
mod prune;
mod push_filters;
mod share_ctes;
mod shield;
mod unnest;

pub use aggregate_branches::aggregate_branches;
pub use drop_repeats::drop_repeats;
pub use fuse_scans::fuse_scans;
pub use prune::prune;
pub use push_filters::Pusher;
pub use share_ctes::share_ctes;
pub use unnest::unnest;

use super::ir::{Cte, Expr, Op, Rel, Statement, Subquery, Tree};
use super::{Context, search};

/// Moves projections above joins and conditions below them.
pub fn simplify(statement: &mut Statement, context: Context) {
    statement.rewrite(|columns, rel, _| {
        Pusher { catalog: context.catalog, columns }.push(lift_projections::lift_projections(rel), vec![])
    });
}

/// Like [`Statement::rewrite`], for a rule that appraises, and so needs the rest of the statement.
fn rewrite_each(statement: &mut Statement, mut rule: impl FnMut(&mut Statement, Rel) -> Rel) {
    for position in 0..statement.trees().count() {
        let rel = std::mem::take(&mut statement.tree_mut(position).rel);
        statement.tree_mut(position).rel = rule(statement, rel);
    }
}

/// Which subqueries and CTEs a tree needs, directly or not.
struct Reach {
    subqueries: Vec<bool>,
    ctes: Vec<bool>,
}

impl Reach {
    fn of(rel: &Rel, statement: &Statement) -> Reach {
        let mut reach =
            Reach { subqueries: vec![false; statement.subqueries.len()], ctes: vec![false; statement.ctes.len()] };
        let mut pending = vec![rel];
        while let Some(rel) = pending.pop() {
            pending.extend(&rel.inputs);
            if let Op::ReadCte(id, _) = rel.op
                && !std::mem::replace(&mut reach.ctes[id], true)
            {
                pending.push(&statement.ctes[id].tree.rel);
            }
            for expr in rel.op.exprs() {
                expr.walk(&mut |part| {
                    if let Expr::Subquery(call, _) = part
                        && !std::mem::replace(&mut reach.subqueries[call.id], true)
                    {
                        pending.push(&statement.subqueries[call.id].tree.rel);
                    }
                });
            }
        }
        reach
    }
}

/// Empties the subqueries and CTEs that nothing uses any more.
fn drop_unused(statement: &mut Statement) {
    if statement.subqueries.is_empty() && statement.ctes.is_empty() {
        return;
    }
    let reach = Reach::of(&statement.main.rel, statement);
    let subqueries = statement.subqueries.iter_mut().map(|subquery| &mut subquery.tree).zip(reach.subqueries);
    for (tree, is_used) in subqueries.chain(statement.ctes.iter_mut().map(|cte| &mut cte.tree).zip(reach.ctes)) {
        if !is_used {
            *tree = Tree::default();
        }
    }
}

/// The cheapest plan for one tree, for rules that must choose between two shapes before the search begins.
#[derive(Clone, Copy)]
struct Appraisal {
    cost: f64,
    /// With one run of each subquery and CTE that it uses.
    with_dependencies: f64,
    rows: f64,
    width: f64,
}

impl Appraisal {
    const IMPOSSIBLE: Appraisal =
        Appraisal { cost: f64::INFINITY, with_dependencies: f64::INFINITY, rows: 1.0, width: 0.0 };

    /// What it costs to keep its rows for the readers of a CTE.
    fn storing(self, context: Context) -> f64 {
        self.rows * context.settings.cpu_tuple_cost * (1.0 + self.width / 20.0)
    }
}

fn appraise(tree: Tree, statement: &mut Statement, context: Context) -> Appraisal {
    let reach = Reach::of(&tree.rel, statement);
    let subqueries = statement.subqueries.iter().zip(reach.subqueries);
    let ctes = statement.ctes.iter().zip(reach.ctes);
    let mut trial = Statement {
        main: tree,
        subqueries: subqueries
            .map(|(subquery, used)| if used { subquery.clone() } else { Subquery::default() })
            .collect(),
        ctes: ctes.map(|(cte, used)| if used { cte.clone() } else { Cte::default() }).collect(),
        columns: std::mem::take(&mut statement.columns),
    };
    simplify(&mut trial, context);
    prune(&mut trial, context);
    let plan = search::solve(&mut trial, context);
    statement.columns = trial.columns;
    plan.map_or(Appraisal::IMPOSSIBLE, |solution| Appraisal {
        cost: solution.main.cost.once(),
        with_dependencies: solution.plans().map(|plan| plan.cost.once()).sum(),
        rows: solution.main.rows,
        width: solution.main.width,
    })
}

/// Whether `rewritten` gives the columns of `original` at a lower cost.
fn is_cheaper(rewritten: &Rel, original: &Rel, statement: &mut Statement, context: Context) -> bool {
    let before = whole(original);
    let after = Tree { rel: rewritten.clone(), output: before.output.clone() };
    appraise(after, statement, context).with_dependencies < appraise(before, statement, context).with_dependencies
}

/// The tree with all its columns wanted.
fn whole(rel: &Rel) -> Tree {
    Tree { output: rel.columns().iter().collect(), rel: rel.clone() }
}
