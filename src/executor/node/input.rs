//! A child plan, read a batch at a time.

use pgrx::pg_sys::{self, Plan, PlanState};

use super::callbacks::Running;
use super::portions::Portions;
use super::{Node, Operator, expressions_of};
use crate::batch::{BATCH_ROWS, Batch, Layout};
use crate::executor::edge::RowReader;
use crate::executor::expression::Scope;
use crate::postgres::node::Ptr;
use crate::postgres::slot::intakes_of;

/// Batches from one of PostgreSQL's nodes start this small and double, so that a LIMIT above reads little ahead.
const FIRST_BATCH_ROWS: usize = 4;

pub struct Input {
    parent: Node,
    state: Ptr<PlanState>,
    source: Source,
    portions: Portions,
    /// What `has_more` has read.
    ahead: Option<Batch>,
}

enum Source {
    Batches(Ptr<Running>),
    Rows { reader: RowReader, wanted: usize },
}

impl Source {
    fn next(&mut self, state: Ptr<PlanState>) -> Option<Batch> {
        match self {
            Self::Rows { reader, wanted } => {
                let rows = std::mem::replace(wanted, BATCH_ROWS.min(*wanted * 2));
                let state = state.raw::<PlanState>();
                // SAFETY: an initialized node with no rescan pending. The reader guards the calls.
                reader.read(rows, || unsafe { (*state).ExecProcNode.unwrap_unchecked()(state) })
            }
            Self::Batches(child) => {
                let instrument = state.instrument;
                // SAFETY: the child's own counters, started and stopped in pairs as `ExecProcNode` would.
                unsafe {
                    pg_sys::check_stack_depth();
                    if instrument.is_null() {
                        return child.next_batch();
                    }
                    pg_sys::InstrStartNode(instrument);
                    let batch = child.next_batch();
                    pg_sys::InstrStopNode(instrument, batch.as_ref().map_or(0, |batch| batch.rows) as f64);
                    batch
                }
            }
        }
    }
}

impl Input {
    pub(super) fn new(parent: Node, plan: *mut Plan) -> Self {
        let flags = parent.flags & !((pg_sys::EXEC_FLAG_BACKWARD | pg_sys::EXEC_FLAG_MARK) as i32);
        // SAFETY: a child of the parent's plan, or null; its state lives as long as the parent's.
        let state = unsafe { Ptr::new(pg_sys::ExecInitNode(plan, parent.estate().raw(), flags)) };
        Self::of_state(parent, state.expect("the plan has the input that its node reads"))
    }

    pub(super) fn of_state(parent: Node, state: Ptr<PlanState>) -> Self {
        let source = match Running::of(state) {
            Some(mut child) => {
                child.operator().serve_batches();
                Source::Batches(child)
            }
            None => Source::Rows { reader: RowReader::new(state.ps_ResultTupleDesc), wanted: FIRST_BATCH_ROWS },
        };
        // SAFETY: a node has a plan, and a plan has a target list.
        let targets = unsafe { expressions_of((*state.plan).targetlist) };
        Self { parent, state, source, portions: Portions::new(&targets), ahead: None }
    }

    pub fn state(&self) -> Ptr<PlanState> {
        self.state
    }

    pub fn layouts(&self) -> Vec<Layout> {
        intakes_of(self.state.ps_ResultTupleDesc).iter().map(|intake| intake.layout).collect()
    }

    /// The child's operator, if it is a `T`.
    pub fn operator<T: Operator>(&self) -> Option<Ptr<T>> {
        super::operator_of(self.state)
    }

    /// Whether a parameter has changed since the child was last read, so that its rows may differ.
    pub fn changed(&self) -> bool {
        !self.state.chgParam.is_null()
    }

    /// At least one more row, valid until the next call. After the end, it keeps returning `None`.
    pub fn next(&mut self) -> Option<Batch> {
        if self.changed() {
            self.restart();
        }
        self.ahead.take().or_else(|| self.portions.next(|| self.source.next(self.state)))
    }

    pub fn has_more(&mut self) -> bool {
        self.ahead = self.next();
        self.ahead.is_some()
    }

    /// Starts over. If a parameter has changed, the child does so only when it is next read.
    pub fn rescan(&mut self) {
        let changed = self.parent.state().ss.ps.chgParam;
        if !changed.is_null() {
            // SAFETY: a live node and set. `ExecReScan` does this for two children, but not for `custom_ps`.
            unsafe { pg_sys::UpdateChangedParamSet(self.state.raw(), changed) };
        }
        if !self.changed() {
            self.restart();
        }
    }

    /// Makes the child start over when it is next read, if it depends on a parameter that the parent has just set.
    pub fn parameter_changed(&mut self, id: i32) {
        // SAFETY: a live node, which keeps a copy of the set in the query's memory.
        Scope::new(self.state).in_query_memory(|| unsafe {
            let changed = pg_sys::bms_make_singleton(id);
            pg_sys::UpdateChangedParamSet(self.state.raw(), changed);
            pg_sys::bms_free(changed);
        });
    }

    fn restart(&mut self) {
        self.ahead = None;
        // SAFETY: an initialized node.
        unsafe { pg_sys::ExecReScan(self.state.raw()) };
        self.portions.reset();
        if let Source::Rows { reader, wanted } = &mut self.source {
            reader.reset();
            *wanted = FIRST_BATCH_ROWS;
        }
    }

    pub fn end(&mut self) {
        // SAFETY: an initialized node.
        unsafe { pg_sys::ExecEndNode(self.state.raw()) }
    }
}
