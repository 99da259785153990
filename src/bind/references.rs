//! Which columns of its range table entries a query reads.

use hashbrown::HashMap;
use pgrx::pg_sys::{self, Query, RTEKind, Var};

use crate::optimizer::ir::Attno;
use crate::postgres::expr;
use crate::postgres::node::{Ptr, list_of};

/// By entry, each attribute number with a `Var` that reads it. Number 0 is the whole row.
#[derive(Default)]
pub struct References(HashMap<i32, Vec<(Attno, Ptr<Var>)>>);

impl References {
    pub fn of(query: Ptr<Query>) -> References {
        let mut references = References::default();
        query.any_part(|part| references.add(part, 0));
        // A join's columns stand for those of its inputs, which come before it.
        for index in (1..=query.entries().len() as i32).rev() {
            let entry = query.entry(index);
            // A whole row is built from its columns, or folded into one of them.
            if references.whole_row(index).is_some() {
                expr::columns_of(entry, index).into_iter().flatten().for_each(|column| _ = references.add(column, 0));
            }
            if entry.rtekind == RTEKind::RTE_JOIN {
                let columns = references.columns(index).into_iter().filter_map(|(attno, _)| entry.join_column(attno));
                columns.for_each(|column| _ = references.add(column, 0));
            }
        }
        references
    }

    /// Adds the `Var`s in `node` that reach `depth` levels up. Returns false, so that a walk goes on.
    pub fn add(&mut self, node: Ptr, depth: u32) -> bool {
        if let Some(var) = node.cast::<Var>().filter(|var| var.varlevelsup == depth) {
            let known = self.0.entry(var.varno).or_default();
            if let Err(at) = known.binary_search_by_key(&var.varattno, |(attno, _)| *attno) {
                known.insert(at, (var.varattno, var));
            }
        }
        match node.cast::<Query>() {
            Some(query) => query.any_part(|part| self.add(part, depth + 1)),
            None => node.any_child(|child| self.add(child, depth)),
        }
    }

    /// In order, and without the whole row.
    pub fn columns(&self, entry: i32) -> Vec<(Attno, Ptr<Var>)> {
        self.0.get(&entry).into_iter().flatten().filter(|(attno, _)| *attno != 0).copied().collect()
    }

    pub fn whole_row(&self, entry: i32) -> Option<Ptr<Var>> {
        self.0.get(&entry)?.iter().find(|(attno, _)| *attno == 0).map(|(_, var)| *var)
    }
}

/// A copy of `query` with NULL for each output that is not `wanted` and has no effect on the others.
pub fn without_unwanted(query: Ptr<Query>, wanted: &[Attno]) -> Ptr<Query> {
    if query.set_operation().is_some() {
        return query;
    }
    let has_effect = |value: Ptr| value.calls_volatile() || (query.hasTargetSRFs && value.contains(&Ptr::returns_set));
    let mut copy = query.shallow_copy();
    copy.targetList = list_of(query.targets().map(|target| match target.value() {
        Some(value) if !wanted.contains(&target.resno) && target.ressortgroupref == 0 && !has_effect(value) => {
            let mut unread: Ptr<pg_sys::TargetEntry> = target.shallow_copy();
            unread.expr = expr::null(value.ty()).raw();
            unread
        }
        _ => target,
    }));
    copy
}
