//! Which extensions the current database has, remembered until they change.

use std::cell::Cell;

use crate::postgres::session::{forget_plans, has_extension};

#[derive(Clone, Copy)]
pub struct Installation {
    pub has_extension: bool,
    pub has_citus: bool,
    pub has_timescaledb: bool,
}

thread_local! {
    static KNOWN: Cell<Option<Installation>> = const { Cell::new(None) };
}

pub fn current() -> Installation {
    KNOWN.get().unwrap_or_else(|| {
        let found = Installation {
            has_extension: has_extension(c"pg_cascades"),
            has_citus: has_extension(c"citus"),
            has_timescaledb: has_extension(c"timescaledb"),
        };
        KNOWN.set(Some(found));
        found
    })
}

/// Cached plans were made under the old state of things.
pub fn forget() {
    if KNOWN.take().is_some() {
        forget_plans();
    }
}
