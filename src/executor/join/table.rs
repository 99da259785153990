//! The build rows that are in memory.

use super::shared::SharedTable;
use crate::batch::hash::{ABSENT, Bounds, CodeTable, NO_BOUNDS, bounds};
use crate::batch::{Batch, Dictionary, Layout, Store, Vector, prefetch, reserve, resize};

/// What a row costs besides its columns: its code, its link and its mark.
const BYTES_PER_ROW: usize = 8 + 4 + 1;

/// Roughly what rows need in a table besides their columns, when nothing is known of their codes.
pub fn overhead(rows: usize) -> usize {
    rows * (BYTES_PER_ROW + CodeTable::BYTES_PER_CODE)
}

/// For each row, the next with the same code.
#[derive(Clone, Copy)]
pub struct Links<'a>(&'a [u32]);

impl Links<'_> {
    /// Whether no two rows have the same code.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Asks for the links of some rows at once, if there are too many for the cache.
    pub fn prefetch(self, rows: &[u32]) {
        const CACHED_ROWS: usize = 1 << 16;
        if self.0.len() > CACHED_ROWS {
            rows.iter().filter_map(|&row| self.0.get(row as usize)).for_each(|link| prefetch(link));
        }
    }

    #[inline]
    pub fn after(self, row: u32) -> u32 {
        self.0.get(row as usize).map_or(ABSENT, |&next| next)
    }
}

pub struct BuildTable {
    pub store: Store,
    /// The code of each row, until the rows are linked.
    pub codes: Vec<u64>,
    pub bounds: Bounds,
    /// The first row with each code.
    heads: CodeTable,
    /// The next row with the same code, or [`ABSENT`]. Empty if no two rows have the same code.
    links: Vec<u32>,
    /// Whether each row has found a match. Empty unless the join asks.
    pub matched: Vec<bool>,
    /// If present, it has the rows of all processes, and this one holds none of its own.
    pub shared: Option<SharedTable>,
    /// For each column, the same strings in a dictionary, once that has been made.
    encoded: Vec<Option<Vector>>,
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
            shared: None,
            encoded: vec![None; layouts.len()],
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

    /// Gives up the codes of the rows that have no NULL in a `strict` column, with the row at each position.
    pub fn findable(&mut self, strict: &[usize]) -> (Vec<u64>, impl Fn(usize) -> u32 + use<>) {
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
        (codes, move |position| findable.get(position).map_or(position as u32, |&row| row))
    }

    /// Makes the rows findable, except those with a NULL in one of the `strict` columns.
    pub fn link(&mut self, strict: &[usize]) {
        let (codes, row_at) = self.findable(strict);
        self.heads.upsert(&codes, |position, head| {
            let row = row_at(position);
            if *head != ABSENT {
                if self.links.is_empty() {
                    resize(&mut self.links, self.store.rows(), ABSENT);
                }
                self.links[row as usize] = *head;
            }
            *head = row;
        });
    }

    pub fn rows(&self) -> usize {
        self.shared.as_ref().map_or(self.store.rows(), SharedTable::rows)
    }

    /// Some rows of a column. One that does not exist holds anything.
    pub fn take(&self, column: usize, rows: &[u32]) -> Vector {
        match (&self.encoded[column], &self.shared) {
            (Some(encoded), _) => encoded.take(rows),
            (None, Some(shared)) => shared.take(column, rows),
            (None, None) => self.store.columns[column].vector().take(rows),
        }
    }

    /// Gives a column of strings a dictionary, if that takes at most `most_bytes`. Returns what it does take.
    pub fn encode(&mut self, column: usize, most_bytes: usize) -> usize {
        let strings = match &self.shared {
            _ if self.rows() > Dictionary::MOST_ROWS => return 0,
            Some(shared) => shared.take(column, &Vec::from_iter(0..self.rows() as u32)),
            None => self.store.columns[column].vector().clone(),
        };
        if strings.dictionary().is_none() {
            self.encoded[column] = Dictionary::encode(&strings, most_bytes);
        }
        let memory = |encoded: &Vector| Some(encoded.memory() + encoded.dictionary()?.memory());
        self.encoded[column].as_ref().and_then(memory).unwrap_or(0)
    }

    /// Sets `heads` to the first row with each code.
    pub fn find(&mut self, codes: &[u64], heads: &mut Vec<u32>) {
        match &mut self.shared {
            Some(shared) => shared.find(codes, heads),
            None => self.heads.find(codes, heads),
        }
    }

    pub fn links(&self) -> Links<'_> {
        Links(self.shared.as_ref().map_or(&self.links, SharedTable::links))
    }

    /// Marks the rows from each head on. A chain is marked as a whole, so none is walked twice.
    pub fn mark_chains(&mut self, heads: &[u32]) {
        let (mut matched, links) = (std::mem::take(&mut self.matched), self.links());
        for &head in heads {
            let mut row = head;
            while row != ABSENT && !std::mem::replace(&mut matched[row as usize], true) {
                row = links.after(row);
            }
        }
        self.matched = matched;
    }

    pub fn memory(&self) -> usize {
        let rows = self.store.rows();
        self.store.memory() + rows * BYTES_PER_ROW + self.heads.memory_for(rows, self.bounds)
    }

    pub fn clear(&mut self) {
        self.store.clear();
        self.heads.clear();
        self.encoded.fill(None);
        self.bounds = NO_BOUNDS;
        (self.codes, self.links, self.matched, self.shared) = Default::default();
    }
}
