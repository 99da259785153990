//! Which states the aggregate calls of a node need, and how rows get into them. Calls share equal states.

use std::cmp::Ordering;
use std::rc::Rc;

use pgrx::pg_sys::{self, Aggref, CoercionForm, Oid, SortGroupClause};

use super::native::{Finish, Native, Number, Order, arguments};
use crate::batch::aggregate::{
    Accumulator, Count, Extreme, FloatSum, LaneExtreme, Moments, NumericExtreme, Sum, TextExtreme,
};
use crate::batch::datum::payload;
use crate::batch::kernels::{Padding, Precision, ordered_bits};
use crate::batch::{Arena, Batch, Layout, Scale, Values, Vector};
use crate::executor::expression::{Expression, Filter, Scope};
use crate::executor::keys::KeyKind;
use crate::executor::node::Node;
use crate::postgres::aggregate::{Definition, Transition, TransitionStates};
use crate::postgres::collation::Collation;
use crate::postgres::datum::layout_of;
use crate::postgres::fmgr::Function;
use crate::postgres::node::{Ptr, list_of, nodes};

pub type Accumulators = Vec<Box<dyn Accumulator>>;

/// What the first columns of a batch hold. The group's own columns follow them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feed {
    /// The node's input.
    Rows,
    /// The partial states of all accumulators.
    States,
    /// A value that is new to its group, for the calls with this [`Program::distinct`] argument.
    Distinct(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Count,
    Sum,
    IntegerSum,
    FloatSum(Precision),
    Moments(Precision),
    Extreme(Extreme, Order, Oid),
    /// A position in `transitions`.
    Transition(usize),
}

/// One accumulator of every group table.
struct State {
    kind: Kind,
    /// A position in `distinct` if it is fed distinct values, otherwise in `sources`.
    source: usize,
    is_distinct: bool,
    /// Positions in the source's arguments.
    arguments: Vec<usize>,
    make: Box<dyn Fn() -> Box<dyn Accumulator>>,
}

/// The arguments of the calls that have one FILTER, or none.
pub struct Source {
    condition: Option<Ptr>,
    filter: Filter,
    arguments: Vec<(Ptr, Expression)>,
}

impl Source {
    fn new(condition: Option<Ptr>, scope: Scope) -> Self {
        Self { condition, filter: Filter::compile(condition, scope), arguments: Vec::new() }
    }

    fn has_condition(&self, other: Option<Ptr>) -> bool {
        self.condition.zip(other).map_or(self.condition.is_none() && other.is_none(), |(own, other)| own.equals(other))
    }

    fn add_argument(&mut self, argument: Ptr, scope: Scope) -> usize {
        self.arguments.iter().position(|(known, _)| known.equals(argument)).unwrap_or_else(|| {
            self.arguments.push((argument, Expression::compile(argument, scope)));
            self.arguments.len() - 1
        })
    }

    /// The rows that pass the filter, if there is one, and the arguments for those alone.
    pub fn evaluate(&mut self, batch: &Batch) -> (Option<Vec<u32>>, Vec<Vector>) {
        let rows = (!self.filter.is_empty()).then(|| self.filter.select(batch));
        let arguments = self.arguments.iter_mut().map(|(_, argument)| match &rows {
            Some(rows) if rows.is_empty() => Vector::default(),
            Some(rows) => argument.evaluate_rows(batch, rows),
            None => argument.evaluate(batch),
        });
        let arguments = arguments.collect();
        (rows, arguments)
    }

    fn columns(&self) -> impl Iterator<Item = &usize> {
        self.filter.columns().iter().chain(self.arguments.iter().flat_map(|(_, argument)| argument.columns()))
    }
}

/// The one argument of some calls with DISTINCT.
pub struct DistinctSource {
    pub source: Source,
    pub kind: KeyKind,
    pub layout: Layout,
}

struct Call {
    states: Vec<usize>,
    finish: Finish,
}

pub struct Program {
    node: Node,
    sources: Vec<Source>,
    pub distinct: Vec<DistinctSource>,
    transitions: Vec<Rc<Transition>>,
    states: Vec<State>,
    /// How many columns each accumulator's partial state has.
    widths: Vec<usize>,
    state_layouts: Vec<Layout>,
    calls: Vec<Call>,
}

/// The comparison of a call with DISTINCT.
pub fn distinct_clause(call: Ptr<Aggref>) -> Option<Ptr<SortGroupClause>> {
    // SAFETY: a list of such clauses.
    unsafe { nodes(call.aggdistinct) }.next()
}

impl Program {
    pub fn new(node: Node) -> Self {
        let (sources, distinct, transitions, states, widths, state_layouts, calls) = Default::default();
        Self { node, sources, distinct, transitions, states, widths, state_layouts, calls }
    }

