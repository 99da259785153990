//! Sums and moments of floats. Each step rounds and overflows as PostgreSQL's does.

use super::{Accumulator, for_each_value, optional_datums};
use crate::batch::kernels::Precision;
use crate::batch::{Arena, Layout, Vector, resize};

/// Raises the error for a float that has grown too large.
pub type ReportOverflow = fn();

/// The sum of floats, in their own precision.
pub struct FloatSum {
    sums: Vec<Option<f64>>,
    precision: Precision,
    overflow: ReportOverflow,
}

impl FloatSum {
    pub fn new(precision: Precision, overflow: ReportOverflow) -> Self {
        Self { sums: Vec::new(), precision, overflow }
    }
}

impl Accumulator for FloatSum {
    fn grow(&mut self, groups: usize) {
        resize(&mut self.sums, groups, None);
    }

    fn update(&mut self, groups: &[u32], arguments: &[Vector]) {
        for_each_value(groups, arguments[0].lanes(), &arguments[0], |group, &lane| {
            let value = self.precision.read(lane);
            // Adding to negative zero changes no value, not even a zero's sign.
            let old = self.sums[group].unwrap_or(-0.0);
            let sum =
                if self.precision == Precision::Single { (old as f32 + value as f32).into() } else { old + value };
            if sum.is_infinite() && !old.is_infinite() && !value.is_infinite() {
                (self.overflow)();
            }
            self.sums[group] = Some(sum);
        });
    }

    fn state_layouts(&self) -> Vec<Layout> {
        vec![Layout::ByValue]
    }

    fn states(&mut self, groups: &[u32], _: &mut Arena) -> Vec<Vector> {
        let lane = |sum| self.precision.write(sum);
        vec![optional_datums(groups.iter().map(|&group| self.sums[group as usize].map(lane)))]
    }

    fn memory(&self) -> usize {
        size_of_val(&*self.sums)
    }

    fn clear(&mut self) {
        self.sums = Vec::new();
    }
}

#[derive(Clone, Copy, Default)]
struct State {
    count: f64,
    sum: f64,
    /// The sum of squared distances from the mean.
    spread: f64,
}

impl State {
    /// One step of the algorithm of Youngs and Cramer. `None` on overflow.
    #[inline]
    fn with_value(self, value: f64) -> Option<Self> {
        let (count, sum) = (self.count + 1.0, self.sum + value);
        if self.count == 0.0 {
            return Some(Self { count, sum, spread: if value.is_finite() { 0.0 } else { f64::NAN } });
        }
        let distance = value * count - sum;
        let spread = self.spread + distance * distance / (count * self.count);
        if sum.is_infinite() || spread.is_infinite() {
            return (self.sum.is_infinite() || value.is_infinite()).then_some(Self { count, sum, spread: f64::NAN });
        }
        Some(Self { count, sum, spread })
    }

    /// `None` on overflow.
    fn with_state(self, other: Self) -> Option<Self> {
        if self.count == 0.0 || other.count == 0.0 {
            return Some(if self.count == 0.0 { other } else { self });
        }
        let (count, sum) = (self.count + other.count, self.sum + other.sum);
        let distance = self.sum / self.count - other.sum / other.count;
        let spread = self.spread + other.spread + self.count * other.count * distance * distance / count;
        let overflows =
            |result: f64, left: f64, right: f64| result.is_infinite() && left.is_finite() && right.is_finite();
        let overflowed = overflows(sum, self.sum, other.sum) || overflows(spread, self.spread, other.spread);
        (!overflowed).then_some(Self { count, sum, spread })
    }
}

/// The count, the sum and the spread of `float8` values, from which their mean and variance follow.
pub struct Moments {
    states: Vec<State>,
    overflow: ReportOverflow,
}

impl Moments {
    pub fn new(overflow: ReportOverflow) -> Self {
        Self { states: Vec::new(), overflow }
    }

    #[inline]
    fn step(&mut self, group: usize, next: impl FnOnce(State) -> Option<State>) {
        match next(self.states[group]) {
            Some(state) => self.states[group] = state,
            None => (self.overflow)(),
        }
    }
}

impl Accumulator for Moments {
    fn grow(&mut self, groups: usize) {
        resize(&mut self.states, groups, State::default());
    }

    fn update(&mut self, groups: &[u32], arguments: &[Vector]) {
        for_each_value(groups, arguments[0].lanes(), &arguments[0], |group, &lane| {
            self.step(group, |state| state.with_value(f64::from_bits(lane as u64)));
        });
    }

    fn state_layouts(&self) -> Vec<Layout> {
        vec![Layout::ByValue; 3]
    }

    fn states(&mut self, groups: &[u32], _: &mut Arena) -> Vec<Vector> {
        let column = |field: fn(&State) -> f64| {
            let lanes = groups.iter().map(|&group| field(&self.states[group as usize]).to_bits() as i64);
            Vector::datums(lanes.collect(), None)
        };
        vec![column(|state| state.count), column(|state| state.sum), column(|state| state.spread)]
    }

    fn merge(&mut self, groups: &[u32], states: &[Vector]) {
        for (row, &group) in groups.iter().enumerate() {
            let [count, sum, spread] = [0, 1, 2].map(|field| f64::from_bits(states[field].lanes()[row] as u64));
            self.step(group as usize, |state| state.with_state(State { count, sum, spread }));
        }
    }

    fn memory(&self) -> usize {
        size_of_val(&*self.states)
    }

    fn clear(&mut self) {
        self.states = Vec::new();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state_of(values: &[f64]) -> Option<State> {
        values.iter().try_fold(State::default(), |state, &value| state.with_value(value))
    }

    #[test]
    fn merged_halves_have_the_spread_of_the_whole() {
        let merged = state_of(&[1.0, 3.0]).unwrap().with_state(state_of(&[5.0, 7.0]).unwrap()).unwrap();
        assert_eq!((merged.count, merged.sum, merged.spread), (4.0, 16.0, 20.0));
    }

    #[test]
    fn only_finite_values_overflow() {
        assert!(state_of(&[f64::MAX, f64::MAX]).is_none());
        assert!(state_of(&[1.0, f64::INFINITY]).unwrap().spread.is_nan());
    }
}
