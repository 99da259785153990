//! `BatchProject`: a node that is nothing but its qual and target list.

use super::node::{Input, Node, Operator};
use crate::batch::Batch;

pub struct Project(Input);

impl Project {
    pub fn begin(node: Node) -> Self {
        Self(node.outer())
    }
}

impl Operator for Project {
    fn next(&mut self) -> Option<Batch> {
        self.0.next()
    }

    fn rescan(&mut self) {
        self.0.rescan();
    }

    fn end(&mut self) {
        self.0.end();
    }
}
