//! Hashes and compares the keys of joins and aggregates.

use std::rc::Rc;

use pgrx::pg_sys::{self, Oid};

use crate::batch::datum::{payload, unpadded};
use crate::batch::decimal::{Decimal, datum_at, unpack};
use crate::batch::hash::code::{
    self, NULL_WORD, bytes_word, decimal_word, float_word, hashed_word, integer_word, padded_word,
};
use crate::batch::kernels::{Padding, Precision, ordered_bits, vectorized};
use crate::batch::{Arena, Dictionary, Layout, Values, Vector, prefetch};
use crate::postgres::collation::Collation;
use crate::postgres::datum::detoasted;
use crate::postgres::fmgr::{Function, require_callable};
use crate::postgres::lookup::operator_function;
use crate::postgres::node::Ptr;

const UUID: Layout = Layout::Fixed(16);

/// The two arguments of an equality operator, whose types may differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

/// How the values of one key are hashed and compared.
#[derive(Clone, Copy)]
pub enum KeyKind {
    Integer,
    /// With the precision of each side.
    Float([Precision; 2]),
    Numeric {
        trim_scale: Function,
        equal: Function,
    },
    /// A varlena that is equal only to the same bytes.
    Bytes,
    /// `char(n)`.
    Padded,
    Uuid,
    /// With the hash function of each side.
    Other {
        hash: [Function; 2],
        equal: Function,
    },
}

impl KeyKind {
    /// Whether an operator's values are made words without a call of PostgreSQL for each.
    pub fn has_own_words(operator: Oid, collation: Oid) -> bool {
        let function = operator_function(operator);
        function.to_u32() == pg_sys::F_NUMERIC_EQ || Self::plain(function, collation).is_some()
    }

    /// `operator` is hashable.
    pub fn of(operator: Oid, collation: Oid) -> Self {
        let function = operator_function(operator);
        require_callable(function);
        Self::plain(function, collation).unwrap_or_else(|| {
            let equal = Function::new(function, 2, collation);
            if function.to_u32() == pg_sys::F_NUMERIC_EQ {
                return Self::Numeric { trim_scale: Function::new(pg_sys::F_TRIM_SCALE, 1, collation), equal };
            }
            let (mut left, mut right) = (Oid::INVALID, Oid::INVALID);
            // SAFETY: takes any OID.
            let found = unsafe { pg_sys::get_op_hash_functions(operator, &mut left, &mut right) };
            assert!(found, "could not find hash function for hash operator {}", operator.to_u32());
            Self::Other { hash: [left, right].map(|hash| Function::new(hash, 1, collation)), equal }
        })
    }

    /// For a join's condition, from which a polymorphic function learns its types.
    pub fn of_condition(equality: Ptr<pg_sys::OpExpr>) -> Self {
        let kind = Self::of(equality.opno, equality.inputcollid);
        if let Self::Other { equal, .. } = kind {
            equal.stand_for(equality.node());
        }
        kind
    }

    /// The kinds that never call PostgreSQL, by equality function.
    fn plain(function: Oid, collation: Oid) -> Option<Self> {
        use Precision::{Double, Single};
        use pg_sys::*;
        let bytewise = || Collation::of(collation).equal_by_bytes;
        Some(match function.to_u32() {
            F_INT2EQ | F_INT4EQ | F_INT8EQ | F_INT24EQ | F_INT42EQ | F_INT28EQ | F_INT82EQ | F_INT48EQ | F_INT84EQ
            | F_BOOLEQ | F_DATE_EQ | F_TIME_EQ | F_TIMESTAMP_EQ | F_TIMESTAMPTZ_EQ => Self::Integer,
            F_FLOAT4EQ => Self::Float([Single, Single]),
            F_FLOAT48EQ => Self::Float([Single, Double]),
            F_FLOAT84EQ => Self::Float([Double, Single]),
            F_FLOAT8EQ => Self::Float([Double, Double]),
            F_BYTEAEQ => Self::Bytes,
            F_TEXTEQ if bytewise() => Self::Bytes,
            F_BPCHAREQ if bytewise() => Self::Padded,
            F_UUID_EQ => Self::Uuid,
            _ => return None,
        })
    }

