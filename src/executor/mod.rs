//! The custom scan nodes.

mod aggregate;
mod append;
mod channel;
mod cte;
mod edge;
mod expression;
mod join;
mod keys;
mod node;
mod project;
mod pruning;
mod scan;
mod selector;
mod sort;
pub mod spec;
mod spill;
mod spool;
pub mod support;
mod tail;
mod window;

pub use self::node::custom_scan;
use self::node::{Node, Operator};
pub use self::scan::tables_read;
use self::spec::Spec;

/// Makes the nodes known by name, so that parallel workers can read plans that hold them.
pub fn register() {
    node::register();
    selector::install();
}

fn begin(node: Node, spec: Spec) -> Box<dyn Operator> {
    match spec {
        Spec::Scan(spec) => Box::new(scan::Scan::begin(node, spec)),
        Spec::Shards(spec) => Box::new(scan::ShardScan::begin(node, spec)),
        Spec::HashJoin(spec) => Box::new(join::HashJoin::begin(node, spec)),
        Spec::Aggregate(spec) => Box::new(aggregate::Aggregate::begin(node, spec)),
        Spec::Selector(spec) => Box::new(selector::Selector::begin(node, spec)),
        Spec::Project(filters) => Box::new(project::Project::begin(node, &filters)),
        Spec::Append { first_whole } => Box::new(append::Append::begin(node, first_whole)),
        Spec::Sort(spec) => Box::new(sort::Sort::begin(node, spec)),
        Spec::Window(spec) => Box::new(window::Window::begin(node, spec)),
        Spec::Cte(spec) => Box::new(cte::CteScan::begin(node, spec)),
    }
}
