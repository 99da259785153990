//! Which tables Citus and TimescaleDB plan themselves. To any other planner, those are empty shells.

use std::ffi::CStr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, Oid};

/// The extension must be installed.
pub fn is_planned_by_citus(table: Oid) -> bool {
    // Its planner also hides its shards from queries on pg_class.
    let key = Key { column: c"logicalrelid", ty: pg_sys::REGCLASSOID, equality: pg_sys::F_OIDEQ, value: table.into() };
    table == pg_sys::RelationRelationId || may_list(c"pg_catalog", c"pg_dist_partition", &[key])
}

/// The extension must be installed.
pub fn is_planned_by_timescaledb(table: Oid) -> bool {
    unsafe extern "C-unwind" {
        fn has_superclass(table: Oid) -> bool;
    }
    // SAFETY: catalog lookups on a locked table, which has a name and a schema.
    let (schema, name, may_be_chunk) = unsafe {
        let schema = CStr::from_ptr(pg_sys::get_namespace_name(pg_sys::get_rel_namespace(table)));
        let inherits = !pg_sys::get_rel_relispartition(table) && pg_guard_ffi_boundary(|| has_superclass(table));
        (schema, CStr::from_ptr(pg_sys::get_rel_name(table)), inherits)
    };
    let key = |column, name: &CStr| Key {
        column,
        ty: pg_sys::NAMEOID,
        equality: pg_sys::F_NAMEEQ,
        value: name.as_ptr().into(),
    };
    may_be_chunk
        || schema.to_bytes().starts_with(b"_timescaledb")
        || may_list(c"_timescaledb_catalog", c"hypertable", &[key(c"schema_name", schema), key(c"table_name", name)])
}

struct Key {
    column: &'static CStr,
    ty: Oid,
    equality: u32,
    value: Datum,
}

/// Whether an extension's catalog has a row with these values, or is not laid out as expected.
fn may_list(schema: &CStr, name: &CStr, keys: &[Key]) -> bool {
    let lock = pg_sys::AccessShareLock as i32;
    // SAFETY: the scan runs only on a plain table whose columns have the types of the keys.
    unsafe {
        let catalog = pg_sys::get_relname_relid(name.as_ptr(), pg_sys::LookupNamespaceNoError(schema.as_ptr()));
        let scan_key = |key: &Key| {
            let column = pg_sys::get_attnum(catalog, key.column.as_ptr());
            (pg_sys::get_atttype(catalog, column) == key.ty).then(|| {
                let (mut made, equal) = (pg_sys::ScanKeyData::default(), pg_sys::BTEqualStrategyNumber as u16);
                pg_sys::ScanKeyInit(&mut made, column, equal, key.equality.into(), key.value);
                made
            })
        };
        let is_table = pg_sys::get_rel_relkind(catalog) as u8 == pg_sys::RELKIND_RELATION;
        let Some(mut keys) = keys.iter().map(scan_key).collect::<Option<Vec<_>>>().filter(|_| is_table) else {
            return true;
        };
        let (table, count) = (pg_sys::table_open(catalog, lock), keys.len() as i32);
        let scan =
            pg_sys::systable_beginscan(table, Oid::INVALID, false, std::ptr::null_mut(), count, keys.as_mut_ptr());
        let is_listed = !pg_sys::systable_getnext(scan).is_null();
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(table, lock);
        is_listed
    }
}
