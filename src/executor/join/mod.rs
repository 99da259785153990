//! `BatchHashJoin`.

mod input;
mod matcher;
mod passes;
mod probe;
mod table;

use std::rc::Rc;

use pgrx::pg_sys::{self, OpExpr, Var};

use self::input::KeyedInput;
use self::matcher::Matcher;
use self::passes::{Divider, Passes};
use self::probe::Probe;
use self::table::BuildTable;
use super::channel::FilterPublisher;
use super::expression::{Filter, Scope, has_parameter};
use super::keys::{Encoder, KeyKind, Side};
use super::node::{Node, Operator, Shared};
use super::selector::Selector;
use super::spec::{HashJoinSpec, JoinKey};
use super::spill::{Exchange, Label, Reader, Workspace};
use crate::batch::{BATCH_ROWS, Batch};
use crate::postgres::explain::Explain;
use crate::postgres::node::{Ptr, nodes};
use crate::postgres::parallel::process_number;

enum Phase {
    Building,
    Probing(Option<Probe>),
    /// Returning build rows, from this one on, now that their marks are final.
    Leftovers(usize),
    Finished,
}

pub struct HashJoin {
    node: Node,
    spec: HashJoinSpec,
    matcher: Matcher,
    table: BuildTable,
    /// The build columns in which a NULL matches nothing.
    strict_columns: Vec<usize>,
    /// Each with the build column that it describes.
    filters: Vec<(usize, FilterPublisher)>,
    /// Whether the build keys may change although the build rows do not.
    keys_have_parameters: bool,
    phase: Phase,
    /// Present if the build side did not fit.
    passes: Option<Passes>,
    workspace: Rc<Workspace>,
    charged: usize,
    exchange: Option<Exchange>,
}

fn equality(node: Node, key: &JoinKey) -> Ptr<OpExpr> {
    node.expression(key.equality).cast().expect("a join key is an operator")
}

impl HashJoin {
    pub fn begin(node: Node, spec: HashJoinSpec) -> Self {
        let (probe, build) = (node.outer(), node.inner());
        let scope = Scope::new(node.plan_state());
        let probe_width = probe.layouts().len();
        let residual = spec.residual.iter().map(|&index| node.expression(index));
        let residual = Filter::compile(residual, scope.with_inner_at(probe_width));
        let output = |column: Ptr| {
            let variable = column.cast::<Var>().expect("a join's row has only variables");
            (if variable.varno == pg_sys::OUTER_VAR { Side::Left } else { Side::Right }, variable.varattno as usize - 1)
        };
        let outputs: Vec<(Side, usize)> = node.row().into_iter().map(output).collect();
        let tested = residual
            .columns()
            .iter()
            .map(|&at| at.checked_sub(probe_width).map_or((Side::Left, at), |at| (Side::Right, at)));
        let read: Vec<(Side, usize)> = tested.chain(outputs.iter().copied()).collect();

        let equalities: Vec<Ptr<OpExpr>> = spec.keys.iter().map(|key| equality(node, key)).collect();
        let kinds: Vec<KeyKind> =
            equalities.iter().map(|equality| KeyKind::of(equality.opno, equality.inputcollid)).collect();
        // SAFETY: an operator's two arguments are expressions.
        let keys = |side: Side| -> Vec<Ptr> {
            equalities.iter().filter_map(|equality| unsafe { nodes(equality.args) }.nth(side as usize)).collect()
        };
        let keyed = |input, side: Side| {
            let read = read.iter().filter(|column| column.0 == side).map(|column| column.1);
            KeyedInput::new(input, &keys(side), scope, Encoder::new(kinds.clone(), side), read)
        };
        let (probe, build) = (keyed(probe, Side::Left), keyed(build, Side::Right));

        let key_columns = || spec.keys.iter().zip(build.key_columns.iter().copied());
        let publisher = |(key, column): (&JoinKey, usize)| {
            Some((column, FilterPublisher::new(node, key.filter?, equality(node, key))))
        };
        let workspace = Workspace::new();
        if let Some(mut selector) = build.input.operator::<Selector>() {
            selector.hold();
        }
        Self {
            node,
            table: BuildTable::new(&build.layouts, workspace.limit),
            strict_columns: key_columns().filter(|(key, _)| !key.nulls_match).map(|(_, column)| column).collect(),
            filters: key_columns().filter_map(publisher).collect(),
            keys_have_parameters: keys(Side::Right).into_iter().any(has_parameter),
            matcher: Matcher { mode: spec.mode, probe, build, residual, probe_width, outputs },
            spec,
            phase: Phase::Building,
            passes: None,
            workspace,
            charged: 0,
            exchange: None,
        }
    }

