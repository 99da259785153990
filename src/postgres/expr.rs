//! Making and examining expression nodes.

use pgrx::pg_sys::{self, BoolExprType, CoercionForm, Datum, Node, NodeTag, Oid};

use super::node::{Ptr, list_of, nodes};
use super::version;
use crate::optimizer::ir::Type;

/// Takes a node that PostgreSQL has just made.
///
/// # Safety
/// `node` is a valid node.
pub(super) unsafe fn made<T>(node: *mut T) -> Ptr {
    // SAFETY: passed on to the caller.
    unsafe { Ptr::new(node.cast()) }.expect("PostgreSQL returns a node")
}

pub fn var(varno: i32, attno: i16, ty: Type) -> Ptr {
    // SAFETY: takes plain values.
    unsafe { made(pg_sys::makeVar(varno, attno, ty.oid.into(), ty.typmod, ty.collation.into(), 0)) }
}

pub fn exec_param(id: i32, ty: Type) -> Ptr {
    let mut param = Ptr::<pg_sys::Param>::make();
    (param.paramkind, param.paramid, param.location) = (pg_sys::ParamKind::PARAM_EXEC, id, -1);
    (param.paramtype, param.paramtypmod, param.paramcollid) = (ty.oid.into(), ty.typmod, ty.collation.into());
    param.node()
}

pub fn null(ty: Type) -> Ptr {
    // SAFETY: takes plain values.
    unsafe { made(pg_sys::makeNullConst(ty.oid.into(), ty.typmod, ty.collation.into())) }
}

pub fn boolean(value: Option<bool>) -> Ptr {
    // SAFETY: takes plain values.
    unsafe { made(pg_sys::makeBoolConst(value == Some(true), value.is_none())) }
}

pub fn bigint(value: i64) -> Ptr {
    // SAFETY: a bigint is passed by value.
    unsafe { made(pg_sys::makeConst(pg_sys::INT8OID, -1, Oid::INVALID, 8, Datum::from(value), false, true)) }
}

pub fn junction(kind: BoolExprType::Type, operands: impl IntoIterator<Item = Ptr>) -> Ptr {
    let mut junction = Ptr::<pg_sys::BoolExpr>::make();
    (junction.boolop, junction.args, junction.location) = (kind, list_of(operands), -1);
    junction.node()
}

pub fn null_test(kind: pg_sys::NullTestType::Type, operand: Ptr) -> Ptr {
    let mut test = Ptr::<pg_sys::NullTest>::make();
    (test.nulltesttype, test.arg, test.location) = (kind, operand.raw(), -1);
    test.node()
}

/// A boolean operator.
pub fn comparison(operator: Oid, collation: Oid, operands: [Ptr; 2]) -> Ptr<pg_sys::OpExpr> {
    let mut call = Ptr::<pg_sys::OpExpr>::make();
    (call.opno, call.opfuncid, call.opresulttype) =
        (operator, super::lookup::operator_function(operator), pg_sys::BOOLOID);
    (call.inputcollid, call.args, call.location) = (collation, list_of(operands), -1);
    call
}

/// IS NOT DISTINCT FROM, by the given equality.
pub fn not_distinct(mut equality: Ptr<pg_sys::OpExpr>) -> Ptr {
    equality.xpr.type_ = NodeTag::T_DistinctExpr;
    junction(BoolExprType::NOT_EXPR, [equality.node()])
}

/// A call of a built-in function without collations.
pub fn function(function: u32, result: Oid, arguments: impl IntoIterator<Item = Ptr>) -> Ptr<pg_sys::FuncExpr> {
    let mut call = Ptr::<pg_sys::FuncExpr>::make();
    (call.funcid, call.funcresulttype, call.args, call.location) = (function.into(), result, list_of(arguments), -1);
    call
}

/// A call of a built-in aggregate that works under the collation of its result.
pub fn aggregate(function: u32, result: Type, argument: Option<Ptr>) -> Ptr<pg_sys::Aggref> {
    let mut call = Ptr::<pg_sys::Aggref>::make();
    (call.aggfnoid, call.aggtype, call.aggkind) = (function.into(), result.oid.into(), b'n' as _);
    (call.aggcollid, call.inputcollid) = (result.collation.into(), result.collation.into());
    (call.args, call.aggargtypes) = (target_list(argument), super::list::of_oids(argument.map(Ptr::result_type)));
    (call.aggstar, call.location) = (argument.is_none(), -1);
    call
}

pub fn coalesce(first: Ptr, second: Ptr) -> Ptr {
    let mut call = Ptr::<pg_sys::CoalesceExpr>::make();
    (call.coalescetype, call.args, call.location) = (first.result_type(), list_of([first, second]), -1);
    call.node()
}

