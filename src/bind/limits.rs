//! How large a query may be. `docs/fallback.md` states these limits.

use std::cell::Cell;

use pgrx::pg_sys::Query;

use super::{Bound, Unsupported};
use crate::optimizer::TooLarge;
use crate::optimizer::ir::{Rel, Statement};
use crate::postgres::node::Ptr;
use crate::postgres::session::has_stack_room;

/// The most expressions, joins, set operations and queries within one another, as written.
const DEEPEST_NODE: usize = 500;
/// The most operators on a path from the top of the IR to a leaf.
const DEEPEST_OPERATOR: usize = 400;
/// What planning or the start of execution may need of the stack for each of either.
const STACK_PER_LEVEL: usize = if cfg!(debug_assertions) { 12_000 } else { 3_000 };
/// A step is a rule's visit to an operator, or the search's to a group.
const MOST_STEPS: u32 = 500_000;

fn allow(depth: usize, deepest: usize) -> Bound<()> {
    if depth <= deepest && has_stack_room(depth * STACK_PER_LEVEL) { Ok(()) } else { Err(Unsupported::TooDeep) }
}

/// A walk through Rust takes more stack than PostgreSQL's own, and must not fail where that one would not.
pub fn check_written_depth(query: Ptr<Query>) -> Bound<()> {
    fn is_too_deep(node: Ptr, depth: usize, deepest_allowed: &mut usize) -> bool {
        if depth > *deepest_allowed && allow(depth, DEEPEST_NODE).is_err() {
            return true;
        }
        *deepest_allowed = depth.max(*deepest_allowed);
        let below = |part| is_too_deep(part, depth + 1, deepest_allowed);
        match node.cast::<Query>() {
            Some(query) => query.any_part(below),
            None => node.any_child(below),
        }
    }
    if is_too_deep(query.node(), 1, &mut 0) { Err(Unsupported::TooDeep) } else { Ok(()) }
}

/// `nesting` counts the levels of subqueries, each of which may be spliced in below the deepest operator of its user.
pub fn check_bound_depth(statement: &Statement, nesting: usize) -> Bound<()> {
    fn depth(rel: &Rel) -> usize {
        1 + rel.inputs.iter().map(depth).max().unwrap_or(0)
    }
    allow(statement.trees().map(|tree| depth(&tree.rel)).max().unwrap_or(0) + 4 * nesting, DEEPEST_OPERATOR)
}

/// Counts work and not time, so that a query meets the same fate on every machine.
#[derive(Default)]
pub struct Budget(Cell<u32>);

impl Budget {
    pub fn spend_step(&self) {
        self.0.update(|steps| steps + 1);
        if self.0.get() > MOST_STEPS {
            TooLarge.give_up();
        }
    }
}
