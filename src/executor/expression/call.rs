//! A function over the vectors of its arguments: a kernel if possible, PostgreSQL's own otherwise.

use pgrx::pg_sys::{self, NodeTag};

use super::form::Method;
use super::interpreter::Interpreter;
use super::{BoxedTerm, Rows, Scope, Term};
use crate::batch::kernels::{self, Domain, Kernel, Set};
use crate::batch::{Arena, Batch, Layout, Shared, Vector};
use crate::postgres::datum::array_elements;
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
}

/// The array of an IN, from which the kernel is made whenever it changes.
struct List {
    domain: Domain,
    negated: bool,
    image: Vec<u8>,
}

impl Call {
    pub fn new(expression: Ptr, method: Method, arguments: Vec<BoxedTerm>, scope: Scope) -> Self {
        let (kernel, list) = match method {
            Method::Kernel(kernel) => (Some(kernel), None),
            Method::Membership { domain, negated } => (None, Some(List { domain, negated, image: Vec::new() })),
            Method::Postgres => (None, None),
        };
        Self { expression, scope, arguments, kernel, list, fallback: None, arena: Arena::default() }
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
        if let Some(kernel) = &self.kernel {
            let nulls = arguments.iter().filter_map(|argument| argument.nulls.clone()).reduce(either);
            let arena = &mut self.arena;
            let mut call = kernels::Call { arguments: &arguments, nulls: nulls.as_deref(), arena, fixed_zone };
            if let Some(values) = kernel.run(&mut call) {
                return Vector { values, nulls };
            }
        }
        let fallback = self.fallback.get_or_insert_with(|| {
            let scope = Scope::new(self.scope.owner);
            scope.in_query_memory(|| Interpreter::new(over_arguments(self.expression, &mut 0), scope))
        });
        fallback.evaluate(Rows::all(&Batch { rows: rows.len(), columns: arguments }))
    }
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
