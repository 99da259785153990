//! The executor's hooks, and those of its routines that our nodes call.

use std::ffi::c_void;

use pgrx::pg_sys::{self, BufFile, EState, IndexScanDesc, QueryDesc, Relation, ScanDirection, Snapshot};

use crate::postgres::error::keeping_errors_whole;
use crate::postgres::global::Global;
use crate::postgres::node::Ptr;
use crate::postgres::planning::may_run_our_nodes;

cfg_select! {
    feature = "pg15" => { pub use pg_sys::ExecAggTransReparent as ExecAggCopyTransValue; }
    _ => { pub use pg_sys::ExecAggCopyTransValue; }
}

macro_rules! run_hook {
    ($($argument:ident: $type:ty),*) => {
        unsafe extern "C-unwind" {
            fn standard_ExecutorRun($($argument: $type),*);
        }

        unsafe extern "C-unwind" fn run($($argument: $type),*) {
            let (next, (query, ..)) = (PREVIOUS_RUN.get().unwrap_or(standard_ExecutorRun), ($($argument),*));
            // SAFETY: PostgreSQL's own arguments, and nothing here needs dropping.
            unsafe {
                if may_run_our_nodes(query) { keeping_errors_whole(|| next($($argument),*)) } else { next($($argument),*) }
            }
        }
    };
}

cfg_select! {
    feature = "pg18" => { run_hook!(query: *mut QueryDesc, direction: ScanDirection::Type, count: u64); }
    _ => { run_hook!(query: *mut QueryDesc, direction: ScanDirection::Type, count: u64, once: bool); }
}

static PREVIOUS_RUN: Global<pg_sys::ExecutorRun_hook_type> = Global::new(None);

/// Has our plans run inside [`keeping_errors_whole`]. Call it once, when the library is loaded.
pub fn hook_executor_run() {
    // SAFETY: a backend has one thread.
    unsafe {
        PREVIOUS_RUN.set(pg_sys::ExecutorRun_hook);
        pg_sys::ExecutorRun_hook = Some(run);
    }
}

/// # Safety
/// The query has been started.
pub unsafe fn run_to_end(query: *mut QueryDesc) {
    // SAFETY: passed on to the caller.
    unsafe {
        cfg_select! {
            feature = "pg18" => pg_sys::ExecutorRun(query, ScanDirection::ForwardScanDirection, 0),
            _ => pg_sys::ExecutorRun(query, ScanDirection::ForwardScanDirection, 0, true),
        }
    }
}

/// Opens a table of the plan for reading, unless it is open already. Any other entry raises an error.
pub fn range_table_relation(estate: Ptr<EState>, index: u32) -> Relation {
    // SAFETY: a live executor state.
    unsafe {
        cfg_select! {
            feature = "pg18" => pg_sys::ExecGetRangeTableRelation(estate.raw(), index, false),
            _ => pg_sys::ExecGetRangeTableRelation(estate.raw(), index),
        }
    }
}

/// # Safety
/// The table and its index are open, and the snapshot outlives the scan.
pub unsafe fn begin_index_scan(table: Relation, index: Relation, snapshot: Snapshot, keys: i32) -> IndexScanDesc {
    // SAFETY: passed on to the caller.
    unsafe {
        cfg_select! {
            feature = "pg18" => pg_sys::index_beginscan(table, index, snapshot, std::ptr::null_mut(), keys, 0),
            _ => pg_sys::index_beginscan(table, index, snapshot, keys, 0),
        }
    }
}

/// # Safety
/// The file is open.
pub unsafe fn read_exactly(file: *mut BufFile, bytes: &mut [u8]) {
    let (start, length) = (bytes.as_mut_ptr().cast::<c_void>(), bytes.len());
    // SAFETY: passed on to the caller.
    unsafe {
        cfg_select! {
            feature = "pg15" => assert_eq!(pg_sys::BufFileRead(file, start, length), length, "a temporary file is short"),
            _ => pg_sys::BufFileReadExact(file, start, length),
        }
    }
}
