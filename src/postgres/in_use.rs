//! Keeps a session from changing a partition under one of its own running queries.
//!
//! PostgreSQL refuses to truncate, alter or drop a table that the session has open. A scan opens a leaf only when it
//! reads it, so the leaves that it may yet read are held open for the length of each such statement.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, List, NodeTag, Oid};

use super::{list, version};

/// The statements that PostgreSQL refuses for a table in use, of those that can run while a query does.
const CHANGES: [NodeTag; 7] = [
    NodeTag::T_AlterTableStmt,
    NodeTag::T_ClusterStmt,
    NodeTag::T_DropOwnedStmt,
    NodeTag::T_DropStmt,
    NodeTag::T_IndexStmt,
    NodeTag::T_ReindexStmt,
    NodeTag::T_TruncateStmt,
];

thread_local! {
    static CLAIMS: RefCell<Vec<Weak<[Oid]>>> = const { RefCell::new(Vec::new()) };
}

/// Locked tables that count as in use for as long as this lives.
pub struct Claim {
    _tables: Rc<[Oid]>,
}

impl Claim {
    pub fn new(tables: impl Iterator<Item = Oid>) -> Self {
        let tables: Rc<[Oid]> = tables.collect();
        CLAIMS.with_borrow_mut(|claims| {
            claims.retain(|claim| claim.strong_count() > 0);
            claims.push(Rc::downgrade(&tables));
        });
        Self { _tables: tables }
    }
}

fn live_claims() -> Vec<Rc<[Oid]>> {
    CLAIMS.with_borrow(|claims| claims.iter().filter_map(Weak::upgrade).collect())
}

/// Runs a utility statement of this kind. An error may jump over it, and closes the tables.
#[inline]
pub fn holding_claims(kind: NodeTag, run: impl FnOnce() + Copy) {
    let opened = if CHANGES.contains(&kind) { open_claimed() } else { std::ptr::null_mut() };
    let transaction = version::local_transaction();
    run();
    // A statement that commits has closed the tables.
    if !opened.is_null() && version::local_transaction() == transaction {
        // SAFETY: the list is the one just made, in this transaction.
        unsafe { close_claimed(opened) };
    }
}

#[pg_guard]
extern "C-unwind" fn open_claimed() -> *mut List {
    // SAFETY: takes any OID, inside a transaction.
    let open = |table: &Oid| unsafe { pg_sys::RelationIdGetRelation(*table) };
    list::of_pointers(live_claims().iter().flat_map(|tables| tables.iter().map(open)).filter(|table| !table.is_null()))
}

/// # Safety
/// The list came from `open_claimed`, in this transaction.
#[pg_guard]
unsafe extern "C-unwind" fn close_claimed(opened: *mut List) {
    // SAFETY: passed on to the caller.
    unsafe { list::pointers(opened).for_each(|table| pg_sys::RelationClose(table)) }
}
