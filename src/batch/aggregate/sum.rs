//! The exact sum and the count of NUMERIC values. Integers come as decimals of scale 0.

use std::rc::Rc;

use super::{Accumulator, Varlenas, for_each_value, optional_datums};
use crate::batch::decimal::{Decimal, POWERS, datum_at, magnitude_bound, narrowest, unpack};
use crate::batch::{Arena, Layout, Scale, Values, Vector, resize};

/// Adds two NUMERIC datums of any size. The result lives in the arena.
pub type AddNumerics = Rc<dyn Fn(i64, i64, &mut Arena) -> i64>;

#[derive(Clone, Copy, Default)]
struct State {
    units: i64,
    count: i64,
}

/// A group's sum is `units + carry + rest`. Each later part is used only when the one before cannot take a value.
pub struct Sum {
    states: Vec<State>,
    /// The scale of all units and carries. It only grows.
    digits: u8,
    /// Empty until it is first needed.
    carries: Vec<i128>,
    rests: Varlenas,
    /// Each group's display scale: the greatest among its values. Empty while that is `digits` for all.
    shown: Vec<u8>,
    has_values: bool,
    add: AddNumerics,
    scratch: Arena,
}

impl Sum {
    pub fn new(add: AddNumerics) -> Self {
        let (states, carries, rests, shown, scratch) = Default::default();
        Self { states, digits: 0, carries, rests, shown, has_values: false, add, scratch }
    }

    /// Adds each row of `values` to its group's sum, and `weights` to the counts.
    #[inline]
    fn add_rows(&mut self, groups: &[u32], values: &Vector, weights: impl Iterator<Item = i64> + Clone) {
        if values.is_all_null() {
            return;
        }
        let values = &unpack(values);
        // A datum brings its own display scale into the rest.
        self.adopt_scale(groups, values, values.values.scale().unwrap_or(&Scale::uniform(0)));
        self.has_values = true;
        if let Some(lanes) = values.values.narrow_at(self.digits) {
            return self.add_narrow(groups, &lanes, values, weights);
        }
        for_each_value(groups, weights, values, |group, weight| self.states[group].count += weight);
        if let Some(lanes) = values.values.wide_at(self.digits) {
            return for_each_value(groups, lanes.iter(), values, |group, &units| self.carry(group, units));
        }
        let mut arena = Arena::default();
        for_each_value(groups, 0.., values, |group, row| self.add_to_rest(group, datum_at(values, row, &mut arena)));
    }

    #[inline]
    fn add_narrow(&mut self, groups: &[u32], lanes: &[i64], values: &Vector, weights: impl Iterator<Item = i64>) {
        let mut overflowed = Vec::new();
        let mut add = |states: &mut [State], group: usize, units: i64, weight: i64| {
            let state = &mut states[group];
            state.count += weight;
            match state.units.checked_add(units) {
                Some(sum) => state.units = sum,
                None => note_overflow(&mut overflowed, group, std::mem::replace(&mut state.units, units)),
            }
        };
        let states = &mut self.states[..];
        let rows = lanes.iter().zip(weights);
        if states.len() == 1 && magnitude_bound(lanes) <= i64::MAX as u64 / lanes.len() as u64 {
            let total = |(sum, count), (units, weight)| (sum + units, count + weight);
            let (units, weight) = match values.nulls.as_deref() {
                None => rows.map(|(&units, weight)| (units, weight)).fold((0, 0), total),
                Some(nulls) => {
                    let masked =
                        rows.zip(nulls).map(|((&units, weight), &null)| if null { (0, 0) } else { (units, weight) });
                    masked.fold((0, 0), total)
                }
            };
            add(states, 0, units, weight);
        } else {
            for_each_value(groups, rows, values, |group, (&units, weight)| add(states, group, units, weight));
        }
        overflowed.into_iter().for_each(|(group, units)| self.carry(group, units.into()));
    }

    /// Makes `digits` at least that of the values, and notes their display scales.
    fn adopt_scale(&mut self, groups: &[u32], values: &Vector, scale: &Scale) {
        if !self.has_values {
            self.digits = scale.digits;
        }
        if self.shown.is_empty() && (scale.digits != self.digits || scale.display.is_some()) {
            resize(&mut self.shown, self.states.len(), 0);
            for (shown, _) in self.shown.iter_mut().zip(&self.states).filter(|(_, state)| state.count > 0) {
                *shown = self.digits;
            }
        }
        if scale.digits > self.digits {
            self.rescale(scale.digits);
        }
        if !self.shown.is_empty() {
            let shown = &mut self.shown;
            for_each_value(groups, 0.., values, |group, row| shown[group] = shown[group].max(scale.display_of(row)));
        }
    }

    #[cold]
    fn rescale(&mut self, digits: u8) {
        let mut arena = Arena::default();
        let old_digits = std::mem::replace(&mut self.digits, digits);
        for group in 0..self.states.len() {
            let units = std::mem::take(&mut self.states[group].units).into();
            for units in [units, self.carries.get_mut(group).map_or(0, std::mem::take)] {
                match units.checked_mul(POWERS[usize::from(digits - old_digits)]) {
                    Some(units) => match i64::try_from(units) {
                        Ok(units) if self.states[group].units == 0 => self.states[group].units = units,
                        _ if units != 0 => self.carry(group, units),
                        _ => {}
                    },
                    None => {
                        arena.reset();
                        self.add_to_rest(group, self.decimal(group, units, old_digits).write(&mut arena));
                    }
                }
            }
        }
    }

    /// Units of scale `digits`, shown with the group's display scale.
    fn decimal(&self, group: usize, units: i128, digits: u8) -> Decimal {
        let scale = self.shown.get(group).map_or(digits, |&shown| shown.min(digits));
        Decimal { units: units / POWERS[usize::from(digits - scale)], scale }
    }

