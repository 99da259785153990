//! Growable columns that own their values.

use std::iter::repeat_n;
use std::rc::Rc;

use super::decimal::{pack, unpack};
use super::interner::Interner;
use super::{Arena, Batch, Dictionary, Layout, Scale, Shared, Values, Vector};

/// Adds the rows of `more` to `vector`, copying no value that they point to. NUMERIC takes the narrowest form that
/// holds both; if that is datums, the new ones are made in `arena`.
pub fn concatenate(vector: &mut Vector, more: &Vector, arena: &mut Arena) {
    let (before, added) = (vector.len(), more.len());
    if before == 0 {
        *vector = more.clone();
        return;
    }
    if !concatenate_decimals(&mut vector.values, &more.values, before, added) {
        *vector = pack(vector, arena);
        let more = pack(more, arena);
        if let Values::Datums(lanes) = &mut vector.values {
            lanes.extend(more.lanes().iter().copied());
        }
    }
    concatenate_optional((&mut vector.nulls, before, false), (&more.nulls, added, false));
}

/// Joins two arrays, each given with its length and with the item that it repeats when it is absent.
fn concatenate_optional<T: Copy + Default + PartialEq>(
    (items, before, usual): (&mut Option<Shared<T>>, usize, T),
    (more, added, more_usual): (&Option<Shared<T>>, usize, T),
) {
    if items.is_none() && more.is_none() && usual == more_usual {
        return;
    }
    let items = items.get_or_insert_with(|| {
        let mut items = Shared::from(Vec::new());
        items.extend(repeat_n(usual, before));
        items
    });
    match more {
        Some(more) => items.extend(more.iter().copied()),
        None => items.extend(repeat_n(more_usual, added)),
    }
}

/// Changes nothing and returns false unless both are decimals and some scaled form holds them all.
fn concatenate_decimals(values: &mut Values, more: &Values, before: usize, added: usize) -> bool {
    let (Some(scale), Some(more_scale)) = (values.scale(), more.scale()) else { return false };
    let (own_digits, digits) = (scale.digits, scale.digits.max(more_scale.digits));
    let mut display = scale.display.clone();
    // Each assignment drops the old arrays first, so that the new ones grow in place.
    if let Some(more) = more.narrow_at(digits)
        && let Some(lanes) = values.narrow_at(digits)
    {
        *values = Values::Decimals(lanes, Scale::uniform(digits));
        if let Values::Decimals(lanes, _) = values {
            lanes.extend(more.iter().copied());
        }
    } else if let Some(more) = more.wide_at(digits)
        && let Some(lanes) = values.wide_at(digits)
    {
        *values = Values::Wide(lanes, Scale::uniform(digits));
        if let Values::Wide(lanes, _) = values {
            lanes.extend(more.iter().copied());
        }
    } else {
        return false;
    }
    concatenate_optional((&mut display, before, own_digits), (&more_scale.display, added, more_scale.digits));
    if let Values::Decimals(_, scale) | Values::Wide(_, scale) = values {
        scale.display = display;
    }
    true
}

/// Vectors taken from it point into it, and are valid until it is cleared or dropped.
#[derive(Debug)]
pub struct Column {
    layout: Layout,
    vector: Vector,
    arena: Arena,
    interner: Option<Interner>,
    /// The first one that was met. Its strings are not copied.
    dictionary: Option<Rc<Dictionary>>,
    has_copies: bool,
}

