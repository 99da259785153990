//! Finds the matches of one probe batch, a bounded number of pairs at a time.

use super::table::BuildTable;
use crate::batch::hash::ABSENT;
use crate::batch::{BATCH_ROWS, Batch, NO_ROW, kernels};
use crate::executor::keys::Codes;

const _: () = assert!(ABSENT == NO_ROW);

/// Probe rows and build rows, one to one.
#[derive(Default)]
pub struct Pairs {
    pub probe: Vec<u32>,
    pub build: Vec<u32>,
}

impl Pairs {
    pub fn len(&self) -> usize {
        self.probe.len()
    }

    #[inline]
    fn push(&mut self, probe: usize, build: u32) {
        self.probe.push(probe as u32);
        self.build.push(build);
    }

    /// Keeps the pairs at these positions, which ascend.
    pub fn keep(&mut self, positions: &[u32]) {
        if positions.len() < self.len() {
            let kept = |rows: &[u32]| positions.iter().map(|&position| rows[position as usize]).collect();
            (self.probe, self.build) = (kept(&self.probe), kept(&self.build));
        }
    }
}

/// The positions of the items that pass `test`.
#[inline]
pub fn positions<T: Copy>(items: &[T], test: impl Fn(T) -> bool) -> Vec<u32> {
    kernels::positions(items.iter().enumerate().map(|(position, &item)| (position as u32, test(item))))
}

/// For each probe row, one bit for each build row that matches it.
pub struct Grid {
    words: Vec<u64>,
    words_per_row: usize,
}

impl Grid {
    pub fn new(probe_rows: usize, build_rows: usize) -> Self {
        let words_per_row = build_rows.div_ceil(64);
        Self { words: vec![0; probe_rows * words_per_row], words_per_row }
    }

    pub fn set(&mut self, probe_rows: &[u32], build_row: usize) {
        for &row in probe_rows {
            self.words[row as usize * self.words_per_row + build_row / 64] |= 1 << (build_row % 64);
        }
    }

    pub fn mark_rows_with_matches(&self, matched: &mut [bool]) {
        for (matched, words) in matched.iter_mut().zip(self.words.chunks(self.words_per_row)) {
            *matched |= words.iter().any(|&word| word != 0);
        }
    }
}

pub struct Probe {
    /// The matches, if they were all found at once.
    pub grid: Option<Grid>,
    pub batch: Batch,
    /// Whether equal codes mean equal keys for all its rows.
    pub all_exact: bool,
    /// Whether each row has found a match. Empty unless the join asks.
    pub matched: Vec<bool>,
    /// For each row, the build row to try next.
    cursors: Vec<u32>,
    /// The rows before this one have no candidates left.
    finished: usize,
    /// The rows before this one have been returned if they have no match.
    reported: usize,
}

impl Probe {
    pub fn new(batch: Batch, codes: &Codes, table: &mut BuildTable, matched: Vec<bool>) -> Self {
        let mut cursors = Vec::new();
        table.find(&codes.codes, &mut cursors);
        table.links().prefetch(&cursors);
        Self { grid: None, batch, all_exact: codes.all_exact, matched, cursors, finished: 0, reported: 0 }
    }

    pub fn is_finished(&self) -> bool {
        self.finished == self.batch.rows
    }

    /// The next pairs with equal codes, in the order of the probe rows.
    pub fn candidates(&mut self, table: &BuildTable) -> Pairs {
        let links = table.links();
        if links.is_empty() {
            self.finished = self.batch.rows;
            if !self.cursors.contains(&ABSENT) {
                return Pairs {
                    probe: (0..self.batch.rows as u32).collect(),
                    build: std::mem::take(&mut self.cursors),
                };
            }
            let probe = positions(&self.cursors, |head| head != ABSENT);
            let build = probe.iter().map(|&row| self.cursors[row as usize]).collect();
            return Pairs { probe, build };
        }
        let mut pairs = Pairs { probe: Vec::with_capacity(BATCH_ROWS), build: Vec::with_capacity(BATCH_ROWS) };
        while let Some(cursor) = self.cursors.get_mut(self.finished) {
            while *cursor != ABSENT {
                if pairs.len() == BATCH_ROWS {
                    return pairs;
                }
                pairs.push(self.finished, *cursor);
                *cursor = links.after(*cursor);
            }
            self.finished += 1;
        }
        pairs
    }

    /// The next pairs of the grid, if there is one, in the order of the probe rows.
    pub fn matches_in_grid(&mut self) -> Option<Pairs> {
        let grid = self.grid.as_ref()?;
        let mut pairs = Pairs::default();
        for words in grid.words.chunks(grid.words_per_row).skip(self.finished) {
            if pairs.len() >= BATCH_ROWS {
                break;
            }
            for (first, mut word) in (0..).step_by(64).zip(words.iter().copied()) {
                while word != 0 {
                    pairs.push(self.finished, first + word.trailing_zeros());
                    word &= word - 1;
                }
            }
            self.finished += 1;
        }
        Some(pairs)
    }

    /// Up to `depth` more candidates for each row that has no match yet. There are none at the end.
    pub fn candidates_of_unmatched(&mut self, table: &BuildTable, depth: usize) -> Pairs {
        let (mut pairs, links) = (Pairs::default(), table.links());
        for (row, cursor) in self.cursors.iter_mut().enumerate().filter(|(row, _)| !self.matched[*row]) {
            let end = pairs.len() + depth;
            while *cursor != ABSENT && pairs.len() < end {
                pairs.push(row, *cursor);
                *cursor = links.after(*cursor);
            }
        }
        pairs
    }

    /// Where equal codes are a match.
    pub fn mark_rows_with_candidates(&mut self) {
        self.matched.iter_mut().zip(&self.cursors).for_each(|(matched, &head)| *matched |= head != ABSENT);
    }

    /// Where equal codes are a match.
    pub fn mark_candidates(&mut self, table: &mut BuildTable) {
        table.mark_chains(&self.cursors);
        self.finish();
    }

    pub fn finish(&mut self) {
        self.finished = self.batch.rows;
    }

    /// Adds a pair with [`NO_ROW`] for each finished row without a match, in its place among the others.
    pub fn with_unmatched(&mut self, matches: Pairs) -> Pairs {
        let rows = std::mem::replace(&mut self.reported, self.finished)..self.finished;
        if self.matched[rows.clone()].iter().all(|&matched| matched) {
            return matches;
        }
        let capacity = matches.len() + rows.len();
        let mut pairs = Pairs { probe: Vec::with_capacity(capacity), build: Vec::with_capacity(capacity) };
        let mut matches = matches.probe.into_iter().zip(matches.build).peekable();
        for row in rows {
            while let Some((_, build)) = matches.next_if(|&(probe, _)| probe as usize == row) {
                pairs.push(row, build);
            }
            if !self.matched[row] {
                pairs.push(row, NO_ROW);
            }
        }
        matches.for_each(|(probe, build)| pairs.push(probe as usize, build));
        pairs
    }
}
