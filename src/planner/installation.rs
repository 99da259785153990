//! Which extensions the current database has, remembered until they change.

use crate::postgres::counters::{self, Counters};
use crate::postgres::global::Global;
use crate::postgres::session::{forget_plans, has_extension};

#[derive(Clone, Copy)]
pub struct Installation {
    pub has_extension: bool,
    pub has_citus: bool,
    pub has_timescaledb: bool,
    pub counters: Option<&'static Counters>,
}

static KNOWN: Global<Option<Installation>> = Global::new(None);
static HAS_CHANGED: Global<bool> = Global::new(false);

/// Without reading the catalog.
#[inline]
pub fn known() -> Option<Installation> {
    KNOWN.get()
}

pub fn current() -> Installation {
    // A lookup may itself learn of a change, which outdates the lookups before it.
    loop {
        if let Some(known) = known() {
            return known;
        }
        HAS_CHANGED.set(false);
        let is_created = has_extension(c"pg_cascades");
        let found = Installation {
            has_extension: is_created,
            has_citus: has_extension(c"citus"),
            has_timescaledb: has_extension(c"timescaledb"),
            counters: is_created.then(counters::current).flatten(),
        };
        KNOWN.set(Some(found).filter(|_| !HAS_CHANGED.get()));
    }
}

/// Cached plans were made under the old state of things.
pub fn forget() {
    HAS_CHANGED.set(true);
    if KNOWN.take().is_some() {
        forget_plans();
    }
}
