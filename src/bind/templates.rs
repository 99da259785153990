//! The opaque parts of the IR's expressions: PostgreSQL's nodes with holes, and what is known of each.

use std::cell::RefCell;
use std::rc::Rc;

use hashbrown::HashMap;
use pgrx::pg_sys::{self, Aggref, BoolExprType, NodeTag, NullTestType, Oid};

use crate::executor::support::{self, AggregateSupport};
use crate::optimizer::ir::{
    AggregateFacts, BatchSupport, Comparison, EmptyResult, Expr, Facts, Role, Strategy, Template, Type, Volatility,
};
use crate::postgres::node::Ptr;
use crate::postgres::planning::Planning;
use crate::postgres::version::{self, CompareType};
use crate::postgres::{aggregate, expr, lookup};

/// The `varno` of a hole, whose `varattno` counts its arguments from 1.
const HOLE: i32 = i32::MAX - 1;
/// Assumed of an array whose length only shows at run time.
const UNKNOWN_LENGTH: u32 = 10;

pub fn hole(position: usize, ty: Type) -> Ptr {
    expr::var(HOLE, position as i16 + 1, ty)
}

pub fn hole_position(node: Ptr) -> Option<usize> {
    node.cast::<pg_sys::Var>().filter(|var| var.varno == HOLE).map(|var| var.varattno as usize - 1)
}

/// The operator, the collation, the left input type, and whether NULLs match.
type ComparisonKey = (Oid, Oid, Oid, bool);

/// The templates of one statement.
pub struct Templates {
    planning: Planning,
    /// Labels cost catalog lookups, and only a trace shows them.
    wants_labels: bool,
    nodes: RefCell<Vec<Ptr>>,
    by_fingerprint: RefCell<HashMap<u64, Vec<Rc<Template>>>>,
    comparisons: RefCell<HashMap<ComparisonKey, Option<Rc<Comparison>>>>,
}

impl Templates {
    pub fn new(planning: Planning, wants_labels: bool) -> Self {
        Templates {
            planning,
            wants_labels,
            nodes: RefCell::default(),
            by_fingerprint: RefCell::default(),
            comparisons: RefCell::default(),
        }
    }

    pub fn node(&self, template: &Template) -> Ptr {
        self.nodes.borrow()[template.handle]
    }

    pub fn constant(&self, constant: Ptr<pg_sys::Const>) -> Expr {
        match constant.consttype {
            pg_sys::BOOLOID => Expr::Bool((!constant.constisnull).then(|| constant.constvalue.value() != 0)),
            _ => Expr::Call(self.intern(constant.node()), vec![]),
        }
    }

    /// Takes over `node`, which has no `Var`s but holes.
    pub fn intern(&self, node: Ptr) -> Rc<Template> {
        self.planning.depend_on(node);
        node.cast().into_iter().for_each(aggregate::resolve_state_type);
        let fingerprint = node.fingerprint();
        // PostgreSQL's equality overlooks which keys a GROUPING() names.
        let is_same = |known: &&Rc<Template>| node.tag() != NodeTag::T_GroupingFunc && self.node(known).equals(node);
        if let Some(known) =
            self.by_fingerprint.borrow().get(&fingerprint).and_then(|bucket| bucket.iter().find(is_same))
        {
            return known.clone();
        }
        let is_value = !matches!(node.tag(), NodeTag::T_List | NodeTag::T_TableFunc);
        let template = Rc::new(Template {
            handle: self.nodes.borrow().len(),
            label: if self.wants_labels { node.label() } else { String::new() },
            ty: if is_value { node.ty() } else { Type::BOOL },
            facts: self.facts(node),
            strict: is_value && node.tag() != NodeTag::T_Const && is_strict(node),
            role: role(node),
        });
        self.nodes.borrow_mut().push(node);
        self.by_fingerprint.borrow_mut().entry(fingerprint).or_default().push(template.clone());
        template
    }

