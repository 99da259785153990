//! A function over the vectors of its arguments: a kernel if possible, PostgreSQL's own otherwise.

use std::iter::once;
use std::rc::Rc;

use pgrx::pg_sys::{self, NodeTag};

use super::form::{Application, Method};
use super::interpreter::Interpreter;
use super::{BoxedTerm, Rows, Scope, Term};
use crate::batch::kernels::{self, Domain, Kernel, Set};
use crate::batch::{Arena, Batch, Dictionary, Layout, Shared, Vector};
use crate::postgres::datum::{array_elements, layout_of};
use crate::postgres::node::Ptr;

pub struct Call {
    expression: Ptr,
    scope: Scope,
    arguments: Vec<BoxedTerm>,
    kernel: Option<Kernel>,
    list: Option<List>,
    /// Prepared when the kernel first gives up.
    fallback: Option<Interpreter>,
    arena: Arena,
    /// Present if all arguments after the first are constants.
    memo: Option<Memo>,
}

/// The array of an IN, from which the kernel is made whenever it changes.
struct List {
    domain: Domain,
    negated: bool,
    image: Vec<u8>,
}

/// The kernel's results for the strings of one dictionary.
struct Memo {
    dictionary: Option<Rc<Dictionary>>,
    /// By id. Missing if the kernel gave up.
    results: Option<Vector>,
    layout: Layout,
}

impl Call {
    pub fn new(expression: Ptr, method: Method, arguments: Vec<BoxedTerm>, scope: Scope) -> Self {
        let (kernel, list) = match method {
            Method::Kernel(kernel) => (Some(kernel), None),
            Method::Membership { domain, negated } => (None, Some(List { domain, negated, image: Vec::new() })),
            Method::Postgres => (None, None),
        };
        let (layout, has_one_variable) = (layout_of(expression.result_type()), has_constants_after_first(expression));
        let memo = (has_one_variable && matches!(layout, Layout::ByValue | Layout::Varlena)).then_some(Memo {
            dictionary: None,
            results: None,
            layout,
        });
        Self { expression, scope, arguments, kernel, list, fallback: None, arena: Arena::default(), memo }
    }

    fn run_kernel(&mut self, arguments: &[Vector]) -> Option<Vector> {
        let nulls = arguments.iter().filter_map(|argument| argument.nulls.clone()).reduce(either);
        let arena = &mut self.arena;
        let mut call = kernels::Call { arguments, nulls: nulls.as_deref(), result_nulls: None, arena, fixed_zone };
        let values = self.kernel.as_ref()?.run(&mut call)?;
        Some(match call.result_nulls {
            None => Vector { values, nulls },
            own => Vector::new(values, own),
        })
    }

    /// A kernel raises no error, so it may run on strings that no row has.
    fn run_on_dictionary(&mut self, arguments: &[Vector]) -> Option<Vector> {
        let (memo, strings) = (self.memo.as_ref()?, arguments.first()?);
        let dictionary = strings.dictionary()?;
        if memo.dictionary.as_ref().is_none_or(|known| !Rc::ptr_eq(known, dictionary)) {
            let (layout, constants) = (memo.layout, arguments[1..].iter().map(|value| value.repeat(dictionary.len())));
            let results = self.run_kernel(&Vec::from_iter(once(dictionary.strings()).chain(constants)));
            let results = match layout {
                Layout::ByValue => results,
                _ => results.and_then(|results| Dictionary::encode(&results, 2 * dictionary.memory())),
            };
            self.memo = Some(Memo { dictionary: Some(Rc::clone(dictionary)), results, layout });
        }
        let results = self.memo.as_ref()?.results.as_ref()?.take(&strings.map_ids(|id| id as u32));
        Some(Vector {
            values: results.values,
            nulls: [results.nulls, strings.nulls.clone()].into_iter().flatten().reduce(either),
        })
    }

    /// An array that is NULL, empty or holds a NULL makes the test other than strict, and is left to PostgreSQL.
    fn follow_list(&mut self, arguments: &[Vector]) {
        let Some(list) = &mut self.list else { return };
        let array = (!arguments[1].is_null(0)).then(|| arguments[1].lanes()[0]);
        let image = array.map_or(&[][..], |array| Layout::Varlena.image(array));
        if image != list.image {
            list.image = image.to_vec();
            let members = array.map(|array| array_elements(array, &mut self.arena));
            let members = members.filter(|members| !members.is_empty() && members.nulls.is_none());
            let set = members.and_then(|members| Set::new(list.domain, &members));
            self.kernel = set.map(|set| Kernel::Member { set, negated: list.negated });
        }
    }
}

impl Term for Call {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        let arguments: Vec<Vector> = self.arguments.iter_mut().map(|argument| argument.evaluate(rows)).collect();
        self.arena.reset();
        self.follow_list(&arguments);
        if self.kernel.is_some()
            && let Some(results) = self.run_on_dictionary(&arguments).or_else(|| self.run_kernel(&arguments))
        {
            return results;
        }
        let fallback = self.fallback.get_or_insert_with(|| {
            let scope = Scope::new(self.scope.owner);
            scope.in_query_memory(|| Interpreter::new(over_arguments(self.expression, &mut 0), scope))
        });
        fallback.evaluate(Rows::all(&Batch { rows: rows.len(), columns: arguments }))
    }
}

fn has_constants_after_first(call: Ptr) -> bool {
    let is_constant = |argument: &Ptr| argument.tag() == NodeTag::T_Const;
    Application::of(call).is_some_and(|call| call.arguments.iter().skip(1).all(is_constant))
}

fn either(a: Shared<bool>, b: Shared<bool>) -> Shared<bool> {
    a.iter().zip(&*b).map(|(a, b)| a | b).collect()
}

fn fixed_zone() -> Option<i64> {
    let mut seconds = 0;
    // SAFETY: a session always has a time zone.
    unsafe { pg_sys::pg_get_timezone_offset(pg_sys::session_timezone, &mut seconds) }.then_some(seconds)
}

/// A copy of a call that reads argument `n` from column `n`. Constants and parameters stay, since a function may
/// prepare itself for arguments that it knows to be stable.
fn over_arguments(call: Ptr, count: &mut i16) -> Ptr {
    call.map_children(|argument| {
        if argument.tag() == NodeTag::T_List {
            return over_arguments(argument, count);
        }
        *count += 1;
        if matches!(argument.tag(), NodeTag::T_Const | NodeTag::T_Param) {
            return argument;
        }
        let mut variable = Ptr::<pg_sys::Var>::make();
        variable.varno = pg_sys::INDEX_VAR;
        variable.varattno = *count;
        variable.vartype = argument.result_type();
        variable.vartypmod = argument.result_typmod();
        variable.varcollid = argument.result_collation();
        variable.node()
    })
}
