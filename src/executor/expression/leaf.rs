//! Terms without compiled arguments.

use pgrx::pg_sys::{self, Const};

use super::interpreter::Interpreter;
use super::{Rows, Scope, Term};
use crate::batch::decimal::unpack;
use crate::batch::{Batch, Vector};
use crate::postgres::node::Ptr;

pub struct Column(pub usize);

impl Term for Column {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        let column = &rows.batch.columns[self.0];
        rows.selection.map_or_else(|| column.clone(), |selection| column.take(selection))
    }

    fn is_cheap(&self) -> bool {
        true
    }
}

/// The value, repeated for at least as many rows as were ever asked for.
pub struct Constant(Vector);

impl Constant {
    pub fn new(constant: Ptr<Const>) -> Self {
        let value = Vector::datums(vec![constant.lane().unwrap_or(0)], Some(vec![constant.constisnull]));
        Self(if constant.consttype == pg_sys::NUMERICOID { unpack(&value) } else { value })
    }
}

impl Term for Constant {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        if self.0.len() < rows.len() {
            self.0 = self.0.repeat(rows.len().next_power_of_two());
        }
        self.0.prefix(rows.len())
    }

    fn is_cheap(&self) -> bool {
        true
    }
}

/// A parameter, or a stable expression without columns. Like every term, it runs only if some row needs it.
pub struct Uniform {
    interpreter: Interpreter,
    is_numeric: bool,
}

impl Uniform {
    pub fn new(expression: Ptr, scope: Scope) -> Self {
        Self {
            interpreter: Interpreter::new(expression, scope),
            is_numeric: expression.result_type() == pg_sys::NUMERICOID,
        }
    }
}

impl Term for Uniform {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        let value = self.interpreter.evaluate(Rows::all(&Batch { rows: 1, columns: Vec::new() }));
        if self.is_numeric { unpack(&value) } else { value }.repeat(rows.len())
    }
}
