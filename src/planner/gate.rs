//! The fast path: statements that PostgreSQL's planner handles in less time than ours could save.

use pgrx::pg_sys::{self, CmdType, NodeTag, PlannedStmt, Query, RTEKind, RangeTblEntry, Var};

use super::fallback::Fallback;
use crate::bind::Unsupported;
use crate::postgres::hooks::Request;
use crate::postgres::node::Ptr;
use crate::postgres::partition::top_key_columns;
use crate::postgres::relation::{Class, with_relation};
use crate::postgres::shards::has_shards;

/// A plan of PostgreSQL's that costs less runs for a few milliseconds at most.
const CHEAP: f64 = 1500.0;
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

pub fn is_cheap(statement: Ptr<PlannedStmt>) -> bool {
    statement.plan().is_some_and(|plan| plan.total_cost < CHEAP)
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
    request.wants(pg_sys::CURSOR_OPT_FAST_PLAN) && !summarizes(request.query) && Census::of(request.query).tables == 1
}

/// Even without SCROLL, PostgreSQL lets a cursor go back if its plan can, as a sort or an append can.
pub fn may_scroll(request: Request) -> bool {
    let is_undeclared = request.wants(pg_sys::CURSOR_OPT_FAST_PLAN) && !request.wants(pg_sys::CURSOR_OPT_NO_SCROLL);
    let usually_can = !request.query.sortClause.is_null() || request.query.set_operation().is_some();
    request.wants(pg_sys::CURSOR_OPT_SCROLL) || (is_undeclared && usually_can)
}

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

thread_local! {
    /// The table, column and operator of the last lookup, so that a stream of them reads no catalog.
    static LAST_LOOKUP: std::cell::Cell<Option<(pg_sys::Oid, i16, pg_sys::Oid)>> = const { std::cell::Cell::new(None) };
}

/// A table or an index has changed.
pub fn forget() {
    LAST_LOOKUP.set(None);
}

/// For a query on one table.
fn is_lookup(query: Ptr<Query>) -> bool {
    let shape = query.join_tree().and_then(|from| from.condition()?.cast::<pg_sys::OpExpr>()).and_then(|call| {
        let mut sides = call.operands();
        let column = sides.next()?.cast::<Var>()?;
        let is_value = matches!(sides.next()?.tag(), NodeTag::T_Const | NodeTag::T_Param);
        is_value.then(|| (query.entry(1).relid, column.varattno, call.opno))
    });
    if shape.is_some() && shape == LAST_LOOKUP.get() {
        return true;
    }
    let (access, entry) = (Access::of(query, 1), query.entry(1));
    // A shard's indexes are not known here.
    let is_lookup = access.is_lookup() || (access.has_one_leaf && is_partitioned(entry) && has_shards(entry.relid));
    LAST_LOOKUP.set(shape.filter(|_| is_lookup));
    is_lookup
}

fn route_select(query: Ptr<Query>) -> Route {
    let is_single = query.entries().len() == 1 && !query.hasSubLinks && query.entry(1).rtekind == RTEKind::RTE_RELATION;
    let summarizes = summarizes(query);
    if is_single && !summarizes && is_lookup(query) {
        return Route::Trivial;
    }
    let census = Census::of(query);
    let wants_few = query.limit().is_some() && !summarizes;
    match census {
        // Only PostgreSQL's planner can send joins, aggregates and limits to a foreign server.
        Census { tables: 0, .. } | Census { has_foreign_table: true, .. } => Route::Trivial,
        Census { has_open_partitions: true, .. } => Route::Select,
        _ if census.pages < FEW_PAGES && is_single => Route::Trivial,
        _ if census.tables <= VERY_FEW_TABLES => Route::UnlessCheap,
        _ if census.tables <= FEW_TABLES && (census.pages < FEW_PAGES || census.has_lookup || wants_few) => {
            Route::UnlessCheap
        }
        _ => Route::Select,
    }
}

/// The tables of a query and all its subqueries.
#[derive(Default)]
struct Census {
    tables: usize,
    pages: f64,
    has_lookup: bool,
    has_foreign_table: bool,
    /// Some partitioned table is not narrowed to a partition by a constant.
    has_open_partitions: bool,
}