pub fn choice(condition: Ptr, then: Ptr, otherwise: Ptr) -> Ptr {
    let (mut case, mut arm) = (Ptr::<pg_sys::CaseExpr>::make(), Ptr::<pg_sys::CaseWhen>::make());
    (arm.expr, arm.result, arm.location) = (condition.raw(), then.raw(), -1);
    (case.casetype, case.casecollid, case.location) = (then.result_type(), then.result_collation(), -1);
    (case.args, case.defresult) = (list_of([arm]), otherwise.raw());
    case.node()
}

pub fn target_list(values: impl IntoIterator<Item = Ptr>) -> *mut pg_sys::List {
    list_of(values.into_iter().zip(1..).map(|(value, number)| {
        let mut entry = Ptr::<pg_sys::TargetEntry>::make();
        (entry.expr, entry.resno) = (value.raw(), number);
        entry
    }))
}

/// A range table entry's columns as `Var`s of `varno`, with nothing for a dropped one.
pub fn columns_of(entry: Ptr<pg_sys::RangeTblEntry>, varno: i32) -> Vec<Option<Ptr>> {
    expand(entry, varno, true).1.map(|column| (column.tag() != NodeTag::T_Const).then_some(column)).collect()
}

/// A range table entry's whole row, as a constructor over its columns.
pub fn whole_row(entry: Ptr<pg_sys::RangeTblEntry>, varno: i32, ty: Oid) -> Ptr {
    let (names, columns) = expand(entry, varno, ty != pg_sys::RECORDOID);
    let mut row = Ptr::<pg_sys::RowExpr>::make();
    (row.args, row.row_typeid, row.row_format, row.location) =
        (list_of(columns), super::lookup::base_type(ty), CoercionForm::COERCE_IMPLICIT_CAST, -1);
    row.colnames = if ty == pg_sys::RECORDOID { names } else { std::ptr::null_mut() };
    // A function may return a domain over a composite type.
    row.node().relabeled(Type { oid: ty.into(), typmod: -1, collation: 0 })
}

fn expand(
    entry: Ptr<pg_sys::RangeTblEntry>,
    varno: i32,
    with_dropped: bool,
) -> (*mut pg_sys::List, impl Iterator<Item = Ptr>) {
    let (names, columns) = version::expand_entry(entry, varno, with_dropped);
    // SAFETY: a list of expressions.
    (names, unsafe { nodes(columns) })
}

/// A set of the given numbers, in the current memory context.
pub fn bitmap(members: impl IntoIterator<Item = i32>) -> *mut pg_sys::Bitmapset {
    // SAFETY: the set is null or came from `bms_add_member`.
    members.into_iter().fold(std::ptr::null_mut(), |set, member| unsafe { pg_sys::bms_add_member(set, member) })
}

/// An array in the current memory context.
pub fn array<T: Copy>(items: impl IntoIterator<Item = T>) -> *mut T {
    let items: Vec<T> = items.into_iter().collect();
    // SAFETY: the allocation has room for all items, and `palloc` aligns it for any plain type.
    unsafe {
        let array = pg_sys::palloc(size_of_val(&items[..])).cast::<T>();
        array.copy_from_nonoverlapping(items.as_ptr(), items.len());
        array
    }
}

/// A C string in the current memory context.
pub fn text(text: impl AsRef<[u8]>) -> *mut std::ffi::c_char {
    array(text.as_ref().iter().copied().chain([0])).cast()
}