    /// Sets the word of each row, and brings the values into the form that is quickest to compare.
    pub fn words(&self, side: Side, vector: &mut Vector, words: &mut Vec<i64>, arena: &mut Arena) {
        if let Self::Numeric { .. } = self {
            *vector = unpack(vector);
        }
        if let (Self::Bytes | Self::Padded, Some(dictionary)) = (self, vector.dictionary()) {
            let known = dictionary.words(if let Self::Padded = self { Padding::Ignored } else { Padding::Significant });
            return map_lanes(vector.lanes(), vector, words, |lane| known[Dictionary::id_of(lane)]);
        }
        match (self, &vector.values) {
            (Self::Integer, _) => vectorized(
                #[inline(always)]
                || map_lanes(vector.lanes(), vector, words, integer_word),
            ),
            (Self::Float(precisions), _) => {
                map_lanes(vector.lanes(), vector, words, |lane| float_word(precisions[side as usize].read(lane)));
            }
            (Self::Numeric { .. }, Values::Decimals(lanes, scale)) => {
                map_lanes(lanes, vector, words, |units| decimal_word(units.into(), scale.digits.into()));
            }
            (Self::Numeric { .. }, Values::Wide(lanes, scale)) => {
                map_lanes(lanes, vector, words, |units| decimal_word(units, scale.digits.into()));
            }
            (Self::Numeric { trim_scale, .. }, Values::Datums(lanes)) => {
                map_lanes(lanes, vector, words, |lane| numeric_word(lane, *trim_scale));
            }
            (Self::Bytes, _) => string_words(vector, words, arena, bytes_word),
            (Self::Padded, _) => string_words(vector, words, arena, padded_word),
            (Self::Uuid, _) => map_lanes(vector.lanes(), vector, words, |lane| bytes_word(UUID.image(lane))),
            (Self::Other { hash, .. }, _) => {
                let hash = |lane| hash[side as usize].call_nullable(&[lane]).unwrap_or(0) as u32;
                map_lanes(vector.lanes(), vector, words, |lane| hashed_word(code::mix(hash(lane).into())));
            }
        }
    }

    /// Clears `same[i]` where the two rows of pair `i` differ. Two NULLs are the same.
    fn compare(&self, pairs: Pairs, same: &mut [bool]) {
        let (left, right) = (pairs.left, pairs.right);
        let shares_strings = left.dictionary().zip(right.dictionary()).is_some_and(|(a, b)| Rc::ptr_eq(a, b));
        // A user's operator may return NULL even for a value and itself.
        let is_reflexive = !matches!(self, Self::Other { .. });
        if is_reflexive && (shares_strings || matches!(self, Self::Integer)) && pairs.are_identical() {
            return;
        }
        if matches!(self, Self::Bytes | Self::Padded)
            && right.len() >= pairs.right_rows.len()
            && right.dictionary().is_none()
        {
            prefetch_strings(right, pairs.right_rows.iter().map(|&row| row as usize));
        }
        match self {
            Self::Integer => pairs.compare_lanes(same, |left, right| left == right),
            Self::Float([left_precision, right_precision]) => pairs.compare_lanes(same, |left, right| {
                ordered_bits(left_precision.read(left)) == ordered_bits(right_precision.read(right))
            }),
            Self::Numeric { equal, .. } => pairs.compare_rows(same, |left_row, right_row| {
                if let Some((left, right)) = Decimal::at(left, left_row).zip(Decimal::at(right, right_row)) {
                    let scale = left.scale.max(right.scale);
                    return left.units_at(scale) == right.units_at(scale);
                }
                let arena = &mut Arena::default();
                equal.call(&[datum_at(left, left_row, arena), datum_at(right, right_row, arena)]) != 0
            }),
            Self::Bytes => pairs.compare_lanes(same, |left, right| left == right || bytes(left) == bytes(right)),
            Self::Padded => pairs.compare_lanes(same, |left, right| {
                left == right || bytes(left) == bytes(right) || unpadded(bytes(left)) == unpadded(bytes(right))
            }),
            Self::Uuid => pairs.compare_lanes(same, |left, right| UUID.image(left) == UUID.image(right)),
            Self::Other { equal, .. } => {
                pairs.compare_lanes(same, |left, right| equal.call_nullable(&[left, right]).is_some_and(|is| is != 0))
            }
        }
    }
}

