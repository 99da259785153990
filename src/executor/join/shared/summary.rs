//! What a process tells the others of the build rows that it has read.

use crate::batch::hash::{Bounds, NO_BOUNDS};
use crate::batch::{Scale, Values, Vector};
use crate::executor::join::table::BuildTable;

/// How a column is held.
#[derive(Clone, Copy)]
pub struct Shape {
    pub is_read: bool,
    pub has_nulls: bool,
    /// If all values are 64-bit decimals of this scale.
    pub digits: Option<u8>,
}

impl Shape {
    pub const UNREAD: Self = Self { is_read: false, has_nulls: false, digits: None };

    fn of(vector: &Vector) -> Self {
        let digits = match vector.values {
            Values::Decimals(_, Scale { digits, display: None }) => Some(digits),
            _ => None,
        };
        Self { is_read: !vector.is_empty(), has_nulls: vector.nulls.is_some(), digits }
    }

    /// The shape that holds the rows of both.
    pub fn with(self, other: Self) -> Self {
        let digits = self.digits.filter(|_| self.digits == other.digits);
        Self { has_nulls: self.has_nulls || other.has_nulls, digits, ..self }
    }
}

pub struct Summary {
    /// If not, the process has written all its rows out.
    pub fits: bool,
    pub rows: usize,
    pub bounds: Bounds,
    /// They say nothing without rows.
    pub shapes: Vec<Shape>,
}

/// Of a process that came too late to read anything.
impl Default for Summary {
    fn default() -> Self {
        Self { fits: true, rows: 0, bounds: NO_BOUNDS, shapes: Vec::new() }
    }
}

impl Summary {
    pub fn of(table: &BuildTable, fits: bool) -> Self {
        let shapes = table.store.columns.iter().map(|column| Shape::of(column.vector())).collect();
        Self { fits, rows: table.rows(), bounds: table.bounds, shapes }
    }

    pub fn to_numbers(&self) -> Vec<i64> {
        let shape = |shape: &Shape| [shape.is_read.into(), shape.has_nulls.into(), shape.digits.map_or(-1, i64::from)];
        let head = [self.fits.into(), self.rows as i64, self.bounds.0 as i64, self.bounds.1 as i64];
        head.into_iter().chain(self.shapes.iter().flat_map(shape)).collect()
    }

    pub fn from_numbers(numbers: &[i64]) -> Self {
        let (&[fits, rows, low, high], shapes) = numbers.split_first_chunk().expect("a summary is whole");
        let shape = |&[is_read, has_nulls, digits]: &[i64; 3]| Shape {
            is_read: is_read == 1,
            has_nulls: has_nulls == 1,
            digits: digits.try_into().ok(),
        };
        let shapes = shapes.as_chunks().0.iter().map(shape).collect();
        Self { fits: fits == 1, rows: rows as usize, bounds: (low as u64, high as u64), shapes }
    }
}
