//! Which partitions of one table agree with a set of facts about its key.

use std::cmp::Ordering;
use std::slice;

use pgrx::pg_sys::{Datum, PartitionBoundInfoData, PartitionRangeDatumKind};
use smallvec::SmallVec;

use super::support::{Relation, Support};
use super::tree::Level;
use crate::postgres::version::PartitionStrategy;

/// Something that holds for one key of every wanted row.
#[derive(Clone, Copy)]
pub(super) struct Fact {
    pub key: usize,
    pub test: Test,
}

#[derive(Clone, Copy)]
pub(super) enum Test {
    IsNull,
    NotNull,
    Compare(Relation, Probe),
}

/// A value that is not null.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub value: Datum,
    pub support: Support,
}

impl Probe {
    fn order_of(self, bound: Datum) -> Ordering {
        self.support.compare(bound, self.value)
    }
}

/// The facts about one key.
#[derive(Clone, Copy)]
struct About<'a>(usize, &'a [Fact]);

impl About<'_> {
    fn tests(self) -> impl Iterator<Item = Test> {
        self.1.iter().filter(move |fact| fact.key == self.0).map(|fact| fact.test)
    }

    fn is_null(self) -> bool {
        self.tests().any(|test| matches!(test, Test::IsNull))
    }

    fn may_be_null(self) -> bool {
        self.tests().all(|test| matches!(test, Test::IsNull))
    }

    fn comparisons(self) -> impl Iterator<Item = (Relation, Probe)> {
        self.tests()
            .filter_map(|test| if let Test::Compare(relation, probe) = test { Some((relation, probe)) } else { None })
    }

    fn equal_to(self) -> Option<Probe> {
        self.comparisons().find(|(relation, _)| *relation == Relation::Equal).map(|(_, probe)| probe)
    }
}

/// A place between the tuples of a range key: before or after all that start with some values.
#[derive(Clone, Copy, PartialEq)]
enum Edge {
    /// The lowest tuple that starts with them.
    Start,
    /// The highest.
    End,
    Before,
    After,
}

/// Calls `keep` with the index of each partition that may hold a wanted row, perhaps more than once.
pub(super) fn search(level: &Level, facts: &[Fact], keep: &mut impl FnMut(usize)) {
    let Some(bounds) = level.bounds else { return };
    let keys: SmallVec<[About; 4]> = level.keys.iter().map(|&key| About(key, facts)).collect();
    if keys.iter().any(|key| key.is_null() && !key.may_be_null()) {
        return;
    }
    let bounds = Bounds { data: &bounds, width: keys.len() };
    // An index below zero stands for no partition.
    let mut keep = |index: i32| usize::try_from(index).map_or((), &mut *keep);
    match level.strategy {
        PartitionStrategy::PARTITION_STRATEGY_RANGE => bounds.search_ranges(&keys, &mut keep),
        PartitionStrategy::PARTITION_STRATEGY_LIST => bounds.search_list(keys[0], &mut keep),
        _ => match hash_of(&keys) {
            Some(hash) => keep(bounds.indexes()[(hash % bounds.indexes().len() as u64) as usize]),
            None => (0..level.children.len() as i32).for_each(keep),
        },
    }
}

/// The hash by which rows are routed, if the facts fix every column.
fn hash_of(keys: &[About]) -> Option<u64> {
    keys.iter().filter(|key| !key.is_null()).try_fold(0u64, |hash, key| {
        let probe = key.equal_to()?;
        // The formula is part of the storage format, and PostgreSQL has it only in a header.
        let terms = [probe.support.hash(probe.value), 0x49a0_f4dd_15e5_a8e3, hash << 54, hash >> 7];
        Some(hash ^ terms.into_iter().fold(0, u64::wrapping_add))
    })
}

struct Bounds<'a> {
    data: &'a PartitionBoundInfoData,
    /// The number of key columns.
    width: usize,
}

