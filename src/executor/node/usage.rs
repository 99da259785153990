//! The memory and the temporary files of a node in all processes, for EXPLAIN ANALYZE.
//!
//! Only a `parallel_aware` node has shared memory. But PostgreSQL hands the leader every node's counters from every
//! worker, and has no use for two of them in a custom node.

use pgrx::pg_sys::PlanState;

use crate::postgres::explain::Explain;
use crate::postgres::node::Ptr;

/// The counters are summed when a worker is launched again, so each launch adds this to its kilobytes of memory.
const LAUNCH: f64 = (1u64 << 36) as f64;

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// The most that was held at one time.
    pub memory: usize,
    /// All that was written.
    pub disk: usize,
}

impl Usage {
    /// In a worker, before it ends.
    pub(super) fn report(self, node: Ptr<PlanState>) {
        // SAFETY: null, or the node's own counters.
        if let Some(counters) = unsafe { node.instrument.as_mut() } {
            (counters.ntuples2, counters.nfiltered2) = (LAUNCH + self.memory.div_ceil(1024) as f64, self.disk as f64);
        }
    }

    /// Shows the most memory that one process held, and what all of them wrote.
    pub(super) fn explain(mut self, node: Ptr<PlanState>, explain: &mut Explain) {
        // SAFETY: null, or the counters of that many workers.
        let workers =
            unsafe { node.worker_instrument.as_ref().map(|all| all.instrument.as_slice(all.num_workers as _)) };
        for counters in workers.unwrap_or_default().iter().filter(|counters| counters.ntuples2 >= LAUNCH) {
            let kilobytes = counters.ntuples2 % LAUNCH / (counters.ntuples2 / LAUNCH).floor();
            self.memory = self.memory.max(kilobytes as usize * 1024);
            self.disk += counters.nfiltered2 as usize;
        }
        explain.usage(self.memory as u64, self.disk as u64);
    }
}
