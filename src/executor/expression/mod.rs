//! PostgreSQL's expressions over batches. `docs/internals/expressions.md` explains the rules.

mod builtin;
mod bulk;
mod call;
mod conditional;
mod form;
mod interpreter;
mod leaf;
mod logic;
mod range;
mod safety;

use pgrx::pg_sys::{self, PlanState, Var};

pub use self::builtin::ordering_domain;
pub use self::bulk::Expanded;
use self::call::Call;
use self::conditional::{Case, Coalesce};
pub use self::form::has_kernels;
use self::form::{Form, Method};
use self::interpreter::Interpreter;
use self::leaf::{Column, Constant, Uniform};
use self::logic::{Connective, IsNull, Need, Truth, TruthTable};
use self::range::{Bound, Range};
pub use self::safety::{cannot_fail, is_volatile, split_qual};
use crate::batch::kernels::{Kernel, Mask};
use crate::batch::{Batch, Vector};
use crate::postgres::node::Ptr;

/// The node that owns an expression, and where in a batch its variables are.
#[derive(Clone, Copy)]
pub struct Scope {
    owner: Ptr<PlanState>,
    first_inner: usize,
}

impl Scope {
    /// Variable `n` is column `n - 1`.
    pub fn new(owner: Ptr<PlanState>) -> Self {
        Self { owner, first_inner: 0 }
    }

    /// The `INNER_VAR` variables start at this column.
    pub fn with_inner_at(self, first_inner: usize) -> Self {
        Self { first_inner, ..self }
    }

    /// Runs `prepare` so that what it allocates lasts as long as the query.
    pub fn in_query_memory<T>(self, prepare: impl FnOnce() -> T) -> T {
        // SAFETY: the owner's executor state is live. After an error, PostgreSQL chooses the context anew.
        let caller = unsafe { pg_sys::MemoryContextSwitchTo((*self.owner.state).es_query_cxt) };
        let prepared = prepare();
        // SAFETY: it was current a moment ago.
        unsafe { pg_sys::MemoryContextSwitchTo(caller) };
        prepared
    }

    fn column(self, variable: Ptr<Var>) -> usize {
        let first = if variable.varno == pg_sys::INNER_VAR { self.first_inner } else { 0 };
        first + usize::try_from(variable.varattno - 1).expect("a variable names a column of the batch")
    }

    /// The columns that some of the expressions read, in ascending order.
    pub fn columns(self, expressions: impl IntoIterator<Item = Ptr>) -> Vec<usize> {
        let mut columns: Vec<usize> = expressions.into_iter().flat_map(variables).map(|v| self.column(v)).collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}

fn variables(expression: Ptr) -> Vec<Ptr<Var>> {
    let mut found = Vec::new();
    contains(expression, &mut |node| {
        found.extend(node.cast::<Var>());
        false
    });
    found
}

/// Whether its value for the same row may change with a rescan.
pub fn has_parameter(expression: Ptr) -> bool {
    contains(expression, &mut |node| matches!(node.tag(), pg_sys::NodeTag::T_Param | pg_sys::NodeTag::T_SubPlan))
}

fn contains(expression: Ptr, test: &mut impl FnMut(Ptr) -> bool) -> bool {
    test(expression) || expression.any_child(|child| contains(child, test))
}

/// Some rows of a batch: at least one.
#[derive(Clone, Copy)]
struct Rows<'a> {
    batch: &'a Batch,
    /// `None` for all of them.
    selection: Option<&'a [u32]>,
}

impl<'a> Rows<'a> {
    fn all(batch: &'a Batch) -> Self {
        Self { batch, selection: None }
    }

    /// Some of these rows, in their order. `None` if that leaves none.
    fn only(self, selection: &'a [u32]) -> Option<Self> {
        let narrowed = if selection.len() == self.len() { self } else { Self { selection: Some(selection), ..self } };
        (!selection.is_empty()).then_some(narrowed)
    }

    fn len(self) -> usize {
        self.selection.map_or(self.batch.rows, <[u32]>::len)
    }

    fn numbers(self) -> Vec<u32> {
        self.selection.map_or_else(|| (0..self.batch.rows as u32).collect(), <[u32]>::to_vec)
    }

    /// Turns positions among these rows into their numbers in the batch.
    fn numbers_at(self, mut positions: Vec<u32>) -> Vec<u32> {
        if let Some(selection) = self.selection {
            positions.iter_mut().for_each(|position| *position = selection[*position as usize]);
        }
        positions
    }
}

/// A node of a compiled expression.
trait Term {
    /// A value for each of the rows, valid until the term's next call and as long as the batch.
    fn evaluate(&mut self, rows: Rows) -> Vector;

