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

/// Applies `function` to each string, and gives up at one that is toasted.
#[inline(always)]
pub fn map(lanes: &[i64], nulls: Option<&[bool]>, mut function: impl FnMut(&[u8]) -> i64) -> Option<Vec<i64>> {
    try_rows(
        lanes.len(),
        nulls,
        #[inline(always)]
        |row| Some(function(payload(lanes[row])?)),
    )
}

/// As [`map`], telling `function` the simplest encoding that fits. Corrupt text is left to PostgreSQL's checks.
#[inline(always)]
fn map_characters(
    lanes: &[i64],
    nulls: Option<&[bool]>,
    encoding: Encoding,
    mut function: impl FnMut(&[u8], Encoding) -> i64,
) -> Option<Vec<i64>> {
    try_rows(lanes.len(), nulls, |row| match payload(lanes[row])? {
        text if encoding == Encoding::SingleByte => Some(function(text, encoding)),
        text if text.iter().fold(true, |ascii, &byte| ascii & (byte as i8 > 0)) => {
            Some(function(text, Encoding::SingleByte))
        }
        text => str::from_utf8(text).is_ok_and(|valid| !valid.contains('\0')).then(|| function(text, encoding)),
    })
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
    map_characters(call.lanes(0), call.nulls, encoding, |text, encoding| {
        let rest = &text[encoding.offset(text, skip)..];
        varlena_of(&rest[..encoding.offset(rest, keep)], call.arena)
    })
}

pub fn length(padding: Padding, encoding: Encoding, call: &Call) -> Option<Vec<i64>> {
    map_characters(call.lanes(0), call.nulls, encoding, |text, encoding| match (padding.strip(text), encoding) {
        (text, Encoding::SingleByte) => text.len() as i64,
        (text, _) => text.iter().filter(|&&byte| encoding.starts_character(byte)).count() as i64,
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
