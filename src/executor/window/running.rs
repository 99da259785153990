//! The window functions, each of which carries its state from one batch to the next.

use std::rc::Rc;

use pgrx::pg_sys::{self, Oid};

use super::Start;
use crate::batch::aggregate::{Extreme, optional_datums};
use crate::batch::decimal::{Decimal, datum_at, unpack, values_of};
use crate::batch::{Arena, Layout, Scale, Values, Vector};
use crate::executor::aggregate::native::{Finish, Native, Number, Order};
use crate::postgres::fmgr::Function;

#[derive(Clone, Copy)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

impl Ranking {
    pub fn of(function: Oid) -> Option<Self> {
        match function.to_u32() {
            pg_sys::F_ROW_NUMBER => Some(Self::RowNumber),
            pg_sys::F_RANK_ => Some(Self::Rank),
            pg_sys::F_DENSE_RANK_ => Some(Self::DenseRank),
            _ => None,
        }
    }
}

pub struct Ranker {
    ranking: Ranking,
    row_number: i64,
    rank: i64,
}

impl Ranker {
    pub fn new(ranking: Ranking) -> Self {
        Self { ranking, row_number: 0, rank: 0 }
    }

    pub fn advance(&mut self, starts: &[Start]) -> Vector {
        let rank = |&start: &Start| {
            if start == Start::Partition {
                (self.row_number, self.rank) = (0, 0);
            }
            self.row_number += 1;
            self.rank = match (self.ranking, start) {
                (Ranking::Rank | Ranking::DenseRank, Start::Row) => self.rank,
                (Ranking::DenseRank, _) => self.rank + 1,
                _ => self.row_number,
            };
            self.rank
        };
        Vector::datums(starts.iter().map(rank).collect(), None)
    }
}

/// A sum, a least or a greatest value. Integers and dates are decimals without a fraction.
#[derive(Clone)]
enum Value {
    Scaled(Decimal),
    /// A NUMERIC datum, and the memory that holds it.
    Datum(i64, Rc<Arena>),
}

impl Value {
    fn owning(make: impl FnOnce(&mut Arena) -> i64) -> Self {
        let mut arena = Arena::default();
        Self::Datum(make(&mut arena), Rc::new(arena))
    }

    fn datum(&self, arena: &mut Arena) -> i64 {
        match self {
            Self::Scaled(decimal) => decimal.write(arena),
            Self::Datum(lane, _owner) => Layout::Numeric.copy(*lane, arena),
        }
    }

    fn scaled(&self) -> Option<Decimal> {
        if let Self::Scaled(decimal) = self { Some(*decimal) } else { None }
    }
}

/// An aggregate over the rows of the partition so far.
pub struct Accumulator {
    native: Native,
    /// PostgreSQL's way to combine two NUMERIC values, for those that are not scaled integers.
    combine: Function,
    finish: Finish,
    value: Option<Value>,
    count: i64,
    arena: Arena,
}

impl Accumulator {
    pub fn supports(native: Native) -> bool {
        match native {
            Native::Sum(number) | Native::Mean(number) => !matches!(number, Number::Float(_)),
            _ => matches!(native, Native::Count | Native::Extreme(_, Order::Integer | Order::Numeric)),
        }
    }

    pub fn new(native: Native) -> Self {
        let combine = match native {
            Native::Extreme(Extreme::Least, _) => pg_sys::F_NUMERIC_SMALLER,
            Native::Extreme(Extreme::Greatest, _) => pg_sys::F_NUMERIC_LARGER,
            _ => pg_sys::F_NUMERIC_ADD,
        };
        let (combine, finish) = (Function::new(combine, 2, Oid::INVALID), Finish::of(native));
        Self { native, combine, finish, value: None, count: 0, arena: Arena::default() }
    }

    /// Takes in a batch. Returns the result as it stood before each row whose start is at least `step`.
    pub fn advance(&mut self, arguments: &Vector, starts: &[Start], step: Start) -> Vector {
        let is_numeric = matches!(
            self.native,
            Native::Sum(Number::Numeric) | Native::Mean(Number::Numeric) | Native::Extreme(_, Order::Numeric)
        );
        let arguments = if is_numeric { unpack(arguments) } else { arguments.clone() };
        if let Some(results) = self.advance_narrow(&arguments, is_numeric, starts, step) {
            return results;
        }
        let mut states = Vec::new();
        for (row, &start) in starts.iter().enumerate() {
            if start >= step {
                states.push((self.value.clone(), self.count));
            }
            if start == Start::Partition {
                (self.value, self.count) = (None, 0);
            }
            if arguments.is_null(row) {
                continue;
            }
            self.count += 1;
            if is_numeric {
                let copy = |arena: &mut Arena| Layout::Numeric.copy(datum_at(&arguments, row, arena), arena);
                self.add(Decimal::at(&arguments, row).map_or_else(|| Value::owning(copy), Value::Scaled));
            } else if self.native != Native::Count {
                self.add(Value::Scaled(Decimal { units: arguments.lanes()[row].into(), scale: 0 }));
            }
        }
        self.results(&states)
    }

