//! The expressions that the optimizer's rules make up.

use pgrx::pg_sys::{self, Aggref, Oid};

use super::Database;
use super::templates::{hole, is_strict};
use crate::optimizer::ir::{Columns, Definition, Expr, Type};
use crate::optimizer::{Builtin, Split};
use crate::postgres::node::{Ptr, list_of};
use crate::postgres::version::{self, CompareType};
use crate::postgres::{expr, lookup};

const fn plain(oid: Oid) -> Type {
    Type { oid: oid.to_u32(), typmod: -1, collation: 0 }
}

pub const BIGINT: Type = plain(pg_sys::INT8OID);
const NUMERIC: Type = plain(pg_sys::NUMERICOID);

impl Database {
    /// A call of the template that `make` builds around holes for `args`.
    pub(super) fn apply<const N: usize>(
        &self,
        args: [Expr; N],
        columns: &Columns,
        make: impl FnOnce([Ptr; N]) -> Ptr,
    ) -> Expr {
        let holes = std::array::from_fn(|at| hole(at, args[at].ty(columns)));
        Expr::Call(self.templates.intern(make(holes)), args.into())
    }

    pub(super) fn builtin(&self, what: Builtin, columns: &Columns) -> Expr {
        match what {
            Builtin::Null(ty) => self.templates.constant(expr::null(ty).cast().expect("NULL is a constant")),
            Builtin::Bigint(value) => self.apply([], columns, |[]| expr::bigint(value)),
            Builtin::ZeroIfNull(value) => {
                self.apply([value], columns, |[value]| expr::coalesce(value, expr::bigint(0)))
            }
            Builtin::Choose(condition, then, otherwise) => {
                self.apply([condition, then, otherwise], columns, |[a, b, c]| expr::choice(a, b, c))
            }
            Builtin::Exceeds(left, right) => {
                let family = lookup::default_btree_family(pg_sys::INT8OID);
                let operator = family
                    .and_then(|family| lookup::family_member(family, [pg_sys::INT8OID; 2], CompareType::COMPARE_GT));
                let greater = operator
                    .and_then(|operator| self.templates.comparison(operator, Oid::INVALID, pg_sys::INT8OID, false));
                Expr::compare(greater.expect("bigints are ordered"), left, right)
            }
            Builtin::CountRows => self.apply([], columns, |[]| expr::aggregate(pg_sys::F_COUNT_, BIGINT, None).node()),
            Builtin::AnyValue(value) => self.apply([value], columns, |[value]| {
                let function = version::any_value(value.ty()).expect("the optimizer has asked");
                expr::aggregate(function, value.ty(), Some(value)).node()
            }),
            Builtin::RowNumber => self.apply([], columns, |[]| {
                let mut call = Ptr::<pg_sys::WindowFunc>::make();
                (call.winfnoid, call.wintype, call.location) = (pg_sys::F_ROW_NUMBER.into(), pg_sys::INT8OID, -1);
                call.node()
            }),
            Builtin::Filtered(call, condition) => self.filtered(call, condition, columns),
        }
    }

    /// An aggregate call that only takes the rows that also meet `condition`.
    fn filtered(&self, call: Expr, condition: Expr, columns: &Columns) -> Expr {
        let Expr::Call(template, mut args) = call else { unreachable!("an aggregate is a call") };
        let mut node = self.templates.node(&template).deep_copy().cast::<Aggref>().expect("an aggregate");
        let added = hole(args.len(), condition.ty(columns));
        node.aggfilter =
            node.filter().map_or(added, |own| expr::junction(pg_sys::BoolExprType::AND_EXPR, [added, own])).raw();
        args.push(condition);
        Expr::Call(self.templates.intern(node.node()), args)
    }

