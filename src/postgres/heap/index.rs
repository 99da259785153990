//! Asks a btree index where the rows with some keys lie, as long as that is cheaper than reading every page.

use pgrx::pg_sys::{self, Datum, EState, IndexScanDesc, Oid, Relation, ScanDirection, ScanKeyData};

use super::table::Table;
use crate::batch::reserve;
use crate::batch::sort::sort_by_bits;
use crate::postgres::fmgr::guarded;
use crate::postgres::list;
use crate::postgres::node::Ptr;
use crate::postgres::session::work_mem_bytes;
use crate::postgres::{relation, version};

/// Smaller tables are read in less time than an index takes to open.
const LEAST_BLOCKS: u32 = 64;
/// Costs, where reading one page of the table in order costs 1.
const KEY_COST: f64 = 0.55;
const ROW_COST: f64 = 0.12;
const BLOCK_COST: f64 = 0.4;
/// The share of a full scan's cost that lookups may take.
const MOST_COST: f64 = 0.9;

/// What lookups in one table may cost.
#[derive(Clone, Copy)]
pub struct Budget {
    blocks: f64,
    /// Each process of a parallel scan repeats the work in the index, but reads only its share of the table.
    repeats: f64,
}

impl Budget {
    /// `None` if the table is not to be read through an index.
    pub fn new(table: Table, size: u32, is_parallel: bool) -> Option<Self> {
        // SAFETY: settings, and an open table has its catalog row.
        let possible =
            unsafe { pg_sys::enable_indexscan && pg_sys::enable_bitmapscan && (*table.0.rd_rel).relhasindex };
        (possible && size >= LEAST_BLOCKS)
            .then_some(Self { blocks: size.into(), repeats: if is_parallel { 1.5 } else { 1.0 } })
    }

    /// Whether so many keys are affordable, if they find nothing.
    pub fn allows_keys(self, keys: usize) -> bool {
        self.allows(keys as f64, 0.0, 0.0)
    }

    /// `visits` counts the times that the rows, in the index's order, move to another block.
    fn allows(self, keys: f64, rows: f64, visits: f64) -> bool {
        let distinct_blocks = self.blocks * (1.0 - (-visits / self.blocks).exp());
        (keys * KEY_COST + rows * ROW_COST) * self.repeats + distinct_blocks * BLOCK_COST <= self.blocks * MOST_COST
    }
}

unsafe extern "C-unwind" {
    fn index_getnext_tid(scan: IndexScanDesc, direction: ScanDirection::Type) -> pg_sys::ItemPointer;
}

/// The values to look up.
pub enum Keys {
    /// Of an integer or time type, in order. They may be too wide for the column.
    Integers(Vec<i64>),
    /// Passed by reference, with the operator that they are to be equal under.
    Datums { keys: Vec<i64>, operator: Oid },
}

/// Where the chains of versions of some rows start, in the order of the table. No version leaves its chain's page.
pub struct Locations(Vec<u64>);

/// A location has its block above its line number.
#[inline]
fn block_of(location: u64) -> u32 {
    (location >> u16::BITS) as u32
}

impl Locations {
    /// Covers every row that the query's snapshot sees and whose `column` holds one of the keys. `keys` is called
    /// only if there is an index.
    pub fn find(
        estate: Ptr<EState>,
        table: Table,
        budget: Budget,
        column: usize,
        keys: impl FnOnce() -> Keys,
    ) -> Option<Self> {
        // SAFETY: the table is open and locked, and the index is open while it is scanned.
        unsafe {
            let (index, equality) = open_index(table, column)?;
            let scan = version::begin_index_scan(table.0.raw(), index, estate.es_snapshot, 1);
            let keys = match keys() {
                Keys::Integers(mut keys) => {
                    let unused_bits = 64 - 8 * table.storage()[column].attlen as u32;
                    keys.retain(|&key| key << unused_bits >> unused_bits == key);
                    Some(keys)
                }
                Keys::Datums { keys, operator } => (pg_sys::get_opcode(operator) == equality).then_some(keys),
            };
            let found = keys.and_then(|keys| Self::look_up(scan, equality, &keys, budget));
            pg_sys::index_endscan(scan);
            pg_sys::index_close(index, pg_sys::NoLock as i32);
            found
        }
    }

