//! Partitioned tables: their leaves, and which of those can hold rows that satisfy some conditions.
//!
//! The planner and the executor share this code. When it is unsure, it keeps a leaf.

mod bounds;
mod catalog;
mod condition;
mod prune;
mod support;
mod time;
mod tree;

pub use self::catalog::top_key_columns;
pub use self::prune::{LeafSet, Pruner, Value};
pub use self::tree::PartitionTree;
use super::node::Ptr;
use crate::postgres::version::PartitionStrategy;

/// How well a condition prunes.
#[derive(Clone, Copy, Debug)]
pub struct Selects {
    /// The partitions at the level of the key.
    pub fanout: usize,
    /// Whether the key is a range key.
    pub ordered: bool,
}

impl PartitionTree {
    /// The positions in `leaves` that can hold a row that satisfies all of `quals`, whatever the parameters and
    /// settings will be. `Var`s of `varno` are numbered as in the root.
    pub fn surviving(&self, varno: i32, quals: &[Ptr]) -> Vec<usize> {
        Pruner::for_planning(self, varno, quals).select_by_constants(self).ones().collect()
    }

    /// Whether a condition between `Var`s of `varno` and values that are known at run time can prune.
    pub fn selects(&self, varno: i32, condition: Ptr) -> Option<Selects> {
        let keys = Pruner::new(self, varno, &[condition]).narrowed_keys();
        let levels = self.levels.iter().filter(|level| level.keys.iter().any(|key| keys.contains(key)));
        let level = levels.max_by_key(|level| level.children.len())?;
        let ordered = level.strategy == PartitionStrategy::PARTITION_STRATEGY_RANGE;
        Some(Selects { fanout: level.children.len(), ordered })
    }
}
