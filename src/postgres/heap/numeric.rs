//! Reads the NUMERIC values of a column with a declared scale, without a branch.

/// The most base-10000 digits that one load holds.
const MOST_DIGITS: usize = 4;
const HEADERS: usize = 3;

/// It reads a value that has short varlena and NUMERIC headers, the column's scale, and at most four digits.
pub(super) struct NumericReader {
    /// The NUMERIC header without its sign and weight.
    header: u16,
    /// The base-10000 digits that the scale reaches after the point.
    fraction_digits: i32,
    /// By the number of trailing zero digits that a value leaves out: the shift and the factor that turn its digits
    /// into units. Dividing by a power of ten that is known to divide is a shift and a multiplication too.
    steps: [(u32, u64); 8],
}

impl NumericReader {
    /// The column's precision is at most 18, so that its values fit.
    pub fn new(scale: u8) -> Self {
        /// Times five, it wraps around to one.
        const FIFTH: u64 = 0xCCCC_CCCC_CCCC_CCCD;
        let fraction_digits = i32::from(scale.div_ceil(4));
        let step = |omitted: usize| match 4 * (omitted as i32 - fraction_digits) + i32::from(scale) {
            exponent @ 0.. => (0, 10u64.wrapping_pow(exponent as u32)),
            exponent => (exponent.unsigned_abs(), FIFTH.wrapping_pow(exponent.unsigned_abs())),
        };
        Self { header: 0x8000 | u16::from(scale) << 7, fraction_digits, steps: std::array::from_fn(step) }
    }

    /// The value as a multiple of `10^-scale`, and whether that is right.
    ///
    /// # Safety
    /// A varlena lies from `start` to `end`. The three bytes from its start and the eight before its end can be read.
    #[inline(always)]
    pub unsafe fn read(&self, start: usize, end: usize) -> (i64, bool) {
        // SAFETY: passed on to the caller.
        let (first, header, tail) = unsafe {
            (
                *(start as *const u8),
                ((start + 1) as *const u16).read_unaligned(),
                ((end - 8) as *const u64).read_unaligned(),
            )
        };
        let digits = (end - start).wrapping_sub(HEADERS) / 2;
        let tail = tail & !(u64::MAX >> (8 * (digits % 8)) >> (8 * (digits % 8)));
        let pairs = (tail & 0xFFFF_0000_FFFF) * 10_000 + (tail >> 16 & 0xFFFF_0000_FFFF);
        let number = (pairs & 0xFFFF_FFFF) * 100_000_000 + (pairs >> 32);

        let weight = i32::from((header as i8) << 1 >> 1);
        let omitted = (weight + 1 + self.fraction_digits).wrapping_sub(digits as i32) as u32 as usize;
        let (shift, factor) = self.steps[omitted % 8];
        let units = (number >> shift).wrapping_mul(factor) as i64;
        let sign = -i64::from(header >> 13 & 1);
        // A pointer into a TOAST table looks short too, but is too long.
        let right = (first & 1 == 1) & (header & 0xDF80 == self.header) & (digits <= MOST_DIGITS) & (omitted < 8);
        ((units ^ sign).wrapping_sub(sign), right)
    }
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
        let (units, right) = unsafe { NumericReader::new(scale).read(start, start + 1 + payload.len()) };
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
            prop_assert!(read(Decimal { units: long.into(), scale }, scale).is_none_or(|units| units == long));
        }
    }
}