impl Census {
    fn of(query: Ptr<Query>) -> Census {
        let mut census = Census::default();
        census.count(query);
        census
    }

    fn count(&mut self, query: Ptr<Query>) {
        let is_table = |entry: Ptr<RangeTblEntry>| entry.rtekind == RTEKind::RTE_RELATION && !entry.is_view();
        for (entry, index) in query.entries().zip(1..).filter(|(entry, _)| is_table(*entry)) {
            let access = Access::of(query, index);
            self.tables += 1;
            self.has_foreign_table |= entry.relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE;
            self.has_lookup |= access.is_indexed;
            self.has_open_partitions |= is_partitioned(entry) && !access.is_lookup();
            // Where nothing is recorded, or the size may be out of date, the file knows.
            let recorded =
                Class::of(entry.relid).and_then(|class| class.recorded).filter(|size| size.pages >= FEW_PAGES);
            self.pages += recorded.unwrap_or_else(|| with_relation(entry.relid, |relation| relation.size())).pages;
        }
        query.any_part(|part| self.visit(part));
    }

    fn visit(&mut self, node: Ptr) -> bool {
        match node.cast() {
            Some(query) => self.count(query),
            None => _ = node.any_child(|child| self.visit(child)),
        }
        false
    }
}

fn is_partitioned(entry: Ptr<RangeTblEntry>) -> bool {
    entry.relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
}

/// What the equalities in WHERE say about how a table can be read.
struct Access {
    /// One fixes the first column of an index.
    is_indexed: bool,
    /// The table is not partitioned, or they fix its top key.
    has_one_leaf: bool,
}

impl Access {
    fn of(query: Ptr<Query>, index: i32) -> Access {
        let (entry, mut fixed) = (query.entry(index), vec![]);
        query
            .join_tree()
            .and_then(|from| from.condition())
            .into_iter()
            .for_each(|condition| fixed_columns(condition, index, &mut fixed));
        if fixed.is_empty() {
            return Access { is_indexed: false, has_one_leaf: !is_partitioned(entry) };
        }
        with_relation(entry.relid, |relation| Access {
            is_indexed: relation.leading_columns().iter().any(|column| fixed.contains(column)),
            has_one_leaf: !is_partitioned(entry)
                || top_key_columns(entry.relid).iter().all(|column| fixed.contains(column)),
        })
    }

    fn is_lookup(&self) -> bool {
        self.is_indexed && self.has_one_leaf
    }
}

/// The columns of entry `index` that `condition` equates with a value, or with one of a list.
fn fixed_columns(condition: Ptr, index: i32, fixed: &mut Vec<i16>) {
    if let Some(all) = condition.cast::<pg_sys::BoolExpr>().filter(|all| all.boolop == pg_sys::BoolExprType::AND_EXPR) {
        return all.operands().for_each(|part| fixed_columns(part, index, fixed));
    }
    let comparison = condition.cast::<pg_sys::OpExpr>().map(|call| (call.opno, call.operands().collect::<Vec<_>>()));
    let membership =
        || condition.cast::<pg_sys::ScalarArrayOpExpr>().map(|call| (call.opno, call.operands().collect()));
    let Some((operator, sides)) = comparison.or_else(membership).filter(|(_, sides)| sides.len() == 2) else { return };
    let column =
        |side: Ptr| side.cast::<pg_sys::RelabelType>().and_then(|cast| cast.operand()).unwrap_or(side).cast::<Var>();
    let is_value = |side: Ptr| matches!(side.tag(), NodeTag::T_Const | NodeTag::T_Param) || !side.has_columns();
    for (own, other) in [(sides[0], sides[1]), (sides[1], sides[0])] {
        let own = column(own).filter(|var| var.varno == index && var.varlevelsup == 0);
        fixed.extend(
            own.filter(|var| is_value(other) && crate::postgres::lookup::can_hash(operator, var.vartype))
                .map(|var| var.varattno),
        );
    }
}
