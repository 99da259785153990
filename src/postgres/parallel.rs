//! What the processes of a parallel query share: barriers, file sets and dynamic memory.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ops::Range;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, EState, FileSet, ParallelContext, dsa_pointer};

use super::node::Ptr;

/// PostgreSQL's `Barrier`, which pgrx does not bind. It must stay where it was initialized, in shared memory.
#[repr(C)]
pub struct RawBarrier {
    mutex: pg_sys::slock_t,
    counters: [c_int; 4],
    static_party: bool,
    condition_variable: pg_sys::ConditionVariable,
}

unsafe extern "C-unwind" {
    fn BarrierInit(barrier: *mut RawBarrier, participants: c_int);
    fn BarrierAttach(barrier: *mut RawBarrier) -> c_int;
    fn BarrierArriveAndWait(barrier: *mut RawBarrier, wait_event: u32) -> bool;
    fn BarrierArriveAndDetach(barrier: *mut RawBarrier) -> bool;
    fn BarrierDetach(barrier: *mut RawBarrier) -> bool;
}

/// A barrier that waits only for the processes that have attached to it.
#[derive(Clone, Copy)]
pub struct Barrier(pub Ptr<RawBarrier>);

impl Barrier {
    /// No other process may be using it.
    pub fn reset(self) {
        // SAFETY: the handle's invariant.
        unsafe { pg_guard_ffi_boundary(|| BarrierInit(self.0.raw(), 0)) }
    }

    /// Returns how many phases have ended.
    pub fn attach(self) -> usize {
        // SAFETY: an initialized barrier.
        unsafe { pg_guard_ffi_boundary(|| BarrierAttach(self.0.raw())) as usize }
    }

    /// Returns when all attached processes have ended the phase.
    pub fn arrive_and_wait(self) {
        let event = pg_sys::WaitEventIPC::WAIT_EVENT_HASH_BUILD_HASH_INNER;
        // SAFETY: an initialized barrier.
        unsafe { pg_guard_ffi_boundary(|| BarrierArriveAndWait(self.0.raw(), event)) };
    }

    /// Does not wait. Returns whether this was the last process attached, which ends the phase.
    pub fn arrive_and_detach(self) -> bool {
        // SAFETY: an initialized barrier.
        unsafe { pg_guard_ffi_boundary(|| BarrierArriveAndDetach(self.0.raw())) }
    }

    pub fn detach(self) {
        // SAFETY: an initialized barrier.
        unsafe { pg_guard_ffi_boundary(|| BarrierDetach(self.0.raw())) };
    }
}

/// Temporary files that last until the last process leaves the query's shared memory, where this lives.
#[repr(C)]
pub struct SharedFiles {
    set: pg_sys::SharedFileSet,
    segment: pg_sys::dsm_handle,
}

impl Ptr<SharedFiles> {
    /// In the leader, whose context has a segment.
    pub fn initialize(mut self, context: Ptr<ParallelContext>) {
        // SAFETY: the set lives in the context's segment.
        unsafe {
            self.segment = pg_sys::dsm_segment_handle(context.seg);
            pg_sys::SharedFileSetInit(self.raw(), context.seg);
        }
    }

    /// In a worker.
    pub fn attach(self) {
        // SAFETY: the worker has mapped the segment, since it can see the set.
        unsafe { pg_sys::SharedFileSetAttach(self.raw(), pg_sys::dsm_find_mapping(self.segment)) }
    }

    pub fn delete_all(self) {
        // SAFETY: an initialized set.
        unsafe { pg_sys::SharedFileSetDeleteAll(self.raw()) }
    }

    pub fn file_set(self) -> Ptr<FileSet> {
        // SAFETY: a field of the set, which lives as long.
        unsafe { Ptr::new(&raw mut (*self.raw::<SharedFiles>()).set.fs).expect("a field is not null") }
    }
}

/// The query's dynamic shared memory. The leader can reach it only while its `Gather` runs the plan below.
#[derive(Clone, Copy)]
pub struct SharedArea(pub Ptr<EState>);

/// Bytes in a [`SharedArea`], named alike in all processes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SharedBytes {
    pub address: dsa_pointer,
    pub length: u64,
}

impl SharedArea {
    fn raw(self) -> *mut pg_sys::dsa_area {
        assert!(!self.0.es_query_dsa.is_null(), "a parallel query has a shared area");
        self.0.es_query_dsa
    }

