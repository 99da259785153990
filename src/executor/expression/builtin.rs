//! Which kernel stands for which of PostgreSQL's functions.

use pgrx::pg_sys::*;

use super::form::Application;
use crate::batch::Vector;
use crate::batch::datum::payload;
use crate::batch::decimal::MAX_SCALE;
use crate::batch::kernels::Precision::{Double, Single};
use crate::batch::kernels::Width::{Big, Regular, Small};
use crate::batch::kernels::calendar::Moment::{Date, Timestamp, Timestamptz};
use crate::batch::kernels::calendar::{DAY, Field, Function, Moment};
use crate::batch::kernels::{Arithmetic, Comparison, Domain, Encoding, Kernel, Letters, Padding, Pattern, Set, Sign};
use crate::postgres::collation::{Collation, has_usual_ascii_case};
use crate::postgres::lookup::operator_function;

const COMPARISONS: [Comparison; 6] = {
    use Comparison::*;
    [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]
};

/// The functions are in the order of [`COMPARISONS`].
#[rustfmt::skip]
const COMPARING: &[([u32; 6], Domain)] = &[
    ([F_INT2EQ, F_INT2NE, F_INT2LT, F_INT2LE, F_INT2GT, F_INT2GE], Domain::Integer),
    ([F_INT4EQ, F_INT4NE, F_INT4LT, F_INT4LE, F_INT4GT, F_INT4GE], Domain::Integer),
    ([F_INT8EQ, F_INT8NE, F_INT8LT, F_INT8LE, F_INT8GT, F_INT8GE], Domain::Integer),
    ([F_INT24EQ, F_INT24NE, F_INT24LT, F_INT24LE, F_INT24GT, F_INT24GE], Domain::Integer),
    ([F_INT42EQ, F_INT42NE, F_INT42LT, F_INT42LE, F_INT42GT, F_INT42GE], Domain::Integer),
    ([F_INT28EQ, F_INT28NE, F_INT28LT, F_INT28LE, F_INT28GT, F_INT28GE], Domain::Integer),
    ([F_INT82EQ, F_INT82NE, F_INT82LT, F_INT82LE, F_INT82GT, F_INT82GE], Domain::Integer),
    ([F_INT48EQ, F_INT48NE, F_INT48LT, F_INT48LE, F_INT48GT, F_INT48GE], Domain::Integer),
    ([F_INT84EQ, F_INT84NE, F_INT84LT, F_INT84LE, F_INT84GT, F_INT84GE], Domain::Integer),
    ([F_BOOLEQ, F_BOOLNE, F_BOOLLT, F_BOOLLE, F_BOOLGT, F_BOOLGE], Domain::Integer),
    ([F_DATE_EQ, F_DATE_NE, F_DATE_LT, F_DATE_LE, F_DATE_GT, F_DATE_GE], Domain::Integer),
    ([F_TIME_EQ, F_TIME_NE, F_TIME_LT, F_TIME_LE, F_TIME_GT, F_TIME_GE], Domain::Integer),
    ([F_TIMESTAMP_EQ, F_TIMESTAMP_NE, F_TIMESTAMP_LT, F_TIMESTAMP_LE, F_TIMESTAMP_GT, F_TIMESTAMP_GE], Domain::Integer),
    ([F_TIMESTAMPTZ_EQ, F_TIMESTAMPTZ_NE, F_TIMESTAMPTZ_LT, F_TIMESTAMPTZ_LE,
      F_TIMESTAMPTZ_GT, F_TIMESTAMPTZ_GE], Domain::Integer),
    ([F_FLOAT4EQ, F_FLOAT4NE, F_FLOAT4LT, F_FLOAT4LE, F_FLOAT4GT, F_FLOAT4GE], Domain::Float(Single, Single)),
    ([F_FLOAT8EQ, F_FLOAT8NE, F_FLOAT8LT, F_FLOAT8LE, F_FLOAT8GT, F_FLOAT8GE], Domain::Float(Double, Double)),
    ([F_FLOAT48EQ, F_FLOAT48NE, F_FLOAT48LT, F_FLOAT48LE, F_FLOAT48GT, F_FLOAT48GE], Domain::Float(Single, Double)),
    ([F_FLOAT84EQ, F_FLOAT84NE, F_FLOAT84LT, F_FLOAT84LE, F_FLOAT84GT, F_FLOAT84GE], Domain::Float(Double, Single)),
    ([F_NUMERIC_EQ, F_NUMERIC_NE, F_NUMERIC_LT, F_NUMERIC_LE, F_NUMERIC_GT, F_NUMERIC_GE], Domain::Numeric),
    ([F_TEXTEQ, F_TEXTNE, F_TEXT_LT, F_TEXT_LE, F_TEXT_GT, F_TEXT_GE], Domain::Text(Padding::Significant)),
    ([F_BPCHAREQ, F_BPCHARNE, F_BPCHARLT, F_BPCHARLE, F_BPCHARGT, F_BPCHARGE], Domain::Text(Padding::Ignored)),
    ([F_UUID_EQ, F_UUID_NE, F_UUID_LT, F_UUID_LE, F_UUID_GT, F_UUID_GE], Domain::Uuid),
    ([F_DATE_EQ_TIMESTAMP, F_DATE_NE_TIMESTAMP, F_DATE_LT_TIMESTAMP, F_DATE_LE_TIMESTAMP,
      F_DATE_GT_TIMESTAMP, F_DATE_GE_TIMESTAMP], Domain::Moment(Date, Timestamp)),
    ([F_DATE_EQ_TIMESTAMPTZ, F_DATE_NE_TIMESTAMPTZ, F_DATE_LT_TIMESTAMPTZ, F_DATE_LE_TIMESTAMPTZ,
      F_DATE_GT_TIMESTAMPTZ, F_DATE_GE_TIMESTAMPTZ], Domain::Moment(Date, Timestamptz)),
    ([F_TIMESTAMP_EQ_DATE, F_TIMESTAMP_NE_DATE, F_TIMESTAMP_LT_DATE, F_TIMESTAMP_LE_DATE,
      F_TIMESTAMP_GT_DATE, F_TIMESTAMP_GE_DATE], Domain::Moment(Timestamp, Date)),
    ([F_TIMESTAMP_EQ_TIMESTAMPTZ, F_TIMESTAMP_NE_TIMESTAMPTZ, F_TIMESTAMP_LT_TIMESTAMPTZ, F_TIMESTAMP_LE_TIMESTAMPTZ,
      F_TIMESTAMP_GT_TIMESTAMPTZ, F_TIMESTAMP_GE_TIMESTAMPTZ], Domain::Moment(Timestamp, Timestamptz)),
    ([F_TIMESTAMPTZ_EQ_DATE, F_TIMESTAMPTZ_NE_DATE, F_TIMESTAMPTZ_LT_DATE, F_TIMESTAMPTZ_LE_DATE,
      F_TIMESTAMPTZ_GT_DATE, F_TIMESTAMPTZ_GE_DATE], Domain::Moment(Timestamptz, Date)),
    ([F_TIMESTAMPTZ_EQ_TIMESTAMP, F_TIMESTAMPTZ_NE_TIMESTAMP, F_TIMESTAMPTZ_LT_TIMESTAMP, F_TIMESTAMPTZ_LE_TIMESTAMP,
      F_TIMESTAMPTZ_GT_TIMESTAMP, F_TIMESTAMPTZ_GE_TIMESTAMP], Domain::Moment(Timestamptz, Timestamp)),
];

