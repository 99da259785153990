//! `real` and `double precision`.

use super::loops::{map, try_zip};
use super::{Arithmetic, Call, Comparison, Sign};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Single,
    Double,
}

impl Precision {
    #[inline(always)]
    pub fn read(self, lane: i64) -> f64 {
        match self {
            Self::Single => f32::from_bits(lane as u32).into(),
            Self::Double => f64::from_bits(lane as u64),
        }
    }

    #[inline(always)]
    pub fn write(self, value: f64) -> i64 {
        match self {
            Self::Single => single_lane(value as f32),
            Self::Double => value.to_bits() as i64,
        }
    }
}

#[inline(always)]
fn single_lane(value: f32) -> i64 {
    (value.to_bits() as i32).into()
}

/// An integer that orders as PostgreSQL orders floats: the zeroes are equal, and all NaNs are equal and greatest.
#[inline(always)]
pub fn ordered_bits(value: f64) -> i64 {
    let magnitude = value.abs().to_bits() as i64;
    match () {
        () if value.is_nan() => i64::MAX,
        () if value < 0.0 => -magnitude,
        () => magnitude,
    }
}

pub fn compare(comparison: Comparison, left: Precision, right: Precision, call: &Call) -> Vec<i64> {
    let ordered = |precision: Precision, lanes| map(lanes, |lane| ordered_bits(precision.read(lane)));
    comparison.over(&ordered(left, call.lanes(0)), &ordered(right, call.lanes(1)))
}

pub fn arithmetic(operation: Arithmetic, left: Precision, right: Precision, call: &Call) -> Option<Vec<i64>> {
    // A double has more than twice the digits of a single, so rounding through it gives the single's own result.
    let result = if left == right { left } else { Precision::Double };
    try_zip(call.lanes(0), call.lanes(1), call.nulls, |a, b| {
        let (a, b) = (left.read(a), right.read(b));
        let (value, may_be_zero) = match operation {
            Arithmetic::Add => (a + b, true),
            Arithmetic::Subtract => (a - b, true),
            Arithmetic::Multiply => (a * b, (a == 0.0) | (b == 0.0)),
            Arithmetic::Divide => (a / b, a == 0.0),
        };
        let lane = result.write(value);
        let value = result.read(lane);
        (lane, !value.is_finite() | ((value == 0.0) & !may_be_zero))
    })
}

pub fn sign(sign: Sign, precision: Precision, lanes: &[i64]) -> Vec<i64> {
    let sign_bits = precision.write(-0.0);
    map(lanes, |lane| if sign == Sign::Negate { lane ^ sign_bits } else { lane & !sign_bits })
}

pub fn widen(lanes: &[i64]) -> Vec<i64> {
    map(lanes, |lane| Precision::Double.write(Precision::Single.read(lane)))
}

pub fn from_integers(lanes: &[i64], precision: Precision) -> Vec<i64> {
    match precision {
        Precision::Single => map(lanes, |lane| single_lane(lane as f32)),
        Precision::Double => map(lanes, |lane| precision.write(lane as f64)),
    }
}
