//! Dates and timestamps, which count days and microseconds from 2000-01-01.
//!
//! The kernels give up outside the years 1 to 9999, which leaves infinities, the years BC and all range errors to
//! PostgreSQL. They also give up on `timestamptz` in a zone whose offset has ever changed.

use super::loops::{map, try_map, try_zip};
use super::{Call, Precision};
use crate::batch::{Scale, Values};

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
const FIRST_DAY: i64 = -730_119;
const LAST_DAY: i64 = 2_921_939;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Date,
    Timestamp,
    Timestamptz,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Year,
    Quarter,
    Month,
    Day,
    DayOfWeek,
    DayOfYear,
    Hour,
    Minute,
}

#[derive(Clone, Copy, Debug)]
pub enum Function {
    Cast(Moment, Moment),
    /// Adds microseconds. A date becomes a timestamp.
    Shift(Moment, i64),
    /// Adds the second argument, times this factor, to a date.
    AddDays(i64),
    DaysBetween,
    /// These three read their second argument. `extract` gives NUMERIC and `date_part` a float.
    Extract(Field, Moment),
    Part(Field, Moment),
    Truncate(Field, Moment),
}

#[inline(always)]
fn is_unusual(day: i64) -> bool {
    !(FIRST_DAY..=LAST_DAY).contains(&day)
}

impl Moment {
    fn offset(self, call: &Call) -> Option<i64> {
        if self == Self::Timestamptz { (call.fixed_zone)().map(|seconds| seconds * SECOND) } else { Some(0) }
    }

    /// An argument as timestamps on the session's wall clock.
    pub(super) fn local(self, argument: usize, call: &Call) -> Option<Vec<i64>> {
        let (lanes, offset) = (call.lanes(argument), self.offset(call)?);
        if self == Self::Date {
            return try_map(lanes, call.nulls, |day| (day.wrapping_mul(DAY), is_unusual(day)));
        }
        try_map(lanes, call.nulls, |time| {
            let local = time.wrapping_add(offset);
            (local, !(FIRST_DAY * DAY..LAST_DAY * DAY).contains(&local))
        })
    }

    fn of_local(self, times: &[i64], call: &Call) -> Option<Vec<i64>> {
        let offset = self.offset(call)?;
        Some(match self {
            Self::Date => map(times, |time| time.div_euclid(DAY)),
            _ => map(times, |time| time.wrapping_sub(offset)),
        })
    }
}

/// A day in the Gregorian calendar.
struct Civil {
    year: i64,
    month: i64,
    day: i64,
}

impl Civil {
    /// Counts in years that start in March, so that a leap day comes last.
    #[inline(always)]
    fn of(day: i64) -> Self {
        let quarter_days = (day as u32).wrapping_add(730_425).wrapping_mul(4) | 3;
        let (century, of_century) = (quarter_days / 146_097, (quarter_days % 146_097) | 3);
        let (year, of_year) = (100 * century + of_century / 1461, of_century % 1461 / 4);
        let month = (5 * of_year + 2) / 153;
        let day = of_year - (153 * month + 2) / 5 + 1;
        let (year, month) = if month < 10 { (year, month + 3) } else { (year + 1, month - 9) };
        Self { year: year.into(), month: month.into(), day: day.into() }
    }

    /// The day number of the first of a month of its year.
    #[inline(always)]
    fn first_of(&self, month: i64) -> i64 {
        let (year, month) = if month > 2 { (self.year, month - 3) } else { (self.year - 1, month + 9) };
        365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 - 730_425
    }
}

impl Field {
    #[inline(always)]
    fn of(self, time: i64) -> i64 {
        let day = time.div_euclid(DAY);
        match self {
            Self::Year => Civil::of(day).year,
            Self::Quarter => (Civil::of(day).month + 2) / 3,
            Self::Month => Civil::of(day).month,
            Self::Day => Civil::of(day).day,
            Self::DayOfWeek => (day + 6).rem_euclid(7),
            Self::DayOfYear => day - Civil::of(day).first_of(1) + 1,
            Self::Hour => time.rem_euclid(DAY) / HOUR,
            Self::Minute => time.rem_euclid(HOUR) / MINUTE,
        }
    }

    #[inline(always)]
    fn truncate(self, time: i64) -> i64 {
        let first_of = |month: fn(i64) -> i64| {
            let civil = Civil::of(time.div_euclid(DAY));
            civil.first_of(month(civil.month)).wrapping_mul(DAY)
        };
        match self {
            Self::Year => first_of(|_| 1),
            Self::Quarter => first_of(|month| month - (month - 1) % 3),
            Self::Month => first_of(|month| month),
            Self::Day | Self::DayOfWeek | Self::DayOfYear => time.wrapping_sub(time.rem_euclid(DAY)),
            Self::Hour => time.wrapping_sub(time.rem_euclid(HOUR)),
            Self::Minute => time.wrapping_sub(time.rem_euclid(MINUTE)),
        }
    }
}

impl Function {
    pub(super) fn run(self, call: &Call) -> Option<Values> {
        let fields = |field: Field, moment: Moment| Some(map(&moment.local(1, call)?, |time| field.of(time)));
        let lanes = match self {
            Self::Cast(from, to) => to.of_local(&from.local(0, call)?, call)?,
            Self::Shift(moment, by) => {
                let result = if moment == Moment::Date { Moment::Timestamp } else { moment };
                result.of_local(&map(&moment.local(0, call)?, |time| time.wrapping_add(by)), call)?
            }
            Self::AddDays(factor) => try_zip(call.lanes(0), call.lanes(1), call.nulls, |day, days| {
                let result = day.wrapping_add(days.wrapping_mul(factor));
                (result, is_unusual(day) | is_unusual(result))
            })?,
            Self::DaysBetween => try_zip(call.lanes(0), call.lanes(1), call.nulls, |a, b| {
                (a.wrapping_sub(b), is_unusual(a) | is_unusual(b))
            })?,
            Self::Extract(field, moment) => {
                return Some(Values::Decimals(fields(field, moment)?.into(), Scale::uniform(0)));
            }
            Self::Part(field, moment) => map(&fields(field, moment)?, |value| Precision::Double.write(value as f64)),
            Self::Truncate(field, moment) => {
                moment.of_local(&map(&moment.local(1, call)?, |time| field.truncate(time)), call)?
            }
        };
        Some(Values::Datums(lanes.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_day_follows_the_one_before() {
        let (mut year, mut month, mut day) = (1, 1, 1);
        for number in FIRST_DAY..=LAST_DAY {
            let civil = Civil::of(number);
            assert_eq!((civil.year, civil.month, civil.day), (year, month, day));
            assert_eq!(civil.first_of(month) + day - 1, number);
            let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
            let length = [31, 28 + i64::from(leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month as usize - 1];
            (year, month, day) = match (month, day == length) {
                (12, true) => (year + 1, 1, 1),
                (_, true) => (year, month + 1, 1),
                (_, false) => (year, month, day + 1),
            };
        }
        assert_eq!((year, month, day), (10_000, 1, 1));
    }
}
