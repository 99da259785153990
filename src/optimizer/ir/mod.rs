//! The typed tree that the binder makes and the rules rewrite.

mod column;
mod display;
mod expr;
mod properties;
mod rel;
mod table;
pub mod verify;

use std::rc::Rc;

pub use column::{ColId, ColSet, Column, Columns, Type};
pub(super) use display::list;
pub use expr::{
    AggregateFacts, BatchSupport, Comparison, EmptyResult, Expr, Facts, Role, Strategy, SubqueryCall, SubqueryKind,
    Template, Volatility,
};
pub use rel::{Against, Aggregate, Definition, GroupKey, JoinKind, Limit, Op, Rel, SortKey, Source, Union, Window};
pub use table::{Attno, Index, Partitioning, Table};

/// A catalog object's number. The optimizer only compares these and hands them back.
pub type Oid = u32;

/// A whole statement. Column ids are unique across all its trees.
pub struct Statement {
    pub columns: Columns,
    pub main: Tree,
    /// Each comes after the subqueries that it uses.
    pub subqueries: Vec<Subquery>,
    /// Each that the user wrote comes after those that it reads.
    pub ctes: Vec<Cte>,
}

/// A relation, and which of its columns are wanted in which order.
#[derive(Clone, Default)]
pub struct Tree {
    pub rel: Rel,
    pub output: Vec<ColId>,
}

/// A subquery in an expression. The arguments of its [`Expr::Subquery`] give values to `parameters`, then `operands`.
#[derive(Clone, Default)]
pub struct Subquery {
    pub tree: Tree,
    /// Stand for the outer values inside `tree`.
    pub parameters: Vec<ColId>,
    /// Stand for the left-hand sides inside `test`.
    pub operands: Vec<ColId>,
    /// For ANY, ALL and row comparisons: compares the operands with one row of output.
    pub test: Option<Expr>,
}

/// A WITH query that refers to nothing outside itself, and may be computed once for all its readers.
#[derive(Clone, Default)]
pub struct Cte {
    pub name: Rc<[u8]>,
    pub tree: Tree,
    /// The user wrote MATERIALIZED, or it is volatile: it runs once and exactly as written.
    pub fenced: bool,
}

impl Statement {
    pub fn trees(&self) -> impl Iterator<Item = &Tree> {
        let subqueries = self.subqueries.iter().map(|subquery| &subquery.tree);
        subqueries.chain(self.ctes.iter().map(|cte| &cte.tree)).chain([&self.main])
    }

    /// In the order of `trees`.
    pub fn tree_mut(&mut self, position: usize) -> &mut Tree {
        match position.checked_sub(self.subqueries.len()) {
            None => &mut self.subqueries[position].tree,
            Some(cte) => self.ctes.get_mut(cte).map_or(&mut self.main, |cte| &mut cte.tree),
        }
    }

    /// Replaces each tree's relation with what `rule` makes of it and the tree's output.
    pub fn rewrite(&mut self, mut rule: impl FnMut(&mut Columns, Rel, &[ColId]) -> Rel) {
        let subqueries = self.subqueries.iter_mut().map(|subquery| &mut subquery.tree);
        for tree in subqueries.chain(self.ctes.iter_mut().map(|cte| &mut cte.tree)).chain([&mut self.main]) {
            tree.rel = rule(&mut self.columns, std::mem::take(&mut tree.rel), &tree.output);
        }
    }
}
