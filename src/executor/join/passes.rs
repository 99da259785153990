//! Joins inputs that were written out because the build side did not fit.
//!
//! Both inputs are divided by key, and each partition is divided again until its build rows fit. Where dividing does
//! not help, because the rows have one key, they are loaded a block at a time and each block meets all probe rows.

use std::rc::Rc;

use super::input::KeyedInput;
use super::matcher::Matcher;
use super::table::{BuildTable, overhead};
use crate::batch::{Batch, reserve};
use crate::executor::spill::{Exchange, PARTITIONS, Piece, Reader, Scatter, Workspace, Writer};

/// The streams that the two inputs are written to.
pub const BUILD_ROWS: u32 = 0;
pub const PROBE_ROWS: u32 = 1;

#[derive(Default)]
struct Partition {
    /// The level at which it would be divided, unless that is of no use.
    level: Option<u32>,
    /// What has not been loaded yet.
    build: Vec<Piece>,
    probe: Vec<Piece>,
}

pub struct Passes {
    workspace: Rc<Workspace>,
    waiting: Vec<Partition>,
    /// The partitions of all processes, of which this one takes those that it claims.
    shared: Option<(Exchange, Vec<Partition>)>,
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

/// The rows among some pieces that were divided at `level`.
fn partitions_of(pieces: Vec<Piece>, level: u32) -> Vec<Partition> {
    let mut partitions = Vec::from_iter(std::iter::repeat_with(Partition::default).take(PARTITIONS));
    for piece in pieces {
        let partition = &mut partitions[piece.label().partition as usize];
        let side = if piece.label().stream == BUILD_ROWS { &mut partition.build } else { &mut partition.probe };
        reserve(side, 1);
        side.push(piece);
    }
    let total = rows_of(partitions.iter().flat_map(|partition| &partition.build));
    for partition in &mut partitions {
        partition.level = (rows_of(&partition.build) < total - total / 8).then_some(level + 1);
    }
    partitions
}

impl Passes {
    /// With an exchange, the pieces are those of all its processes.
    pub fn new(workspace: &Rc<Workspace>, pieces: Vec<Piece>, exchange: Option<Exchange>) -> Self {
        let (current, marks, reader) = Default::default();
        let mut waiting = partitions_of(pieces, 0);
        let shared = exchange.map(|exchange| (exchange, std::mem::take(&mut waiting)));
        Self { workspace: Rc::clone(workspace), waiting, shared, current, probed: 0, marks, reader }
    }

    fn divide(&mut self, partition: Partition, matcher: &mut Matcher, level: u32) {
        let mut writer = Writer::new(&self.workspace);
        for (stream, pieces, input) in
            [(BUILD_ROWS, partition.build, &mut matcher.build), (PROBE_ROWS, partition.probe, &mut matcher.probe)]
        {
            let mut scatter = Scatter::new(&self.workspace, 1, stream, level, input.layouts.clone());
            for piece in pieces {
                let mut batch = self.reader.read(&piece, &input.layouts);
                let codes = input.encode(&mut batch);
                scatter.push(&mut writer, &batch, &codes.codes);
            }
            scatter.flush(&mut writer);
        }
        self.waiting.extend(partitions_of(writer.finish(), level));
    }

    fn claim(&mut self) -> Option<Partition> {
        let (exchange, partitions) = self.shared.as_mut()?;
        partitions.get_mut(exchange.claim(0)).map(std::mem::take)
    }

    /// Appends the next block of build rows to the empty table. Returns false if all are done.
    pub fn load(&mut self, matcher: &mut Matcher, table: &mut BuildTable) -> bool {
        if self.is_last_block() && !self.next_partition(matcher) {
            return false;
        }
        while table.memory() <= self.workspace.limit
            && let Some(piece) = self.current.build.pop()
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
            let Some(mut partition) = self.waiting.pop().or_else(|| self.claim()) else { return false };
            if (partition.build.is_empty() && !matcher.mode.keeps_unmatched_probe_rows())
                || (partition.probe.is_empty() && !matcher.mode.keeps_unmatched_build_rows())
            {
                continue;
            }
            for side in [&mut partition.build, &mut partition.probe] {
                *side = side.drain(..).flat_map(Piece::unbundle).collect();
            }
            // A lane is written in fewer bytes than it takes in memory.
            let rows = rows_of(&partition.build);
            let lanes = rows * matcher.build.layouts.len() * size_of::<u32>();
            let memory = partition.build.iter().map(Piece::bytes).sum::<usize>() + lanes + overhead(rows);
            // A second block costs less than writing both inputs again.
            let Some(level) = partition.level.filter(|_| memory > 2 * self.workspace.limit) else {
                self.current = partition;
                return true;
            };
            self.divide(partition, matcher, level);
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
