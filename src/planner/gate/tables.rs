//! What can be told of a query's tables without planning it.

use pgrx::pg_sys::{self, NodeTag, Query, RTEKind, RangeTblEntry, Var};

use crate::postgres::global::Global;
use crate::postgres::node::Ptr;
use crate::postgres::partition::top_key_columns;
use crate::postgres::relation::{Class, with_relation};
use crate::postgres::shards::has_shards;

/// A table, a column of it, and an operator that compares the column with a value.
type Lookup = (pg_sys::Oid, i16, pg_sys::Oid);

/// Recent lookups by index, so that a stream of them reads no catalog.
static LOOKUPS: [Global<Option<Lookup>>; 61] = [const { Global::new(None) }; 61];

/// A table or an index has changed.
pub fn forget() {
    LOOKUPS.iter().for_each(|lookup| lookup.set(None));
}

/// The whole WHERE clause of a query on one table, if it is a lookup, and the place where that is remembered.
#[inline(always)]
fn lookup_of(query: Ptr<Query>) -> Option<(Lookup, &'static Global<Option<Lookup>>)> {
    let call = query.join_tree()?.condition()?.cast::<pg_sys::OpExpr>()?;
    let mut sides = call.operands();
    let (table, column) = (query.entries().next()?.relid, sides.next()?.cast::<Var>()?.varattno);
    let place = &LOOKUPS[(table.to_u32() as usize + column as u16 as usize) % LOOKUPS.len()];
    matches!(sides.next()?.tag(), NodeTag::T_Const | NodeTag::T_Param).then_some(((table, column, call.opno), place))
}

/// For a query on one table.
#[inline(always)]
pub fn is_known_lookup(query: Ptr<Query>) -> bool {
    lookup_of(query).is_some_and(|(lookup, place)| place.get() == Some(lookup))
}

/// For a query on one table.
pub fn is_single_lookup(query: Ptr<Query>) -> bool {
    let table = Mention { query, index: 1 };
    let is_lookup = !table.has_open_partitions() && table.is_indexed();
    if let Some((lookup, place)) = lookup_of(query).filter(|_| is_lookup) {
        place.set(Some(lookup));
    }
    is_lookup
}

/// A table in the range table of a query.
#[derive(Clone, Copy)]
pub struct Mention {
    query: Ptr<Query>,
    index: i32,
}

/// The tables of a query and all its subqueries.
pub fn mentions(query: Ptr<Query>) -> Vec<Mention> {
    fn collect(node: Ptr, found: &mut Vec<Mention>) -> bool {
        // A query this deep falls back anyway.
        if !crate::postgres::session::has_stack_room(64 << 10) {
            return true;
        }
        let Some(query) = node.cast::<Query>() else { return node.any_child(|child| collect(child, found)) };
        let is_table = |entry: Ptr<RangeTblEntry>| entry.rtekind == RTEKind::RTE_RELATION && !entry.is_view();
        let tables = query.entries().zip(1..).filter(|(entry, _)| is_table(*entry));
        found.extend(tables.map(|(_, index)| Mention { query, index }));
        let nests =
            query.hasSubLinks || !query.cteList.is_null() || query.entries().any(|entry| entry.query().is_some());
        nests && query.any_part(|part| collect(part, found))
    }
    let mut found = vec![];
    collect(query.node(), &mut found);
    found
}

impl Mention {
    fn entry(self) -> Ptr<RangeTblEntry> {
        self.query.entry(self.index)
    }

    pub fn is_foreign(self) -> bool {
        self.entry().relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE
    }

    pub fn is_partitioned(self) -> bool {
        self.entry().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    pub fn has_shards(self) -> bool {
        self.is_partitioned() && has_shards(self.entry().relid)
    }

    /// Whether it is partitioned, and WHERE does not fix its top key.
    pub fn has_open_partitions(self) -> bool {
        self.is_partitioned() && {
            let fixed = self.fixed();
            !top_key_columns(self.entry().relid).iter().all(|column| fixed.contains(column))
        }
    }

    /// Whether WHERE fixes the first column of an index.
    pub fn is_indexed(self) -> bool {
        let fixed = self.fixed();
        let leading = || with_relation(self.entry().relid, |relation| relation.leading_columns());
        !fixed.is_empty() && leading().iter().any(|column| fixed.contains(column))
    }

    /// A recorded size of at least `trusted` pages will do. A smaller one may be out of date, and the file knows.
    pub fn pages(self, trusted: f64) -> f64 {
        let table = self.entry().relid;
        let recorded = Class::of(table).and_then(|class| class.recorded).filter(|size| size.pages >= trusted);
        recorded.unwrap_or_else(|| with_relation(table, |relation| relation.size())).pages
    }

    fn fixed(self) -> Vec<i16> {
        let (condition, mut fixed) = (self.query.join_tree().and_then(|from| from.condition()), vec![]);
        condition.into_iter().for_each(|condition| fixed_columns(condition, self.index, &mut fixed));
        fixed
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
