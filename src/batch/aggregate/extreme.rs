//! `min` and `max`.

use std::cmp::Ordering;

use super::{Accumulator, Varlenas, for_each_value, optional_datums};
use crate::batch::decimal::{Decimal, datum_at, unpack, values_of};
use crate::batch::{Arena, Layout, Scale, Values, Vector, resize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    Least,
    Greatest,
}

impl Extreme {
    #[inline]
    fn choose(self, left: i64, right: i64) -> i64 {
        if self == Self::Least { left.min(right) } else { left.max(right) }
    }

    /// Whether a new value that compares so with the best one takes its place.
    #[inline]
    fn prefers(self, new_to_best: Ordering) -> bool {
        new_to_best == if self == Self::Least { Ordering::Less } else { Ordering::Greater }
    }
}

/// For a type passed by value, whose lanes are ordered as the integers that `rank` makes of them.
pub struct LaneExtreme<R> {
    best: Vec<Option<i64>>,
    extreme: Extreme,
    rank: R,
}

impl<R: Fn(i64) -> i64> LaneExtreme<R> {
    pub fn new(extreme: Extreme, rank: R) -> Self {
        Self { best: Vec::new(), extreme, rank }
    }
}

impl<R: Fn(i64) -> i64> Accumulator for LaneExtreme<R> {
    fn grow(&mut self, groups: usize) {
        resize(&mut self.best, groups, None);
    }

    fn update(&mut self, groups: &[u32], arguments: &[Vector]) {
        let flip = if self.extreme == Extreme::Least { !0 } else { 0 };
        let merit = |lane| (self.rank)(lane) ^ flip;
        let best = &mut self.best[..];
        for_each_value(groups, arguments[0].lanes(), &arguments[0], |group, &lane| {
            if best[group].is_none_or(|best| merit(lane) > merit(best)) {
                best[group] = Some(lane);
            }
        });
    }

    fn state_layouts(&self) -> Vec<Layout> {
        vec![Layout::ByValue]
    }

    fn states(&mut self, groups: &[u32], _: &mut Arena) -> Vec<Vector> {
        vec![optional_datums(groups.iter().map(|&group| self.best[group as usize]))]
    }

    fn memory(&self) -> usize {
        size_of_val(&*self.best)
    }

    fn clear(&mut self) {
        self.best = Vec::new();
    }
}

/// For strings, which `compare` is given as datums.
pub struct TextExtreme<C> {
    best: Varlenas,
    extreme: Extreme,
    compare: C,
}

impl<C: Fn(i64, i64) -> Ordering> TextExtreme<C> {
    pub fn new(extreme: Extreme, compare: C) -> Self {
        Self { best: Varlenas::default(), extreme, compare }
    }
}

impl<C: Fn(i64, i64) -> Ordering> Accumulator for TextExtreme<C> {
    fn grow(&mut self, _: usize) {}

    fn update(&mut self, groups: &[u32], arguments: &[Vector]) {
        for_each_value(groups, arguments[0].lanes(), &arguments[0], |group, &lane| {
            if self.best.get(group).is_none_or(|best| self.extreme.prefers((self.compare)(lane, best))) {
                self.best.set(group, Some(lane));
            }
        });
    }

    fn state_layouts(&self) -> Vec<Layout> {
        vec![Layout::Varlena]
    }

    fn states(&mut self, groups: &[u32], _: &mut Arena) -> Vec<Vector> {
        vec![optional_datums(groups.iter().map(|&group| self.best.get(group as usize)))]
    }

    fn memory(&self) -> usize {
        self.best.memory()
    }

    fn clear(&mut self) {
        self.best = Varlenas::default();
    }
}

/// A group's best value is in `decimals` if it fits there, and in `others` if not. `compare` orders any two datums.
pub struct NumericExtreme<C> {
    decimals: Vec<Option<(i64, u8)>>,
    others: Varlenas,
    extreme: Extreme,
    compare: C,
}

impl<C: Fn(i64, i64) -> Ordering> NumericExtreme<C> {
    pub fn new(extreme: Extreme, compare: C) -> Self {
        Self { decimals: Vec::new(), others: Varlenas::default(), extreme, compare }
    }

    fn decimal(&self, group: usize) -> Option<Decimal> {
        self.decimals[group].map(|(units, scale)| Decimal { units: units.into(), scale })
    }

    fn datum(&self, group: usize, arena: &mut Arena) -> Option<i64> {
        self.decimal(group).map(|decimal| decimal.write(arena)).or_else(|| self.others.get(group))
    }
}

impl<C: Fn(i64, i64) -> Ordering> Accumulator for NumericExtreme<C> {
    fn grow(&mut self, groups: usize) {
        resize(&mut self.decimals, groups, None);
    }

    fn update(&mut self, groups: &[u32], arguments: &[Vector]) {
        let (values, arena) = (&unpack(&arguments[0]), &mut Arena::default());
        let uniform = match &values.values {
            Values::Decimals(lanes, Scale { digits, display: None }) => Some((&lanes[..], *digits)),
            _ => None,
        };
        for_each_value(groups, 0.., values, |group, row: usize| {
            if let Some((lanes, digits)) = uniform {
                match &mut self.decimals[group] {
                    Some((best, scale)) if *scale == digits => return *best = self.extreme.choose(*best, lanes[row]),
                    first @ None if self.others.is_empty() => return *first = Some((lanes[row], digits)),
                    _ => {}
                }
            }
            let new = Decimal::at(values, row);
            let order = new.zip(self.decimal(group)).and_then(|(new, best)| {
                let scale = new.scale.max(best.scale);
                Some(new.units_at(scale)?.cmp(&best.units_at(scale)?))
            });
            let order = order.or_else(|| {
                let best = self.datum(group, arena)?;
                Some((self.compare)(datum_at(values, row, arena), best))
            });
            // Equal values may differ in display scale, and PostgreSQL keeps the last.
            if order.is_none_or(|order| order.is_eq() || self.extreme.prefers(order)) {
                self.decimals[group] = new.and_then(|new| Some((new.units.try_into().ok()?, new.scale)));
                if self.decimals[group].is_none() {
                    self.others.set(group, Some(datum_at(values, row, arena)));
                }
            }
        });
    }

    fn state_layouts(&self) -> Vec<Layout> {
        vec![Layout::Numeric]
    }

    fn states(&mut self, groups: &[u32], arena: &mut Arena) -> Vec<Vector> {
        let groups = groups.iter().map(|&group| group as usize);
        let best = groups.clone().map(|group| self.decimal(group));
        let (decimals, nulls): (Vec<_>, Vec<_>) = best.map(|best| (best.unwrap_or_default(), best.is_none())).unzip();
        vec![match values_of(&decimals, Some(&nulls)).filter(|_| self.others.is_empty()) {
            Some(values) => Vector::new(values, Some(nulls)),
            None => optional_datums(groups.map(|group| self.datum(group, arena))),
        }]
    }

    fn memory(&self) -> usize {
        size_of_val(&*self.decimals) + self.others.memory()
    }

    fn clear(&mut self) {
        (self.decimals, self.others) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skips_nulls_and_leaves_empty_groups_null() {
        let mut least = LaneExtreme::new(Extreme::Least, |lane| lane);
        least.grow(3);
        least.update(&[0, 0, 1, 2], &[optional_datums([Some(4), Some(i64::MIN), None, Some(i64::MAX)])]);
        assert_eq!(least.best, [Some(i64::MIN), None, Some(i64::MAX)]);
    }
}
