//! Keeps a session from changing a partition under one of its own running queries.
//!
//! PostgreSQL refuses to truncate, alter or drop a table that the session has open. A scan opens a leaf only when it
//! reads it, so the leaves that it may yet read are held open for the length of each such statement.

use std::cell::RefCell;
use std::ffi::c_char;
use std::rc::{Rc, Weak};
use std::sync::OnceLock;

use pgrx::pg_guard;
use pgrx::pg_sys::{
    self, DestReceiver, List, NodeTag, Oid, ParamListInfo, PlannedStmt, ProcessUtility_hook_type,
    ProcessUtilityContext, QueryCompletion, QueryEnvironment,
};

use super::list;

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

static PREVIOUS: OnceLock<ProcessUtility_hook_type> = OnceLock::new();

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

pub fn install() {
    // SAFETY: hooks are set while the library loads.
    unsafe {
        PREVIOUS.get_or_init(|| pg_sys::ProcessUtility_hook);
        pg_sys::ProcessUtility_hook = Some(run_utility);
    }
}

// Unguarded, so that the statement's errors pass as they are.
unsafe extern "C-unwind" {
    fn standard_ProcessUtility(
        statement: *mut PlannedStmt,
        text: *const c_char,
        is_read_only: bool,
        context: ProcessUtilityContext::Type,
        parameters: ParamListInfo,
        environment: *mut QueryEnvironment,
        destination: *mut DestReceiver,
        completion: *mut QueryCompletion,
    );
}

unsafe extern "C-unwind" fn run_utility(
    statement: *mut PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: ProcessUtilityContext::Type,
    parameters: ParamListInfo,
    environment: *mut QueryEnvironment,
    destination: *mut DestReceiver,
    completion: *mut QueryCompletion,
) {
    let next = PREVIOUS.get().copied().flatten().unwrap_or(standard_ProcessUtility);
    // SAFETY: the hook's own arguments. Nothing here needs dropping, and an error closes the tables.
    unsafe {
        let is_change = CHANGES.contains(&(*(*statement).utilityStmt).type_);
        let opened = if is_change { open_claimed() } else { std::ptr::null_mut() };
        next(statement, text, is_read_only, context, parameters, environment, destination, completion);
        if !opened.is_null() {
            close_claimed(opened);
        }
    }
}

#[pg_guard]
extern "C-unwind" fn open_claimed() -> *mut List {
    // SAFETY: takes any OID, inside a transaction.
    let open = |table: &Oid| unsafe { pg_sys::RelationIdGetRelation(*table) };
    list::of_pointers(live_claims().iter().flat_map(|tables| tables.iter().map(open)).filter(|table| !table.is_null()))
}

/// # Safety
/// The list came from `open_claimed`.
#[pg_guard]
unsafe extern "C-unwind" fn close_claimed(opened: *mut List) {
    // A statement that commits has ended the queries, and closed the tables too.
    if !live_claims().is_empty() {
        // SAFETY: passed on to the caller.
        unsafe { list::pointers(opened).for_each(|table| pg_sys::RelationClose(table)) }
    }
}
