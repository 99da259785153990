//! Run-time partition pruning, as scans and selectors share it.

use std::collections::HashMap;

use pgrx::pg_sys::{self, Datum, Oid};

use super::expression::{Expression, Scope};
use super::node::Node;
use super::spec::ScanSpec;
use crate::batch::{Arena, Batch, Vector, decimal};
use crate::postgres::heap::Table;
use crate::postgres::node::Ptr;
use crate::postgres::partition::{LeafSet, PartitionTree, Pruner, Value};
use crate::postgres::scratch::Scratch;

/// A table's partitions as they are now, matched by OID with those that were planned: a concurrent ATTACH or DETACH
/// may have come between.
pub struct PlannedLeaves {
    tree: PartitionTree,
    /// For each leaf of the tree, its position among the planned ones.
    positions: Vec<Option<u32>>,
    /// The planned leaves that have left the tree. Nothing is known of their bounds, so they are always read.
    detached: LeafSet,
}

impl PlannedLeaves {
    pub fn new(node: Node, spec: &ScanSpec) -> Self {
        let tree = PartitionTree::open_with_detaching(Table::oid_of(node.estate(), spec.range_index));
        let planned = || {
            (0..spec.leaf_count).map(|position| (Table::oid_of(node.estate(), spec.first_leaf + position), position))
        };

        // Both lists are in bound order, so one pass matches them unless partitions have changed.
        let mut rest = planned().peekable();
        let mut next_if_same = |leaf: &Oid| rest.next_if(|(oid, _)| oid == leaf).map(|(_, position)| position);
        let mut positions: Vec<Option<u32>> = tree.leaves().iter().map(&mut next_if_same).collect();
        if rest.next().is_some() {
            let by_oid: HashMap<Oid, u32> = planned().collect();
            positions = tree.leaves().iter().map(|leaf| by_oid.get(leaf).copied()).collect();
        }

        let mut detached = LeafSet::with_capacity(spec.leaf_count as usize);
        positions.iter().flatten().for_each(|&position| detached.insert(position as usize));
        detached.toggle_range(..);
        Self { tree, positions, detached }
    }

    pub fn tree(&self) -> &PartitionTree {
        &self.tree
    }

    /// Takes the leaves that were not planned out of a set of the tree's leaves.
    pub fn keep_planned(&self, leaves: &mut LeafSet) {
        let unplanned = self.positions.iter().enumerate().filter(|(_, position)| position.is_none());
        unplanned.for_each(|(leaf, _)| leaves.remove(leaf));
    }

    /// The planned leaves to read, given a set of the tree's leaves.
    pub fn to_read(&self, leaves: &LeafSet) -> LeafSet {
        let mut planned = self.detached.clone();
        planned.extend(leaves.ones().filter_map(|leaf| self.positions[leaf]).map(|position| position as usize));
        planned
    }
}

/// How many recent values of a lone operand are remembered, so that a repeated one is not searched for again.
const REMEMBERED: usize = 2048;

/// Finds the leaves that conditions allow, for rows that supply the conditions' operands.
pub struct Router {
    pruner: Pruner,
    operands: Vec<Expression>,
    /// By a hash of the value. It is empty until rows are many, and valid for one set of leaves.
    routed: Vec<Option<i64>>,
    remembers: bool,
    garbage: Scratch,
    decimals: Arena,
}

impl Router {
    pub fn new(node: Node, tree: &PartitionTree, range_index: u32, conditions: &[Ptr]) -> Self {
        let pruner = Pruner::new(tree, range_index as i32, conditions);
        let compile = |&operand: &Ptr| Expression::compile(operand, Scope::new(node.plan_state()));
        let operands = pruner.operands().iter().map(compile).collect();
        // SAFETY: a catalog lookup.
        let remembers = matches!(pruner.operands(), [only] if unsafe { pg_sys::get_typbyval(only.result_type()) });
        Self { pruner, operands, routed: Vec::new(), remembers, garbage: Scratch::new(), decimals: Arena::default() }
    }

    /// An empty set for `route` to add to.
    pub fn start(&mut self, tree: &PartitionTree) -> LeafSet {
        self.routed.clear();
        LeafSet::with_capacity(tree.leaves().len())
    }

    /// The leaves that any row at all could select.
    pub fn reachable(&mut self, tree: &PartitionTree) -> LeafSet {
        self.garbage.run(|| self.pruner.select_by_constants(tree))
    }

    /// Adds the leaves that each row allows to the set that `start` last gave.
    pub fn route(&mut self, tree: &PartitionTree, rows: &Batch, leaves: &mut LeafSet) {
        self.decimals.reset();
        let evaluate = |operand: &mut Expression| decimal::pack(&operand.evaluate(rows), &mut self.decimals);
        let operands: Vec<Vector> = self.operands.iter_mut().map(evaluate).collect();
        if self.remembers && rows.rows > REMEMBERED / 8 {
            self.routed.resize(REMEMBERED, None);
        }
        let mut values = Vec::with_capacity(operands.len());
        for row in 0..rows.rows {
            if !self.routed.is_empty() && !operands[0].is_null(row) {
                let lane = operands[0].lanes()[row];
                let slot = ((lane as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize % REMEMBERED;
                if self.routed[slot].replace(lane) == Some(lane) {
                    continue;
                }
            }
            values.clear();
            values.extend(
                operands.iter().map(|operand| Value::new(Datum::from(operand.lanes()[row]), operand.is_null(row))),
            );
            self.garbage.run(|| self.pruner.add_selected(tree, &values, leaves));
        }
    }
}