#[inline]
fn bytes<'a>(lane: i64) -> &'a [u8] {
    payload(lane).expect("an encoded key is not toasted")
}

/// Strings often lie scattered over a table. The loops that read them branch too much to overlap the cache misses.
#[inline]
fn prefetch_strings(vector: &Vector, rows: impl Iterator<Item = usize>) {
    const TYPICAL_BYTES: i64 = 48;
    let (lanes, nulls) = (vector.lanes(), vector.nulls.as_deref());
    rows.filter(|&row| nulls.is_none_or(|nulls| !nulls[row])).for_each(|row| {
        prefetch(lanes[row] as *const u8);
        prefetch((lanes[row] + TYPICAL_BYTES) as *const u8);
    });
}

/// Detoasts the vector if it has to.
#[inline(always)]
fn string_words(vector: &mut Vector, words: &mut Vec<i64>, arena: &mut Arena, word: impl Fn(&[u8]) -> i64) {
    prefetch_strings(vector, 0..vector.len());
    loop {
        let mut is_plain = true;
        map_lanes(
            vector.lanes(),
            vector,
            words,
            #[inline(always)]
            |lane| {
                let text = payload(lane);
                is_plain &= text.is_some();
                word(text.unwrap_or_default())
            },
        );
        if is_plain {
            return;
        }
        *vector = detoasted(vector, arena);
    }
}

fn numeric_word(lane: i64, trim_scale: Function) -> i64 {
    let word = |decimal: Decimal| decimal_word(decimal.units, decimal.scale.into());
    Decimal::read(lane).map(word).unwrap_or_else(|| {
        // Without its trailing zeroes the value may fit after all. If not, its bytes are now the same for all equals.
        let mut arena = Arena::default();
        let trimmed = trim_scale.call_into(&[lane], &mut arena);
        Decimal::read(trimmed).map_or_else(|| hashed_word(code::mix(bytes_word(bytes(trimmed)) as u64)), word)
    })
}

#[inline(always)]
fn map_lanes<T: Copy>(lanes: &[T], vector: &Vector, words: &mut Vec<i64>, mut word: impl FnMut(T) -> i64) {
    words.resize(lanes.len(), 0);
    match vector.nulls.as_deref() {
        None => {
            for (slot, &lane) in words.iter_mut().zip(lanes) {
                *slot = word(lane);
            }
        }
        Some(nulls) => {
            for ((slot, &lane), &null) in words.iter_mut().zip(lanes).zip(nulls) {
                *slot = if null { NULL_WORD } else { word(lane) };
            }
        }
    }
}

/// Rows of one key on both sides, to be compared one to one.
#[derive(Clone, Copy)]
struct Pairs<'a> {
    left: &'a Vector,
    left_rows: &'a [u32],
    right: &'a Vector,
    right_rows: &'a [u32],
}

