//! Typed access to PostgreSQL's node trees.

use std::any::Any;
use std::ffi::c_void;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;

use pgrx::pg_sys::{self, List, Node, NodeTag, Oid};

use super::list;

/// A struct of PostgreSQL's that starts with a node tag.
pub trait Tagged: Sized {
    const TAG: NodeTag;
}

macro_rules! tagged {
    ($($name:ident = $tag:ident),* $(,)?) => {
        $(impl Tagged for pg_sys::$name { const TAG: NodeTag = NodeTag::$tag; })*
    };
}

// Expressions.
tagged! {
    Aggref = T_Aggref, ArrayCoerceExpr = T_ArrayCoerceExpr, ArrayExpr = T_ArrayExpr, BoolExpr = T_BoolExpr,
    BooleanTest = T_BooleanTest, CaseExpr = T_CaseExpr, CaseTestExpr = T_CaseTestExpr, CaseWhen = T_CaseWhen,
    CoalesceExpr = T_CoalesceExpr, CoerceViaIO = T_CoerceViaIO, Const = T_Const, FuncExpr = T_FuncExpr,
    GroupingFunc = T_GroupingFunc, MinMaxExpr = T_MinMaxExpr, NullTest = T_NullTest, OpExpr = T_OpExpr,
    Param = T_Param, RelabelType = T_RelabelType, RowExpr = T_RowExpr, ScalarArrayOpExpr = T_ScalarArrayOpExpr,
    SubLink = T_SubLink, SubPlan = T_SubPlan, TargetEntry = T_TargetEntry, Var = T_Var, WindowFunc = T_WindowFunc,
}

// Queries and the planner's state.
tagged! {
    Alias = T_Alias, CommonTableExpr = T_CommonTableExpr, FromExpr = T_FromExpr, JoinExpr = T_JoinExpr, List = T_List,
    PlannerGlobal = T_PlannerGlobal, PlannerInfo = T_PlannerInfo, Query = T_Query, RangeTblEntry = T_RangeTblEntry,
    RangeTblRef = T_RangeTblRef, RelOptInfo = T_RelOptInfo, ProjectionPath = T_ProjectionPath, SortPath = T_SortPath,
    RangeTblFunction = T_RangeTblFunction, PlanInvalItem = T_PlanInvalItem, SetOperationStmt = T_SetOperationStmt, SortGroupClause = T_SortGroupClause,
}

// Executor states.
tagged! { AggState = T_AggState }

// Plans.
tagged! {
    Agg = T_Agg, Append = T_Append, CteScan = T_CteScan, CustomScan = T_CustomScan, FunctionScan = T_FunctionScan,
    Gather = T_Gather, GatherMerge = T_GatherMerge, Hash = T_Hash, HashJoin = T_HashJoin,
    IncrementalSort = T_IncrementalSort, Limit = T_Limit, Material = T_Material, Memoize = T_Memoize,
    MergeAppend = T_MergeAppend, MergeJoin = T_MergeJoin, NamedTuplestoreScan = T_NamedTuplestoreScan,
    NestLoop = T_NestLoop, NestLoopParam = T_NestLoopParam, PlannedStmt = T_PlannedStmt, ProjectSet = T_ProjectSet,
    RecursiveUnion = T_RecursiveUnion, SeqScan = T_SeqScan, Result = T_Result, Sort = T_Sort, SubqueryScan = T_SubqueryScan,
    TableFuncScan = T_TableFuncScan, Unique = T_Unique, ValuesScan = T_ValuesScan, WindowAgg = T_WindowAgg,
    WorkTableScan = T_WorkTableScan, ForeignScan = T_ForeignScan,
}

/// A non-null pointer to a node in a memory context that outlives every use of the handle.
pub struct Ptr<T = Node>(NonNull<T>);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Deref for Ptr<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the handle's invariant.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Ptr<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the handle's invariant; a backend has one thread.
        unsafe { self.0.as_mut() }
    }
}

impl<T: Tagged> Ptr<T> {
    /// A zeroed node in the current memory context, as `makeNode` gives.
    pub fn make() -> Self {
        // SAFETY: `palloc0` never returns null, all zeroes is a valid node, and every node starts with its tag.
        unsafe {
            let node = pg_sys::palloc0(size_of::<T>()).cast::<Node>();
            (*node).type_ = T::TAG;
            Self(NonNull::new_unchecked(node.cast()))
        }
    }
}

