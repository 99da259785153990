//! Reads a field of `jsonb` from its stored form.
//!
//! An object is a header with the number of its pairs, an entry for each key and then for each value, and their bytes
//! in the same order. An entry has a kind, and either the length of its bytes or where they end.

use super::Call;
use super::loops::try_rows;
use crate::batch::Arena;
use crate::batch::datum::{payload, varlena_of};
use crate::batch::decimal::{Decimal, POWERS};

/// Of a header or an entry.
const NUMBER_MASK: u32 = 0x0FFF_FFFF;
const IS_OBJECT: u32 = 1 << 29;
const HAS_END: u32 = 1 << 31;

const STRING: u32 = 0;
const NUMERIC: u32 = 1;
const FALSE: u32 = 2;
const TRUE: u32 = 3;
const NULL: u32 = 4;

/// `->>`. It gives up at a field that is an object or an array.
pub fn field_text(key: &[u8], call: &mut Call) -> Option<Vec<i64>> {
    let documents = call.lanes(0);
    let mut nulls = vec![true; documents.len()];
    let lanes = try_rows(documents.len(), call.nulls, |row| {
        let text = match field(payload(documents[row])?, key) {
            None | Some((NULL, _)) => return Some(0),
            Some((STRING, bytes)) => varlena_of(bytes, call.arena),
            Some((NUMERIC, image)) => text_of(Decimal::read(image.as_ptr() as i64)?, call.arena),
            Some((FALSE, _)) => varlena_of(b"false", call.arena),
            Some((TRUE, _)) => varlena_of(b"true", call.arena),
            Some(_) => return None,
        };
        nulls[row] = false;
        Some(text)
    })?;
    call.result_nulls = Some(nulls);
    Some(lanes)
}

/// The kind and the bytes of a field, if the document is an object that has it.
#[inline]
fn field<'a>(document: &'a [u8], key: &[u8]) -> Option<(u32, &'a [u8])> {
    let (header, rest) = document.split_first_chunk()?;
    let header = Some(u32::from_le_bytes(*header)).filter(|header| header & IS_OBJECT != 0)?;
    let pairs = (header & NUMBER_MASK) as usize;
    let (entries, bytes) = rest.split_at(2 * pairs * size_of::<u32>());
    let mut items = entries.as_chunks().0.iter().scan(0, |end, entry| {
        let (entry, start) = (u32::from_le_bytes(*entry), *end);
        *end = (entry & NUMBER_MASK) as usize + if entry & HAS_END == 0 { start } else { 0 };
        Some((entry >> 28 & 7, start, *end))
    });
    items.by_ref().take(pairs).find(|&(_, start, end)| bytes[start..end] == *key)?;
    let (kind, start, end) = items.nth(pairs - 1)?;
    Some((kind, &bytes[if kind == NUMERIC { start.next_multiple_of(4) } else { start }..end]))
}

fn text_of(number: Decimal, arena: &mut Arena) -> i64 {
    let (sign, scale) = (if number.units < 0 { "-" } else { "" }, usize::from(number.scale));
    let (magnitude, unit) = (number.units.unsigned_abs(), POWERS[scale] as u128);
    let text = match scale {
        0 => number.units.to_string(),
        _ => format!("{sign}{}.{:0scale$}", magnitude / unit, magnitude % unit),
    };
    varlena_of(text.as_bytes(), arena)
}
