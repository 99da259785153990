//! A copy of a partitioned table's keys and bounds, at all levels.

use std::ops::Range;

use pgrx::pg_sys::{self, AttrMap, Oid, PartitionBoundInfoData, Relation};

use super::catalog::{TableKey, key_of};
use crate::postgres::node::{Ptr, nodes};
use crate::postgres::version::{self, PartitionStrategy};

/// It holds no relation open. The bounds live in the memory context that was current when it was made.
pub struct PartitionTree {
    /// The root is first.
    pub(super) levels: Vec<Level>,
    pub(super) keys: Vec<Key>,
    leaves: Vec<Oid>,
    branches: Vec<Oid>,
    detach_pending: bool,
}

/// One partitioned table of the tree.
pub(super) struct Level {
    pub strategy: PartitionStrategy::Type,
    /// Positions in `PartitionTree::keys`.
    pub keys: Vec<usize>,
    /// Missing if there are no partitions.
    pub bounds: Option<Ptr<PartitionBoundInfoData>>,
    pub children: Vec<Child>,
    /// All leaves below this table.
    pub leaves: Range<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Child {
    Leaf(u32),
    Level(u32),
}

/// A column of a partition key. Levels that divide the same thing in the same way share one.
pub(super) struct Key {
    /// Its `Var`s have `varno` 1 and the root's column numbers.
    pub expression: Ptr,
    pub hashed: bool,
    pub family: Oid,
    pub input_type: Oid,
    pub collation: Oid,
    /// The comparison or hash function for two values of `input_type`.
    pub support: Oid,
}

#[derive(Clone, Copy, PartialEq)]
enum Detaching {
    Omit,
    Keep,
}

impl PartitionTree {
    /// The tree as the active snapshot sees it. The caller has locked `root`; this locks the partitioned tables
    /// below it, but neither locks nor opens a leaf.
    pub fn open(root: Oid) -> Self {
        Self::read(root, Detaching::Omit)
    }

    /// Like `open`, with the partitions that are being detached, which an older plan may still read.
    pub fn open_with_detaching(root: Oid) -> Self {
        Self::read(root, Detaching::Keep)
    }

    /// In bound order.
    pub fn leaves(&self) -> &[Oid] {
        &self.leaves
    }

    /// The partitioned tables below the root.
    pub fn branches(&self) -> &[Oid] {
        &self.branches
    }

