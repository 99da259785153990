//! Batches that leave a node's memory: to a temporary file, or to the other processes of a parallel query.
//!
//! A [`Writer`] takes batches, each with a [`Label`], and gives back one [`Piece`] for each. Whoever holds a piece can
//! read it any number of times. So that their list stays short, pieces of one label come in *bundles*, whose own lists
//! are in the file. [`Exchange`] hands the pieces of every process to all.

mod exchange;
mod scatter;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

pub use self::exchange::Exchange;
pub use self::scatter::{PARTITIONS, Scatter, scatter};
use super::node::Usage;
use crate::batch::host::check_interrupts;
use crate::batch::{Arena, Batch, Layout, Vector, reserve, resize, wire};
use crate::postgres::parallel::{SharedArea, SharedBytes};
use crate::postgres::temp_file::TempFile;

/// Of a node's limit, this much is left for the batches on their way in and out.
const BUFFER_BYTES: usize = 512 << 10;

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
        let limit = limit - (limit / 4).min(BUFFER_BYTES);
        let (used, peak, written, files) = Default::default();
        Rc::new(Self { limit, used, peak, written, files })
    }

    /// Notes that something which took `charged` bytes now takes `bytes`.
    pub fn charge(&self, charged: &mut usize, bytes: usize) {
        self.used.set(self.used.get() - std::mem::replace(charged, bytes) + bytes);
        self.peak.set(self.peak.get().max(self.used.get()));
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.used.get() + bytes <= self.limit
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

    pub fn usage(&self) -> Usage {
        Usage { memory: self.peak.get(), disk: self.written.get() as usize }
    }
}

/// Says what a batch is. The meaning of `stream` is the node's own.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Label {
    pub stream: u32,
    pub partition: u32,
}

impl Label {
    pub fn of(stream: u32) -> Self {
        Self { stream, partition: 0 }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    label: Label,
    rows: u32,
    kind: u32,
    bytes: SharedBytes,
}

/// The kinds of entries. In all but the first, the address is an offset in the writer's file.
const IN_MEMORY: u32 = 0;
const IN_FILE: u32 = 1;
const BUNDLE: u32 = 2;
const PIECES_PER_BUNDLE: usize = 32;

// SAFETY: an entry is integers without padding.
unsafe impl Zeroable for Entry {}
// SAFETY: the same.
unsafe impl Pod for Entry {}

#[derive(Clone)]
enum Place {
    File(Rc<RefCell<TempFile>>),
    Shared(SharedArea),
}

/// One written batch, or a bundle of them.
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

    /// The batches that it stands for, in order.
    pub fn unbundle(self) -> Vec<Piece> {
        let (Place::File(file), BUNDLE) = (&self.place, self.entry.kind) else { return vec![self] };
        let mut entries = vec![Entry::zeroed(); self.bytes() / size_of::<Entry>()];
        file.borrow().read(self.entry.bytes.address, bytemuck::cast_slice_mut(&mut entries));
        entries.into_iter().map(|entry| Piece { entry, place: self.place.clone() }).collect()
    }

    /// Of a piece that [`Writer::allocate`] made: where this process sees it.
    pub fn memory(&self) -> *mut [u8] {
        let Place::Shared(area) = &self.place else { unreachable!("an allocation is in shared memory") };
        area.locate(self.entry.bytes)
    }
}

pub struct Writer {
    workspace: Rc<Workspace>,
    /// Present if other processes will read the batches.
    outbox: Option<exchange::Outbox>,
    file: Option<TempFile>,
    entries: Vec<Entry>,
    /// The later entries of each label, until they make a bundle.
    loose: BTreeMap<Label, Vec<Entry>>,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn new(workspace: &Rc<Workspace>) -> Self {
        let (outbox, file, entries, loose, buffer) = Default::default();
        Self { workspace: Rc::clone(workspace), outbox, file, entries, loose, buffer }
    }

    pub fn is_shared(&self) -> bool {
        self.outbox.is_some()
    }

    pub fn write(&mut self, label: Label, batch: &Batch, layouts: &[Layout]) {
        check_interrupts();
        self.buffer.clear();
        wire::write(batch, layouts, &mut self.buffer);
        let rows = batch.rows as u32;
        reserve(&mut self.entries, 1);
        if let Some(bytes) = self.outbox.as_mut().and_then(|outbox| outbox.store(&self.buffer)) {
            return self.entries.push(Entry { label, rows, kind: IN_MEMORY, bytes });
        }
        let create = || self.outbox.as_ref().map_or_else(TempFile::private, exchange::Outbox::create_file);
        let file = self.file.get_or_insert_with(create);
        let mut append = |bytes: &[u8]| {
            self.workspace.written.update(|written| written + bytes.len() as u64);
            SharedBytes { address: file.append(bytes), length: bytes.len() as u64 }
        };
        let loose = self.loose.entry(label).or_default();
        loose.push(Entry { label, rows, kind: IN_FILE, bytes: append(&self.buffer) });
        if loose.len() == PIECES_PER_BUNDLE {
            let rows = loose.iter().map(|entry| entry.rows).sum();
            self.entries.push(Entry { label, rows, kind: BUNDLE, bytes: append(bytemuck::cast_slice(loose)) });
            loose.clear();
        }
    }

    fn take_entries(&mut self) -> Vec<Entry> {
        let mut entries = std::mem::take(&mut self.entries);
        entries.extend(std::mem::take(&mut self.loose).into_values().flatten());
        entries
    }

    /// Writes numbers that [`Reader::numbers`] gives back.
    pub fn write_numbers(&mut self, label: Label, numbers: Vec<i64>) {
        let batch = Batch { rows: numbers.len(), columns: vec![Vector::datums(numbers, None)] };
        self.write(label, &batch, &[Layout::ByValue]);
    }

    /// Makes a piece of shared memory that holds anything, and that lasts until the exchange is reset or shut down.
    pub fn allocate(&mut self, label: Label, length: usize) -> *mut [u8] {
        let area = self.outbox.as_ref().expect("the writer came from an exchange").area;
        let bytes = area.allocate(length);
        self.entries.push(Entry { label, rows: 0, kind: IN_MEMORY, bytes });
        area.locate(bytes)
    }

    /// The pieces, those of each label in the order written. A writer that is not finished leaks its file.
    pub fn finish(mut self) -> Vec<Piece> {
        let entries = self.take_entries();
        let Some(file) = self.file else { return Vec::new() };
        let place = Place::File(self.workspace.adopt(file));
        entries.into_iter().map(|entry| Piece { entry, place: place.clone() }).collect()
    }
}

#[derive(Default)]
pub struct Reader {
    buffer: Vec<u8>,
    arena: Arena,
}

impl Reader {
    pub fn numbers(&mut self, piece: &Piece) -> Vector {
        self.read(piece, &[Layout::ByValue]).columns.remove(0)
    }

    /// The piece is no bundle. The batch is valid until the next call.
    pub fn read(&mut self, piece: &Piece, layouts: &[Layout]) -> Batch {
        check_interrupts();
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