impl<T> Ptr<T> {
    /// # Safety
    /// `pointer` is null or points to a node of type `T` that outlives every use of the handle.
    pub unsafe fn new(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    /// The pointer, as whichever base struct the callee asks for.
    pub fn raw<U>(self) -> *mut U {
        self.0.as_ptr().cast()
    }

    pub fn node(self) -> Ptr {
        Ptr(self.0.cast())
    }

    pub fn tag(self) -> NodeTag {
        self.node().type_
    }

    /// The node as a `U`, if its tag says that it is one.
    pub fn cast<U: Tagged>(self) -> Option<Ptr<U>> {
        (self.tag() == U::TAG).then(|| Ptr(self.0.cast()))
    }

    /// A copy of this node alone, which shares its children.
    pub fn shallow_copy(self) -> Self
    where
        T: Tagged + Copy,
    {
        let mut copy = Self::make();
        *copy = *self;
        copy
    }

    /// A deep copy in the current memory context.
    pub fn deep_copy(self) -> Self {
        // SAFETY: the copy of a valid node is a valid node of the same type.
        unsafe { Self(NonNull::new_unchecked(pg_sys::copyObjectImpl(self.raw()).cast())) }
    }

    pub fn equals<U>(self, other: Ptr<U>) -> bool {
        // SAFETY: both are valid nodes.
        unsafe { pg_sys::equal(self.raw(), other.raw()) }
    }

    pub fn result_type(self) -> Oid {
        // SAFETY: a valid node; PostgreSQL raises an error if it is no expression.
        unsafe { pg_sys::exprType(self.raw()) }
    }

    pub fn result_typmod(self) -> i32 {
        // SAFETY: a valid node.
        unsafe { pg_sys::exprTypmod(self.raw()) }
    }

    pub fn result_collation(self) -> Oid {
        // SAFETY: a valid node; PostgreSQL raises an error if it is no expression.
        unsafe { pg_sys::exprCollation(self.raw()) }
    }

    /// Whether `test` holds for a direct child of this expression. Recurse in `test` to search the whole tree.
    pub fn any_child(self, mut test: impl FnMut(Ptr) -> bool) -> bool {
        // SAFETY: a valid node, and the context that the walker expects.
        Walk::run(&mut test, |walk| unsafe { pg_sys::expression_tree_walker(self.raw(), Some(visit_child), walk) })
    }

    /// Calls `visit` on each `Var` of an expression without subqueries.
    pub fn visit_vars(self, visit: &mut dyn FnMut(Ptr<pg_sys::Var>)) {
        self.cast().into_iter().for_each(&mut *visit);
        self.any_child(|child| {
            child.visit_vars(visit);
            false
        });
    }

    /// A copy of this expression with `change` applied to each direct child, which may be a `List`.
    pub fn map_children(self, mut change: impl FnMut(Ptr) -> Ptr) -> Self {
        // SAFETY: a valid node gives a valid copy, and the context is what the mutator expects.
        Walk::run(&mut change, |walk| unsafe {
            Self(NonNull::new_unchecked(super::version::mutate_expression(self.raw(), change_child, walk).cast()))
        })
    }
}

/// A closure for PostgreSQL to call. Its panic is carried past PostgreSQL's frames, and so stays a panic.
pub(super) struct Walk<'a, R> {
    step: &'a mut dyn FnMut(Ptr) -> R,
    panic: Option<Box<dyn Any + Send>>,
}

impl<'a, R> Walk<'a, R> {
    pub fn run<T>(step: &'a mut dyn FnMut(Ptr) -> R, start: impl FnOnce(*mut c_void) -> T) -> T {
        let mut walk = Walk { step, panic: None };
        let result = start((&raw mut walk).cast());
        walk.panic.map_or(result, |panic| resume_unwind(panic))
    }

    /// Nothing once the closure has panicked.
    fn step(&mut self, node: Ptr) -> Option<R> {
        if self.panic.is_some() {
            return None;
        }
        catch_unwind(AssertUnwindSafe(|| (self.step)(node))).map_err(|panic| self.panic = Some(panic)).ok()
    }
}

/// A tree walker whose context is a `Walk<bool>`.
pub(super) unsafe extern "C-unwind" fn visit_child(node: *mut Node, walk: *mut c_void) -> bool {
    // SAFETY: PostgreSQL passes a child node or null, and the context that the walk began with.
    unsafe { Ptr::new(node).is_some_and(|node| (*walk.cast::<Walk<bool>>()).step(node).unwrap_or(true)) }
}

/// A tree mutator whose context is a `Walk<Ptr>`.
pub(super) unsafe extern "C-unwind" fn change_child(node: *mut Node, walk: *mut c_void) -> *mut Node {
    // SAFETY: PostgreSQL passes a child node or null, and the context that the walk began with.
    unsafe { Ptr::new(node).and_then(|node| (*walk.cast::<Walk<Ptr>>()).step(node)).map_or(node, Ptr::raw) }
}

/// # Safety
/// `list` is null or a list of nodes of type `T`, none null, that outlive every use of the handles.
pub unsafe fn nodes<T>(list: *const List) -> impl DoubleEndedIterator<Item = Ptr<T>> + ExactSizeIterator + Clone {
    // SAFETY: passed on to the caller.
    unsafe { list::pointers::<T>(list).map(|node| Ptr::new(node).expect("a list of nodes holds no null")) }
}

/// A new list of nodes in the current memory context.
pub fn list_of<T>(nodes: impl IntoIterator<Item = Ptr<T>>) -> *mut List {
    list::of_pointers(nodes.into_iter().map(Ptr::raw::<Node>))
}
