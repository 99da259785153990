//! `BatchSort`: sorts in columns, in memory or in runs. Only what outgrows the runs goes to PostgreSQL's sort.

mod runs;

use pgrx::pg_sys::{Oid, TupleDesc};

use self::runs::{Merge, Runs};
use super::edge::{RowCollector, fill_slot};
use super::expression::ordering_domain;
use super::node::{Input, Node, Operator, Usage};
use super::spec::{RankLimit, SortKey, SortSpec};
use crate::batch::sort::{BYTES_PER_ROW, Key, highest_ranks, rows_before, sorted_rows};
use crate::batch::{Arena, BATCH_ROWS, Batch, Layout, Store};
use crate::postgres::explain::Explain;
use crate::postgres::session::work_mem_bytes;
use crate::postgres::sort::{Comparator, SortColumn, Tuplesort};

/// Fewer rows are not worth sorting just to drop some.
const LEAST_ROWS_TO_RANK: usize = 16 * BATCH_ROWS;

pub struct Sort {
    node: Node,
    input: Input,
    columns: Vec<SortKey>,
    keys: Vec<Key>,
    limit: Option<u64>,
    ranks: Option<RankLimit>,
    layouts: Vec<Layout>,
    state: State,
    /// How the last sort went, for EXPLAIN ANALYZE.
    method: Option<&'static str>,
    usage: Usage,
}

enum State {
    Unsorted,
    InMemory(Sorted),
    Merging(Box<Merge>),
    Delegated { sort: Tuplesort, collector: RowCollector },
}

/// Rows in memory, and the order in which to return some of them.
struct Sorted {
    store: Store,
    order: Vec<u32>,
    returned: usize,
}

impl Sorted {
    fn new(store: Store, order: Vec<u32>) -> Self {
        Self { store, order, returned: 0 }
    }

    fn next(&mut self) -> Option<Batch> {
        let rows = self.order[self.returned..].chunks(BATCH_ROWS).next()?;
        self.returned += rows.len();
        Some(self.store.take(rows))
    }
}

impl Sort {
    pub fn begin(node: Node, spec: SortSpec) -> Self {
        let input = node.outer();
        let keys = spec.keys.iter().map(key_for).collect();
        let layouts = input.layouts();
        let (columns, limit, state) = (spec.keys, spec.limit.map(|limit| limit.max(1)), State::Unsorted);
        Self {
            node,
            input,
            columns,
            keys,
            limit,
            ranks: spec.ranks,
            layouts,
            state,
            method: None,
            usage: Usage::default(),
        }
    }

    fn descriptor(&self) -> TupleDesc {
        self.input.state().ps_ResultTupleDesc
    }

    fn sort(&mut self) -> State {
        let (mut store, mut runs) = (Store::new(&self.layouts), Runs::new(&self.layouts));
        // PostgreSQL abbreviates a leading key of a type that has no kernel, which only a limit outweighs.
        if self.limit.is_none() && self.keys.first().is_some_and(|key| key.domain.is_none()) {
            return self.delegate(store, runs);
        }
        let memory = |store: &Store| store.memory() + store.rows() * BYTES_PER_ROW;
        let limit = self.limit.map_or(usize::MAX, |limit| limit as usize);
        // The last of the best `limit` rows so far.
        let mut bound = Store::new(&self.layouts);
        let (mut method, mut rows_to_rank) = ("in columns", LEAST_ROWS_TO_RANK);
        while let Some(mut batch) = self.input.next() {
            if bound.rows() > 0 {
                batch = batch.take(&rows_before(&batch, &bound.batch(), &self.keys));
            }
            store.append(&batch);
            self.usage.memory = self.usage.memory.max(memory(&store));
            let mut budget = work_mem_bytes();
            if store.rows() / 2 >= limit {
                store = self.copy(&store, &sorted_rows(&store.batch(), &self.keys)[..limit]);
                (bound, method) = (self.copy(&store, &[limit as u32 - 1]), "top-N");
            } else if let Some(RankLimit { partition_keys, last }) = self.ranks
                && (store.rows() >= rows_to_rank || memory(&store) > budget)
            {
                let order = sorted_rows(&store.batch(), &self.keys);
                store = self.copy(&store, &highest_ranks(&store.batch(), &order, &self.keys, partition_keys, last));
                (rows_to_rank, method) = (LEAST_ROWS_TO_RANK.max(4 * store.rows()), "top ranks");
                // Without room to grow, it would be sorted again for each batch.
                budget /= 2;
            }
            if memory(&store) > budget || store.rows() > i32::MAX as usize {
                if !runs.has_room() {
                    return self.delegate(store, runs);
                }
                runs.add(&store, &self.keys);
                store.clear();
            }
        }
        if runs.is_empty() {
            self.method = Some(method);
            let order = sorted_rows(&store.batch(), &self.keys);
            return State::InMemory(Sorted::new(store, order));
        }
        runs.add(&store, &self.keys);
        self.usage.disk += runs.bytes_written();
        self.method = Some("merged runs");
        State::Merging(Box::new(Merge::new(runs, &self.keys)))
    }

