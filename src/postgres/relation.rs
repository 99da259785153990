//! What the planner reads about a table: its size, its columns and its indexes.

use pgrx::pg_sys::FormData_pg_attribute as Attribute;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::list;
use super::lookup::{cached_row, default_btree_family};
use super::node::Ptr;
use super::version;
use crate::optimizer::ir::{Attno, Index};

unsafe extern "C-unwind" {
    fn find_all_inheritors(table: Oid, lock: pg_sys::LOCKMODE, parents: *mut *mut pg_sys::List) -> *mut pg_sys::List;
}

const READ: pg_sys::LOCKMODE = pg_sys::AccessShareLock as _;
const HELD: pg_sys::LOCKMODE = pg_sys::NoLock as _;

/// A table's row of `pg_class`, which can be read without a lock.
#[derive(Clone, Copy)]
pub struct Class {
    pub is_heap: bool,
    pub is_foreign: bool,
    pub is_temporary: bool,
    pub has_index: bool,
    pub has_children: bool,
    /// As of the last VACUUM or ANALYZE, if there has been one.
    pub recorded: Option<Size>,
}

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub pages: f64,
    pub rows: f64,
}

impl Class {
    pub fn of(table: Oid) -> Option<Class> {
        // SAFETY: reads shared state.
        let is_standby = || unsafe { pg_sys::RecoveryInProgress() };
        let has_storage = |row: &pg_sys::FormData_pg_class| {
            // From 17 on, a partitioned table may name an access method for its future partitions.
            row.relkind as u8 != pg_sys::RELKIND_PARTITIONED_TABLE
                && row.relispopulated
                && (row.relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT || !is_standby())
        };
        let read = |row: &pg_sys::FormData_pg_class, _| Class {
            is_heap: row.relam == pg_sys::HEAP_TABLE_AM_OID && has_storage(row) && !version::snapshots_can_expire(),
            is_foreign: row.relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE,
            is_temporary: row.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP,
            has_index: row.relhasindex,
            has_children: row.relhassubclass,
            recorded: (row.reltuples >= 0.0)
                .then(|| Size { pages: f64::from(row.relpages.max(0)), rows: f64::from(row.reltuples) }),
        };
        // SAFETY: the cache is pg_class's, by OID.
        unsafe { cached_row(SysCacheIdentifier::RELOID, [table.into(), 0.into(), 0.into()], read) }
    }

    /// Unwinds with [`Dropped`] if it is gone.
    pub fn of_partition(table: Oid) -> Class {
        Class::of(table).unwrap_or_else(|| std::panic::resume_unwind(Box::new(Dropped)))
    }
}

/// Nothing for a whole row.
pub fn column_name(table: Oid, attno: Attno) -> Option<String> {
    // SAFETY: a catalog lookup, which gives a terminated string or null.
    unsafe {
        let name = pg_sys::get_attname(table, attno, true);
        (!name.is_null()).then(|| std::ffi::CStr::from_ptr(name).to_string_lossy().into_owned())
    }
}

/// What planning unwinds with if a partition is gone. The lock on its parent does not hold up a concurrent detach
/// that had already begun.
pub struct Dropped;

/// A point among the changes to the catalog that this process has learned of.
#[derive(Clone, Copy, PartialEq)]
pub struct CatalogMoment(u64);

impl CatalogMoment {
    pub fn now() -> Self {
        // SAFETY: reads a global of this one thread.
        Self(unsafe { pg_sys::SharedInvalidMessageCounter })
    }
}

/// Locks a table for reading until the transaction ends. `seen` is when it is known to have existed.
pub fn lock(table: Oid, seen: Option<CatalogMoment>) {
    // SAFETY: takes any OID.
    unsafe { pg_sys::LockRelationOid(table, READ) };
    if seen != Some(CatalogMoment::now()) {
        Class::of_partition(table);
    }
}

/// Locks a table unless that means waiting.
pub fn try_lock(table: Oid) -> bool {
    // SAFETY: takes any OID.
    let is_locked = unsafe { pg_sys::ConditionalLockRelationOid(table, READ) };
    is_locked && Class::of(table).is_some()
}

/// An open table. If an error interrupts its use, the transaction's abort closes it.
#[derive(Clone, Copy)]
pub struct Relation<'a>(&'a pg_sys::RelationData);

/// Opens a table that is locked.
pub fn with_relation<T>(table: Oid, read: impl FnOnce(Relation) -> T) -> T {
    // SAFETY: the relation stays open while `read` has it.
    unsafe {
        let relation = pg_sys::relation_open(table, HELD);
        let value = read(Relation(&*relation));
        pg_sys::relation_close(relation, HELD);
        value
    }
}

/// An index, and whether it makes its columns a key.
pub struct IndexFacts {
    pub index: Index,
    pub is_key: bool,
    /// See [`is_too_new`].
    pub is_too_new: bool,
}

/// An index that was built over broken update chains may lack rows that this transaction's snapshots see.
///
/// # Safety
/// The index is open.
pub(super) unsafe fn is_too_new(index: pg_sys::Relation) -> bool {
    // SAFETY: an open index keeps a copy of its row of pg_index.
    unsafe {
        let made_by = || pg_sys::htup::HeapTupleHeaderGetXmin((*(*index).rd_indextuple).t_data);
        (*(*index).rd_index).indcheckxmin && !pg_sys::TransactionIdPrecedes(made_by(), pg_sys::TransactionXmin)
    }
}

impl<'a> Relation<'a> {
    pub(super) fn raw(self) -> pg_sys::Relation {
        std::ptr::from_ref(self.0).cast_mut()
    }

