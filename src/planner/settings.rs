//! The `pg_cascades.*` settings.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum, pg_guard, pg_sys};

use crate::optimizer::{BatchMode, Settings};
use crate::postgres::hooks::Request;
use crate::postgres::session;

#[derive(Clone, Copy, PostgresGucEnum)]
pub enum OnFallback {
    #[name = c"silent"]
    Silent,
    #[name = c"log"]
    Log,
    #[name = c"notice"]
    Notice,
    #[name = c"error"]
    Error,
}

#[derive(Clone, Copy, PostgresGucEnum)]
enum Batch {
    #[name = c"off"]
    Off,
    #[name = c"on"]
    On,
    #[name = c"force"]
    Force,
}

static ENABLE: GucSetting<bool> = GucSetting::<bool>::new(true);
static FORCE: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static ON_FALLBACK: GucSetting<OnFallback> = GucSetting::<OnFallback>::new(OnFallback::Silent);
static PARTITION_SELECTION: GucSetting<bool> = GucSetting::<bool>::new(true);
static RUNTIME_FILTERS: GucSetting<bool> = GucSetting::<bool>::new(true);
static BATCH: GucSetting<Batch> = GucSetting::<Batch>::new(Batch::On);
static TRACE: GucSetting<bool> = GucSetting::<bool>::new(false);

// These three are read for every statement, and `GucSetting::get` first asks which thread it is on.

#[inline]
pub fn is_enabled() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { *ENABLE.as_ptr() }
}

#[inline]
pub fn is_forced() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { *FORCE.as_ptr() }
}

#[inline]
pub fn falls_back_silently() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { *ON_FALLBACK.as_ptr() == OnFallback::Silent as c_int }
}

pub fn define() {
    #[pg_guard]
    extern "C-unwind" fn switched(_value: bool, _extra: *mut c_void) {
        session::forget_plans();
    }
    #[pg_guard]
    extern "C-unwind" fn chosen(_value: c_int, _extra: *mut c_void) {
        session::forget_plans();
    }
    let switches: [(&CStr, &CStr, &GucSetting<bool>); 5] = [
        (c"pg_cascades.enable", c"Plans queries with pg_cascades.", &ENABLE),
        (c"pg_cascades.force", c"Plans even trivial queries with pg_cascades.", &FORCE),
        (c"pg_cascades.partition_selection", c"Lets hash joins rule out partitions.", &PARTITION_SELECTION),
        (c"pg_cascades.runtime_filters", c"Lets hash joins filter the rows of scans.", &RUNTIME_FILTERS),
        (c"pg_cascades.trace", c"Prints what each optimizer pass does, and its time.", &TRACE),
    ];
    let flags = GucFlags::EXPLAIN;
    // SAFETY: the hooks are guarded, and only mark cached plans as invalid.
    unsafe {
        for (name, summary, setting) in switches {
            GucRegistry::define_bool_guc_with_hooks(
                name,
                summary,
                c"",
                setting,
                GucContext::Userset,
                flags,
                None,
                Some(switched),
                None,
            );
        }
        let (name, summary) = (c"pg_cascades.on_fallback", c"What to do when a query is left to PostgreSQL's planner.");
        GucRegistry::define_enum_guc_with_hooks(
            name,
            summary,
            c"",
            &ON_FALLBACK,
            GucContext::Userset,
            flags,
            None,
            Some(chosen),
            None,
        );
        let (name, summary) = (c"pg_cascades.batch", c"When to join, aggregate and sort in batches.");
        GucRegistry::define_enum_guc_with_hooks(
            name,
            summary,
            c"",
            &BATCH,
            GucContext::Userset,
            flags,
            None,
            Some(chosen),
            None,
        );
        pg_sys::MarkGUCPrefixReserved(c"pg_cascades".as_ptr());
    }
}

pub fn current(request: Request) -> Settings {
    let theirs = session::planner_settings();
    let may_divide =
        request.wants(pg_sys::CURSOR_OPT_PARALLEL_OK) && request.query.commandType == pg_sys::CmdType::CMD_SELECT;
    // More processes than processors only get in each other's way.
    static PROCESSORS: OnceLock<u32> = OnceLock::new();
    let processors =
        *PROCESSORS.get_or_init(|| std::thread::available_parallelism().map_or(u32::MAX, |count| count.get() as u32));
    let useful_workers = (processors - u32::from(theirs.leader_participates)).max(1);
    Settings {
        batch: match BATCH.get() {
            Batch::Off => BatchMode::Off,
            Batch::On => BatchMode::On,
            Batch::Force => BatchMode::Force,
        },
        partition_selection: PARTITION_SELECTION.get(),
        runtime_filters: RUNTIME_FILTERS.get(),
        trace: TRACE.get(),
        distortion: super::distortion::current(),
        cursor_fraction: request.wants(pg_sys::CURSOR_OPT_FAST_PLAN).then(session::cursor_fraction),
        workers: if may_divide { session::most_workers(request.query).min(useful_workers) } else { 0 },
        ..theirs
    }
}