    #[inline]
    fn carry(&mut self, group: usize, units: i128) {
        if self.carries.is_empty() {
            resize(&mut self.carries, self.states.len(), 0);
        }
        // Staying clear of the limit leaves room for the 64-bit part.
        match self.carries[group].checked_add(units).filter(|sum| sum.unsigned_abs() < 1 << 126) {
            Some(sum) => self.carries[group] = sum,
            None => self.add_to_rest(group, self.decimal(group, units, self.digits).write(&mut Arena::default())),
        }
    }

    #[cold]
    fn add_to_rest(&mut self, group: usize, lane: i64) {
        self.scratch.reset();
        let rest = self.rests.get(group).unwrap_or_else(|| Decimal::default().write(&mut self.scratch));
        self.rests.set(group, Some((self.add)(rest, lane, &mut self.scratch)));
    }

    fn total_units(&self, group: usize) -> i128 {
        i128::from(self.states[group].units) + self.carries.get(group).unwrap_or(&0)
    }

    fn sums(&self, groups: &[u32], arena: &mut Arena) -> Vector {
        let groups = groups.iter().map(|&group| group as usize);
        if !self.rests.is_empty() {
            return optional_datums(groups.map(|group| {
                let sum = self.decimal(group, self.total_units(group), self.digits).write(arena);
                let sum = self.rests.get(group).map_or(sum, |rest| (self.add)(sum, rest, arena));
                (self.states[group].count > 0).then_some(sum)
            }));
        }
        let display = (!self.shown.is_empty()).then(|| groups.clone().map(|group| self.shown[group]).collect());
        let scale = Scale { digits: self.digits, display };
        let values = if self.carries.is_empty() {
            Values::Decimals(groups.clone().map(|group| self.states[group].units).collect(), scale)
        } else {
            narrowest(groups.clone().map(|group| self.total_units(group)).collect(), scale)
        };
        Vector::new(values, Some(groups.map(|group| self.states[group].count == 0).collect()))
    }
}

#[cold]
fn note_overflow(overflowed: &mut Vec<(usize, i64)>, group: usize, units: i64) {
    overflowed.push((group, units));
}

impl Accumulator for Sum {
    fn grow(&mut self, groups: usize) {
        resize(&mut self.states, groups, State::default());
        if !self.carries.is_empty() {
            resize(&mut self.carries, groups, 0);
        }
        if !self.shown.is_empty() {
            resize(&mut self.shown, groups, 0);
        }
    }

    fn update(&mut self, groups: &[u32], arguments: &[Vector]) {
        self.add_rows(groups, &arguments[0], (0..groups.len()).map(|_| 1));
    }

    fn state_layouts(&self) -> Vec<Layout> {
        vec![Layout::Numeric, Layout::ByValue]
    }

    /// The sums, NULL where there was no value, and the counts.
    fn states(&mut self, groups: &[u32], arena: &mut Arena) -> Vec<Vector> {
        let counts = groups.iter().map(|&group| self.states[group as usize].count).collect();
        vec![self.sums(groups, arena), Vector::datums(counts, None)]
    }

    fn merge(&mut self, groups: &[u32], states: &[Vector]) {
        self.add_rows(groups, &states[0], states[1].lanes().iter().copied());
    }

    fn memory(&self) -> usize {
        size_of_val(&*self.states) + size_of_val(&*self.carries) + self.shown.len() + self.rests.memory()
    }

    fn clear(&mut self) {
        *self = Self::new(Rc::clone(&self.add));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::batch::decimal::values_of;

    fn add(left: Decimal, right: Decimal) -> Decimal {
        let scale = left.scale.max(right.scale);
        Decimal { units: left.units_at(scale).unwrap() + right.units_at(scale).unwrap(), scale }
    }

    fn sum_of_groups(groups: usize) -> Sum {
        let mut sum = Sum::new(Rc::new(|_, _, _| panic!("these sums fit in 128 bits")));
        sum.grow(groups);
        sum
    }

    fn batch() -> impl Strategy<Value = Vec<(u32, Option<Decimal>)>> {
        let decimal = (prop_oneof![-99..99i64, any::<i64>()], 0..4u8)
            .prop_map(|(units, scale)| Decimal { units: units.into(), scale });
        prop::collection::vec((0..3u32, prop::option::of(decimal)), 1..4)
    }

    proptest! {
        #[test]
        fn keeps_digits_and_display_scale(batches in prop::collection::vec(batch(), 0..8), count in 1..4u32) {
            let all: Vec<u32> = (0..count).collect();
            let (mut partial, mut merged) = (sum_of_groups(all.len()), sum_of_groups(all.len()));
            let mut expected = vec![None; all.len()];
            for batch in &batches {
                let groups: Vec<u32> = batch.iter().map(|row| row.0 % count).collect();
                let nulls: Vec<bool> = batch.iter().map(|row| row.1.is_none()).collect();
                let decimals: Vec<Decimal> = batch.iter().map(|row| row.1.unwrap_or_default()).collect();
                partial.update(&groups, &[Vector::new(values_of(&decimals, Some(&nulls)).unwrap(), Some(nulls))]);
                for (&group, value) in groups.iter().zip(batch).filter_map(|(group, row)| Some((group, row.1?))) {
                    expected[group as usize] = Some(add(expected[group as usize].unwrap_or_default(), value));
                }
            }
            merged.merge(&all, &partial.states(&all, &mut Arena::default()));
            let sums = merged.results(&all, &mut Arena::default()).remove(0);
            let found: Vec<_> = (0..all.len()).map(|row| Decimal::at(&sums, row).filter(|_| !sums.is_null(row))).collect();
            prop_assert_eq!(found, expected);
        }
    }
}
