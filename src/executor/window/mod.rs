//! `BatchWindow`: ranks, and aggregates over frames that begin with their partition, for sorted input.
//!
//! The rows that share the result of an aggregate form a step: a partition, a group of peers, or one row. A step's
//! results are known when the next step starts, so only the last step read so far has to wait in a spool.

mod running;

use pgrx::pg_sys::{FuncExpr, Oid, Var};

use self::running::{Accumulator, Ranker, Ranking};
use super::aggregate::native::Native;
use super::expression::{Expression, Scope};
use super::node::{Input, Node, Operator, Usage};
use super::sort::{explain_keys, key_for};
use super::spec::{FrameEnd, WindowSpec};
use super::spool::{Cursor, Spool};
use crate::batch::sort::{Key, shared_prefixes};
use crate::batch::{Batch, Layout, Store, Vector};
use crate::postgres::explain::Explain;
use crate::postgres::fmgr::require_callable;
use crate::postgres::node::{Ptr, nodes};

/// Whether this is a function that the node computes over any frame.
pub fn ignores_frame(function: Oid) -> bool {
    Ranking::of(function).is_some()
}

/// Whether this is an aggregate that the node computes over the frames of [`FrameEnd`].
pub fn accumulates(function: Oid) -> bool {
    Native::of(function).is_some_and(Accumulator::supports)
}

/// The largest thing that a row is the first of.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Start {
    Row,
    Peers,
    Partition,
}

/// Where a column of the node's row comes from.
enum Source {
    /// An input column, or after those a rank.
    Carried(usize),
    Aggregate(usize),
}

pub struct Window {
    node: Node,
    input: Input,
    /// Those of the partition, then those of the order.
    keys: Vec<Key>,
    partition_keys: usize,
    step: Start,
    rankers: Vec<Ranker>,
    /// Each with its argument, unless it is `count(*)`.
    aggregates: Vec<(Accumulator, Option<Expression>)>,
    sources: Vec<Source>,
    last_row: Store,
    /// The rows of the unfinished step, with their ranks.
    waiting: Spool,
    cursor: Cursor,
    release: Option<Release>,
    finished: bool,
}

/// What to do now that the waiting rows have their results.
struct Release {
    /// One row.
    results: Vec<Vector>,
    /// Output that follows them.
    then: Batch,
    /// The rows to wait next.
    unfinished: Batch,
}

impl Window {
    pub fn begin(node: Node, spec: WindowSpec) -> Self {
        let input = node.outer();
        let mut layouts = input.layouts();
        let last_row = Store::new(&layouts);
        let (mut rankers, mut aggregates) = (Vec::new(), Vec::new());
        let source = |column: Ptr| {
            if let Some(variable) = column.cast::<Var>() {
                return Source::Carried(variable.varattno as usize - 1);
            }
            let call = column.cast::<FuncExpr>().expect("a window's row holds variables and calls");
            require_callable(call.funcid);
            if let Some(ranking) = Ranking::of(call.funcid) {
                rankers.push(Ranker::new(ranking));
                layouts.push(Layout::ByValue);
                return Source::Carried(layouts.len() - 1);
            }
            // SAFETY: the arguments of a call.
            let argument = unsafe { nodes(call.args) }.next();
            let argument = argument.map(|argument| Expression::compile(argument, Scope::new(node.plan_state())));
            aggregates.push((Accumulator::new(Native::of(call.funcid).expect("a supported aggregate")), argument));
            Source::Aggregate(aggregates.len() - 1)
        };
        let sources = node.row().into_iter().map(source).collect();
        let step = match spec.frame_end {
            FrameEnd::Row => Start::Row,
            FrameEnd::LastPeer => Start::Peers,
            FrameEnd::Partition => Start::Partition,
        };
        Self {
            node,
            input,
            keys: spec.partition.iter().chain(&spec.order).map(key_for).collect(),
            partition_keys: spec.partition.len(),
            step,
            rankers,
            aggregates,
            sources,
            last_row,
            waiting: Spool::new(layouts),
            cursor: Cursor::default(),
            release: None,
            finished: false,
        }
    }

