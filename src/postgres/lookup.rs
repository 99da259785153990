//! Facts about operators and types, from the system caches.

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

pub use super::version::families;
use super::version::{self, CompareType};

fn valid(oid: Oid) -> Option<Oid> {
    (oid != Oid::INVALID).then_some(oid)
}

/// Reads the fixed part of the catalog row with these keys.
///
/// # Safety
/// `Row` is the row type of the cache's catalog, and there are as many keys as the cache has, padded with zeroes.
pub(super) unsafe fn cached_row<Row, T>(
    cache: SysCacheIdentifier::Type,
    keys: [pg_sys::Datum; 3],
    read: impl FnOnce(&Row, pg_sys::HeapTuple) -> T,
) -> Option<T> {
    // SAFETY: the tuple stays pinned until it is released here, or by the error that interrupts `read`.
    unsafe {
        let tuple = pg_sys::SearchSysCache(cache as i32, keys[0], keys[1], keys[2], 0.into());
        let header = tuple.as_ref()?.t_data;
        let value = read(&*header.byte_add((*header).t_hoff.into()).cast::<Row>(), tuple);
        pg_sys::ReleaseSysCache(tuple);
        Some(value)
    }
}

macro_rules! lookups {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $call:expr;)*) => {
        $($(#[$doc])* pub fn $name($($argument: $type),*) -> $result {
            // SAFETY: takes plain values, and raises an error for an object that does not exist.
            unsafe { $call }
        })*
    };
}

lookups! {
    operator_function(operator: Oid) -> Oid = pg_sys::get_opcode(operator);
    commutator(operator: Oid) -> Option<Oid> = valid(pg_sys::get_commutator(operator));
    can_hash(operator: Oid, input: Oid) -> bool = pg_sys::op_hashjoinable(operator, input);
    can_merge(operator: Oid, input: Oid) -> bool = pg_sys::op_mergejoinable(operator, input);
    is_strict(operator: Oid) -> bool = pg_sys::op_strict(operator);
    /// One of the `PROVOLATILE_*` letters.
    volatility(operator: Oid) -> u8 = pg_sys::op_volatile(operator) as u8;
    base_type(ty: Oid) -> Oid = pg_sys::getBaseType(ty);
    is_enum(ty: Oid) -> bool = pg_sys::type_is_enum(ty);
    array_type(element: Oid) -> Option<Oid> = valid(pg_sys::get_array_type(element));
    /// The `<` that goes with an equality of a btree family.
    ascending_for(equality: Oid) -> Oid = pg_sys::get_ordering_op_for_equality_op(equality, true);
    is_leaf_partition(table: Oid) -> bool =
        pg_sys::get_rel_relispartition(table) && pg_sys::get_rel_relkind(table) as u8 != pg_sys::RELKIND_PARTITIONED_TABLE;
    average_width(ty: Oid, typmod: i32) -> u32 = pg_sys::get_typavgwidth(ty, typmod) as u32;
    default_btree_family(ty: Oid) -> Option<Oid> =
        valid((*pg_sys::lookup_type_cache(ty, pg_sys::TYPECACHE_BTREE_OPFAMILY as i32)).btree_opf);
    default_equality(ty: Oid) -> Option<Oid> = valid((*pg_sys::lookup_type_cache(ty, pg_sys::TYPECACHE_EQ_OPR as i32)).eq_opr);
    input_types(operator: Oid) -> [Oid; 2] = {
        let mut types = [Oid::INVALID; 2];
        pg_sys::op_input_types(operator, &mut types[0], &mut types[1]);
        types
    };
    /// The equality that goes with an ordering operator, and whether the order descends.
    equality_of_ordering(operator: Oid) -> Option<(Oid, bool)> = {
        let mut descends = false;
        valid(pg_sys::get_equality_op_for_ordering_op(operator, &mut descends)).map(|equality| (equality, descends))
    };
    /// For each side of a hashable equality, the equality between two values of that side's type.
    hash_equalities(operator: Oid) -> Option<[Oid; 2]> = {
        let mut sides = [Oid::INVALID; 2];
        pg_sys::get_compatible_hash_operators(operator, &mut sides[0], &mut sides[1]).then_some(sides)
    };
}

pub fn family_member(family: Oid, types: [Oid; 2], kind: CompareType::Type) -> Option<Oid> {
    valid(version::family_member(family, types, kind))
}