impl Bounds<'_> {
    fn indexes(&self) -> &[i32] {
        // SAFETY: PostgreSQL's array, with its length.
        unsafe { slice::from_raw_parts(self.data.indexes, self.data.nindexes as usize) }
    }

    /// How many of the sorted bounds pass a test that holds for the first so many.
    fn count(&self, mut test: impl FnMut(usize, &[Datum]) -> bool) -> usize {
        let (mut low, mut high) = (0, self.data.ndatums as usize);
        while low < high {
            let middle = low.midpoint(high);
            // SAFETY: there are `ndatums` range or list bounds, each with a datum for each key column.
            if test(middle, unsafe { slice::from_raw_parts(*self.data.datums.add(middle), self.width) }) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    fn search_list(&self, key: About, keep: &mut impl FnMut(i32)) {
        let (null, default) = (self.data.null_index, self.data.default_index);
        if key.may_be_null() {
            keep(if null >= 0 { null } else { default });
        }
        if key.is_null() {
            return;
        }
        let (mut first, mut end, mut listed) = (0, self.indexes().len(), false);
        let mut excluded = SmallVec::<[usize; 8]>::new();
        for (relation, probe) in key.comparisons() {
            let mut found = false;
            let below = self.count(|_, bound| {
                let order = probe.order_of(bound[0]);
                found |= order.is_eq();
                order.is_lt()
            });
            // A comparison across types may find several listed values equal to one.
            let through = if found { self.count(|_, bound| probe.order_of(bound[0]).is_le()) } else { below };
            match relation {
                Relation::Less => end = end.min(below),
                Relation::AtMost => end = end.min(through),
                Relation::AtLeast => first = first.max(below),
                Relation::Greater => first = first.max(through),
                Relation::Unequal => excluded.extend(below..through),
                Relation::Equal => (first, end, listed) = (first.max(below), end.min(through), listed | found),
            }
        }
        excluded.sort_unstable();
        (first..end)
            .filter(|value| excluded.binary_search(value).is_err())
            .for_each(|value| keep(self.indexes()[value]));
        if !listed {
            keep(default);
        }
    }

    fn search_ranges(&self, keys: &[About], keep: &mut impl FnMut(i32)) {
        let default = self.data.default_index;
        // A row with a null anywhere in its key is in the default partition.
        if keys.iter().any(|key| key.may_be_null()) {
            keep(default);
        }
        if keys.iter().any(|key| key.is_null()) {
            return;
        }
        let (mut first, mut last) = (0, self.indexes().len() - 1);
        let mut prefix = SmallVec::<[Probe; 4]>::new();
        let mut bounded = (false, false);
        for key in keys {
            for (relation, probe) in key.comparisons() {
                let (from, to) = match relation {
                    Relation::Less => (None, Some(Edge::Before)),
                    Relation::AtMost => (None, Some(Edge::End)),
                    Relation::Equal => (Some(Edge::Start), Some(Edge::End)),
                    Relation::AtLeast => (Some(Edge::Start), None),
                    Relation::Greater => (Some(Edge::After), None),
                    Relation::Unequal => continue,
                };
                prefix.push(probe);
                let from = from.map(|edge| self.slot(&prefix, edge));
                let whole_key = relation == Relation::Equal && prefix.len() == self.width;
                let to = if whole_key { from } else { to.map(|edge| self.slot(&prefix, edge)) };
                prefix.pop();
                (first, last) = (first.max(from.unwrap_or(0)), last.min(to.unwrap_or(last)));
                bounded = (bounded.0 | from.is_some(), bounded.1 | to.is_some());
            }
            let Some(probe) = key.equal_to() else { break };
            prefix.push(probe);
        }
        // Nothing lies below MINVALUE or above MAXVALUE.
        if default >= 0 && !bounded.0 {
            first = self.slot(&[], Edge::Start);
        }
        if default >= 0 && !bounded.1 {
            last = self.slot(&[], Edge::End);
        }
        for slot in first..=last {
            keep(if self.indexes()[slot] >= 0 { self.indexes()[slot] } else { default });
        }
    }

    /// The stretch between two range bounds in which an edge lies: the number of bounds at or below it.
    fn slot(&self, prefix: &[Probe], edge: Edge) -> usize {
        use PartitionRangeDatumKind::{PARTITION_RANGE_DATUM_MAXVALUE as MAX, PARTITION_RANGE_DATUM_MINVALUE as MIN};
        self.count(|position, bound| {
            // SAFETY: a range bound has a kind for each key column.
            let kinds = unsafe { slice::from_raw_parts(*self.data.kind.add(position), self.width) };
            for (column, probe) in prefix.iter().enumerate() {
                let order = match kinds[column] {
                    MIN => Ordering::Less,
                    MAX => Ordering::Greater,
                    _ => probe.order_of(bound[column]),
                };
                if order.is_ne() {
                    return order.is_lt();
                }
            }
            let next = kinds.get(prefix.len()).copied();
            match edge {
                Edge::Before => false,
                Edge::Start => next.is_none_or(|kind| kind == MIN),
                Edge::End => next != Some(MAX),
                Edge::After => true,
            }
        })
    }
}
