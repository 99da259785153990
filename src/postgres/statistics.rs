//! What ANALYZE has found out about a column.

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::lookup::cached_row;
use crate::optimizer::ir::Attno;

/// A column's row of `pg_statistic`, without any of its values.
#[derive(Clone, Copy)]
pub struct Statistics {
    /// A count, or minus a share of the rows.
    pub distinct: f64,
    pub null_share: f64,
    pub correlation: f64,
    pub width: u32,
    /// The chance that two rows hold the same one of the commonest values, and the share of rows that hold any.
    pub common_agreement: f64,
    pub common_share: f64,
}

impl Statistics {
    /// Those of a partitioned table are `inherited`.
    pub fn of(table: Oid, attno: Attno, inherited: bool) -> Option<Statistics> {
        let read = |row: &pg_sys::FormData_pg_statistic, tuple| {
            let numbers = |kind: u32| {
                let (mut slot, flags) = (pg_sys::AttStatsSlot::default(), pg_sys::ATTSTATSSLOT_NUMBERS as i32);
                // SAFETY: a pinned row of pg_statistic. The numbers are copied into the current memory context.
                unsafe {
                    let is_there = pg_sys::get_attstatsslot(&mut slot, tuple, kind as i32, Oid::INVALID, flags);
                    if is_there { std::slice::from_raw_parts(slot.numbers, slot.nnumbers as usize) } else { &[] }
                }
                .iter()
                .map(|number| f64::from(*number))
            };
            let common = numbers(pg_sys::STATISTIC_KIND_MCV);
            Statistics {
                distinct: row.stadistinct.into(),
                null_share: row.stanullfrac.into(),
                correlation: numbers(pg_sys::STATISTIC_KIND_CORRELATION).next().unwrap_or(0.0),
                common_agreement: common.clone().map(|share| share * share).sum(),
                common_share: common.sum(),
                width: row.stawidth as u32,
            }
        };
        // SAFETY: the cache is pg_statistic's, by table, column and inheritance.
        unsafe { cached_row(SysCacheIdentifier::STATRELATTINH, [table.into(), attno.into(), inherited.into()], read) }
    }
}
