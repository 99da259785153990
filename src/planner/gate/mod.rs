//! The fast path: statements that PostgreSQL's planner handles in less time than ours could save.

mod tables;

use pgrx::pg_sys::{self, CmdType, NodeTag, Plan, PlannedStmt, Query, RTEKind};

pub use self::tables::forget;
use self::tables::{is_known_lookup, is_single_lookup, mentions};
use super::fallback::Fallback;
use crate::bind::Unsupported;
use crate::postgres::hooks::Request;
use crate::postgres::node::Ptr;
use crate::postgres::session::has_stack_room;

/// A plan of PostgreSQL's that costs less runs for a few milliseconds at most.
const CHEAP: f64 = 1500.0;
/// Batches gain little on rows that come through indexes, so such a plan may cost more.
const CHEAP_LOOKUPS: f64 = 6000.0;
/// Tables with fewer pages in all are read in about that time.
const FEW_PAGES: f64 = 300.0;
/// Asking PostgreSQL first takes next to no time for so many tables, and too long for more than the second number.
const VERY_FEW_TABLES: usize = 3;
const FEW_TABLES: usize = 7;

pub enum Route {
    Trivial,
    /// Probably a lookup: planned here only if PostgreSQL's plan turns out not to be cheap.
    UnlessCheap,
    Select,
    /// `source` is the range table entry of its SELECT.
    Insert {
        source: i32,
    },
}

/// What can be told of the commonest statements without a call to PostgreSQL.
pub enum Glance {
    KnownLookup,
    /// An INSERT of one row.
    RowsGiven,
    ChangesRows,
    Other,
}

#[inline(always)]
pub fn glance(query: Ptr<Query>) -> Glance {
    let only_fetches = || query.rowMarks.is_null() && reads_one_table(query) && !summarizes(query);
    match query.commandType {
        CmdType::CMD_SELECT if only_fetches() && is_known_lookup(query) => Glance::KnownLookup,
        CmdType::CMD_INSERT if query.entries().len() == 1 => Glance::RowsGiven,
        CmdType::CMD_SELECT | CmdType::CMD_INSERT => Glance::Other,
        _ => Glance::ChangesRows,
    }
}

#[inline(always)]
fn reads_one_table(query: Ptr<Query>) -> bool {
    let is_table = |entry: Ptr<pg_sys::RangeTblEntry>| entry.rtekind == RTEKind::RTE_RELATION;
    query.entries().len() == 1 && !query.hasSubLinks && query.entries().all(is_table)
}

pub fn is_cheap(statement: Ptr<PlannedStmt>) -> bool {
    let Some(plan) = statement.plan() else { return false };
    let only_looks_up = || looks_up(plan) && statement.subplans().all(looks_up);
    plan.total_cost < CHEAP || (plan.total_cost < CHEAP_LOOKUPS && only_looks_up())
}

/// Whether it reads no large table whole, as far as its two inputs show.
fn looks_up(plan: Ptr<Plan>) -> bool {
    let may_read_whole = matches!(plan.type_, NodeTag::T_SeqScan | NodeTag::T_Append | NodeTag::T_SubqueryScan);
    !(may_read_whole && plan.total_cost > FEW_PAGES) && plan.inputs().all(looks_up)
}

pub fn route(request: Request, is_forced: bool) -> Result<Route, Fallback> {
    let query = request.query;
    match query.commandType {
        CmdType::CMD_SELECT if !query.rowMarks.is_null() => Err(Unsupported::RowLocks.into()),
        CmdType::CMD_SELECT if may_be_updatable_cursor(request) => Ok(Route::Trivial),
        CmdType::CMD_SELECT => Ok(if is_forced { Route::Select } else { route_select(query) }),
        CmdType::CMD_INSERT => route_insert(query, is_forced),
        _ => Err(Fallback::ChangesRows),
    }
}

/// WHERE CURRENT OF asks a cursor's scan of one table for its row, and ours has read ahead.
fn may_be_updatable_cursor(request: Request) -> bool {
    let query = request.query;
    let names_one_table = || !summarizes(query) && mentions(query).len() == 1;
    request.wants(pg_sys::CURSOR_OPT_FAST_PLAN) && (returns_stored_rows(&[query]) || names_one_table())
}

