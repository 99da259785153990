//! What pgrx does not bind of a relation's partition key.

use std::ffi::c_char;

use pgrx::pg_sys::{AttrNumber, FmgrInfo, List, Oid, Relation};

use crate::postgres::relation::with_relation;
use crate::postgres::version::PartitionStrategy;

pub(super) const COMPARISON_PROCEDURE: i16 = 1;
pub(super) const SEEDED_HASH_PROCEDURE: i16 = 2;

/// `PartitionKeyData`. Each array has an item for each key column.
#[repr(C)]
pub(super) struct TableKey {
    pub strategy: PartitionStrategy::Type,
    pub width: i16,
    /// Zero stands for the next of `expressions`.
    pub columns: *const AttrNumber,
    pub expressions: *const List,
    pub families: *const Oid,
    pub input_types: *const Oid,
    pub supports: *const FmgrInfo,
    pub collations: *const Oid,
    pub types: *const Oid,
    pub typmods: *const i32,
    _lengths: *const i16,
    _by_value: *const bool,
    _alignments: *const c_char,
    pub type_collations: *const Oid,
}

/// The columns of a locked partitioned table's own key, with 0 for an expression. It reads no partition.
pub fn top_key_columns(table: Oid) -> Vec<AttrNumber> {
    // SAFETY: the table is open, and its key has `width` columns.
    with_relation(table, |table| unsafe {
        let key = key_of(table.raw());
        std::slice::from_raw_parts(key.columns, key.width as usize).to_vec()
    })
}

/// # Safety
/// `table` is an open partitioned table, and stays open while the key is used.
pub(super) unsafe fn key_of<'a>(table: Relation) -> &'a TableKey {
    unsafe extern "C-unwind" {
        fn RelationGetPartitionKey(table: Relation) -> *const TableKey;
    }
    // SAFETY: passed on to the caller.
    unsafe { &*pgrx::pg_sys::ffi::pg_guard_ffi_boundary(|| RelationGetPartitionKey(table)) }
}
