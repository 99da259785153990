//! `BatchAggregate`.

mod groups;
pub mod native;
mod program;
mod sets;
mod tables;

use std::iter::once;
use std::rc::Rc;

use pgrx::pg_sys::{self, Aggref, GroupingFunc, Var};

use self::native::Native;
use self::program::{Feed, Program, distinct_clause};
use self::sets::Set;
use self::tables::{Table, Tables};
use super::expression::has_parameter;
use super::keys::KeyKind;
use super::node::{Input, Node, Operator, Usage};
use super::spec::AggregateSpec;
use super::spill::{Exchange, Workspace, Writer};
use crate::batch::{Arena, Batch, Layout, Vector};
use crate::postgres::aggregate::Definition;
use crate::postgres::explain::Explain;
use crate::postgres::list;
use crate::postgres::node::Ptr;

/// Whether `BatchAggregate` can compute a call, and whether it can when it is `parallel_aware`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AggregateSupport {
    Unsupported,
    Serial,
    Parallel,
}

/// `call.aggtranstype` is resolved. Whether its functions are parallel safe is the caller's concern.
pub fn aggregate(call: Ptr<Aggref>) -> AggregateSupport {
    let native = Native::of_call(call);
    // PostgreSQL sorts distinct values, and users of `string_agg` and its kin rely on that.
    let takes_distinct = |hashable| hashable && native.is_some_and(|native| !native.needs_squares());
    let is_ordered = call.aggkind as u8 != b'n' || !call.aggorder.is_null();
    if is_ordered || distinct_clause(call).is_some_and(|clause| !takes_distinct(clause.hashable)) {
        AggregateSupport::Unsupported
    } else if native.is_some() || Definition::of(call).is_combinable() {
        AggregateSupport::Parallel
    } else {
        AggregateSupport::Serial
    }
}

/// A column of the node's row.
enum Output {
    Input(usize),
    Call(usize),
    /// Of these keys.
    Grouping(Vec<usize>),
}

pub struct Aggregate {
    node: Node,
    spec: AggregateSpec,
    input: Input,
    /// For each input column, whether an aggregate without DISTINCT reads it.
    is_argument: Vec<bool>,
    outputs: Vec<Output>,
    program: Program,
    sets: Vec<Set>,
    /// A table for each set.
    groups: Tables,
    /// For each DISTINCT argument and each set, a table whose keys are that argument and the set's.
    distinct: Tables,
    workspace: Rc<Workspace>,
    exchange: Option<Exchange>,
    has_read_input: bool,
    calls_have_parameters: bool,
    /// Whether the last rescan asked for the same groups again, so that the next may too.
    is_repeated: bool,
    arena: Arena,
}

