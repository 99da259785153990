//! `BatchCteScan`: one reader of a shared CTE. Whichever reader is furthest runs the CTE's plan for one more batch.
//!
//! Only the leader runs that plan. For a reader below a Gather it does so before the workers start, and hands them the
//! columns that the reader needs.

use std::cell::RefCell;
use std::rc::Rc;

use super::channel;
use super::expression::Scope;
use super::node::{Input, Node, Operator, Shared, Usage};
use super::spec::CteSpec;
use super::spill::{Exchange, Label, Piece, Reader, Workspace};
use super::spool::{Cursor, Spool};
use crate::batch::{Batch, Layout};
use crate::postgres::datum::layout_of;
use crate::postgres::explain::Explain;
use crate::postgres::parallel::process_number;

struct Cte {
    input: Input,
    spool: Spool,
}

impl Cte {
    /// Returns whether there was one more.
    fn compute_batch(&mut self) -> bool {
        self.input.next().map(|batch| self.spool.push(&batch)).is_some()
    }
}

pub struct CteScan {
    node: Node,
    spec: CteSpec,
    /// Missing in a worker of the reader's own statement.
    cte: Option<Rc<RefCell<Cte>>>,
    cursor: Cursor,
    /// The next batch, unless the reader claims them.
    position: usize,
    layouts: Vec<Layout>,
    exchange: Option<Exchange>,
    workspace: Rc<Workspace>,
    /// What a worker has been handed.
    pieces: Option<Vec<Piece>>,
    reader: Reader,
}

impl CteScan {
    pub fn begin(node: Node, spec: CteSpec) -> Self {
        let is_handed = node.plan().scan.plan.parallel_aware && process_number() > 0;
        let open = || {
            let input = node.subplan(spec.plan_id);
            RefCell::new(Cte { spool: Spool::new(input.layouts()), input })
        };
        let cte = (!is_handed).then(|| channel::open_with(node, spec.channel, open));
        let layouts = node.row().into_iter().map(|column| layout_of(column.result_type())).collect();
        let (cursor, position, exchange, pieces, reader) = Default::default();
        Self { node, spec, cte, cursor, position, layouts, exchange, workspace: Workspace::new(), pieces, reader }
    }

    fn hand_over(&mut self) {
        let Some((exchange, cte)) = self.exchange.zip(self.cte.as_ref()) else { return };
        let read = Scope::new(self.node.plan_state()).columns([self.node.qual(), self.node.targets()].concat());
        let is_read = Vec::from_iter((0..self.layouts.len()).map(|column| read.contains(&column)));
        let (mut writer, mut cursor) = (exchange.writer(&self.workspace, exchange.join()), Cursor::default());
        while let Some(batch) = cursor.next(&cte.borrow().spool) {
            writer.write(Label::default(), &batch.only(&is_read), &self.layouts);
        }
        exchange.end_round(writer);
        exchange.leave();
    }
}

impl Operator for CteScan {
    fn next(&mut self) -> Option<Batch> {
        let claimed = self.exchange.filter(|_| self.spec.divided).map(|exchange| exchange.claim(0));
        let position = claimed.unwrap_or(self.position);
        self.position += 1;
        let Some(cte) = &self.cte else {
            let exchange = self.exchange?;
            let handed = || exchange.pieces(&self.workspace, 0).into_iter().flat_map(Piece::unbundle).collect();
            let piece = self.pieces.get_or_insert_with(handed).get(position)?;
            return Some(self.reader.read(piece, &self.layouts));
        };
        let cte = &mut *cte.borrow_mut();
        self.cursor.seek(position);
        self.cursor.next(&cte.spool).or_else(|| cte.compute_batch().then(|| self.cursor.next(&cte.spool))?)
    }

    /// Every reader is rescanned before it reads again, so the first to see a changed parameter may drop the rows.
    fn rescan(&mut self) {
        if let Some(mut cte) = self.cte.as_ref().map(|cte| cte.borrow_mut()).filter(|cte| cte.input.changed()) {
            cte.spool.clear();
        }
        self.position = 0;
    }

    /// The executor ends the CTE's plan, with its other subplans.
    fn end(&mut self) {
        self.cte.iter().for_each(|cte| cte.borrow_mut().spool.clear());
    }

    fn explain(&self, explain: &mut Explain) {
        explain.text("CTE Name", &self.spec.name);
    }

    fn usage(&self) -> Option<Usage> {
        self.cte.as_ref().map(|cte| cte.borrow().spool.usage())
    }

    fn exchange(&mut self) -> Option<&mut Option<Exchange>> {
        Some(&mut self.exchange)
    }

    fn release_exchanged(&mut self) {
        self.pieces = None;
        self.workspace.close_unused_files();
    }

    /// The CTE's plan may have a Gather of its own, which must not run while the reader's is being set up.
    fn shared_size(&mut self, workers: usize) -> usize {
        while self.cte.as_ref().is_some_and(|cte| cte.borrow_mut().compute_batch()) {}
        Exchange::shared_size(workers)
    }

    fn initialize_shared(&mut self, shared: Shared) {
        self.exchange = Exchange::create(shared);
        self.hand_over();
    }

    fn reinitialize_shared(&mut self, _: Shared) {
        self.exchange.inspect(|exchange| exchange.reset());
        self.hand_over();
    }
}
