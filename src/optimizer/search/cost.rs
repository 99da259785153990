//! What work costs, in the units of PostgreSQL's settings. At their defaults one unit is about 2.3 µs on cached data.

use crate::optimizer::Settings;
use crate::optimizer::ir::Facts;
use crate::optimizer::physical::{Cost, Engine, Plan};

/// Beyond this many bytes a hash table no longer fits the processor's cache.
const CACHE_BYTES: f64 = 2e6;
/// Sorted runs cost so much more than other spilled rows, since they are compared again.
const MERGING: f64 = 3.0;
const PAGE_BYTES: f64 = 8192.0;
/// Starting one of our nodes, in tuples: enough that a few rows are left to PostgreSQL's nodes.
const NODE_SETUP: f64 = 200.0;

impl Cost {
    /// For one whole run, with the setup.
    pub fn once(&self) -> f64 {
        self.setup + self.total
    }

    /// For a reader that is expected to take `share` of the rows.
    pub fn score(&self, share: f64) -> (u32, f64) {
        (self.disabled, self.setup + self.startup + (self.total - self.startup) * share)
    }

    /// With more work spread over the rows.
    pub fn plus(self, work: f64) -> Cost {
        Cost { total: self.total + work, ..self }
    }

    /// With `other` done before the first row.
    pub fn after(self, other: Cost) -> Cost {
        Cost { startup: self.startup + other.total, ..self.beside(other, 1.0) }
    }

    /// With `other` run so many times along the way.
    pub fn beside(self, other: Cost, runs: f64) -> Cost {
        Cost {
            disabled: self.disabled + other.disabled,
            setup: self.setup + other.setup,
            startup: self.startup,
            total: self.total + other.total * runs,
        }
    }

    /// With nothing returned until all is done.
    pub fn blocking(self) -> Cost {
        Cost { startup: self.total, ..self }
    }

    pub fn plus_setup(self, setup: f64) -> Cost {
        Cost { setup: self.setup + setup, ..self }
    }

    pub fn allowed_if(self, is_enabled: bool) -> Cost {
        Cost { disabled: self.disabled + u32::from(!is_enabled), ..self }
    }
}

/// Prices for one row, unless they say otherwise.
#[derive(Clone, Copy)]
pub struct Rates<'a>(pub &'a Settings);

impl Rates<'_> {
    pub fn tuples(self, count: f64) -> f64 {
        count * self.0.cpu_tuple_cost
    }

    fn by(self, engine: Engine, rows: f64, batches: f64) -> f64 {
        self.tuples(if engine == Engine::Rows { rows } else { batches })
    }

    pub fn node_setup(self, engine: Engine) -> f64 {
        self.by(engine, 0.0, NODE_SETUP)
    }

    pub fn evaluation(self, facts: Facts, engine: Engine) -> f64 {
        facts.cost * if engine == Engine::Batches && facts.vectorized { 0.3 } else { 2.0 }
    }

    /// For all rows of `input`, to hand them to a node of the given engine.
    pub fn handover(self, input: &Plan, engine: Engine) -> f64 {
        let converts = input.batched != (engine == Engine::Batches);
        if converts { input.rows * self.tuples(0.5 + input.width / 60.0) } else { 0.0 }
    }

    /// Of a hash table with so many bytes.
    pub fn probe(self, engine: Engine, keys: usize, bytes: f64) -> f64 {
        let misses = 1.0 - (CACHE_BYTES / bytes).min(1.0);
        self.by(engine, 1.2 + 3.0 * misses, 0.1 + 0.5 * misses) + keys as f64 * self.by(engine, 0.5, 0.1)
    }

    pub fn insertion(self, engine: Engine, width: f64) -> f64 {
        self.by(engine, 3.0 + width / 30.0, 0.8 + width / 40.0)
    }

    pub fn output(self, engine: Engine, width: f64) -> f64 {
        self.by(engine, 1.0 + width / 100.0, 0.1 + width / 200.0)
    }

    pub fn transition(self, engine: Engine) -> f64 {
        self.by(engine, 1.0, 0.12)
    }

    /// Into a btree on a table of so many pages. The larger it is, the more of the way misses the processor's cache.
    pub fn descent(self, pages: f64) -> f64 {
        self.tuples(40.0 + 12.0 * (1.0 + pages / 100.0).log2())
    }

    /// For writing out and reading back `bytes`, if a table of `table_bytes` overflows `limit`.
    pub fn spill(self, bytes: f64, table_bytes: f64, limit: f64) -> f64 {
        (1.0 - (limit / table_bytes).min(1.0)) * 2.0 * bytes / PAGE_BYTES * self.0.seq_page_cost
    }

    /// For all `rows`, of which the first `wanted` are read. `wide_keys` do not fit a machine word.
    pub fn sort(self, engine: Engine, rows: f64, wanted: f64, width: f64, wide_keys: usize) -> f64 {
        let bytes = |rows: f64| rows * (width + 24.0);
        let wanted = (2.0 * wanted).clamp(2.0, rows.max(2.0));
        let comparisons = rows + wanted * wanted.log2() * (1.0 + (rows / wanted).max(1.0).ln());
        comparisons * self.by(engine, 0.8, 0.3) * (1.0 + 0.4 * wide_keys as f64)
            + self.spill(bytes(rows), bytes(wanted), self.0.work_mem) * MERGING
            + wanted * self.insertion(engine, width)
    }

    /// How many processes' worth of work a Gather gets done.
    pub fn processes(self) -> f64 {
        let workers = f64::from(self.0.workers);
        workers + if self.0.leader_participates { (1.0 - 0.2 * workers).max(0.0) } else { 0.0 }
    }
}
