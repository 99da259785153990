//! The tests that a scan makes before it decodes the rest of a row: conjuncts of its qual, and run-time filters.

use std::rc::Rc;

use super::columns::{Columns, Run};
use crate::batch::key_filter::FilterKind;
use crate::executor::channel::FilterChannel;
use crate::executor::expression::{Filter, Scope};
use crate::executor::node::Node;
use crate::executor::spec::FilterUse;
use crate::executor::tail::count_removed;
use crate::postgres::explain::Explain;
use crate::postgres::heap::{Locations, Table};
use crate::postgres::node::Ptr;

/// A run-time filter that passes more than this share of its rows costs more than it saves.
const USELESS_ABOVE: f32 = 0.8;
/// How many runs a useless filter sits out before it is tried again, since the data may change along the table.
const RESTING_RUNS: u32 = 32;

/// The share of recent rows that passed a test.
#[derive(Clone, Copy, Default)]
struct PassRate {
    tested: f32,
    passed: f32,
}

impl PassRate {
    /// Older rows count for half once there are this many.
    const MEMORY: f32 = 8192.0;

    fn record(&mut self, tested: usize, passed: usize) {
        let weight = if self.tested > Self::MEMORY { 0.5 } else { 1.0 };
        *self = Self { tested: self.tested * weight + tested as f32, passed: self.passed * weight + passed as f32 };
    }

    /// It starts at zero, so that a new test is tried early.
    fn share(self) -> f32 {
        self.passed / (self.tested + 256.0)
    }
}

struct Conjunct {
    filter: Filter,
    columns: Vec<usize>,
    rate: PassRate,
}

struct RuntimeFilter {
    channel: Rc<FilterChannel>,
    column: usize,
    /// Which of the channel's filters the rate describes.
    generation: Option<u64>,
    rate: PassRate,
    resting: u32,
    removed: u64,
    /// Whether its keys have been looked up in an index.
    indexed: bool,
}

impl RuntimeFilter {
    fn is_due(&mut self) -> bool {
        let generation = self.channel.generation();
        if generation != self.generation {
            (self.generation, self.rate, self.resting) = (generation, PassRate::default(), 0);
        }
        self.resting = self.resting.saturating_sub(1);
        generation.is_some() && self.resting == 0
    }

    fn apply(&mut self, run: &mut Run) {
        let tested = run.rows();
        if let Some(rows) = self.channel.select(&run.with(&[self.column]).columns[self.column]) {
            run.retain(&rows);
        }
        self.removed += (tested - run.rows()) as u64;
        self.rate.record(tested, run.rows());
        if self.rate.share() > USELESS_ABOVE && run.rows() as f32 > tested as f32 * USELESS_ABOVE {
            self.resting = RESTING_RUNS;
        }
    }
}

pub struct Sieve {
    node: Node,
    conjuncts: Vec<Conjunct>,
    filters: Vec<RuntimeFilter>,
    /// Positions in `filters`.
    due: Vec<usize>,
}

impl Sieve {
    pub fn new(node: Node, filters: &[FilterUse], qual: Vec<Ptr>) -> Self {
        let conjunct = |expression| {
            let filter = Filter::compile([expression], Scope::new(node.plan_state()));
            Conjunct { columns: filter.columns().to_vec(), filter, rate: PassRate::default() }
        };
        let filter = |used: &FilterUse| RuntimeFilter {
            channel: FilterChannel::open(node, used.channel),
            column: used.column,
            generation: None,
            rate: PassRate::default(),
            resting: 0,
            removed: 0,
            indexed: false,
        };
        Self {
            node,
            conjuncts: qual.into_iter().map(conjunct).collect(),
            filters: filters.iter().map(filter).collect(),
            due: Vec::new(),
        }
    }

    pub fn reads_columns(&self) -> bool {
        !self.filters.is_empty() || self.conjuncts.iter().any(|conjunct| !conjunct.columns.is_empty())
    }

    /// The conjuncts keep their order, which may guard against errors and leaks. A run-time filter can do neither, and
    /// goes before any conjunct that is not clearly more selective.
    pub fn apply(&mut self, run: &mut Run) {
        self.due.clear();
        self.due.extend((0..self.filters.len()).filter(|&filter| self.filters[filter].is_due()));
        self.due.sort_by(|&a, &b| self.filters[a].rate.share().total_cmp(&self.filters[b].rate.share()));

        let (mut filters, mut conjuncts) = (self.due.iter().copied().peekable(), self.conjuncts.iter_mut().peekable());
        while run.rows() > 0 {
            let rival = conjuncts.peek().map_or(f32::INFINITY, |conjunct| conjunct.rate.share() * 2.0);
            if let Some(filter) = filters.next_if(|&filter| self.filters[filter].rate.share() <= rival) {
                self.filters[filter].apply(run);
                continue;
            }
            let Some(conjunct) = conjuncts.next() else { break };
            let (tested, rows) = (run.rows(), conjunct.filter.select(run.with(&conjunct.columns)));
            run.retain(&rows);
            conjunct.rate.record(tested, rows.len());
            count_removed(self.node.state(), tested - rows.len());
        }
    }

    /// Where the current leaf's matching rows lie, if some filter holds few keys and an index finds them cheaply.
    pub fn locate(&mut self, columns: &mut Columns, leaf: Table, size: u32) -> Option<Locations> {
        let most_keys = Some(Locations::most_keys(size)).filter(|&most| most > 0 && leaf.has_indexes())?;
        let counted = self.filters.iter_mut().filter_map(|filter| Some((filter.channel.key_count()?, filter)));
        let mut candidates: Vec<_> = counted.filter(|(keys, _)| *keys <= most_keys).collect();
        candidates.sort_by_key(|(keys, _)| *keys);
        candidates.into_iter().find_map(|(_, filter)| {
            let column = columns.stored_at(filter.column)?;
            let found = Locations::find(self.node.estate(), leaf, size, column, || filter.channel.keys())?;
            filter.indexed = true;
            Some(found)
        })
    }

    pub fn filter_count(&self) -> usize {
        self.filters.len()
    }

    /// The rows that each run-time filter has removed since the last call.
    pub fn take_removed(&mut self) -> impl Iterator<Item = u64> {
        self.filters.iter_mut().map(|filter| std::mem::take(&mut filter.removed))
    }

    pub fn add_removed(&mut self, removed: impl Iterator<Item = u64>) {
        self.filters.iter_mut().zip(removed).for_each(|(filter, rows)| filter.removed += rows);
    }

    pub fn explain(&self, explain: &mut Explain) {
        let row = self.node.row();
        explain.each(c"Runtime Filters", c"Runtime Filter", &self.filters, |explain, filter| {
            let column = explain.deparse(row[filter.column]);
            let kind = match filter.channel.kind() {
                _ if filter.indexed => "index lookup",
                Some(FilterKind::Bitmap) => "bitmap",
                Some(FilterKind::Bloom) => "bloom",
                None => "not built",
            };
            if explain.is_text() {
                let outcome = if explain.analyze() {
                    format!(" ({kind}, rows removed: {})", filter.removed)
                } else {
                    String::new()
                };
                return explain.text("Runtime Filter", [column, outcome.into_bytes()].concat());
            }
            explain.text("Column", column);
            if explain.analyze() {
                explain.text("Kind", kind);
                explain.integer("Rows Removed", None, filter.removed);
            }
        });
    }
}
