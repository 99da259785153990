//! Folds the key columns of a row into one 64-bit code.
//!
//! Each key value is first turned into a word, such that equal values have equal words. A small word stands for one
//! value only. If all words of a row fit into their share of 62 bits, the code is those words side by side: it is
//! *exact*, and rows with that code need no comparison. Any other row's code is a hash with the top bit set.

use bytemuck::pod_read_unaligned;

use crate::batch::datum::unpadded;
use crate::batch::kernels::vectorized;

/// The word of NULL.
pub const NULL_WORD: i64 = i64::MIN;

/// The code of a row whose keys are all NULL, or that has no keys.
pub const NULL_CODE: u64 = 0;

const INEXACT: u64 = 1 << 63;
const EXACT_BITS: usize = 62;
const MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;
const FACTOR_STEP: u64 = 0xD6E8_FEB8_6659_FD92;

#[inline]
pub fn is_exact(code: u64) -> bool {
    code & INEXACT == 0
}

/// Spreads every bit of `value` over the result.
#[inline]
pub fn mix(value: u64) -> u64 {
    folded_product(value ^ 0x2D35_8DCC_AA6C_78A5, MULTIPLIER)
}

#[inline(always)]
fn folded_product(left: u64, right: u64) -> u64 {
    let product = u128::from(left) * u128::from(right);
    (product >> 64) as u64 ^ product as u64
}

/// The code to try next when an inexact one is taken by another key.
pub fn successor(code: u64) -> u64 {
    mix(code.wrapping_add(1)) | INEXACT
}

/// Which of `1 << bits` partitions a code belongs to. Each `level` divides the codes independently of the others.
#[inline]
pub fn partition(code: u64, level: u32, bits: u32) -> usize {
    let hash = mix(mix(code).wrapping_add(u64::from(level)));
    (hash >> 32) as usize & ((1 << bits) - 1)
}

/// The word of a value that only a hash describes. It is too large for an exact code.
#[inline]
pub fn hashed_word(hash: u64) -> i64 {
    (hash >> 2 | 1 << 62) as i64
}

#[inline]
pub fn integer_word(value: i64) -> i64 {
    value.max(NULL_WORD + 1)
}

/// Both zeroes have one word, and so have all NaNs.
#[inline]
pub fn float_word(value: f64) -> i64 {
    match value {
        0.0 => 0,
        _ if value.is_nan() => 1,
        _ => hashed_word(mix(value.to_bits())),
    }
}

/// The word of `mantissa / 10^scale`, whatever the scale.
#[inline]
pub fn decimal_word(mantissa: i128, mut scale: u32) -> i64 {
    const SCALE_BITS: u32 = 5;
    let mut wide = mantissa;
    while scale > 0 && i64::try_from(wide).is_err() && wide % 10 == 0 {
        (wide, scale) = (wide / 10, scale - 1);
    }
    let Ok(mut narrow) = i64::try_from(wide) else {
        return hashed_word(mix(mix(wide as u64) ^ (wide >> 64) as u64) ^ u64::from(scale));
    };
    while scale > 0 && narrow % 10 == 0 {
        (narrow, scale) = (narrow / 10, scale - 1);
    }
    if narrow.unsigned_abs() < 1 << 55 && scale < 1 << SCALE_BITS {
        narrow << SCALE_BITS | i64::from(scale)
    } else {
        hashed_word(mix(mix(narrow as u64) ^ u64::from(scale)))
    }
}

/// Up to seven bytes are their own word, behind a marker bit that gives their length.
#[inline(always)]
pub fn bytes_word(bytes: &[u8]) -> i64 {
    let length = bytes.len();
    let word = match length {
        0 => 0,
        1..4 => {
            let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
            byte(0) | byte(length / 2) | byte(length - 1)
        }
        4..8 => {
            let four = |at: usize| u64::from(pod_read_unaligned::<u32>(&bytes[at..at + 4])) << (8 * at);
            four(0) | four(length - 4)
        }
        _ => return hashed_word(hash_long(bytes, 0).0 ^ (length as u64) << 2),
    };
    (word | 1 << (8 * length)) as i64
}

/// The word of a `char(n)` value, whatever its padding. No branch depends on where the padding starts.
#[inline(always)]
pub fn padded_word(bytes: &[u8]) -> i64 {
    const SPACES: u64 = u64::from_le_bytes([b' '; 8]);
    match *bytes {
        [only] if only != b' ' => return i64::from(only) | 1 << 8,
        _ if bytes.len() < 8 => return bytes_word(unpadded(bytes)),
        _ => {}
    }
    let (hash, later_bits) = hash_long(bytes, SPACES);
    let first = pod_read_unaligned::<u64>(&bytes[..8]);
    let length = 8 - (first ^ SPACES).leading_zeros() / 8;
    let marker = 1u64.wrapping_shl(8 * length);
    let exact = (first & (marker - 1) | marker) as i64;
    std::hint::select_unpredictable((later_bits == 0) & (length < 8), exact, hashed_word(hash))
}

