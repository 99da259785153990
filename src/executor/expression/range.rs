//! Comparisons of a column of integers, dates or NUMERIC with constants: the commonest filter.

use pgrx::pg_sys::{Const, Var};

use super::leaf::Column;
use super::logic::{Need, Truth};
use super::{BoxedTerm, Rows, Scope, Term};
use crate::batch::decimal::{Decimal, POWERS, unpack};
use crate::batch::kernels::{Comparison, Domain, Mask};
use crate::batch::{Values, Vector};
use crate::postgres::node::Ptr;

/// `column comparison value`.
#[derive(Clone, Copy)]
pub struct Bound {
    column: usize,
    is_numeric: bool,
    comparison: Comparison,
    value: Decimal,
}

impl Bound {
    pub fn of(domain: Domain, comparison: Comparison, arguments: &[Ptr], scope: Scope) -> Option<Self> {
        let (variable, constant) = (arguments[0].cast::<Var>()?, arguments[1].cast::<Const>()?);
        let lane = constant.lane().filter(|_| comparison != Comparison::NotEqual)?;
        let value = match domain {
            Domain::Integer => Decimal { units: lane.into(), scale: 0 },
            Domain::Numeric => Decimal::read(lane)?,
            _ => return None,
        };
        Some(Self { column: scope.column(variable), is_numeric: domain == Domain::Numeric, comparison, value })
    }

    /// The least and the greatest lane that pass, at a scale.
    fn limits(self, scale: u8) -> Option<(i128, i128)> {
        let (floor, ceiling) = match self.value.scale.checked_sub(scale) {
            Some(extra @ 1..) => {
                let divisor = POWERS[usize::from(extra)];
                (self.value.units.div_euclid(divisor), -(-self.value.units).div_euclid(divisor))
            }
            _ => self.value.units_at(scale).map(|units| (units, units))?,
        };
        Some(match self.comparison {
            Comparison::Less => (i128::MIN, ceiling.saturating_sub(1)),
            Comparison::LessOrEqual => (i128::MIN, floor),
            Comparison::Greater => (floor.saturating_add(1), i128::MAX),
            Comparison::GreaterOrEqual => (ceiling, i128::MAX),
            Comparison::Equal | Comparison::NotEqual => (ceiling, floor),
        })
    }
}

/// Bounds on one column. Each comes with the general term for it, for NUMERIC that does not fit in 64 bits.
pub struct Range(Vec<(Bound, BoxedTerm)>);

impl Range {
    pub fn new(bound: Bound, general: BoxedTerm) -> Self {
        Self(vec![(bound, general)])
    }

    /// Takes over the other's bounds, if they are on the same column.
    pub fn absorb(&mut self, other: &mut Self) -> bool {
        let is_same = self.0[0].0.column == other.0[0].0.column;
        if is_same {
            self.0.append(&mut other.0);
        }
        is_same
    }

    fn test_lanes(&self, values: &Values) -> Option<Mask> {
        let (lanes, scale) = match values {
            Values::Datums(lanes) if !self.0[0].0.is_numeric => (lanes, 0),
            Values::Decimals(lanes, scale) => (lanes, scale.digits),
            _ => return None,
        };
        let (mut least, mut greatest) = (i128::from(i64::MIN), i128::from(i64::MAX));
        for (bound, _) in &self.0 {
            let (low, high) = bound.limits(scale)?;
            (least, greatest) = (least.max(low), greatest.min(high));
        }
        if least > greatest {
            return Some(Mask::empty(lanes.len()));
        }
        let (least, greatest) = (least as i64, greatest as i64);
        Some(!Mask::of(lanes, |lane| (lane < least) | (lane > greatest)))
    }
}

impl Term for Range {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        self.test(rows, Need::Value).into_vector()
    }

    fn test(&mut self, rows: Rows, need: Need) -> Truth {
        let Bound { column, is_numeric, .. } = self.0[0].0;
        let column = Column(column).evaluate(rows);
        let column = if is_numeric { unpack(&column) } else { column };
        let yes = self.test_lanes(&column.values).unwrap_or_else(|| {
            let mut yes = !Mask::empty(rows.len());
            self.0.iter_mut().for_each(|(_, general)| yes &= &general.test(rows, need).yes);
            yes
        });
        Truth::unless_null(yes, column.nulls.as_deref())
    }

    fn is_cheap(&self) -> bool {
        true
    }

    fn as_range(&mut self) -> Option<&mut Range> {
        Some(self)
    }
}
