//! The planner's entry points, the fields of plan nodes, and what those nodes can do.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, JoinType, Oid, Path, PlannedStmt, PlannerGlobal, PlannerInfo, Query};

use crate::optimizer::ir::{JoinKind, Type};
use crate::postgres::expr::{self, made};
use crate::postgres::node::Ptr;

/// What PostgreSQL's hash join calls a join that builds on its left input, if it can.
pub fn reversed_join(kind: JoinKind) -> Option<JoinType::Type> {
    match kind {
        JoinKind::Inner => Some(JoinType::JOIN_INNER),
        JoinKind::Full => Some(JoinType::JOIN_FULL),
        JoinKind::Left => Some(JoinType::JOIN_RIGHT),
        JoinKind::Anti => cfg_select! {
            feature = "pg15" => None,
            _ => Some(JoinType::JOIN_RIGHT_ANTI),
        },
        JoinKind::Semi => cfg_select! {
            feature = "pg18" => Some(JoinType::JOIN_RIGHT_SEMI),
            _ => None,
        },
    }
}

pub fn enable_presorted_aggregate() -> bool {
    cfg_select! {
        feature = "pg15" => false,
        // SAFETY: reads a global of this one thread.
        _ => unsafe { pg_sys::enable_presorted_aggregate },
    }
}

/// A built-in aggregate that returns one of its inputs. 15 has no `any_value`, but `max` serves for common types.
pub fn any_value(ty: Type) -> Option<u32> {
    cfg_select! {
        feature = "pg15" => Some(match Oid::from(ty.oid) {
            pg_sys::INT2OID => pg_sys::F_MAX_INT2,
            pg_sys::INT4OID => pg_sys::F_MAX_INT4,
            pg_sys::INT8OID => pg_sys::F_MAX_INT8,
            pg_sys::FLOAT4OID => pg_sys::F_MAX_FLOAT4,
            pg_sys::FLOAT8OID => pg_sys::F_MAX_FLOAT8,
            pg_sys::NUMERICOID => pg_sys::F_MAX_NUMERIC,
            pg_sys::DATEOID => pg_sys::F_MAX_DATE,
            pg_sys::TIMESTAMPOID => pg_sys::F_MAX_TIMESTAMP,
            pg_sys::TIMESTAMPTZOID => pg_sys::F_MAX_TIMESTAMPTZ,
            pg_sys::BOOLOID => pg_sys::F_BOOL_OR,
            pg_sys::TEXTOID | pg_sys::VARCHAROID if ty.collation != 0 => pg_sys::F_MAX_TEXT,
            pg_sys::BPCHAROID if ty.collation != 0 => pg_sys::F_MAX_BPCHAR,
            _ => return None,
        }),
        _ => Some(pg_sys::F_ANY_VALUE),
    }
}

impl Ptr<pg_sys::Plan> {
    /// EXPLAIN shows it from 18 on.
    pub fn set_disabled_nodes(mut self, count: u32) {
        cfg_select! {
            feature = "pg18" => self.disabled_nodes = count as i32,
            _ => {}
        }
    }
}

impl Ptr<pg_sys::Aggref> {
    pub fn set_presorted(mut self, is_presorted: bool) {
        cfg_select! {
            feature = "pg15" => assert!(!is_presorted, "15 sorts an aggregate's input itself"),
            _ => self.aggpresorted = is_presorted,
        }
    }
}

impl Ptr<pg_sys::MergeJoin> {
    pub fn set_ascending(mut self, keys: usize) {
        cfg_select! {
            feature = "pg18" => self.mergeReversals = expr::array(vec![false; keys]),
            _ => self.mergeStrategies = expr::array(vec![pg_sys::BTLessStrategyNumber as i32; keys]),
        }
    }
}

impl Ptr<pg_sys::WindowAgg> {
    pub fn set_number(mut self, number: u32) {
        self.winref = number;
        cfg_select! {
            feature = "pg18" => self.winname = expr::text(format!("w{number}")),
            _ => {}
        }
    }
}

impl Ptr<pg_sys::SortGroupClause> {
    /// Before 18, the operator alone says so.
    pub fn set_descending(mut self, descends: bool) {
        cfg_select! {
            feature = "pg18" => self.reverse_sort = descends,
            _ => {}
        }
    }
}

