//! Scalar expressions. Only what the rules reason about is modelled; the rest is an opaque template with arguments.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::{ColId, ColSet, Columns, Oid, Type};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Expr {
    Column(ColId),
    /// TRUE, FALSE or NULL.
    Bool(Option<bool>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    Compare(Rc<Comparison>, Box<[Expr; 2]>),
    /// Without arguments, a constant or a parameter of the statement.
    Call(Rc<Template>, Vec<Expr>),
    Subquery(Rc<SubqueryCall>, Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volatility {
    /// Known when the plan is made.
    Immutable,
    /// Fixed for one execution.
    Stable,
    Volatile,
}

/// What evaluating something may do, and costs.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub volatility: Volatility,
    pub can_fail: bool,
    pub leakproof: bool,
    pub parallel_safe: bool,
    pub vectorized: bool,
    /// For one evaluation by PostgreSQL, in its cost units.
    pub cost: f64,
}

impl Facts {
    pub const HARMLESS: Facts = Facts {
        volatility: Volatility::Immutable,
        can_fail: false,
        leakproof: true,
        parallel_safe: true,
        vectorized: true,
        cost: 0.0,
    };

    /// The facts of evaluating both.
    pub fn and(self, other: Facts) -> Facts {
        Facts {
            volatility: self.volatility.max(other.volatility),
            can_fail: self.can_fail || other.can_fail,
            leakproof: self.leakproof && other.leakproof,
            parallel_safe: self.parallel_safe && other.parallel_safe,
            vectorized: self.vectorized && other.vectorized,
            cost: self.cost + other.cost,
        }
    }

    pub fn of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Facts {
        exprs.into_iter().fold(Facts::HARMLESS, |facts, expr| facts.and(expr.facts()))
    }

    pub fn is_volatile(self) -> bool {
        self.volatility == Volatility::Volatile
    }

    /// Nobody can tell if it is evaluated for more rows than the query needs.
    pub fn may_run_ahead(self) -> bool {
        !self.can_fail && !self.is_volatile()
    }
}

/// An expression of PostgreSQL's with holes for its arguments. Equal expressions share one template.
pub struct Template {
    /// The catalog's name for it.
    pub handle: usize,
    /// For traces only.
    pub label: String,
    pub ty: Type,
    pub facts: Facts,
    /// NULL in any argument gives NULL.
    pub strict: bool,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub enum Role {
    Scalar,
    /// A literal, with its value if it is an integer.
    Literal {
        integer: Option<i64>,
    },
    /// Changes its argument's type and nothing about how it compares, as from varchar to text.
    Relabel,
    /// Its first argument equals one of about so many values.
    InList {
        length: u32,
    },
    Aggregate(AggregateFacts),
    /// A window function that starts at 1 and never falls within a partition.
    Ranking,
}

#[derive(Clone, Copy)]
pub struct AggregateFacts {
    pub on_empty: EmptyResult,
    /// Workers can each aggregate some rows for PostgreSQL's Agg node to combine.
    pub combinable: bool,
    /// It sorts its input itself, which PostgreSQL's hash aggregation cannot do.
    pub sorts: bool,
    /// Its rows give the same result in any order, unlike those of `array_agg` or of a sum of floats.
    pub ignores_order: bool,
    pub batch: BatchSupport,
    /// For a plain min or max, the ordering operator that puts the answer first.
    pub extreme: Option<Oid>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EmptyResult {
    Null,
    Zero,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BatchSupport {
    Unsupported,
    Serial,
    Parallel,
}

/// A strict binary operator that is an equality or belongs to a btree family, with the collation that it runs under.
pub struct Comparison {
    pub operator: Oid,
    pub collation: Oid,
    /// The operator's declared input types.
    pub types: [Oid; 2],
    pub strategy: Strategy,
    /// Its btree family, if it has one.
    pub family: Option<Oid>,
    /// It is immutable and `family` is the default for its types, which is the one that keys and groups go by.
    pub standard: bool,
    pub hashable: bool,
    /// The ordering operator for each side of a merge join.
    pub merge_orders: Option<[Oid; 2]>,
    /// IS NOT DISTINCT FROM.
    pub nulls_match: bool,
    pub facts: Facts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strategy {
    Less,
    LessOrEqual,
    Equal,
    GreaterOrEqual,
    Greater,
}

impl Strategy {
    /// The strategy with its sides swapped.
    pub fn mirrored(self) -> Strategy {
        match self {
            Strategy::Less => Strategy::Greater,
            Strategy::LessOrEqual => Strategy::GreaterOrEqual,
            Strategy::Equal => Strategy::Equal,
            Strategy::GreaterOrEqual => Strategy::LessOrEqual,
            Strategy::Greater => Strategy::Less,
        }
    }
}

pub struct SubqueryCall {
    /// A position in `Statement::subqueries`.
    pub id: usize,
    pub kind: SubqueryKind,
    pub ty: Type,
    pub facts: Facts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubqueryKind {
    Scalar,
    Array,
    Exists,
    Any,
    All,
    /// Compares a row with the only row of the subquery.
    Row,
}

macro_rules! identified_by {
    ($type:ty, |$this:ident| $identity:expr) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                let identity = |$this: &Self| $identity;
                identity(self) == identity(other)
            }
        }

        impl Eq for $type {}

        impl Hash for $type {
            fn hash<H: Hasher>(&self, state: &mut H) {
                let $this = self;
                $identity.hash(state);
            }
        }
    };
}

identified_by!(Template, |template| template.handle);
identified_by!(Comparison, |comparison| (comparison.operator, comparison.collation, comparison.nulls_match));
identified_by!(SubqueryCall, |call| call.id);

impl Expr {
    pub const TRUE: Expr = Expr::Bool(Some(true));

    pub fn compare(comparison: Rc<Comparison>, left: Expr, right: Expr) -> Expr {
        Expr::Compare(comparison, Box::new([left, right]))
    }

    pub fn into_not_null_test(self) -> Expr {
        Expr::Not(Box::new(Expr::IsNull(Box::new(self))))
    }

    pub fn all(mut conjuncts: Vec<Expr>) -> Expr {
        if conjuncts.len() > 1 { Expr::And(conjuncts) } else { conjuncts.pop().unwrap_or(Expr::TRUE) }
    }

    pub fn any(mut disjuncts: Vec<Expr>) -> Expr {
        if disjuncts.len() > 1 { Expr::Or(disjuncts) } else { disjuncts.pop().unwrap_or(Expr::Bool(Some(false))) }
    }

    /// The conditions that must all hold for this one to hold.
    pub fn into_conjuncts(self) -> Vec<Expr> {
        match self {
            Expr::And(parts) => parts.into_iter().flat_map(Expr::into_conjuncts).collect(),
            Expr::Bool(Some(true)) => vec![],
            other => vec![other],
        }
    }

    pub fn args(&self) -> &[Expr] {
        match self {
            Expr::Column(_) | Expr::Bool(_) => &[],
            Expr::And(args) | Expr::Or(args) | Expr::Call(_, args) | Expr::Subquery(_, args) => args,
            Expr::Not(arg) | Expr::IsNull(arg) => std::slice::from_ref(arg),
            Expr::Compare(_, sides) => &sides[..],
        }
    }

    pub fn args_mut(&mut self) -> &mut [Expr] {
        match self {
            Expr::Column(_) | Expr::Bool(_) => &mut [],
            Expr::And(args) | Expr::Or(args) | Expr::Call(_, args) | Expr::Subquery(_, args) => args,
            Expr::Not(arg) | Expr::IsNull(arg) => std::slice::from_mut(arg),
            Expr::Compare(_, sides) => &mut sides[..],
        }
    }

    /// Calls `visit` on this expression and all below it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.args().iter().for_each(|arg| arg.walk(visit));
    }

    pub fn contains(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self) || self.args().iter().any(|arg| arg.contains(test))
    }

    pub fn has_subquery(&self) -> bool {
        self.contains(&|expr| matches!(expr, Expr::Subquery(..)))
    }

    /// Whether it holds a subquery that runs, or is searched, again for each row.
    pub fn has_subplan(&self) -> bool {
        self.contains(&|expr| matches!(expr, Expr::Subquery(_, args) if !args.is_empty()))
    }

    pub fn columns(&self) -> ColSet {
        ColSet::of([self])
    }

    pub fn mentions(&self, columns: &ColSet) -> bool {
        self.contains(&|expr| matches!(expr, Expr::Column(column) if columns.contains(*column)))
    }

    pub fn only_mentions(&self, columns: &ColSet) -> bool {
        !self.contains(&|expr| matches!(expr, Expr::Column(column) if !columns.contains(*column)))
    }

    /// Replaces each column for which `value` has an expression.
    pub fn substitute(&mut self, value: &impl Fn(ColId) -> Option<Expr>) {
        match self {
            Expr::Column(column) => {
                if let Some(replacement) = value(*column) {
                    *self = replacement;
                }
            }
            _ => self.args_mut().iter_mut().for_each(|arg| arg.substitute(value)),
        }
    }

    /// This expression with the columns in `definitions` spelled out.
    pub fn expanded(mut self, definitions: &[(ColId, Expr)]) -> Expr {
        /// Each level of subquery can double an expression.
        const MOST_COPIED_NODES: usize = 100_000;
        let copied = std::cell::Cell::new(0);
        self.substitute(&|column| {
            let (_, value) = definitions.iter().find(|(id, _)| *id == column)?;
            value.walk(&mut |_| copied.update(|nodes| nodes + 1));
            if copied.get() > MOST_COPIED_NODES {
                crate::optimizer::TooLarge.give_up();
            }
            Some(value.clone())
        });
        self
    }

    /// This expression with each column of `from` replaced by the one at the same position of `to`.
    pub fn renamed(mut self, from: &[ColId], to: &[ColId]) -> Expr {
        self.substitute(&|column| from.iter().position(|id| *id == column).map(|at| Expr::Column(to[at])));
        self
    }

    pub fn facts(&self) -> Facts {
        let own = match self {
            Expr::Compare(comparison, _) => comparison.facts,
            Expr::Call(template, _) => template.facts,
            Expr::Subquery(call, _) => call.facts,
            _ => Facts::HARMLESS,
        };
        own.and(Facts::of(self.args()))
    }

    pub fn is_volatile(&self) -> bool {
        self.facts().is_volatile()
    }

    pub fn ty(&self, columns: &Columns) -> Type {
        match self {
            Expr::Column(column) => columns[*column].ty,
            Expr::Call(template, _) => template.ty,
            Expr::Subquery(call, _) => call.ty,
            _ => Type::BOOL,
        }
    }

    pub fn role(&self) -> Role {
        if let Expr::Call(template, _) = self { template.role } else { Role::Scalar }
    }

    pub fn aggregate(&self) -> Option<AggregateFacts> {
        if let Role::Aggregate(facts) = self.role() { Some(facts) } else { None }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Role::Literal { integer } = self.role() { integer } else { None }
    }

    /// The column that this is, but for a change of label.
    pub fn bare_column(&self) -> Option<ColId> {
        match self {
            Expr::Column(column) => Some(*column),
            _ if matches!(self.role(), Role::Relabel) => self.args()[0].bare_column(),
            _ => None,
        }
    }

    pub fn as_equality(&self) -> Option<(&Rc<Comparison>, &[Expr; 2])> {
        match self {
            Expr::Compare(comparison, sides) if comparison.strategy == Strategy::Equal => Some((comparison, sides)),
            _ => None,
        }
    }

    /// For a comparison of something over `columns` with something free of them: the comparison, which side (0 or 1)
    /// is over `columns`, that side, and the other.
    pub fn split(&self, columns: &ColSet) -> Option<(&Rc<Comparison>, usize, &Expr, &Expr)> {
        let Expr::Compare(comparison, sides) = self else { return None };
        let side = match (sides[0].mentions(columns), sides[1].mentions(columns)) {
            (true, false) => 0,
            (false, true) => 1,
            _ => return None,
        };
        Some((comparison, side, &sides[side], &sides[1 - side]))
    }

    /// Whether it is NULL whenever all of `columns` are.
    pub fn is_null_without(&self, columns: &ColSet) -> bool {
        let any_null = |args: &[Expr]| args.iter().any(|arg| arg.is_null_without(columns));
        match self {
            Expr::Column(column) => columns.contains(*column),
            Expr::Not(arg) => arg.is_null_without(columns),
            Expr::Compare(comparison, sides) => !comparison.nulls_match && any_null(&sides[..]),
            Expr::Call(template, args) => template.strict && any_null(args),
            _ => false,
        }
    }

    /// Whether it cannot be true when all of `columns` are NULL.
    pub fn rejects_nulls(&self, columns: &ColSet) -> bool {
        match self {
            Expr::And(parts) => parts.iter().any(|part| part.rejects_nulls(columns)),
            Expr::Or(parts) => parts.iter().all(|part| part.rejects_nulls(columns)),
            Expr::Not(negated) if matches!(**negated, Expr::IsNull(_)) => negated.args()[0].is_null_without(columns),
            _ => self.is_null_without(columns),
        }
    }
}

impl ColSet {
    /// The columns that any of `exprs` mentions.
    pub fn of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> ColSet {
        let mut set = ColSet::default();
        for expr in exprs {
            expr.walk(&mut |part| {
                if let Expr::Column(column) = part {
                    set.insert(*column);
                }
            });
        }
        set
    }
}

impl Comparison {
    /// Whether it compares `column` as the column's keys and groups do.
    pub fn is_native_to(&self, column: ColId, columns: &Columns) -> bool {
        self.standard && self.collation == columns[column].ty.collation
    }
}
