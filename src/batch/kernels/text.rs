//! `text`, `varchar` and `char(n)`, where the collation lets bytes decide.

use super::loops::{map as map_lanes, try_rows};
use super::{Call, Comparison};
use crate::batch::datum::{new_varlena, payload, unpadded, varlena_of};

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
pub fn convert(change: fn(&mut [u8]), call: &mut Call) -> Option<Vec<i64>> {
    map(call.lanes(0), call.nulls, |text| {
        let (lane, copy) = new_varlena(text.len(), call.arena);
        copy.copy_from_slice(text);
        change(copy);
        lane
    })
}
