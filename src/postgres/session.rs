//! The server's settings and state, as far as planning depends on them.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid, Query};

use super::node::Ptr;
use super::version;
use crate::optimizer::{BatchMode, Settings};

pub fn work_mem_bytes() -> usize {
    // SAFETY: a setting, which only this thread changes.
    unsafe { pg_sys::work_mem as usize * 1024 }
}

/// PostgreSQL's own settings, with ours at their defaults and no workers.
pub fn planner_settings() -> Settings {
    // SAFETY: reads globals of this one thread.
    unsafe {
        Settings {
            batch: BatchMode::On,
            partition_selection: true,
            runtime_filters: true,
            trace: false,
            distortion: Default::default(),
            cursor_fraction: None,
            workers: 0,
            leader_participates: pg_sys::parallel_leader_participation,
            min_parallel_pages: pg_sys::min_parallel_table_scan_size.into(),
            work_mem: work_mem_bytes() as f64,
            hash_mem: pg_sys::get_hash_memory_limit() as f64,
            seq_page_cost: pg_sys::seq_page_cost,
            random_page_cost: pg_sys::random_page_cost,
            cpu_tuple_cost: pg_sys::cpu_tuple_cost,
            cpu_operator_cost: pg_sys::cpu_operator_cost,
            parallel_setup_cost: pg_sys::parallel_setup_cost,
            parallel_tuple_cost: pg_sys::parallel_tuple_cost,
            enable_seqscan: pg_sys::enable_seqscan,
            enable_indexscan: pg_sys::enable_indexscan,
            enable_hashjoin: pg_sys::enable_hashjoin,
            enable_mergejoin: pg_sys::enable_mergejoin,
            enable_nestloop: pg_sys::enable_nestloop,
            enable_hashagg: pg_sys::enable_hashagg,
            enable_sort: pg_sys::enable_sort,
            enable_incremental_sort: pg_sys::enable_incremental_sort,
            enable_presorted_aggregate: version::enable_presorted_aggregate(),
            can_reverse_row_join: |kind| version::reversed_join(kind).is_some(),
            joins_correlated_in: version::JOINS_CORRELATED_IN,
            enable_material: pg_sys::enable_material,
            enable_memoize: pg_sys::enable_memoize,
            enable_gathermerge: pg_sys::enable_gathermerge,
            enable_parallel_hash: pg_sys::enable_parallel_hash,
            enable_parallel_append: pg_sys::enable_parallel_append,
            enable_partition_pruning: pg_sys::enable_partition_pruning,
        }
    }
}

pub fn cursor_fraction() -> f64 {
    // SAFETY: reads a global of this one thread.
    unsafe { pg_sys::cursor_tuple_fraction }
}

pub fn joins_partitionwise() -> bool {
    // SAFETY: reads a global of this one thread.
    unsafe { pg_sys::enable_partitionwise_join }
}

/// How many workers a Gather in this query may ask for.
pub fn most_workers(query: Ptr<Query>) -> u32 {
    // SAFETY: reads globals of this one thread, and a valid query.
    unsafe {
        let is_possible = pg_sys::IsUnderPostmaster
            && pg_sys::ParallelWorkerNumber < 0
            && pg_sys::max_parallel_workers_per_gather > 0
            && pg_sys::max_parallel_hazard(query.raw()) as u8 != pg_sys::PROPARALLEL_UNSAFE;
        if is_possible { pg_sys::max_parallel_workers_per_gather as u32 } else { 0 }
    }
}

/// What the JIT settings ask of a plan with this cost.
pub fn jit_flags(cost: f64) -> i32 {
    let exceeds = |threshold: f64| threshold >= 0.0 && cost > threshold;
    // SAFETY: reads globals of this one thread.
    let (is_wanted, choices) = unsafe {
        let choices = [
            (true, pg_sys::PGJIT_PERFORM),
            (exceeds(pg_sys::jit_optimize_above_cost), pg_sys::PGJIT_OPT3),
            (exceeds(pg_sys::jit_inline_above_cost), pg_sys::PGJIT_INLINE),
            (pg_sys::jit_expressions, pg_sys::PGJIT_EXPR),
            (pg_sys::jit_tuple_deforming, pg_sys::PGJIT_DEFORM),
        ];
        (pg_sys::jit_enabled && exceeds(pg_sys::jit_above_cost), choices)
    };
    choices.iter().filter(|(is_on, _)| is_wanted && *is_on).fold(0, |flags, (_, flag)| flags | *flag as i32)
}

pub fn has_extension(name: &CStr) -> bool {
    // SAFETY: called inside a transaction, with a C string.
    unsafe { pg_sys::get_extension_oid(name.as_ptr(), true) != Oid::INVALID }
}

/// Whether the stack can grow by so many bytes before PostgreSQL raises an error.
pub fn has_stack_room(bytes: usize) -> bool {
    unsafe extern "C-unwind" {
        fn assign_max_stack_depth(kilobytes: i32, extra: *mut std::ffi::c_void);
    }
    // SAFETY: lowers a global of this one thread for one call. None of the three calls can fail.
    unsafe {
        let limit = pg_sys::max_stack_depth;
        assign_max_stack_depth(limit.saturating_sub((bytes / 1024) as i32).max(1), std::ptr::null_mut());
        let has_room = !pg_sys::stack_is_too_deep();
        assign_max_stack_depth(limit, std::ptr::null_mut());
        has_room
    }
}

/// Makes every cached plan be planned again.
pub fn forget_plans() {
    // SAFETY: only marks plans as invalid.
    unsafe { pg_sys::ResetPlanCache() }
}

/// The libraries in `shared_preload_libraries`, while they are being loaded.
pub fn preloading() -> Option<String> {
    // SAFETY: reads globals of this one thread; the setting is a C string.
    unsafe {
        let libraries = pg_sys::process_shared_preload_libraries_in_progress
            .then(|| CStr::from_ptr(pg_sys::shared_preload_libraries_string));
        libraries.map(|libraries| libraries.to_string_lossy().into_owned())
    }
}

/// Whether the query is one of PostgreSQL's own, which look up or change the rows that a foreign key links.
#[inline]
pub fn is_checking_foreign_key() -> bool {
    // Unguarded: it only reads a global, which only those queries set.
    unsafe extern "C" {
        safe fn InNoForceRLSOperation() -> bool;
    }
    InNoForceRLSOperation()
}