    /// Returns the position of the call's result in what [`Self::results`] gives.
    pub fn add_call(&mut self, call: Ptr<Aggref>) -> usize {
        let definition = Definition::of(call);
        definition.check_permissions(self.node.plan().scan.plan.parallel_aware);
        let arguments = arguments(call);
        let native = Native::of_call(call);
        let kind = match native {
            Some(Native::Count) => Kind::Count,
            Some(Native::Sum(Number::Float(precision))) => Kind::FloatSum(precision),
            Some(Native::Sum(number) | Native::Mean(number) | Native::Variance(number, _)) => match number {
                Number::Float(precision) => Kind::Moments(precision),
                Number::Numeric => Kind::Sum,
                Number::Int2 | Number::Int4 | Number::Int8 => Kind::IntegerSum,
            },
            Some(Native::Extreme(extreme, order)) => Kind::Extreme(extreme, order, call.inputcollid),
            None => {
                self.transitions.push(Rc::new(Transition::new(&definition, self.node.estate())));
                Kind::Transition(self.transitions.len() - 1)
            }
        };
        let mut states = vec![self.add_state(kind, call, &arguments)];
        if native.is_some_and(Native::needs_squares) {
            states.push(self.add_state(Kind::Sum, call, &[square(arguments[0])]));
        }
        self.calls.push(Call { states, finish: native.map_or(Finish::FirstColumn, Finish::of) });
        self.calls.len() - 1
    }

    fn add_state(&mut self, kind: Kind, call: Ptr<Aggref>, arguments: &[Ptr]) -> usize {
        let scope = Scope::new(self.node.plan_state());
        // SAFETY: null or an expression.
        let condition = unsafe { Ptr::new(call.aggfilter.cast()) };
        let clause = distinct_clause(call);
        let (position, source) = if let Some(clause) = clause {
            let matches = |known: &Source| known.has_condition(condition) && known.arguments[0].0.equals(arguments[0]);
            let position = self.distinct.iter().position(|known| matches(&known.source)).unwrap_or_else(|| {
                let kind = KeyKind::of(clause.eqop, arguments[0].result_collation());
                let layout = layout_of(arguments[0].result_type());
                self.distinct.push(DistinctSource { source: Source::new(condition, scope), kind, layout });
                self.distinct.len() - 1
            });
            (position, &mut self.distinct[position].source)
        } else {
            let position = self.sources.iter().position(|known| known.has_condition(condition)).unwrap_or_else(|| {
                self.sources.push(Source::new(condition, scope));
                self.sources.len() - 1
            });
            (position, &mut self.sources[position])
        };
        let arguments: Vec<usize> = arguments.iter().map(|&argument| source.add_argument(argument, scope)).collect();
        let wanted = (kind, position, clause.is_some(), &arguments);
        let known = self
            .states
            .iter()
            .position(|state| (state.kind, state.source, state.is_distinct, &state.arguments) == wanted);
        known.unwrap_or_else(|| {
            let make = self.maker(kind);
            let layouts = make().state_layouts();
            self.widths.push(layouts.len());
            self.state_layouts.extend(layouts);
            self.states.push(State { kind, source: position, is_distinct: clause.is_some(), arguments, make });
            self.states.len() - 1
        })
    }

