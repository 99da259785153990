//! Asks PostgreSQL's planner about one table: how selective a condition is, and how best to scan it.

use pgrx::pg_sys::{self, NodeTag, Oid, Path, PlannerGlobal, PlannerInfo, Query, RangeTblEntry};

use super::{new_root, overrides};
use crate::optimizer::ir::SortKey;
use crate::postgres::expr::{boolean, junction, target_list};
use crate::postgres::node::{Ptr, list_of, nodes};
use crate::postgres::relation::Class;
use crate::postgres::version::Permission;
use crate::postgres::{list, lookup};

/// A query on one table, whose `Var`s are of range table entry 1.
pub struct SingleTable(Ptr<Query>);

impl SingleTable {
    /// The table on behalf of the user in `permission`, or `leaf` of it, which is only good for estimates.
    pub fn new(entry: Ptr<RangeTblEntry>, permission: Option<Ptr<Permission>>, leaf: Option<Oid>) -> Self {
        let (mut entry, mut permission) = (entry.shallow_copy(), permission.map(Ptr::shallow_copy));
        (entry.securityQuals, entry.lateral) = (std::ptr::null_mut(), false);
        // Statistics that include heirs are kept apart, and only a parent has them.
        entry.inh &= Class::of(entry.relid).is_some_and(|class| class.has_children);
        if let Some(leaf) = leaf {
            (entry.relid, entry.relkind, entry.inh) = (leaf, pg_sys::RELKIND_RELATION as _, false);
            // The privileges on the table, and not those on the leaf, say whether any operator may see its statistics.
            match &mut permission {
                Some(permission) if permission.is_granted() => {
                    permission.checkAsUser = pg_sys::BOOTSTRAP_SUPERUSERID.into();
                }
                _ => entry.securityQuals = list_of([boolean(Some(true))]),
            }
        }
        let (mut reference, mut from) = (Ptr::<pg_sys::RangeTblRef>::make(), Ptr::<pg_sys::FromExpr>::make());
        reference.rtindex = 1;
        from.fromlist = list_of([reference]);
        let mut query = Ptr::<Query>::make();
        (query.commandType, query.canSetTag) = (pg_sys::CmdType::CMD_SELECT, true);
        query.jointree = from.raw();
        query.set_only_entry(entry, permission);
        SingleTable(query)
    }

    /// For each list of conditions, the share of rows that meet it. A partitioned table is taken to have `rows` rows.
    pub fn selectivities(self, lists: impl Iterator<Item = Vec<Ptr>>, rows: f64) -> Vec<f64> {
        let global = Ptr::make();
        let root = new_root(global, self.0);
        // SAFETY: the least planner state that the estimators read: one base relation with its indexes and statistics.
        let shares = unsafe {
            pg_sys::setup_simple_rel_arrays(root.raw());
            let relation = &mut *pg_sys::build_simple_rel(root.raw(), 1, std::ptr::null_mut());
            (*root.raw::<PlannerInfo>()).all_baserels = relation.relids;
            if self.0.entry(1).inh {
                relation.tuples = rows;
            }
            let share = |list: Vec<Ptr>| {
                pg_sys::clauselist_selectivity(
                    root.raw(),
                    list_of(list.into_iter().map(|condition| root.restriction(condition))),
                    0,
                    pg_sys::JoinType::JOIN_INNER,
                    std::ptr::null_mut(),
                )
            };
            lists.map(share).collect()
        };
        release_partitions(global);
        shares
    }

    /// `SELECT targets FROM table WHERE conditions ORDER BY order`. Each key's value is among the targets.
    pub fn select(mut self, targets: Vec<Ptr>, conditions: Vec<Ptr>, order: &[(usize, SortKey)]) -> Ptr<Query> {
        self.0.targetList = target_list(targets);
        let mut from = self.0.join_tree().expect("made with one");
        from.quals = if conditions.is_empty() {
            std::ptr::null_mut()
        } else {
            junction(pg_sys::BoolExprType::AND_EXPR, conditions).raw()
        };
        self.0.sortClause = list_of(order.iter().map(|(position, key)| {
            let mut target = self.0.targets().nth(*position).expect("the key is a target");
            target.ressortgroupref = *position as u32 + 1;
            let (equality, descends) =
                lookup::equality_of_ordering(key.operator.into()).expect("an ordering operator has an equality");
            let mut clause = Ptr::<pg_sys::SortGroupClause>::make();
            (clause.tleSortGroupRef, clause.eqop, clause.sortop) =
                (target.ressortgroupref, equality, key.operator.into());
            clause.nulls_first = key.nulls_first;
            clause.set_descending(descends);
            clause
        }));
        self.0
    }
}