    /// The root's columns that any key mentions, at any level.
    pub fn key_columns(&self) -> Vec<i16> {
        let mut columns = Vec::new();
        for key in &self.keys {
            key.expression.visit_vars(&mut |var| columns.push(var.varattno));
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// Whether a detach is pending, so that another snapshot may see other leaves.
    pub fn omits_detached(&self) -> bool {
        self.detach_pending
    }

    /// The root's first key column with its `<` and `>`, if it is a range key that no collation affects.
    pub fn ordering(&self) -> Option<(i16, Oid, Oid)> {
        let root = Some(&self.levels[0]).filter(|root| root.strategy == PartitionStrategy::PARTITION_STRATEGY_RANGE)?;
        let key = Some(&self.keys[root.keys[0]]).filter(|key| key.collation == Oid::INVALID)?;
        // SAFETY: a catalog lookup.
        let operator = |strategy| unsafe {
            pg_sys::get_opfamily_member(key.family, key.input_type, key.input_type, strategy as i16)
        };
        let column = key.expression.cast::<pg_sys::Var>()?.varattno;
        Some((column, operator(pg_sys::BTLessStrategyNumber), operator(pg_sys::BTGreaterStrategyNumber)))
    }

    /// For each leaf, the position of the root's partition that holds it, unless that is the default one.
    pub fn ranks(&self) -> Vec<Option<u32>> {
        let (root, mut ranks) = (&self.levels[0], vec![None; self.leaves.len()]);
        let default = root.bounds.map(|bounds| bounds.default_index);
        for (rank, child) in (0..).zip(&root.children).filter(|(rank, _)| Some(*rank as i32) != default) {
            match *child {
                Child::Leaf(leaf) => ranks[leaf as usize] = Some(rank),
                Child::Level(level) => ranks[self.levels[level as usize].leaves.clone()].fill(Some(rank)),
            }
        }
        ranks
    }

    /// Whether some level's key has several columns, so that conditions prune more together than apart.
    pub fn has_compound_key(&self) -> bool {
        self.levels.iter().any(|level| level.keys.len() > 1)
    }

    fn read(root: Oid, detaching: Detaching) -> Self {
        let mut tree = Self {
            levels: Vec::new(),
            keys: Vec::new(),
            leaves: Vec::new(),
            branches: Vec::new(),
            detach_pending: false,
        };
        // SAFETY: the table is open while it is read. A parallel worker has no lock of its own yet.
        unsafe {
            let root = pg_sys::table_open(root, pg_sys::AccessShareLock as i32);
            tree.add_level(root, root, detaching);
            pg_sys::table_close(root, pg_sys::NoLock as i32);
        }
        tree
    }

    /// # Safety
    /// Both are open partitioned tables, and `table` is `root` or lies below it.
    unsafe fn add_level(&mut self, root: Relation, table: Relation, detaching: Detaching) {
        // SAFETY: the key and the descriptor's arrays, which have `nparts` items, stay valid while the table is open:
        // an invalidation that comes with a child's lock frees an old descriptor only once the table is closed.
        unsafe {
            pg_sys::check_stack_depth();
            let key = key_of(table);
            let descriptor = *pg_sys::RelationGetPartitionDesc(table, detaching == Detaching::Omit);
            let count = descriptor.nparts as usize;
            self.detach_pending |= descriptor.detached_exist;

            let to_root = version::column_map((*root).rd_att, (*table).rd_att);
            let keys = self.add_keys(key, to_root);
            let bounds = if count == 0 {
                None
            } else {
                Ptr::new(pg_sys::partition_bounds_copy(descriptor.boundinfo, std::ptr::from_ref(key).cast_mut().cast()))
            };
            let (position, first_leaf) = (self.levels.len(), self.leaves.len());
            self.levels.push(Level { strategy: key.strategy, keys, bounds, children: Vec::new(), leaves: 0..0 });

            let mut children = Vec::with_capacity(count);
            self.leaves.reserve(count);
            for index in 0..count {
                let oid = *descriptor.oids.add(index);
                if *descriptor.is_leaf.add(index) {
                    children.push(Child::Leaf(self.leaves.len() as u32));
                    self.leaves.push(oid);
                    continue;
                }
                children.push(Child::Level(self.levels.len() as u32));
                let child = pg_sys::try_table_open(oid, pg_sys::AccessShareLock as i32);
                if child.is_null() {
                    // It was detached and dropped while this waited for the lock.
                    let strategy = key.strategy;
                    self.levels.push(Level { strategy, keys: vec![], bounds: None, children: vec![], leaves: 0..0 });
                } else {
                    self.branches.push(oid);
                    self.add_level(root, child, detaching);
                    pg_sys::table_close(child, pg_sys::NoLock as i32);
                }
            }
            self.levels[position].children = children;
            self.levels[position].leaves = first_leaf..self.leaves.len();
        }
    }

    /// # Safety
    /// `key` belongs to an open table, and `to_root` is null or maps that table's columns to the root's.
    unsafe fn add_keys(&mut self, key: &TableKey, to_root: *mut AttrMap) -> Vec<usize> {
        // SAFETY: the key's arrays have `width` items, and it has an expression for each column numbered zero.
        unsafe {
            let mut expressions = nodes::<pg_sys::Node>(key.expressions);
            let columns = (0..key.width as usize).map(|i| {
                let mut expression: *mut pg_sys::Node = match *key.columns.add(i) {
                    0 => expressions.next().expect("a key column is a column or an expression").deep_copy().raw(),
                    column => {
                        let (typmod, collation) = (*key.typmods.add(i), *key.type_collations.add(i));
                        pg_sys::makeVar(1, column, *key.types.add(i), typmod, collation, 0).cast()
                    }
                };
                if !to_root.is_null() {
                    expression = pg_sys::map_variable_attnos(expression, 1, 0, to_root, Oid::INVALID, &mut false);
                }
                self.intern(Key {
                    expression: Ptr::new(expression).expect("a key has an expression"),
                    hashed: key.strategy == PartitionStrategy::PARTITION_STRATEGY_HASH,
                    family: *key.families.add(i),
                    input_type: *key.input_types.add(i),
                    collation: *key.collations.add(i),
                    support: (*key.supports.add(i)).fn_oid,
                })
            });
            columns.collect()
        }
    }

    fn intern(&mut self, key: Key) -> usize {
        let traits = |key: &Key| (key.family, key.input_type, key.collation);
        let same = |other: &Key| traits(other) == traits(&key) && other.expression.equals(key.expression);
        self.keys.iter().position(same).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }
}
