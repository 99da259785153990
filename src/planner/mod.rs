//! The planner hook: which statements are planned here, and what happens to the others.

mod distortion;
mod fallback;
mod gate;
mod handover;
mod inquiry;
mod installation;
mod outcome;
mod settings;

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use pgrx::pg_sys::panic::CaughtError;
use pgrx::pg_sys::{self, PlannedStmt, Query};
use pgrx::{PgSqlErrorCode, PgTryBuilder};

use self::fallback::Fallback;
use self::gate::{Glance, Route};
pub use self::inquiry::{weigh, why_passed_on};
pub use self::outcome::Outcome;
use crate::bind::{Database, bind};
use crate::emit::{emit_insert, emit_select};
use crate::optimizer::{Context, TooLarge, optimize};
use crate::postgres::hooks::{self, Request};
use crate::postgres::node::Ptr;
use crate::postgres::planning::{Planning, is_ours};
use crate::postgres::relation::Dropped;
use crate::postgres::session;

pub fn install() {
    let Some(libraries) = session::preloading() else {
        pg_sys::panic::ErrorReport::new(
            PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            "pg_cascades must be preloaded",
            "install",
        )
        .set_hint(
            "Add pg_cascades to the front of shared_preload_libraries in postgresql.conf, and restart the server.",
        )
        .report(pgrx::PgLogLevel::ERROR);
        return;
    };
    if !libraries.split(',').next().is_some_and(|first| first.contains("pg_cascades")) {
        pgrx::warning!(
            "pg_cascades is not first in shared_preload_libraries, so the planner hooks before it will miss the queries that it plans"
        );
    }
    distortion::define();
    settings::define();
    hooks::install::<Cascades>();
}

struct Cascades;

impl hooks::Planner for Cascades {
    #[inline(always)]
    fn waves_through(query: Ptr<Query>) -> bool {
        let Some(installed) = installation::known() else { return false };
        if !installed.has_extension || !settings::is_enabled() {
            return true;
        }
        let outcome = match gate::glance(query) {
            _ if session::is_checking_foreign_key() => return true,
            Glance::RowsGiven => Outcome::FastPath,
            Glance::KnownLookup if !settings::is_forced() => Outcome::FastPath,
            Glance::ChangesRows if settings::falls_back_silently() => Outcome::Fallback(Fallback::ChangesRows),
            _ => return false,
        };
        outcome.count(installed, None);
        true
    }

    fn plan(request: Request) -> Ptr<PlannedStmt> {
        if !is_active() || session::is_checking_foreign_key() {
            return request.pass_on(request.query);
        }
        choose_planner(request)
    }

    /// Where the extension is off, EXPLAIN's output stays PostgreSQL's own.
    fn name(statement: Ptr<PlannedStmt>) -> Option<&'static std::ffi::CStr> {
        if is_ours(statement) { Some(c"pg_cascades") } else { is_active().then_some(c"PostgreSQL") }
    }

    fn extensions_changed() {
        installation::forget();
    }

    fn table_changed() {
        gate::forget();
    }
}

fn is_active() -> bool {
    settings::is_enabled() && installation::current().has_extension
}

fn choose_planner(request: Request) -> Ptr<PlannedStmt> {
    let source = match gate::route(request, settings::is_forced()) {
        Ok(Route::Trivial) => {
            Outcome::FastPath.count(installation::current(), None);
            return request.pass_on(request.query);
        }
        Ok(Route::UnlessCheap) => {
            let theirs = request.pass_on(request.query.deep_copy());
            if gate::is_cheap(theirs) {
                Outcome::FastPath.count(installation::current(), None);
                return theirs;
            }
            None
        }
        Ok(Route::Select) => None,
        Ok(Route::Insert { source }) => Some(source),
        Err(reason) => return fall_back(request, reason, None),
    };
    let started = Instant::now();
    match contained(|| plan_here(request, source)) {
        Ok(plan) => {
            Outcome::Planned.count(installation::current(), Some(started.elapsed()));
            plan
        }
        Err(reason) => fall_back(request, reason, Some(started.elapsed())),
    }
}

fn fall_back(request: Request, reason: Fallback, time: Option<Duration>) -> Ptr<PlannedStmt> {
    reason.report();
    Outcome::Fallback(reason).count(installation::current(), time);
    request.pass_on(request.query)
}

/// Turns a bug of ours into a fallback. PostgreSQL's errors, and a cancel, pass through.
fn contained<T>(work: impl FnOnce() -> Result<T, Fallback>) -> Result<T, Fallback> {
    PgTryBuilder::new(AssertUnwindSafe(work))
        .catch_rust_panic(|caught| match caught {
            CaughtError::RustPanic { payload, .. } if payload.is::<Dropped>() => Err(Fallback::PartitionDropped),
            CaughtError::RustPanic { payload, .. } if payload.is::<TooLarge>() => Err(Fallback::TooLarge),
            CaughtError::RustPanic { ereport, .. } => {
                Err(Fallback::Bug(format!("{} at {}:{}", ereport.message(), ereport.file(), ereport.line_number())))
            }
            other => other.rethrow(),
        })
        .execute()
}

/// `source` is the range table entry that an INSERT takes its rows from.
fn plan_here(request: Request, source: Option<i32>) -> Result<Ptr<PlannedStmt>, Fallback> {
    let query: Ptr<Query> = request.query;
    let database = Database::new(Planning::new(request.parameters), settings::current(request));
    let select = source.and_then(|source| query.entry(source).query());
    let mut statement = bind(select.unwrap_or(query), select.map(|_| query), &database)?;
    handover::check(&database, source.map(|_| query.entry(query.resultRelation).relid))?;
    let solution = optimize(&mut statement, Context { catalog: &database, settings: &database.settings })?;
    Ok(match source {
        Some(source) => emit_insert(query, source, &statement, &solution, &database),
        None => emit_select(query, gate::may_scroll(request), &statement, &solution, &database),
    })
}