const OPERATIONS: [Arithmetic; 4] = [Arithmetic::Add, Arithmetic::Subtract, Arithmetic::Multiply, Arithmetic::Divide];

/// The functions for each of [`OPERATIONS`], and their kernel.
type Calculating = ([u32; 4], fn(Arithmetic) -> Kernel);

#[rustfmt::skip]
const CALCULATING: &[Calculating] = &[
    ([F_INT2PL, F_INT2MI, F_INT2MUL, F_INT2DIV], |operation| Kernel::Integer(operation, Small)),
    ([F_INT4PL, F_INT4MI, F_INT4MUL, F_INT4DIV], |operation| Kernel::Integer(operation, Regular)),
    ([F_INT8PL, F_INT8MI, F_INT8MUL, F_INT8DIV], |operation| Kernel::Integer(operation, Big)),
    ([F_INT24PL, F_INT24MI, F_INT24MUL, F_INT24DIV], |operation| Kernel::Integer(operation, Regular)),
    ([F_INT42PL, F_INT42MI, F_INT42MUL, F_INT42DIV], |operation| Kernel::Integer(operation, Regular)),
    ([F_INT28PL, F_INT28MI, F_INT28MUL, F_INT28DIV], |operation| Kernel::Integer(operation, Big)),
    ([F_INT82PL, F_INT82MI, F_INT82MUL, F_INT82DIV], |operation| Kernel::Integer(operation, Big)),
    ([F_INT48PL, F_INT48MI, F_INT48MUL, F_INT48DIV], |operation| Kernel::Integer(operation, Big)),
    ([F_INT84PL, F_INT84MI, F_INT84MUL, F_INT84DIV], |operation| Kernel::Integer(operation, Big)),
    ([F_FLOAT4PL, F_FLOAT4MI, F_FLOAT4MUL, F_FLOAT4DIV], |operation| Kernel::Float(operation, Single, Single)),
    ([F_FLOAT8PL, F_FLOAT8MI, F_FLOAT8MUL, F_FLOAT8DIV], |operation| Kernel::Float(operation, Double, Double)),
    ([F_FLOAT48PL, F_FLOAT48MI, F_FLOAT48MUL, F_FLOAT48DIV], |operation| Kernel::Float(operation, Single, Double)),
    ([F_FLOAT84PL, F_FLOAT84MI, F_FLOAT84MUL, F_FLOAT84DIV], |operation| Kernel::Float(operation, Double, Single)),
    ([F_NUMERIC_ADD, F_NUMERIC_SUB, F_NUMERIC_MUL, F_NUMERIC_DIV], Kernel::Numeric),
];

