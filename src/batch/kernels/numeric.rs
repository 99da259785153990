//! NUMERIC, in 64 bits where that is enough and in 128 otherwise.

use super::integer::{self, flagged};
use super::loops::{map, try_map, try_rows, try_zip, vectorized, zip};
use super::{Arithmetic, Call, Comparison, Precision, Sign, Width};
use crate::batch::decimal::{Decimal, MAX_SCALE, POWERS, magnitude_bound, narrowest, unpack, values_of};
use crate::batch::{Scale, Shared, Values};

/// An argument as scaled integers, and its scale.
fn operand(call: &Call, argument: usize) -> Option<(Values, Scale)> {
    let values = unpack(&call.arguments[argument]).values;
    let scale = values.scale()?.clone();
    Some((values, scale))
}

pub fn from_integers(call: &Call) -> Option<Values> {
    let Values::Datums(lanes) = &call.arguments[0].values else { return None };
    Some(Values::Decimals(lanes.clone(), Scale::uniform(0)))
}

pub fn compare(comparison: Comparison, call: &Call) -> Option<Vec<i64>> {
    let ((left, left_scale), (right, right_scale)) = (operand(call, 0)?, operand(call, 1)?);
    let digits = left_scale.digits.max(right_scale.digits);
    Some(match left.narrow_at(digits).zip(right.narrow_at(digits)) {
        Some((left, right)) => comparison.over(&left, &right),
        None => comparison.over(&left.wide_at(digits)?, &right.wide_at(digits)?),
    })
}

pub fn arithmetic(operation: Arithmetic, call: &Call) -> Option<Values> {
    match operation {
        Arithmetic::Add => additive(call, integer::add, i128::overflowing_add),
        Arithmetic::Subtract => additive(call, integer::subtract, i128::overflowing_sub),
        Arithmetic::Multiply => multiply(call),
        Arithmetic::Divide => {
            let (left, right) = (&call.arguments[0], &call.arguments[1]);
            let divide = |row| Decimal::at(left, row)?.divide(Decimal::at(right, row)?);
            values_of(&try_rows(left.len(), call.nulls, divide)?, call.nulls)
        }
    }
}

/// The scale of a result, given the rule that makes it from the scales of the operands.
fn combined(left: &Scale, right: &Scale, rows: usize, rule: fn(u8, u8) -> u8) -> Scale {
    let mixed = left.display.is_some() || right.display.is_some();
    let display = mixed.then(|| (0..rows).map(|row| rule(left.display_of(row), right.display_of(row))).collect());
    Scale { digits: rule(left.digits, right.digits), display }
}

fn additive(
    call: &Call,
    narrow: impl Fn(i64, i64) -> (i64, bool) + Copy,
    wide: impl Fn(i128, i128) -> (i128, bool) + Copy,
) -> Option<Values> {
    let ((left, left_scale), (right, right_scale)) = (operand(call, 0)?, operand(call, 1)?);
    let scale = combined(&left_scale, &right_scale, call.arguments[0].len(), u8::max);
    if let Some((left, right)) = left.narrow_at(scale.digits).zip(right.narrow_at(scale.digits))
        && let Some(units) = try_zip(&left, &right, call.nulls, narrow)
    {
        return Some(Values::Decimals(units.into(), scale));
    }
    let units = try_zip(&left.wide_at(scale.digits)?, &right.wide_at(scale.digits)?, call.nulls, wide)?;
    Some(Values::Wide(units.into(), scale))
}

fn multiply(call: &Call) -> Option<Values> {
    let ((left, left_scale), (right, right_scale)) = (operand(call, 0)?, operand(call, 1)?);
    let scale = combined(&left_scale, &right_scale, call.arguments[0].len(), |a, b| a + b);
    if scale.digits > MAX_SCALE {
        return None;
    }
    let (Values::Decimals(a, _), Values::Decimals(b, _)) = (&left, &right) else {
        let (a, b) = (left.wide_at(left_scale.digits)?, right.wide_at(right_scale.digits)?);
        return Some(Values::Wide(try_zip(&a, &b, call.nulls, i128::overflowing_mul)?.into(), scale));
    };
    let (a_bound, b_bound) = vectorized(|| (magnitude_bound(a), magnitude_bound(b)));
    Some(if a_bound.max(b_bound) <= i32::MAX as u64 {
        Values::Decimals(zip(a, b, |a, b| i64::from(a as i32) * i64::from(b as i32)).into(), scale)
    } else if u128::from(a_bound) * u128::from(b_bound) <= i64::MAX as u128 {
        Values::Decimals(zip(a, b, |a, b| a * b).into(), scale)
    } else {
        Values::Wide(zip(a, b, |a, b| i128::from(a) * i128::from(b)).into(), scale)
    })
}

