//! The parser's trees: permissions, grouping keys and tree walkers.

use std::ffi::c_void;

use pgrx::pg_sys::{self, List, Node, PlannerGlobal, Query, RTEKind, RangeTblEntry};

use crate::postgres::node::{Ptr, Tagged, list_of, nodes};

cfg_select! {
    feature = "pg15" => {
        /// The privileges that a query needs on a table or a view, which 15 keeps in the relation's own entry.
        pub type Permission = RangeTblEntry;
    }
    _ => {
        /// The privileges that a query needs on a table or a view.
        pub type Permission = pg_sys::RTEPermissionInfo;

        impl Tagged for Permission {
            const TAG: pg_sys::NodeTag = pg_sys::NodeTag::T_RTEPermissionInfo;
        }
    }
}

impl Ptr<Query> {
    /// A table has one, and so has a subquery that stands for a view.
    pub fn permission(self, entry: Ptr<RangeTblEntry>) -> Option<Ptr<Permission>> {
        cfg_select! {
            feature = "pg15" => match entry.query() {
                Some(definition) => definition.entries().next().filter(|first| first.is_view()),
                None => (entry.rtekind == RTEKind::RTE_RELATION).then_some(entry),
            },
            // SAFETY: the field is a list of these.
            _ => unsafe { nodes(self.rteperminfos) }.nth((entry.perminfoindex as usize).checked_sub(1)?),
        }
    }

    /// Makes `entry` the whole range table, to be read with the privileges that `permission` has on another table.
    pub fn set_only_entry(mut self, mut entry: Ptr<RangeTblEntry>, permission: Option<Ptr<Permission>>) {
        self.rtable = list_of([entry]);
        cfg_select! {
            feature = "pg15" => permission.into_iter().for_each(|permission| copy_privileges(permission, entry)),
            _ => {
                let mut own = permission.map_or_else(Ptr::make, Ptr::shallow_copy);
                (own.relid, own.inh) = (entry.relid, entry.inh);
                (self.rteperminfos, entry.perminfoindex) = (list_of([own]), 1);
            }
        }
    }

    /// The query, or a copy, in which everything above GROUP BY reads the keys as the columns of one entry.
    pub fn with_group_entry(self) -> Self {
        cfg_select! {
            feature = "pg18" => self,
            _ => super::grouping::add_entry(self),
        }
    }

    /// That entry's number, and the value of each key.
    pub fn group_entry(self) -> Option<(i32, Vec<Ptr>)> {
        cfg_select! {
            feature = "pg18" => {
                let (entry, index) = self.entries().zip(1..).find(|(entry, _)| entry.rtekind == RTEKind::RTE_GROUP)?;
                // SAFETY: a list of expressions.
                Some((index, unsafe { nodes(entry.groupexprs) }.collect()))
            }
            _ => super::grouping::entry(self),
        }
    }
}

impl Ptr<RangeTblEntry> {
    /// Whether this names a view that has not been replaced by its definition. A SELECT never reads such an entry,
    /// but 15 starts each view's definition with two of them.
    pub fn is_view(self) -> bool {
        self.rtekind == RTEKind::RTE_RELATION && self.relkind as u8 == pg_sys::RELKIND_VIEW
    }
}

impl Ptr<Permission> {
    pub fn is_granted(self) -> bool {
        // SAFETY: a valid node.
        unsafe {
            cfg_select! {
                feature = "pg15" => pg_sys::ExecCheckRTEPerms(self.raw()),
                _ => pg_sys::ExecCheckOneRelPerms(self.raw()),
            }
        }
    }

    /// Has the executor check this for `entry`, which is about to join the plan's range table.
    pub fn require_for(self, mut entry: Ptr<RangeTblEntry>, mut global: Ptr<PlannerGlobal>) {
        cfg_select! {
            feature = "pg15" => {
                (entry.rtekind, entry.relid, entry.relkind) = (self.rtekind, self.relid, self.relkind);
                entry.rellockmode = self.rellockmode;
                copy_privileges(self, entry);
            }
            _ => {
                // SAFETY: the list is null or holds permissions, and has one afterwards.
                unsafe {
                    global.finalrteperminfos = pg_sys::lappend(global.finalrteperminfos, self.raw());
                    entry.perminfoindex = (*global.finalrteperminfos).length as u32;
                }
            }
        }
    }
}

#[cfg(feature = "pg15")]
fn copy_privileges(from: Ptr<RangeTblEntry>, mut to: Ptr<RangeTblEntry>) {
    (to.requiredPerms, to.checkAsUser, to.selectedCols) = (from.requiredPerms, from.checkAsUser, from.selectedCols);
    (to.insertedCols, to.updatedCols) = (from.insertedCols, from.updatedCols);
}

/// The names of an entry's columns, and a `Var` of `varno` for each.
pub fn expand_entry(entry: Ptr<RangeTblEntry>, varno: i32, with_dropped: bool) -> (*mut List, *mut List) {
    let (mut names, mut columns) = (std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: a valid entry.
    unsafe {
        cfg_select! {
            feature = "pg18" => {
                let returning = pg_sys::VarReturningType::VAR_RETURNING_DEFAULT;
                pg_sys::expandRTE(entry.raw(), varno, 0, returning, -1, with_dropped, &mut names, &mut columns);
            }
            _ => {
                pg_sys::expandRTE(entry.raw(), varno, 0, -1, with_dropped, &mut names, &mut columns);
            }
        }
    }
    (names, columns)
}

pub type Mutator = unsafe extern "C-unwind" fn(*mut Node, *mut c_void) -> *mut Node;

/// 15 declares a mutator without its parameters.
#[cfg(feature = "pg15")]
pub(super) fn as_declared(mutator: Mutator) -> Option<unsafe extern "C-unwind" fn() -> *mut Node> {
    // SAFETY: PostgreSQL calls it with both arguments all the same.
    Some(unsafe { std::mem::transmute::<Mutator, unsafe extern "C-unwind" fn() -> *mut Node>(mutator) })
}

/// # Safety
/// The node is valid, and `mutator` understands `context`.
pub unsafe fn mutate_expression(node: *mut Node, mutator: Mutator, context: *mut c_void) -> *mut Node {
    // SAFETY: passed on to the caller.
    unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::expression_tree_mutator(node, as_declared(mutator), context),
            _ => pg_sys::expression_tree_mutator_impl(node, Some(mutator), context),
        }
    }
}

/// Whether a grouping key without columns keeps its value where the query repeats it, even in a grouping set that
/// lacks it. Before 18 only a true constant does, and `grouping.rs` does not take that for a mention of the key.
pub const KEEPS_CONSTANT_KEYS: bool = cfg!(feature = "pg18");

/// Whether the planner makes a join of an IN that refers to the outer row.
pub const JOINS_CORRELATED_IN: bool = cfg!(any(feature = "pg17", feature = "pg18"));