    /// By the length of its file.
    pub fn size(self) -> Size {
        let (mut pages, mut rows, mut visible) = (0, 0.0, 0.0);
        // SAFETY: an open relation; widths are optional.
        unsafe { pg_sys::estimate_rel_size(self.raw(), std::ptr::null_mut(), &mut pages, &mut rows, &mut visible) };
        Size { pages: f64::from(pages), rows: rows.max(0.0) }
    }

    /// Dropped ones included. An invalidation may replace them, so they must not be held across a catalog lookup.
    fn attributes(self) -> &'a [Attribute] {
        // SAFETY: an open relation has a descriptor.
        unsafe { version::attributes(self.0.rd_att) }
    }

    /// The columns that a valid constraint keeps from being NULL.
    pub fn not_null(self) -> Vec<Attno> {
        // SAFETY: an open relation has a descriptor, and nothing here reads the catalog.
        let columns = unsafe { version::storage(self.0.rd_att) };
        columns.iter().zip(1..).filter(|(column, _)| version::is_never_null(column)).map(|(_, attno)| attno).collect()
    }

    /// The column of `other` with the same name as this table's column `attno`. System columns keep their numbers.
    pub fn counterpart(self, attno: Attno, other: Relation) -> Attno {
        let Some(wanted) = usize::try_from(attno - 1).ok().map(|at| &self.attributes()[at]) else { return attno };
        let is_same = |attribute: &&Attribute| attribute.attname.data == wanted.attname.data;
        other.attributes().iter().find(is_same).map_or(attno, |attribute| attribute.attnum)
    }

    /// What a virtual generated column stands for, over `Var`s of range table entry 1.
    pub fn generation(self, attno: Attno) -> Option<Ptr> {
        let attribute = *self.attributes().get(usize::try_from(attno - 1).ok()?)?;
        // SAFETY: an open relation, and a column of it.
        unsafe { version::generation(self.raw(), &attribute) }
    }

    /// The `parallel_workers` storage parameter of a heap table.
    pub fn workers(self) -> Option<u32> {
        // SAFETY: the options of a heap table are `StdRdOptions`.
        let options = unsafe { self.0.rd_options.cast::<pg_sys::StdRdOptions>().as_ref() };
        u32::try_from(options?.parallel_workers).ok()
    }

    /// The first column of each index, without opening any.
    pub fn leading_columns(self) -> Vec<Attno> {
        // SAFETY: the cache is pg_index's, whose rows have at least one key.
        self.index_oids()
            .filter_map(|index| unsafe {
                cached_row(
                    SysCacheIdentifier::INDEXRELID,
                    [index.into(), 0.into(), 0.into()],
                    |row: &pg_sys::FormData_pg_index, _| *row.indkey.values.as_ptr(),
                )
            })
            .collect()
    }

    fn index_oids(self) -> impl Iterator<Item = Oid> {
        // SAFETY: an open relation; the list is a private copy.
        unsafe { list::oids(pg_sys::RelationGetIndexList(self.raw())) }
    }

    pub fn indexes(self) -> Vec<IndexFacts> {
        let describe = |oid: Oid| {
            lock(oid, None);
            with_relation(oid, |index| index.describe_index(self))
        };
        self.index_oids().filter_map(describe).collect()
    }

    fn describe_index(self, table: Relation) -> Option<IndexFacts> {
        // SAFETY: an open index has its pg_index row, and a family and a collation for each key.
        let (row, keys, families, collations, is_btree, expressions) = unsafe {
            let row = &*self.0.rd_index;
            let count = row.indnkeyatts as usize;
            let parts =
                [pg_sys::RelationGetIndexExpressions(self.raw()), pg_sys::RelationGetIndexPredicate(self.raw())];
            let (families, collations) = (
                std::slice::from_raw_parts(self.0.rd_opfamily, count),
                std::slice::from_raw_parts(self.0.rd_indcollation, count),
            );
            (
                row,
                row.indkey.values.as_slice(count),
                families,
                collations,
                (*self.0.rd_rel).relam == pg_sys::BTREE_AM_OID,
                parts.map(|part| Ptr::new(part)),
            )
        };
        let is_native = |at: usize| {
            let attribute = &table.attributes()[keys[at] as usize - 1];
            collations[at] == attribute.attcollation && default_btree_family(attribute.atttypid) == Some(families[at])
        };
        let plain = is_btree && expressions.iter().all(Option::is_none) && (0..keys.len()).all(is_native);
        let mut columns: Vec<Attno> = keys.iter().copied().filter(|attno| *attno != 0).collect();
        expressions.iter().flatten().for_each(|part| part.node().visit_vars(&mut |var| columns.push(var.varattno)));
        // SAFETY: the index is open.
        let is_too_new = unsafe { is_too_new(self.raw()) };
        row.indisvalid.then_some(IndexFacts {
            index: Index { columns, plain },
            is_key: plain && row.indisunique && row.indimmediate && !is_too_new,
            is_too_new,
        })
    }
}

/// Whether all tables that inherit from a locked table are permanent heaps. Locks them.
pub fn has_only_plain_heirs(table: Oid) -> bool {
    // SAFETY: returns a list of OIDs; the counts of parents are optional.
    let mut family =
        unsafe { list::oids(pg_guard_ffi_boundary(|| find_all_inheritors(table, READ, std::ptr::null_mut()))) };
    family.all(|heir| Class::of(heir).is_some_and(|class| class.is_heap && !class.is_temporary))
}
