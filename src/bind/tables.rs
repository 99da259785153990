//! Tables: what the optimizer is told about them, and about their rows.

use std::cell::OnceCell;
use std::rc::Rc;

use pgrx::pg_sys::{self, Oid, RangeTblEntry};

use crate::optimizer::ir::{Attno, Index, Partitioning, Table};
use crate::optimizer::{ColumnStatistics, Survey};
use crate::postgres::node::Ptr;
use crate::postgres::partition::PartitionTree;
use crate::postgres::planning::{Planning, SingleTable};
use crate::postgres::relation::{self, CatalogMoment, Class, Size, with_relation};
use crate::postgres::statistics::Statistics;
use crate::postgres::version::Permission;

/// How many leaves are measured, and how many have their indexes or statistics read, to judge all by.
const MEASURED_LEAVES: usize = 8;
const SAMPLED_LEAVES: usize = 3;
/// Assumed of a shard that has not been analyzed. It is safer to send keys to a small one than to fetch a large one.
const UNKNOWN_SHARD: Size = Size { pages: 1000.0, rows: 100_000.0 };
/// A value that is commoner still is mostly a placeholder, which other tables do not share.
const MOST_SKEW: f64 = 30.0;

/// One mention of a table.
pub struct BoundTable {
    pub entry: Ptr<RangeTblEntry>,
    pub permission: Option<Ptr<Permission>>,
    /// Its place in the plan's range table.
    pub range_index: u32,
    pub partitions: Option<Rc<Partitions>>,
    class: Class,
}

/// A partitioned table's leaves, shared by all its mentions.
pub struct Partitions {
    pub tree: PartitionTree,
    classes: Vec<Class>,
    /// Of the leaves that have been measured.
    sizes: Vec<OnceCell<Size>>,
    seen: CatalogMoment,
}

impl Partitions {
    pub fn open(root: Oid) -> Partitions {
        let tree = PartitionTree::open(root);
        let seen = CatalogMoment::now();
        let classes: Vec<Class> = tree.leaves().iter().map(|leaf| Class::of_partition(*leaf)).collect();
        Partitions { sizes: vec![OnceCell::new(); classes.len()], classes, tree, seen }
    }

    pub fn lock(&self, leaf: usize) -> Oid {
        let table = self.tree.leaves()[leaf];
        relation::lock(table, Some(self.seen));
        table
    }

    fn measure(&self, leaf: usize) -> Size {
        *self.sizes[leaf].get_or_init(|| {
            let table = self.lock(leaf);
            if self.classes[leaf].is_foreign {
                return self.classes[leaf].recorded.unwrap_or(UNKNOWN_SHARD);
            }
            with_relation(table, |leaf| leaf.size())
        })
    }

    /// Measures a few leaves, and takes the others to have grown alike since they were last analyzed.
    fn size(&self, leaves: &[usize]) -> Size {
        let (known, unknown): (Vec<usize>, Vec<usize>) =
            leaves.iter().partition(|leaf| self.classes[**leaf].recorded.is_some_and(|size| size.pages > 0.0));
        let total = |sizes: &mut dyn Iterator<Item = Size>| {
            sizes.fold(Size::default(), |sum, size| Size { pages: sum.pages + size.pages, rows: sum.rows + size.rows })
        };
        let estimate = |leaves: &[usize], weight: &dyn Fn(usize) -> f64| {
            let sample = spread(leaves, MEASURED_LEAVES);
            let measured = total(&mut sample.iter().map(|leaf| self.measure(*leaf)));
            let weigh = |leaves: &[usize]| leaves.iter().map(|leaf| weight(*leaf)).sum::<f64>();
            let scale = weigh(leaves) / weigh(&sample).max(1.0);
            Size { pages: measured.pages * scale, rows: measured.rows * scale }
        };
        let recorded_pages = |leaf: usize| self.classes[leaf].recorded.map_or(0.0, |size| size.pages);
        total(&mut [estimate(&known, &recorded_pages), estimate(&unknown, &|_| 1.0)].into_iter())
    }

    /// A leaf whose plan can stand for those of all `leaves`: the largest of a few, as small ones often lack indexes.
    pub fn representative(&self, leaves: &[usize]) -> Option<(Oid, Size)> {
        self.sample(leaves, SAMPLED_LEAVES).into_iter().max_by(|a, b| a.1.pages.total_cmp(&b.1.pages))
    }