/// Finds a function in one of the tables, and pairs the heading of its column with the rest of its row.
fn look_up<H: Copy, R: Copy, const N: usize>(
    function: u32,
    headings: [H; N],
    table: &[([u32; N], R)],
) -> Option<(H, R)> {
    table.iter().find_map(|(functions, rest)| Some((headings[functions.iter().position(|&f| f == function)?], *rest)))
}

pub fn kernel_for(call: &Application) -> Option<Kernel> {
    let function = call.function.to_u32();
    if let Some((comparison, domain)) = look_up(function, COMPARISONS, COMPARING) {
        return comparing(domain, comparison, call);
    }
    let arithmetic = look_up(function, OPERATIONS, CALCULATING).map(|(operation, kernel)| kernel(operation));
    arithmetic
        .or_else(|| of_numbers(call))
        .or_else(|| of_strings(call))
        .or_else(|| of_calendar(call).map(Kernel::Calendar))
}

/// For a cast that goes through the output and input functions of two types.
pub fn kernel_for_text_cast(from: Oid, to: Oid) -> Option<Kernel> {
    match (from, to) {
        (TEXTOID | VARCHAROID, INT2OID) => Some(Kernel::TextToInteger(Small)),
        (TEXTOID | VARCHAROID, INT4OID) => Some(Kernel::TextToInteger(Regular)),
        (TEXTOID | VARCHAROID, INT8OID) => Some(Kernel::TextToInteger(Big)),
        (TEXTOID | VARCHAROID, NUMERICOID) => Some(Kernel::TextToNumeric),
        _ => None,
    }
}

/// How to read the values that a sort operator orders, if a kernel knows their order.
pub fn ordering_domain(operator: Oid, collation: Oid, descending: bool) -> Option<Domain> {
    let call = Application { function: operator_function(operator), collation, arguments: Vec::new() };
    let Kernel::Compare(domain, comparison) = kernel_for(&call)? else { return None };
    (comparison == if descending { Comparison::Greater } else { Comparison::Less }).then_some(domain)
}

impl Application {
    /// The datum of an argument that is a constant, and not NULL.
    pub fn constant(&self, argument: usize) -> Option<i64> {
        self.arguments.get(argument)?.cast::<Const>()?.lane()
    }

    fn constant_text(&self, argument: usize) -> Option<&[u8]> {
        payload(self.constant(argument)?)
    }
}

fn comparing(domain: Domain, comparison: Comparison, call: &Application) -> Option<Kernel> {
    if let Domain::Text(_) = domain {
        let collation = Collation::of(call.collation);
        let is_equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        if !(collation.ordered_by_bytes || (is_equality && collation.equal_by_bytes)) {
            return None;
        }
        if is_equality && let Some(text) = call.constant(1) {
            let set = Set::new(domain, &Vector::datums(vec![text], None))?;
            return Some(Kernel::Member { set, negated: comparison == Comparison::NotEqual });
        }
    }
    Some(Kernel::Compare(domain, comparison))
}