    fn maker(&self, kind: Kind) -> Box<dyn Fn() -> Box<dyn Accumulator>> {
        fn boxed<A: Accumulator + 'static>(make: impl Fn() -> A + 'static) -> Box<dyn Fn() -> Box<dyn Accumulator>> {
            Box::new(move || Box::new(make()))
        }
        // SAFETY: raises an error, and nothing else.
        let overflow = || unsafe { pg_sys::float_overflow_error() };
        let comparison = |function: u32, collation| {
            let function = Function::new(function, 2, collation);
            move |left, right| -> Ordering { (function.call(&[left, right]) as i32).cmp(&0) }
        };
        match kind {
            Kind::Count => boxed(Count::default),
            Kind::Sum | Kind::IntegerSum => {
                let add = Function::new(pg_sys::F_NUMERIC_ADD, 2, Oid::INVALID);
                boxed(move || Sum::new(Rc::new(move |left, right, arena| add.call_into(&[left, right], arena))))
            }
            Kind::FloatSum(precision) => boxed(move || FloatSum::new(precision, overflow)),
            Kind::Moments(_) => boxed(move || Moments::new(overflow)),
            Kind::Extreme(extreme, Order::Integer, _) => boxed(move || LaneExtreme::new(extreme, |lane| lane)),
            Kind::Extreme(extreme, Order::Float(precision), _) => {
                boxed(move || LaneExtreme::new(extreme, move |lane| ordered_bits(precision.read(lane))))
            }
            Kind::Extreme(extreme, Order::Numeric, collation) => {
                let compare = comparison(pg_sys::F_NUMERIC_CMP, collation);
                boxed(move || NumericExtreme::new(extreme, compare))
            }
            Kind::Extreme(extreme, Order::Text(padding), collation) => {
                let function = if padding == Padding::Ignored { pg_sys::F_BPCHARCMP } else { pg_sys::F_BTTEXTCMP };
                let (collate, by_bytes) = (comparison(function, collation), Collation::of(collation).ordered_by_bytes);
                let compare = move |left, right| match payload(left).zip(payload(right)) {
                    Some((left, right)) if by_bytes => padding.strip(left).cmp(padding.strip(right)),
                    _ => collate(left, right),
                };
                boxed(move || TextExtreme::new(extreme, compare))
            }
            Kind::Transition(position) => {
                let transition = Rc::clone(&self.transitions[position]);
                boxed(move || TransitionStates::new(Rc::clone(&transition)))
            }
        }
    }

    pub fn accumulators(&self) -> Accumulators {
        self.states.iter().map(|state| (state.make)()).collect()
    }

    /// Whether no call runs through its own transition function.
    pub fn is_native(&self) -> bool {
        self.transitions.is_empty()
    }

    pub fn state_layouts(&self) -> &[Layout] {
        &self.state_layouts
    }

    /// Whether [`Feed::Rows`] needs this input column.
    pub fn reads(&self, column: usize) -> bool {
        self.sources.iter().flat_map(Source::columns).any(|&read| read == column)
    }

    /// Takes each row of `batch` into the states of its group.
    pub fn feed(&mut self, feed: Feed, batch: &Batch, groups: &[u32], accumulators: &mut Accumulators) {
        let mut update = |wanted: (bool, usize), groups: &[u32], values: &[Vector]| {
            for (state, accumulator) in self.states.iter().zip(accumulators.iter_mut()) {
                if (state.is_distinct, state.source) == wanted && !groups.is_empty() {
                    let arguments = state.arguments.iter().map(|&argument| state.kind.convert(&values[argument]));
                    accumulator.update(groups, &arguments.collect::<Vec<_>>());
                }
            }
        };
        match feed {
            Feed::Rows => {
                for (position, source) in self.sources.iter_mut().enumerate() {
                    let (rows, values) = source.evaluate(batch);
                    let passed: Option<Vec<u32>> =
                        rows.map(|rows| rows.iter().map(|&row| groups[row as usize]).collect());
                    update((false, position), passed.as_deref().unwrap_or(groups), &values);
                }
            }
            Feed::Distinct(position) => update((true, position), groups, &batch.columns),
            Feed::States => {
                let mut columns = &batch.columns[..];
                for (accumulator, &width) in accumulators.iter_mut().zip(&self.widths) {
                    accumulator.merge(groups, columns.split_off(..width).expect("a column for each part of a state"));
                }
            }
        }
    }

    /// The result of each call for these groups.
    pub fn results(&self, groups: &[u32], accumulators: &mut Accumulators, arena: &mut Arena) -> Vec<Vector> {
        let states: Vec<_> = accumulators.iter_mut().map(|accumulator| accumulator.results(groups, arena)).collect();
        let result = |call: &Call| {
            let columns: Vec<&Vector> = call.states.iter().flat_map(|&state| &states[state]).collect();
            call.finish.apply(&columns, arena)
        };
        self.calls.iter().map(result).collect()
    }
}

impl Kind {
    /// An argument as the accumulator takes it.
    fn convert(self, argument: &Vector) -> Vector {
        let values = match (self, &argument.values) {
            (Self::IntegerSum, Values::Datums(lanes)) => Values::Decimals(lanes.clone(), Scale::uniform(0)),
            (Self::Moments(Precision::Single), Values::Datums(lanes)) => Values::Datums(
                lanes.iter().map(|&lane| Precision::Double.write(Precision::Single.read(lane))).collect(),
            ),
            (_, values) => values.clone(),
        };
        Vector { values, nulls: argument.nulls.clone() }
    }
}

/// The exact square of an integer or NUMERIC expression.
fn square(number: Ptr) -> Ptr {
    let call = |function: u32, arguments: &[Ptr]| {
        let mut call = Ptr::<pg_sys::FuncExpr>::make();
        (call.funcid, call.funcresulttype) = (function.into(), pg_sys::NUMERICOID);
        (call.funcformat, call.args) = (CoercionForm::COERCE_EXPLICIT_CALL, list_of(arguments.iter().copied()));
        call.node()
    };
    let number = match number.result_type() {
        pg_sys::INT2OID => call(pg_sys::F_NUMERIC_INT2, &[number]),
        pg_sys::INT4OID => call(pg_sys::F_NUMERIC_INT4, &[number]),
        pg_sys::INT8OID => call(pg_sys::F_NUMERIC_INT8, &[number]),
        _ => number,
    };
    call(pg_sys::F_NUMERIC_MUL, &[number, number])
}
