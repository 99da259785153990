//! What pgrx does not bind of a relation's partition key.

use std::ffi::c_char;

use pgrx::pg_sys::{AttrNumber, FmgrInfo, List, Oid, Relation};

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

/// # Safety
/// `table` is an open partitioned table, and stays open while the key is used.
pub(super) unsafe fn key_of<'a>(table: Relation) -> &'a TableKey {
    unsafe extern "C-unwind" {
        fn RelationGetPartitionKey(table: Relation) -> *const TableKey;
    }
    // SAFETY: passed on to the caller.
    unsafe { &*pgrx::pg_sys::ffi::pg_guard_ffi_boundary(|| RelationGetPartitionKey(table)) }
}