    fn facts(&self, node: Ptr) -> Facts {
        if node.tag() == NodeTag::T_Const {
            return Facts::HARMLESS;
        }
        let is_parameter = |part: Ptr| part.tag() == NodeTag::T_Param;
        let volatility = match node.calls_mutable() {
            true if node.calls_volatile() => Volatility::Volatile,
            true => Volatility::Stable,
            false if node.contains(&is_parameter) => Volatility::Stable,
            false => Volatility::Immutable,
        };
        // What is evaluated for each input row, and whether the rest can fail.
        let (parts, is_safe) = match node.tag() {
            NodeTag::T_Aggref => {
                let call = node.cast::<Aggref>().expect("by its tag");
                (call.inputs().filter_map(|input| input.value()).chain(call.filter()).collect(), never_fails(call))
            }
            NodeTag::T_GroupingFunc => (vec![], true),
            NodeTag::T_WindowFunc => (vec![], matches!(role(node), Role::Ranking)),
            NodeTag::T_List | NodeTag::T_TableFunc => (
                vec![],
                !node.contains(&|part| !matches!(part.tag(), NodeTag::T_List | NodeTag::T_Const | NodeTag::T_Var)),
            ),
            _ => (vec![node], !node.returns_set()),
        };
        Facts {
            volatility,
            can_fail: !is_safe || !parts.iter().copied().all(support::cannot_fail),
            leakproof: !node.leaks_columns(),
            parallel_safe: node.tag() != NodeTag::T_TableFunc && self.planning.is_parallel_safe(node),
            vectorized: parts.iter().copied().all(support::has_kernels),
            cost: parts.iter().map(|part| self.planning.cost(*part)).sum(),
        }
    }

    /// Nothing for an operator that is no comparison. `input` is the actual type of its left side.
    pub fn comparison(&self, operator: Oid, collation: Oid, input: Oid, nulls_match: bool) -> Option<Rc<Comparison>> {
        let key = (operator, collation, input, nulls_match);
        let describe = || self.describe_comparison(operator, collation, input, nulls_match).map(Rc::new);
        self.comparisons.borrow_mut().entry(key).or_insert_with(describe).clone()
    }

    fn describe_comparison(&self, operator: Oid, collation: Oid, input: Oid, nulls_match: bool) -> Option<Comparison> {
        let (types, has_commutator) = (lookup::input_types(operator), lookup::commutator(operator).is_some());
        let default = lookup::default_btree_family(types[0]);
        let families = lookup::families(operator);
        let meaning = families.iter().find(|(family, _)| Some(*family) == default).or(families.first());
        let hashable = has_commutator && lookup::can_hash(operator, input);
        let strategy = match meaning {
            Some((_, kind)) => STRATEGIES.iter().find(|(_, known)| known == kind)?.0,
            None => hashable.then_some(Strategy::Equal)?,
        };
        if !lookup::is_strict(operator) || (nulls_match && strategy != Strategy::Equal) {
            return None;
        }
        let family = meaning.map(|(family, _)| *family);
        let operand = |at: usize| hole(at, Type { oid: types[at].into(), typmod: -1, collation: collation.into() });
        let call = expr::comparison(operator, collation, [operand(0), operand(1)]).node();
        self.planning.depend_on(call);
        let facts = self.facts(call);
        let less = |ty: Oid| lookup::family_member(family?, [ty, ty], CompareType::COMPARE_LT).map(u32::from);
        let is_mergeable = strategy == Strategy::Equal && has_commutator && lookup::can_merge(operator, input);
        Some(Comparison {
            operator: operator.into(),
            collation: collation.into(),
            types: types.map(u32::from),
            strategy,
            family: family.map(u32::from),
            standard: family.is_some() && family == default && facts.volatility == Volatility::Immutable,
            hashable,
            merge_orders: is_mergeable.then(|| Some([less(types[0])?, less(types[1])?])).flatten(),
            nulls_match,
            facts,
        })
    }