    /// Reads the whole build side. If it does not fit, the probe side is read and written out as well.
    fn build(&mut self) {
        let mut overflow = None;
        let mut selector = self.matcher.build.input.operator::<Selector>();
        match self.exchange {
            None => {
                while let Some(batch) = self.matcher.build.input.next() {
                    self.insert(&batch, &mut overflow);
                }
            }
            Some(exchange) => {
                let layouts = self.matcher.build.input.layouts();
                if exchange.join() == 0 {
                    let mut writer = exchange.writer(&self.workspace, 0);
                    while let Some(batch) = self.matcher.build.input.next() {
                        writer.write(Label::default(), &batch, &layouts);
                        self.insert(&batch, &mut overflow);
                    }
                    exchange.end_round(writer);
                }
                exchange.leave();
                let mut reader = Reader::default();
                for process in exchange.processes().filter(|&process| process != process_number()) {
                    for piece in exchange.pieces_of(&self.workspace, process, 0) {
                        let batch = reader.read(&piece, &layouts);
                        selector.iter_mut().for_each(|selector| selector.route(&batch));
                        self.insert(&batch, &mut overflow);
                    }
                }
                self.workspace.close_unused_files();
            }
        }
        selector.iter_mut().for_each(|selector| selector.finish());
        self.filters.iter_mut().for_each(|(_, filter)| filter.publish());
        if let Some(build) = overflow.map(Divider::finish) {
            let input = &mut self.matcher.probe;
            let mut probe = Divider::new(&self.workspace, input, 0);
            while let Some(mut batch) = input.next() {
                let codes = input.encode(&mut batch);
                probe.push(&batch, &codes.codes);
            }
            self.passes = Some(Passes::new(&self.workspace, build, probe.finish()));
            self.phase = self.next_block();
        } else {
            self.table.link(&self.strict_columns);
            self.phase = self.start_probing();
        }
    }

    fn insert(&mut self, batch: &Batch, overflow: &mut Option<Divider>) {
        let input = &mut self.matcher.build;
        let mut batch = input.with_keys(batch);
        let codes = input.encode(&mut batch).codes;
        self.filters.iter_mut().for_each(|(column, filter)| filter.add(&batch.columns[*column]));
        if let Some(divider) = overflow {
            return divider.push(&batch, &codes);
        }
        self.table.append(&batch, &codes);
        self.workspace.charge(&mut self.charged, self.table.memory());
        if self.workspace.is_full() {
            let divider = overflow.insert(Divider::new(&self.workspace, input, 0));
            for (first, codes) in (0..).step_by(BATCH_ROWS).zip(self.table.codes.chunks(BATCH_ROWS)) {
                divider.push(&self.table.store.take(&(first..).take(codes.len()).collect::<Vec<_>>()), codes);
            }
            self.table.clear();
        }
    }

    fn start_probing(&mut self) -> Phase {
        let rows = self.table.store.rows();
        if self.spec.mode.marks_build_rows() {
            self.table.matched.clear();
            crate::batch::resize(&mut self.table.matched, rows, false);
        }
        if rows == 0 && !self.spec.mode.keeps_unmatched_probe_rows() { Phase::Finished } else { Phase::Probing(None) }
    }

    /// Loads more of the build rows that were written out, if there are any.
    fn next_block(&mut self) -> Phase {
        let Some(passes) = &mut self.passes else { return Phase::Finished };
        self.table.clear();
        let is_loaded = passes.load(&mut self.matcher, &mut self.table);
        self.workspace.charge(&mut self.charged, self.table.memory());
        if !is_loaded {
            return Phase::Finished;
        }
        self.table.link(&self.strict_columns);
        self.start_probing()
    }