    /// The same in 64 bits, or no change at all if the values differ in scale or outgrow that.
    fn advance_narrow(
        &mut self,
        arguments: &Vector,
        is_numeric: bool,
        starts: &[Start],
        step: Start,
    ) -> Option<Vector> {
        let (lanes, scale) = match &arguments.values {
            Values::Datums(lanes) if !is_numeric && self.native != Native::Count => (lanes, 0),
            Values::Decimals(lanes, Scale { digits, display: None }) if is_numeric => (lanes, *digits),
            _ => return None,
        };
        let carried = self.value.as_ref().map_or(Some(Decimal { units: 0, scale }), Value::scaled)?;
        let mut value = i64::try_from(carried.units).ok().filter(|_| carried.scale == scale)?;
        let mut count = self.count;
        let (mut values, mut counts, mut steps) = (vec![0; starts.len() + 1], vec![0; starts.len() + 1], 0);
        let nulls = arguments.nulls.as_deref();
        for (row, (&start, &lane)) in starts.iter().zip(&**lanes).enumerate() {
            (values[steps], counts[steps]) = (value, count);
            steps += usize::from(start >= step);
            count = if start == Start::Partition { 0 } else { count };
            if !nulls.is_some_and(|nulls| nulls[row]) {
                value = match self.native {
                    _ if count == 0 => lane,
                    Native::Extreme(Extreme::Least, _) => value.min(lane),
                    Native::Extreme(Extreme::Greatest, _) => value.max(lane),
                    _ => value.checked_add(lane)?,
                };
                count += 1;
            }
        }
        (self.value, self.count) =
            ((count > 0).then_some(Value::Scaled(Decimal { units: value.into(), scale })), count);
        values.truncate(steps);
        counts.truncate(steps);
        let values = match self.native {
            Native::Extreme(_, Order::Integer) => Values::Datums(values.into()),
            _ => Values::Decimals(values.into(), Scale::uniform(scale)),
        };
        let values = Vector::new(values, Some(counts.iter().map(|&count| count == 0).collect()));
        self.arena.reset();
        Some(self.finish.apply(&[&values, &Vector::datums(counts, None)], &mut self.arena))
    }

    /// The result after the last row.
    pub fn result(&mut self) -> Vector {
        self.results(&[(self.value.clone(), self.count)])
    }

    #[inline]
    fn add(&mut self, new: Value) {
        self.value = Some(match &self.value {
            None => new,
            Some(old) => self.combine_scaled(old, &new).map(Value::Scaled).unwrap_or_else(|| {
                Value::owning(|arena| self.combine.call_into(&[old.datum(arena), new.datum(arena)], arena))
            }),
        });
    }

    /// Of two equal values the later is kept, with its display scale, as PostgreSQL does.
    #[inline]
    fn combine_scaled(&self, old: &Value, new: &Value) -> Option<Decimal> {
        let (old, new) = (old.scaled()?, new.scaled()?);
        let scale = old.scale.max(new.scale);
        let (a, b) = (old.units_at(scale)?, new.units_at(scale)?);
        Some(match self.native {
            Native::Extreme(Extreme::Least, _) if a < b => old,
            Native::Extreme(Extreme::Greatest, _) if a > b => old,
            Native::Extreme(..) => new,
            _ => Decimal { units: a.checked_add(b)?, scale },
        })
    }

    fn results(&mut self, states: &[(Option<Value>, i64)]) -> Vector {
        self.arena.reset();
        let counts = Vector::datums(states.iter().map(|(_, count)| *count).collect(), None);
        let values = states.iter().map(|(value, _)| value.as_ref());
        let values = match self.native {
            Native::Count => return counts,
            Native::Extreme(_, Order::Integer) => {
                optional_datums(values.map(|value| Some(value?.scaled()?.units as i64)))
            }
            _ => {
                let nulls: Vec<bool> = values.clone().map(|value| value.is_none()).collect();
                let scaled = values.clone().map(|value| value.map_or(Some(Decimal::default()), Value::scaled));
                match scaled.collect::<Option<Vec<_>>>().and_then(|scaled| values_of(&scaled, Some(&nulls))) {
                    Some(scaled) => Vector::new(scaled, Some(nulls)),
                    None => optional_datums(values.map(|value| Some(value?.datum(&mut self.arena)))),
                }
            }
        };
        self.finish.apply(&[&values, &counts], &mut self.arena)
    }
}
