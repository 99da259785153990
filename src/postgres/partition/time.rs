//! Turns a comparison on a cast or truncated time into limits on the time itself.
//!
//! Such functions are not monotonic: a zone may have two midnights, or step back across one. So each step between
//! local and universal time widens the limits by the least and greatest offsets that the zone has near them.

use std::ffi::{CStr, c_int, c_long};

use pgrx::pg_sys::{self, Datum, Oid};

use super::support::Relation;
use crate::postgres::node::Ptr;

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
const EPOCH_JULIAN_DAY: i64 = 2_451_545;
const EPOCH_UNIX_SECONDS: i64 = 946_684_800;
/// Years 1 to 9999, roughly. Nothing is concluded from other values, so that no arithmetic can overflow.
const ORDINARY_DAYS: std::ops::Range<i64> = -729_000..2_900_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TimeType {
    Date,
    Timestamp,
    Timestamptz,
}

impl TimeType {
    pub fn of(type_oid: Oid) -> Option<Self> {
        match type_oid {
            pg_sys::DATEOID => Some(Self::Date),
            pg_sys::TIMESTAMPOID => Some(Self::Timestamp),
            pg_sys::TIMESTAMPTZOID => Some(Self::Timestamptz),
            _ => None,
        }
    }

    /// The step that carries limits on a time of this type over to one of another.
    fn step_to(self, other: Self) -> Option<Step> {
        match (self == Self::Timestamptz, other == Self::Timestamptz) {
            (true, false) => Some(Step::ToLocal),
            (false, true) => Some(Step::ToUniversal),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Micros(i64),
    Week,
    Months(i32),
}

impl Unit {
    fn named(name: &[u8]) -> Option<Self> {
        Some(match &name.to_ascii_lowercase()[..] {
            b"second" => Self::Micros(SECOND),
            b"minute" => Self::Micros(60 * SECOND),
            b"hour" => Self::Micros(3600 * SECOND),
            b"day" => Self::Micros(DAY),
            b"week" => Self::Week,
            b"month" => Self::Months(1),
            b"quarter" => Self::Months(3),
            b"year" => Self::Months(12),
            _ => return None,
        })
    }

    /// The start of the unit after the one that holds `time`.
    fn next_start(self, time: i64) -> i64 {
        match self {
            Self::Micros(length) => time - time.rem_euclid(length) + length,
            // Times count from a Saturday, and weeks start on Monday.
            Self::Week => Self::Micros(7 * DAY).next_start(time - 2 * DAY) + 2 * DAY,
            // SAFETY: plain arithmetic on an ordinary day.
            Self::Months(length) => unsafe {
                let (mut year, mut month, mut day) = (0, 0, 0);
                pg_sys::j2date((time.div_euclid(DAY) + EPOCH_JULIAN_DAY) as i32, &mut year, &mut month, &mut day);
                let next = ((year * 12 + month - 1) / length + 1) * length;
                (i64::from(pg_sys::date2j(next / 12, next % 12 + 1, 1)) - EPOCH_JULIAN_DAY) * DAY
            },
        }
    }
}

/// Carries limits on a function's result back to its argument.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    ToLocal,
    ToUniversal,
    Untruncate(Unit),
}

/// Inclusive limits.
#[derive(Clone, Copy, Default)]
pub(super) struct Limits {
    pub low: Option<i64>,
    pub high: Option<i64>,
}

impl Limits {
    fn map(self, low: impl Fn(i64) -> i64, high: impl Fn(i64) -> i64) -> Self {
        Self { low: self.low.map(low), high: self.high.map(high) }
    }

