//! INSERT ... SELECT: PostgreSQL plans the insertion over a stand-in, which our plan for the SELECT then replaces.

use pgrx::pg_sys::{self, PlannedStmt, Query, RTEKind};

use super::Emitter;
use super::frame::vars;
use crate::bind::Database;
use crate::optimizer::ir::Statement;
use crate::optimizer::physical::Solution;
use crate::postgres::node::Ptr;
use crate::postgres::planning::Wishes;
use crate::postgres::{expr, list};

/// `source` is the range table entry of the SELECT in `query`, which holds no other subquery.
pub fn emit_insert(
    query: Ptr<Query>,
    source: i32,
    statement: &Statement,
    solution: &Solution,
    database: &Database,
) -> Ptr<PlannedStmt> {
    let mut emitter = Emitter::new(database, statement, solution);
    let select = emitter.main().plan;

    let mut insert = query.deep_copy();
    insert.cteList = std::ptr::null_mut();
    let (mut stand_in, types) = (insert.entry(source), || vars(0, select).map(Ptr::ty));
    (stand_in.rtekind, stand_in.subquery) = (RTEKind::RTE_NAMEDTUPLESTORE, std::ptr::null_mut());
    (stand_in.enrname, stand_in.enrtuples) = (expr::text("select"), select.plan_rows);
    stand_in.coltypes = list::of_oids(types().map(|ty| ty.oid.into()));
    stand_in.coltypmods = list::of_integers(types().map(|ty| ty.typmod));
    stand_in.colcollations = list::of_oids(types().map(|ty| ty.collation.into()));
    let mut top = database.planning.graft(insert, &Wishes::default(), None).expect("there is always a serial path");

    let mut parent = std::iter::successors(Some(top), |node| node.outer())
        .find(|node| node.outer().is_some_and(|below| below.cast::<pg_sys::NamedTuplestoreScan>().is_some()))
        .expect("the insertion reads the stand-in");
    let mut scan = Ptr::<pg_sys::SubqueryScan>::make();
    scan.scan = parent.outer().and_then(Ptr::cast::<pg_sys::NamedTuplestoreScan>).expect("just found").scan;
    (scan.scan.plan.type_, scan.subplan) = (pg_sys::NodeTag::T_SubqueryScan, select.raw());
    database.planning.entry(scan.scan.scanrelid).rtekind = RTEKind::RTE_SUBQUERY;
    parent.lefttree = scan.raw();
    scan.scan.plan.total_cost += select.total_cost;
    top.total_cost += select.total_cost;
    emitter.finish(query, top)
}