macro_rules! questions {
    ($($(#[$doc:meta])* $method:ident = $function:ident;)*) => {
        $($(#[$doc])* pub fn $method(self) -> bool {
            // SAFETY: the function only reads a valid expression.
            unsafe { pg_sys::$function(self.raw()) }
        })*
    };
}

impl Ptr<Node> {
    questions! {
        calls_volatile = contain_volatile_functions;
        calls_mutable = contain_mutable_functions;
        calls_nonstrict = contain_nonstrict_functions;
        /// Whether a column reaches a function that is not leakproof.
        leaks_columns = contain_leaked_vars;
        has_columns = contain_var_clause;
    }

    pub fn ty(self) -> Type {
        Type { oid: self.result_type().into(), typmod: self.result_typmod(), collation: self.result_collation().into() }
    }

    /// Whether this node, or one below it in the same query, meets `test`.
    pub fn contains(self, test: &impl Fn(Ptr) -> bool) -> bool {
        test(self) || (self.tag() != NodeTag::T_Query && self.any_child(|child| child.contains(test)))
    }

    /// Whether this node itself is a call that returns a set.
    pub fn returns_set(self) -> bool {
        self.cast::<pg_sys::FuncExpr>().is_some_and(|call| call.funcretset)
            || self.cast::<pg_sys::OpExpr>().is_some_and(|call| call.opretset)
    }

    /// The operator call that an IS DISTINCT FROM is made of.
    pub fn as_distinct_test(self) -> Option<Ptr<pg_sys::OpExpr>> {
        // SAFETY: `DistinctExpr` is another name for `OpExpr`.
        (self.tag() == NodeTag::T_DistinctExpr).then(|| unsafe { Ptr::new(self.raw()) })?
    }

    /// The value of an integer constant.
    pub fn as_integer(self) -> Option<i64> {
        let constant = self.cast::<pg_sys::Const>()?;
        constant.lane().filter(|_| [pg_sys::INT2OID, pg_sys::INT4OID, pg_sys::INT8OID].contains(&constant.consttype))
    }

    /// How many elements an array has, if that shows without running it.
    pub fn array_length(self) -> Option<u32> {
        let is_known = self.cast::<pg_sys::Const>().is_some_and(|array| !array.constisnull)
            || self.cast::<pg_sys::ArrayExpr>().is_some_and(|array| !array.multidims);
        is_known.then(|| version::array_length(self))
    }

    /// The same for equal expressions, and mostly different for others.
    pub fn fingerprint(self) -> u64 {
        let mut hash = self.tag() as u64;
        if let Some(constant) = self.cast::<pg_sys::Const>().filter(|constant| !constant.constisnull) {
            hash ^= constant.value_hash() << 8;
        }
        self.any_child(|child| {
            hash = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(7) ^ child.fingerprint();
            false
        });
        hash
    }

    /// This expression with the type and collation of a set operation's column.
    pub fn coerced(self, ty: Type) -> Ptr {
        // The parser leaves a literal with COLLATE untyped, and only a constant can be coerced from that.
        if self.result_type() == pg_sys::UNKNOWNOID {
            let mut read = Ptr::<pg_sys::CoerceViaIO>::make();
            (read.arg, read.resulttype, read.resultcollid) = (self.raw(), ty.oid.into(), ty.collation.into());
            (read.coerceformat, read.location) = (CoercionForm::COERCE_IMPLICIT_CAST, -1);
            return read.node();
        }
        // SAFETY: a valid expression, which the parser has already found coercible.
        let typed = unsafe {
            made(pg_sys::coerce_to_common_type(std::ptr::null_mut(), self.raw(), ty.oid.into(), c"UNION".as_ptr()))
        };
        typed.relabeled(Type { typmod: typed.result_typmod(), ..ty })
    }

    /// This expression as a value of a type with the same representation.
    fn relabeled(self, ty: Type) -> Ptr {
        let (oid, collation, form) = (ty.oid.into(), ty.collation.into(), CoercionForm::COERCE_IMPLICIT_CAST);
        // SAFETY: a valid expression.
        unsafe { made(pg_sys::applyRelabelType(self.raw(), oid, ty.typmod, collation, form, -1, false)) }
    }

    /// A copy as it would be written so many query levels further out.
    pub fn lifted(self, levels: u32) -> Ptr {
        let copy = self.deep_copy();
        // SAFETY: changes the fresh copy in place.
        unsafe { pg_sys::IncrementVarSublevelsUp(copy.raw(), -(levels as i32), 0) };
        copy
    }

    /// A few words for a trace.
    pub fn label(self) -> String {
        let function = self
            .cast::<pg_sys::FuncExpr>()
            .map(|call| call.funcid)
            .or(self.cast::<pg_sys::OpExpr>().map(|call| call.opfuncid));
        let function = function.or(self.cast::<pg_sys::Aggref>().map(|call| call.aggfnoid));
        // SAFETY: both functions return a C string for an existing function and for a constant.
        let text = unsafe {
            match (function, self.tag()) {
                (Some(function), _) => pg_sys::get_func_name(function),
                (None, NodeTag::T_Const) => pg_sys::deparse_expression(self.raw(), std::ptr::null_mut(), false, false),
                (None, tag) => return format!("{tag:?}").split_off(2),
            }
        };
        // SAFETY: see above.
        unsafe { std::ffi::CStr::from_ptr(text) }.to_string_lossy().chars().take(40).collect()
    }
}

impl Ptr<pg_sys::Const> {
    fn value_hash(self) -> u64 {
        if self.constbyval {
            return self.constvalue.value() as u64;
        }
        // SAFETY: a constant that is not NULL points to a value of the size that its type gives.
        let bytes = unsafe {
            let size = if self.constlen == -1 {
                pgrx::varsize_any(self.constvalue.cast_mut_ptr())
            } else {
                self.constlen.max(0) as usize
            };
            std::slice::from_raw_parts(self.constvalue.cast_mut_ptr::<u8>(), size.min(256))
        };
        std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), bytes)
    }
}

impl Ptr<pg_sys::Aggref> {
    /// Makes this call one phase of a parallel aggregation.
    pub fn mark(self, split: pg_sys::AggSplit::Type) {
        // SAFETY: a valid call whose transition type is resolved.
        unsafe { pg_sys::mark_partial_aggref(self.raw(), split) }
    }
}

/// A list that is not empty, as a node.
pub fn node_list<T>(items: impl IntoIterator<Item = Ptr<T>>) -> Ptr {
    // SAFETY: a list of nodes is a node.
    unsafe { made(list_of(items)) }
}