pub fn sign(sign: Sign, call: &Call) -> Option<Values> {
    let (values, scale) = operand(call, 0)?;
    let change = |units: i128| if sign == Sign::Negate { units.overflowing_neg() } else { units.overflowing_abs() };
    Some(narrowest(try_map(&values.wide_at(scale.digits)?, call.nulls, change)?, scale))
}

/// The units of the first argument, rounded or padded to `digits` after the point.
fn rounded(digits: u8, call: &Call) -> Option<Shared<i128>> {
    let (values, scale) = operand(call, 0)?;
    let Some(dropped @ 1..) = scale.digits.checked_sub(digits) else { return values.wide_at(digits) };
    let divisor = POWERS[usize::from(dropped)];
    Some(try_map(&values.wide_at(scale.digits)?, call.nulls, |units| flagged(rounded_quotient(units, divisor)))?.into())
}

pub fn round(scale: u8, precision: Option<u8>, call: &Call) -> Option<Values> {
    let limit = precision.and_then(|precision| POWERS.get(usize::from(precision))).map_or(u128::MAX, |&p| p as u128);
    let units = try_map(&rounded(scale, call)?, call.nulls, |units| (units, units.unsigned_abs() >= limit))?;
    Some(narrowest(units, Scale::uniform(scale)))
}

pub fn to_integers(width: Width, call: &Call) -> Option<Vec<i64>> {
    let lanes = try_map(&rounded(0, call)?, call.nulls, |units| flagged(i64::try_from(units).ok()))?;
    integer::narrow(&lanes, width, call.nulls)
}

/// One division of two exact floats is rounded correctly, as is PostgreSQL's way through text.
pub fn to_floats(call: &Call) -> Option<Vec<i64>> {
    const EXACT_POWERS: u8 = 22;
    let (values, scale) = operand(call, 0)?;
    let units = values.narrow_at(scale.digits)?;
    let divisor = POWERS[usize::from(scale.digits)] as f64;
    let exact = scale.digits <= EXACT_POWERS && magnitude_bound(&units) <= 1 << f64::MANTISSA_DIGITS;
    exact.then(|| map(&units, |units| Precision::Double.write(units as f64 / divisor)))
}

/// Halves round away from zero.
#[inline]
fn rounded_quotient(dividend: i128, divisor: i128) -> Option<i128> {
    let (magnitude, by) = (dividend.unsigned_abs(), divisor.unsigned_abs());
    let quotient = i128::try_from(magnitude.checked_add(by / 2)?.checked_div(by)?).ok()?;
    Some(if (dividend < 0) == (divisor < 0) { quotient } else { -quotient })
}

impl Decimal {
    /// PostgreSQL's quotient, whose scale aims at 16 significant digits. `None` if it does not fit, or for zero.
    pub fn divide(self, divisor: Self) -> Option<Self> {
        let ((weight, first), (divisor_weight, divisor_first)) = (self.leading_digit(), divisor.leading_digit());
        let quotient_weight = weight - divisor_weight - i32::from(first <= divisor_first);
        let scale = (16 - 4 * quotient_weight).max(self.scale.max(divisor.scale).into());
        let scale = u8::try_from(scale).ok().filter(|&scale| scale <= MAX_SCALE)?;
        Some(Self { units: rounded_quotient(self.units_at(scale + divisor.scale)?, divisor.units)?, scale })
    }

    /// The weight and the value of the first base-10000 digit that is not zero.
    fn leading_digit(self) -> (i32, u128) {
        let magnitude = self.units.unsigned_abs();
        let Some(log) = magnitude.checked_ilog10() else { return (0, 0) };
        let weight = (log as i32 - i32::from(self.scale)).div_euclid(4);
        let shift = 4 * weight + i32::from(self.scale);
        let power = POWERS[shift.unsigned_abs() as usize] as u128;
        (weight, if shift < 0 { magnitude * power } else { magnitude / power })
    }
}
