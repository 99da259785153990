//! `ShardScan`: runs PostgreSQL's plans for those partitions that pruning leaves.
//!
//! A foreign scan connects as soon as it is initialized, so none is before the first row is asked for. The chosen ones
//! then go below one Append, which is the only node that runs them concurrently.

use std::rc::Rc;

use super::leaves::Leaves;
use crate::batch::Batch;
use crate::executor::channel::{KeyList, LeafChannel};
use crate::executor::node::{Input, Node, Operator};
use crate::executor::spec::ShardSpec;
use crate::postgres::explain::Explain;
use crate::postgres::shards::User;

pub struct ShardScan {
    node: Node,
    spec: ShardSpec,
    leaves: Leaves,
    /// A cursor may be read by another user than the one who opened it.
    user: User,
    /// For each of the plan's keys, where its list comes from, and the list that its parameter points to.
    lists: Vec<(Rc<LeafChannel>, Option<Rc<KeyList>>)>,
    keys_sent: u64,
    /// What has been initialized, each with its members.
    parts: Vec<(Vec<usize>, Input)>,
    /// The parts that this run has still to read, the next one last. Missing until the run has started.
    remaining: Option<Vec<usize>>,
}

impl ShardScan {
    pub fn begin(node: Node, spec: ShardSpec) -> Self {
        let mut scan = Self {
            node,
            leaves: Leaves::new(node, &spec.leaves, None),
            user: User::current(),
            lists: spec.keys.iter().map(|key| (LeafChannel::open(node, key.channel), None)).collect(),
            keys_sent: 0,
            parts: vec![],
            remaining: None,
            spec,
        };
        if node.explain_only() {
            let planned = scan.members_with(|_| true);
            scan.parts_for(planned);
        }
        scan
    }

    fn members_with(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        let members = &self.spec.members;
        (0..members.len()).filter(|member| members[*member].iter().copied().any(&is_wanted)).collect()
    }

    fn start(&mut self) -> Vec<usize> {
        let wanted: Vec<usize> = std::iter::from_fn(|| self.leaves.next(None)).collect();
        let members = self.members_with(|leaf| wanted.binary_search(&leaf).is_ok());
        self.leaves.scanned.extend(members.iter().flat_map(|member| &self.spec.members[*member]).copied());
        let parts = self.parts_for(members);
        for (key, (channel, list)) in self.spec.keys.iter().zip(&mut self.lists) {
            *list = channel.keys(key.position);
            self.keys_sent += list.as_ref().map_or(0, |list| list.len as u64);
            self.node.set_parameter(key.param, list.as_ref().map(|list| list.array));
            parts.iter().for_each(|part| self.parts[*part].1.parameter_changed(key.param));
        }
        parts
    }

    /// If a later run wants other members than the first, they run one by one, so that none is initialized more than
    /// twice.
    fn parts_for(&mut self, members: Vec<usize>) -> Vec<usize> {
        if !members.is_empty() && self.parts.first().is_none_or(|(first, _)| *first == members) {
            return vec![self.part(members)];
        }
        members.into_iter().rev().map(|member| self.part(vec![member])).collect()
    }

    fn part(&mut self, members: Vec<usize>) -> usize {
        self.parts.iter().position(|(known, _)| *known == members).unwrap_or_else(|| {
            let whole = self.node.plan().plan().outer().expect("the node has a plan for its table");
            let input = self.user.acting(|| self.node.add_member(|| whole.with_members(&members)));
            self.parts.push((members, input));
            self.parts.len() - 1
        })
    }
}

impl Operator for ShardScan {
    fn next(&mut self) -> Option<Batch> {
        if self.remaining.is_none() {
            self.remaining = Some(self.start());
        }
        let remaining = self.remaining.as_mut()?;
        loop {
            if let Some(batch) = self.parts[*remaining.last()?].1.next() {
                return Some(batch);
            }
            remaining.pop();
        }
    }

    fn rescan(&mut self) {
        self.leaves.restart(!self.node.plan_state().chgParam.is_null());
        self.parts.iter_mut().for_each(|(_, input)| input.rescan());
        self.remaining = None;
    }

    fn end(&mut self) {
        self.parts.iter_mut().for_each(|(_, input)| input.end());
        self.leaves.add_to_statistics();
    }

    fn explain(&self, explain: &mut Explain) {
        self.leaves.explain(explain);
        let columns: Vec<_> =
            self.spec.keys.iter().map(|key| explain.deparse(self.node.expression(key.column))).collect();
        explain.list("Sends Keys For", columns);
        if explain.analyze() && !self.spec.keys.is_empty() {
            explain.integer("Keys Sent", None, self.keys_sent);
        }
    }
}
