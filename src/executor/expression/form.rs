//! Decides how each node of an expression is to be evaluated.

use pgrx::pg_sys::{
    self, BoolExpr, BoolExprType, BoolTestType, BooleanTest, CaseExpr, CaseWhen, CoalesceExpr, CoerceViaIO, Const,
    FuncExpr, List, NodeTag, NullTest, NullTestType, Oid, OpExpr, RelabelType, ScalarArrayOpExpr, Var,
};

use super::builtin::{kernel_for, kernel_for_text_cast};
use super::contains;
use crate::batch::kernels::{Comparison, Domain, Kernel, Set};
use crate::postgres::fmgr::current_role;
use crate::postgres::lookup::operator_function;
use crate::postgres::node::{Ptr, nodes};
use crate::postgres::version::may_execute;

pub enum Form {
    Column(Ptr<Var>),
    Constant(Ptr<Const>),
    /// Reads no column, so one evaluation serves a batch.
    Uniform,
    Relabel(Ptr),
    /// Evaluates all its arguments, and then works on their values alone.
    Call(Method, Vec<Ptr>),
    And(Vec<Ptr>),
    Or(Vec<Ptr>),
    /// The outcomes for false, true and NULL.
    Truth([Option<bool>; 3], Ptr),
    /// IS NULL if true, IS NOT NULL otherwise.
    IsNull(bool, Ptr),
    Case(Vec<Arm>),
    Coalesce(Vec<Ptr>),
    /// PostgreSQL evaluates it and everything below it.
    Opaque,
}

pub enum Method {
    Kernel(Kernel),
    /// IN, or NOT IN, an array that reads no column.
    Membership {
        domain: Domain,
        negated: bool,
    },
    Postgres,
}

pub struct Arm {
    /// `None` for ELSE.
    pub condition: Option<Ptr>,
    /// `None` for NULL.
    pub result: Option<Ptr>,
}

/// A node that applies one function to its arguments, or to each element of the last.
pub struct Application {
    pub function: Oid,
    pub collation: Oid,
    pub arguments: Vec<Ptr>,
}

fn child<T>(expression: *mut T) -> Ptr {
    // SAFETY: every caller passes a field of a live expression.
    unsafe { Ptr::new(expression.cast()) }.expect("an expression has its arguments")
}

fn children(list: *mut List) -> Vec<Ptr> {
    // SAFETY: every caller passes the argument list of a live expression.
    unsafe { nodes(list) }.collect()
}

impl Application {
    pub fn of(expression: Ptr) -> Option<Self> {
        let of_operator = |operator, function, collation, arguments| {
            let function = if function == Oid::INVALID { operator_function(operator) } else { function };
            Self { function, collation, arguments: children(arguments) }
        };
        if let Some(call) = expression.cast::<FuncExpr>() {
            Some(Self { function: call.funcid, collation: call.inputcollid, arguments: children(call.args) })
        } else if let Some(test) = expression.cast::<ScalarArrayOpExpr>() {
            Some(of_operator(test.opno, test.opfuncid, test.inputcollid, test.args))
        } else {
            as_operator(expression).map(|call| of_operator(call.opno, call.opfuncid, call.inputcollid, call.args))
        }
    }

    fn is_permitted(&self) -> bool {
        may_execute(self.function, current_role())
    }
}

fn as_operator(expression: Ptr) -> Option<Ptr<OpExpr>> {
    let shares_struct = matches!(expression.tag(), NodeTag::T_OpExpr | NodeTag::T_DistinctExpr | NodeTag::T_NullIfExpr);
    // SAFETY: the three tags share one struct.
    shares_struct.then(|| unsafe { Ptr::new(expression.raw()) })?
}

/// A subquery's plan may be volatile, so one that reads no column still counts as differing by row.
pub fn is_uniform(expression: Ptr) -> bool {
    // SAFETY: a live expression.
    unsafe { !pg_sys::contain_var_clause(expression.raw()) && !pg_sys::contain_subplans(expression.raw()) }
}

impl Form {
    pub fn of(expression: Ptr) -> Self {
        if let Some(variable) = expression.cast() {
            Self::Column(variable)
        } else if let Some(constant) = expression.cast() {
            Self::Constant(constant)
        } else if let Some(relabel) = expression.cast::<RelabelType>() {
            Self::Relabel(child(relabel.arg))
        } else if is_uniform(expression) {
            Self::Uniform
        } else if let Some(application) = Application::of(expression) {
            Self::of_application(expression, application)
        } else if let Some(cast) = expression.cast::<CoerceViaIO>()
            && let Some(kernel) = kernel_for_text_cast(child(cast.arg).result_type(), cast.resulttype)
        {
            Self::Call(Method::Kernel(kernel), vec![child(cast.arg)])
        } else if let Some(connective) = expression.cast::<BoolExpr>() {
            let arguments = children(connective.args);
            match connective.boolop {
                BoolExprType::AND_EXPR => Self::And(arguments),
                BoolExprType::OR_EXPR => Self::Or(arguments),
                _ => Self::Truth([Some(true), Some(false), None], arguments[0]),
            }
        } else if let Some(test) = expression.cast::<BooleanTest>() {
            Self::Truth(outcomes(test.booltesttype).map(Some), child(test.arg))
        } else if let Some(test) = expression.cast::<NullTest>().filter(|test| !test.argisrow) {
            Self::IsNull(test.nulltesttype == NullTestType::IS_NULL, child(test.arg))
        } else if let Some(case) = expression.cast() {
            arms(case).map_or(Self::Opaque, Self::Case)
        } else if let Some(coalesce) = expression.cast::<CoalesceExpr>() {
            Self::Coalesce(children(coalesce.args))
        } else {
            Self::Opaque
        }
    }