    /// Floats are left out: their sums depend on the order of addition, and so would differ more than they must.
    pub(super) fn split(&self, call: &Expr, columns: &mut Columns) -> Option<Split> {
        use pg_sys::{
            F_AVG_INT2, F_AVG_INT4, F_AVG_INT8, F_AVG_NUMERIC, F_COUNT_, F_COUNT_ANY, F_INT8_NUMERIC, F_NUMERIC_DIV,
        };
        use pg_sys::{F_SUM_INT2, F_SUM_INT4, F_SUM_INT8, F_SUM_NUMERIC, INT8OID, NUMERICOID};
        let Expr::Call(template, args) = call else { return None };
        let original = self
            .templates
            .node(template)
            .cast::<Aggref>()
            .filter(|_| call.aggregate().is_some_and(|facts| !facts.sorts))?;
        let (mut partial, mut combining) = (vec![], vec![]);
        // Aggregates the call's own input with `first`, and the results of that with `second`.
        let mut step = |first: u32, first_type: Type, second: u32, second_type: Type| {
            let mut node = original.deep_copy();
            (node.aggfnoid, node.aggtype) = (first.into(), first_type.oid.into());
            let part = self.define(Expr::Call(self.templates.intern(node.node()), args.clone()), &mut partial, columns);
            let whole = self.apply([part], columns, |[part]| expr::aggregate(second, second_type, Some(part)).node());
            self.define(whole, &mut combining, columns)
        };
        let to_bigint = |sum: Ptr| expr::function(F_INT8_NUMERIC, INT8OID, [sum]).node();
        let result = match original.aggfnoid.to_u32() {
            function @ (F_COUNT_ | F_COUNT_ANY) => {
                let sum = step(function, BIGINT, F_SUM_INT8, NUMERIC);
                self.apply([sum], columns, |[sum]| expr::coalesce(to_bigint(sum), expr::bigint(0)))
            }
            function @ (F_SUM_INT2 | F_SUM_INT4) => {
                let sum = step(function, BIGINT, F_SUM_INT8, NUMERIC);
                self.apply([sum], columns, |[sum]| to_bigint(sum))
            }
            function @ (F_SUM_INT8 | F_SUM_NUMERIC) => step(function, NUMERIC, F_SUM_NUMERIC, NUMERIC),
            function @ (F_AVG_INT2 | F_AVG_INT4 | F_AVG_INT8 | F_AVG_NUMERIC) => {
                let sum = match function {
                    F_AVG_INT2 => step(F_SUM_INT2, BIGINT, F_SUM_INT8, NUMERIC),
                    F_AVG_INT4 => step(F_SUM_INT4, BIGINT, F_SUM_INT8, NUMERIC),
                    F_AVG_INT8 => step(F_SUM_INT8, NUMERIC, F_SUM_NUMERIC, NUMERIC),
                    _ => step(F_SUM_NUMERIC, NUMERIC, F_SUM_NUMERIC, NUMERIC),
                };
                // The count is 0 only where the sum is NULL.
                let count = step(F_COUNT_ANY, BIGINT, F_SUM_INT8, NUMERIC);
                self.apply([sum, count], columns, |parts| expr::function(F_NUMERIC_DIV, NUMERICOID, parts).node())
            }
            function
                if !template.facts.can_fail
                    && crate::postgres::aggregate::sort_operator(original.aggfnoid).is_some() =>
            {
                step(function, template.ty, function, template.ty)
            }
            _ => return None,
        };
        let input = original.inputs().next().and_then(|input| input.value());
        let ignores_null_rows = input.is_some_and(|input| input.has_columns() && is_strict(input));
        Some(Split { partial, combining, result, ignores_null_rows })
    }

    fn define(&self, value: Expr, definitions: &mut Vec<Definition>, columns: &mut Columns) -> Expr {
        let column = columns.add(self.describe_type(value.ty(columns)));
        definitions.push((column, value));
        Expr::Column(column)
    }

    /// `generate_series(1, count)`, which repeats a row.
    pub(super) fn repetition(&self, count: Expr, columns: &Columns) -> Expr {
        self.apply([count], columns, |[count]| {
            let mut call = expr::function(pg_sys::F_GENERATE_SERIES_INT8_INT8, pg_sys::INT8OID, []);
            (call.args, call.funcretset) = (list_of([expr::bigint(1), count]), true);
            call.node()
        })
    }
}
