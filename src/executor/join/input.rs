//! One input of a join, with its keys.

use pgrx::pg_sys::{RelabelType, Var};

use crate::batch::{Batch, Layout, Vector};
use crate::executor::expression::{Expression, Scope};
use crate::executor::keys::{Codes, Encoder};
use crate::executor::node::Input;
use crate::postgres::datum::layout_of;
use crate::postgres::node::Ptr;

/// Its batches have the input's columns that the join reads, followed by the keys that had to be computed.
pub struct KeyedInput {
    pub input: Input,
    pub layouts: Vec<Layout>,
    /// The column of each key.
    pub key_columns: Vec<usize>,
    pub encoder: Encoder,
    is_read: Vec<bool>,
    computed: Vec<Expression>,
}

/// The input column that an expression is, if it is no more than that.
fn plain_column(expression: Ptr) -> Option<usize> {
    match expression.cast::<RelabelType>() {
        // SAFETY: the argument is an expression.
        Some(relabel) => plain_column(unsafe { Ptr::new(relabel.arg.cast()) }?),
        None => Some(expression.cast::<Var>()?.varattno as usize - 1),
    }
}

impl KeyedInput {
    /// `read` are the columns that the join needs besides the keys. `scope` maps the keys' variables to the input.
    pub fn new(input: Input, keys: &[Ptr], scope: Scope, encoder: Encoder, read: impl Iterator<Item = usize>) -> Self {
        let mut layouts = input.layouts();
        let mut is_read = vec![false; layouts.len()];
        read.chain(keys.iter().filter_map(|&key| plain_column(key))).for_each(|column| is_read[column] = true);
        let mut computed = Vec::new();
        let mut column_of = |&key: &Ptr| {
            plain_column(key).unwrap_or_else(|| {
                computed.push(Expression::compile(key, scope));
                layouts.push(layout_of(key.result_type()));
                layouts.len() - 1
            })
        };
        let key_columns = keys.iter().map(&mut column_of).collect();
        Self { input, layouts, key_columns, encoder, is_read, computed }
    }

    pub fn next(&mut self) -> Option<Batch> {
        let batch = self.input.next()?;
        let mut keyed = batch.only(&self.is_read);
        keyed.columns.extend(self.computed.iter_mut().map(|key| key.evaluate(&batch)));
        Some(keyed)
    }

    pub fn keys<'a>(&'a self, columns: &'a [Vector]) -> impl Iterator<Item = &'a Vector> {
        self.key_columns.iter().map(|&column| &columns[column])
    }

    /// Also replaces the keys with equal vectors that are fit for comparison, and valid until the next call.
    pub fn encode(&mut self, batch: &mut Batch) -> Codes {
        let mut keys: Vec<Vector> = self.keys(&batch.columns).cloned().collect();
        let codes = self.encoder.encode(&mut keys, batch.rows);
        self.key_columns.iter().zip(keys).for_each(|(&column, key)| batch.columns[column] = key);
        codes
    }
}
