//! The distinct strings of a column that is read many times over, such as one of a join's build side.
//!
//! A vector whose lanes all lead into a dictionary says so, and keeps it alive. Its strings then need no copying, equal
//! ones have equal lanes, and whatever depends on a string alone is computed once for each.

use std::cell::OnceCell;
use std::rc::Rc;

use hashbrown::HashMap;

use super::datum::{any_toasted, payload};
use super::hash::code::{bytes_word, padded_word};
use super::kernels::Padding;
use super::{Arena, Layout, Values, Vector, host, reserve};

/// A string's id stands just before it.
const ID_BYTES: usize = 4;

#[derive(Debug, Default)]
pub struct Dictionary {
    arena: Arena,
    /// By id, as are the next two.
    lanes: Vec<i64>,
    /// For each [`Padding`].
    words: [OnceCell<Vec<i64>>; 2],
    ranks: [OnceCell<Vec<i64>>; 2],
}

impl Dictionary {
    /// What each row and each distinct string may take besides the string's bytes.
    const OVERHEAD: usize = 64;
    /// More rows would not stay in the processor's cache, and gain little.
    pub const MOST_ROWS: usize = 1 << 18;

    /// The same varlenas in a new dictionary, unless one is toasted or that would take more than `most_bytes`.
    pub fn encode(strings: &Vector, most_bytes: usize) -> Option<Vector> {
        let room = most_bytes.checked_sub(strings.len() * size_of::<i64>()).filter(|_| !any_toasted(strings))?;
        let (mut dictionary, mut known, mut lanes) = (Self::default(), HashMap::new(), Vec::new());
        reserve(&mut lanes, strings.len());
        for (row, &lane) in strings.lanes().iter().enumerate() {
            if dictionary.memory() > room {
                return None;
            }
            if known.len() == known.capacity() {
                host::check_interrupts();
                host::grow(|| known.try_reserve(1));
            }
            lanes.push(match strings.is_null(row) {
                true => 0,
                false => *known.entry(Layout::Varlena.image(lane)).or_insert_with_key(|image| dictionary.add(image)),
            });
        }
        let mut encoded = Vector { values: Values::Datums(lanes.into()), nulls: strings.nulls.clone() };
        encoded.set_dictionary(Some(Rc::new(dictionary)));
        Some(encoded)
    }

    fn add(&mut self, image: &[u8]) -> i64 {
        // Some types want eight-byte alignment.
        let (id, copy) = self.arena.allocate(2 * ID_BYTES + image.len())[ID_BYTES..].split_at_mut(ID_BYTES);
        id.copy_from_slice(&(self.lanes.len() as u32).to_le_bytes());
        copy.copy_from_slice(image);
        reserve(&mut self.lanes, 1);
        self.lanes.push(copy.as_ptr() as i64);
        copy.as_ptr() as i64
    }

    pub fn len(&self) -> usize {
        self.lanes.len()
    }

    pub fn memory(&self) -> usize {
        self.arena.memory() + self.len() * Self::OVERHEAD
    }

    /// Each string once, by id. The vector is valid as long as the dictionary.
    pub fn strings(&self) -> Vector {
        Vector::datums(self.by_id(|id| self.lanes[id]), None)
    }

    /// The id of a lane that leads into a dictionary.
    #[inline]
    pub fn id_of(lane: i64) -> usize {
        bytemuck::pod_read_unaligned::<u32>(Layout::Fixed(ID_BYTES).image(lane - ID_BYTES as i64)) as usize
    }

    fn by_id<T>(&self, item: impl Fn(usize) -> T) -> Vec<T> {
        let mut items = Vec::new();
        reserve(&mut items, self.len());
        items.extend((0..self.len()).map(item));
        items
    }

    fn text(&self, id: usize) -> &[u8] {
        payload(self.lanes[id]).expect("a dictionary holds nothing toasted")
    }

    /// By id, the word of each string as a key.
    pub fn words(&self, padding: Padding) -> &[i64] {
        let word = if padding == Padding::Ignored { padded_word } else { bytes_word };
        self.words[padding as usize].get_or_init(|| self.by_id(|id| word(self.text(id))))
    }

    /// By id, how many distinct strings have bytes that sort before each.
    pub fn ranks(&self, padding: Padding) -> &[i64] {
        self.ranks[padding as usize].get_or_init(|| {
            let mut sorted = self.by_id(|id| (padding.strip(self.text(id)), id));
            sorted.sort_unstable();
            let mut ranks = self.by_id(|_| 0);
            for (rank, equals) in (0..).zip(sorted.chunk_by(|a, b| a.0 == b.0)) {
                equals.iter().for_each(|&(_, id)| ranks[id] = rank);
            }
            ranks
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Column;
    use crate::batch::datum::varlena_of;

    fn strings(texts: &[&str], arena: &mut Arena) -> Vector {
        let lanes = texts.iter().map(|text| varlena_of(text.as_bytes(), arena)).collect();
        Vector::datums(lanes, Some(texts.iter().map(|text| *text == "null").collect()))
    }

    #[test]
    fn equal_strings_share_a_lane_and_padding_decides_their_rank() {
        let arena = &mut Arena::default();
        let encoded = Dictionary::encode(&strings(&["b", "a ", "null", "b", "a"], arena), 1 << 20).unwrap();
        let dictionary = encoded.dictionary().unwrap();
        assert_eq!((dictionary.len(), encoded.lanes()[0]), (3, encoded.lanes()[3]));
        assert_eq!(dictionary.ranks(Padding::Significant), [2, 1, 0]);
        assert_eq!(dictionary.ranks(Padding::Ignored), [1, 0, 0]);
        assert!(Dictionary::encode(&strings(&["a", "b"], arena), 100).is_none());
    }

    #[test]
    fn a_column_names_a_dictionary_only_while_all_its_strings_are_there() {
        let (arena, mut column) = (&mut Arena::default(), Column::new(Layout::Varlena));
        column.append(&Vector::all_null(2));
        column.append(&Dictionary::encode(&strings(&["a", "b"], arena), 1 << 20).unwrap().take(&[1]));
        column.append(&Vector::all_null(1));
        assert!(column.vector().dictionary().is_some());
        column.append(&Dictionary::encode(&strings(&["c"], arena), 1 << 20).unwrap());
        assert!(column.vector().dictionary().is_none());
        assert_eq!([2, 4].map(|row| payload(column.vector().lanes()[row]).unwrap()), [b"b", b"c"]);
    }
}
