//! `text`, `varchar` and `char(n)`, where the collation lets bytes decide.

use super::loops::{map as map_lanes, try_rows};
use super::{Call, Comparison, Width, integer};
use crate::batch::Values;
use crate::batch::datum::{new_varlena, payload, unpadded, varlena_of};
use crate::batch::decimal::{Decimal, values_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    Significant,
    /// Trailing spaces do not count, as in `char(n)`.
    Ignored,
}

impl Padding {
    #[inline]
    pub fn strip(self, text: &[u8]) -> &[u8] {
        if self == Self::Ignored { unpadded(text) } else { text }
    }
}

/// Which characters have a case, in a collation where those of ASCII have their usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Letters {
    OnlyAscii,
    AlsoOthers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    SingleByte,
    Utf8,
}

impl Encoding {
    #[inline]
    fn starts_character(self, byte: u8) -> bool {
        self == Self::SingleByte || byte & 0xC0 != 0x80
    }

    /// The length in bytes of the first `characters`, or of all of them if there are fewer.
    #[inline]
    pub fn offset(self, text: &[u8], characters: usize) -> usize {
        if self == Self::SingleByte || characters >= text.len() {
            return characters.min(text.len());
        }
        let mut starts = text.iter().enumerate().filter(|&(_, &byte)| self.starts_character(byte));
        starts.nth(characters).map_or(text.len(), |(offset, _)| offset)
    }
}

/// Applies `function` to each string, and gives up at one that is toasted or for which it returns `None`.
#[inline(always)]
fn try_map(lanes: &[i64], nulls: Option<&[bool]>, mut function: impl FnMut(&[u8]) -> Option<i64>) -> Option<Vec<i64>> {
    // After a join, neighbours often point to the same string.
    let (mut last_lane, mut last_result) = (0, 0);
    try_rows(
        lanes.len(),
        nulls,
        #[inline(always)]
        |row| {
            if lanes[row] != last_lane {
                (last_lane, last_result) = (lanes[row], function(payload(lanes[row])?)?);
            }
            Some(last_result)
        },
    )
}

#[inline(always)]
pub fn map(lanes: &[i64], nulls: Option<&[bool]>, mut function: impl FnMut(&[u8]) -> i64) -> Option<Vec<i64>> {
    try_map(
        lanes,
        nulls,
        #[inline(always)]
        |text| Some(function(text)),
    )
}

/// The simplest encoding that fits the first `characters` of the text. Corrupt text is left to PostgreSQL's checks.
#[inline(always)]
fn simplest(encoding: Encoding, text: &[u8], characters: usize) -> Option<Encoding> {
    let start = &text[..characters.min(text.len())];
    if encoding == Encoding::SingleByte || start.iter().fold(true, |ascii, &byte| ascii & (byte as i8 > 0)) {
        return Some(Encoding::SingleByte);
    }
    str::from_utf8(text).is_ok_and(|valid| !valid.contains('\0')).then_some(encoding)
}

pub fn compare(comparison: Comparison, padding: Padding, call: &Call) -> Option<Vec<i64>> {
    let (left, right) = (call.lanes(0), call.lanes(1));
    let pair = |row: usize| Some((padding.strip(payload(left[row])?), padding.strip(payload(right[row])?)));
    if let Comparison::Equal | Comparison::NotEqual = comparison {
        let wanted = comparison == Comparison::Equal;
        return try_rows(left.len(), call.nulls, |row| pair(row).map(|(a, b)| ((a == b) == wanted).into()));
    }
    let orderings = try_rows(left.len(), call.nulls, |row| pair(row).map(|(a, b)| a.cmp(b) as i64))?;
    Some(comparison.over(&orderings, &map_lanes(&orderings, |_| 0)))
}