/// Whether rows may come straight from a table's scan, with neither a join nor a summary on their way. The query is
/// the last of `levels`, and the others enclose it.
fn returns_stored_rows(levels: &[Ptr<Query>]) -> bool {
    let query = levels[levels.len() - 1];
    let from_entry = |entry: Ptr<pg_sys::RangeTblEntry>| {
        let (enclosing, inner) = match entry.rtekind {
            RTEKind::RTE_CTE if !entry.self_reference => {
                let enclosing = &levels[..levels.len() - entry.ctelevelsup as usize];
                let cte = enclosing[enclosing.len() - 1].ctes().find(|cte| cte.name() == entry.cte_name());
                (enclosing, cte.filter(|cte| cte.cterefcount == 1).and_then(|cte| cte.query()))
            }
            _ => (levels, entry.query()),
        };
        inner.map_or(entry.rtekind == RTEKind::RTE_RELATION, |inner| {
            returns_stored_rows(&[enclosing, &[inner]].concat())
        })
    };
    // A query this deep falls back anyway.
    if summarizes(query) || !has_stack_room(64 << 10) {
        return false;
    }
    if let Some(top) = query.set_operation().and_then(Ptr::cast::<pg_sys::SetOperationStmt>) {
        let branches = || query.entries().filter(|entry| entry.query().is_some());
        return top.op == pg_sys::SetOperation::SETOP_UNION && top.all && branches().any(from_entry);
    }
    let only_item = query.join_tree().filter(|from| from.items().len() == 1).and_then(|from| from.items().next());
    only_item.and_then(Ptr::cast::<pg_sys::RangeTblRef>).is_some_and(|item| from_entry(query.entry(item.rtindex)))
}

/// Even without SCROLL, PostgreSQL lets a cursor go back if its plan can, as a sort or an append can.
pub fn may_scroll(request: Request) -> bool {
    let is_undeclared = request.wants(pg_sys::CURSOR_OPT_FAST_PLAN) && !request.wants(pg_sys::CURSOR_OPT_NO_SCROLL);
    let usually_can = !request.query.sortClause.is_null() || request.query.set_operation().is_some();
    request.wants(pg_sys::CURSOR_OPT_SCROLL) || (is_undeclared && usually_can)
}

#[inline]
fn summarizes(query: Ptr<Query>) -> bool {
    query.hasAggs || query.hasWindowFuncs || !query.groupClause.is_null() || !query.distinctClause.is_null()
}

fn route_insert(query: Ptr<Query>, is_forced: bool) -> Result<Route, Fallback> {
    let from = query.join_tree().filter(|from| from.items().len() == 1 && from.condition().is_none());
    let source = from.and_then(|from| from.items().next()?.cast::<pg_sys::RangeTblRef>()).map(|item| item.rtindex);
    let Some((source, select)) = source.and_then(|source| Some((source, query.entry(source).query()?))) else {
        return Ok(Route::Trivial);
    };
    if query.hasModifyingCTE {
        return Err(Unsupported::WritingCte.into());
    }
    if query.hasSubLinks
        || query.permission(query.entry(source)).is_some()
        || query.entries().filter(|entry| entry.query().is_some()).count() > 1
    {
        return Err(Fallback::InsertWithSubquery);
    }
    let is_worth_it =
        is_forced || matches!(route_select(if query.cteList.is_null() { select } else { query }), Route::Select);
    Ok(if is_worth_it { Route::Insert { source } } else { Route::Trivial })
}

fn route_select(query: Ptr<Query>) -> Route {
    let (is_single, summarizes) = (reads_one_table(query), summarizes(query));
    if is_single && !summarizes && is_single_lookup(query) {
        return Route::Trivial;
    }
    let tables = mentions(query);
    // Only PostgreSQL's planner can send joins, aggregates and limits to a foreign server.
    if tables.is_empty() || tables.iter().any(|table| table.is_foreign()) {
        return Route::Trivial;
    }
    // Without a join or groups to send, the shards return the same rows to either planner.
    let has_little_to_sum = || !summarizes || (query.groupClause.is_null() && !tables[0].has_open_partitions());
    if is_single && has_little_to_sum() && tables[0].has_shards() {
        return Route::Trivial;
    }
    if tables.iter().any(|table| table.has_open_partitions() || (table.is_partitioned() && !table.is_indexed())) {
        return Route::Select;
    }
    let may_be_cheap = || {
        (query.limit().is_some() && !summarizes)
            || tables.iter().any(|table| table.is_indexed())
            || tables.iter().map(|table| table.pages(FEW_PAGES)).sum::<f64>() < FEW_PAGES
    };
    match tables.len() <= VERY_FEW_TABLES || (tables.len() <= FEW_TABLES && may_be_cheap()) {
        true => Route::UnlessCheap,
        false => Route::Select,
    }
}
