//! The plan that the search makes.

use std::fmt::{self, Display, Formatter};
use std::rc::Rc;

use super::Delegation;
pub use super::estimate::Scan;
use super::ir::{Aggregate, ColId, ColSet, Columns, Expr, Facts, JoinKind, Op, SortKey, list};
pub use super::memo::{Term, Terms};
use super::shards::SentKey;

/// A plan for the main tree, and one for each subquery and CTE that it needs.
pub struct Solution {
    pub main: Rc<Plan>,
    pub subqueries: Vec<Option<SubqueryPlan>>,
    pub ctes: Vec<Option<Rc<Plan>>>,
}

impl Solution {
    /// Whether every reader of a CTE takes batches. They share one store, so it is all of them or none.
    pub fn reads_in_batches(&self, cte: usize) -> bool {
        fn agrees(plan: &Plan, cte: usize) -> bool {
            let reads = matches!(&plan.op, Physical::Plain(op) if matches!(**op, Op::ReadCte(id, _) if id == cte));
            (plan.batched || !reads) && plan.inputs.iter().all(|input| agrees(input, cte))
        }
        self.plans().all(|plan| agrees(plan, cte))
    }

    pub fn plans(&self) -> impl Iterator<Item = &Rc<Plan>> {
        let subqueries = self.subqueries.iter().flatten().map(|subquery| &subquery.plan);
        subqueries.chain(self.ctes.iter().flatten()).chain([&self.main])
    }
}

#[derive(Clone)]
pub struct SubqueryPlan {
    pub plan: Rc<Plan>,
    /// Its rows are read once into a hash table.
    pub hashed: bool,
}

#[derive(Clone)]
pub struct Plan {
    pub op: Physical,
    pub inputs: Vec<Rc<Plan>>,
    pub columns: ColSet,
    /// The columns that it takes as parameters.
    pub outer: ColSet,
    /// In one process, for one run.
    pub rows: f64,
    pub width: f64,
    pub cost: Cost,
    /// The part of the cost that is its own and shrinks with its first input.
    pub work: f64,
    /// It hands its parent batches, if the parent takes them.
    pub batched: bool,
    /// Its rows are divided among parallel processes.
    pub divided: bool,
}

/// In PostgreSQL's units.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Nodes that an `enable_*` setting forbids. One more outweighs any cost.
    pub disabled: u32,
    /// Paid once, however often the plan runs.
    pub setup: f64,
    /// Before the first row of a run.
    pub startup: f64,
    /// For a whole run, with `startup`.
    pub total: f64,
}

impl Plan {
    pub fn engine(&self) -> Engine {
        if self.batched { Engine::Batches } else { Engine::Rows }
    }

