//! The build rows that are in memory.

use crate::batch::hash::{ABSENT, CodeTable};
use crate::batch::{Batch, Layout, Store, reserve, resize};

/// What a row costs besides its columns: its code, its link, its mark and its place in the table.
pub const BYTES_PER_ROW: usize = 8 + 4 + 1 + CodeTable::BYTES_PER_CODE;

pub struct BuildTable {
    pub store: Store,
    /// The code of each row, until the rows are linked.
    pub codes: Vec<u64>,
    /// The first row with each code.
    pub heads: CodeTable,
    /// The next row with the same code, or [`ABSENT`]. Empty if no two rows have the same code.
    pub links: Vec<u32>,
    /// Whether each row has found a match. Empty unless the join asks.
    pub matched: Vec<bool>,
}

impl BuildTable {
    pub fn new(layouts: &[Layout], memory_limit: usize) -> Self {
        let (codes, links, matched) = Default::default();
        Self { store: Store::new(layouts), codes, heads: CodeTable::new(memory_limit), links, matched }
    }

    pub fn append(&mut self, batch: &Batch, codes: &[u64]) {
        assert!(self.store.rows() + batch.rows < ABSENT as usize, "too many rows in a hash table");
        self.store.append(batch);
        reserve(&mut self.codes, codes.len());
        self.codes.extend_from_slice(codes);
    }

    /// Makes the rows findable, except those with a NULL in one of the `strict` columns.
    pub fn link(&mut self, strict: &[usize]) {
        let mut codes = std::mem::take(&mut self.codes);
        let nulls: Vec<&[bool]> =
            strict.iter().filter_map(|&column| self.store.columns[column].vector().nulls.as_deref()).collect();
        let mut findable: Vec<u32> = Vec::new();
        if !nulls.is_empty() {
            reserve(&mut findable, codes.len());
            findable.extend((0..codes.len() as u32).filter(|&row| nulls.iter().all(|nulls| !nulls[row as usize])));
            findable.iter().enumerate().for_each(|(position, &row)| codes[position] = codes[row as usize]);
            codes.truncate(findable.len());
        }
        self.heads.upsert(&codes, |position, head| {
            let row = findable.get(position).map_or(position as u32, |&row| row);
            if *head != ABSENT {
                if self.links.is_empty() {
                    resize(&mut self.links, self.store.rows(), ABSENT);
                }
                self.links[row as usize] = *head;
            }
            *head = row;
        });
    }

    #[inline]
    pub fn after(&self, row: u32) -> u32 {
        self.links.get(row as usize).map_or(ABSENT, |&next| next)
    }

    pub fn memory(&self) -> usize {
        self.store.memory() + self.store.rows() * BYTES_PER_ROW
    }

    pub fn clear(&mut self) {
        self.store.clear();
        self.heads.clear();
        (self.codes, self.links, self.matched) = Default::default();
    }
}
