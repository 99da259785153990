//! Relational operators.

use std::rc::Rc;

use hashbrown::HashMap;

use super::{ColId, ColSet, Columns, Expr, Oid, Table};

#[derive(Clone, Default)]
pub struct Rel {
    pub op: Op,
    pub inputs: Vec<Rel>,
}

/// A column and how to compute it.
pub type Definition = (ColId, Expr);

#[derive(Clone, Default)]
pub enum Op {
    /// One row without columns.
    #[default]
    OneRow,
    Empty(Vec<ColId>),
    Scan(Rc<Table>, Vec<ColId>),
    Source(Source),
    /// Reads a CTE: each column, and the column of the CTE's output that it stands for.
    ReadCte(usize, Vec<(ColId, ColId)>),
    /// The rows that the last round of the `Recursion` with this id made.
    WorkTable(usize, Vec<ColId>),
    Filter(Vec<Expr>),
    /// Adds columns to those of its input.
    Project(Vec<Definition>),
    /// Adds columns from set-returning functions, which advance in step.
    ProjectSet(Vec<Definition>),
    /// The right input may refer to the columns of the left.
    Join(JoinKind, Vec<Expr>),
    Aggregate(Aggregate),
    Window(Window),
    /// Sorts. Filters, projections and limits above it keep the order.
    Order(Vec<SortKey>),
    Limit(Limit),
    /// DISTINCT ON: of the rows that agree on the keys, the first. Its input is ordered on the keys.
    FirstOfGroup(Vec<GroupKey>),
    UnionAll(Union),
    /// Its id, its columns, and the keys by which it drops repeated rows (none for UNION ALL).
    Recursion(usize, Union, Vec<GroupKey>),
    /// Keeps some conditions away from the rows that its input drops.
    Barrier(Against),
}

#[derive(Clone, Copy)]
pub enum Against {
    /// Only leakproof conditions pass.
    Leaks,
    /// Only conditions pass that cannot fail, here or further down.
    Errors,
}

/// A function, VALUES list or the like in FROM.
#[derive(Clone)]
pub struct Source {
    /// The catalog's name for it.
    pub handle: usize,
    /// A call whose template is the source's functions or rows.
    pub call: Expr,
    pub columns: Vec<ColId>,
    pub rows: f64,
    /// Its rows are in the leader's memory, as a trigger's transition table's are.
    pub is_private: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
}

#[derive(Clone, Default)]
pub struct Aggregate {
    pub keys: Vec<GroupKey>,
    /// Input columns that are the same throughout a group.
    pub carried: Vec<ColId>,
    /// Grouping sets, as positions in `keys`.
    pub sets: Option<Vec<Vec<usize>>>,
    pub calls: Vec<Definition>,
}

#[derive(Clone, Copy)]
pub struct GroupKey {
    pub column: ColId,
    /// The same as `column`, except under grouping sets, where it may be NULL instead.
    pub output: ColId,
    pub equality: Oid,
    pub ordering: Option<Oid>,
    pub nulls_first: bool,
    pub hashable: bool,
}

/// Sorts under the column's collation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SortKey {
    pub column: ColId,
    pub operator: Oid,
    pub nulls_first: bool,
}

#[derive(Clone)]
pub struct Window {
    /// The catalog's name for the frame; none for a window that a rule has made.
    pub frame: Option<usize>,
    pub partition: Vec<GroupKey>,
    pub order: Vec<GroupKey>,
    /// The frame's start and end offsets.
    pub offsets: [Option<Expr>; 2],
    pub calls: Vec<Definition>,
}

#[derive(Clone)]
pub struct Limit {
    pub offset: Option<Expr>,
    pub count: Option<Expr>,
    /// WITH TIES on these keys.
    pub ties: Vec<GroupKey>,
}

#[derive(Clone)]
pub struct Union {
    pub columns: Vec<ColId>,
    /// For each input, its columns in the order of `columns`, with the same types and collations.
    pub branches: Vec<Vec<ColId>>,
}

impl JoinKind {
    pub fn returns_right(self) -> bool {
        !matches!(self, JoinKind::Semi | JoinKind::Anti)
    }
}

impl Aggregate {
    /// Whether its calls, if any, are all plain minima and maxima.
    pub fn has_only_extremes(&self) -> bool {
        self.calls.iter().all(|(_, call)| call.aggregate().is_some_and(|facts| facts.extreme.is_some()))
    }
}