impl Column {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            vector: Vector::default(),
            arena: Arena::default(),
            interner: None,
            dictionary: None,
            has_copies: false,
        }
    }

    /// All rows so far. Appending while a clone of it is alive copies the column.
    #[inline]
    pub fn vector(&self) -> &Vector {
        &self.vector
    }

    pub fn append(&mut self, more: &Vector) {
        if more.is_empty() {
            return;
        }
        let mut more = if self.layout == Layout::Numeric { self.in_own_form(more) } else { more.clone() };
        let is_kept =
            more.dictionary().is_some_and(|its| Rc::ptr_eq(its, self.dictionary.get_or_insert_with(|| its.clone())));
        if let Values::Datums(lanes) = &more.values
            && !(self.layout == Layout::ByValue || is_kept || more.is_all_null())
        {
            self.has_copies = true;
            // Joins and sorts often repeat one value, which then needs one copy.
            let mut last = (0, 0);
            let copy = |(row, &lane)| {
                if !more.is_null(row) && lane != last.0 {
                    let copy = match &mut self.interner {
                        Some(interner) => interner.copy(self.layout.image(lane), &mut self.arena),
                        None => self.layout.copy(lane, &mut self.arena),
                    };
                    last = (lane, copy);
                }
                last.1
            };
            more.values = Values::Datums(lanes.iter().enumerate().map(copy).collect());
        }
        concatenate(&mut self.vector, &more, &mut self.arena);
        self.vector.set_dictionary(self.dictionary.clone().filter(|_| !self.has_copies));
    }

    /// Unpacks NUMERIC unless the column has already given that up. NULLs alone do not disturb its scale.
    fn in_own_form(&self, more: &Vector) -> Vector {
        match self.vector.values.scale() {
            None if !self.vector.is_empty() => more.clone(),
            Some(scale) if more.is_all_null() => Vector {
                values: Values::Decimals(vec![0; more.len()].into(), Scale::uniform(scale.digits)),
                nulls: more.nulls.clone(),
            },
            _ => unpack(more),
        }
    }

    pub fn memory(&self) -> usize {
        self.vector.memory() + self.arena.memory() + self.interner.as_ref().map_or(0, Interner::memory)
    }

    pub fn clear(&mut self) {
        *self = Self { interner: self.interner.as_ref().map(|_| Interner::default()), ..Self::new(self.layout) };
    }
}

/// Rows, kept as columns.
#[derive(Debug)]
pub struct Store {
    pub columns: Vec<Column>,
    rows: usize,
}

impl Store {
    pub fn new(layouts: &[Layout]) -> Self {
        Self { columns: layouts.iter().map(|&layout| Column::new(layout)).collect(), rows: 0 }
    }

    /// A store in which equal strings often share their bytes.
    pub fn interning(layouts: &[Layout]) -> Self {
        let column = |&layout| Column { interner: Some(Interner::default()), ..Column::new(layout) };
        Self { columns: layouts.iter().map(column).collect(), rows: 0 }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn append(&mut self, batch: &Batch) {
        self.columns.iter_mut().zip(&batch.columns).for_each(|(column, more)| column.append(more));
        self.rows += batch.rows;
    }

    /// All rows, without copying. Drop it before the next [`Self::append`].
    pub fn batch(&self) -> Batch {
        Batch { rows: self.rows, columns: self.columns.iter().map(|column| column.vector.clone()).collect() }
    }

    pub fn take(&self, rows: &[u32]) -> Batch {
        self.batch().take(rows)
    }

    pub fn memory(&self) -> usize {
        self.columns.iter().map(Column::memory).sum()
    }

    pub fn clear(&mut self) {
        self.columns.iter_mut().for_each(Column::clear);
        self.rows = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::decimal::Decimal;
    use crate::batch::wire;

    /// Each value needs a wider form than those before it.
    const DECIMALS: [Decimal; 4] = [
        Decimal { units: 7, scale: 0 },
        Decimal { units: -150, scale: 2 },
        Decimal { units: i64::MAX as i128, scale: 1 },
        Decimal { units: 1, scale: 38 },
    ];

    #[test]
    fn numerics_keep_their_display_scales_through_every_form_and_the_wire() {
        let (mut store, mut arena) = (Store::new(&[Layout::Numeric]), Arena::default());
        for count in 1..=DECIMALS.len() {
            let more = Vector::datums(vec![DECIMALS[count - 1].write(&mut arena), 0], Some(vec![false, true]));
            store.append(&Batch { rows: 2, columns: vec![more] });
            let mut bytes = Vec::new();
            wire::write(&store.batch(), &[Layout::Numeric], &mut bytes);
            arena.reset();
            let copy = &wire::read(&mut &bytes[..], &[Layout::Numeric], &mut arena).columns[0];
            for (position, &decimal) in DECIMALS[..count].iter().enumerate() {
                assert_eq!(Decimal::at(copy, 2 * position), Some(decimal));
                assert!(!copy.is_null(2 * position) && copy.is_null(2 * position + 1));
            }
        }
        assert!(matches!(store.columns[0].vector().values, Values::Datums(_)));
    }
}
