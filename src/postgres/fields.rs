//! Safe access to the pointer fields of query nodes.

use pgrx::pg_sys::{self, Node, Oid};

use super::list;
use super::node::{Ptr, Walk, nodes, visit_child};

/// `name: field -> [T]` reads a list of nodes, `-> Option<T>` a node that may be missing, `-> Oids` and
/// `-> Integers` a list of those, and `-> &CStr` a name.
macro_rules! fields {
    ($($owner:ident { $($method:ident: $field:ident -> $shape:tt $(<$node:ty>)?,)* })*) => {
        $(impl Ptr<pg_sys::$owner> { $(fields!(@one $method $field $shape $($node)?);)* })*
    };
    (@one $method:ident $field:ident [$node:ty]) => {
        pub fn $method(self) -> impl DoubleEndedIterator<Item = Ptr<$node>> + ExactSizeIterator + Clone {
            // SAFETY: PostgreSQL documents this field as such a list, and it lives as long as its owner.
            unsafe { nodes(self.$field) }
        }
    };
    (@one $method:ident $field:ident Option $node:ty) => {
        pub fn $method(self) -> Option<Ptr<$node>> {
            // SAFETY: PostgreSQL documents this field as null or such a node, and it lives as long as its owner.
            unsafe { Ptr::new(self.$field.cast()) }
        }
    };
    (@one $method:ident $field:ident Oids) => {
        pub fn $method(self) -> impl ExactSizeIterator<Item = Oid> {
            // SAFETY: PostgreSQL documents this field as a list of OIDs.
            unsafe { list::oids(self.$field) }
        }
    };
    (@one $method:ident $field:ident Integers) => {
        pub fn $method(self) -> impl ExactSizeIterator<Item = i32> {
            // SAFETY: PostgreSQL documents this field as a list of integers.
            unsafe { list::integers(self.$field) }
        }
    };
    (@one $method:ident $field:ident Name) => {
        pub fn $method(self) -> std::ffi::CString {
            // SAFETY: the parser always sets this name.
            unsafe { std::ffi::CStr::from_ptr(self.$field) }.to_owned()
        }
    };
}

fields! {
    Query {
        ctes: cteList -> [pg_sys::CommonTableExpr],
        entries: rtable -> [pg_sys::RangeTblEntry],
        join_tree: jointree -> Option<pg_sys::FromExpr>,
        targets: targetList -> [pg_sys::TargetEntry],
        group_by: groupClause -> [pg_sys::SortGroupClause],
        having: havingQual -> Option<Node>,
        windows: windowClause -> [pg_sys::WindowClause],
        distinct: distinctClause -> [pg_sys::SortGroupClause],
        order_by: sortClause -> [pg_sys::SortGroupClause],
        offset: limitOffset -> Option<Node>,
        limit: limitCount -> Option<Node>,
        set_operation: setOperations -> Option<Node>,
    }
    RangeTblEntry {
        names: eref -> Option<pg_sys::Alias>,
        query: subquery -> Option<pg_sys::Query>,
        sample: tablesample -> Option<Node>,
        calls: functions -> [pg_sys::RangeTblFunction],
        rows: values_lists -> Option<pg_sys::List>,
        table_function: tablefunc -> Option<Node>,
        policies: securityQuals -> [Node],
        cte_name: ctename -> Name,
    }
    Alias { name: aliasname -> Name, }
    RangeTblFunction { call: funcexpr -> Option<Node>, }
    FromExpr { items: fromlist -> [Node], condition: quals -> Option<Node>, }
    JoinExpr { left: larg -> Option<Node>, right: rarg -> Option<Node>, condition: quals -> Option<Node>, }
    CommonTableExpr { name: ctename -> Name, query: ctequery -> Option<pg_sys::Query>, }
    SetOperationStmt {
        left: larg -> Option<Node>,
        right: rarg -> Option<Node>,
        types: colTypes -> Oids,
        typmods: colTypmods -> Integers,
        collations: colCollations -> Oids,
        keys: groupClauses -> [pg_sys::SortGroupClause],
    }
    WindowClause {
        partition_by: partitionClause -> [pg_sys::SortGroupClause],
        order_by: orderClause -> [pg_sys::SortGroupClause],
        start: startOffset -> Option<Node>,
        end: endOffset -> Option<Node>,
    }
    TargetEntry { value: expr -> Option<Node>, }
    SubLink { test: testexpr -> Option<Node>, query: subselect -> Option<pg_sys::Query>, }
    BoolExpr { operands: args -> [Node], }
    FuncExpr { operands: args -> [Node], }
    OpExpr { operands: args -> [Node], }
    ScalarArrayOpExpr { operands: args -> [Node], }
    SubPlan { results: setParam -> Integers, }
    BooleanTest { operand: arg -> Option<Node>, }
    NullTest { operand: arg -> Option<Node>, }
    RelabelType { operand: arg -> Option<Node>, }
    Aggref { inputs: args -> [pg_sys::TargetEntry], filter: aggfilter -> Option<Node>, order_by: aggorder -> [pg_sys::SortGroupClause], }
    GroupingFunc { references: refs -> Integers, }
    ProjectionPath { input: subpath -> Option<pg_sys::Path>, }
    SortPath { input: subpath -> Option<pg_sys::Path>, }
    Plan { outputs: targetlist -> [pg_sys::TargetEntry], outer: lefttree -> Option<pg_sys::Plan>, init_plans: initPlan -> [pg_sys::SubPlan], }
    PlanState { planned: plan -> Option<pg_sys::Plan>, estate: state -> Option<pg_sys::EState>, }
    PlannedStmt { plan: planTree -> Option<pg_sys::Plan>, dependencies: invalItems -> [pg_sys::PlanInvalItem], }
}

