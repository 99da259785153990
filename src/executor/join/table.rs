//! The build rows that are in memory.

use crate::batch::hash::{ABSENT, Bounds, CodeTable, bounds};
use crate::batch::{Batch, Layout, Store, reserve, resize};

/// What a row costs besides its columns: its code, its link and its mark.
const BYTES_PER_ROW: usize = 8 + 4 + 1;

/// Roughly what rows need in a table besides their columns, when nothing is known of their codes.
pub fn overhead(rows: usize) -> usize {
    rows * (BYTES_PER_ROW + CodeTable::BYTES_PER_CODE)
}

const NO_BOUNDS: Bounds = (u64::MAX, 0);

pub struct BuildTable {
    pub store: Store,
    /// The code of each row, until the rows are linked.
    pub codes: Vec<u64>,
    bounds: Bounds,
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
        Self {
            store: Store::new(layouts),
            codes,
            bounds: NO_BOUNDS,
            heads: CodeTable::new(memory_limit),
            links,
            matched,
        }
    }

    pub fn append(&mut self, batch: &Batch, codes: &[u64]) {
        assert!(self.store.rows() + batch.rows < ABSENT as usize, "too many rows in a hash table");
        self.store.append(batch);
        reserve(&mut self.codes, codes.len());
        self.codes.extend_from_slice(codes);
        let (low, high) = bounds(codes.iter().copied());
        self.bounds = (low.min(self.bounds.0), high.max(self.bounds.1));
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
        let rows = self.store.rows();
        self.store.memory() + rows * BYTES_PER_ROW + self.heads.memory_for(rows, self.bounds)
    }

    pub fn clear(&mut self) {
        self.store.clear();
        self.heads.clear();
        self.bounds = NO_BOUNDS;
        (self.codes, self.links, self.matched) = Default::default();
    }
}