impl Aggregate {
    pub fn begin(node: Node, spec: AggregateSpec) -> Self {
        let input = node.outer();
        let input_layouts = input.layouts();
        let mut program = Program::new(node);
        let outputs: Vec<Output> = node.row().into_iter().map(|column| Output::of(column, &mut program)).collect();
        let wanted: Vec<usize> = outputs
            .iter()
            .filter_map(|output| if let Output::Input(column) = output { Some(*column) } else { None })
            .collect();
        // Merging states would show PostgreSQL's own aggregates their rows in another order.
        let may_merge = program.is_native() || node.plan().scan.plan.parallel_aware;
        let sets = sets::arrange(&spec, &wanted, may_merge);

        let workspace = Workspace::new();
        let kinds: Vec<KeyKind> =
            spec.keys.iter().map(|key| KeyKind::of(key.equality.into(), key.collation.into())).collect();
        let table = |set: &Set, first: Option<(KeyKind, Layout)>, accumulators| {
            let (kind, layout) = first.unzip();
            let kinds = kind.into_iter().chain(set.keys.iter().map(|&key| kinds[key])).collect();
            let layouts = layout.into_iter().chain(set.columns.iter().map(|&column| input_layouts[column])).collect();
            Table::new(kinds, layouts, accumulators, &workspace)
        };
        let mut groups: Vec<Table> = sets.iter().map(|set| table(set, None, program.accumulators())).collect();
        for (child, set) in sets.iter().enumerate() {
            if let Some(parent) = set.parent {
                let kept = set.columns.iter().filter_map(|&column| sets[parent].position_of(column)).collect();
                groups[parent].children.push((child, kept));
            }
        }
        // SAFETY: a node has a plan.
        let input_rows = unsafe { (*input.state().plan).plan_rows };
        groups[0].sparse_rows = (spec.groups > input_rows / 2.0).then_some(input_rows as usize);
        let arguments = program.distinct.iter().map(|argument| (argument.kind, argument.layout));
        let distinct =
            arguments.flat_map(|first| sets.iter().map(move |set| table(set, Some(first), Vec::new()))).collect();
        let mut feed_layouts = vec![input_layouts.clone(), program.state_layouts().to_vec()];
        feed_layouts.extend(program.distinct.iter().map(|argument| vec![argument.layout]));
        Self {
            node,
            spec,
            input,
            is_argument: (0..input_layouts.len()).map(|column| program.reads(column)).collect(),
            outputs,
            program,
            sets,
            groups: Tables::new(groups, &workspace, feed_layouts, may_merge),
            distinct: Tables::new(distinct, &workspace, vec![Vec::new(); 2], true),
            workspace,
            exchange: None,
            has_read_input: false,
            calls_have_parameters: node.row().into_iter().any(has_parameter),
            is_repeated: false,
            arena: Arena::default(),
        }
    }

    /// Fills the tables, in one round of the exchange or, with DISTINCT, in two.
    fn fill(&mut self) {
        let last_round = usize::from(!self.distinct.tables.is_empty());
        let (exchange, workspace) = (self.exchange, Rc::clone(&self.workspace));
        let writer =
            |round| exchange.map_or_else(|| Writer::new(&workspace), |exchange| exchange.writer(&workspace, round));
        let end_round = |tables: &mut Tables, mut writer: Writer| {
            tables.seal(&mut writer);
            match exchange {
                Some(exchange) => exchange.end_round(writer),
                None => tables.adopt(writer),
            }
        };
        let first_round = exchange.map_or(0, Exchange::join);
        if first_round <= last_round {
            let mut group_writer = writer(last_round);
            let mut distinct_writer = writer(0);
            while first_round == 0
                && let Some(batch) = self.input.next()
            {
                self.take_distinct_arguments(&batch, &mut distinct_writer);
                self.take_rows(&batch, &mut group_writer);
            }
            self.groups.end_rows(&mut self.program, &mut group_writer);
            if last_round > 0 {
                if first_round == 0 {
                    end_round(&mut self.distinct, distinct_writer);
                }
                exchange.inspect(|&exchange| self.distinct.adopt_shared(exchange, 0));
                self.take_distinct_values(&mut group_writer);
            }
            end_round(&mut self.groups, group_writer);
        }
        if let Some(exchange) = exchange {
            exchange.leave();
            self.groups.adopt_shared(exchange, last_round);
        }
    }

    fn take_rows(&mut self, batch: &Batch, writer: &mut Writer) {
        for (index, set) in self.sets.iter().enumerate().filter(|(_, set)| set.parent.is_none()) {
            let own = set.columns.iter().map(|&column| batch.columns[column].clone());
            let columns = batch.only(&self.is_argument).columns.into_iter().chain(own).collect();
            self.groups.consume(index, Feed::Rows, Batch { rows: batch.rows, columns }, &mut self.program, writer);
        }
    }

    fn take_distinct_arguments(&mut self, batch: &Batch, writer: &mut Writer) {
        for position in 0..self.program.distinct.len() {
            let (rows, arguments) = self.program.distinct[position].source.evaluate(batch);
            let passed = rows.map_or_else(|| batch.clone(), |rows| batch.take(&rows));
            for (index, set) in self.sets.iter().enumerate().filter(|_| passed.rows > 0) {
                let own = set.columns.iter().map(|&column| &passed.columns[column]);
                let values = Batch { rows: passed.rows, columns: once(&arguments[0]).chain(own).cloned().collect() };
                self.distinct.consume(
                    position * self.sets.len() + index,
                    Feed::States,
                    values,
                    &mut self.program,
                    writer,
                );
            }
        }
    }

