//! The last two steps of every custom node: `plan.qual`, then `plan.targetlist`.
//!
//! A parent that takes batches gets whole ones. A parent that takes rows may stop at any of them, so whatever can
//! fail or is volatile waits until its row is asked for, and then runs in PostgreSQL's evaluator.

use pgrx::pg_sys::{self, CustomScanState, ExprState, TupleTableSlot};

use super::edge::{RowCollector, fill_slot};
use super::expression::{Expression, Filter, Scope, cannot_fail, is_volatile, split_qual};
use super::node::Node;
use crate::batch::{Arena, Batch};
use crate::postgres::node::{Ptr, list_of};
use crate::postgres::slot::Slot;

pub struct Tail {
    node: Node,
    qual: Vec<Ptr>,
    /// Compiled at the first batch, when it is known what the parent takes.
    program: Option<Program>,
    /// The rows that passed the first step, and how many of them have been dealt with.
    pending: Batch,
    position: usize,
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
    rest: Rest,
}

enum Rest {
    Vectors(Vec<Expression>),
    /// The other conjuncts (null for none), and the projection that PostgreSQL prepared for the node.
    Rows {
        qual: *mut ExprState,
        collector: RowCollector,
    },
}

impl Tail {
    /// `qual` is the part of `plan.qual` that the node does not test itself.
    pub fn new(node: Node, qual: Vec<Ptr>) -> Self {
        Self { node, qual, program: None, pending: Batch::default(), position: 0, arena: Arena::default() }
    }

    pub fn reset(&mut self) {
        self.pending = Batch::default();
        self.position = 0;
    }

    /// The node's output for a batch of its own rows. It may be empty, and is valid until the next call.
    pub fn apply(&mut self, batch: Batch) -> Batch {
        let batch = self.start(batch, Parent::TakesBatches);
        let Some(Program { rest: Rest::Rows { qual, collector }, .. }) = &mut self.program else { return batch };
        let mut rows = 0..batch.rows;
        collector.collect_within(batch.rows, usize::MAX, || {
            rows.find_map(|row| finish_row(self.node, *qual, &batch, row, &mut self.arena))
        })
    }

    /// The node's next row, or null at the end. `source` gives batches of its own rows.
    #[inline]
    pub fn next_row(&mut self, mut source: impl FnMut() -> Option<Batch>) -> *mut TupleTableSlot {
        loop {
            while self.position == self.pending.rows {
                // The source may reuse its arrays only if nobody else holds them.
                self.reset();
                let Some(batch) = source() else { return std::ptr::null_mut() };
                self.pending = self.start(batch, Parent::TakesRows);
            }
            let row = self.position;
            self.position += 1;
            let slot = match self.program {
                Some(Program { rest: Rest::Rows { qual, .. }, .. }) => {
                    finish_row(self.node, qual, &self.pending, row, &mut self.arena)
                }
                _ => Some(filled(self.node.state().ss.ps.ps_ResultTupleSlot, &self.pending, row, &mut self.arena)),
            };
            if let Some(slot) = slot {
                return slot.raw();
            }
        }
    }

    /// Does all that may be done to a whole batch.
    fn start(&mut self, mut batch: Batch, parent: Parent) -> Batch {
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
        let Rest::Vectors(targets) = &mut program.rest else { return batch };
        Batch { rows: batch.rows, columns: targets.iter_mut().map(|target| target.evaluate(&batch)).collect() }
    }
}

impl Program {
    fn compile(node: Node, qual: &[Ptr], parent: Parent) -> Self {
        let (owner, targets) = (node.plan_state(), node.targets());
        let scope = Scope::new(owner);
        let whole_batches = parent == Parent::TakesBatches && !qual.iter().chain(&targets).any(|&e| is_volatile(e));
        let (ahead, in_turn) = if whole_batches { (qual.to_vec(), Vec::new()) } else { split_qual(qual.to_vec()) };
        let kept = scope.columns(in_turn.iter().chain(&targets).copied());
        let rest = if whole_batches || (in_turn.is_empty() && targets.iter().all(|&target| cannot_fail(target))) {
            Rest::Vectors(targets.iter().map(|&target| Expression::compile(target, scope)).collect())
        } else {
            // SAFETY: conjuncts of the node's own qual.
            let qual = scope.in_query_memory(|| unsafe { pg_sys::ExecInitQual(list_of(in_turn), owner.raw()) });
            Rest::Rows { qual, collector: RowCollector::new(owner.ps_ResultTupleDesc) }
        };
        Self { filter: Filter::compile(ahead, scope), kept, rest }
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
        if !(*(*context).ecxt_per_tuple_memory).isReset {
            pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
        }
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
