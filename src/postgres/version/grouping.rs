//! Before 18, the select list and HAVING spell the grouping keys out. This gives them an entry to read instead.

use pgrx::pg_sys::{self, Aggref, GroupingFunc, NodeTag, Query, RTEKind, RangeTblEntry, TargetEntry, Var};

use crate::postgres::expr::{self, made};
use crate::postgres::node::{Ptr, Walk, change_child, list_of, nodes};

/// The entry is the last one: a row of VALUES, so that tree walkers find the keys, and alone in having no name.
pub fn entry(query: Ptr<Query>) -> Option<(i32, Vec<Ptr>)> {
    let last = query.entries().next_back().filter(|entry| entry.names().is_none())?;
    Some((query.entries().len() as i32, last.rows()?.items().collect()))
}

pub fn add_entry(query: Ptr<Query>) -> Ptr<Query> {
    if query.groupClause.is_null() {
        return query;
    }
    let mut copy = query.shallow_copy();
    // A key may be named through a join in one place and through its table in another.
    let flat = |node: Ptr| without_join_columns(copy, node);
    let targets: Vec<Ptr<TargetEntry>> =
        query.targets().map(|target| flat(target.node()).cast().expect("still a target")).collect();
    let having = query.having().map(flat);

    let references: Vec<u32> = query.group_by().map(|clause| clause.tleSortGroupRef).collect();
    let value = |reference: &u32| targets.iter().find(|target| target.ressortgroupref == *reference)?.value();
    let keys = Keys {
        entry: query.entries().len() as i32 + 1,
        values: references.iter().map(|reference| value(reference).expect("a key is a target")).collect(),
    };
    copy.targetList = list_of(targets.iter().map(|target| {
        target.map_children(|value| match references.iter().position(|key| *key == target.ressortgroupref) {
            Some(position) => keys.column(position, 0),
            None => keys.substitute(value, 0),
        })
    }));
    copy.havingQual = having.map_or(std::ptr::null_mut(), |having| keys.substitute(having, 0).raw());

    let mut entry = Ptr::<RangeTblEntry>::make();
    (entry.rtekind, entry.values_lists) = (RTEKind::RTE_VALUES, list_of(keys.values));
    copy.rtable = list_of(query.entries().chain([entry]));
    copy
}

struct Keys {
    entry: i32,
    values: Vec<Ptr>,
}

impl Keys {
    /// A key, as it is read from so many subqueries down.
    fn column(&self, position: usize, depth: u32) -> Ptr {
        let column = expr::var(self.entry, position as i16 + 1, self.values[position].ty());
        column.cast::<Var>().expect("just made").varlevelsup = depth;
        column
    }

    fn substitute(&self, node: Ptr, depth: u32) -> Ptr {
        if let Some(query) = node.cast() {
            return map_parts(query, |part| self.substitute(part, depth + 1)).node();
        }
        if let Some(position) = self.values.iter().position(|key| is_mention(node, depth, *key)) {
            return self.column(position, depth);
        }
        if node.cast::<GroupingFunc>().is_some_and(|call| call.agglevelsup >= depth) {
            return node;
        }
        match node.cast::<Aggref>().filter(|call| call.agglevelsup >= depth) {
            // Only the direct arguments are evaluated for the group, and not for its rows.
            Some(call) => {
                // SAFETY: a list of expressions.
                let (mut copy, inputs) = (call.shallow_copy(), unsafe { nodes(call.aggdirectargs) });
                copy.aggdirectargs = list_of(inputs.map(|input| self.substitute(input, depth)));
                copy.node()
            }
            None => node.map_children(|child| self.substitute(child, depth)),
        }
    }
}

/// Inside a subquery only a column can be a key. A constant stays one, even where a grouping set makes its key NULL.
fn is_mention(node: Ptr, depth: u32, key: Ptr) -> bool {
    let varies = |part: Ptr| matches!(part.tag(), NodeTag::T_Var | NodeTag::T_SubLink | NodeTag::T_Param);
    match (node.cast::<Var>(), key.cast::<Var>()) {
        (Some(var), Some(key)) => {
            (var.varno, var.varattno, var.varlevelsup) == (key.varno, key.varattno, key.varlevelsup + depth)
        }
        _ => depth == 0 && node.equals(key) && (key.contains(&varies) || key.calls_mutable()),
    }
}

/// A copy of `node` that reads the inputs of the query's joins.
fn without_join_columns(query: Ptr<Query>, node: Ptr) -> Ptr {
    // SAFETY: a valid part of the query. Without planner state, it is treated as the parser treats it.
    unsafe {
        made(cfg_select! {
            feature = "pg15" => pg_sys::flatten_join_alias_vars(query.raw(), node.raw()),
            _ => pg_sys::flatten_join_alias_vars(std::ptr::null_mut(), query.raw(), node.raw()),
        })
    }
}

/// A copy of `query` with `change` applied to each of its expressions and subqueries.
fn map_parts(query: Ptr<Query>, mut change: impl FnMut(Ptr) -> Ptr) -> Ptr<Query> {
    // SAFETY: a valid query gives a valid copy, and the context is what the mutator expects.
    let copy = Walk::run(&mut change, |context| unsafe {
        Ptr::new(cfg_select! {
            feature = "pg15" => {
                pg_sys::query_tree_mutator(query.raw(), super::query::as_declared(change_child), context, 0)
            }
            _ => pg_sys::query_tree_mutator_impl(query.raw(), Some(change_child), context, 0),
        })
    });
    copy.expect("a copy is not null")
}
