//! The built-in aggregates that have states of our own, and how their results follow from those.

use pgrx::pg_sys::{self, Aggref, Oid, TargetEntry};

use crate::batch::aggregate::{Extreme, optional_datums};
use crate::batch::decimal::{Decimal, MAX_SCALE, datum_at, values_of};
use crate::batch::kernels::{Padding, Precision};
use crate::batch::{Arena, Vector};
use crate::postgres::fmgr::Function;
use crate::postgres::node::{Ptr, nodes};

pub fn arguments(call: Ptr<Aggref>) -> Vec<Ptr> {
    // SAFETY: a target list, each of whose entries has an expression.
    unsafe { nodes::<TargetEntry>(call.args).filter_map(|entry| Ptr::new(entry.expr.cast())).collect() }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Native {
    Count,
    Sum(Number),
    Mean(Number),
    Variance(Number, Spread),
    Extreme(Extreme, Order),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    Int2,
    Int4,
    Int8,
    Numeric,
    Float(Precision),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Spread {
    of_sample: bool,
    /// The standard deviation, not the variance.
    root: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Integer,
    Float(Precision),
    Numeric,
    Text(Padding),
}

impl Native {
    pub fn of_call(call: Ptr<Aggref>) -> Option<Self> {
        // Without a declared precision, a square may be too long for a NUMERIC although the variance is not.
        let is_bounded = || arguments(call)[0].result_typmod() >= 0;
        Self::of(call.aggfnoid).filter(|native| !matches!(native, Self::Variance(Number::Numeric, _)) || is_bounded())
    }

    pub fn of(aggregate: Oid) -> Option<Self> {
        use pg_sys::*;
        const NUMBERS: [Number; 6] = [
            Number::Int2,
            Number::Int4,
            Number::Int8,
            Number::Numeric,
            Number::Float(Precision::Single),
            Number::Float(Precision::Double),
        ];
        const SUMS: [u32; 6] = [F_SUM_INT2, F_SUM_INT4, F_SUM_INT8, F_SUM_NUMERIC, F_SUM_FLOAT4, F_SUM_FLOAT8];
        const MEANS: [u32; 6] = [F_AVG_INT2, F_AVG_INT4, F_AVG_INT8, F_AVG_NUMERIC, F_AVG_FLOAT4, F_AVG_FLOAT8];
        #[rustfmt::skip]
        const SPREADS: [(bool, bool, [u32; 6]); 6] = [
            (false, false, [F_VAR_POP_INT2, F_VAR_POP_INT4, F_VAR_POP_INT8,
                            F_VAR_POP_NUMERIC, F_VAR_POP_FLOAT4, F_VAR_POP_FLOAT8]),
            (true, false, [F_VAR_SAMP_INT2, F_VAR_SAMP_INT4, F_VAR_SAMP_INT8,
                           F_VAR_SAMP_NUMERIC, F_VAR_SAMP_FLOAT4, F_VAR_SAMP_FLOAT8]),
            (true, false, [F_VARIANCE_INT2, F_VARIANCE_INT4, F_VARIANCE_INT8,
                           F_VARIANCE_NUMERIC, F_VARIANCE_FLOAT4, F_VARIANCE_FLOAT8]),
            (false, true, [F_STDDEV_POP_INT2, F_STDDEV_POP_INT4, F_STDDEV_POP_INT8,
                           F_STDDEV_POP_NUMERIC, F_STDDEV_POP_FLOAT4, F_STDDEV_POP_FLOAT8]),
            (true, true, [F_STDDEV_SAMP_INT2, F_STDDEV_SAMP_INT4, F_STDDEV_SAMP_INT8,
                          F_STDDEV_SAMP_NUMERIC, F_STDDEV_SAMP_FLOAT4, F_STDDEV_SAMP_FLOAT8]),
            (true, true, [F_STDDEV_INT2, F_STDDEV_INT4, F_STDDEV_INT8,
                          F_STDDEV_NUMERIC, F_STDDEV_FLOAT4, F_STDDEV_FLOAT8]),
        ];
        const EXTREMES: [(u32, u32, Order); 14] = [
            (F_MIN_INT2, F_MAX_INT2, Order::Integer),
            (F_MIN_INT4, F_MAX_INT4, Order::Integer),
            (F_MIN_INT8, F_MAX_INT8, Order::Integer),
            (F_MIN_DATE, F_MAX_DATE, Order::Integer),
            (F_MIN_TIME, F_MAX_TIME, Order::Integer),
            (F_MIN_TIMESTAMP, F_MAX_TIMESTAMP, Order::Integer),
            (F_MIN_TIMESTAMPTZ, F_MAX_TIMESTAMPTZ, Order::Integer),
            (F_BOOL_AND, F_BOOL_OR, Order::Integer),
            (F_EVERY, F_BOOL_OR, Order::Integer),
            (F_MIN_FLOAT4, F_MAX_FLOAT4, Order::Float(Precision::Single)),
            (F_MIN_FLOAT8, F_MAX_FLOAT8, Order::Float(Precision::Double)),
            (F_MIN_NUMERIC, F_MAX_NUMERIC, Order::Numeric),
            (F_MIN_TEXT, F_MAX_TEXT, Order::Text(Padding::Significant)),
            (F_MIN_BPCHAR, F_MAX_BPCHAR, Order::Text(Padding::Ignored)),
        ];

        let aggregate = aggregate.to_u32();
        let number = |family: [u32; 6]| Some(NUMBERS[family.iter().position(|&member| member == aggregate)?]);
        let variance = |(of_sample, root, family)| Some(Self::Variance(number(family)?, Spread { of_sample, root }));
        let extreme = |(least, greatest, order): (u32, u32, Order)| {
            let extreme = if aggregate == least { Extreme::Least } else { Extreme::Greatest };
            [least, greatest].contains(&aggregate).then_some(Self::Extreme(extreme, order))
        };
        matches!(aggregate, F_COUNT_ | F_COUNT_ANY)
            .then_some(Self::Count)
            .or_else(|| number(SUMS).map(Self::Sum))
            .or_else(|| number(MEANS).map(Self::Mean))
            .or_else(|| SPREADS.into_iter().find_map(variance))
            .or_else(|| EXTREMES.into_iter().find_map(extreme))
    }

    /// Whether it also needs the exact sum of its argument's squares.
    pub fn needs_squares(self) -> bool {
        matches!(self, Self::Variance(number, _) if !matches!(number, Number::Float(_)))
    }
}

/// Makes an aggregate's result from the columns of its states.
pub enum Finish {
    FirstColumn,
    /// A sum of small integers is a `bigint`.
    Bigint,
    Mean {
        divide: Function,
    },
    Variance(Spread, Box<Numerics>),
    FloatMean,
    FloatVariance(Spread),
}

impl Finish {
    pub fn of(native: Native) -> Self {
        match native {
            Native::Sum(Number::Int2 | Number::Int4) => Self::Bigint,
            Native::Count | Native::Sum(_) | Native::Extreme(..) => Self::FirstColumn,
            Native::Mean(Number::Float(_)) => Self::FloatMean,
            Native::Mean(_) => Self::Mean { divide: Function::new(pg_sys::F_NUMERIC_DIV, 2, Oid::INVALID) },
            Native::Variance(Number::Float(_), spread) => Self::FloatVariance(spread),
            Native::Variance(_, spread) => Self::Variance(spread, Box::new(Numerics::new())),
        }
    }

    pub fn apply(&self, columns: &[&Vector], arena: &mut Arena) -> Vector {
        let rows = 0..columns[0].len();
        let float = |column: usize, row: usize| Precision::Double.read(columns[column].lanes()[row]);
        match self {
            Self::FirstColumn => columns[0].clone(),
            Self::Bigint => {
                let sums = columns[0];
                optional_datums(
                    rows.map(|row| Some(Decimal::at(sums, row).filter(|_| !sums.is_null(row))?.units as i64)),
                )
            }
            Self::Mean { divide } => mean(columns[0], columns[1].lanes(), *divide, arena),
            Self::Variance(spread, numerics) => optional_datums(rows.map(|row| {
                let count = columns[1].lanes()[row];
                (count > i64::from(spread.of_sample)).then(|| {
                    let sums = Decimal::at(columns[0], row).zip(Decimal::at(columns[2], row));
                    if let Some(result) = sums.and_then(|(sum, squares)| spread.of_decimals(count.into(), sum, squares))
                    {
                        return result.write(arena);
                    }
                    let (sum, squares) = (datum_at(columns[0], row, arena), datum_at(columns[2], row, arena));
                    numerics.variance(*spread, count, sum, squares, arena)
                })
            })),
            Self::FloatMean => optional_datums(
                rows.map(|row| (float(0, row) > 0.0).then(|| Precision::Double.write(float(1, row) / float(0, row)))),
            ),
            Self::FloatVariance(spread) => optional_datums(rows.map(|row| {
                let freedom = float(0, row) - f64::from(u8::from(spread.of_sample));
                let variance = float(2, row) / freedom;
                (freedom > 0.0).then(|| Precision::Double.write(if spread.root { variance.sqrt() } else { variance }))
            })),
        }
    }
}

fn whole(units: i128) -> Decimal {
    Decimal { units, scale: 0 }
}

fn mean(sums: &Vector, counts: &[i64], divide: Function, arena: &mut Arena) -> Vector {
    let quotient = |(row, &count): (usize, &i64)| match count {
        0 => Some(Decimal::default()),
        _ => Decimal::at(sums, row)?.divide(whole(count.into())),
    };
    let quotients: Option<Vec<Decimal>> = counts.iter().enumerate().map(quotient).collect();
    if let Some(values) = quotients.and_then(|quotients| values_of(&quotients, sums.nulls.as_deref())) {
        return Vector { values, nulls: sums.nulls.clone() };
    }
    optional_datums(counts.iter().enumerate().map(|(row, &count)| {
        (count > 0).then(|| divide.call_into(&[datum_at(sums, row, arena), whole(count.into()).write(arena)], arena))
    }))
}

impl Spread {
    /// As [`Numerics::variance`], if every step fits in 128 bits.
    fn of_decimals(self, count: i128, sum: Decimal, squares: Decimal) -> Option<Decimal> {
        let scale = Some(2 * sum.scale).filter(|&scale| scale <= MAX_SCALE)?;
        let units = squares.units_at(scale)?.checked_mul(count)? - sum.units.checked_mul(sum.units)?;
        if units <= 0 {
            return Some(Decimal::default());
        }
        let variance = Decimal { units, scale }.divide(whole(count * (count - i128::from(self.of_sample))))?;
        if !self.root {
            return Some(variance);
        }
        let square = variance.units_at(2 * variance.scale)?;
        let root = square.isqrt();
        Some(Decimal { units: root + i128::from(square - root * root > root), scale: variance.scale })
    }
}

/// PostgreSQL's own arithmetic.
pub struct Numerics {
    compare: Function,
    subtract: Function,
    multiply: Function,
    divide: Function,
    root: Function,
    round: Function,
    scale: Function,
}

impl Numerics {
    fn new() -> Self {
        let function = |oid: u32, count| Function::new(oid, count, Oid::INVALID);
        Self {
            compare: function(pg_sys::F_NUMERIC_CMP, 2),
            subtract: function(pg_sys::F_NUMERIC_SUB, 2),
            multiply: function(pg_sys::F_NUMERIC_MUL, 2),
            divide: function(pg_sys::F_NUMERIC_DIV, 2),
            root: function(pg_sys::F_SQRT_NUMERIC, 1),
            round: function(pg_sys::F_ROUND_NUMERIC_INT4, 2),
            scale: function(pg_sys::F_SCALE, 1),
        }
    }

    fn variance(&self, spread: Spread, count: i64, sum: i64, squares: i64, arena: &mut Arena) -> i64 {
        /// Enough digits that rounding a root with few digits a second time cannot change it.
        const GUARDED_SCALE: i64 = 100;

        let count = i128::from(count);
        let scaled_squares = self.multiply.call_into(&[whole(count).write(arena), squares], arena);
        let squared_sum = self.multiply.call_into(&[sum, sum], arena);
        let excess = self.subtract.call_into(&[scaled_squares, squared_sum], arena);
        // NaN has no scale.
        if self.scale.call_nullable(&[excess]).is_none() {
            return excess;
        }
        let zero = Decimal::default().write(arena);
        if self.compare.call(&[excess, zero]) as i32 <= 0 {
            return zero;
        }
        let pairs = whole(count * (count - i128::from(spread.of_sample))).write(arena);
        let variance = self.divide.call_into(&[excess, pairs], arena);
        if !spread.root {
            return variance;
        }
        // The standard deviation has the variance's scale, where `sqrt` may choose a greater one.
        let scale = self.scale.call(&[variance]);
        let root = self.root.call_into(&[variance], arena);
        if self.scale.call(&[root]) == scale {
            return root;
        }
        let padded = self.round.call_into(&[variance, GUARDED_SCALE], arena);
        self.round.call_into(&[self.root.call_into(&[padded], arena), scale], arena)
    }
}