fn of_numbers(call: &Application) -> Option<Kernel> {
    let scale = |digits: i64| u8::try_from(digits).ok().filter(|&digits| digits <= MAX_SCALE);
    Some(match call.function.to_u32() {
        F_INT4_INT2 | F_INT8_INT2 | F_INT8_INT4 | F_INT4_BOOL => Kernel::Identity,
        F_INT2_INT4 | F_INT2_INT8 => Kernel::IntegerNarrow(Small),
        F_INT4_INT8 => Kernel::IntegerNarrow(Regular),
        F_INT2MOD | F_INT4MOD | F_INT8MOD | F_MOD_INT2_INT2 | F_MOD_INT4_INT4 | F_MOD_INT8_INT8 => {
            Kernel::IntegerRemainder
        }
        F_INT2UM => Kernel::IntegerSign(Sign::Negate, Small),
        F_INT4UM => Kernel::IntegerSign(Sign::Negate, Regular),
        F_INT8UM => Kernel::IntegerSign(Sign::Negate, Big),
        F_INT2ABS | F_ABS_INT2 => Kernel::IntegerSign(Sign::Absolute, Small),
        F_INT4ABS | F_ABS_INT4 => Kernel::IntegerSign(Sign::Absolute, Regular),
        F_INT8ABS | F_ABS_INT8 => Kernel::IntegerSign(Sign::Absolute, Big),
        F_FLOAT4_INT2 | F_FLOAT4_INT4 | F_FLOAT4_INT8 => Kernel::IntegerToFloat(Single),
        F_FLOAT8_INT2 | F_FLOAT8_INT4 | F_FLOAT8_INT8 => Kernel::IntegerToFloat(Double),
        F_NUMERIC_INT2 | F_NUMERIC_INT4 | F_NUMERIC_INT8 => Kernel::IntegerToNumeric,
        F_FLOAT4UM => Kernel::FloatSign(Sign::Negate, Single),
        F_FLOAT8UM => Kernel::FloatSign(Sign::Negate, Double),
        F_FLOAT4ABS | F_ABS_FLOAT4 => Kernel::FloatSign(Sign::Absolute, Single),
        F_FLOAT8ABS | F_ABS_FLOAT8 => Kernel::FloatSign(Sign::Absolute, Double),
        F_FLOAT8_FLOAT4 => Kernel::FloatWiden,
        F_NUMERIC_UMINUS => Kernel::NumericSign(Sign::Negate),
        F_NUMERIC_ABS | F_ABS_NUMERIC => Kernel::NumericSign(Sign::Absolute),
        F_ROUND_NUMERIC_INT4 => Kernel::NumericRound { scale: scale(call.constant(1)?)?, precision: None },
        F_NUMERIC_NUMERIC_INT4 => {
            let modifier = call.constant(1)? - VARHDRSZ as i64;
            Kernel::NumericRound {
                scale: scale(modifier & 0xFFFF)?,
                precision: Some(u8::try_from(modifier >> 16).ok()?),
            }
        }
        F_INT2_NUMERIC => Kernel::NumericToInteger(Small),
        F_INT4_NUMERIC => Kernel::NumericToInteger(Regular),
        F_INT8_NUMERIC => Kernel::NumericToInteger(Big),
        F_FLOAT8_NUMERIC => Kernel::NumericToFloat,
        _ => return None,
    })
}

fn encoding() -> Option<Encoding> {
    // SAFETY: both only read a global.
    let (encoding, longest) = unsafe { (GetDatabaseEncoding(), pg_database_encoding_max_length()) };
    if longest == 1 {
        Some(Encoding::SingleByte)
    } else {
        (encoding == pg_enc::PG_UTF8 as i32).then_some(Encoding::Utf8)
    }
}

fn of_strings(call: &Application) -> Option<Kernel> {
    let collation = || Collation::of(call.collation);
    let like = |negated| Some(Kernel::Like { pattern: Pattern::parse(call.constant_text(1)?, encoding()?)?, negated });
    let letters = || match collation().ascii_case {
        true => Some(Letters::OnlyAscii),
        false => has_usual_ascii_case(call.collation).then_some(Letters::AlsoOthers),
    };
    let ascii_like = |negated| {
        let pattern = call.constant_text(1).filter(|pattern| pattern.is_ascii() && letters().is_some())?;
        Some(Kernel::AsciiLike {
            pattern: Pattern::parse(&pattern.to_ascii_lowercase(), Encoding::SingleByte)?,
            negated,
        })
    };
    let substring = |keep| {
        Some(Kernel::Substring { skip: usize::try_from(call.constant(1)? - 1).ok()?, keep, encoding: encoding()? })
    };
    Some(match call.function.to_u32() {
        F_TEXTLIKE | F_BPCHARLIKE if collation().equal_by_bytes => like(false)?,
        F_TEXTNLIKE | F_BPCHARNLIKE if collation().equal_by_bytes => like(true)?,
        F_SUBSTR_TEXT_INT4 | F_SUBSTRING_TEXT_INT4 => substring(usize::MAX)?,
        F_SUBSTR_TEXT_INT4_INT4 | F_SUBSTRING_TEXT_INT4_INT4 => substring(usize::try_from(call.constant(2)?).ok()?)?,
        F_LENGTH_TEXT | F_CHAR_LENGTH_TEXT => Kernel::Length(Padding::Significant, encoding()?),
        F_LENGTH_BPCHAR | F_CHAR_LENGTH_BPCHAR => Kernel::Length(Padding::Ignored, encoding()?),
        F_TEXTCAT => Kernel::Concatenate,
        F_TEXT_BPCHAR => Kernel::Unpad,
        F_UPPER_TEXT => Kernel::Upper(letters()?),
        F_LOWER_TEXT => Kernel::Lower(letters()?),
        F_TEXTICLIKE | F_BPCHARICLIKE if collation().equal_by_bytes => ascii_like(false)?,
        F_TEXTICNLIKE | F_BPCHARICNLIKE if collation().equal_by_bytes => ascii_like(true)?,
        F_JSONB_OBJECT_FIELD_TEXT => Kernel::JsonbText(call.constant_text(1)?.into()),
        _ => return None,
    })
}