    fn after(self, step: Step) -> Self {
        match step {
            Step::ToLocal => self.map(|low| low + offsets_near(low).0, |high| high + offsets_near(high).1),
            Step::ToUniversal => self.map(|low| low - offsets_near(low).1, |high| high - offsets_near(high).0),
            Step::Untruncate(unit) => self.map(|low| unit.next_start(low - 1), |high| unit.next_start(high) - 1),
        }
    }
}

/// The least and greatest offsets from universal time that can apply to a local or universal time.
fn offsets_near(time: i64) -> (i64, i64) {
    // No offset reaches eight days, but a window that wide would often hold a clock change that cannot matter.
    let (least, greatest) = offsets_within(time, 8 * DAY);
    offsets_within(time, least.abs().max(greatest.abs()) + (greatest - least) + DAY)
}

fn offsets_within(time: i64, reach: i64) -> (i64, i64) {
    let unix = |time: i64| time.div_euclid(SECOND) + EPOCH_UNIX_SECONDS;
    let (mut at, mut least, mut greatest) = (unix(time - reach), i64::MAX, i64::MIN);
    loop {
        let (mut offset, mut later_offset, mut summer, mut later_summer): (c_long, c_long, c_int, c_int) = (0, 0, 0, 0);
        let mut change = 0;
        // SAFETY: the session always has a zone, and the other pointers are to locals.
        let found = unsafe {
            let zone = pg_sys::session_timezone;
            pg_sys::pg_next_dst_boundary(
                &at,
                &mut offset,
                &mut summer,
                &mut change,
                &mut later_offset,
                &mut later_summer,
                zone,
            )
        };
        if found < 0 {
            return (-8 * DAY, 8 * DAY);
        }
        (least, greatest) = (least.min(offset * SECOND), greatest.max(offset * SECOND));
        if found == 0 || change > unix(time + reach) {
            return (least, greatest);
        }
        at = change.max(at + 1);
    }
}

/// The way from a value that is compared with a function of a key, back to the key.
pub(super) struct Preimage {
    value_type: TimeType,
    steps: Vec<Step>,
    key_type: TimeType,
}

impl Preimage {
    /// For `expression`, if it is made of casts and truncations around something that `is_key` accepts.
    pub fn new(mut expression: Ptr, value_type: Oid, is_key: impl Fn(Ptr) -> bool) -> Option<Self> {
        let value_type = TimeType::of(value_type)?;
        let mut current = TimeType::of(expression.result_type())?;
        let mut steps = Vec::from_iter(value_type.step_to(current));
        while !is_key(expression) {
            let call = expression.cast::<pg_sys::FuncExpr>()?;
            let arguments: Vec<Ptr> = call.operands().collect();
            expression = *arguments.last()?;
            let argument = TimeType::of(expression.result_type())?;
            let unit = match call.funcid.to_u32() {
                pg_sys::F_DATE_TIMESTAMP | pg_sys::F_DATE_TIMESTAMPTZ => Some(Unit::Micros(DAY)),
                pg_sys::F_DATE_TRUNC_TEXT_TIMESTAMP | pg_sys::F_DATE_TRUNC_TEXT_TIMESTAMPTZ => {
                    Some(unit_of(arguments[0])?)
                }
                pg_sys::F_TIMESTAMP_DATE
                | pg_sys::F_TIMESTAMP_TIMESTAMPTZ
                | pg_sys::F_TIMESTAMPTZ_DATE
                | pg_sys::F_TIMESTAMPTZ_TIMESTAMP => None,
                _ => return None,
            };
            steps.extend(current.step_to(TimeType::Timestamp));
            steps.extend(unit.map(Step::Untruncate));
            steps.extend(TimeType::Timestamp.step_to(argument));
            current = argument;
        }
        Some(Self { value_type, steps, key_type: current })
    }

    pub fn depends_on_zone(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::ToLocal | Step::ToUniversal))
    }

    /// Limits on the key, as values of its type.
    pub fn limits(&self, relation: Relation, value: Datum) -> Limits {
        let (days, micros) = match self.value_type {
            TimeType::Date => (i64::from(value.value() as i32), 0),
            _ => ((value.value() as i64).div_euclid(DAY), (value.value() as i64).rem_euclid(DAY)),
        };
        if !ORDINARY_DAYS.contains(&days) {
            return Limits::default();
        }
        let time = days * DAY + micros;
        let (low, high) = match relation {
            Relation::Less => (None, Some(time - 1)),
            Relation::AtMost => (None, Some(time)),
            Relation::Equal => (Some(time), Some(time)),
            Relation::AtLeast => (Some(time), None),
            Relation::Greater => (Some(time + 1), None),
            Relation::Unequal => (None, None),
        };
        let limits = self.steps.iter().fold(Limits { low, high }, |limits, &step| limits.after(step));
        match self.key_type {
            TimeType::Date => limits.map(|low| (low - 1).div_euclid(DAY) + 1, |high| high.div_euclid(DAY)),
            _ => limits,
        }
    }
}

fn unit_of(argument: Ptr) -> Option<Unit> {
    let name = argument.cast::<pg_sys::Const>().filter(|name| !name.constisnull)?;
    // SAFETY: the first argument of `date_trunc` is text.
    Unit::named(unsafe { CStr::from_ptr(pg_sys::text_to_cstring(name.constvalue.cast_mut_ptr())) }.to_bytes())
}
