//! `DynamicTableScan` and `TableScan`. `docs/internals/scan.md` describes them.

mod columns;
mod ends;
mod leaves;
mod shards;
mod shared;
mod sieve;

use std::rc::Rc;

use pgrx::pg_sys::{Oid, PlanState};

use self::columns::Columns;
use self::leaves::Leaves;
pub use self::shards::ShardScan;
use self::shared::SharedScan;
use self::sieve::Sieve;
use super::expression::split_qual;
use super::node::{Node, Operator, Shared, operator_of};
use super::spec::ScanSpec;
use crate::batch::host::check_interrupts;
use crate::batch::{BATCH_ROWS, Batch, Store};
use crate::postgres::explain::Explain;
use crate::postgres::heap::{Budget, Extent, PageReader, Reach, Table, Tuples, WorkerScan};
use crate::postgres::node::Ptr;

/// The most pages that are pinned and decoded together.
const RUN_PAGES: usize = 32;
/// Fewer survivors than this are not worth a batch of their own.
const FEW_ROWS: usize = BATCH_ROWS / 8;

/// The rest of a parallel scan takes the leader about as long as a worker needs to unmap what it has read.
const NEAR_THE_END: f64 = 0.9;

pub struct Scan {
    node: Node,
    leaves: Leaves,
    columns: Columns,
    sieve: Sieve,
    /// The conjuncts that must wait until their row is asked for.
    late_qual: Vec<Ptr>,
    shared: Option<SharedScan>,
    worker: Option<WorkerScan>,
    /// The leaf that is being read, and its reader.
    current: Option<(usize, PageReader)>,
    tuples: Tuples,
    /// Runs of pages read since the scan last started. Early ones are short, so that first rows come soon.
    runs: usize,
    /// Gathers the few survivors of several runs, if the parent takes batches.
    gathered: Option<Store>,
}

impl Scan {
    pub fn begin(node: Node, mut spec: ScanSpec) -> Self {
        let (early_qual, late_qual) = split_qual(node.qual());
        // Only a row that has passed the whole qual can end the search.
        let ends = spec.ends.take().filter(|_| late_qual.is_empty());
        let columns = Columns::new(node, spec.range_index, &late_qual);
        Self {
            node,
            leaves: Leaves::new(node, &spec, ends),
            sieve: Sieve::new(node, &columns, &spec.filters, early_qual),
            columns,
            late_qual,
            shared: None,
            worker: WorkerScan::begin(),
            current: None,
            tuples: Tuples::default(),
            runs: 0,
            gathered: None,
        }
    }

    fn close_leaf(&mut self) {
        if let Some((_, reader)) = self.current.take() {
            reader.close();
        }
    }

    /// The survivors of some more pages, of which there may be none.
    fn next_run(&mut self) -> Option<Batch> {
        check_interrupts();
        // A selector may finish after its scan has started.
        if self.current.as_ref().is_none_or(|(leaf, reader)| reader.is_spent() || !self.leaves.is_selected(*leaf)) {
            self.close_leaf();
            let leaf = self.leaves.next(self.shared.as_ref())?;
            let (table, size) = self.leaves.open(leaf);
            self.columns.enter(table);
            let reach = if self.columns.is_empty() && !self.sieve.reads_columns() {
                Reach::LinePointers
            } else {
                Reach::Tuples
            };
            let shared = self.shared.as_ref().map(|shared| shared.cursor(leaf));
            let only = Budget::new(table, size, shared.is_some())
                .and_then(|budget| self.sieve.locate(&mut self.columns, table, budget))
                .map(Rc::new);
            self.current =
                Some((leaf, PageReader::open(self.node.estate(), table, Extent { size, shared, only }, reach)));
        }
        let (leaf, reader) = self.current.as_mut()?;
        if let Some(shared) = &self.shared {
            let is_due = |worker: &mut WorkerScan| {
                worker.is_last_of_many_pages() && self.leaves.progress(*leaf, shared) > NEAR_THE_END
            };
            self.worker.take_if(is_due).into_iter().for_each(WorkerScan::unmap_buffers);
        }
        let pages = if self.columns.has_whole_row() { 1 } else { 1 << self.runs.min(RUN_PAGES.ilog2() as usize) };
        self.runs += 1;
        reader.read(pages, &mut self.tuples);
        let mut run = self.columns.run(reader, &mut self.tuples);
        self.sieve.apply(&mut run);
        if run.rows() > 0 {
            self.leaves.note_rows(*leaf);
        }
        Some(run.finish())
    }