fn of_calendar(call: &Application) -> Option<Function> {
    let shift = |moment, sign: i64| Some(Function::Shift(moment, sign * microseconds(call.constant(1)?)?));
    let field = |moment| field_named(call.constant_text(0)?, moment);
    let unit = |moment| field(moment).filter(|field| !matches!(field, Field::DayOfWeek | Field::DayOfYear));
    Some(match call.function.to_u32() {
        F_TIMESTAMP_DATE => Function::Cast(Date, Timestamp),
        F_TIMESTAMPTZ_DATE => Function::Cast(Date, Timestamptz),
        F_DATE_TIMESTAMP => Function::Cast(Timestamp, Date),
        F_TIMESTAMPTZ_TIMESTAMP => Function::Cast(Timestamp, Timestamptz),
        F_DATE_TIMESTAMPTZ => Function::Cast(Timestamptz, Date),
        F_TIMESTAMP_TIMESTAMPTZ => Function::Cast(Timestamptz, Timestamp),
        F_DATE_PLI => Function::AddDays(1),
        F_DATE_MII => Function::AddDays(-1),
        F_DATE_MI => Function::DaysBetween,
        F_DATE_PL_INTERVAL => shift(Date, 1)?,
        F_DATE_MI_INTERVAL => shift(Date, -1)?,
        F_TIMESTAMP_PL_INTERVAL => shift(Timestamp, 1)?,
        F_TIMESTAMP_MI_INTERVAL => shift(Timestamp, -1)?,
        F_TIMESTAMPTZ_PL_INTERVAL => shift(Timestamptz, 1)?,
        F_TIMESTAMPTZ_MI_INTERVAL => shift(Timestamptz, -1)?,
        F_EXTRACT_TEXT_DATE => Function::Extract(field(Date)?, Date),
        F_EXTRACT_TEXT_TIMESTAMP => Function::Extract(field(Timestamp)?, Timestamp),
        F_EXTRACT_TEXT_TIMESTAMPTZ => Function::Extract(field(Timestamptz)?, Timestamptz),
        F_DATE_PART_TEXT_TIMESTAMP => Function::Part(field(Timestamp)?, Timestamp),
        F_DATE_PART_TEXT_TIMESTAMPTZ => Function::Part(field(Timestamptz)?, Timestamptz),
        F_DATE_TRUNC_TEXT_TIMESTAMP => Function::Truncate(unit(Timestamp)?, Timestamp),
        F_DATE_TRUNC_TEXT_TIMESTAMPTZ => Function::Truncate(unit(Timestamptz)?, Timestamptz),
        _ => return None,
    })
}

fn field_named(name: &[u8], moment: Moment) -> Option<Field> {
    Some(match name.to_ascii_lowercase().as_slice() {
        b"year" => Field::Year,
        b"quarter" => Field::Quarter,
        b"month" => Field::Month,
        b"day" => Field::Day,
        b"dow" => Field::DayOfWeek,
        b"doy" => Field::DayOfYear,
        b"hour" if moment != Date => Field::Hour,
        b"minute" if moment != Date => Field::Minute,
        _ => return None,
    })
}

/// The length of an interval without months, if it is too short to lead out of the range of timestamps.
fn microseconds(interval: i64) -> Option<i64> {
    const LONGEST_DAYS: u32 = 500_000;
    // SAFETY: the datum of an interval constant.
    let interval = unsafe { (interval as *const Interval).read_unaligned() };
    let short =
        interval.day.unsigned_abs() < LONGEST_DAYS && (interval.time / DAY).unsigned_abs() < LONGEST_DAYS.into();
    (interval.month == 0 && short).then(|| i64::from(interval.day) * DAY + interval.time)
}
