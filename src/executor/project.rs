//! `BatchProject`: a node that is nothing but its qual, its target list, and run-time filters that no scan can take.

use std::rc::Rc;

use super::channel::FilterChannel;
use super::node::{Input, Node, Operator};
use super::spec::FilterUse;
use crate::batch::Batch;
use crate::postgres::explain::Explain;

pub struct Project {
    node: Node,
    input: Input,
    /// Each with the column that it tests.
    filters: Vec<(Rc<FilterChannel>, usize)>,
}

impl Project {
    pub fn begin(node: Node, filters: &[FilterUse]) -> Self {
        let filters = filters.iter().map(|filter| (FilterChannel::open(node, filter.channel), filter.column)).collect();
        Self { node, input: node.outer(), filters }
    }
}

impl Operator for Project {
    fn next(&mut self) -> Option<Batch> {
        let sift = |batch: Batch, (channel, column): &(Rc<FilterChannel>, usize)| {
            channel.select(&batch.columns[*column]).map(|rows| batch.take(&rows)).unwrap_or(batch)
        };
        let batches = std::iter::from_fn(|| self.input.next());
        batches.map(|batch| self.filters.iter().fold(batch, sift)).find(|batch| batch.rows > 0)
    }

    fn rescan(&mut self) {
        self.input.rescan();
    }

    fn end(&mut self) {
        self.input.end();
    }

    fn explain(&self, explain: &mut Explain) {
        explain.each(c"Runtime Filters", c"Runtime Filter", &self.filters, |explain, (_, column)| {
            let column = explain.deparse(self.node.row()[*column]);
            explain.text(if explain.is_text() { "Runtime Filter" } else { "Column" }, column);
        });
    }
}
