//! Binds WITH queries, each when it is first read.

use pgrx::pg_sys::{self, CTEMaterialize, CommonTableExpr, RangeTblEntry};

use super::{Binder, Bound, Unsupported};
use crate::optimizer::ir::{Against, ColId, Cte, Op, Rel, Tree};
use crate::postgres::node::Ptr;

#[derive(Clone)]
pub enum CteState {
    Unbound,
    /// A position in the statement's CTEs.
    Shared(usize),
    /// Its recursive term is being bound: the recursion's id, and its columns.
    Recurring(usize, Vec<ColId>),
}

impl Binder<'_> {
    pub(super) fn cte_entry(&mut self, entry: Ptr<RangeTblEntry>, index: i32) -> Bound<Rel> {
        let name = entry.cte_name();
        let tree = self.at_level(entry.ctelevelsup, |binder| {
            let (position, cte) = binder
                .level()
                .query
                .ctes()
                .enumerate()
                .find(|(_, cte)| cte.name() == name)
                .expect("the parser found it");
            binder.read_cte(cte, position)
        })?;
        self.name_columns(index, &tree.output);
        Ok(tree.rel)
    }

    /// A reader of the CTE at `position` of the innermost query.
    fn read_cte(&mut self, cte: Ptr<CommonTableExpr>, position: usize) -> Bound<Tree> {
        let id = match self.level().ctes[position].clone() {
            CteState::Shared(id) => id,
            CteState::Recurring(id, columns) => {
                let output: Vec<ColId> = columns.iter().map(|column| self.columns.twin(*column)).collect();
                return Ok(Tree { rel: Rel::leaf(Op::WorkTable(id, output.clone())), output });
            }
            CteState::Unbound => {
                let tree = self.cte_body(cte, position)?;
                let is_volatile = tree.rel.facts().is_volatile();
                let fenced =
                    is_volatile || cte.cterecursive || cte.ctematerialized == CTEMaterialize::CTEMaterializeAlways;
                let is_wanted_inline =
                    cte.cterefcount == 1 || cte.ctematerialized == CTEMaterialize::CTEMaterializeNever;
                // One that changes with an outer row, or with a round of recursion, is computed by each reader.
                let recurs = reads_outer_recursion(&tree.rel);
                let varies = recurs || !tree.rel.outer_columns().is_empty();
                // The scans of a work table share one position in it.
                if recurs && cte.cterefcount > 1 {
                    return Err(Unsupported::RepeatedWorkTable);
                }
                if varies && is_volatile {
                    return Err(Unsupported::VolatileCorrelatedCte);
                }
                if is_wanted_inline && !fenced {
                    return Ok(tree);
                }
                if varies {
                    return Ok(Tree { rel: tree.rel.under(Op::Barrier(Against::Errors)), ..tree });
                }
                self.ctes.push(Cte { name: cte.name().as_bytes().into(), tree, fenced });
                self.level().ctes[position] = CteState::Shared(self.ctes.len() - 1);
                self.ctes.len() - 1
            }
        };
        let pairs: Vec<(ColId, ColId)> =
            self.ctes[id].tree.output.iter().map(|source| (self.columns.twin(*source), *source)).collect();
        Ok(Tree { output: pairs.iter().map(|(own, _)| *own).collect(), rel: Rel::leaf(Op::ReadCte(id, pairs)) })
    }

    fn cte_body(&mut self, cte: Ptr<CommonTableExpr>, position: usize) -> Bound<Tree> {
        let query = cte.query().expect("a CTE has a query");
        let Some(union) =
            query.set_operation().and_then(Ptr::cast::<pg_sys::SetOperationStmt>).filter(|_| cte.cterecursive)
        else {
            return self.query(query, None);
        };
        let (id, columns) = (self.recursions, self.set_columns(union));
        self.recursions += 1;
        self.level().ctes[position] = CteState::Recurring(id, columns.clone());
        self.levels.push(super::Level::new(query, super::References::default()));
        let rel = self.recursion(union, id, columns.clone());
        self.levels.pop();
        self.level().ctes[position] = CteState::Unbound;
        Ok(Tree { rel: rel?, output: columns })
    }
}

fn reads_outer_recursion(rel: &Rel) -> bool {
    let is_foreign = |id: usize| !rel.contains(&|op| matches!(op, Op::Recursion(own, ..) if *own == id));
    rel.contains(&|op| matches!(op, Op::WorkTable(id, _) if is_foreign(*id)))
}
