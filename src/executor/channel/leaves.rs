//! Carries a set of partitions from a selector to its scan, and to a `ShardScan` also lists of keys.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use pgrx::pg_sys::PlanState;

use super::KeyList;
use crate::executor::node::Node;
use crate::executor::pruning::PlannedLeaves;
use crate::executor::spec::ChannelId;
use crate::postgres::node::Ptr;
use crate::postgres::partition::LeafSet;

#[derive(Default)]
pub struct LeafChannel {
    /// Set by the scan when it begins. The selector shares it, so that both see the same partitions.
    pub leaves: OnceCell<Rc<PlannedLeaves>>,
    /// The selector's number in EXPLAIN.
    pub selector: Cell<u32>,
    /// Positions among the scan's planned leaves.
    selected: RefCell<Option<LeafSet>>,
    keys: RefCell<Vec<Option<Rc<KeyList>>>>,
    /// The nodes whose pending rescan makes the set stale.
    sources: RefCell<Vec<Ptr<PlanState>>>,
}

impl LeafChannel {
    pub fn open(node: Node, id: ChannelId) -> Rc<Self> {
        super::open(node, id)
    }

    pub fn publish(&self, selected: LeafSet) {
        self.selected.replace(Some(selected));
    }

    pub fn publish_keys(&self, lists: Vec<Option<Rc<KeyList>>>) {
        self.keys.replace(lists);
    }

    pub fn withdraw(&self) {
        self.selected.take();
        self.keys.take();
    }

    /// A join defers the rescan of its build side, and may read its probe side before it. By then `source` already
    /// knows that its parameters have changed.
    pub fn depend_on(&self, source: Ptr<PlanState>) {
        self.sources.borrow_mut().push(source);
    }

    /// Whether the scan still has to read one of its planned leaves.
    pub fn allows(&self, leaf: usize) -> bool {
        self.selected.borrow().as_ref().is_none_or(|selected| selected.contains(leaf)) || self.is_stale()
    }

    /// All build values of one of the selector's keys, if they are known.
    pub fn keys(&self, position: usize) -> Option<Rc<KeyList>> {
        self.keys.borrow().get(position)?.clone().filter(|_| !self.is_stale())
    }

    fn is_stale(&self) -> bool {
        self.sources.borrow().iter().any(|source| !source.chgParam.is_null())
    }
}