pub fn substring(skip: usize, keep: usize, encoding: Encoding, call: &mut Call) -> Option<Vec<i64>> {
    try_map(call.lanes(0), call.nulls, |text| {
        let encoding = simplest(encoding, text, skip.saturating_add(keep))?;
        let rest = &text[encoding.offset(text, skip)..];
        Some(varlena_of(&rest[..encoding.offset(rest, keep)], call.arena))
    })
}

pub fn length(padding: Padding, encoding: Encoding, call: &Call) -> Option<Vec<i64>> {
    try_map(call.lanes(0), call.nulls, |text| {
        let text = padding.strip(text);
        Some(match simplest(encoding, text, text.len())? {
            Encoding::SingleByte => text.len(),
            Encoding::Utf8 => text.iter().filter(|&&byte| encoding.starts_character(byte)).count(),
        } as i64)
    })
}

/// Digits, with at most a minus sign before them and a point among them.
#[inline]
fn plain_number(text: &[u8]) -> Option<Decimal> {
    const LONGEST: usize = 18;
    let digits = Some(text.strip_prefix(b"-").unwrap_or(text)).filter(|digits| digits.len() <= LONGEST)?;
    let append = |number: i64, digits: &[u8]| {
        let step = |number: i64, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0'));
        digits.iter().try_fold(number, step).filter(|_| !digits.is_empty())
    };
    let (units, scale) = match digits.iter().position(|&byte| byte == b'.') {
        Some(point) => (append(append(0, &digits[..point])?, &digits[point + 1..])?, digits.len() - point - 1),
        None => (append(0, digits)?, 0),
    };
    Some(Decimal { units: if digits.len() < text.len() { -units } else { units }.into(), scale: scale as u8 })
}

pub fn to_integers(width: Width, call: &Call) -> Option<Vec<i64>> {
    let whole = |text: &[u8]| Some(plain_number(text).filter(|number| number.scale == 0)?.units as i64);
    integer::narrow(&try_map(call.lanes(0), call.nulls, whole)?, width, call.nulls)
}

pub fn to_numerics(call: &Call) -> Option<Values> {
    let lanes = call.lanes(0);
    values_of(&try_rows(lanes.len(), call.nulls, |row| plain_number(payload(lanes[row])?))?, call.nulls)
}

pub fn concatenate(call: &mut Call) -> Option<Vec<i64>> {
    /// PostgreSQL has a limit on a value's size, and the error that goes with it.
    const LONGEST: usize = 1 << 24;
    let (left, right) = (call.lanes(0), call.lanes(1));
    try_rows(left.len(), call.nulls, |row| {
        let (a, b) = (payload(left[row])?, payload(right[row])?);
        let (lane, joined) = new_varlena(Some(a.len() + b.len()).filter(|&len| len <= LONGEST)?, call.arena);
        joined[..a.len()].copy_from_slice(a);
        joined[a.len()..].copy_from_slice(b);
        Some(lane)
    })
}

pub fn unpad(call: &mut Call) -> Option<Vec<i64>> {
    map(call.lanes(0), call.nulls, |text| varlena_of(unpadded(text), call.arena))
}

/// Changes a copy of each string in place.
pub fn convert(change: fn(&mut [u8]), letters: Letters, call: &mut Call) -> Option<Vec<i64>> {
    try_map(call.lanes(0), call.nulls, |text| {
        (letters == Letters::OnlyAscii || text.is_ascii()).then(|| {
            let (lane, copy) = new_varlena(text.len(), call.arena);
            copy.copy_from_slice(text);
            change(copy);
            lane
        })
    })
}

/// Applies `function` to each string in lower case, and gives up at one that is not ASCII.
pub fn map_lower_ascii(call: &Call, function: impl Fn(&[u8]) -> i64) -> Option<Vec<i64>> {
    let mut lower = Vec::new();
    try_map(call.lanes(0), call.nulls, |text| {
        lower.clear();
        crate::batch::reserve(&mut lower, text.len());
        lower.extend(text.iter().map(u8::to_ascii_lowercase));
        text.is_ascii().then(|| function(&lower))
    })
}