/// A hash of at least eight bytes that trailing `filler` bytes do not change, and a number that is zero if all bytes
/// after the eighth are filler. It is the same in all processes.
#[inline(always)]
fn hash_long(bytes: &[u8], filler: u64) -> (u64, u64) {
    let (words, tail) = bytes.as_chunks();
    let last = pod_read_unaligned::<u64>(&bytes[bytes.len() - 8..]) ^ filler;
    let last = last.unbounded_shr(64 - 8 * tail.len() as u32);
    let (mut sum, mut later_bits, mut factor) = (mix(u64::from_le_bytes(words[0])), 0, MULTIPLIER);
    let mut add = |word: u64| {
        factor = factor.wrapping_add(FACTOR_STEP);
        sum = sum.wrapping_add(folded_product(word, factor));
        later_bits |= word;
    };
    for &word in &words[1..] {
        add(u64::from_le_bytes(word) ^ filler);
    }
    add(last);
    (mix(sum), later_bits)
}

/// Sets `codes` to those of `rows` rows from one column of words for each key, and says whether all are exact.
pub fn fold(keys: &[&[i64]], rows: usize, codes: &mut Vec<u64>) -> bool {
    codes.clear();
    codes.resize(rows, NULL_CODE);
    let bits = EXACT_BITS / keys.len().max(1);
    let any_overflow = vectorized(
        #[inline(always)]
        || {
            let mut any_overflow = 0;
            for words in keys {
                for (code, &word) in codes.iter_mut().zip(*words) {
                    let (field, overflow) = field(word, bits);
                    *code = *code << bits | (*code & INEXACT) | field | overflow;
                    any_overflow |= overflow;
                }
            }
            any_overflow
        },
    );
    if any_overflow != 0 {
        let mut hashes = vec![0; rows];
        for words in keys {
            hashes.iter_mut().zip(*words).for_each(|(hash, &word)| *hash = mix(*hash ^ word as u64));
        }
        for (code, hash) in codes.iter_mut().zip(hashes) {
            *code = if is_exact(*code) { *code } else { hash | INEXACT };
        }
    }
    any_overflow == 0
}

/// A word as a field of `bits` bits in which NULL is zero, and `INEXACT` if it does not fit.
#[inline]
fn field(word: i64, bits: usize) -> (u64, u64) {
    let biased = (word as u64).wrapping_add(1 << bits >> 1);
    let fits = biased.wrapping_sub(1) < (1 << bits) - 1;
    if word == NULL_WORD { (0, 0) } else { (biased, if fits { 0 } else { INEXACT }) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn code(words: &[i64]) -> u64 {
        let columns: Vec<&[i64]> = words.chunks(1).collect();
        let mut codes = Vec::new();
        assert_eq!(fold(&columns, 1, &mut codes), is_exact(codes[0]));
        codes[0]
    }

    fn edge_word() -> impl Strategy<Value = i64> {
        let near_limit = (prop::sample::select(vec![0, 19, 30, 61]), -2..3i64, any::<bool>())
            .prop_map(|(bits, step, negative)| if negative { step - (1 << bits) } else { step + (1 << bits) });
        prop_oneof![Just(NULL_WORD), near_limit]
    }

    proptest! {
        #[test]
        fn exact_codes_tell_rows_apart(pairs in prop::collection::vec((edge_word(), edge_word()), 1..4)) {
            let (left, right): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
            if is_exact(code(&left)) {
                prop_assert_eq!(code(&left) == code(&right), left == right);
            }
        }

        #[test]
        fn short_strings_have_their_own_words(left in "[\0ab]{0,7}", right in "[\0ab]{0,7}") {
            prop_assert_eq!(bytes_word(left.as_bytes()) == bytes_word(right.as_bytes()), left == right);
        }

        #[test]
        fn padding_changes_no_word(left in "[ ab]{0,20}", right in "[ ab]{0,20}", spaces in 0..20usize) {
            let padded = padded_word(format!("{left}{:spaces$}", "").as_bytes());
            prop_assert_eq!(padded, padded_word(left.trim_end().as_bytes()));
            prop_assert_eq!(padded == padded_word(right.as_bytes()), left.trim_end() == right.trim_end());
        }

        #[test]
        fn decimals_ignore_trailing_zeroes(mantissa: i64, scale in 0..20u32, zeroes in 0..19u32) {
            let padded = i128::from(mantissa) * 10i128.pow(zeroes);
            prop_assert_eq!(decimal_word(padded, scale + zeroes), decimal_word(mantissa.into(), scale));
        }
    }

    #[test]
    fn hashed_words_are_never_exact() {
        assert!([0, u64::MAX].iter().all(|&hash| !is_exact(code(&[hashed_word(hash)]))));
        assert!(!is_exact(code(&[integer_word(i64::MIN)])));
    }

    #[test]
    fn floats_that_compare_equal_share_a_word() {
        assert_eq!(float_word(0.0), float_word(-0.0));
        assert_eq!(float_word(f64::NAN), float_word(-f64::NAN));
    }
}
