//! An open table and its columns.

use std::ffi::CStr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, EState, ForkNumber, FormData_pg_attribute, Oid, Relation, RelationData, Snapshot};

use crate::postgres::list;
use crate::postgres::node::Ptr;
use crate::postgres::version::{self, Storage, TableCounts};

unsafe extern "C-unwind" {
    fn PredicateLockRelation(table: Relation, snapshot: Snapshot);
}

/// The executor keeps it open until the query ends. Columns are counted from 0.
#[derive(Clone, Copy)]
pub struct Table(pub(super) Ptr<RelationData>);

impl Table {
    /// Opens a range table entry that the plan has locked, unless it is open already.
    pub fn open(estate: Ptr<EState>, range_index: u32) -> Self {
        // SAFETY: the executor keeps it open.
        let relation = unsafe { Ptr::new(version::range_table_relation(estate, range_index)) };
        Self(relation.expect("an opened table"))
    }

    /// The table of a range table entry, without opening it.
    pub fn oid_of(estate: Ptr<EState>, range_index: u32) -> Oid {
        // SAFETY: the range table is a list of entries.
        unsafe {
            let entry = list::pointer_at::<pg_sys::RangeTblEntry>(estate.es_range_table, range_index as usize - 1);
            (*entry.expect("the plan names a range table entry")).relid
        }
    }

    /// In the server's encoding.
    pub fn name_of(table: Oid) -> Vec<u8> {
        // SAFETY: both functions take and return terminated strings; a locked table has a name.
        unsafe {
            let name = pg_sys::get_rel_name(table);
            assert!(!name.is_null(), "a table in the plan exists");
            CStr::from_ptr(pg_sys::quote_identifier(name)).to_bytes().to_vec()
        }
    }

    #[inline]
    pub fn oid(self) -> Oid {
        self.0.rd_id
    }

    /// Takes a serializable transaction's lock on the table, and returns its size in blocks. The lock comes first: a
    /// row in a later block is never read, so only its writer can notice the conflict.
    pub fn start_reading(self, estate: Ptr<EState>) -> u32 {
        // SAFETY: an open table with storage, and the query's snapshot.
        unsafe {
            pg_guard_ffi_boundary(|| PredicateLockRelation(self.0.raw(), estate.es_snapshot));
            pg_sys::RelationGetNumberOfBlocksInFork(self.0.raw(), ForkNumber::MAIN_FORKNUM)
        }
    }

    /// How each column is stored, dropped ones included.
    pub fn storage(&self) -> &[Storage] {
        // SAFETY: an open table keeps its descriptor.
        unsafe { version::storage(self.0.rd_att) }
    }

    pub fn columns(&self) -> &[FormData_pg_attribute] {
        // SAFETY: an open table keeps its descriptor.
        unsafe { version::attributes(self.0.rd_att) }
    }

    /// Where this partition keeps a column of `root`.
    pub fn position_of(self, root: Self, column: usize) -> usize {
        let name = &root.columns()[column].attname.data;
        let matches = |other: &FormData_pg_attribute| other.attname.data == *name;
        if self.columns().get(column).is_some_and(matches) {
            return column;
        }
        self.columns().iter().position(matches).expect("a partition has every column of its root")
    }

    /// The value of a column in the tuples that were stored before it was added.
    pub(super) fn missing_value(self, column: usize) -> Option<Datum> {
        let mut is_null = true;
        // SAFETY: the column exists, and PostgreSQL keeps the value for the life of the process.
        let value = unsafe { pg_sys::getmissingattr(self.0.rd_att, column as i32 + 1, &mut is_null) };
        (!is_null).then_some(value)
    }

    /// A value of the table's row type, in the current memory context.
    ///
    /// # Safety
    /// There is a value or a null for each column, and each value has its column's type.
    pub unsafe fn form_row(self, values: &[Datum], nulls: &[bool]) -> Datum {
        // SAFETY: passed on to the caller.
        unsafe {
            let tuple = pg_sys::heap_form_tuple(self.0.rd_att, values.as_ptr().cast_mut(), nulls.as_ptr().cast_mut());
            pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data)
        }
    }

    /// Adds to the table's cumulative statistics.
    pub(super) fn count(self, add: impl FnOnce(&mut TableCounts)) {
        let mut counts = TableCounts::default();
        add(&mut counts);
        // SAFETY: an open table, whose pending counters exist once it is associated with them.
        unsafe {
            if self.0.pgstat_info.is_null() && self.0.pgstat_enabled {
                pg_sys::pgstat_assoc_relation(self.0.raw());
            }
            if let Some(status) = (*self.0.raw::<RelationData>()).pgstat_info.as_mut() {
                counts.add_to(status);
            }
        }
    }
}