    fn take_distinct_values(&mut self, writer: &mut Writer) {
        while let Some((table, values)) = self.distinct.next_groups(&mut self.program) {
            let batch = Batch { rows: values.len(), columns: self.distinct.tables[table].groups.columns(&values) };
            let (feed, set) = (Feed::Distinct(table / self.sets.len()), table % self.sets.len());
            self.groups.consume(set, feed, batch, &mut self.program, writer);
        }
        self.distinct.reset();
    }

    fn forget(&mut self) {
        self.groups.reset();
        self.workspace.close_unused_files();
    }
}

/// A variable that is fit only for EXPLAIN, since it has no type.
fn input_column(column: usize) -> Ptr<Var> {
    let mut variable = Ptr::<Var>::make();
    (variable.varno, variable.varattno) = (pg_sys::OUTER_VAR, column as i16 + 1);
    variable
}

impl Output {
    fn of(column: Ptr, program: &mut Program) -> Self {
        if let Some(call) = column.cast::<Aggref>() {
            Self::Call(program.add_call(call))
        } else if let Some(grouping) = column.cast::<GroupingFunc>() {
            // SAFETY: a list of integers.
            Self::Grouping(unsafe { list::integers(grouping.refs) }.map(|key| key as usize - 1).collect())
        } else {
            Self::Input(column.cast::<Var>().expect("an aggregate's row has no other expression").varattno as usize - 1)
        }
    }
}

impl Operator for Aggregate {
    fn next(&mut self) -> Option<Batch> {
        if !std::mem::replace(&mut self.has_read_input, true) {
            self.fill();
            if self.is_repeated {
                self.groups.keep();
            }
        }
        self.arena.reset();
        let (index, groups) = self.groups.next_groups(&mut self.program)?;
        let (set, table, rows) = (&self.sets[index], &mut self.groups.tables[index], groups.len());
        let own = table.groups.columns(&groups);
        let results = self.program.results(&groups, &mut table.accumulators, &mut self.arena);
        let column = |output: &Output| match output {
            Output::Input(column) => {
                set.position_of(*column).map_or_else(|| Vector::all_null(rows), |at| own[at].clone())
            }
            Output::Call(position) => results[*position].clone(),
            Output::Grouping(keys) => Vector::datums(vec![set.grouping(keys); rows], None),
        };
        Some(Batch { rows, columns: self.outputs.iter().map(column).collect() })
    }

    fn rescan(&mut self) {
        let calls_changed = self.calls_have_parameters && !self.node.plan_state().chgParam.is_null();
        let is_same = !calls_changed && !self.input.changed();
        if is_same && self.groups.rewind() {
            return;
        }
        // A final function of PostgreSQL's may destroy the state that it reads.
        self.is_repeated = is_same && self.program.is_native();
        self.forget();
        self.has_read_input = false;
        self.input.rescan();
    }

    fn end(&mut self) {
        self.forget();
        self.input.end();
    }

    fn explain(&self, explain: &mut Explain) {
        let key = |&key: &usize| explain.deparse(input_column(self.spec.keys[key].column));
        match &self.spec.grouping_sets {
            None => {
                let keys: Vec<_> = self.sets[0].keys.iter().map(key).collect();
                explain.list("Group Key", keys);
            }
            Some(sets) => {
                let set = |keys: &Vec<usize>| {
                    [&b"("[..], &keys.iter().map(key).collect::<Vec<_>>().join(&b", "[..]), b")"].concat()
                };
                let sets: Vec<_> = sets.iter().map(set).collect();
                explain.list("Grouping Sets", sets);
            }
        }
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
