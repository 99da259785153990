//! PostgreSQL's strict built-in functions over whole vectors.
//!
//! A kernel never reports an error. Where PostgreSQL would, or where a value is unusual (NaN, infinite, toasted, too
//! long), it gives up, and the caller runs PostgreSQL's function over the batch instead.

pub mod calendar;
mod float;
mod integer;
mod jsonb;
mod like;
mod loops;
mod mask;
mod numeric;
mod set;
mod text;

pub use self::float::{Precision, ordered_bits};
pub use self::integer::Width;
pub use self::like::Pattern;
pub use self::loops::{positions, vectorized};
pub use self::mask::Mask;
pub use self::set::Set;
pub use self::text::{Encoding, Letters, Padding};
use super::datum::uuids;
use super::{Arena, Values, Vector};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Negate,
    Absolute,
}

/// How the two sides of a comparison are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    /// Also dates, times, timestamps and booleans.
    Integer,
    Float(Precision, Precision),
    Numeric,
    /// Compared byte by byte.
    Text(Padding),
    Uuid,
    /// A date or timestamp on the left, and one of another kind on the right.
    Moment(calendar::Moment, calendar::Moment),
}

pub enum Kernel {
    Compare(Domain, Comparison),
    /// A cast that leaves the lane as it is.
    Identity,
    Integer(Arithmetic, Width),
    IntegerRemainder,
    IntegerSign(Sign, Width),
    IntegerNarrow(Width),
    IntegerToFloat(Precision),
    IntegerToNumeric,
    Float(Arithmetic, Precision, Precision),
    FloatSign(Sign, Precision),
    FloatWiden,
    Numeric(Arithmetic),
    NumericSign(Sign),
    /// To `scale` digits after the point, giving up beyond `precision` digits in all.
    NumericRound {
        scale: u8,
        precision: Option<u8>,
    },
    NumericToInteger(Width),
    NumericToFloat,
    Calendar(calendar::Function),
    Like {
        pattern: Pattern,
        negated: bool,
    },
    /// ILIKE, with a pattern in lower case. It gives up on a string that is not ASCII.
    AsciiLike {
        pattern: Pattern,
        negated: bool,
    },
    /// `->>` with this key.
    JsonbText(Box<[u8]>),
    /// Skips and keeps so many characters.
    Substring {
        skip: usize,
        keep: usize,
        encoding: Encoding,
    },
    Length(Padding, Encoding),
    /// Whether the first argument is in the set.
    Member {
        set: Set,
        negated: bool,
    },
    /// Casts of text that is written in the plainest way.
    TextToInteger(Width),
    TextToNumeric,
    Concatenate,
    Unpad,
    Upper(Letters),
    Lower(Letters),
}

/// The arguments of one call, all of one length.
pub struct Call<'a> {
    pub arguments: &'a [Vector],
    /// The rows where some argument is NULL. Their results are ignored.
    pub nulls: Option<&'a [bool]>,
    /// A kernel that may give NULL for other rows sets this to all rows that are NULL.
    pub result_nulls: Option<Vec<bool>>,
    /// For results passed by reference.
    pub arena: &'a mut Arena,
    /// The session's seconds east of UTC, if they never change.
    pub fixed_zone: fn() -> Option<i64>,
}

impl<'a> Call<'a> {
    fn lanes(&self, argument: usize) -> &'a [i64] {
        self.arguments[argument].lanes()
    }
}

impl Kernel {
    /// `None` if it gives up.
    pub fn run(&self, call: &mut Call) -> Option<Values> {
        let lanes = match *self {
            Self::Compare(domain, comparison) => compare(domain, comparison, call),
            Self::Identity => return Some(call.arguments[0].values.clone()),
            Self::Integer(operation, width) => integer::arithmetic(operation, width, call),
            Self::IntegerRemainder => integer::remainder(call),
            Self::IntegerSign(sign, width) => integer::sign(sign, width, call),
            Self::IntegerNarrow(width) => integer::narrow(call.lanes(0), width, call.nulls),
            Self::IntegerToFloat(precision) => Some(float::from_integers(call.lanes(0), precision)),
            Self::IntegerToNumeric => return numeric::from_integers(call),
            Self::Float(operation, left, right) => float::arithmetic(operation, left, right, call),
            Self::FloatSign(sign, precision) => Some(float::sign(sign, precision, call.lanes(0))),
            Self::FloatWiden => Some(float::widen(call.lanes(0))),
            Self::Numeric(operation) => return numeric::arithmetic(operation, call),
            Self::NumericSign(sign) => return numeric::sign(sign, call),
            Self::NumericRound { scale, precision } => return numeric::round(scale, precision, call),
            Self::NumericToInteger(width) => numeric::to_integers(width, call),
            Self::NumericToFloat => numeric::to_floats(call),
            Self::Calendar(function) => return function.run(call),
            Self::Like { ref pattern, negated } => {
                text::map(call.lanes(0), call.nulls, |text| (pattern.matches(text) != negated).into())
            }
            Self::AsciiLike { ref pattern, negated } => {
                text::map_lower_ascii(call, |text| (pattern.matches(text) != negated).into())
            }
            Self::JsonbText(ref key) => jsonb::field_text(key, call),
            Self::Substring { skip, keep, encoding } => text::substring(skip, keep, encoding, call),
            Self::Length(padding, encoding) => text::length(padding, encoding, call),
            Self::Member { ref set, negated } => {
                let found = set.find(&call.arguments[0])?;
                Some(if negated { loops::map(&found, |found| found ^ 1) } else { found })
            }
            Self::TextToInteger(width) => text::to_integers(width, call),
            Self::TextToNumeric => return text::to_numerics(call),
            Self::Concatenate => text::concatenate(call),
            Self::Unpad => text::unpad(call),
            Self::Upper(letters) => text::convert(<[u8]>::make_ascii_uppercase, letters, call),
            Self::Lower(letters) => text::convert(<[u8]>::make_ascii_lowercase, letters, call),
        };
        lanes.map(|lanes| Values::Datums(lanes.into()))
    }
}

fn compare(domain: Domain, comparison: Comparison, call: &Call) -> Option<Vec<i64>> {
    match domain {
        Domain::Integer => Some(comparison.over(call.lanes(0), call.lanes(1))),
        Domain::Float(left, right) => Some(float::compare(comparison, left, right, call)),
        Domain::Numeric => numeric::compare(comparison, call),
        Domain::Text(padding) => text::compare(comparison, padding, call),
        Domain::Uuid => Some(comparison.over(&uuids(&call.arguments[0]), &uuids(&call.arguments[1]))),
        Domain::Moment(left, right) => Some(comparison.over(&left.local(0, call)?, &right.local(1, call)?)),
    }
}

impl Comparison {
    fn over<T: Copy + Ord>(self, left: &[T], right: &[T]) -> Vec<i64> {
        match self {
            Self::Equal => loops::zip(left, right, |a, b| (a == b).into()),
            Self::NotEqual => loops::zip(left, right, |a, b| (a != b).into()),
            Self::Less => loops::zip(left, right, |a, b| (a < b).into()),
            Self::LessOrEqual => loops::zip(left, right, |a, b| (a <= b).into()),
            Self::Greater => Self::Less.over(right, left),
            Self::GreaterOrEqual => Self::LessOrEqual.over(right, left),
        }
    }
}