    /// Gives up as soon as the keys so far show that all of them would cost too much.
    ///
    /// # Safety
    /// The scan takes one key, and `equality` compares the index's first column with a value of the same type.
    unsafe fn look_up(scan: IndexScanDesc, equality: Oid, keys: &[i64], budget: Budget) -> Option<Self> {
        let most_rows = work_mem_bytes() / (2 * size_of::<u64>());
        let most_rows = most_rows.min((budget.blocks * MOST_COST / ROW_COST / budget.repeats) as usize);
        let (mut found, mut visits) = (Vec::<u64>::new(), 0);
        let mut condition = ScanKeyData::default();
        // SAFETY: passed on to the caller. The guarded closure owns nothing that an error would leak.
        unsafe {
            pg_sys::ScanKeyInit(&mut condition, 1, pg_sys::BTEqualStrategyNumber as u16, equality, Datum::null());
            condition.sk_collation = *(*(*scan).indexRelation).rd_indcollation;
            for (done, &key) in keys.iter().enumerate() {
                pg_sys::check_for_interrupts!();
                condition.sk_argument = Datum::from(key);
                pg_sys::index_rescan(scan, &mut condition, 1, std::ptr::null_mut(), 0);
                guarded(|| {
                    while found.len() <= most_rows
                        && let Some(item) = index_getnext_tid(scan, ScanDirection::ForwardScanDirection).as_ref()
                    {
                        let block = u32::from(item.ip_blkid.bi_hi) << 16 | u32::from(item.ip_blkid.bi_lo);
                        visits += usize::from(found.last().is_none_or(|&last| block_of(last) != block));
                        reserve(&mut found, 1);
                        found.push(u64::from(block) << u16::BITS | u64::from(item.ip_posid));
                    }
                });
                // The first few keys count for less, since one of them may be far commoner than the rest.
                let scale = (keys.len() as f64 / (done + 4) as f64).max(1.0);
                if found.len() > most_rows
                    || !budget.allows(keys.len() as f64, found.len() as f64 * scale, visits as f64 * scale)
                {
                    return None;
                }
            }
        }
        let block_bits = u32::BITS - block_of(found.iter().fold(0, |bits, location| bits | location)).leading_zeros();
        sort_by_bits(&mut found, u16::BITS, block_bits);
        Some(Self(found))
    }

    /// Moves a position forward to the first location in or after a block, and gives that location's block.
    #[inline]
    pub(super) fn seek(&self, position: &mut usize, block: u32) -> Option<u32> {
        *position += self.0[*position..].iter().take_while(|&&location| block_of(location) < block).count();
        self.0.get(*position).copied().map(block_of)
    }

    /// The distinct blocks from a position on, each with the line number of one of its locations.
    #[inline]
    pub(super) fn blocks(&self, position: usize) -> impl Iterator<Item = (u32, u16)> {
        self.0[position..].chunk_by(|&a, &b| block_of(a) == block_of(b)).map(|run| (block_of(run[0]), run[0] as u16))
    }

    /// The line numbers, from 1, of the locations from a position on that lie in a block.
    #[inline]
    pub(super) fn lines(&self, position: usize, block: u32) -> impl Iterator<Item = u16> {
        self.0[position..].iter().take_while(move |&&at| block_of(at) == block).map(|&at| at as u16)
    }
}

/// An open index that holds all rows and starts with the column, and its equality function.
///
/// # Safety
/// The caller closes the index.
unsafe fn open_index(table: Table, column: usize) -> Option<(Relation, Oid)> {
    // SAFETY: an open table, and each index is read while it is open.
    unsafe {
        let indexes: Vec<Oid> = {
            let list = pg_sys::RelationGetIndexList(table.0.raw());
            let indexes = list::oids(list).collect();
            pg_sys::list_free(list);
            indexes
        };
        indexes.into_iter().find_map(|oid| {
            let index = Ptr::new(pg_sys::try_index_open(oid, pg_sys::AccessShareLock as i32))?;
            let equality = equality_of(index, column);
            if equality.is_none() {
                pg_sys::index_close(index.raw(), pg_sys::AccessShareLock as i32);
            }
            Some((index.raw(), equality?))
        })
    }
}

/// # Safety
/// The index is open.
unsafe fn equality_of(index: Ptr<pg_sys::RelationData>, column: usize) -> Option<Oid> {
    // SAFETY: an open index has its catalog row, and at least one column.
    unsafe {
        let definition = &*index.rd_index;
        let complete = definition.indisvalid
            && !relation::is_too_new(index.raw())
            && pg_sys::heap_attisnull(index.rd_indextuple, pg_sys::Anum_pg_index_indpred as i32, std::ptr::null_mut());
        let leading = *(&raw const (*index.rd_index).indkey.values).cast::<i16>();
        if (*index.rd_rel).relam != pg_sys::BTREE_AM_OID || !complete || leading as usize != column + 1 {
            return None;
        }
        let (family, input) = (*index.rd_opfamily, *index.rd_opcintype);
        let usual = (*pg_sys::lookup_type_cache(input, pg_sys::TYPECACHE_BTREE_OPFAMILY as i32)).btree_opf;
        let stored = pg_sys::getBaseType(version::attributes(index.rd_att)[0].atttypid);
        let exact = stored == input || (stored, input) == (pg_sys::VARCHAROID, pg_sys::TEXTOID);
        let operator = || pg_sys::get_opfamily_member(family, input, input, pg_sys::BTEqualStrategyNumber as i16);
        (family == usual && exact).then(|| pg_sys::get_opcode(operator()))
    }
}