    /// The PostgreSQL expression for `expr`. `leaf` supplies its columns and subqueries.
    pub fn instantiate(&self, expr: &Expr, leaf: &mut dyn FnMut(&Expr) -> Ptr) -> Ptr {
        let mut all = |args: &[Expr]| args.iter().map(|arg| self.instantiate(arg, leaf)).collect::<Vec<_>>();
        match expr {
            Expr::Column(_) | Expr::Subquery(..) => leaf(expr),
            Expr::Bool(value) => expr::boolean(*value),
            Expr::And(parts) => expr::junction(BoolExprType::AND_EXPR, flattened(all(parts), BoolExprType::AND_EXPR)),
            Expr::Or(parts) => expr::junction(BoolExprType::OR_EXPR, flattened(all(parts), BoolExprType::OR_EXPR)),
            Expr::IsNull(_) => expr::null_test(NullTestType::IS_NULL, all(expr.args())[0]),
            Expr::Not(negated) if matches!(**negated, Expr::IsNull(_)) => {
                expr::null_test(NullTestType::IS_NOT_NULL, all(negated.args())[0])
            }
            Expr::Not(_) => expr::junction(BoolExprType::NOT_EXPR, all(expr.args())),
            Expr::Compare(comparison, sides) => {
                let sides = all(&sides[..]);
                let call =
                    expr::comparison(comparison.operator.into(), comparison.collation.into(), [sides[0], sides[1]]);
                if comparison.nulls_match { expr::not_distinct(call) } else { call.node() }
            }
            Expr::Call(template, args) => self.fill(self.node(template), args, leaf),
        }
    }

    fn fill(&self, node: Ptr, args: &[Expr], leaf: &mut dyn FnMut(&Expr) -> Ptr) -> Ptr {
        match hole_position(node) {
            Some(position) => self.instantiate(&args[position], leaf),
            None => node.map_children(|child| self.fill(child, args, leaf)),
        }
    }
}

pub const STRATEGIES: [(Strategy, CompareType::Type); 5] = [
    (Strategy::Less, CompareType::COMPARE_LT),
    (Strategy::LessOrEqual, CompareType::COMPARE_LE),
    (Strategy::Equal, CompareType::COMPARE_EQ),
    (Strategy::GreaterOrEqual, CompareType::COMPARE_GE),
    (Strategy::Greater, CompareType::COMPARE_GT),
];

/// PostgreSQL's planner expects no AND directly inside an AND, and likewise for OR.
fn flattened(parts: Vec<Ptr>, kind: BoolExprType::Type) -> Vec<Ptr> {
    let spread = |part: Ptr| {
        part.cast::<pg_sys::BoolExpr>()
            .filter(|inner| inner.boolop == kind)
            .map_or(vec![part], |inner| inner.operands().collect())
    };
    parts.into_iter().flat_map(spread).collect()
}

pub fn is_strict(node: Ptr) -> bool {
    // NULL = ANY of an empty array is false.
    let may_be_empty = |part: Ptr| {
        let array = part.cast::<pg_sys::ScalarArrayOpExpr>().and_then(|test| test.operands().nth(1));
        array.is_some_and(|array| array.array_length().is_none_or(|length| length == 0))
    };
    !node.calls_nonstrict() && !node.contains(&|part| may_be_empty(part) || !may_pass_nulls_on(part))
}

/// PostgreSQL's own test trusts every kind of node that it does not list, such as JSON_EXISTS with PASSING.
fn may_pass_nulls_on(node: Ptr) -> bool {
    use NodeTag::*;
    let is_leaf = matches!(node.tag(), T_Var | T_Const | T_Param | T_CaseTestExpr | T_SQLValueFunction);
    let is_call = matches!(node.tag(), T_FuncExpr | T_OpExpr | T_ScalarArrayOpExpr | T_BoolExpr | T_List);
    let is_cast = matches!(
        node.tag(),
        T_RelabelType | T_CoerceViaIO | T_ArrayCoerceExpr | T_ConvertRowtypeExpr | T_CoerceToDomain
    );
    is_leaf || is_call || is_cast || matches!(node.tag(), T_FieldSelect | T_SubscriptingRef)
}

