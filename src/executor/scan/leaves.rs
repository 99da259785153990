//! Which of its planned leaves a scan reads, and in what order.

use std::cell::OnceCell;
use std::rc::Rc;

use super::ends::EndSearch;
use super::shared::SharedScan;
use crate::batch::Batch;
use crate::executor::channel::LeafChannel;
use crate::executor::node::Node;
use crate::executor::pruning::{PlannedLeaves, Router};
use crate::executor::spec::{Ends, ScanSpec};
use crate::postgres::counters;
use crate::postgres::explain::Explain;
use crate::postgres::heap::Table;
use crate::postgres::in_use::Claim;
use crate::postgres::node::Ptr;
use crate::postgres::parallel::process_number;
use crate::postgres::partition::LeafSet;

/// A leaf is named by its position among the planned ones.
pub struct Leaves {
    node: Node,
    first_range_index: u32,
    /// All leaves of the table, or `None` for a plain one.
    total: Option<u32>,
    conditions: Vec<Ptr>,
    pruning: Option<(Rc<PlannedLeaves>, Router)>,
    /// The leaves that the conditions allow. It is missing until their parameters have been read.
    allowed: Option<LeafSet>,
    selectors: Vec<Rc<LeafChannel>>,
    ends: Option<EndSearch>,
    /// The leaves that were wanted when progress was first asked for.
    wanted: OnceCell<Vec<usize>>,
    /// How many steps through the leaves this process has taken.
    position: usize,
    /// In blocks, of the leaves that have been opened.
    sizes: Vec<Option<u32>>,
    pub scanned: LeafSet,
    _claim: Claim,
}

impl Leaves {
    pub fn new(node: Node, spec: &ScanSpec, ends: Option<Ends>) -> Self {
        let conditions: Vec<Ptr> = spec.pruning.iter().map(|&index| node.expression(index)).collect();
        let selectors: Vec<_> = spec.selectors.iter().map(|&id| LeafChannel::open(node, id)).collect();
        let mut pruning = None;
        if !(node.explain_only() || conditions.is_empty() && selectors.is_empty()) {
            let planned = Rc::new(PlannedLeaves::new(node, spec));
            for selector in &selectors {
                selector.leaves.get_or_init(|| Rc::clone(&planned));
            }
            let router =
                (!conditions.is_empty()).then(|| Router::new(node, planned.tree(), spec.range_index, &conditions));
            pruning = router.map(|router| (planned, router));
        }
        Self {
            node,
            first_range_index: spec.first_leaf,
            total: (spec.first_leaf != spec.range_index).then_some(spec.total_leaves),
            conditions,
            pruning,
            allowed: None,
            selectors,
            ends: ends.map(EndSearch::new),
            wanted: OnceCell::new(),
            position: 0,
            sizes: vec![None; spec.leaf_count as usize],
            scanned: LeafSet::with_capacity(spec.leaf_count as usize),
            _claim: Claim::new((0..spec.leaf_count).map(|leaf| Table::oid_of(node.estate(), spec.first_leaf + leaf))),
        }
    }

    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    pub fn restart(&mut self, parameters_changed: bool) {
        self.position = 0;
        self.ends.iter_mut().for_each(EndSearch::restart);
        if parameters_changed {
            self.allowed = None;
        }
    }

    pub fn note_rows(&mut self, leaf: usize) {
        self.ends.iter_mut().for_each(|ends| ends.note_rows(leaf));
    }

    pub fn is_selected(&self, leaf: usize) -> bool {
        self.selectors.iter().all(|selector| selector.allows(leaf))
    }

    /// In a parallel scan each process first takes whole leaves, since opening one is costly, and then helps with
    /// those that others have not finished.
    pub fn next(&mut self, shared: Option<&SharedScan>) -> Option<usize> {
        if let (None, Some((planned, router))) = (&self.allowed, &mut self.pruning) {
            let mut leaves = router.start(planned.tree());
            router.route(planned.tree(), &Batch { rows: 1, columns: Vec::new() }, &mut leaves);
            self.allowed = Some(planned.to_read(&leaves));
        }
        let wanted = |&leaf: &usize| self.is_wanted(leaf);
        if let Some(leaf) = shared.and_then(|shared| std::iter::from_fn(|| shared.take_leaf()).find(wanted)) {
            return Some(leaf);
        }
        let unfinished = |&leaf: &usize| shared.is_none_or(|shared| !shared.cursor(leaf).is_spent());
        let mut steps = self.position..self.ends.as_ref().map_or(self.count(), EndSearch::steps);
        let leaf_at = |step| self.ends.as_ref().map_or(Some(step), |ends| ends.leaf_at(step));
        let leaf = steps.by_ref().filter_map(leaf_at).filter(wanted).find(unfinished);
        self.position = steps.start;
        leaf
    }

    fn is_wanted(&self, leaf: usize) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.contains(leaf)) && self.is_selected(leaf)
    }

    /// Roughly how much of a parallel scan is done, when this process is at a leaf.
    pub fn progress(&self, leaf: usize, shared: &SharedScan) -> f64 {
        let wanted = self.wanted.get_or_init(|| (0..self.count()).filter(|&leaf| self.is_wanted(leaf)).collect());
        (wanted.partition_point(|&other| other < leaf) as f64 + shared.cursor(leaf).progress()) / wanted.len() as f64
    }

    /// The leaf and its size in blocks. Later growth holds nothing that the query's snapshot sees.
    pub fn open(&mut self, leaf: usize) -> (Table, u32) {
        let table = Table::open(self.node.estate(), self.first_range_index + leaf as u32);
        self.scanned.insert(leaf);
        (table, *self.sizes[leaf].get_or_insert_with(|| table.start_reading(self.node.estate())))
    }

    /// The range table entries of the leaves that have been read.
    pub fn scanned_entries(&self) -> Vec<u32> {
        self.scanned.ones().map(|leaf| self.first_range_index + leaf as u32).collect()
    }

    /// Call it once, at the end. The leader counts for its workers.
    pub fn add_to_statistics(&self) {
        let total = self.total.filter(|_| !self.node.explain_only() && process_number() == 0);
        if let Some((total, counters)) = total.and_then(|total| Some((total, counters::current()?))) {
            let scanned = self.scanned.count_ones(..) as u64;
            counters.partitions_read.add(scanned);
            counters.partitions_skipped.add(u64::from(total) - scanned);
        }
    }

    pub fn explain(&self, explain: &mut Explain) {
        let Some(total) = self.total else { return };
        let (planned, scanned) = (self.count(), self.scanned.count_ones(..));
        match (explain.is_text(), explain.analyze()) {
            (true, true) => explain.text("Partitions", format!("{scanned} scanned of {total}")),
            (true, false) => explain.text("Partitions", format!("{planned} planned of {total}")),
            (false, analyze) => {
                explain.integer("Partitions Total", None, total.into());
                explain.integer("Partitions Planned", None, planned as u64);
                if analyze {
                    explain.integer("Partitions Scanned", None, scanned as u64);
                }
            }
        }
        explain.condition("Pruned By", self.conditions.iter().copied());
        explain
            .list("Selected By", self.selectors.iter().map(|channel| format!("Selector {}", channel.selector.get())));
        if explain.verbose() {
            let shown = (0..planned).filter(|&leaf| !explain.analyze() || self.scanned.contains(leaf));
            let name = |leaf| Table::name_of(Table::oid_of(self.node.estate(), self.first_range_index + leaf as u32));
            explain.list("Partition Names", shown.map(name).collect::<Vec<_>>());
        }
    }
}
