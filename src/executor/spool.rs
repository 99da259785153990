//! Batches kept for later, in memory up to `work_mem` and then in a temporary file.

use std::rc::Rc;

use super::node::Usage;
use crate::batch::host::check_interrupts;
use crate::batch::{Arena, Batch, Layout, Store, reserve, resize, wire};
use crate::postgres::session::work_mem_bytes;
use crate::postgres::temp_file::TempFile;

/// What a batch in memory takes beyond its values, for each column.
const COLUMN_OVERHEAD: usize = 256;

enum Chunk {
    InMemory(Rc<Store>),
    InFile { offset: u64, length: usize },
}

/// Clear it at the end, unless there was an error.
pub struct Spool {
    layouts: Vec<Layout>,
    chunks: Vec<Chunk>,
    file: Option<TempFile>,
    buffer: Vec<u8>,
    memory: usize,
    peak_memory: usize,
    written: usize,
}

impl Spool {
    pub fn new(layouts: Vec<Layout>) -> Self {
        Self { layouts, chunks: Vec::new(), file: None, buffer: Vec::new(), memory: 0, peak_memory: 0, written: 0 }
    }

    pub fn push(&mut self, batch: &Batch) {
        if batch.rows == 0 {
            return;
        }
        if self.memory >= work_mem_bytes() {
            return self.push_to_file(batch);
        }
        let mut store = Store::new(&self.layouts);
        store.append(batch);
        self.memory += store.memory() + (self.layouts.len() + 1) * COLUMN_OVERHEAD;
        self.peak_memory = self.peak_memory.max(self.memory);
        reserve(&mut self.chunks, 1);
        self.chunks.push(Chunk::InMemory(Rc::new(store)));
    }

    pub fn push_to_file(&mut self, batch: &Batch) {
        check_interrupts();
        self.buffer.clear();
        wire::write(batch, &self.layouts, &mut self.buffer);
        self.written += self.buffer.len();
        let offset = self.file.get_or_insert_with(TempFile::private).append(&self.buffer);
        reserve(&mut self.chunks, 1);
        self.chunks.push(Chunk::InFile { offset, length: self.buffer.len() });
    }

    pub fn bytes_written(&self) -> usize {
        self.written
    }

    pub fn clear(&mut self) {
        self.chunks.clear();
        self.memory = 0;
        if let Some(file) = self.file.take() {
            file.close();
        }
    }

    pub fn usage(&self) -> Usage {
        Usage { memory: self.peak_memory, disk: self.written }
    }
}

/// One reader's place in a spool, which may still grow.
#[derive(Default)]
pub struct Cursor {
    position: usize,
    /// These two keep the last batch alive, even if the spool is cleared.
    held: Option<Rc<Store>>,
    arena: Arena,
    buffer: Vec<u8>,
}

impl Cursor {
    pub fn next(&mut self, spool: &Spool) -> Option<Batch> {
        let chunk = spool.chunks.get(self.position)?;
        self.position += 1;
        match *chunk {
            Chunk::InMemory(ref store) => Some(self.held.insert(Rc::clone(store)).batch()),
            Chunk::InFile { offset, length } => {
                check_interrupts();
                resize(&mut self.buffer, length, 0);
                spool.file.as_ref()?.read(offset, &mut self.buffer);
                self.arena.reset();
                Some(wire::read(&mut &self.buffer[..], &spool.layouts, &mut self.arena))
            }
        }
    }

    /// The batches count from 0.
    pub fn seek(&mut self, position: usize) {
        self.position = position;
    }
}