    /// Up to `count` of `leaves` that hold rows, locked.
    pub fn sample(&self, leaves: &[usize], count: usize) -> Vec<(Oid, Size)> {
        let filled: Vec<usize> = leaves
            .iter()
            .copied()
            .filter(|leaf| self.classes[*leaf].recorded.is_some_and(|size| size.rows > 0.0))
            .collect();
        let from = if filled.is_empty() { leaves } else { &filled };
        let middles =
            (0..count.min(from.len())).map(|part| from[(2 * part + 1) * from.len() / (2 * count.min(from.len()))]);
        middles.map(|leaf| (self.tree.leaves()[leaf], self.measure(leaf))).collect()
    }
}

/// Takes the values that are not among the commonest to be equally common.
fn skew(statistics: &Statistics, distinct: f64) -> f64 {
    let present = (1.0 - statistics.null_share).max(statistics.common_share).max(f64::EPSILON);
    let rest = present - statistics.common_share;
    ((statistics.common_agreement * distinct + rest * rest) / (present * present)).clamp(1.0, MOST_SKEW)
}

/// Up to `count` of `items`, evenly spaced from the first to the last.
fn spread(items: &[usize], count: usize) -> Vec<usize> {
    match items.len() <= count {
        true => items.to_vec(),
        false => (0..count).map(|at| items[at * (items.len() - 1) / (count - 1)]).collect(),
    }
}

impl BoundTable {
    pub fn new(
        entry: Ptr<RangeTblEntry>,
        permission: Option<Ptr<Permission>>,
        range_index: u32,
        partitions: Option<Rc<Partitions>>,
    ) -> Self {
        BoundTable {
            entry,
            permission,
            range_index,
            partitions,
            class: Class::of(entry.relid).expect("a locked table exists"),
        }
    }

    pub fn has_shards(&self) -> bool {
        self.partitions.as_ref().is_some_and(|partitions| partitions.classes.iter().any(|leaf| leaf.is_foreign))
    }

    pub fn column_name(&self, attno: Attno) -> String {
        relation::column_name(self.entry.relid, attno).unwrap_or_else(|| "*".into())
    }

    pub fn describe(&self, handle: usize, planning: Planning) -> Table {
        let (class, sample) = (self.class, self.entry.sample());
        let has_heirs = self.entry.inh && class.has_children && self.partitions.is_none();
        let all_heaps = self
            .partitions
            .as_ref()
            .map_or(class.is_heap, |partitions| partitions.classes.iter().all(|leaf| leaf.is_heap));
        let name = self.entry.names().expect("an entry has a name").name().to_string_lossy().into_owned();
        let mut table = Table { handle, identity: self.entry.relid.into(), name, ..Table::default() };
        table.scannable = all_heaps && !has_heirs && sample.is_none();
        // Heirs may be temporary or foreign; a sample differs from process to process.
        table.parallel_safe = all_heaps
            && !class.is_temporary
            && sample.is_none()
            && (!has_heirs || relation::has_only_plain_heirs(self.entry.relid));
        table.repeatable = sample.is_none();
        table.partitioning = self.partitions.as_ref().map(|partitions| Partitioning {
            key_columns: partitions.tree.key_columns(),
            ordering: partitions
                .tree
                .ordering()
                .filter(|_| all_heaps)
                .map(|(column, less, greater)| (column, less.into(), greater.into())),
        });
        with_relation(self.entry.relid, |relation| {
            let indexes = relation.indexes();
            if indexes.iter().any(|facts| facts.is_too_new) {
                planning.mark_transient();
            }
            // Heirs and foreign servers are not held to the table's constraints.
            if !has_heirs && all_heaps {
                table.not_null = relation.not_null();
                table.unique_keys =
                    indexes.iter().filter(|facts| facts.is_key).map(|facts| facts.index.columns.clone()).collect();
            }
            table.indexes = indexes.into_iter().map(|facts| facts.index).collect();
            table.workers = class.is_heap.then(|| relation.workers()).flatten();
            let Some(partitions) = &self.partitions else { return };
            let indexed: Vec<usize> =
                (0..partitions.classes.len()).filter(|leaf| partitions.classes[*leaf].has_index).collect();
            // A leaf that pruning will rule out must not make the query wait.
            for leaf in spread(&indexed, SAMPLED_LEAVES)
                .into_iter()
                .map(|at| partitions.tree.leaves()[at])
                .filter(|leaf| relation::try_lock(*leaf))
            {
                with_relation(leaf, |leaf| {
                    for facts in leaf.indexes() {
                        let columns: Vec<Attno> =
                            facts.index.columns.iter().map(|attno| leaf.counterpart(*attno, relation)).collect();
                        if !table.indexes.iter().any(|index| index.columns == columns) {
                            table.indexes.push(Index { columns, plain: false });
                        }
                    }
                });
            }
        });
        table
    }

