//! Divides rows among partitions by their key codes.

use super::{Label, Workspace, Writer};
use crate::batch::hash::code;
use crate::batch::{BATCH_ROWS, Batch, Layout, Store};

const PARTITION_BITS: u32 = 5;
pub const PARTITIONS: usize = 1 << PARTITION_BITS;

/// Writes each row to its partition at `level`. The rows of a partition keep their order.
pub fn scatter(writer: &mut Writer, stream: u32, level: u32, batch: &Batch, layouts: &[Layout], codes: &[u64]) {
    let mut partitions: [Vec<u32>; PARTITIONS] = std::array::from_fn(|_| Vec::with_capacity(codes.len() / 24));
    for (row, &code) in codes.iter().enumerate() {
        partitions[code::partition(code, level, PARTITION_BITS)].push(row as u32);
    }
    for (partition, rows) in (0..).zip(&partitions) {
        for rows in rows.chunks(rows.len().div_ceil(rows.len().div_ceil(BATCH_ROWS).max(1)).max(1)) {
            writer.write(Label { stream, partition }, &batch.take(rows), layouts);
        }
    }
}

/// Gathers batches before it scatters them, so that the pieces are not tiny.
pub struct Scatter {
    stream: u32,
    level: u32,
    layouts: Vec<Layout>,
    rows: Store,
    codes: Vec<u64>,
    capacity: usize,
}

impl Scatter {
    /// `siblings` is the number of these that the node may fill at one time.
    pub fn new(workspace: &Workspace, siblings: usize, stream: u32, level: u32, layouts: Vec<Layout>) -> Self {
        let capacity = workspace.limit / 6 / siblings;
        Self { stream, level, rows: Store::new(&layouts), layouts, codes: Vec::new(), capacity }
    }

    /// How many of some rows that take `memory` together may be pushed at once.
    pub fn rows_at_once(&self, rows: usize, memory: usize) -> usize {
        (self.capacity / 4 * rows / memory.max(1)).max(1)
    }

    pub fn push(&mut self, writer: &mut Writer, batch: &Batch, codes: &[u64]) {
        self.rows.append(batch);
        self.codes.extend_from_slice(codes);
        if self.rows.memory() > self.capacity || self.codes.len() >= PARTITIONS * BATCH_ROWS * 3 / 4 {
            self.flush(writer);
        }
    }

    pub fn flush(&mut self, writer: &mut Writer) {
        scatter(writer, self.stream, self.level, &self.rows.batch(), &self.layouts, &self.codes);
        self.rows.clear();
        self.codes.clear();
    }
}
