//! Batches that leave a node's memory: to a temporary file, or to the other processes of a parallel query.
//!
//! A [`Writer`] takes batches, each with a [`Label`], and gives back one [`Piece`] for each. Whoever holds a piece can
//! read it any number of times. [`Exchange`] hands the pieces of every process to all.

mod exchange;
mod scatter;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

pub use self::exchange::Exchange;
pub use self::scatter::{PARTITIONS, Scatter, scatter};
use crate::batch::{Arena, Batch, Layout, reserve, resize, wire};
use crate::postgres::explain::Explain;
use crate::postgres::parallel::{SharedArea, SharedBytes};
use crate::postgres::temp_file::TempFile;

/// The memory and the temporary files of one node.
pub struct Workspace {
    pub limit: usize,
    used: Cell<usize>,
    peak: Cell<usize>,
    written: Cell<u64>,
    files: RefCell<Vec<Rc<RefCell<TempFile>>>>,
}

impl Workspace {
    pub fn new() -> Rc<Self> {
        // SAFETY: reads two settings.
        let limit = unsafe { pgrx::pg_sys::get_hash_memory_limit() };
        let (used, peak, written, files) = Default::default();
        Rc::new(Self { limit, used, peak, written, files })
    }

    /// Notes that something which took `charged` bytes now takes `bytes`.
    pub fn charge(&self, charged: &mut usize, bytes: usize) {
        self.used.set(self.used.get() - std::mem::replace(charged, bytes) + bytes);
        self.peak.set(self.peak.get().max(self.used.get()));
    }

    pub fn is_full(&self) -> bool {
        self.used.get() > self.limit
    }

    fn adopt(&self, file: TempFile) -> Rc<RefCell<TempFile>> {
        let file = Rc::new(RefCell::new(file));
        self.files.borrow_mut().push(Rc::clone(&file));
        file
    }

    /// Closes the files that no writer or piece refers to any more, which `Drop` must not do.
    pub fn close_unused_files(&self) {
        for file in self.files.take() {
            match Rc::try_unwrap(file) {
                Ok(file) => file.into_inner().close(),
                Err(file) => self.files.borrow_mut().push(file),
            }
        }
    }

    /// Shows what this process used.
    pub fn explain(&self, explain: &mut Explain) {
        explain.usage(self.peak.get() as u64, self.written.get());
    }
}

/// Says what a batch is. The meaning of `stream` is the node's own.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Label {
    pub stream: u32,
    pub partition: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    label: Label,
    rows: u32,
    /// If not 0, the address is an offset in the writer's file.
    in_file: u32,
    bytes: SharedBytes,
}

// SAFETY: an entry is integers without padding.
unsafe impl Zeroable for Entry {}
// SAFETY: the same.
unsafe impl Pod for Entry {}

#[derive(Clone)]
enum Place {
    File(Rc<RefCell<TempFile>>),
    Shared(SharedArea),
}

/// One written batch.
#[derive(Clone)]
pub struct Piece {
    entry: Entry,
    place: Place,
}

impl Piece {
    pub fn label(&self) -> Label {
        self.entry.label
    }

    pub fn rows(&self) -> usize {
        self.entry.rows as usize
    }

    pub fn bytes(&self) -> usize {
        self.entry.bytes.length as usize
    }
}

pub struct Writer {
    workspace: Rc<Workspace>,
    /// Present if other processes will read the batches.
    outbox: Option<exchange::Outbox>,
    file: Option<TempFile>,
    entries: Vec<Entry>,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn new(workspace: &Rc<Workspace>) -> Self {
        Self { workspace: Rc::clone(workspace), outbox: None, file: None, entries: Vec::new(), buffer: Vec::new() }
    }

    pub fn is_shared(&self) -> bool {
        self.outbox.is_some()
    }

    pub fn write(&mut self, label: Label, batch: &Batch, layouts: &[Layout]) {
        pgrx::check_for_interrupts!();
        self.buffer.clear();
        wire::write(batch, layouts, &mut self.buffer);
        let in_memory = self.outbox.as_mut().and_then(|outbox| outbox.store(&self.buffer));
        let bytes = in_memory.unwrap_or_else(|| {
            let create = || self.outbox.as_ref().map_or_else(TempFile::private, exchange::Outbox::create_file);
            let length = self.buffer.len() as u64;
            self.workspace.written.update(|written| written + length);
            SharedBytes { address: self.file.get_or_insert_with(create).append(&self.buffer), length }
        });
        reserve(&mut self.entries, 1);
        self.entries.push(Entry { label, rows: batch.rows as u32, in_file: in_memory.is_none().into(), bytes });
    }

    /// The pieces, in the order written. A writer that is not finished leaks its file.
    pub fn finish(self) -> Vec<Piece> {
        let Some(file) = self.file else { return Vec::new() };
        let place = Place::File(self.workspace.adopt(file));
        self.entries.into_iter().map(|entry| Piece { entry, place: place.clone() }).collect()
    }
}

#[derive(Default)]
pub struct Reader {
    buffer: Vec<u8>,
    arena: Arena,
}

impl Reader {
    /// The batch is valid until the next call.
    pub fn read(&mut self, piece: &Piece, layouts: &[Layout]) -> Batch {
        pgrx::check_for_interrupts!();
        self.arena.reset();
        let mut bytes = match &piece.place {
            Place::Shared(area) => area.get(piece.entry.bytes),
            Place::File(file) => {
                resize(&mut self.buffer, piece.bytes(), 0);
                file.borrow().read(piece.entry.bytes.address, &mut self.buffer);
                &self.buffer
            }
        };
        wire::read(&mut bytes, layouts, &mut self.arena)
    }
}