/// What is wanted of PostgreSQL's plan.
#[derive(Default)]
pub struct Wishes {
    /// The share of the rows that is likely to be read, if not all.
    pub share: Option<f64>,
    /// Parallel workers share the scan.
    pub divided: bool,
    /// The `PARAM_EXEC` slots that the query reads.
    pub parameters: Vec<i32>,
    /// Leaves are grouped one by one where that is possible, and the caller prunes them at run time.
    pub by_leaf: bool,
}

/// PostgreSQL's view of its best path.
pub struct PathCost {
    pub startup: f64,
    pub total: f64,
    pub rows: f64,
    pub disabled: u32,
    pub uses_index: bool,
    /// Whether it only walks one index, which then gives any order that was asked for.
    pub only_walks_index: bool,
}

impl Wishes {
    pub fn cost(&self, query: Ptr<Query>) -> Option<PathCost> {
        self.best_path(Ptr::make(), query, |_, path| {
            let (startup, total, disabled) = path.costs();
            let uses_index = !is_sequential(path);
            let only_walks_index = without_projection(path).tag() == NodeTag::T_IndexPath;
            PathCost { startup, total, rows: path.rows, disabled, uses_index, only_walks_index }
        })
    }

    /// Plans `query` in `global`, and gives its best path to `finish`.
    pub(super) fn best_path<T>(
        &self,
        mut global: Ptr<PlannerGlobal>,
        query: Ptr<Query>,
        finish: impl FnOnce(Ptr<PlannerInfo>, Ptr<Path>) -> T,
    ) -> Option<T> {
        // Partial paths survive only in a subquery, and may only read parameters that an InitPlan above sets.
        let parent = self.divided.then(|| {
            let (mut parent, mut setter) = (new_root(global, Ptr::make()), Ptr::<pg_sys::SubPlan>::make());
            setter.setParam = list::of_integers(self.parameters.iter().copied());
            parent.init_plans = list_of([setter]);
            parent
        });
        global.parallelModeOK = self.divided;
        global.maxParallelHazard = pg_sys::PROPARALLEL_UNSAFE as _;
        let share = self.share.unwrap_or(0.0);
        let _overrides = (overrides::without_citus(), self.by_leaf.then(overrides::aggregating_by_leaf));
        // SAFETY: a valid query that nobody else reads, as the planner changes it.
        let (root, path) = unsafe {
            let root = global.plan_subquery(query, parent.map_or(std::ptr::null_mut(), Ptr::raw), share);
            let result = pg_sys::fetch_upper_rel(root, pg_sys::UpperRelationKind::UPPERREL_FINAL, std::ptr::null_mut());
            let path = if self.divided {
                nodes((*result).partial_pathlist).next()
            } else {
                Ptr::new(pg_sys::get_cheapest_fractional_path(result, share))
            };
            (Ptr::new(root), path)
        };
        let _unpruned = self.by_leaf.then(overrides::without_pruning);
        let value = root.zip(path).map(|(root, path)| finish(root, path));
        release_partitions(global);
        value
    }
}

/// Whether the path reads the whole of a plain table.
fn is_sequential(path: Ptr<Path>) -> bool {
    let path = without_projection(path);
    let sorted = path.cast::<pg_sys::SortPath>().and_then(|sort| sort.input());
    sorted.map_or(path.pathtype == NodeTag::T_SeqScan, is_sequential)
}

fn without_projection(path: Ptr<Path>) -> Ptr<Path> {
    path.cast::<pg_sys::ProjectionPath>().and_then(|projection| projection.input()).map_or(path, without_projection)
}

fn release_partitions(mut global: Ptr<PlannerGlobal>) {
    let directory = std::mem::take(&mut global.partition_directory);
    if !directory.is_null() {
        // SAFETY: the planner made it, and nothing refers to it any more.
        unsafe { pg_sys::DestroyPartitionDirectory(directory) }
    }
}
