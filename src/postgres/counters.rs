//! What the extension has done in each database, counted in shared memory.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};
use std::time::Duration;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::shared_memory::{Region, reserve};

/// Further databases are not counted.
pub const DATABASES: usize = 1024;
/// Room for the things that can become of a statement.
const OUTCOMES: usize = 40;

pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub struct Tally {
    pub statements: Counter,
    nanoseconds: Counter,
}

impl Tally {
    pub fn add_time(&self, time: Duration) {
        self.nanoseconds.add(time.as_nanos() as u64);
    }

    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.get())
    }
}

/// One database's counters. All zeroes is a valid value.
pub struct Counters {
    pub outcomes: [Tally; OUTCOMES],
    pub partitions_read: Counter,
    pub partitions_skipped: Counter,
    since: AtomicI64,
}

struct Shared {
    /// For each set of counters its database, or zero.
    owners: [AtomicU32; DATABASES],
    counters: [Counters; DATABASES],
}

thread_local! {
    static SHARED: Cell<Option<&'static Shared>> = const { Cell::new(None) };
    /// Set once the counters have been looked for.
    static OWN: Cell<Option<Option<&'static Counters>>> = const { Cell::new(None) };
}

pub fn install() {
    reserve(Region {
        name: c"pg_cascades statistics",
        bytes: || size_of::<Shared>(),
        // SAFETY: the memory has that size, and holds nothing but atomic integers.
        attach: |memory| SHARED.set(unsafe { memory.cast::<Shared>().as_ref() }),
    });
}

/// The current database's counters. The first call in a process must be inside a transaction.
#[inline]
pub fn current() -> Option<&'static Counters> {
    OWN.get().unwrap_or_else(|| {
        let own = SHARED.get().and_then(Shared::find_or_claim);
        OWN.set(Some(own));
        own
    })
}

impl Shared {
    /// Two backends of one database try the same places in the same order, and so settle on the same one.
    #[cold]
    fn find_or_claim(&'static self) -> Option<&'static Counters> {
        // SAFETY: reads a global of this one thread.
        let database = unsafe { pg_sys::MyDatabaseId }.to_u32();
        let places = || self.owners.iter().zip(&self.counters);
        let claim = |is_free: fn(u32) -> bool| {
            places().find_map(|(owner, counters)| {
                match owner.fetch_update(Relaxed, Relaxed, |owner| is_free(owner).then_some(database)) {
                    Ok(_) => Some(counters).inspect(|counters| counters.reset()),
                    Err(owner) => (owner == database).then_some(counters),
                }
            })
        };
        claim(|_| false).or_else(|| claim(|owner| owner == 0)).or_else(|| claim(is_dropped))
    }
}

fn is_dropped(database: u32) -> bool {
    let (cache, key, none) = (SysCacheIdentifier::DATABASEOID as i32, Oid::from(database).into(), 0.into());
    // SAFETY: a catalog lookup inside a transaction.
    !unsafe { pg_sys::SearchSysCacheExists(cache, key, none, none, none) }
}

impl Counters {
    pub fn reset(&self) {
        let tallies = self.outcomes.iter().flat_map(|tally| [&tally.statements, &tally.nanoseconds]);
        for counter in tallies.chain([&self.partitions_read, &self.partitions_skipped]) {
            counter.0.store(0, Relaxed);
        }
        // SAFETY: reads the clock.
        self.since.store(unsafe { pg_sys::GetCurrentTimestamp() }, Relaxed);
    }

    pub fn since(&self) -> pg_sys::TimestampTz {
        self.since.load(Relaxed)
    }
}