impl Pairs<'_> {
    /// Whether all have the same lane, or NULL, on both sides. Without a branch, their cache misses overlap.
    fn are_identical(self) -> bool {
        let (left, right) = (self.left.lanes(), self.right.lanes());
        let rows = self.left_rows.iter().zip(self.right_rows).map(|(&left, &right)| (left as usize, right as usize));
        let is_null = |nulls: Option<&[bool]>, row: usize| nulls.is_some_and(|nulls| nulls[row]);
        match (self.left.nulls.as_deref(), self.right.nulls.as_deref()) {
            (None, None) => rows.fold(0, |differences, (a, b)| differences | left[a] ^ right[b]) == 0,
            (left_nulls, right_nulls) => rows.fold(true, |all, (a, b)| {
                let null = is_null(left_nulls, a);
                all & (null == is_null(right_nulls, b)) & (null | (left[a] == right[b]))
            }),
        }
    }

    #[inline]
    fn compare_rows(self, same: &mut [bool], equal: impl Fn(usize, usize) -> bool) {
        let (left_nulls, right_nulls) = (self.left.nulls.as_deref(), self.right.nulls.as_deref());
        let is_null = |nulls: Option<&[bool]>, row: usize| nulls.is_some_and(|nulls| nulls[row]);
        for ((same, &left), &right) in same.iter_mut().zip(self.left_rows).zip(self.right_rows) {
            let (left, right) = (left as usize, right as usize);
            *same &= match (is_null(left_nulls, left), is_null(right_nulls, right)) {
                (false, false) => equal(left, right),
                (left_is_null, right_is_null) => left_is_null == right_is_null,
            };
        }
    }

    #[inline]
    fn compare_lanes(self, same: &mut [bool], equal: impl Fn(i64, i64) -> bool) {
        let (left, right) = (self.left.lanes(), self.right.lanes());
        self.compare_rows(same, |left_row, right_row| equal(left[left_row], right[right_row]));
    }
}

/// Turns the keys of one side's batches into codes, as [`code`] describes them.
pub struct Encoder {
    kinds: Vec<KeyKind>,
    side: Side,
    words: Vec<Vec<i64>>,
    arena: Arena,
}

/// The key code of each row of a batch.
pub struct Codes {
    pub codes: Vec<u64>,
    pub all_exact: bool,
}

impl Codes {
    pub fn from_vector(vector: &Vector) -> Self {
        let codes: Vec<u64> = bytemuck::cast_slice(vector.lanes()).to_vec();
        Self { all_exact: code::is_exact(codes.iter().fold(0, |bits, code| bits | code)), codes }
    }
}

impl Encoder {
    pub fn new(kinds: Vec<KeyKind>, side: Side) -> Self {
        Self { words: vec![Vec::new(); kinds.len()], kinds, side, arena: Arena::default() }
    }

    pub fn key_count(&self) -> usize {
        self.kinds.len()
    }

    /// Whether computing codes again costs less than keeping them.
    pub fn is_cheap(&self) -> bool {
        self.kinds.iter().all(|kind| matches!(kind, KeyKind::Integer))
    }

    /// Replaces each key with an equal vector that is fit for [`Self::same`] and valid until the next call.
    pub fn encode(&mut self, keys: &mut [Vector], rows: usize) -> Codes {
        self.arena.reset();
        for ((kind, key), words) in self.kinds.iter().zip(keys).zip(&mut self.words) {
            kind.words(self.side, key, words, &mut self.arena);
        }
        let words: Vec<&[i64]> = self.words.iter().map(Vec::as_slice).collect();
        let mut codes = Vec::new();
        let all_exact = code::fold(&words, rows, &mut codes);
        Codes { codes, all_exact }
    }

    /// For each pair of rows, whether all keys are equal or NULL on both sides.
    pub fn same<'a>(
        &self,
        (left, left_rows): (impl IntoIterator<Item = &'a Vector>, &[u32]),
        (right, right_rows): (impl IntoIterator<Item = &'a Vector>, &[u32]),
    ) -> Vec<bool> {
        let mut same = vec![true; left_rows.len()];
        for ((kind, left), right) in self.kinds.iter().zip(left).zip(right) {
            kind.compare(Pairs { left, left_rows, right, right_rows }, &mut same);
        }
        same
    }
}