    /// Whether an aggregate over this plan wants the least and the greatest value of a range key, if this is our scan
    /// of that table and it wants nothing else. The first and last partitions that hold a row then answer it.
    pub fn ends_for(&self, aggregate: &Aggregate, columns: &Columns) -> Option<(bool, bool)> {
        let Physical::Scan { scan, .. } = &self.op else { return None };
        let (key, less, greater) = scan.table.partitioning.as_ref()?.ordering?;
        let is_whole = aggregate.keys.is_empty() && aggregate.sets.is_none() && !self.divided;
        (is_whole && !aggregate.calls.is_empty() && !Facts::of(&scan.conditions).is_volatile()).then_some(())?;
        aggregate.calls.iter().try_fold((false, false), |(least, greatest), (_, call)| {
            let operator = call.aggregate()?.extreme.filter(|operator| [less, greater].contains(operator))?;
            call.args()[0].bare_column().filter(|column| scan.own.contains(column) && columns[*column].attno == key)?;
            Some((least | (operator == less), greatest | (operator == greater)))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Rows,
    Batches,
}

/// Names what one hash join's build side tells one scan.
pub type Channel = usize;

#[derive(Clone)]
pub enum Physical {
    /// The one obvious implementation of the operator.
    Plain(Rc<Op>),
    /// Our own scan, or for a sharded table a `ShardScan`, which takes no filters.
    Scan {
        scan: Rc<Scan>,
        selectors: Vec<Channel>,
        filters: Vec<(Channel, ColId)>,
        reading: f64,
    },
    SeqScan(Rc<Scan>),
    /// Whatever PostgreSQL's planner finds best for one table.
    Delegated(Rc<Scan>, Delegation),
    Gate(Rc<[Expr]>),
    Filter(Rc<Op>, Engine),
    /// Probes with the first input and builds on the second.
    HashJoin(HashJoin),
    /// The second input runs for each row of the first, whose columns it may use.
    NestedLoop {
        kind: JoinKind,
        on: Terms,
        above: Terms,
    },
    /// Its inputs are ordered by `keys`, one for each of the first terms of `on`.
    MergeJoin {
        kind: JoinKind,
        on: Terms,
        keys: Vec<SortKey>,
        above: Terms,
    },
    Selector(Vec<SelectorTarget>),
    /// Run-time filters that no scan below can take.
    Sieve(Vec<(Channel, ColId)>),
    Materialize,
    /// Keeps its input's rows for each value of these parameters.
    Memoize(Vec<ColId>),
    Aggregate(Rc<Op>, Grouping, Phase),
    /// The input is already ordered by the first `presorted` keys.
    Sort {
        keys: Vec<SortKey>,
        presorted: usize,
        engine: Engine,
    },
    Append(Rc<Op>, Engine),
    MergeAppend(Rc<Op>, Vec<SortKey>),
    /// Keeps the order, if one is given.
    Gather {
        workers: u32,
        order: Vec<SortKey>,
    },
}

#[derive(Clone)]
pub struct HashJoin {
    pub engine: Engine,
    pub kind: JoinKind,
    /// The join's left input is the one that is built.
    pub is_reversed: bool,
    /// Each with the side (0 or 1) of its comparison that belongs to the probe input.
    pub keys: Vec<(Rc<Term>, usize)>,
    pub residual: Terms,
    pub above: Terms,
    /// Its build side gives the same rows whenever it runs with the same parameters.
    pub may_publish: bool,
    /// By position in `keys`.
    pub filters: Vec<(usize, Channel)>,
    /// What the build side is expected to leave of the probe side.
    pub survival: Survival,
}

#[derive(Clone, Copy)]
pub struct Survival {
    pub pages: f64,
    pub rows: f64,
}

impl Survival {
    pub const EVERYTHING: Survival = Survival { pages: 1.0, rows: 1.0 };
}

#[derive(Clone)]
pub struct SelectorTarget {
    pub channel: Channel,
    pub scan: Rc<Scan>,
    /// Between the scan's columns and the build side's.
    pub conditions: Vec<Expr>,
    /// Only for a sharded table.
    pub keys: Vec<SentKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// Each group's rows arrive together, as they do without keys.
    Sorted,
    /// Sorted, and within each group in the order that the first call with an ORDER BY of plain columns wants.
    Presorted,
    Hashed,
    Batches,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Whole,
    /// Returns transition states in the columns of the calls.
    Partial,
    Final,
}

impl HashJoin {
    /// Whether probe rows without a match make no difference to the result.
    pub fn ignores_unmatched(&self) -> bool {
        match self.kind {
            JoinKind::Inner | JoinKind::Semi => true,
            JoinKind::Left | JoinKind::Anti => self.is_reversed,
            JoinKind::Full => false,
        }
    }
}

impl Display for Physical {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let list = |terms: &mut dyn Iterator<Item = &Rc<Term>>| list(terms.map(|term| &term.expr));
        match self {
            Physical::Plain(op) | Physical::Filter(op, _) | Physical::Append(op, _) => op.fmt(f),
            Physical::Scan { scan, selectors, filters, .. } => {
                write!(f, "Scan {}", scan.table.name)?;
                selectors.iter().try_for_each(|channel| write!(f, ", partitions from {channel}"))?;
                filters.iter().try_for_each(|(channel, column)| write!(f, ", {column} from {channel}"))
            }
            Physical::SeqScan(scan) => write!(f, "SeqScan {}", scan.table.name),
            Physical::Delegated(scan, _) => write!(f, "DelegatedScan {}", scan.table.name),
            Physical::Gate(_) => f.write_str("Gate"),
            Physical::HashJoin(join) => {
                let terms = list(&mut join.keys.iter().map(|(term, _)| term).chain(&join.residual));
                write!(f, "HashJoin {:?}{} [{terms}]", join.kind, if join.is_reversed { " reversed" } else { "" })
            }
            Physical::NestedLoop { kind, on, .. } => write!(f, "NestedLoop {kind:?} [{}]", list(&mut on.iter())),
            Physical::MergeJoin { kind, on, .. } => write!(f, "MergeJoin {kind:?} [{}]", list(&mut on.iter())),
            Physical::Selector(targets) => {
                write!(f, "Selector {:?}", targets.iter().map(|target| target.channel).collect::<Vec<_>>())
            }
            Physical::Sieve(filters) => {
                f.write_str("Sieve")?;
                filters.iter().try_for_each(|(channel, column)| write!(f, ", {column} from {channel}"))
            }
            Physical::Materialize => f.write_str("Materialize"),
            Physical::Memoize(_) => f.write_str("Memoize"),
            Physical::Aggregate(op, grouping, phase) => write!(f, "{phase:?} {grouping:?} {op}"),
            Physical::Sort { keys, .. } => {
                write!(f, "Sort {:?}", keys.iter().map(|key| key.column.0).collect::<Vec<_>>())
            }
            Physical::MergeAppend(op, _) => write!(f, "Merge {op}"),
            Physical::Gather { workers, .. } => write!(f, "Gather {workers}"),
        }
    }
}

/// The formatter's width is the indentation.
impl Display for Plan {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let indent = f.width().unwrap_or(0);
        writeln!(f, "{:indent$}{} (rows {:.0}, cost {:.0})", "", self.op, self.rows, self.cost.once())?;
        self.inputs.iter().try_for_each(|input| write!(f, "{input:width$}", width = indent + 2))
    }
}

impl Display for Solution {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}", self.main)?;
        for (id, plan) in self.ctes.iter().enumerate() {
            plan.iter().try_for_each(|plan| write!(f, "CTE {id}:\n{plan:2}"))?;
        }
        for (id, subquery) in self.subqueries.iter().enumerate() {
            subquery.iter().try_for_each(|subquery| write!(f, "subquery {id}:\n{:2}", subquery.plan))?;
        }
        Ok(())
    }
}
