//! A column's values for a run of rows, and a batch of such columns.

use std::ops::Deref;
use std::rc::Rc;

use super::Dictionary;

/// How many rows a producer aims to put in a batch. Consumers accept any number.
pub const BATCH_ROWS: usize = 1024;

/// In a list of row numbers given to [`Vector::take_or_null`], stands for a NULL.
pub const NO_ROW: u32 = u32::MAX;

/// A slice that is cheap to clone and to shorten.
#[derive(Clone, Debug)]
pub struct Shared<T> {
    items: Rc<Vec<T>>,
    len: usize,
    /// Of the lanes of strings: where all of them lead.
    dictionary: Option<Rc<Dictionary>>,
}

impl<T> Deref for Shared<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.items[..self.len]
    }
}

impl<T> From<Vec<T>> for Shared<T> {
    fn from(items: Vec<T>) -> Self {
        Self { len: items.len(), items: Rc::new(items), dictionary: None }
    }
}

impl<T> FromIterator<T> for Shared<T> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

/// The items at these rows, and the default for a row that does not exist.
#[inline]
pub fn gather<T: Copy + Default>(items: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| items.get(row as usize).copied().unwrap_or_default()).collect()
}

impl<T: Copy + Default> Shared<T> {
    fn take(&self, rows: &[u32]) -> Self {
        Self { dictionary: self.dictionary.clone(), ..gather(self, rows).into() }
    }

    fn prefix(&self, len: usize) -> Self {
        Self { len: len.min(self.len), ..self.clone() }
    }

    /// Adds items at the end, in place unless a clone is alive.
    pub(super) fn extend(&mut self, more: impl ExactSizeIterator<Item = T>) {
        if Rc::strong_count(&self.items) > 1 {
            let mut copy = Vec::new();
            super::reserve(&mut copy, self.len + more.len());
            copy.extend_from_slice(self);
            self.items = Rc::new(copy);
        }
        let items = Rc::make_mut(&mut self.items);
        items.truncate(self.len);
        super::reserve(items, more.len());
        items.extend(more);
        (self.len, self.dictionary) = (items.len(), None);
    }

    fn memory(&self) -> usize {
        self.items.capacity() * size_of::<T>()
    }
}

/// The lane of a NULL holds anything, and is never followed as a pointer.
#[derive(Clone, Debug)]
pub enum Values {
    /// PostgreSQL's datums, of any type. One of fewer than eight bytes is sign-extended; booleans are 0 or 1.
    /// A pointer is valid until the producer's next batch. A varlena may be short, compressed or in a TOAST table,
    /// but is never an expanded object or an indirect pointer.
    Datums(Shared<i64>),
    /// NUMERIC, as multiples of `10^-scale`.
    Decimals(Shared<i64>, Scale),
    /// The same, where 64 bits may be too few.
    Wide(Shared<i128>, Scale),
}

#[derive(Clone, Debug)]
pub struct Scale {
    /// The digits after the point in every lane. At most [`super::decimal::MAX_SCALE`].
    pub digits: u8,
    /// Each row's display scale, where some differ from `digits`. None is greater, and the digits hidden are zeroes.
    pub display: Option<Shared<u8>>,
}

impl Scale {
    pub fn uniform(digits: u8) -> Self {
        Self { digits, display: None }
    }

    #[inline]
    pub fn display_of(&self, row: usize) -> u8 {
        self.display.as_ref().map_or(self.digits, |display| display[row])
    }
}

/// Immutable, and cheap to clone. A NUMERIC column may come in any of the three forms, and change between batches.
#[derive(Clone, Debug)]
pub struct Vector {
    pub values: Values,
    /// `None` promises that there is no NULL.
    pub nulls: Option<Shared<bool>>,
}

/// No rows. It also stands in a batch for a column that nobody reads.
impl Default for Vector {
    fn default() -> Self {
        Self::datums(Vec::new(), None)
    }
}

/// Applies one expression to each of a vector's arrays, whatever its element type.
macro_rules! map_arrays {
    ($vector:expr, |$array:ident| $body:expr) => {{
        let scale = |scale: &Scale| Scale { digits: scale.digits, display: scale.display.as_ref().map(|$array| $body) };
        let values = match &$vector.values {
            Values::Datums($array) => Values::Datums($body),
            Values::Decimals($array, old) => Values::Decimals($body, scale(old)),
            Values::Wide($array, old) => Values::Wide($body, scale(old)),
        };
        Vector { values, nulls: $vector.nulls.as_ref().map(|$array| $body) }
    }};
}

impl Vector {
    /// Forgets `nulls` if none of them is set.
    pub fn new(values: Values, nulls: Option<Vec<bool>>) -> Self {
        let nulls = nulls.filter(|nulls| nulls.iter().fold(false, |any, null| any | null));
        Self { values, nulls: nulls.map(Shared::from) }
    }

