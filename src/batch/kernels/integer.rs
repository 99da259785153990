//! `smallint`, `integer` and `bigint`. Lanes are sign-extended, so only the result's width matters.

use super::loops::{try_map, try_zip};
use super::{Arithmetic, Call, Sign};

/// The number of bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Small = 16,
    Regular = 32,
    Big = 64,
}

impl Width {
    /// Passes on the result of a 64-bit operation, which has failed too if it does not fit.
    #[inline(always)]
    fn check(self, (value, failed): (i64, bool)) -> (i64, bool) {
        let greatest = i64::MAX >> (64 - self as u32);
        (value, failed | (value > greatest) | (value < !greatest))
    }
}

pub fn arithmetic(operation: Arithmetic, width: Width, call: &Call) -> Option<Vec<i64>> {
    let (left, right, nulls) = (call.lanes(0), call.lanes(1), call.nulls);
    match operation {
        Arithmetic::Add => try_zip(left, right, nulls, |a, b| width.check(add(a, b))),
        Arithmetic::Subtract => try_zip(left, right, nulls, |a, b| width.check(subtract(a, b))),
        Arithmetic::Multiply => try_zip(left, right, nulls, |a, b| width.check(a.overflowing_mul(b))),
        Arithmetic::Divide => try_zip(left, right, nulls, |a, b| width.check(flagged(a.checked_div(b)))),
    }
}

/// As `overflowing_add`, which does not vectorize.
#[inline(always)]
pub fn add(a: i64, b: i64) -> (i64, bool) {
    let sum = a.wrapping_add(b);
    (sum, (a ^ sum) & (b ^ sum) < 0)
}

#[inline(always)]
pub fn subtract(a: i64, b: i64) -> (i64, bool) {
    let difference = a.wrapping_sub(b);
    (difference, (a ^ b) & (a ^ difference) < 0)
}

#[inline(always)]
pub fn flagged<T: Default>(result: Option<T>) -> (T, bool) {
    result.map_or((T::default(), true), |value| (value, false))
}

pub fn remainder(call: &Call) -> Option<Vec<i64>> {
    try_zip(call.lanes(0), call.lanes(1), call.nulls, |a, b| flagged(a.checked_rem(b)))
}

pub fn sign(sign: Sign, width: Width, call: &Call) -> Option<Vec<i64>> {
    let negate = |value: i64| sign == Sign::Negate || value < 0;
    try_map(call.lanes(0), call.nulls, |a| if negate(a) { width.check(subtract(0, a)) } else { (a, false) })
}

pub fn narrow(lanes: &[i64], width: Width, nulls: Option<&[bool]>) -> Option<Vec<i64>> {
    try_map(lanes, nulls, |value| width.check((value, false)))
}
