//! Lists the distinct values of a join's key, for a `ShardScan` to send.

use std::collections::BTreeSet;
use std::rc::Rc;

use pgrx::pg_sys::{Datum, Oid};

use crate::batch::{Arena, Batch, Layout, decimal};
use crate::executor::expression::{Expression, Scope};
use crate::executor::node::Node;
use crate::postgres::datum::{array_of, datum_of, detoasted, layout_of};
use crate::postgres::node::Ptr;
use crate::postgres::session::work_mem_bytes;

/// A list may take this fraction of `work_mem`.
const MEMORY_SHARE: usize = 2;
/// What the set needs for each value beyond its bytes.
const OVERHEAD: usize = 48;

/// An array without NULLs.
pub struct KeyList {
    pub len: usize,
    pub array: Datum,
    _memory: Arena,
}

pub struct KeyCollector {
    value: Expression,
    ty: Oid,
    layout: Layout,
    most: usize,
    /// The bytes of each value. Missing once they have become too many.
    seen: Option<BTreeSet<Vec<u8>>>,
    memory: usize,
}

impl KeyCollector {
    pub fn new(node: Node, value: Ptr, most: usize) -> Self {
        let (ty, value) = (value.result_type(), Expression::compile(value, Scope::new(node.plan_state())));
        Self { value, ty, layout: layout_of(ty), most, seen: Some(BTreeSet::new()), memory: 0 }
    }

    pub fn clear(&mut self) {
        (self.seen, self.memory) = (Some(BTreeSet::new()), 0);
    }

    pub fn add(&mut self, rows: &Batch) {
        let Some(seen) = &mut self.seen else { return };
        let limit = work_mem_bytes() / MEMORY_SHARE;
        let mut arena = Arena::default();
        let mut values = decimal::pack(&self.value.evaluate(rows), &mut arena);
        if matches!(self.layout, Layout::Varlena | Layout::Numeric) {
            values = detoasted(&values, &mut arena);
        }
        for (_, lane) in values.lanes().iter().enumerate().filter(|(row, _)| !values.is_null(*row)) {
            let bytes =
                if self.layout == Layout::ByValue { bytemuck::bytes_of(lane) } else { self.layout.image(*lane) };
            if seen.contains(bytes) {
                continue;
            }
            self.memory += bytes.len() + OVERHEAD;
            if seen.len() == self.most || self.memory > limit {
                self.seen = None;
                return;
            }
            seen.insert(bytes.to_vec());
        }
    }

    /// Nothing if the values are too many.
    pub fn list(&self) -> Option<Rc<KeyList>> {
        let (mut aligned, mut memory) = (Arena::default(), Arena::default());
        let value = |bytes: &Vec<u8>| {
            datum_of(if self.layout == Layout::ByValue {
                bytemuck::pod_read_unaligned(bytes)
            } else {
                aligned.copy(bytes)
            })
        };
        let values: Vec<Datum> = self.seen.as_ref()?.iter().map(value).collect();
        let (len, array) = (values.len(), array_of(values, self.ty, &mut memory));
        Some(Rc::new(KeyList { len, array, _memory: memory }))
    }
}
