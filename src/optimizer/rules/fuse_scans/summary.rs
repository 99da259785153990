//! An aggregate over inner joins of tables, taken apart so that it can be compared with others.

use std::rc::Rc;

use crate::optimizer::ir::{Aggregate, ColId, Definition, Expr, Facts, JoinKind, Oid, Op, Rel, Table};

#[derive(Clone)]
pub struct Summary {
    /// One of its columns, by which it is found again.
    pub name: ColId,
    /// Its calls are spelled out in the columns of the scans.
    pub aggregate: Aggregate,
    /// Likewise, the value of each key and each carried column.
    pub keys: Vec<Definition>,
    /// In the order of their identities.
    pub scans: Vec<(Rc<Table>, Vec<ColId>)>,
    pub conditions: Vec<Expr>,
}

impl Summary {
    pub fn of(rel: &Rel) -> Option<Summary> {
        let Op::Aggregate(aggregate) = &rel.op else { return None };
        let keys = rel.op.key_columns().into_iter().map(|column| (column, Expr::Column(column))).collect();
        let name = rel.columns().iter().next()?;
        let mut summary = Summary { name, aggregate: aggregate.clone(), keys, scans: vec![], conditions: vec![] };
        let mut pending = vec![&rel.inputs[0]];
        while let Some(rel) = pending.pop() {
            match &rel.op {
                Op::Scan(table, own) if table.scannable => summary.scans.push((table.clone(), own.clone())),
                Op::Filter(conditions) | Op::Join(JoinKind::Inner, conditions) => {
                    summary.conditions.extend_from_slice(conditions)
                }
                Op::Project(definitions) => {
                    summary.exprs_mut().for_each(|expr| *expr = expr.clone().expanded(definitions))
                }
                _ => return None,
            }
            pending.extend(&rel.inputs);
        }
        summary.scans.sort_by_key(|(table, _)| table.identity);
        let may_move = Facts::of(&summary.conditions).may_run_ahead()
            && summary.exprs_mut().all(|expr| !expr.has_subquery())
            && !rel.facts().is_volatile()
            && rel.outer_columns().is_empty();
        may_move.then_some(summary)
    }

    pub fn tables(&self) -> Vec<Oid> {
        self.scans.iter().map(|(table, _)| table.identity).collect()
    }

    /// Says it in other columns, given for each of its scans.
    pub fn rename(&mut self, names: Vec<Vec<ColId>>) {
        let from: Vec<ColId> = self.scans.iter().flat_map(|(_, own)| own).copied().collect();
        let to = names.concat();
        self.exprs_mut().for_each(|expr| *expr = expr.clone().renamed(&from, &to));
        self.scans.iter_mut().zip(names).for_each(|((_, own), names)| *own = names);
    }

    fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let definitions = self.keys.iter_mut().chain(&mut self.aggregate.calls);
        self.conditions.iter_mut().chain(definitions.map(|(_, value)| value))
    }

    /// Whether the two form the same groups of the same rows.
    pub fn groups_like(&self, other: &Summary) -> bool {
        let is_plain = |summary: &Summary| summary.aggregate.sets.is_none();
        let equalities = |summary: &Summary| summary.aggregate.keys.iter().map(|key| key.equality).collect::<Vec<_>>();
        is_plain(self)
            && is_plain(other)
            && equalities(self) == equalities(other)
            && self.keys.iter().map(|(_, value)| value).eq(other.keys.iter().map(|(_, value)| value))
    }
}