impl GroupKey {
    pub fn sort_key(&self) -> Option<SortKey> {
        self.ordering.map(|operator| SortKey { column: self.column, operator, nulls_first: self.nulls_first })
    }
}

impl Union {
    pub fn position(&self, column: ColId) -> usize {
        self.columns.iter().position(|own| *own == column).expect("the column is one of the union's")
    }

    /// Its columns that some branch fills from one of `sources`.
    pub fn fed_by(&self, sources: &ColSet) -> ColSet {
        let pairs = self.branches.iter().flat_map(|branch| self.columns.iter().zip(branch));
        pairs.filter(|(_, source)| sources.contains(**source)).map(|(column, _)| *column).collect()
    }
}

impl Window {
    /// The order that its input must have.
    pub fn input_order(&self) -> Vec<SortKey> {
        self.partition.iter().chain(&self.order).filter_map(GroupKey::sort_key).collect()
    }
}

impl Limit {
    /// The most input rows that it reads, if the plan can know.
    pub fn rows_read(&self) -> Option<u64> {
        let offset = self.offset.as_ref().map_or(Some(0), Expr::integer)?;
        let rows = self.count.as_ref()?.integer()?.checked_add(offset)?;
        u64::try_from(rows).ok().filter(|_| self.ties.is_empty())
    }
}

/// The expressions of an operator, borrowed in the given way.
macro_rules! expressions {
    ($op:expr, $iter:ident, $($borrow:tt)+) => {
        match $op {
            Op::Source(source) => vec![$($borrow)+ source.call],
            Op::Filter(conditions) | Op::Join(_, conditions) => conditions.$iter().collect(),
            Op::Project(definitions)
            | Op::ProjectSet(definitions)
            | Op::Aggregate(Aggregate { calls: definitions, .. }) => definitions.$iter().map(|(_, expr)| expr).collect(),
            Op::Window(Window { calls, offsets, .. }) => {
                calls.$iter().map(|(_, expr)| expr).chain(offsets.$iter().flatten()).collect()
            }
            Op::Limit(Limit { offset, count, .. }) => offset.$iter().chain(count).collect(),
            _ => vec![],
        }
    };
}

impl Op {
    pub fn exprs(&self) -> Vec<&Expr> {
        expressions!(self, iter, &)
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        expressions!(self, iter_mut, &mut)
    }

    /// The columns that it brings into being.
    pub fn defined(&self) -> Vec<ColId> {
        let named = |definitions: &[Definition]| definitions.iter().map(|(column, _)| *column).collect::<Vec<_>>();
        match self {
            Op::Empty(columns) | Op::Scan(_, columns) | Op::WorkTable(_, columns) => columns.clone(),
            Op::Source(source) => source.columns.clone(),
            Op::ReadCte(_, columns) => columns.iter().map(|(own, _)| *own).collect(),
            Op::Project(definitions) | Op::ProjectSet(definitions) => named(definitions),
            Op::Window(window) => named(&window.calls),
            Op::Aggregate(aggregate) => {
                let nullable = aggregate.keys.iter().filter(|key| key.output != key.column).map(|key| key.output);
                nullable.chain(named(&aggregate.calls)).collect()
            }
            Op::UnionAll(union) | Op::Recursion(_, union, _) => union.columns.clone(),
            _ => vec![],
        }
    }

    /// The input columns that it names outside its expressions.
    pub fn key_columns(&self) -> Vec<ColId> {
        let of = |keys: &[GroupKey]| keys.iter().map(|key| key.column).collect::<Vec<_>>();
        match self {
            Op::Aggregate(aggregate) => [of(&aggregate.keys), aggregate.carried.clone()].concat(),
            Op::Window(window) => [of(&window.partition), of(&window.order)].concat(),
            Op::Order(keys) => keys.iter().map(|key| key.column).collect(),
            Op::Limit(Limit { ties: keys, .. }) | Op::FirstOfGroup(keys) => of(keys),
            Op::UnionAll(union) | Op::Recursion(_, union, _) => union.branches.concat(),
            _ => vec![],
        }
    }

