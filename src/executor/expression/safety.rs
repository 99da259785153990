//! Which expressions may be evaluated on rows that PostgreSQL would not have reached.

use pgrx::pg_sys::{self, NodeTag, Oid, Param, ParamKind};

use super::builtin::kernel_for;
use super::contains;
use super::form::{Application, is_uniform};
use crate::batch::decimal::Decimal;
use crate::batch::kernels::calendar::{Function, Moment};
use crate::batch::kernels::{Arithmetic, Kernel, Width};
use crate::postgres::node::Ptr;

pub fn is_volatile(expression: Ptr) -> bool {
    expression.tag() != NodeTag::T_Var && expression.calls_volatile()
}

/// Whether the expression raises no error and has no effect, for any input short of the size limits of a value.
pub fn cannot_fail(expression: Ptr) -> bool {
    is_safe(expression, |_| false)
}

fn is_safe(expression: Ptr, excused: fn(Ptr) -> bool) -> bool {
    use NodeTag::*;
    let own = match expression.tag() {
        T_Var | T_Const | T_Param | T_CaseTestExpr | T_SQLValueFunction => return true,
        T_List => true,
        _ if excused(expression) => return true,
        T_RelabelType | T_CollateExpr | T_BoolExpr | T_BooleanTest | T_NullTest | T_CaseExpr | T_CaseWhen => true,
        T_CoalesceExpr | T_RowExpr | T_FieldSelect => true,
        T_ArrayExpr => expression.cast::<pg_sys::ArrayExpr>().is_some_and(|array| !array.multidims),
        T_MinMaxExpr => is_plain_scalar(expression.result_type()),
        T_ScalarArrayOpExpr => Application::of(expression).is_some_and(|call| {
            // The array's elements take the place of the second argument.
            function_is_safe(&Application { arguments: call.arguments[..1].to_vec(), ..call })
        }),
        _ => Application::of(expression).is_some_and(|call| function_is_safe(&call)),
    };
    own && !expression.any_child(|part| !is_safe(part, excused))
}

fn is_plain_scalar(type_oid: Oid) -> bool {
    use pg_sys::*;
    [INT2OID, INT4OID, INT8OID, FLOAT4OID, FLOAT8OID, NUMERICOID, DATEOID, TIMESTAMPOID, TIMESTAMPTZOID]
        .contains(&type_oid)
}

fn function_is_safe(call: &Application) -> bool {
    use pg_sys::*;
    if let Some(kernel) = kernel_for(call) {
        return kernel_is_safe(&kernel, call);
    }
    // SAFETY: catalog lookups.
    unsafe {
        let lacks_collation = || call.arguments.iter().any(|argument| type_is_collatable(argument.result_type()));
        if call.collation == Oid::INVALID && lacks_collation() {
            return false;
        }
        matches!(
            call.function.to_u32(),
            F_UPPER_TEXT | F_LOWER_TEXT | F_BTRIM_TEXT | F_LTRIM_TEXT | F_RTRIM_TEXT | F_NOW
        ) || (get_func_leakproof(call.function) && func_volatile(call.function) as u8 != PROVOLATILE_VOLATILE)
    }
}

/// Speaks of the function that the kernel stands for, also on the values that the kernel leaves to it.
fn kernel_is_safe(kernel: &Kernel, call: &Application) -> bool {
    let narrower = |argument: &Ptr, width: Width| {
        let narrow_types = [pg_sys::INT2OID, pg_sys::INT4OID];
        narrow_types[..width as usize / 32].contains(&argument.result_type())
    };
    match *kernel {
        Kernel::Integer(Arithmetic::Divide, _) => call.constant(1).is_some_and(|divisor| divisor != 0 && divisor != -1),
        Kernel::IntegerRemainder => call.constant(1).is_some_and(|divisor| divisor != 0),
        Kernel::Integer(_, width) => {
            let small = |argument| call.constant(argument).is_some_and(|value| value.unsigned_abs() < 1 << 15);
            call.arguments
                .iter()
                .enumerate()
                .all(|(i, argument)| narrower(argument, width) || (width != Width::Small && small(i)))
        }
        Kernel::Numeric(Arithmetic::Divide) => call.constant(1).and_then(Decimal::read).is_some_and(|by| by.units != 0),
        Kernel::NumericRound { precision, .. } => precision.is_none(),
        Kernel::Calendar(function) => {
            matches!(function, Function::Extract(..) | Function::Part(..) | Function::Cast(_, Moment::Date))
        }
        Kernel::IntegerSign(..)
        | Kernel::IntegerNarrow(_)
        | Kernel::Float(..)
        | Kernel::NumericToInteger(_)
        | Kernel::TextToInteger(_)
        | Kernel::TextToNumeric
        | Kernel::NumericToFloat => false,
        Kernel::Compare(..)
        | Kernel::Member { .. }
        | Kernel::Identity
        | Kernel::IntegerToFloat(_)
        | Kernel::IntegerToNumeric
        | Kernel::FloatSign(..)
        | Kernel::FloatWiden
        | Kernel::Numeric(_)
        | Kernel::NumericSign(_)
        | Kernel::Like { .. }
        | Kernel::Substring { .. }
        | Kernel::Length(..)
        | Kernel::Concatenate
        | Kernel::Unpad
        | Kernel::AsciiLike { .. }
        | Kernel::JsonbText(_)
        | Kernel::Upper(_)
        | Kernel::Lower(_) => true,
    }
}

/// Divides a qual into the conjuncts that may be tested on a whole batch first, and those that must then be tested
/// on each row only when it is asked for. Both keep their order.
pub fn split_qual(conjuncts: Vec<Ptr>) -> (Vec<Ptr>, Vec<Ptr>) {
    let (mut ahead, mut in_turn) = (Vec::new(), Vec::new());
    let mut after_volatile = false;
    for conjunct in conjuncts {
        let early = match in_turn.is_empty() {
            true => cannot_fail(conjunct) || fails_for_all_rows_or_none(conjunct),
            false => !after_volatile && cannot_fail(conjunct) && !may_run_subquery(conjunct),
        };
        after_volatile |= !early && is_volatile(conjunct);
        if early { &mut ahead } else { &mut in_turn }.push(conjunct);
    }
    (ahead, in_turn)
}

/// As `column > now() - interval '1 day'` does. The first row to reach it is reached in any order of evaluation.
fn fails_for_all_rows_or_none(conjunct: Ptr) -> bool {
    let shields =
        &mut |node: Ptr| matches!(node.tag(), NodeTag::T_BoolExpr | NodeTag::T_CaseExpr | NodeTag::T_CoalesceExpr);
    !contains(conjunct, shields) && !is_volatile(conjunct) && is_safe(conjunct, is_uniform)
}

/// Reading such a parameter may start an InitPlan.
fn may_run_subquery(expression: Ptr) -> bool {
    contains(expression, &mut |node| node.cast::<Param>().is_some_and(|param| param.paramkind == ParamKind::PARAM_EXEC))
}