    fn starts(&mut self, batch: &Batch) -> Vec<Start> {
        let mut keys = Batch { rows: batch.rows, columns: vec![Vector::default(); batch.columns.len()] };
        self.keys.iter().for_each(|key| keys.columns[key.column] = batch.columns[key.column].clone());
        let is_first = self.last_row.rows() == 0;
        let before = if is_first { keys.take(&[0]) } else { self.last_row.batch() };
        let start = |shared: usize| match shared {
            _ if shared < self.partition_keys => Start::Partition,
            _ if shared < self.keys.len() => Start::Peers,
            _ => Start::Row,
        };
        let mut starts: Vec<Start> = shared_prefixes(&before, &keys, &self.keys).into_iter().map(start).collect();
        if is_first {
            starts[0] = Start::Partition;
        }
        self.last_row.clear();
        self.last_row.append(&keys.take(&[batch.rows as u32 - 1]));
        starts
    }

    /// Returns output only if there is no aggregate to wait for.
    fn take_in(&mut self, mut batch: Batch) -> Option<Batch> {
        let starts = self.starts(&batch);
        let advance = |(accumulator, argument): &mut (Accumulator, Option<Expression>)| {
            let arguments = argument.as_mut().map_or_else(Vector::default, |argument| argument.evaluate(&batch));
            accumulator.advance(&arguments, &starts, self.step)
        };
        // The first result is that of the waiting rows.
        let results: Vec<Vector> = self.aggregates.iter_mut().map(advance).collect();
        batch.columns.extend(self.rankers.iter_mut().map(|ranker| ranker.advance(&starts)));
        if results.is_empty() {
            return Some(self.output(&batch, |_| unreachable!("there is no aggregate")));
        }
        let Some(last_start) = starts.iter().rposition(|&start| start >= self.step) else {
            self.waiting.push(&batch);
            return None;
        };
        let step_of = |step: &mut u32, &start: &Start| {
            *step += u32::from(start >= self.step);
            Some(*step)
        };
        let steps: Vec<u32> = starts[..last_start].iter().scan(0, step_of).collect();
        let then = self.output(&batch.prefix(last_start), |aggregate| results[aggregate].take(&steps));
        let unfinished = batch.take(&Vec::from_iter(last_start as u32..batch.rows as u32));
        self.release = Some(Release { results, then, unfinished });
        None
    }

    fn output(&self, carried: &Batch, result: impl Fn(usize) -> Vector) -> Batch {
        let column = |source: &Source| match *source {
            Source::Carried(column) => carried.columns[column].clone(),
            Source::Aggregate(aggregate) => result(aggregate),
        };
        Batch { rows: carried.rows, columns: self.sources.iter().map(column).collect() }
    }

    fn forget_waiting(&mut self) {
        self.waiting.clear();
        self.cursor.seek(0);
    }
}

impl Operator for Window {
    fn next(&mut self) -> Option<Batch> {
        loop {
            if let Some(release) = &self.release
                && let Some(waited) = self.cursor.next(&self.waiting)
            {
                return Some(self.output(&waited, |aggregate| release.results[aggregate].repeat(waited.rows)));
            }
            let ready = if let Some(Release { then, unfinished, .. }) = self.release.take() {
                self.forget_waiting();
                self.waiting.push(&unfinished);
                Some(then).filter(|then| then.rows > 0)
            } else if self.finished {
                return None;
            } else if let Some(batch) = self.input.next() {
                self.take_in(batch)
            } else {
                let results = self.aggregates.iter_mut().map(|(accumulator, _)| accumulator.result()).collect();
                self.release = Some(Release { results, then: Batch::default(), unfinished: Batch::default() });
                self.finished = true;
                None
            };
            if ready.is_some() {
                return ready;
            }
        }
    }

    fn rescan(&mut self) {
        self.forget_waiting();
        self.last_row.clear();
        (self.release, self.finished) = (None, false);
        self.input.rescan();
    }

    fn end(&mut self) {
        self.forget_waiting();
        self.input.end();
    }

    fn explain(&self, explain: &mut Explain) {
        let (partition, order) = self.keys.split_at(self.partition_keys);
        explain_keys(explain, "Partition Key", self.node, partition);
        explain_keys(explain, "Order Key", self.node, order);
    }

    fn usage(&self) -> Option<Usage> {
        Some(self.waiting.usage())
    }
}
