//! Hands batches from each process of a parallel query to all.
//!
//! The work goes in rounds, each ended by a barrier. A process that arrives late skips the rounds that are over: those
//! who ended them had used up the input between them. Nobody returns a row before leaving the barrier for good, so
//! nobody is waited for while it waits on a full tuple queue.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use pgrx::pg_sys::FileSet;

use super::{Entry, IN_MEMORY, Piece, Place, Workspace, Writer};
use crate::executor::node::Shared;
use crate::postgres::node::Ptr;
use crate::postgres::parallel::{Barrier, RawBarrier, SharedArea, SharedBytes, SharedFiles, process_number};
use crate::postgres::temp_file::TempFile;

const MAX_ROUNDS: usize = 4;

/// Beyond this a file is as fast, and shared memory may be scarce.
const MAX_SHARED_BYTES: usize = 8 << 20;

/// For each process, an array of `[SharedBytes; MAX_ROUNDS]` follows, which lists its entries of each round.
#[repr(C)]
struct Header {
    files: SharedFiles,
    barrier: RawBarrier,
    claims: [AtomicUsize; MAX_ROUNDS],
    processes: usize,
}

type Directory = [SharedBytes; MAX_ROUNDS];

#[derive(Clone, Copy)]
pub struct Exchange {
    header: Ptr<Header>,
    area: SharedArea,
}

/// Where one process leaves its batches of one round.
pub(super) struct Outbox {
    pub(super) area: SharedArea,
    room: usize,
    files: Ptr<FileSet>,
    round: usize,
}

impl Outbox {
    pub(super) fn store(&mut self, bytes: &[u8]) -> Option<SharedBytes> {
        // Nothing more fits once something has not, so that what is in memory comes before what is in the file.
        self.room = self.room.saturating_sub(bytes.len());
        (self.room > 0).then(|| self.area.store(bytes))
    }

    pub(super) fn create_file(&self) -> TempFile {
        TempFile::create_in(self.files, &file_name(process_number(), self.round))
    }
}

fn file_name(process: usize, round: usize) -> String {
    format!("p{process}r{round}")
}

impl Exchange {
    pub fn shared_size(workers: usize) -> usize {
        size_of::<Header>() + (workers + 1) * size_of::<Directory>()
    }

    fn at(shared: Shared) -> Self {
        // SAFETY: the node's shared memory, which it stops using at shutdown.
        let header = unsafe { Ptr::new(shared.memory.cast()) }.expect("the node has shared memory");
        Self { header, area: SharedArea(shared.node.estate()) }
    }

    /// In the leader. `None` if no segment could be had, so that no worker will start.
    pub fn create(shared: Shared) -> Option<Self> {
        let context = shared.context.filter(|context| !context.seg.is_null())?;
        let mut exchange = Self::at(shared);
        exchange.header.processes = context.nworkers as usize + 1;
        exchange.files().initialize(context);
        exchange.start_over();
        Some(exchange)
    }

    /// In a worker.
    pub fn attach(shared: Shared) -> Self {
        let exchange = Self::at(shared);
        exchange.files().attach();
        exchange
    }

    /// In the leader, while no worker runs.
    pub fn reset(self) {
        for directory in (0..self.header.processes).flat_map(|process| *self.directory(process)) {
            self.entries(directory)
                .iter()
                .filter(|entry| entry.kind == IN_MEMORY)
                .for_each(|entry| self.area.free(entry.bytes));
            self.area.free(directory);
        }
        self.files().delete_all();
        self.start_over();
    }

    fn start_over(self) {
        (0..self.header.processes).for_each(|process| *self.directory(process) = Directory::default());
        self.header.claims.iter().for_each(|claims| claims.store(0, Ordering::Relaxed));
        self.barrier().reset();
    }

    fn files(self) -> Ptr<SharedFiles> {
        // SAFETY: a field of the header.
        unsafe { Ptr::new(&raw mut (*self.header.raw::<Header>()).files) }.expect("a field is not null")
    }

    fn barrier(self) -> Barrier {
        // SAFETY: a field of the header.
        Barrier(unsafe { Ptr::new(&raw mut (*self.header.raw::<Header>()).barrier) }.expect("a field is not null"))
    }

    /// A process writes its own before a round ends, and the others read it only afterwards.
    fn directory(self, process: usize) -> Ptr<Directory> {
        assert!(process < self.header.processes);
        // SAFETY: `shared_size` left room for it.
        unsafe { Ptr::new(self.header.raw::<Header>().add(1).cast::<Directory>().add(process)) }.expect("not null")
    }

    fn entries(&self, directory: SharedBytes) -> &[Entry] {
        if directory.length == 0 { &[] } else { bytemuck::cast_slice(self.area.get(directory)) }
    }

    /// Returns the round in progress. The caller must end it and all later ones, and then [`Self::leave`].
    pub fn join(self) -> usize {
        self.barrier().attach()
    }

    pub fn leave(self) {
        self.barrier().detach();
    }

    /// As [`Self::leave`]. For the last process to do so it returns true, and ends the round.
    pub fn leave_last(self) -> bool {
        self.barrier().arrive_and_detach()
    }

    pub fn writer(self, workspace: &Rc<Workspace>, round: usize) -> Writer {
        let room = MAX_SHARED_BYTES.min(workspace.limit / 4);
        let outbox = Outbox { area: self.area, room, files: self.files().file_set(), round };
        Writer { outbox: Some(outbox), ..Writer::new(workspace) }
    }

    /// Publishes what this process wrote, and waits until the others have done so.
    pub fn end_round(self, mut writer: Writer) {
        let entries = writer.take_entries();
        let round = writer.outbox.expect("the writer came from the exchange").round;
        if let Some(file) = writer.file {
            file.close();
        }
        self.directory(process_number())[round] = self.area.store(bytemuck::cast_slice(&entries));
        self.barrier().arrive_and_wait();
    }

    /// What `process` wrote in a round that is over.
    pub fn pieces_of(self, workspace: &Workspace, process: usize, round: usize) -> Vec<Piece> {
        let mut file = None;
        let open = || workspace.adopt(TempFile::open_in(self.files().file_set(), &file_name(process, round)));
        let mut place = |entry: &Entry| match entry.kind {
            IN_MEMORY => Place::Shared(self.area),
            _ => Place::File(Rc::clone(file.get_or_insert_with(open))),
        };
        let entries = self.entries(self.directory(process)[round]);
        entries.iter().map(|&entry| Piece { place: place(&entry), entry }).collect()
    }

    /// What all processes wrote in a round that is over.
    pub fn pieces(self, workspace: &Workspace, round: usize) -> Vec<Piece> {
        self.processes().flat_map(|process| self.pieces_of(workspace, process, round)).collect()
    }

    pub fn processes(self) -> std::ops::Range<usize> {
        0..self.header.processes
    }

    /// A number that no other call gets in this round, counting from 0.
    pub fn claim(self, round: usize) -> usize {
        self.header.claims[round].fetch_add(1, Ordering::Relaxed)
    }
}
