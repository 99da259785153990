//! `BatchCteScan`: one reader of a shared CTE. Whichever reader is furthest runs the CTE's plan for one more batch.

use std::cell::RefCell;
use std::rc::Rc;

use super::channel;
use super::node::{Input, Node, Operator};
use super::spec::CteSpec;
use super::spool::{Cursor, Spool};
use crate::batch::Batch;
use crate::postgres::explain::Explain;

struct Cte {
    input: Input,
    spool: Spool,
}

pub struct CteScan {
    name: Vec<u8>,
    cte: Rc<RefCell<Cte>>,
    cursor: Cursor,
}

impl CteScan {
    pub fn begin(node: Node, spec: CteSpec) -> Self {
        let cte = channel::open_with(node, spec.channel, || {
            let input = node.subplan(spec.plan_id);
            RefCell::new(Cte { spool: Spool::new(input.layouts()), input })
        });
        Self { name: spec.name, cte, cursor: Cursor::default() }
    }
}

impl Operator for CteScan {
    fn next(&mut self) -> Option<Batch> {
        let Cte { input, spool } = &mut *self.cte.borrow_mut();
        self.cursor.next(spool).or_else(|| {
            spool.push(&input.next()?);
            self.cursor.next(spool)
        })
    }

    /// Every reader is rescanned before it reads again, so the first to see a changed parameter may drop the rows.
    fn rescan(&mut self) {
        let Cte { input, spool } = &mut *self.cte.borrow_mut();
        if input.changed() {
            spool.clear();
        }
        self.cursor.seek(0);
    }

    /// The executor ends the CTE's plan, with its other subplans.
    fn end(&mut self) {
        self.cte.borrow_mut().spool.clear();
    }

    fn explain(&self, explain: &mut Explain) {
        explain.text("CTE Name", &self.name);
        self.cte.borrow().spool.explain(explain);
    }
}