    fn of_application(expression: Ptr, application: Application) -> Self {
        if !application.is_permitted() {
            // PostgreSQL raises the error when it prepares the call.
            return Self::Opaque;
        }
        let arguments = &application.arguments;
        let method = match expression.tag() {
            NodeTag::T_FuncExpr | NodeTag::T_OpExpr => kernel_for(&application).map(Method::Kernel),
            NodeTag::T_NullIfExpr if may_be_repeated(arguments[0]) => {
                let when_equal = Arm { condition: Some(equality_of(expression)), result: None };
                return Self::Case(vec![when_equal, Arm { condition: None, result: Some(arguments[0]) }]);
            }
            _ => expression.cast().and_then(|test| membership(test, &application)),
        };
        Self::Call(method.unwrap_or(Method::Postgres), application.arguments)
    }
}

fn outcomes(test: BoolTestType::Type) -> [bool; 3] {
    match test {
        BoolTestType::IS_TRUE => [false, true, false],
        BoolTestType::IS_NOT_TRUE => [true, false, true],
        BoolTestType::IS_FALSE => [true, false, false],
        BoolTestType::IS_NOT_FALSE => [false, true, true],
        BoolTestType::IS_UNKNOWN => [false, false, true],
        _ => [true, true, false],
    }
}

fn membership(test: Ptr<ScalarArrayOpExpr>, application: &Application) -> Option<Method> {
    let elementwise = Application { arguments: Vec::new(), ..*application };
    let Kernel::Compare(domain, comparison) = kernel_for(&elementwise)? else { return None };
    let wanted = if test.useOr { Comparison::Equal } else { Comparison::NotEqual };
    let applies = comparison == wanted && Set::exists_for(domain) && is_uniform(application.arguments[1]);
    applies.then_some(Method::Membership { domain, negated: !test.useOr })
}

/// The comparison that a NULLIF makes.
fn equality_of(null_if: Ptr) -> Ptr {
    let mut equality = as_operator(null_if.deep_copy()).expect("NULLIF has an operator");
    equality.xpr.type_ = NodeTag::T_OpExpr;
    equality.opresulttype = pg_sys::BOOLOID;
    equality.opcollid = Oid::INVALID;
    equality.node()
}

/// Whether evaluating it several times is cheap, and does not multiply with nesting.
fn may_be_repeated(expression: Ptr) -> bool {
    !contains(expression, &mut |node| {
        matches!(node.tag(), NodeTag::T_CaseExpr | NodeTag::T_NullIfExpr | NodeTag::T_SubPlan)
    })
}

/// The arms of a CASE, with its operand, if any, written into each condition.
fn arms(case: Ptr<CaseExpr>) -> Option<Vec<Arm>> {
    let operand = (!case.arg.is_null()).then(|| child(case.arg));
    if operand.is_some_and(|operand| !may_be_repeated(operand)) {
        return None;
    }
    let result = |result| Some(child(result)).filter(|result| !result.cast::<Const>().is_some_and(|c| c.constisnull));
    let mut arms = Vec::new();
    for when in children(case.args).into_iter().filter_map(Ptr::cast::<CaseWhen>) {
        let condition = operand.map_or(child(when.expr), |operand| with_operand(child(when.expr), operand));
        if operand.is_some() && contains(condition, &mut |node| node.tag() == NodeTag::T_CaseTestExpr) {
            return None;
        }
        arms.push(Arm { condition: Some(condition), result: result(when.result) });
    }
    arms.push(Arm { condition: None, result: result(case.defresult) });
    Some(arms)
}

/// Descends only through nodes that cannot give the placeholder another meaning.
fn with_operand(condition: Ptr, operand: Ptr) -> Ptr {
    match condition.tag() {
        NodeTag::T_CaseTestExpr => operand,
        NodeTag::T_List | NodeTag::T_OpExpr | NodeTag::T_FuncExpr | NodeTag::T_RelabelType => {
            condition.map_children(|part| with_operand(part, operand))
        }
        _ => condition,
    }
}

/// Whether the expression usually runs without calling PostgreSQL for each row.
pub fn has_kernels(expression: Ptr) -> bool {
    fn all(parts: Vec<Ptr>) -> bool {
        parts.into_iter().all(|part| match Form::of(part) {
            Form::Column(_) | Form::Constant(_) | Form::Uniform => true,
            Form::Call(Method::Postgres, _) | Form::Opaque => false,
            Form::Relabel(part) | Form::Truth(_, part) | Form::IsNull(_, part) => all(vec![part]),
            Form::Call(_, parts) | Form::And(parts) | Form::Or(parts) | Form::Coalesce(parts) => all(parts),
            Form::Case(arms) => all(arms.iter().flat_map(|arm| [arm.condition, arm.result]).flatten().collect()),
        })
    }
    !super::is_volatile(expression) && all(vec![expression])
}
