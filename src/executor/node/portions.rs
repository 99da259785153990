//! Cuts batches whose toasted values are large, since the node above may expand a whole batch at once.

use crate::batch::datum::{any_toasted, is_toasted};
use crate::batch::{Batch, Layout};
use crate::postgres::datum::{expanded_size, may_be_large};
use crate::postgres::node::Ptr;
use crate::postgres::session::work_mem_bytes;

/// A portion ends with the row that takes its expanded values past this fraction of `work_mem`.
const MEMORY_SHARE: usize = 16;

pub struct Portions {
    /// The columns whose type lets a value be large.
    watched: Vec<usize>,
    held: Batch,
    position: usize,
}

impl Portions {
    pub fn new(targets: &[Ptr]) -> Self {
        let watched = (0..targets.len()).filter(|column| may_be_large(targets[*column].ty())).collect();
        Portions { watched, held: Batch::default(), position: 0 }
    }

    pub fn of_layouts(layouts: &[Layout]) -> Self {
        let watched = (0..layouts.len()).filter(|&column| layouts[column] == Layout::Varlena).collect();
        Portions { watched, held: Batch::default(), position: 0 }
    }

    pub fn reset(&mut self) {
        (self.held, self.position) = (Batch::default(), 0);
    }

    pub fn next(&mut self, source: impl FnOnce() -> Option<Batch>) -> Option<Batch> {
        if self.position == self.held.rows {
            self.reset();
            let batch = source()?;
            if !self.watched.iter().any(|column| any_toasted(&batch.columns[*column])) {
                return Some(batch);
            }
            self.held = batch;
        }
        let (start, mut bytes) = (self.position, 0);
        while self.position < self.held.rows && bytes < work_mem_bytes() / MEMORY_SHARE {
            bytes += self.expanded_bytes(self.position);
            self.position += 1;
        }
        Some(self.held.take(&(start as u32..self.position as u32).collect::<Vec<_>>()))
    }

    fn expanded_bytes(&self, row: usize) -> usize {
        let present = self
            .watched
            .iter()
            .map(|column| &self.held.columns[*column])
            .filter(|vector| !vector.is_empty() && !vector.is_null(row));
        present.map(|vector| vector.lanes()[row]).filter(|lane| is_toasted(*lane)).map(expanded_size).sum()
    }
}
