//! PostgreSQL's plan for a table with foreign partitions, seen as one member for each of them.

use pgrx::pg_sys::{self, Append, ForeignScan, NodeTag, Oid, Plan, Query};

use super::expr::{exec_param, junction, null_test};
use super::lookup;
use super::node::{Ptr, list_of, nodes};
use super::partition::PartitionTree;
use super::relation::Class;
use crate::optimizer::ir::{GroupKey, Type};

/// Whether a locked partitioned table has a foreign leaf.
pub fn has_shards(table: Oid) -> bool {
    PartitionTree::open(table).leaves().iter().any(|leaf| Class::of(*leaf).is_some_and(|class| class.is_foreign))
}

impl Ptr<Plan> {
    /// The plans below an Append. Any other plan is its own only member.
    pub fn members(self) -> Vec<Ptr<Plan>> {
        // SAFETY: a list of plans.
        self.cast::<Append>().map_or(vec![self], |append| unsafe { nodes(append.appendplans) }.collect())
    }

    /// A plan that runs only the members at these positions, of which there is at least one.
    pub fn with_members(self, positions: &[usize]) -> Ptr<Plan> {
        let Some(mut append) = self.cast::<Append>().map(Ptr::shallow_copy) else { return self };
        let all = self.members();
        let chosen = positions.iter().map(|position| all[*position]);
        append.nasyncplans = chosen.clone().filter(|member| member.async_capable).count() as i32;
        (append.appendplans, append.first_partial_plan) = (list_of(chosen), positions.len() as i32);
        // Otherwise EXPLAIN would spend a name on a second mention of the table.
        append.apprelids = std::ptr::null_mut();
        append.plan()
    }

    /// This node, its outer input, and so on down.
    fn outer_chain(self) -> impl Iterator<Item = Ptr<Plan>> {
        std::iter::successors(Some(self), |node| node.outer())
    }

    /// The range table entries that this node itself reads.
    pub fn scanned_entries(self) -> Vec<u32> {
        use NodeTag::*;
        match self.tag() {
            T_SeqScan | T_SampleScan | T_IndexScan | T_IndexOnlyScan | T_BitmapHeapScan | T_TidScan
            | T_TidRangeScan | T_CustomScan => {
                // SAFETY: each of these nodes starts with a `Scan`.
                Vec::from_iter(Some(unsafe { (*self.raw::<pg_sys::Scan>()).scanrelid }).filter(|entry| *entry != 0))
            }
            _ => self.cast::<ForeignScan>().map_or(vec![], |scan| {
                // SAFETY: a valid set.
                let after = |entry: &i32| Some(unsafe { pg_sys::bms_next_member(scan.fs_relids, *entry) });
                let entries = std::iter::successors(after(&-1), after);
                entries.map_while(|entry| u32::try_from(entry).ok()).collect()
            }),
        }
    }

    /// The range table entry that a member reads, if it is just one.
    pub fn only_entry(self) -> Option<u32> {
        let entries = self.outer_chain().map(Ptr::scanned_entries).find(|entries| !entries.is_empty())?;
        (entries.len() == 1).then(|| entries[0])
    }

    /// The scan by which a member reads from another server.
    fn foreign_scan(self) -> Option<Ptr<ForeignScan>> {
        self.outer_chain().find_map(Ptr::cast)
    }

    pub fn is_aggregated_remotely(self) -> bool {
        self.foreign_scan().is_some_and(|scan| scan.scan.scanrelid == 0)
    }

    /// Whether a member sends the value of a `PARAM_EXEC` slot to another server.
    pub fn sends(self, param: i32) -> bool {
        // SAFETY: a list of expressions.
        self.foreign_scan().is_some_and(|scan| unsafe { nodes(scan.fdw_exprs) }.any(|value| reads(value, param)))
    }

    /// Takes the conditions that read a `PARAM_EXEC` slot out of every node that would test them on this server.
    pub fn drop_local_tests(self, param: i32) {
        for mut node in self.outer_chain() {
            // SAFETY: a list of expressions.
            node.qual = list_of(unsafe { nodes(node.qual) }.filter(|test| !reads(*test, param)));
            if node.tag() == NodeTag::T_Append {
                node.members().into_iter().for_each(|member| member.drop_local_tests(param));
            }
        }
    }
}

fn reads(expression: Ptr, id: i32) -> bool {
    let is_it = |param: Ptr<pg_sys::Param>| (param.paramkind, param.paramid) == (pg_sys::ParamKind::PARAM_EXEC, id);
    expression.contains(&|part| part.cast().is_some_and(is_it))
}

/// `list IS NULL OR column = ANY (list)`, where a `PARAM_EXEC` slot holds the list. The other server plans with its
/// value, so that only one arm remains there.
pub fn among_keys(column: Ptr, equality: Oid, collation: Oid, list: i32, list_type: Oid) -> Ptr {
    let list = || exec_param(list, Type { oid: list_type.into(), typmod: -1, collation: 0 });
    let mut test = Ptr::<pg_sys::ScalarArrayOpExpr>::make();
    (test.opno, test.opfuncid, test.inputcollid) = (equality, lookup::operator_function(equality), collation);
    (test.useOr, test.args, test.location) = (true, list_of([column, list()]), -1);
    junction(pg_sys::BoolExprType::OR_EXPR, [null_test(pg_sys::NullTestType::IS_NULL, list()), test.node()])
}

/// Groups `query` by its first targets, if there are `keys`.
pub fn grouped(mut query: Ptr<Query>, keys: &[GroupKey]) -> Ptr<Query> {
    query.hasAggs = query.targets().any(|target| target.value().is_some_and(|value| value.tag() == NodeTag::T_Aggref));
    query.groupClause = list_of(query.targets().zip(keys).map(|(mut target, key)| {
        target.ressortgroupref = target.resno as u32;
        let mut clause = Ptr::<pg_sys::SortGroupClause>::make();
        (clause.tleSortGroupRef, clause.eqop, clause.hashable) =
            (target.ressortgroupref, key.equality.into(), key.hashable);
        clause.sortop = key.ordering.map_or(Oid::INVALID, |_| lookup::ascending_for(clause.eqop));
        clause
    }));
    query
}

/// The user whose mappings a connection to another server would use now.
#[derive(Clone, Copy)]
pub struct User(Oid, i32);

impl User {
    pub fn current() -> User {
        let mut user = User(Oid::INVALID, 0);
        // SAFETY: both outputs are valid.
        unsafe { pg_sys::GetUserIdAndSecContext(&mut user.0, &mut user.1) };
        user
    }

    /// Runs `work` as this user. After an error, the transaction's abort restores the present one.
    pub fn acting<T>(self, work: impl FnOnce() -> T) -> T {
        let present = User::current();
        // SAFETY: only sets globals of this one thread.
        let switch_to = |user: User| unsafe { pg_sys::SetUserIdAndSecContext(user.0, user.1) };
        switch_to(self);
        let result = work();
        switch_to(present);
        result
    }
}