    /// Hands this process's counts over, before it may end.
    fn report(&mut self) {
        if let Some(shared) = &self.shared {
            shared.add_counts(&self.leaves.scanned, self.sieve.take_removed());
        }
    }
}

/// The tables that a node has read itself, be it ours or PostgreSQL's.
pub fn tables_read(node: Ptr<PlanState>) -> Vec<Oid> {
    let entries = operator_of::<Scan>(node).map(|scan| scan.leaves.scanned_entries());
    let entries = entries.unwrap_or_else(|| node.planned().expect("a node has a plan").scanned_entries());
    entries.into_iter().map(|entry| Table::oid_of(node.estate().expect("a node has a state"), entry)).collect()
}

impl Operator for Scan {
    fn next(&mut self) -> Option<Batch> {
        // Reading on for at most as long again keeps a LIMIT above from waiting for rows that it does not need.
        let last_run = 2 * self.runs;
        self.gathered.iter_mut().for_each(Store::clear);
        while let Some(batch) = self.next_run() {
            let Some(gathered) = self.gathered.as_mut().filter(|gathered| gathered.rows() > 0 || batch.rows < FEW_ROWS)
            else {
                if batch.rows == 0 {
                    continue;
                }
                return Some(batch);
            };
            gathered.append(&batch);
            if gathered.rows() >= BATCH_ROWS / 2 || gathered.rows() > 0 && self.runs >= last_run {
                return Some(gathered.batch());
            }
        }
        self.report();
        self.worker = None;
        self.gathered.as_ref().filter(|gathered| gathered.rows() > 0).map(Store::batch)
    }

    fn remaining_qual(&self, _: Node) -> Vec<Ptr> {
        self.late_qual.clone()
    }

    fn serve_batches(&mut self) {
        self.columns.prefer_decimals();
        self.gathered = Some(Store::new(&self.columns.layouts()));
    }

    fn rescan(&mut self) {
        self.close_leaf();
        self.leaves.restart(!self.node.plan_state().chgParam.is_null());
        self.runs = 0;
    }

    fn end(&mut self) {
        self.close_leaf();
        self.leaves.add_to_statistics();
    }

    fn explain(&self, explain: &mut Explain) {
        self.leaves.explain(explain);
        self.sieve.explain(explain);
    }

    fn shared_size(&mut self, _workers: usize) -> usize {
        SharedScan::size(self.leaves.count(), self.sieve.filter_count())
    }

    fn initialize_shared(&mut self, shared: Shared) {
        self.attach_shared(shared);
        self.shared.iter().for_each(SharedScan::clear);
    }

    fn reinitialize_shared(&mut self, _: Shared) {
        self.shared.iter().for_each(SharedScan::restart);
    }

    fn attach_shared(&mut self, shared: Shared) {
        // SAFETY: the memory has the size that `shared_size` gave, and lasts until `shutdown`.
        self.shared = Some(unsafe { SharedScan::at(shared.memory, self.leaves.count(), self.sieve.filter_count()) });
    }

    fn shutdown(&mut self) {
        self.report();
        if let Some(shared) = self.shared.take() {
            // The reader's stream would go on claiming blocks in the shared memory.
            self.close_leaf();
            self.leaves.scanned.extend(shared.scanned());
            self.sieve.add_removed(shared.removed());
        }
    }
}
