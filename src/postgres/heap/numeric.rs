//! Reads the NUMERIC values of a column with a declared scale, without a branch.
//!
//! The first three bytes of a short value fix its length, sign, scale and weight. A column has few such shapes, so a
//! small table tells for each what to multiply the digits by.

use std::sync::OnceLock;

/// A NUMERIC with at most this many decimal digits fits a 64-bit integer.
pub const NARROW_DIGITS: u8 = 18;
/// The most base-10000 digits that one load holds.
const MOST_DIGITS: i32 = 4;
const SHAPES: usize = 128;

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Shape {
    headers: u32,
    /// For each of the value's last four 16-bit words, its factor within its pair, or zero if it is no digit.
    factors: [i16; 4],
    /// These turn the digits into signed units. Dividing by a power of ten that is known to divide is a shift and a
    /// multiplication too.
    shift: u32,
    factor: i64,
}

/// It reads a value that has short varlena and NUMERIC headers, the column's scale, and at most four digits.
pub(super) struct NumericReader([Shape; SHAPES]);

/// Gathers the sign and three bits each of the length and the weight.
#[inline(always)]
fn slot_of(headers: u32) -> usize {
    ((headers & 0x20_071C).wrapping_mul(1 << 23 | 1 << 20 | 1 << 10) >> 25) as usize
}

impl NumericReader {
    /// For a column of at most `NARROW_DIGITS` digits.
    pub fn of(scale: u8) -> &'static Self {
        static READERS: [OnceLock<Box<NumericReader>>; NARROW_DIGITS as usize + 1] = [const { OnceLock::new() }; _];
        READERS[usize::from(scale)].get_or_init(|| Box::new(Self::new(scale.into())))
    }

    fn new(scale: i32) -> Self {
        /// Times five, it wraps around to one.
        const FIFTH: i64 = 0xCCCC_CCCC_CCCC_CCCD_u64 as i64;
        let mut shapes = [Shape { headers: u32::MAX, factors: [0; 4], shift: 0, factor: 0 }; SHAPES];
        for weight in (-scale).div_euclid(4)..=(i32::from(NARROW_DIGITS) - scale) / 4 {
            for (digits, negative) in (0..=MOST_DIGITS).flat_map(|digits| [(digits, false), (digits, true)]) {
                let (shift, factor) = match 4 * (weight + 1 - digits) + scale {
                    exponent @ 0.. => (0, 10i64.wrapping_pow(exponent as u32)),
                    exponent => (exponent.unsigned_abs(), FIFTH.wrapping_pow(exponent.unsigned_abs())),
                };
                let length = 3 + 2 * digits;
                let numeric_header = 0x8000 | i32::from(negative) << 13 | scale << 7 | weight & 0x7F;
                let headers = (numeric_header << 8 | length << 1 | 1) as u32;
                let factors =
                    std::array::from_fn(|word| [10_000, 1][word % 2] * i16::from(word as i32 >= MOST_DIGITS - digits));
                let factor = if negative { factor.wrapping_neg() } else { factor };
                shapes[slot_of(headers)] = Shape { headers, factors, shift, factor };
            }
        }
        Self(shapes)
    }

    /// The value as a multiple of `10^-scale`, and whether that is right.
    ///
    /// # Safety
    /// A varlena lies from `start` to `end`. The three bytes from its start and the eight before its end can be read.
    #[inline(always)]
    pub unsafe fn read(&self, start: usize, end: usize) -> (i64, bool) {
        // SAFETY: passed on to the caller; the byte before the start is among those eight, or before them in the tuple.
        let (headers, words) = unsafe {
            (((start - 1) as *const u32).read_unaligned() >> 8, ((end - 8) as *const [i16; 4]).read_unaligned())
        };
        let shape = &self.0[slot_of(headers)];
        let [high, low] = pair_sums(words, shape.factors);
        let number = u64::from(high) * 100_000_000 + u64::from(low);
        ((number.wrapping_shr(shape.shift) as i64).wrapping_mul(shape.factor), headers == shape.headers)
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn pair_sums(words: [i16; 4], factors: [i16; 4]) -> [u32; 2] {
    use std::arch::x86_64::{_mm_cvtsi64_si128, _mm_cvtsi128_si64, _mm_madd_epi16};
    // SAFETY: every x86-64 processor has SSE2.
    let sums = unsafe {
        _mm_cvtsi128_si64(_mm_madd_epi16(
            _mm_cvtsi64_si128(bytemuck::cast(words)),
            _mm_cvtsi64_si128(bytemuck::cast(factors)),
        ))
    };
    [sums as u32, (sums >> 32) as u32]
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn pair_sums(words: [i16; 4], factors: [i16; 4]) -> [u32; 2] {
    let product = |word: usize| i32::from(words[word]) * i32::from(factors[word]);
    [(product(0) + product(1)) as u32, (product(2) + product(3)) as u32]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::batch::decimal::Decimal;
    use crate::batch::{Arena, datum};

    /// Reads a value that is stored with a short header, between bytes that are not its own.
    fn read(value: Decimal, scale: u8) -> Option<i64> {
        let mut arena = Arena::default();
        let payload = datum::payload(value.write(&mut arena)).unwrap();
        let stored = [&[0xFF; 8][..], &[(payload.len() as u8 + 1) << 1 | 1], payload, &[0xFF; 8]].concat();
        let start = stored.as_ptr() as usize + 8;
        // SAFETY: there are eight bytes on either side.
        let (units, right) = unsafe { NumericReader::of(scale).read(start, start + 1 + payload.len()) };
        right.then_some(units)
    }

    #[test]
    fn another_scale_is_refused() {
        assert_eq!(read(Decimal { units: 150, scale: 1 }, 2), None);
    }

    proptest! {
        #[test]
        fn short_values_are_read_and_none_is_misread(
            leading in -999_999_999i64..=999_999_999, middle in 0..1000i64, zeroes in 0..7u32, scale in 0..=18u8,
        ) {
            for short in [0, leading % 100, leading, leading * 10i64.pow(zeroes)] {
                prop_assert_eq!(read(Decimal { units: short.into(), scale }, scale), Some(short));
            }
            let long = leading * 1_000_000_000 + middle * 10i64.pow(zeroes);
            let outcome = read(Decimal { units: long.into(), scale }, scale);
            prop_assert!(outcome.is_none_or(|units| units == long));
        }
    }
}
