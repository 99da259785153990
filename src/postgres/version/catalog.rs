//! Columns, operator families, partitioning, privileges and caches.

use pgrx::pg_sys::{self, AclResult, FormData_pg_attribute, Oid, Relation, SysCacheIdentifier, TupleDescData};

use crate::postgres::expr::made;
use crate::postgres::list;
use crate::postgres::node::Ptr;

/// A cache that is told when an extension comes or goes. Before 18 extensions have none in every minor release, but
/// this one has a schema, and so have those that it must notice.
pub const EXTENSION_CACHE: SysCacheIdentifier::Type = cfg_select! {
    feature = "pg18" => SysCacheIdentifier::EXTENSIONNAME,
    _ => SysCacheIdentifier::NAMESPACEOID,
};

/// How a column is stored: `attlen`, `attbyval`, `atthasmissing`, and [`alignment`].
pub type Storage = cfg_select! {
    feature = "pg18" => pg_sys::CompactAttribute,
    _ => FormData_pg_attribute,
};

/// # Safety
/// The descriptor outlives the result.
#[inline]
pub unsafe fn storage<'a>(descriptor: *const TupleDescData) -> &'a [Storage] {
    // SAFETY: a descriptor ends with one for each column.
    unsafe {
        let first = cfg_select! {
            feature = "pg18" => &raw const (*descriptor).compact_attrs,
            _ => &raw const (*descriptor).attrs,
        };
        std::slice::from_raw_parts(first.cast(), (*descriptor).natts as usize)
    }
}

/// Dropped columns included.
///
/// # Safety
/// The descriptor outlives the result.
#[inline]
pub unsafe fn attributes<'a>(descriptor: *const TupleDescData) -> &'a [FormData_pg_attribute] {
    // SAFETY: in 18, the full attributes follow the compact ones.
    unsafe {
        let storage = storage(descriptor);
        cfg_select! {
            feature = "pg18" => std::slice::from_raw_parts(storage.as_ptr_range().end.cast(), storage.len()),
            _ => storage,
        }
    }
}

/// In bytes.
#[inline(always)]
pub fn alignment(column: &Storage) -> usize {
    cfg_select! {
        feature = "pg18" => column.attalignby.into(),
        _ => match column.attalign as u8 {
            b'c' => 1,
            b's' => pg_sys::ALIGNOF_SHORT as usize,
            b'i' => pg_sys::ALIGNOF_INT as usize,
            _ => pg_sys::ALIGNOF_DOUBLE as usize,
        },
    }
}

/// From 18 on, a NOT NULL constraint may be NOT VALID.
pub fn is_never_null(column: &Storage) -> bool {
    cfg_select! {
        feature = "pg18" => column.attnullability as u8 == pg_sys::ATTNULLABLE_VALID,
        _ => column.attnotnull,
    }
}

/// What a virtual generated column stands for, over `Var`s of range table entry 1.
///
/// # Safety
/// The table is open, and the column is its own.
pub unsafe fn generation(table: Relation, column: &FormData_pg_attribute) -> Option<Ptr> {
    cfg_select! {
        // SAFETY: passed on to the caller.
        feature = "pg18" => (column.attgenerated as u8 == pg_sys::ATTRIBUTE_GENERATED_VIRTUAL)
            .then(|| unsafe { made(pg_sys::build_generation_expression(table, column.attnum.into())) }),
        _ => None,
    }
}

/// For each column of `to`, its number in `from`. Null if they all agree.
///
/// # Safety
/// Both descriptors are valid, and have the same columns.
pub unsafe fn column_map(from: pg_sys::TupleDesc, to: pg_sys::TupleDesc) -> *mut pg_sys::AttrMap {
    // SAFETY: passed on to the caller.
    unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::build_attrmap_by_name_if_req(from, to),
            _ => pg_sys::build_attrmap_by_name_if_req(from, to, false),
        }
    }
}

cfg_select! {
    feature = "pg15" => {
        /// One byte wide, in structs too.
        #[allow(non_snake_case)]
        pub mod PartitionStrategy {
            pub use pgrx::pg_sys::{PARTITION_STRATEGY_HASH, PARTITION_STRATEGY_LIST, PARTITION_STRATEGY_RANGE};
            pub type Type = u8;
        }
    }
    _ => { pub use pg_sys::PartitionStrategy; }
}

cfg_select! {
    feature = "pg18" => { pub use pg_sys::CompareType; }
    _ => {
        /// Only btree families are ordered, so their strategy numbers say what an operator means.
        #[allow(non_snake_case)]
        pub mod CompareType {
            pub use pgrx::pg_sys::{
                BTEqualStrategyNumber as COMPARE_EQ, BTGreaterEqualStrategyNumber as COMPARE_GE,
                BTGreaterStrategyNumber as COMPARE_GT, BTLessEqualStrategyNumber as COMPARE_LE,
                BTLessStrategyNumber as COMPARE_LT,
            };
            pub type Type = u32;
        }
    }
}

/// Invalid if the ordered family has no such operator.
pub fn family_member(family: Oid, [left, right]: [Oid; 2], kind: CompareType::Type) -> Oid {
    // SAFETY: takes plain values.
    unsafe {
        cfg_select! {
            feature = "pg18" => pg_sys::get_opfamily_member_for_cmptype(family, left, right, kind),
            _ => pg_sys::get_opfamily_member(family, left, right, kind as i16),
        }
    }
}

/// The ordered operator families that an operator belongs to, with its meaning in each.
pub fn families(operator: Oid) -> Vec<(Oid, CompareType::Type)> {
    // SAFETY: takes a plain value, and returns a list of these structs.
    unsafe {
        cfg_select! {
            feature = "pg18" => {
                list::pointers::<pg_sys::OpIndexInterpretation>(pg_sys::get_op_index_interpretation(operator))
                    .map(|meaning| ((*meaning).opfamily_id, (*meaning).cmptype))
                    .collect()
            }
            _ => {
                list::pointers::<pg_sys::OpBtreeInterpretation>(pg_sys::get_op_btree_interpretation(operator))
                    .map(|meaning| ((*meaning).opfamily_id, (*meaning).strategy as u32))
                    .collect()
            }
        }
    }
}

pub fn may_execute(function: Oid, role: Oid) -> bool {
    // SAFETY: takes plain values.
    let verdict = unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::pg_proc_aclcheck(function, role, pg_sys::ACL_EXECUTE),
            _ => pg_sys::object_aclcheck(pg_sys::ProcedureRelationId, function, role, pg_sys::ACL_EXECUTE.into()),
        }
    };
    verdict == AclResult::ACLCHECK_OK
}

/// Whether `serialize` works for this call. From 16 on, `array_agg` sends its elements with their type's functions.
pub fn can_serialize(call: Ptr<pg_sys::Aggref>, serialize: Oid) -> bool {
    cfg_select! {
        feature = "pg15" => true,
        _ => {
            unsafe extern "C-unwind" {
                fn agg_args_support_sendreceive(call: *mut pg_sys::Aggref) -> bool;
            }
            // SAFETY: a valid node.
            serialize.to_u32() != pg_sys::F_ARRAY_AGG_SERIALIZE
                || unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| agg_args_support_sendreceive(call.raw())) }
        }
    }
}

/// A number that changes with each top-level transaction of this process.
#[inline]
pub fn local_transaction() -> pg_sys::LocalTransactionId {
    // SAFETY: a process that runs statements has its entry, and alone writes this field.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => (*pg_sys::MyProc).lxid,
            _ => (*pg_sys::MyProc).vxid.lxid,
        }
    }
}
