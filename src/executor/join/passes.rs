//! Joins inputs that were written out because the build side did not fit.
//!
//! Both inputs are divided by key, and each partition is divided again until its build rows fit. Where dividing does
//! not help, because the rows have one key, they are loaded a block at a time and each block meets all probe rows.

use std::collections::VecDeque;
use std::rc::Rc;

use super::input::KeyedInput;
use super::matcher::Matcher;
use super::table::{BuildTable, overhead};
use crate::batch::{Batch, reserve};
use crate::executor::spill::{PARTITIONS, Piece, Reader, Scatter, Workspace, Writer};

/// Writes one input out by partition.
pub struct Divider {
    writer: Writer,
    scatter: Scatter,
}

impl Divider {
    pub fn new(workspace: &Rc<Workspace>, input: &KeyedInput, level: u32) -> Self {
        Self { writer: Writer::new(workspace), scatter: Scatter::new(workspace, 1, 0, level, input.layouts.clone()) }
    }

    pub fn push(&mut self, batch: &Batch, codes: &[u64]) {
        self.scatter.push(&mut self.writer, batch, codes);
    }

    /// The pieces of each partition.
    pub fn finish(mut self) -> Vec<Vec<Piece>> {
        self.scatter.flush(&mut self.writer);
        let mut partitions = vec![Vec::new(); PARTITIONS];
        for piece in self.writer.finish() {
            let partition = &mut partitions[piece.label().partition as usize];
            reserve(partition, 1);
            partition.push(piece);
        }
        partitions
    }
}

#[derive(Default)]
struct Partition {
    /// The level at which it would be divided, unless that is of no use.
    level: Option<u32>,
    /// What has not been loaded yet.
    build: VecDeque<Piece>,
    probe: Vec<Piece>,
}

pub struct Passes {
    workspace: Rc<Workspace>,
    waiting: Vec<Partition>,
    current: Partition,
    /// How many of the current probe pieces the loaded block has met.
    probed: usize,
    /// For each of those, one bit for each row that matched in an earlier block.
    marks: Vec<Vec<u64>>,
    reader: Reader,
}

fn rows_of<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> usize {
    pieces.into_iter().map(Piece::rows).sum()
}

impl Passes {
    pub fn new(workspace: &Rc<Workspace>, build: Vec<Vec<Piece>>, probe: Vec<Vec<Piece>>) -> Self {
        let (waiting, current, marks, reader) = Default::default();
        let mut passes = Self { workspace: Rc::clone(workspace), waiting, current, probed: 0, marks, reader };
        passes.add(0, build, probe);
        passes
    }

    fn add(&mut self, level: u32, build: Vec<Vec<Piece>>, probe: Vec<Vec<Piece>>) {
        let total = rows_of(build.iter().flatten());
        for (build, probe) in build.into_iter().zip(probe) {
            let has_shrunk = rows_of(&build) < total - total / 8;
            self.waiting.push(Partition { level: has_shrunk.then_some(level + 1), build: build.into(), probe });
        }
    }

    fn divide(&mut self, pieces: &[Piece], input: &mut KeyedInput, level: u32) -> Vec<Vec<Piece>> {
        let mut divider = Divider::new(&self.workspace, input, level);
        for piece in pieces {
            let mut batch = self.reader.read(piece, &input.layouts);
            let codes = input.encode(&mut batch);
            divider.push(&batch, &codes.codes);
        }
        divider.finish()
    }

    /// Appends the next block of build rows to the empty table. Returns false if all are done.
    pub fn load(&mut self, matcher: &mut Matcher, table: &mut BuildTable) -> bool {
        if self.is_last_block() && !self.next_partition(matcher) {
            return false;
        }
        while table.memory() <= self.workspace.limit
            && let Some(piece) = self.current.build.pop_front()
        {
            let mut batch = self.reader.read(&piece, &matcher.build.layouts);
            let codes = matcher.build.encode(&mut batch);
            table.append(&batch, &codes.codes);
        }
        self.probed = 0;
        true
    }

    fn next_partition(&mut self, matcher: &mut Matcher) -> bool {
        (self.current, self.marks) = Default::default();
        loop {
            self.workspace.close_unused_files();
            let Some(mut partition) = self.waiting.pop() else { return false };
            if (partition.build.is_empty() && !matcher.mode.keeps_unmatched_probe_rows())
                || (partition.probe.is_empty() && !matcher.mode.keeps_unmatched_build_rows())
            {
                continue;
            }
            let memory = partition.build.iter().map(Piece::bytes).sum::<usize>() + overhead(rows_of(&partition.build));
            // A second block costs less than writing both inputs again.
            let Some(level) = partition.level.filter(|_| memory > 2 * self.workspace.limit) else {
                self.current = partition;
                return true;
            };
            let build = self.divide(partition.build.make_contiguous(), &mut matcher.build, level);
            let probe = self.divide(&partition.probe, &mut matcher.probe, level);
            self.add(level, build, probe);
        }
    }

    pub fn is_last_block(&self) -> bool {
        self.current.build.is_empty()
    }

    /// The next probe batch for the loaded block.
    pub fn next_probe(&mut self, input: &KeyedInput) -> Option<Batch> {
        let piece = self.current.probe.get(self.probed)?;
        self.probed += 1;
        Some(self.reader.read(piece, &input.layouts))
    }

    /// Sets the rows of the last probe batch that matched in an earlier block.
    pub fn restore_marks(&self, matched: &mut [bool]) {
        if let Some(words) = self.marks.get(self.probed - 1).filter(|words| !words.is_empty()) {
            matched.iter_mut().enumerate().for_each(|(row, matched)| *matched = words[row / 64] >> (row % 64) & 1 == 1);
        }
    }

    pub fn save_marks(&mut self, matched: &[bool]) {
        if !self.is_last_block() {
            let word = |rows: &[bool]| rows.iter().rfold(0, |word, &matched| word << 1 | u64::from(matched));
            crate::batch::resize(&mut self.marks, self.current.probe.len(), Vec::new());
            self.marks[self.probed - 1] = matched.chunks(64).map(word).collect();
        }
    }
}
