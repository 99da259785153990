//! Sorted runs in a temporary file, and their merge.
//!
//! A run is written in blocks, and the first key of each block stays in memory. The merge loads blocks in the order of
//! those keys. No row on disk then sorts before the first key of the next block, so the loaded rows up to that key are
//! sorted and returned; the others, at most a block for each run, stay for the next round.

use super::Sorted;
use crate::batch::sort::{Key, count_through, sorted_rows};
use crate::batch::{BATCH_ROWS, Batch, Layout, Store, Vector};
use crate::executor::spool::{Cursor, Spool};
use crate::postgres::session::work_mem_bytes;

/// With more runs, the rows that stay between rounds would outgrow `work_mem`.
const MOST_RUNS: usize = 64;
const LEAST_BLOCKS_PER_RUN: usize = 2 * MOST_RUNS;

pub struct Runs {
    layouts: Vec<Layout>,
    count: usize,
    blocks: Spool,
    first_keys: Store,
}

impl Runs {
    pub fn new(layouts: &[Layout]) -> Self {
        Self {
            layouts: layouts.to_vec(),
            count: 0,
            blocks: Spool::new(layouts.to_vec()),
            first_keys: Store::new(layouts),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn has_room(&self) -> bool {
        self.count + 1 < MOST_RUNS && self.first_keys.memory() < work_mem_bytes() / 4
    }

    pub fn bytes_written(&self) -> usize {
        self.blocks.bytes_written()
    }

    pub fn add(&mut self, store: &Store, keys: &[Key]) {
        /// Smaller blocks cost more than they save.
        const LEAST_BLOCK_BYTES: usize = 8192;
        let rows = store.batch();
        let blocks = (store.memory() / LEAST_BLOCK_BYTES).clamp(1, LEAST_BLOCKS_PER_RUN);
        for block in sorted_rows(&rows, keys).chunks((rows.rows / blocks).clamp(1, BATCH_ROWS)) {
            let block = rows.take(block);
            self.blocks.push_to_file(&block);
            let mut first = Batch { rows: 1, columns: vec![Vector::default(); block.columns.len()] };
            keys.iter().for_each(|key| first.columns[key.column] = block.columns[key.column].take(&[0]));
            self.first_keys.append(&first);
        }
        self.count += 1;
    }

    /// Hands over every row, in no order.
    pub fn drain(&mut self, mut take: impl FnMut(Batch)) {
        let mut cursor = Cursor::default();
        while let Some(block) = cursor.next(&self.blocks) {
            take(block);
        }
        self.close();
    }

    pub fn close(&mut self) {
        self.blocks.clear();
    }
}

pub struct Merge {
    runs: Runs,
    /// The blocks by their first keys, and how many of them have been loaded.
    schedule: Vec<u32>,
    loaded: usize,
    round: Sorted,
    /// The rows of the round's store that it must not return.
    staying: Vec<u32>,
}

impl Merge {
    pub fn new(runs: Runs, keys: &[Key]) -> Self {
        let schedule = sorted_rows(&runs.first_keys.batch(), keys);
        let round = Sorted::new(Store::new(&runs.layouts), Vec::new());
        Self { runs, schedule, loaded: 0, round, staying: Vec::new() }
    }

    pub fn next(&mut self, keys: &[Key]) -> Option<Batch> {
        loop {
            let batch = self.round.next();
            if batch.is_some() || self.loaded == self.schedule.len() {
                return batch;
            }
            self.start_round(keys);
        }
    }

    fn start_round(&mut self, keys: &[Key]) {
        let mut store = Store::new(&self.runs.layouts);
        store.append(&self.round.store.take(&self.staying));
        self.round.store.clear();
        let mut cursor = Cursor::default();
        // Most loaded rows should leave in this round, so that few are sorted twice.
        for &block in self.schedule[self.loaded..].iter().take((4 * self.runs.count).min(LEAST_BLOCKS_PER_RUN / 2)) {
            cursor.seek(block as usize);
            store.append(&cursor.next(&self.runs.blocks).expect("a block that was written"));
            self.loaded += 1;
        }
        let rows = store.batch();
        let mut order = sorted_rows(&rows, keys);
        let bound = self.schedule.get(self.loaded).map(|&block| self.runs.first_keys.take(&[block]));
        self.staying = order.split_off(bound.map_or(order.len(), |bound| count_through(&rows, &order, &bound, keys)));
        self.round = Sorted::new(store, order);
    }

    pub fn close(mut self) {
        self.runs.close();
    }
}