    fn copy(&self, store: &Store, rows: &[u32]) -> Store {
        let mut copy = Store::new(&self.layouts);
        rows.chunks(BATCH_ROWS).for_each(|rows| copy.append(&store.take(rows)));
        copy
    }

    /// Gives the rows so far, and the rest of the input, to PostgreSQL's sort.
    fn delegate(&mut self, store: Store, mut runs: Runs) -> State {
        let column = |key: &SortKey| SortColumn {
            column: key.column,
            operator: key.operator.into(),
            collation: key.collation.into(),
            nulls_first: key.nulls_first,
        };
        let mut sort =
            Tuplesort::begin(self.descriptor(), &Vec::from_iter(self.columns.iter().map(column)), self.limit);
        let mut arena = Arena::default();
        let mut put = |batch: Batch| {
            for row in 0..batch.rows {
                sort.put(|slot| fill_slot(slot, &batch, row, &mut arena));
                arena.reset();
            }
        };
        put(store.batch());
        drop(store);
        runs.drain(&mut put);
        std::iter::from_fn(|| self.input.next()).for_each(put);
        let kilobytes = sort.perform();
        self.usage.disk += kilobytes.unwrap_or(0) as usize * 1024;
        self.method = Some(if kilobytes.is_some() { "external merge" } else { "in rows" });
        State::Delegated { sort, collector: RowCollector::new(self.descriptor()) }
    }

    fn forget(&mut self) {
        match std::mem::replace(&mut self.state, State::Unsorted) {
            State::Delegated { sort, .. } => sort.end(),
            State::Merging(merge) => merge.close(),
            State::Unsorted | State::InMemory(_) => {}
        }
    }
}

/// The node's row starts with its input's.
pub fn explain_keys(explain: &mut Explain, label: &str, node: Node, keys: &[Key]) {
    let row = node.row();
    let describe = |key: &Key| {
        let order = match (key.descending, key.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        [explain.deparse(row[key.column]), order.into()].concat()
    };
    let keys: Vec<_> = keys.iter().map(describe).collect();
    explain.list(label, keys);
}

pub fn key_for(column: &SortKey) -> Key {
    let (operator, collation) = (Oid::from(column.operator), Oid::from(column.collation));
    let comparator = Comparator::new(operator, collation);
    Key {
        column: column.column,
        domain: ordering_domain(operator, collation, comparator.is_descending()),
        descending: comparator.is_descending(),
        nulls_first: column.nulls_first,
        compare: Box::new(move |a, b| comparator.compare(a, b)),
    }
}

impl Operator for Sort {
    fn next(&mut self) -> Option<Batch> {
        if let State::Unsorted = self.state {
            self.state = self.sort();
        }
        match &mut self.state {
            State::Unsorted => None,
            State::InMemory(sorted) => sorted.next(),
            State::Merging(merge) => merge.next(&self.keys),
            State::Delegated { sort, collector } => {
                Some(collector.collect(BATCH_ROWS, || sort.next())).filter(|batch| batch.rows > 0)
            }
        }
    }

    fn rescan(&mut self) {
        match &mut self.state {
            State::InMemory(sorted) if !self.input.changed() => sorted.returned = 0,
            _ => {
                self.forget();
                self.input.rescan();
            }
        }
    }

    fn end(&mut self) {
        self.forget();
        self.input.end();
    }

    fn explain(&self, explain: &mut Explain) {
        explain_keys(explain, "Sort Key", self.node, &self.keys);
        if let Some(method) = self.method.filter(|_| explain.analyze()) {
            explain.text("Sort Method", method);
        }
    }

    fn usage(&self) -> Option<Usage> {
        Some(self.usage)
    }
}
