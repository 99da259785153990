//! Keeps a batch from holding a thousand expanded copies of toasted values at once.

use pgrx::pg_sys::{NodeTag, Var};

use super::interpreter::Interpreter;
use super::logic::{Need, Truth};
use super::{BoxedTerm, Rows, Scope, Term, contains, variables};
use crate::batch::datum::any_toasted;
use crate::batch::{Batch, Layout, Vector};
use crate::postgres::datum::layout_of;
use crate::postgres::node::Ptr;

/// The varlena columns from which some expressions compute new varlenas.
pub struct Expanded(Vec<usize>);

impl Expanded {
    pub fn by(expressions: &[Ptr], scope: Scope) -> Self {
        let is_varlena = |node: Ptr| layout_of(node.result_type()) == Layout::Varlena;
        let mut sources: Vec<Ptr<Var>> = Vec::new();
        for &expression in expressions {
            contains(expression, &mut |node| {
                let computes = matches!(node.tag(), NodeTag::T_FuncExpr | NodeTag::T_OpExpr | NodeTag::T_CoerceViaIO);
                if computes && is_varlena(node) {
                    sources.extend(variables(node));
                }
                false
            });
        }
        Self(scope.columns(sources.into_iter().map(Ptr::node).filter(|&variable| is_varlena(variable))))
    }

    pub fn is_toasted_in(&self, batch: &Batch) -> bool {
        self.0.iter().any(|&column| any_toasted(&batch.columns[column]))
    }
}

/// Evaluates its expression whole, a row at a time, for batches with toasted values.
struct WholeIfToasted {
    term: BoxedTerm,
    expanded: Expanded,
    expression: Ptr,
    scope: Scope,
    whole: Option<Interpreter>,
}

pub fn guard(term: BoxedTerm, expression: Ptr, scope: Scope) -> BoxedTerm {
    let expanded = Expanded::by(&[expression], scope);
    if expanded.0.is_empty() {
        term
    } else {
        Box::new(WholeIfToasted { term, expanded, expression, scope, whole: None })
    }
}

impl WholeIfToasted {
    fn term_for(&mut self, rows: Rows) -> &mut dyn Term {
        if !self.expanded.is_toasted_in(rows.batch) {
            return &mut *self.term;
        }
        self.whole.get_or_insert_with(|| self.scope.in_query_memory(|| Interpreter::new(self.expression, self.scope)))
    }
}

impl Term for WholeIfToasted {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        self.term_for(rows).evaluate(rows)
    }

    fn test(&mut self, rows: Rows, need: Need) -> Truth {
        self.term_for(rows).test(rows, need)
    }
}