    /// A query on the table, or on one of its leaves, and how that numbers the table's columns `attnos`.
    pub fn single(&self, leaf: Option<Oid>, attnos: &[Attno]) -> (SingleTable, Vec<Attno>) {
        (
            SingleTable::new(self.entry, self.permission, leaf),
            leaf.map_or(attnos.to_vec(), |leaf| self.in_leaf(leaf, attnos)),
        )
    }

    fn in_leaf(&self, leaf: Oid, attnos: &[Attno]) -> Vec<Attno> {
        with_relation(self.entry.relid, |root| {
            with_relation(leaf, |leaf| attnos.iter().map(|attno| root.counterpart(*attno, leaf)).collect())
        })
    }

    /// For a table that one of our own scans can read. `conditions` are on range table entry 1.
    pub fn survey(&self, conditions: &[Ptr]) -> Survey {
        let (leaves, size) = match &self.partitions {
            Some(partitions) => {
                let leaves = if conditions.is_empty() {
                    (0..partitions.classes.len()).collect()
                } else {
                    partitions.tree.surviving(1, conditions)
                };
                let size = partitions.size(&leaves);
                (leaves, size)
            }
            None => (vec![0], with_relation(self.entry.relid, |relation| relation.size())),
        };
        let are_local = |partitions: &Rc<Partitions>| {
            leaves.iter().map(|leaf| partitions.classes[*leaf]).all(|class| class.is_heap && !class.is_temporary)
        };
        let avoids_shards = self.has_shards() && self.partitions.as_ref().is_some_and(are_local);
        Survey { leaves, avoids_shards, pages: size.pages, rows: size.rows }
    }

    /// The leaves whose statistics stand for the surveyed rows, or none if the table's own do.
    pub fn witnesses(&self, survey: &Survey) -> Vec<(Oid, Size)> {
        match &self.partitions {
            Some(partitions) if survey.leaves.len() < partitions.classes.len() || !self.is_analyzed(survey) => {
                partitions.sample(&survey.leaves, SAMPLED_LEAVES)
            }
            _ => vec![],
        }
    }

    /// Autovacuum never analyzes a partitioned table, so its statistics may be missing or from long ago.
    fn is_analyzed(&self, survey: &Survey) -> bool {
        self.class.recorded.is_some_and(|size| size.rows > 0.0 && size.rows * 2.0 > survey.rows)
    }

    pub fn own_statistics(&self, attno: Attno) -> Option<Statistics> {
        Statistics::of(self.entry.relid, attno, self.entry.inh && self.class.has_children)
    }

    pub fn statistics(&self, survey: &Survey, attno: Attno, is_partition_key: bool) -> Option<ColumnStatistics> {
        let count = |statistics: &Statistics, rows: f64| {
            if statistics.distinct < 0.0 { -statistics.distinct * rows } else { statistics.distinct }
        };
        let own = self.own_statistics(attno).filter(|_| self.partitions.is_none() || self.is_analyzed(survey));
        if let Some(own) = own.filter(|own| own.distinct != 0.0) {
            let all_rows = self
                .partitions
                .as_ref()
                .and(self.class.recorded)
                .map_or(survey.rows, |size| size.rows.max(survey.rows));
            let share = if is_partition_key { survey.rows / all_rows.max(1.0) } else { 1.0 };
            return Some(ColumnStatistics {
                distinct: count(&own, all_rows) * share,
                null_share: own.null_share,
                correlation: own.correlation,
                skew: skew(&own, count(&own, all_rows)),
            });
        }
        let sample = self.partitions.as_ref()?.sample(&survey.leaves, SAMPLED_LEAVES);
        let of_leaf = |(leaf, size): (Oid, Size)| {
            Some((Statistics::of(leaf, self.in_leaf(leaf, &[attno])[0], false)?, size.rows.max(1.0)))
        };
        let (fullest, rows) = sample.into_iter().filter_map(of_leaf).max_by(|a, b| a.1.total_cmp(&b.1))?;
        // Leaves hold different keys, and different values of a column that is nearly unique. Other values recur.
        let leaves = (survey.rows / rows).max(1.0);
        let growth = if is_partition_key { leaves } else { leaves.powf(count(&fullest, rows) / rows) };
        Some(ColumnStatistics {
            distinct: count(&fullest, rows).max(1.0) * growth,
            null_share: fullest.null_share,
            correlation: 0.0,
            skew: skew(&fullest, count(&fullest, rows)),
        })
    }

    pub fn is_partitioned(entry: Ptr<RangeTblEntry>) -> bool {
        entry.relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE && entry.inh
    }
}