    pub fn datums(lanes: Vec<i64>, nulls: Option<Vec<bool>>) -> Self {
        Self::new(Values::Datums(lanes.into()), nulls)
    }

    pub fn all_null(rows: usize) -> Self {
        Self::datums(vec![0; rows], Some(vec![true; rows]))
    }

    pub fn len(&self) -> usize {
        match &self.values {
            Values::Datums(lanes) | Values::Decimals(lanes, _) => lanes.len,
            Values::Wide(lanes, _) => lanes.len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The datums of a vector that is not NUMERIC, or has been through [`super::decimal::pack`].
    #[inline]
    pub fn lanes(&self) -> &[i64] {
        match &self.values {
            Values::Datums(lanes) => lanes,
            _ => panic!("a vector of decimals was read as datums"),
        }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls[row])
    }

    pub fn is_all_null(&self) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.iter().all(|&null| null))
    }

    /// The dictionary that holds every value that is not NULL, if one does.
    #[inline]
    pub fn dictionary(&self) -> Option<&Rc<Dictionary>> {
        if let Values::Datums(lanes) = &self.values { lanes.dictionary.as_ref() } else { None }
    }

    pub(super) fn set_dictionary(&mut self, dictionary: Option<Rc<Dictionary>>) {
        if let Values::Datums(lanes) = &mut self.values {
            lanes.dictionary = dictionary;
        }
    }

    /// For a vector with a dictionary: what `of_id` gives for each row's string, and the default for a NULL.
    #[inline]
    pub fn map_ids<T: Default>(&self, of_id: impl Fn(usize) -> T) -> Vec<T> {
        assert!(self.dictionary().is_some());
        let (lanes, nulls, mut items) = (self.lanes().iter().enumerate(), self.nulls.as_deref(), Vec::new());
        super::reserve(&mut items, self.len());
        items.extend(lanes.map(|(row, &lane)| match nulls.is_some_and(|nulls| nulls[row]) {
            true => T::default(),
            false => of_id(Dictionary::id_of(lane)),
        }));
        items
    }

    /// The given rows, in the given order.
    pub fn take(&self, rows: &[u32]) -> Self {
        map_arrays!(self, |array| array.take(rows))
    }

    /// As [`Self::take`], with a NULL for each [`NO_ROW`].
    pub fn take_or_null(&self, rows: &[u32]) -> Self {
        self.take(rows).null_where_absent(rows)
    }

    /// Of a vector that was taken from `rows`: the same, with a NULL for each [`NO_ROW`].
    pub fn null_where_absent(self, rows: &[u32]) -> Self {
        let Self { values, nulls } = self;
        let nulls = match nulls {
            None => rows.iter().map(|&row| row == NO_ROW).collect(),
            Some(nulls) => rows.iter().zip(&*nulls).map(|(&row, null)| (row == NO_ROW) | null).collect(),
        };
        Self::new(values, Some(nulls))
    }

    /// Its first row, `rows` times.
    pub fn repeat(&self, rows: usize) -> Self {
        map_arrays!(self, |array| vec![array[0]; rows].into())
    }

    /// At most the first `rows` rows, without copying.
    pub fn prefix(&self, rows: usize) -> Self {
        map_arrays!(self, |array| array.prefix(rows))
    }

    /// The bytes of its arrays, without what they point to.
    pub fn memory(&self) -> usize {
        let display = |scale: &Scale| scale.display.as_ref().map_or(0, Shared::memory);
        self.nulls.as_ref().map_or(0, Shared::memory)
            + match &self.values {
                Values::Datums(lanes) => lanes.memory(),
                Values::Decimals(lanes, scale) => lanes.memory() + display(scale),
                Values::Wide(lanes, scale) => lanes.memory() + display(scale),
            }
    }
}

/// Every row of a batch counts: a filter copies the survivors. A column has `rows` values, or none if it is not read.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<Vector>,
}

impl Batch {
    /// The same rows, with only the columns that are read.
    pub fn only(&self, is_read: &[bool]) -> Self {
        let keep = |(column, &is_read): (&Vector, &bool)| if is_read { column.clone() } else { Vector::default() };
        Self { rows: self.rows, columns: self.columns.iter().zip(is_read).map(keep).collect() }
    }

    /// The given rows, in the given order.
    pub fn take(&self, rows: &[u32]) -> Self {
        let take = |column: &Vector| if column.is_empty() { column.clone() } else { column.take(rows) };
        Self { rows: rows.len(), columns: self.columns.iter().map(take).collect() }
    }

    /// The first `rows` rows, without copying.
    pub fn prefix(&self, rows: usize) -> Self {
        Self { rows, columns: self.columns.iter().map(|column| column.prefix(rows)).collect() }
    }
}