impl Ptr<pg_sys::List> {
    pub fn items(self) -> impl ExactSizeIterator<Item = Ptr> + Clone {
        // SAFETY: a node tagged `T_List` holds nodes.
        unsafe { nodes(self.raw()) }
    }
}

impl Ptr<pg_sys::RangeTblEntry> {
    /// What a join's column stands for; nothing if it has been dropped.
    pub fn join_column(self, attno: i16) -> Option<Ptr> {
        // SAFETY: a list of expressions, with nulls for dropped columns.
        unsafe { list::pointers(self.joinaliasvars).nth(attno as usize - 1).and_then(|column| Ptr::new(column)) }
    }
}

impl Ptr<pg_sys::Query> {
    /// Counts from 1.
    pub fn entry(self, index: i32) -> Ptr<pg_sys::RangeTblEntry> {
        self.entries().nth(index as usize - 1).expect("the range table has the entry")
    }

    /// Each grouping set as sort-group references, the smallest first.
    pub fn grouping_sets(self) -> Option<Vec<Vec<u32>>> {
        unsafe extern "C-unwind" {
            fn expand_grouping_sets(sets: *mut pg_sys::List, distinct: bool, limit: i32) -> *mut pg_sys::List;
        }
        // SAFETY: the function takes the query's own field, and returns lists of integers, null for an empty set.
        (!self.groupingSets.is_null()).then(|| unsafe {
            let sets =
                pg_sys::ffi::pg_guard_ffi_boundary(|| expand_grouping_sets(self.groupingSets, self.groupDistinct, -1));
            list::pointers(sets).map(|set| list::integers(set).map(|reference| reference as u32).collect()).collect()
        })
    }

    /// Whether `test` holds for one of the query's expressions or subqueries. Join columns are left out.
    pub fn any_part(self, mut test: impl FnMut(Ptr) -> bool) -> bool {
        let flags = pg_sys::QTW_IGNORE_JOINALIASES as i32;
        // SAFETY: a valid query, and the context that the walker expects.
        Walk::run(&mut test, |walk| unsafe { pg_sys::query_tree_walker(self.raw(), Some(visit_child), walk, flags) })
    }
}
