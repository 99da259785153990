//! The last two steps of every custom node: `plan.qual`, then `plan.targetlist`.
//!
//! A parent that takes batches gets whole ones. A parent that takes rows may stop at any of them, so whatever can
//! fail or is volatile waits until its row is asked for, and then runs in PostgreSQL's evaluator.

use pgrx::pg_sys::{self, CustomScanState, ExprState, TupleTableSlot};

use super::edge::{RowCollector, fill_slot};
use super::expression::{Expanded, Expression, Filter, Scope, cannot_fail, is_volatile, split_qual};
use super::node::Node;
use crate::batch::{Arena, Batch};
use crate::postgres::node::{Ptr, list_of};
use crate::postgres::scratch;
use crate::postgres::slot::Slot;

pub struct Tail {
    node: Node,
    qual: Vec<Ptr>,
    /// Compiled at the first batch, when it is known what the parent takes.
    program: Option<Program>,
    /// The rows that passed the program's filter, and how many of them have been dealt with.
    pending: Batch,
    position: usize,
    /// Whether `pending` is already the node's output.
    projected: bool,
    arena: Arena,
}

#[derive(Clone, Copy, PartialEq)]
enum Parent {
    TakesBatches,
    TakesRows,
}

struct Program {
    filter: Filter,
    /// The columns that are still read after `filter`.
    kept: Vec<usize>,
    /// The target list, if `filter` is the whole qual and the targets may be computed ahead.
    targets: Option<Vec<Expression>>,
    expanded: Expanded,
    /// The conjuncts that are not in `filter`, or null.
    in_turn: *mut ExprState,
    collector: Option<RowCollector>,
}

impl Tail {
    /// `qual` is the part of `plan.qual` that the node does not test itself.
    pub fn new(node: Node, qual: Vec<Ptr>) -> Self {
        let (pending, arena) = Default::default();
        Self { node, qual, program: None, pending, position: 0, projected: false, arena }
    }

    pub fn reset(&mut self) {
        self.pending = Batch::default();
        self.position = 0;
    }

    /// At least one more row of the node's output, valid until the next call. `source` gives batches of its own rows.
    pub fn next_batch(&mut self, mut source: impl FnMut() -> Option<Batch>) -> Option<Batch> {
        loop {
            self.refill(&mut source, Parent::TakesBatches)?;
            if self.projected {
                return Some(std::mem::take(&mut self.pending));
            }
            let Program { in_turn, collector, .. } = self.program.as_mut()?;
            let collector =
                collector.get_or_insert_with(|| RowCollector::new(self.node.plan_state().ps_ResultTupleDesc));
            let mut rows = self.position..self.pending.rows;
            let batch = collector.collect(rows.len(), || {
                rows.find_map(|row| finish_row(self.node, *in_turn, &self.pending, row, &mut self.arena))
            });
            self.position = rows.start;
            if batch.rows > 0 {
                return Some(batch);
            }
        }
    }

    /// The node's next row, or null at the end.
    #[inline]
    pub fn next_row(&mut self, mut source: impl FnMut() -> Option<Batch>) -> *mut TupleTableSlot {
        while self.refill(&mut source, Parent::TakesRows).is_some() {
            let row = self.position;
            self.position += 1;
            let slot = match &self.program {
                Some(program) if !self.projected => {
                    finish_row(self.node, program.in_turn, &self.pending, row, &mut self.arena)
                }
                _ => Some(filled(self.node.plan_state().ps_ResultTupleSlot, &self.pending, row, &mut self.arena)),
            };
            if let Some(slot) = slot {
                return slot.raw();
            }
        }
        std::ptr::null_mut()
    }

    /// Makes sure that a row is pending, unless the source has no more.
    #[inline]
    fn refill(&mut self, source: &mut impl FnMut() -> Option<Batch>, parent: Parent) -> Option<()> {
        while self.position == self.pending.rows {
            // The source may reuse its arrays only if nobody else holds them.
            self.reset();
            let batch = source()?;
            self.take_in(batch, parent);
        }
        Some(())
    }

