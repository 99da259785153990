//! NUMERIC as scaled integers, and the conversions from and to PostgreSQL's base-10000 form.

use super::datum::{new_varlena, payload};
use super::{Arena, Scale, Shared, Values, Vector};

pub const MAX_SCALE: u8 = 38;

/// `POWERS[n]` is `10^n`.
pub static POWERS: [i128; MAX_SCALE as usize + 1] = {
    let mut powers = [1; MAX_SCALE as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

const BASE: u64 = 10_000;
const KIND_MASK: u16 = 0xC000;
const LONG_POSITIVE: u16 = 0;
const LONG_NEGATIVE: u16 = 0x4000;
const SHORT: u16 = 0x8000;
const SHORT_NEGATIVE: u16 = 0x2000;
const SHORT_SCALE_SHIFT: u16 = 7;

/// `units * 10^-scale`, shown with `scale` digits after the point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Decimal {
    pub units: i128,
    pub scale: u8,
}

impl Decimal {
    /// Reads a NUMERIC datum, unless it is NaN, infinite, toasted or too long.
    pub fn read(lane: i64) -> Option<Self> {
        let (header, rest) = payload(lane)?.split_first_chunk()?;
        let header = u16::from_le_bytes(*header);
        let (negative, scale, weight, digits) = match header & KIND_MASK {
            SHORT => (header & SHORT_NEGATIVE != 0, short_scale(header).into(), short_weight(header), rest),
            kind @ (LONG_POSITIVE | LONG_NEGATIVE) => {
                let (weight, digits) = rest.split_first_chunk()?;
                (kind == LONG_NEGATIVE, header & !KIND_MASK, i16::from_le_bytes(*weight).into(), digits)
            }
            _ => return None,
        };
        let scale = u8::try_from(scale).ok().filter(|&scale| scale <= MAX_SCALE)?;
        let mut units = 0i128;
        // The power of ten by which the digits read so far are still to be multiplied.
        let mut exponent = 4 * (weight + 1) + i32::from(scale);
        for digit in digits.as_chunks().0 {
            let shown = usize::try_from(exponent.min(4)).ok()?;
            let digit = u16::from_le_bytes(*digit) / POWERS[4 - shown] as u16;
            units = units.checked_mul(POWERS[shown])?.checked_add(digit.into())?;
            exponent -= shown as i32;
        }
        if units != 0 {
            units = units.checked_mul(*POWERS.get(exponent as usize)?)?;
        }
        Some(Self { units: if negative { -units } else { units }, scale })
    }

    /// The NUMERIC datum, byte for byte as PostgreSQL would make it.
    #[inline]
    pub fn write(self, arena: &mut Arena) -> i64 {
        // Least significant first. The lowest digit is padded with zeroes to end on a base-10000 boundary.
        let mut digits = [0u16; 12];
        let partial = usize::from(self.scale % 4);
        let mut count = 0;
        let mut rest = self.units.unsigned_abs();
        if partial > 0 {
            let low;
            (rest, low) = split_low_digits(rest, partial);
            digits[0] = low * POWERS[4 - partial] as u16;
            count = 1;
        }
        while rest != 0 {
            (rest, digits[count]) = split_low_digits(rest, 4);
            count += 1;
        }
        let digits = &digits[digits.iter().position(|&digit| digit != 0).unwrap_or(count)..count];
        let weight = if digits.is_empty() { 0 } else { count as i16 - 1 - i16::from(self.scale.div_ceil(4)) };
        let sign = if self.units < 0 { SHORT_NEGATIVE } else { 0 };
        let header = SHORT | sign | u16::from(self.scale) << SHORT_SCALE_SHIFT | (weight as u16 & 0x7F);
        let (lane, image) = new_varlena(2 + 2 * digits.len(), arena);
        let words = image.as_chunks_mut().0;
        words[0] = header.to_le_bytes();
        for (word, digit) in words[1..].iter_mut().zip(digits.iter().rev()) {
            *word = digit.to_le_bytes();
        }
        lane
    }

    /// The units at a scale that is at least its own.
    #[inline]
    pub fn units_at(self, scale: u8) -> Option<i128> {
        if scale == self.scale {
            return Some(self.units);
        }
        self.units.checked_mul(*POWERS.get(usize::from(scale.checked_sub(self.scale)?))?)
    }

    /// A row of a vector, with that row's display scale. `None` as for [`Self::read`]; the row is not NULL.
    #[inline]
    pub fn at(vector: &Vector, row: usize) -> Option<Self> {
        let (units, scale) = match &vector.values {
            Values::Datums(lanes) => return Self::read(lanes[row]),
            Values::Decimals(lanes, scale) => (lanes[row].into(), scale),
            Values::Wide(lanes, scale) => (lanes[row], scale),
        };
        let shown = scale.display_of(row);
        let units = if shown == scale.digits { units } else { units / POWERS[usize::from(scale.digits - shown)] };
        Some(Self { units, scale: shown })
    }
}

/// Divides by `10^count`, for a count from 1 to 4, with constant divisors where 64 bits are enough.
#[inline]
fn split_low_digits(value: u128, count: usize) -> (u128, u16) {
    let divisor = POWERS[count] as u128;
    let high = match (u64::try_from(value), count) {
        (Ok(value), 1) => (value / 10).into(),
        (Ok(value), 2) => (value / 100).into(),
        (Ok(value), 3) => (value / 1000).into(),
        (Ok(value), _) => (value / BASE).into(),
        (Err(_), _) => value / divisor,
    };
    (high, (value - high * divisor) as u16)
}

#[inline]
fn short_scale(header: u16) -> u8 {
    (header >> SHORT_SCALE_SHIFT) as u8 & 0x3F
}

/// The low seven bits, as a signed number.
#[inline]
fn short_weight(header: u16) -> i32 {
    i32::from((header as i8) << 1 >> 1)
}

/// The units of a NUMERIC datum in the common case: its display scale is `scale`, and it has at most 16 digits.
#[inline]
pub fn read_at_scale(lane: i64, scale: u8) -> Option<i64> {
    /// For an exponent from -3 up: the factor of the leading digits, and that of the last one in 32.32 fixed point.
    const FRACTIONS: [(i64, u64); 4] = [(10, 4_294_968), (100, 42_949_673), (1000, 429_496_730), (10_000, 1 << 32)];

    let (header, digits) = payload(lane)?.split_first_chunk()?;
    let header = u16::from_le_bytes(*header);
    if header & KIND_MASK != SHORT || short_scale(header) != scale {
        return None;
    }
    let digits: &[[u8; 2]] = digits.as_chunks().0;
    let Some((last, leading)) = digits.split_last() else { return Some(0) };
    let length = 4 * (short_weight(header) + 1) + i32::from(scale);
    let exponent = length - 4 * digits.len() as i32;
    if length > 18 || exponent < -3 {
        return None;
    }
    let leading = leading.iter().fold(0, |sum, digit| sum * BASE as i64 + i64::from(u16::from_le_bytes(*digit)));
    let (factor, fraction) = FRACTIONS[(exponent.min(0) + 3) as usize];
    let units = leading * factor + ((u64::from(u16::from_le_bytes(*last)) * fraction) >> 32) as i64;
    let units = units * POWERS[exponent.max(0) as usize] as i64;
    Some(if header & SHORT_NEGATIVE != 0 { -units } else { units })
}

/// A NUMERIC vector as scaled integers. It stays datums if one of its values cannot be held so.
pub fn unpack(vector: &Vector) -> Vector {
    let Values::Datums(lanes) = &vector.values else { return vector.clone() };
    let values = unpack_uniform(lanes, vector).or_else(|| {
        let read = |row| if vector.is_null(row) { Some(Decimal::default()) } else { Decimal::read(lanes[row]) };
        values_of(&(0..lanes.len()).map(read).collect::<Option<Vec<_>>>()?, vector.nulls.as_deref())
    });
    values.map_or_else(|| vector.clone(), |values| Vector { values, nulls: vector.nulls.clone() })
}

fn unpack_uniform(lanes: &[i64], vector: &Vector) -> Option<Values> {
    let first = (0..lanes.len()).find(|&row| !vector.is_null(row));
    let scale = first.map_or(Some(0), |row| Some(Decimal::read(lanes[row])?.scale))?;
    let mut units = vec![0; lanes.len()];
    let nulls = vector.nulls.as_deref();
    for (row, (units, &lane)) in units.iter_mut().zip(lanes).enumerate() {
        if !nulls.is_some_and(|nulls| nulls[row]) {
            *units = read_at_scale(lane, scale)?;
        }
    }
    Some(Values::Decimals(units.into(), Scale::uniform(scale)))
}

/// Decimals of any scales in the narrowest form that holds them all, if one does. A NULL's decimal is the default.
pub fn values_of(decimals: &[Decimal], nulls: Option<&[bool]>) -> Option<Values> {
    let digits = decimals.iter().map(|decimal| decimal.scale).max().unwrap_or(0);
    let units = decimals.iter().map(|decimal| decimal.units_at(digits)).collect::<Option<Vec<_>>>()?;
    let differs = |(row, decimal): (usize, &Decimal)| decimal.scale != digits && !nulls.is_some_and(|nulls| nulls[row]);
    let mixed = decimals.iter().enumerate().any(differs);
    let display = mixed.then(|| decimals.iter().map(|decimal| decimal.scale).collect());
    Some(narrowest(units, Scale { digits, display }))
}

/// 64-bit lanes if they hold every value.
pub fn narrowest(units: Vec<i128>, scale: Scale) -> Values {
    if units.iter().all(|&units| i64::try_from(units).is_ok()) {
        Values::Decimals(units.iter().map(|&units| units as i64).collect(), scale)
    } else {
        Values::Wide(units.into(), scale)
    }
}

/// The datum of one row that is not NULL, of a vector of any type.
#[inline]
pub fn datum_at(vector: &Vector, row: usize, arena: &mut Arena) -> i64 {
    match &vector.values {
        Values::Datums(lanes) => lanes[row],
        _ => Decimal::at(vector, row).map_or(0, |decimal| decimal.write(arena)),
    }
}

/// A vector of any type as datums.
pub fn pack(vector: &Vector, arena: &mut Arena) -> Vector {
    if let Values::Datums(_) = vector.values {
        return vector.clone();
    }
    let mut lanes = Shared::from(Vec::new());
    lanes.extend((0..vector.len()).map(|row| if vector.is_null(row) { 0 } else { datum_at(vector, row, arena) }));
    Vector { values: Values::Datums(lanes), nulls: vector.nulls.clone() }
}

impl Values {
    /// `None` for datums.
    pub fn scale(&self) -> Option<&Scale> {
        match self {
            Self::Datums(_) => None,
            Self::Decimals(_, scale) | Self::Wide(_, scale) => Some(scale),
        }
    }

    /// The units at a scale that is at least their own, if they are 64-bit decimals and stay so.
    pub fn narrow_at(&self, digits: u8) -> Option<Shared<i64>> {
        let Self::Decimals(lanes, scale) = self else { return None };
        if digits == scale.digits {
            return Some(lanes.clone());
        }
        let factor = i64::try_from(*POWERS.get(usize::from(digits.checked_sub(scale.digits)?))?).ok()?;
        let fits = magnitude_bound(lanes) <= (i64::MAX / factor) as u64;
        fits.then(|| collected(lanes.iter().map(|units| units * factor)))
    }

    /// The units at a scale that is at least their own, if they are decimals and fit in 128 bits.
    pub fn wide_at(&self, digits: u8) -> Option<Shared<i128>> {
        let factor = *POWERS.get(usize::from(digits.checked_sub(self.scale()?.digits)?))?;
        let limit = (i128::MAX / factor) as u128;
        match self {
            Self::Wide(lanes, _) if factor == 1 => Some(lanes.clone()),
            Self::Wide(lanes, _) if lanes.iter().all(|units| units.unsigned_abs() <= limit) => {
                Some(collected(lanes.iter().map(|units| units * factor)))
            }
            Self::Decimals(lanes, _) if u128::from(magnitude_bound(lanes)) <= limit => {
                Some(collected(lanes.iter().map(|&units| i128::from(units) * factor)))
            }
            _ => None,
        }
    }
}

/// No lane's magnitude is greater, and the greatest is at least half of it.
#[inline]
pub fn magnitude_bound(lanes: &[i64]) -> u64 {
    lanes.iter().fold(0, |bits, &lane| bits | (lane ^ (lane >> 63)) as u64) + 1
}

/// As `collect`, for a number of items that the data decides.
#[inline]
fn collected<T: Copy + Default>(items: impl ExactSizeIterator<Item = T>) -> Shared<T> {
    let mut shared = Shared::from(Vec::new());
    shared.extend(items);
    shared
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_datum_reads_back_as_written(units: i128, shift in 1..128u32, zeroes in 0..6usize, scale in 0..=MAX_SCALE) {
            let decimal = Decimal { units: (units >> shift) / POWERS[zeroes] * POWERS[zeroes], scale };
            let mut arena = Arena::default();
            let lane = decimal.write(&mut arena);
            prop_assert_eq!(Decimal::read(lane), Some(decimal));
            match read_at_scale(lane, scale) {
                Some(units) => prop_assert_eq!(i128::from(units), decimal.units),
                None => prop_assert!(decimal.units.abs() >= POWERS[15]),
            }
        }
    }

    #[test]
    fn the_last_digit_is_scaled_exactly() {
        let mut arena = Arena::default();
        for (scale, units) in (1..=4).flat_map(|scale| (0..10_000).map(move |units| (scale, units))) {
            assert_eq!(read_at_scale(Decimal { units: units.into(), scale }.write(&mut arena), scale), Some(units));
        }
    }
}
