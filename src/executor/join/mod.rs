//! `BatchHashJoin`.

mod build;
mod input;
mod matcher;
mod passes;
mod probe;
mod shared;
mod table;

use std::rc::Rc;

use pgrx::pg_sys::{self, OpExpr, Var};

use self::input::KeyedInput;
use self::matcher::Matcher;
use self::passes::Passes;
use self::probe::Probe;
use self::table::BuildTable;
use super::channel::FilterPublisher;
use super::expression::{Filter, Scope, has_parameter};
use super::keys::{Encoder, KeyKind, Side};
use super::node::{Node, Operator, Usage};
use super::selector::Selector;
use super::spec::{HashJoinSpec, JoinKey};
use super::spill::{Exchange, Workspace};
use crate::batch::host::check_interrupts;
use crate::batch::{BATCH_ROWS, Batch, Layout};
use crate::postgres::explain::Explain;
use crate::postgres::node::{Ptr, nodes};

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
    /// The rows that the table has returned, until its strings are encoded.
    returned: Option<usize>,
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
        let kinds: Vec<KeyKind> = equalities.iter().map(|&equality| KeyKind::of_condition(equality)).collect();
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
            returned: Some(0),
        }
    }

    fn start_probing(&mut self) -> Phase {
        let rows = self.table.rows();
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
        self.encode_strings();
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

    /// Gives the strings that it returns dictionaries, if each is likely to come out several times. A node above can
    /// only use them if they come before its first rows, so the planner's estimate counts too.
    fn encode_strings(&mut self) {
        /// Fewer rows are not worth the start-up.
        const LEAST_ROWS: usize = 2 * BATCH_ROWS;
        const LEAST_REPEATS: usize = 3;
        let (expected, needed) = (self.node.plan().scan.plan.plan_rows as usize, LEAST_REPEATS * self.table.rows());
        let is_due = |returned: &mut usize| expected.max(*returned) >= needed.max(LEAST_ROWS);
        if self.passes.is_some() || self.returned.take_if(is_due).is_none() {
            return;
        }
        for &(side, column) in &self.matcher.outputs {
            if side == Side::Right && self.matcher.build.layouts[column] == Layout::Varlena {
                let room = self.workspace.limit.saturating_sub(self.charged).min(self.workspace.limit / 8);
                let bytes = self.charged + self.table.encode(column, room);
                self.workspace.charge(&mut self.charged, bytes);
            }
        }
    }

    fn forget(&mut self) {
        (self.phase, self.passes, self.returned) = (Phase::Building, None, Some(0));
        self.table.clear();
        self.workspace.charge(&mut self.charged, 0);
        self.workspace.close_unused_files();
    }
}

impl Operator for HashJoin {
    fn next(&mut self) -> Option<Batch> {
        loop {
            check_interrupts();
            let batch = match &mut self.phase {
                Phase::Building if self.spec.probes_first && !self.matcher.probe.input.has_more() => return None,
                Phase::Building => {
                    self.phase = self.build();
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
                    self.phase = match self.next_probe() {
                        Some(probe) => Phase::Probing(Some(probe)),
                        None if self.has_final_marks() => Phase::Leftovers(0),
                        None => Phase::Finished,
                    };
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
                self.returned = self.returned.map(|returned| returned + batch.rows);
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
    }

    fn usage(&self) -> Option<Usage> {
        Some(self.workspace.usage())
    }

    fn exchange(&mut self) -> Option<&mut Option<Exchange>> {
        Some(&mut self.exchange)
    }

    fn release_exchanged(&mut self) {
        self.forget();
    }
}