    fn rename(&mut self, names: &HashMap<ColId, ColId>) {
        let one = |column: &mut ColId| *column = names.get(column).copied().unwrap_or(*column);
        let keys =
            |keys: &mut [GroupKey]| keys.iter_mut().flat_map(|key| [&mut key.column, &mut key.output]).for_each(one);
        let definitions = |definitions: &mut [Definition]| definitions.iter_mut().for_each(|(column, _)| one(column));
        let union = |union: &mut Union| union.branches.iter_mut().chain([&mut union.columns]).flatten().for_each(one);
        for expr in self.exprs_mut() {
            expr.substitute(&|column| names.get(&column).copied().map(Expr::Column));
        }
        match self {
            Op::Empty(columns) | Op::Scan(_, columns) | Op::WorkTable(_, columns) => columns.iter_mut().for_each(one),
            Op::Source(source) => source.columns.iter_mut().for_each(one),
            Op::ReadCte(_, columns) => columns.iter_mut().for_each(|(own, _)| one(own)),
            Op::Project(list) | Op::ProjectSet(list) => definitions(list),
            Op::Aggregate(aggregate) => {
                keys(&mut aggregate.keys);
                aggregate.carried.iter_mut().for_each(one);
                definitions(&mut aggregate.calls);
            }
            Op::Window(window) => {
                keys(&mut window.partition);
                keys(&mut window.order);
                definitions(&mut window.calls);
            }
            Op::Order(order) => order.iter_mut().for_each(|key| one(&mut key.column)),
            Op::Limit(Limit { ties: list, .. }) | Op::FirstOfGroup(list) => keys(list),
            Op::UnionAll(all) => union(all),
            Op::Recursion(_, all, list) => {
                union(all);
                keys(list);
            }
            Op::OneRow | Op::Filter(_) | Op::Join(..) | Op::Barrier(_) => {}
        }
    }
}

impl Rel {
    pub fn leaf(op: Op) -> Rel {
        Rel { op, inputs: vec![] }
    }

    /// `op` over this relation.
    pub fn under(self, op: Op) -> Rel {
        Rel { op, inputs: vec![self] }
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Rel {
        if conditions.is_empty() { self } else { self.under(Op::Filter(conditions)) }
    }

    pub fn project(self, definitions: Vec<Definition>) -> Rel {
        if definitions.is_empty() { self } else { self.under(Op::Project(definitions)) }
    }

    pub fn join(self, kind: JoinKind, right: Rel, on: Vec<Expr>) -> Rel {
        Rel { op: Op::Join(kind, on), inputs: vec![self, right] }
    }

    pub fn map_inputs(self, rule: impl FnMut(Rel) -> Rel) -> Rel {
        Rel { op: self.op, inputs: self.inputs.into_iter().map(rule).collect() }
    }

    /// The operator and its `N` inputs.
    pub fn into_parts<const N: usize>(self) -> (Op, [Rel; N]) {
        (self.op, self.inputs.try_into().unwrap_or_else(|_| panic!("an operator has the wrong number of inputs")))
    }

    /// Calls `visit` on this relation and all below it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Rel)) {
        visit(self);
        self.inputs.iter().for_each(|input| input.walk(visit));
    }

    pub fn walk_mut(&mut self, visit: &mut impl FnMut(&mut Rel)) {
        visit(self);
        self.inputs.iter_mut().for_each(|input| input.walk_mut(visit));
    }

    pub fn contains(&self, test: &impl Fn(&Op) -> bool) -> bool {
        test(&self.op) || self.inputs.iter().any(|input| input.contains(test))
    }

    /// Replaces columns in all expressions of the tree. The columns must not be keys.
    pub fn substitute(&mut self, value: &impl Fn(ColId) -> Option<Expr>) {
        self.walk_mut(&mut |rel| rel.op.exprs_mut().into_iter().for_each(|expr| expr.substitute(value)));
    }

    /// A copy that defines columns of its own, and the new name of each old column.
    pub fn duplicate(&self, columns: &mut Columns) -> (Rel, HashMap<ColId, ColId>) {
        let mut names = HashMap::new();
        self.walk(&mut |rel| names.extend(rel.op.defined().into_iter().map(|column| (column, columns.twin(column)))));
        let mut copy = self.clone();
        copy.walk_mut(&mut |rel| rel.op.rename(&names));
        (copy, names)
    }
}