    /// Does all that may be done to a whole batch.
    fn take_in(&mut self, mut batch: Batch, parent: Parent) {
        let program = self.program.get_or_insert_with(|| Program::compile(self.node, &self.qual, parent));
        if !program.filter.is_empty() {
            let passed = program.filter.select(&batch);
            if passed.len() < batch.rows {
                count_removed(self.node.state(), batch.rows - passed.len());
                let mut columns = vec![Default::default(); batch.columns.len()];
                program.kept.iter().for_each(|&column| columns[column] = batch.columns[column].take(&passed));
                batch = Batch { rows: passed.len(), columns };
            }
        }
        let targets = program.targets.as_mut().filter(|_| !program.expanded.is_toasted_in(&batch));
        self.projected = targets.is_some();
        if let Some(targets) = targets {
            batch.columns = targets.iter_mut().map(|target| target.evaluate(&batch)).collect();
        }
        self.pending = batch;
    }
}

impl Program {
    fn compile(node: Node, qual: &[Ptr], parent: Parent) -> Self {
        let (scope, targets) = (Scope::new(node.plan_state()), node.targets());
        let whole_batches = parent == Parent::TakesBatches && !qual.iter().chain(&targets).any(|&e| is_volatile(e));
        let (ahead, in_turn) = if whole_batches { (qual.to_vec(), Vec::new()) } else { split_qual(qual.to_vec()) };
        let projects = whole_batches || (in_turn.is_empty() && targets.iter().all(|&target| cannot_fail(target)));
        Self {
            filter: Filter::compile(ahead, scope),
            kept: scope.columns(in_turn.iter().chain(&targets).copied()),
            targets: projects.then(|| targets.iter().map(|&target| Expression::compile(target, scope)).collect()),
            expanded: Expanded::by(&targets, scope),
            // SAFETY: conjuncts of the node's own qual.
            in_turn: scope
                .in_query_memory(|| unsafe { pg_sys::ExecInitQual(list_of(in_turn), node.plan_state().raw()) }),
            collector: None,
        }
    }
}

#[inline]
fn filled(slot: *mut TupleTableSlot, batch: &Batch, row: usize, arena: &mut Arena) -> Slot {
    // SAFETY: one of the node's two virtual slots.
    let slot = unsafe { Slot::new(slot) }.expect("a custom node has its slots");
    arena.reset();
    fill_slot(slot, batch, row, arena);
    slot
}

/// Tests and projects one of the node's own rows, as `ExecScan` would.
fn finish_row(node: Node, qual: *mut ExprState, batch: &Batch, row: usize, arena: &mut Arena) -> Option<Slot> {
    pg_sys::check_for_interrupts!();
    let slot = filled(node.state().ss.ss_ScanTupleSlot, batch, row, arena);
    let (context, projection) = (node.state().ss.ps.ps_ExprContext, node.state().ss.ps.ps_ProjInfo);
    // SAFETY: the node's own context, for which the qual and the projection were prepared.
    unsafe {
        scratch::reset((*context).ecxt_per_tuple_memory);
        (*context).ecxt_scantuple = slot.raw();
        if !qual.is_null() && !pg_sys::ExecQual(qual, context) {
            count_removed(node.state(), 1);
            return None;
        }
        if projection.is_null() { Some(slot) } else { Slot::new(pg_sys::ExecProject(projection)) }
    }
}

/// Adds to the "Rows Removed by Filter" of EXPLAIN ANALYZE.
pub fn count_removed(node: Ptr<CustomScanState>, rows: usize) {
    // SAFETY: null, or the node's own counters.
    if let Some(counters) = unsafe { node.ss.ps.instrument.as_mut() } {
        counters.nfiltered1 += rows as f64;
    }
}