    /// The same, for a boolean term.
    fn test(&mut self, rows: Rows, _need: Need) -> Truth {
        let values = self.evaluate(rows);
        Truth::unless_null(Mask::of(values.lanes(), |lane| lane != 0), values.nulls.as_deref())
    }

    /// The numbers of the rows for which a boolean term is true.
    fn select(&mut self, rows: Rows) -> Vec<u32> {
        rows.numbers_at(self.test(rows, Need::Truth).yes.positions())
    }

    /// Whether it cannot fail, and takes less time on a row than it takes to leave the row out.
    fn is_cheap(&self) -> bool {
        false
    }

    fn as_range(&mut self) -> Option<&mut Range> {
        None
    }
}

type BoxedTerm = Box<dyn Term>;

/// The expression is not volatile.
fn compile(expression: Ptr, scope: Scope) -> BoxedTerm {
    let part = |expression| compile(expression, scope);
    let parts = |expressions: Vec<Ptr>| expressions.into_iter().map(part).collect();
    match Form::of(expression) {
        Form::Column(variable) => Box::new(Column(scope.column(variable))),
        Form::Constant(constant) => Box::new(Constant::new(constant)),
        Form::Uniform => Box::new(Uniform::new(expression, scope)),
        Form::Relabel(argument) => part(argument),
        Form::Call(method, arguments) => {
            let bound = match method {
                Method::Kernel(Kernel::Compare(domain, comparison)) => Bound::of(domain, comparison, &arguments, scope),
                _ => None,
            };
            let call = Box::new(Call::new(expression, method, parts(arguments), scope));
            if let Some(bound) = bound { Box::new(Range::new(bound, call)) } else { call }
        }
        Form::And(arguments) => Box::new(Connective::and(parts(arguments))),
        Form::Or(arguments) => Box::new(Connective::or(parts(arguments))),
        Form::Truth(outcomes, argument) => Box::new(TruthTable { outcomes, argument: part(argument) }),
        Form::IsNull(wanted, argument) => Box::new(IsNull { wanted, argument: part(argument) }),
        Form::Case(arms) => {
            let arms = arms.into_iter().map(|arm| (arm.condition.map(part), arm.result.map(part)));
            Box::new(Case::new(arms.collect(), expression))
        }
        Form::Coalesce(arguments) => Box::new(Coalesce::new(parts(arguments), expression)),
        Form::Opaque => Box::new(Interpreter::new(expression, scope)),
    }
}

/// The order of volatile calls can be seen, so their expression runs whole, row by row.
fn compile_root(expression: Ptr, scope: Scope) -> BoxedTerm {
    scope.in_query_memory(|| match is_volatile(expression) {
        true => Box::new(Interpreter::new(expression, scope)),
        false => bulk::guard(compile(expression, scope), expression, scope),
    })
}

/// Parameters are read anew for each batch, so a rescan needs nothing of it.
pub struct Expression {
    root: BoxedTerm,
    columns: Vec<usize>,
}

impl Expression {
    pub fn compile(expression: Ptr, scope: Scope) -> Self {
        Self { root: compile_root(expression, scope), columns: scope.columns([expression]) }
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The result is valid until the next call, and as long as the batch.
    pub fn evaluate(&mut self, batch: &Batch) -> Vector {
        if batch.rows == 0 { Vector::default() } else { self.root.evaluate(Rows::all(batch)) }
    }

    /// A value for each of these rows, and no evaluation of the others.
    pub fn evaluate_rows(&mut self, batch: &Batch, rows: &[u32]) -> Vector {
        if rows.is_empty() { Vector::default() } else { self.root.evaluate(Rows { batch, selection: Some(rows) }) }
    }
}

/// Conjuncts, each of which sees only the rows that passed those before it.
pub struct Filter {
    conjunction: Connective,
    columns: Vec<usize>,
}

impl Filter {
    pub fn compile(conjuncts: impl IntoIterator<Item = Ptr>, scope: Scope) -> Self {
        let conjuncts: Vec<Ptr> = conjuncts.into_iter().collect();
        let arguments = conjuncts.iter().map(|&conjunct| compile_root(conjunct, scope)).collect();
        Self { conjunction: Connective::and(arguments), columns: scope.columns(conjuncts) }
    }

    pub fn is_empty(&self) -> bool {
        self.conjunction.is_empty()
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The rows that pass, in order.
    pub fn select(&mut self, batch: &Batch) -> Vec<u32> {
        if batch.rows == 0 { Vec::new() } else { self.conjunction.select(Rows::all(batch)) }
    }
}