    /// The bytes are aligned for any integer, and hold anything.
    pub fn allocate(self, length: usize) -> SharedBytes {
        if length == 0 {
            return SharedBytes::default();
        }
        // SAFETY: the allocation either raises an error or is large enough.
        let address = unsafe { pg_sys::dsa_allocate_extended(self.raw(), length, pg_sys::DSA_ALLOC_HUGE as c_int) };
        SharedBytes { address, length: length as u64 }
    }

    pub fn store(self, bytes: &[u8]) -> SharedBytes {
        let stored = self.allocate(bytes.len());
        // SAFETY: nobody else knows of them yet.
        unsafe { &mut *self.locate(stored) }.copy_from_slice(bytes);
        stored
    }

    /// Where this process sees some live bytes, until they are freed or the parallel query is shut down.
    pub fn locate(self, bytes: SharedBytes) -> *mut [u8] {
        let start = match bytes.length {
            0 => std::ptr::dangling_mut::<u64>().cast(),
            // SAFETY: a live allocation.
            _ => unsafe { pg_sys::dsa_get_address(self.raw(), bytes.address) }.cast(),
        };
        std::ptr::slice_from_raw_parts_mut(start, bytes.length as usize)
    }

    /// `bytes` came from [`Self::store`] and has not been freed.
    pub fn get(&self, bytes: SharedBytes) -> &[u8] {
        // SAFETY: a live allocation, which nobody writes to after it is stored.
        unsafe { &*self.locate(bytes) }
    }

    pub fn free(self, bytes: SharedBytes) {
        if bytes.length > 0 {
            // SAFETY: a live allocation, as for `get`.
            unsafe { pg_sys::dsa_free(self.raw(), bytes.address) }
        }
    }
}

/// Several arrays in one piece of shared memory. Processes that add the same arrays agree on where they lie.
#[derive(Default)]
pub struct Block {
    bytes: usize,
    start: Option<*mut u8>,
}

/// One array of a [`Block`].
pub struct Part<T> {
    offset: usize,
    len: usize,
    items: PhantomData<T>,
}

impl<T> Clone for Part<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Part<T> {}

impl Block {
    pub fn add<T>(&mut self, len: usize) -> Part<T> {
        let part = Part { offset: self.bytes, len, items: PhantomData };
        self.bytes += (len * size_of::<T>()).next_multiple_of(size_of::<u64>());
        part
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// # Safety
    /// The memory is aligned, and outlives the block.
    pub unsafe fn place(&mut self, memory: *mut [u8]) {
        assert_eq!(memory.len(), self.bytes);
        self.start = Some(memory.cast());
    }

    fn locate<T>(&self, part: Part<T>) -> *mut T {
        match part.len {
            0 => std::ptr::dangling_mut(),
            _ => self.start.expect("the block has been placed").wrapping_add(part.offset).cast(),
        }
    }

    /// # Safety
    /// What is read of the array has been written, and nobody writes to it any more.
    pub unsafe fn read<T>(&self, part: Part<T>) -> &[T] {
        // SAFETY: passed on to the caller.
        unsafe { std::slice::from_raw_parts(self.locate(part), part.len) }
    }

    /// # Safety
    /// Nobody else uses these items meanwhile, and none is read before it is written.
    #[expect(clippy::mut_from_ref, reason = "the memory is not the block's own")]
    pub unsafe fn write<T>(&self, part: Part<T>, items: Range<usize>) -> &mut [T] {
        assert!(items.end <= part.len);
        // SAFETY: passed on to the caller.
        unsafe { std::slice::from_raw_parts_mut(self.locate(part).add(items.start), items.len()) }
    }

    /// # Safety
    /// `A` is the atomic form of `T`. The array has been written, and everybody uses it this way meanwhile.
    pub unsafe fn atomic<T, A>(&self, part: Part<T>) -> &[A] {
        // SAFETY: passed on to the caller.
        unsafe { std::slice::from_raw_parts(self.locate(part).cast(), part.len) }
    }
}

/// 0 in the leader, and from 1 in the workers.
pub fn process_number() -> usize {
    // SAFETY: set once, when a worker starts.
    (unsafe { pg_sys::ParallelWorkerNumber } + 1) as usize
}
