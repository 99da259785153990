//! Which extensions the current database has, remembered until they change.

use std::cell::Cell;
use std::ffi::CStr;

use crate::postgres::session::{forget_plans, has_extension};

/// Their tables are empty shells to any planner but their own.
const RIVALS: [&CStr; 2] = [c"citus", c"timescaledb"];

#[derive(Clone, Copy)]
pub struct Installation {
    pub has_extension: bool,
    pub rival: Option<&'static CStr>,
}

thread_local! {
    static KNOWN: Cell<Option<Installation>> = const { Cell::new(None) };
}

pub fn current() -> Installation {
    KNOWN.get().unwrap_or_else(|| {
        let found = Installation {
            has_extension: has_extension(c"pg_cascades"),
            rival: RIVALS.into_iter().find(|name| has_extension(name)),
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