    fn next_probe(&mut self) -> Option<Probe> {
        let input = &mut self.matcher.probe;
        let mut batch = match &mut self.passes {
            Some(passes) => passes.next_probe(input)?,
            None => input.next()?,
        };
        let codes = input.encode(&mut batch);
        let mut matched = Vec::new();
        if self.spec.mode.marks_probe_rows() {
            matched.resize(batch.rows, false);
            self.passes.iter().for_each(|passes| passes.restore_marks(&mut matched));
        }
        Some(Probe::new(batch, &codes, &mut self.table, matched))
    }

    fn forget(&mut self) {
        (self.phase, self.passes) = (Phase::Building, None);
        self.table.clear();
        self.workspace.charge(&mut self.charged, 0);
        self.workspace.close_unused_files();
    }
}

impl Operator for HashJoin {
    fn next(&mut self) -> Option<Batch> {
        loop {
            pgrx::check_for_interrupts!();
            let batch = match &mut self.phase {
                Phase::Building => {
                    self.build();
                    continue;
                }
                Phase::Probing(Some(probe)) if !probe.is_finished() => {
                    let is_last = self.passes.as_ref().is_none_or(Passes::is_last_block);
                    let batch = self.matcher.advance(probe, &mut self.table, is_last);
                    if let Some(passes) = self.passes.as_mut().filter(|_| probe.is_finished()) {
                        passes.save_marks(&probe.matched);
                    }
                    batch
                }
                Phase::Probing(_) => {
                    self.phase = self.next_probe().map_or(Phase::Leftovers(0), |probe| Phase::Probing(Some(probe)));
                    continue;
                }
                Phase::Leftovers(first) if *first < self.table.matched.len() => {
                    let rows = *first..self.table.matched.len().min(*first + BATCH_ROWS);
                    *first = rows.end;
                    self.matcher.leftovers(&self.table, rows)
                }
                Phase::Leftovers(_) => {
                    self.phase = self.next_block();
                    continue;
                }
                Phase::Finished => return None,
            };
            if batch.rows > 0 {
                return Some(batch);
            }
        }
    }

    fn rescan(&mut self) {
        let keys_changed = self.keys_have_parameters && !self.node.plan_state().chgParam.is_null();
        let is_whole = !matches!(self.phase, Phase::Building) && self.passes.is_none() && !self.spec.shared_build;
        if is_whole && !keys_changed && !self.matcher.build.input.changed() {
            self.phase = self.start_probing();
        } else {
            self.forget();
            self.filters.iter_mut().for_each(|(_, filter)| filter.reset());
            self.matcher.build.input.rescan();
        }
        self.matcher.probe.input.rescan();
    }

    fn end(&mut self) {
        self.forget();
        self.matcher.probe.input.end();
        self.matcher.build.input.end();
    }

    fn explain(&self, explain: &mut Explain) {
        explain.text("Join Type", self.spec.mode.name());
        for (label, nulls_match) in [("Hash Cond", false), ("Hash Cond With Equal Nulls", true)] {
            let keys = self.spec.keys.iter().filter(|key| key.nulls_match == nulls_match);
            explain.condition(label, keys.map(|key| self.node.expression(key.equality)));
        }
        explain.condition("Join Filter", self.spec.residual.iter().map(|&index| self.node.expression(index)));
        self.workspace.explain(explain);
    }

    fn shared_size(&mut self, workers: usize) -> usize {
        Exchange::shared_size(workers)
    }

    fn initialize_shared(&mut self, shared: Shared) {
        self.exchange = Exchange::create(self.node, shared);
    }

    fn reinitialize_shared(&mut self, _: Shared) {
        self.exchange.inspect(|exchange| exchange.reset());
    }

    fn attach_shared(&mut self, shared: Shared) {
        self.exchange = Some(Exchange::attach(self.node, shared));
    }

    fn shutdown(&mut self) {
        self.exchange = None;
    }
}
