//! How an operator relates to a partition key, and the function that places its operand among the bounds.

use std::cmp::Ordering;

use pgrx::pg_sys::{self, Datum, FmgrInfo, Oid};

use super::catalog::{COMPARISON_PROCEDURE, SEEDED_HASH_PROCEDURE};
use super::tree::Key;
use crate::postgres::lookup;
use crate::postgres::node::Ptr;

/// How a key stands to a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relation {
    Less,
    AtMost,
    Equal,
    AtLeast,
    Greater,
    Unequal,
}

/// An operator as a member of an operator family.
pub(super) struct Member {
    pub relation: Relation,
    pub family: Oid,
    pub left_type: Oid,
    pub right_type: Oid,
}

impl Member {
    /// The operator as a member of the key's own family.
    pub fn of_key(operator: Oid, key: &Key) -> Option<Self> {
        let member = Self::find(operator, key.family)?;
        match (key.hashed, member.relation) {
            (false, _) => Some(member),
            // A hash family numbers its only strategy as a btree family does "less".
            (true, Relation::Less) => Some(Self { relation: Relation::Equal, ..member }),
            (true, _) => None,
        }
    }

    /// The operator as a member of the btree family that orders a type by default.
    pub fn of_type(operator: Oid, type_oid: Oid) -> Option<Self> {
        Self::find(operator, lookup::default_btree_family(type_oid)?)
    }

    fn find(operator: Oid, family: Oid) -> Option<Self> {
        use Relation::*;
        // SAFETY: catalog lookups, of which the last is made only for a member.
        let listed = |operator| unsafe {
            pg_sys::op_in_opfamily(operator, family).then(|| {
                let (mut strategy, mut left_type, mut right_type) = (0, Oid::INVALID, Oid::INVALID);
                pg_sys::get_op_opfamily_properties(
                    operator,
                    family,
                    false,
                    &mut strategy,
                    &mut left_type,
                    &mut right_type,
                );
                let relation = [Less, AtMost, Equal, AtLeast, Greater][strategy as usize - 1];
                Self { relation, family, left_type, right_type }
            })
        };
        listed(operator).or_else(|| {
            // SAFETY: a catalog lookup.
            let negator = listed(unsafe { pg_sys::get_negator(operator) })?;
            (negator.relation == Equal).then_some(Self { relation: Unequal, ..negator })
        })
    }

    fn procedure(&self, left_type: Oid, number: i16) -> Option<Oid> {
        // SAFETY: a catalog lookup.
        let procedure = unsafe { pg_sys::get_opfamily_proc(self.family, left_type, self.right_type, number) };
        (procedure != Oid::INVALID).then_some(procedure)
    }
}

/// The size of a type whose values are ordered as signed integers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Width {
    Two,
    Four,
    Eight,
}

impl Width {
    fn read(self, datum: Datum) -> i64 {
        match self {
            Self::Two => datum.value() as i16 as i64,
            Self::Four => datum.value() as i32 as i64,
            Self::Eight => datum.value() as i64,
        }
    }

    /// The widths of what a comparison function takes, if it compares them as integers.
    pub fn of_comparison(function: Oid) -> Option<(Self, Self)> {
        use Width::*;
        Some(match function.to_u32() {
            pg_sys::F_BTINT2CMP => (Two, Two),
            pg_sys::F_BTINT24CMP => (Two, Four),
            pg_sys::F_BTINT28CMP => (Two, Eight),
            pg_sys::F_BTINT42CMP => (Four, Two),
            pg_sys::F_BTINT4CMP | pg_sys::F_DATE_CMP => (Four, Four),
            pg_sys::F_BTINT48CMP => (Four, Eight),
            pg_sys::F_BTINT82CMP => (Eight, Two),
            pg_sys::F_BTINT84CMP => (Eight, Four),
            pg_sys::F_BTINT8CMP | pg_sys::F_TIMESTAMP_CMP | pg_sys::F_TIMESTAMPTZ_CMP => (Eight, Eight),
            _ => return None,
        })
    }
}

/// Compares a bound with a value, or for a hash key, hashes the value.
#[derive(Clone, Copy)]
pub(super) enum Support {
    Integers(Width, Width),
    Function {
        function: Ptr<FmgrInfo>,
        collation: Oid,
        /// Applied to the bound first. It keeps distinct values distinct and in order, and cannot fail.
        cast: Option<Ptr<FmgrInfo>>,
    },
}

fn prepare(function: Oid) -> Ptr<FmgrInfo> {
    // SAFETY: `fmgr_info` fills the struct, which lives in the current memory context.
    unsafe {
        let info = pg_sys::palloc0(size_of::<FmgrInfo>()).cast();
        pg_sys::fmgr_info(function, info);
        Ptr::new(info).expect("palloc never returns null")
    }
}

impl Support {
    /// For an operator of the key's own family.
    pub fn new(key: &Key, member: &Member) -> Option<Self> {
        let function = match key.hashed {
            _ if member.right_type == key.input_type => key.support,
            true => member.procedure(member.right_type, SEEDED_HASH_PROCEDURE)?,
            false => member.procedure(key.input_type, COMPARISON_PROCEDURE)?,
        };
        Some(match Width::of_comparison(function) {
            Some((bound, value)) => Self::Integers(bound, value),
            None => Self::Function { function: prepare(function), collation: key.collation, cast: None },
        })
    }

    /// For an operator that compares the key after a cast that keeps its order.
    pub fn after_cast(cast: Oid, member: &Member) -> Option<Self> {
        let function = prepare(member.procedure(member.left_type, COMPARISON_PROCEDURE)?);
        Some(Self::Function { function, collation: Oid::INVALID, cast: Some(prepare(cast)) })
    }

    #[inline]
    pub fn compare(self, bound: Datum, value: Datum) -> Ordering {
        match self {
            Self::Integers(left, right) => left.read(bound).cmp(&right.read(value)),
            // SAFETY: the functions were looked up for the types of the bound and the value, neither of which is null.
            Self::Function { function, collation, cast } => unsafe {
                let bound = cast.map_or(bound, |cast| pg_sys::FunctionCall1Coll(cast.raw(), Oid::INVALID, bound));
                (pg_sys::FunctionCall2Coll(function.raw(), collation, bound, value).value() as i32).cmp(&0)
            },
        }
    }

    pub fn hash(self, value: Datum) -> u64 {
        /// Fixed for good, since it decides where rows are stored.
        const SEED: u64 = 0x7A5B_2236_7996_DCFD;
        let Self::Function { function, collation, .. } = self else { unreachable!("a hash key has a hash function") };
        // SAFETY: the function was looked up for the type of the value, which is not null.
        unsafe { pg_sys::FunctionCall2Coll(function.raw(), collation, value, Datum::from(SEED)).value() as u64 }
    }
}
