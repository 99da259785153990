//! The tests that a scan makes before it decodes the rest of a row: conjuncts of its qual, and run-time filters.

use std::rc::Rc;

use super::columns::{Columns, Run};
use crate::batch::key_filter::FilterKind;
use crate::executor::channel::FilterChannel;
use crate::executor::expression::{Filter, Scope, cannot_fail, has_kernels};
use crate::executor::node::Node;
use crate::executor::spec::FilterUse;
use crate::executor::tail::count_removed;
use crate::postgres::explain::Explain;
use crate::postgres::heap::{Budget, Locations, Table};
use crate::postgres::node::Ptr;

/// A run-time filter that passes more than this share of its rows costs more than it saves.
const USELESS_ABOVE: f32 = 0.8;
/// How many runs a useless filter sits out before it is tried again, since the data may change along the table.
const RESTING_RUNS: u32 = 32;

/// Of a conjunct that runs in PostgreSQL's evaluator, in the units of `Columns::cost`.
const INTERPRETED_COST: f32 = 20.0;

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

    /// What a test of this cost pays for each row that it removes. The lowest goes first.
    fn rank(self, cost: f32) -> f32 {
        cost / (1.0 - self.share())
    }
}

/// The conjuncts that read the same columns.
struct Conjuncts {
    filter: Filter,
    columns: Vec<usize>,
    /// Then they must wait for all conjuncts before them, which may keep every row away.
    may_fail: bool,
    cost: f32,
    rate: PassRate,
}

#[derive(Clone, Copy)]
enum Test {
    Conjuncts(usize),
    Filter(usize),
}

struct RuntimeFilter {
    channel: Rc<FilterChannel>,
    column: usize,
    cost: f32,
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
    conjuncts: Vec<Conjuncts>,
    filters: Vec<RuntimeFilter>,
    /// With their ranks.
    order: Vec<(f32, Test)>,
}

impl Sieve {
    pub fn new(node: Node, columns: &Columns, filters: &[FilterUse], qual: Vec<Ptr>) -> Self {
        let scope = Scope::new(node.plan_state());
        let mut groups: Vec<(Vec<usize>, Vec<Ptr>, bool)> = Vec::new();
        for conjunct in qual {
            let (mut read, may_fail) = (scope.columns([conjunct]), !cannot_fail(conjunct));
            read.sort_unstable_by_key(|&position| columns.stored_order(position));
            match groups.iter_mut().find(|(other, ..)| !may_fail && *other == read) {
                Some((_, members, _)) => members.push(conjunct),
                None => groups.push((read, vec![conjunct], may_fail)),
            }
        }
        let conjuncts = |(read, members, may_fail): (Vec<usize>, Vec<Ptr>, bool)| {
            let interpreted = members.iter().filter(|&&member| !has_kernels(member)).count();
            let cost = columns.cost(&read) + interpreted as f32 * INTERPRETED_COST;
            Conjuncts {
                filter: Filter::compile(members, scope),
                columns: read,
                may_fail,
                cost,
                rate: PassRate::default(),
            }
        };
        let filter = |used: &FilterUse| RuntimeFilter {
            channel: FilterChannel::open(node, used.channel),
            column: used.column,
            cost: columns.cost(&[used.column]),
            generation: None,
            rate: PassRate::default(),
            resting: 0,
            removed: 0,
            indexed: false,
        };
        let (conjuncts, filters) = (groups.into_iter().map(conjuncts).collect(), filters.iter().map(filter).collect());
        Self { node, conjuncts, filters, order: Vec::new() }
    }

    pub fn reads_columns(&self) -> bool {
        !self.filters.is_empty() || self.conjuncts.iter().any(|conjunct| !conjunct.columns.is_empty())
    }

    /// A test that cannot fail reveals nothing about a row, so it may even go before a security barrier's own.
    pub fn apply(&mut self, run: &mut Run) {
        self.order.clear();
        for (index, filter) in self.filters.iter_mut().enumerate() {
            self.order.extend(filter.is_due().then(|| (filter.rate.rank(filter.cost), Test::Filter(index))));
        }
        let mut highest = 0f32;
        for (index, conjuncts) in self.conjuncts.iter().enumerate() {
            let rank = conjuncts.rate.rank(conjuncts.cost);
            highest = highest.max(rank);
            self.order.push((if conjuncts.may_fail { highest } else { rank }, Test::Conjuncts(index)));
        }
        self.order.sort_by(|a, b| a.0.total_cmp(&b.0));

        for &(_, test) in &self.order {
            match test {
                _ if run.rows() == 0 => break,
                Test::Filter(index) => self.filters[index].apply(run),
                Test::Conjuncts(index) => {
                    let conjuncts = &mut self.conjuncts[index];
                    let (tested, rows) = (run.rows(), conjuncts.filter.select(run.with(&conjuncts.columns)));
                    run.retain(&rows);
                    conjuncts.rate.record(tested, rows.len());
                    count_removed(self.node.state(), tested - rows.len());
                }
            }
        }
    }

    /// Where the current leaf's matching rows lie, if some filter holds few keys and an index finds them cheaply.
    pub fn locate(&mut self, columns: &mut Columns, leaf: Table, budget: Budget) -> Option<Locations> {
        let counted = self.filters.iter_mut().filter_map(|filter| Some((filter.channel.key_count()?, filter)));
        let mut candidates: Vec<_> = counted.filter(|(keys, _)| budget.allows_keys(*keys)).collect();
        candidates.sort_by_key(|(keys, _)| *keys);
        candidates.into_iter().find_map(|(_, filter)| {
            let column = columns.stored_at(filter.column)?;
            let found = Locations::find(self.node.estate(), leaf, budget, column, || filter.channel.keys())?;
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