fn role(node: Ptr) -> Role {
    if node.tag() == NodeTag::T_Const {
        return Role::Literal { integer: node.as_integer() };
    }
    if let Some(call) = node.cast::<Aggref>() {
        return Role::Aggregate(aggregate_facts(call));
    }
    if let Some(source) = node
        .cast::<pg_sys::RelabelType>()
        .and_then(|cast| cast.operand())
        .filter(|source| hole_position(*source).is_some())
    {
        let (from, to) = (lookup::base_type(source.result_type()), node.result_type());
        if (from == to || (from, to) == (pg_sys::VARCHAROID, pg_sys::TEXTOID))
            && source.result_collation() == node.result_collation()
        {
            return Role::Relabel;
        }
    }
    if let Some(test) = node.cast::<pg_sys::ScalarArrayOpExpr>().filter(|test| test.useOr)
        && lookup::families(test.opno).iter().any(|(_, kind)| *kind == CompareType::COMPARE_EQ)
    {
        return Role::InList { length: test.operands().nth(1).and_then(Ptr::array_length).unwrap_or(UNKNOWN_LENGTH) };
    }
    let ranks = [pg_sys::F_ROW_NUMBER, pg_sys::F_RANK_, pg_sys::F_DENSE_RANK_];
    if node.cast::<pg_sys::WindowFunc>().is_some_and(|call| ranks.contains(&call.winfnoid.into())) {
        Role::Ranking
    } else {
        Role::Scalar
    }
}

fn is_built_in(function: Oid) -> bool {
    function.to_u32() < pg_sys::FirstGenbkiObjectId
}

fn aggregate_facts(call: Ptr<Aggref>) -> AggregateFacts {
    let function = call.aggfnoid.to_u32();
    let sorts = !call.aggorder.is_null() || !call.aggdistinct.is_null();
    let on_empty = match function {
        pg_sys::F_COUNT_ | pg_sys::F_COUNT_ANY | pg_sys::F_REGR_COUNT => EmptyResult::Zero,
        _ if is_built_in(call.aggfnoid) && call.aggkind as u8 != b'h' => EmptyResult::Null,
        _ => EmptyResult::Unknown,
    };
    let is_bare = |input: Ptr| hole_position(input).is_some() || matches!(role(input), Role::Relabel);
    let is_plain = call.filter().is_none()
        && call.aggorder.is_null()
        && call.inputs().filter_map(|input| input.value()).all(is_bare);
    AggregateFacts {
        on_empty,
        combinable: !sorts && aggregate::Definition::of(call).is_combinable(),
        sorts,
        ignores_order: ignores_order(call),
        batch: match support::aggregate(call) {
            AggregateSupport::Unsupported => BatchSupport::Unsupported,
            AggregateSupport::Serial => BatchSupport::Serial,
            AggregateSupport::Parallel => BatchSupport::Parallel,
        },
        extreme: aggregate::sort_operator(call.aggfnoid).filter(|_| is_plain).map(u32::from),
    }
}

/// Minima, maxima, and what is computed in exact arithmetic.
fn ignores_order(call: Ptr<Aggref>) -> bool {
    let is_exact = [pg_sys::INT8OID, pg_sys::NUMERICOID].contains(&call.aggtype)
        && version::any_value(call.node().ty()) != Some(call.aggfnoid.to_u32());
    is_built_in(call.aggfnoid) && (is_exact || aggregate::sort_operator(call.aggfnoid).is_some())
}

/// The aggregates that no number of rows that a table can hold makes overflow.
fn never_fails(call: Ptr<Aggref>) -> bool {
    use pg_sys::*;
    const SAFE: [u32; 14] = [
        F_COUNT_,
        F_COUNT_ANY,
        F_SUM_INT2,
        F_SUM_INT4,
        F_SUM_INT8,
        F_SUM_NUMERIC,
        F_AVG_INT2,
        F_AVG_INT4,
        F_AVG_INT8,
        F_AVG_NUMERIC,
        F_STDDEV_SAMP_INT4,
        F_STDDEV_SAMP_NUMERIC,
        F_VAR_SAMP_INT4,
        F_VAR_SAMP_NUMERIC,
    ];
    SAFE.contains(&call.aggfnoid.to_u32())
        || version::any_value(call.node().ty()) == Some(call.aggfnoid.to_u32())
        || (is_built_in(call.aggfnoid) && aggregate::sort_operator(call.aggfnoid).is_some())
}