impl Ptr<pg_sys::SubPlan> {
    /// Before 17, EXPLAIN prints an InitPlan's results by number, and only its name says which they are.
    pub fn set_results(mut self, params: &[i32]) {
        self.setParam = crate::postgres::list::of_integers(params.iter().copied());
        if cfg!(any(feature = "pg15", feature = "pg16")) {
            let numbers: Vec<String> = params.iter().map(|param| format!("${param}")).collect();
            self.plan_name = expr::text(format!("InitPlan {} (returns {})", self.plan_id, numbers.join(",")));
        }
    }
}

macro_rules! appends {
    ($($node:ident)*) => {
        $(impl Ptr<pg_sys::$node> {
            /// A new node that prunes none of its members.
            pub fn unpruned() -> Self {
                let mut node = Self::make();
                cfg_select! {
                    feature = "pg18" => { node.part_prune_index = -1; }
                    _ => {}
                }
                node
            }
        })*
    };
}

appends!(Append MergeAppend);

impl Ptr<PlannerGlobal> {
    /// Notes that an entry of the plan's range table is a relation.
    pub fn add_relation(mut self, index: i32) {
        cfg_select! {
            // SAFETY: the set is null or came from `bms_add_member`.
            feature = "pg18" => self.allRelids = unsafe { pg_sys::bms_add_member(self.allRelids, index) },
            _ => {}
        }
    }

    /// Gives a finished plan the range table, and what newer versions keep beside it.
    pub fn hand_over_range_table(self, mut statement: Ptr<PlannedStmt>) {
        statement.rtable = self.finalrtable;
        cfg_select! {
            feature = "pg15" => {}
            _ => { statement.permInfos = self.finalrteperminfos; }
        }
        cfg_select! {
            feature = "pg18" => {
                statement.partPruneInfos = self.partPruneInfos;
                // SAFETY: both are null or valid sets.
                statement.unprunableRelids = unsafe { pg_sys::bms_difference(self.allRelids, self.prunableRelids) };
            }
            _ => {}
        }
    }

    /// # Safety
    /// Nobody else reads the query, which the planner changes. `parent` is null or valid.
    pub unsafe fn plan_subquery(self, query: Ptr<Query>, parent: *mut PlannerInfo, share: f64) -> *mut PlannerInfo {
        // SAFETY: passed on to the caller.
        unsafe {
            cfg_select! {
                any(feature = "pg15", feature = "pg16") => {
                    pg_sys::subquery_planner(self.raw(), query.raw(), parent, false, share)
                }
                _ => pg_sys::subquery_planner(self.raw(), query.raw(), parent, false, share, null_mut()),
            }
        }
    }
}

impl Ptr<PlannerInfo> {
    /// A condition of WHERE, as the estimators take it.
    pub fn restriction(self, condition: Ptr) -> Ptr {
        let (root, condition, none) = (self.raw(), condition.raw(), null_mut());
        // SAFETY: valid planner state and expression.
        unsafe {
            made(cfg_select! {
                feature = "pg15" => pg_sys::make_restrictinfo(root, condition, true, false, false, 0, none, none, none),
                _ => pg_sys::make_restrictinfo(root, condition, true, false, false, false, 0, none, none, none),
            })
        }
    }
}

impl Ptr<Path> {
    /// The start-up cost, the total cost, and the number of disabled nodes, which before 18 is a penalty in both.
    pub fn costs(self) -> (f64, f64, u32) {
        cfg_select! {
            feature = "pg18" => (self.startup_cost, self.total_cost, self.disabled_nodes as u32),
            _ => {
                // SAFETY: reads a global that never changes.
                let penalty = unsafe { pg_sys::disable_cost };
                (self.startup_cost % penalty, self.total_cost % penalty, (self.total_cost / penalty) as u32)
            }
        }
    }
}

/// For a constant or an ARRAY constructor.
pub fn array_length(array: Ptr) -> u32 {
    // SAFETY: a valid expression; planner state is only needed for other kinds.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => pg_sys::estimate_array_length(array.raw()) as u32,
            _ => pg_sys::estimate_array_length(null_mut(), array.raw()) as u32,
        }
    }
}
