//! `BatchSort`: sorts in columns while its rows fit in `work_mem`, and hands them to PostgreSQL's sort otherwise.

use pgrx::pg_sys::{Oid, TupleDesc};

use super::edge::{RowCollector, detoasted, fill_slot};
use super::expression::ordering_domain;
use super::node::{Input, Node, Operator};
use super::spec::{SortKey, SortSpec};
use super::spool::work_mem_bytes;
use crate::batch::kernels::Domain;
use crate::batch::sort::{BYTES_PER_ROW, Key, rows_before, sorted_rows};
use crate::batch::{Arena, BATCH_ROWS, Batch, Layout, Store};
use crate::postgres::explain::Explain;
use crate::postgres::sort::{Comparator, SortColumn, Tuplesort};

pub struct Sort {
    node: Node,
    input: Input,
    columns: Vec<SortKey>,
    keys: Vec<Key>,
    limit: Option<u64>,
    layouts: Vec<Layout>,
    state: State,
    /// How the last sort went, for EXPLAIN ANALYZE.
    report: Option<Report>,
}

enum State {
    Unsorted,
    InMemory { store: Store, order: Vec<u32>, returned: usize },
    Delegated { sort: Tuplesort, collector: RowCollector },
}

struct Report {
    method: &'static str,
    /// Where the rows were kept, and how many kilobytes they took there.
    space: Option<(&'static str, u64)>,
}

impl Sort {
    pub fn begin(node: Node, spec: SortSpec) -> Self {
        let input = node.outer();
        let keys = spec.keys.iter().map(key_for).collect();
        let layouts = input.layouts();
        let (columns, limit, state) = (spec.keys, spec.limit.map(|limit| limit.max(1)), State::Unsorted);
        Self { node, input, columns, keys, limit, layouts, state, report: None }
    }

    fn descriptor(&self) -> TupleDesc {
        self.input.state().ps_ResultTupleDesc
    }

    fn sort(&mut self) -> State {
        let mut store = Store::new(&self.layouts);
        // PostgreSQL abbreviates a leading key of a type that has no kernel, which only a limit outweighs.
        if self.limit.is_none() && self.keys.first().is_some_and(|key| key.domain.is_none()) {
            return self.delegate(store);
        }
        let budget = work_mem_bytes();
        let limit = self.limit.map_or(usize::MAX, |limit| limit as usize);
        // The last of the best `limit` rows so far. It points into the store.
        let mut bound = None;
        let (mut peak, mut plain_keys) = (0, Arena::default());
        while let Some(mut batch) = self.input.next() {
            plain_keys.reset();
            make_comparable(&mut batch, &self.keys, &mut plain_keys);
            if let Some(bound) = &bound {
                batch = batch.take(&rows_before(&batch, bound, &self.keys));
            }
            store.append(&batch);
            peak = peak.max(store.memory() + store.rows() * BYTES_PER_ROW);
            if store.rows() / 2 >= limit {
                let best = store.take(&sorted_rows(&store.batch(), &self.keys)[..limit]);
                let mut smaller = Store::new(&self.layouts);
                smaller.append(&best);
                store = smaller;
                bound = Some(store.take(&[limit as u32 - 1]));
            }
            if store.memory() + store.rows() * BYTES_PER_ROW > budget || store.rows() > i32::MAX as usize {
                return self.delegate(store);
            }
        }
        let method = if bound.is_some() { "top-N" } else { "in columns" };
        self.report = Some(Report { method, space: Some(("Memory", peak.div_ceil(1024) as u64)) });
        State::InMemory { order: sorted_rows(&store.batch(), &self.keys), store, returned: 0 }
    }

    /// Gives the rows so far, and the rest of the input, to PostgreSQL's sort.
    fn delegate(&mut self, store: Store) -> State {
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
        std::iter::from_fn(|| self.input.next()).for_each(put);
        self.report = Some(match sort.perform() {
            Some(kilobytes) => Report { method: "external merge", space: Some(("Disk", kilobytes)) },
            None => Report { method: "in rows", space: None },
        });
        State::Delegated { sort, collector: RowCollector::new(self.descriptor()) }
    }

    fn forget(&mut self) {
        if let State::Delegated { sort, .. } = std::mem::replace(&mut self.state, State::Unsorted) {
            sort.end();
        }
    }
}

/// Detoasts the keys that are compared by their bytes.
pub fn make_comparable(batch: &mut Batch, keys: &[Key], arena: &mut Arena) {
    for key in keys.iter().filter(|key| matches!(key.domain, Some(Domain::Text(_)))) {
        batch.columns[key.column] = detoasted(&batch.columns[key.column], arena);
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
        let batch = match &mut self.state {
            State::Unsorted => return None,
            State::InMemory { store, order, returned } => {
                let rows = &order[*returned..order.len().min(*returned + BATCH_ROWS)];
                *returned += rows.len();
                store.take(rows)
            }
            State::Delegated { sort, collector } => collector.collect(BATCH_ROWS, || sort.next()),
        };
        (batch.rows > 0).then_some(batch)
    }

    fn rescan(&mut self) {
        match &mut self.state {
            State::InMemory { returned, .. } if !self.input.changed() => *returned = 0,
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
        if let Some(Report { method, space }) = self.report.as_ref().filter(|_| explain.analyze()) {
            explain.text("Sort Method", method);
            space.inspect(|&(place, kilobytes)| explain.integer(&format!("{place} Usage"), Some(c"kB"), kilobytes));
        }
    }
}
