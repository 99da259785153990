//! Aggregate functions as the catalog defines them.

mod transition;

use std::ffi::{CStr, CString};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Aggref, Datum, ObjectType, Oid, SysCacheIdentifier};

pub use self::transition::{Transition, TransitionStates};
use super::fmgr::{current_role, require_execute};
use super::node::Ptr;
use super::version;

unsafe extern "C-unwind" {
    fn resolve_aggregate_transtype(function: Oid, declared: Oid, inputs: *mut Oid, count: i32) -> Oid;
}

/// Column numbers of `pg_aggregate`, which pgrx does not bind.
mod column {
    pub const TRANSITION: i16 = 4;
    pub const FINAL: i16 = 5;
    pub const COMBINE: i16 = 6;
    pub const SERIALIZE: i16 = 7;
    pub const DESERIALIZE: i16 = 8;
    pub const FINAL_EXTRA: i16 = 12;
    pub const SORT_OPERATOR: i16 = 16;
    pub const STATE_TYPE: i16 = 17;
    pub const INITIAL_VALUE: i16 = 21;
}

pub struct Definition {
    call: Ptr<Aggref>,
    transition: Oid,
    finalize: Option<Oid>,
    /// The final function takes a NULL for each argument of the aggregate.
    final_extra: bool,
    combine: Option<Oid>,
    /// The functions that turn an `internal` state into a `bytea` and back.
    serialization: Option<(Oid, Oid)>,
    initial_value: Option<CString>,
}

/// Gives `read` the columns of the catalog row that `oid` names.
fn with_row<T>(cache: SysCacheIdentifier::Type, oid: Oid, read: impl FnOnce(&dyn Fn(i16) -> Option<Datum>) -> T) -> T {
    // SAFETY: the row is checked, and stays pinned while it is read.
    unsafe {
        let row = pg_sys::SearchSysCache1(cache as i32, oid.into());
        assert!(!row.is_null(), "cache lookup failed for aggregate {}", oid.to_u32());
        let result = read(&|column| {
            let mut is_null = false;
            let value = pg_sys::SysCacheGetAttr(cache as i32, row, column, &mut is_null);
            (!is_null).then_some(value)
        });
        pg_sys::ReleaseSysCache(row);
        result
    }
}

fn valid_oid(value: Option<Datum>) -> Option<Oid> {
    value.map(|value| Oid::from(value.value() as u32)).filter(|&oid| oid != Oid::INVALID)
}

/// Fills in the type of the call's state, which the parser leaves open.
pub fn resolve_state_type(mut call: Ptr<Aggref>) {
    let declared = with_row(SysCacheIdentifier::AGGFNOID, call.aggfnoid, |value| valid_oid(value(column::STATE_TYPE)));
    let (function, declared) = (call.aggfnoid, declared.expect("an aggregate has a state type"));
    // SAFETY: the array holds the call's own argument types.
    call.aggtranstype = unsafe {
        let mut inputs: Vec<Oid> = super::list::oids(call.aggargtypes).collect();
        let (inputs, count) = (inputs.as_mut_ptr(), inputs.len() as i32);
        pg_guard_ffi_boundary(|| resolve_aggregate_transtype(function, declared, inputs, count))
    };
}

/// For an aggregate like min or max, the ordering operator that puts its answer first.
pub fn sort_operator(aggregate: Oid) -> Option<Oid> {
    with_row(SysCacheIdentifier::AGGFNOID, aggregate, |value| valid_oid(value(column::SORT_OPERATOR)))
}

impl Definition {
    pub fn of(call: Ptr<Aggref>) -> Self {
        with_row(SysCacheIdentifier::AGGFNOID, call.aggfnoid, |value| Self {
            call,
            transition: valid_oid(value(column::TRANSITION)).expect("an aggregate has a transition function"),
            finalize: valid_oid(value(column::FINAL)),
            final_extra: value(column::FINAL_EXTRA).is_some_and(|flag| flag.value() != 0),
            combine: valid_oid(value(column::COMBINE)),
            serialization: valid_oid(value(column::SERIALIZE)).zip(valid_oid(value(column::DESERIALIZE))),
            // SAFETY: the column is a `text`.
            initial_value: value(column::INITIAL_VALUE)
                .map(|text| unsafe { CStr::from_ptr(pg_sys::text_to_cstring(text.cast_mut_ptr())) }.to_owned()),
        })
    }

    /// Whether states made in different processes can be brought together.
    pub fn is_combinable(&self) -> bool {
        let travels = match self.serialization {
            _ if self.call.aggtranstype != pg_sys::INTERNALOID => true,
            None => false,
            Some((serialize, _)) => version::can_serialize(self.call, serialize),
        };
        self.combine.is_some() && travels
    }

    /// The user must be allowed to run the aggregate, and its owner the functions that it is made of.
    pub fn check_permissions(&self, combining: bool) {
        let aggregate = self.call.aggfnoid;
        require_execute(aggregate, current_role(), ObjectType::OBJECT_AGGREGATE);
        let owner_column = pg_sys::Anum_pg_proc_proowner as i16;
        let owner = with_row(SysCacheIdentifier::PROCOID, aggregate, |value| valid_oid(value(owner_column)));
        let (serialize, deserialize) = self.serialization.unzip();
        let partial = [self.combine, serialize, deserialize].map(|function| function.filter(|_| combining));
        for function in [self.finalize, Some(self.transition)].into_iter().chain(partial).flatten() {
            require_execute(function, owner.expect("a function has an owner"), ObjectType::OBJECT_FUNCTION);
        }
    }
}
