//! Columns, and sets of them.

use smallvec::SmallVec;

use super::{Attno, Oid};

/// Names one column throughout a statement, whatever its query level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ColId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub oid: Oid,
    pub typmod: i32,
    pub collation: Oid,
}

impl Type {
    pub const BOOL: Type = Type { oid: 16, typmod: -1, collation: 0 };

    /// Whether it is a row of no named type.
    pub fn is_record(self) -> bool {
        self.oid == 2249
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    pub ty: Type,
    /// Its number in the table or other source that it is read from; 0 if computed, and for a whole row.
    pub attno: Attno,
    /// Average bytes.
    pub width: u32,
    /// Equal values cannot be told apart, unlike 1.0 and 1.00 or 'a' and 'A' in a case-blind collation.
    pub equal_is_identical: bool,
}

impl Column {
    /// Whether it does not fit a machine word, and so costs more to fetch, hash and compare.
    pub fn is_wide(&self) -> bool {
        self.width > 8
    }
}

#[derive(Default)]
pub struct Columns(Vec<Column>);

impl Columns {
    pub fn add(&mut self, column: Column) -> ColId {
        self.0.push(column);
        ColId(self.0.len() as u32 - 1)
    }

    /// A new column like `original`.
    pub fn twin(&mut self, original: ColId) -> ColId {
        self.add(self[original].clone())
    }
}

impl std::ops::Index<ColId> for Columns {
    type Output = Column;

    fn index(&self, id: ColId) -> &Column {
        &self.0[id.0 as usize]
    }
}

/// A bit set that needs no allocation for the first 256 columns.
#[derive(Clone, Debug, Default)]
pub struct ColSet(SmallVec<[u64; 4]>);

impl ColSet {
    fn word(&self, index: usize) -> u64 {
        self.0.get(index).copied().unwrap_or(0)
    }

    pub fn insert(&mut self, column: ColId) {
        let index = column.0 as usize / 64;
        if index >= self.0.len() {
            self.0.resize(index + 1, 0);
        }
        self.0[index] |= 1 << (column.0 % 64);
    }

    pub fn contains(&self, column: ColId) -> bool {
        self.word(column.0 as usize / 64) >> (column.0 % 64) & 1 == 1
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub fn is_subset(&self, other: &ColSet) -> bool {
        self.0.iter().enumerate().all(|(index, word)| word & !other.word(index) == 0)
    }

    pub fn intersects(&self, other: &ColSet) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    pub fn add_all(&mut self, other: &ColSet) {
        if other.0.len() > self.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a |= b);
    }

    pub fn union(mut self, other: &ColSet) -> ColSet {
        self.add_all(other);
        self
    }

    pub fn minus(mut self, other: &ColSet) -> ColSet {
        self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a &= !b);
        self
    }

    pub fn within(mut self, other: &ColSet) -> ColSet {
        self.0.iter_mut().enumerate().for_each(|(index, word)| *word &= other.word(index));
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = ColId> + '_ {
        self.0.iter().enumerate().flat_map(|(index, &word)| {
            std::iter::successors((word != 0).then_some(word), |rest| Some(rest & (rest - 1)).filter(|rest| *rest != 0))
                .map(move |rest| ColId(index as u32 * 64 + rest.trailing_zeros()))
        })
    }

    /// The member, if there is exactly one.
    pub fn single(&self) -> Option<ColId> {
        let mut members = self.iter();
        members.next().filter(|_| members.next().is_none())
    }
}

impl Extend<ColId> for ColSet {
    fn extend<I: IntoIterator<Item = ColId>>(&mut self, columns: I) {
        columns.into_iter().for_each(|column| self.insert(column));
    }
}

impl FromIterator<ColId> for ColSet {
    fn from_iter<I: IntoIterator<Item = ColId>>(columns: I) -> Self {
        let mut set = ColSet::default();
        set.extend(columns);
        set
    }
}
