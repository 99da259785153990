//! Estimates for a table under its conditions.

use std::rc::Rc;

use hashbrown::HashMap;

use super::{Doubt, Estimate, Spread, UNKNOWN_DISTINCT, clamp_rows};
use crate::optimizer::ir::{ColId, ColSet, Columns, Expr, Role, Strategy, Table, Volatility};
use crate::optimizer::{ColumnStatistics, Context, ScanRequest, Selects, Survey};

/// From this correlation on, a column counts as rising with the table's order.
const IN_ORDER: f64 = 0.95;
/// The pages that ANALYZE reads at its default target.
const ANALYZED_PAGES: f64 = 30_000.0;
const UNKNOWN_COLUMN: ColumnStatistics =
    ColumnStatistics { distinct: UNKNOWN_DISTINCT, null_share: 0.0, correlation: 0.0, skew: 1.0 };

/// A table with its conditions.
pub struct Scan {
    pub table: Rc<Table>,
    pub own: Vec<ColId>,
    pub conditions: Vec<Expr>,
    pub known: Rc<Known>,
    /// The share of the surveyed leaves that pruning at run time will leave.
    pub visited: f64,
}

/// What follows from the conditions that compare with constants.
pub struct Known {
    pub survey: Survey,
    pub unfiltered: Estimate,
    filtered: Estimate,
}

impl Scan {
    pub fn request<'a>(&'a self, columns: &'a Columns) -> ScanRequest<'a> {
        ScanRequest { table: &self.table, own: &self.own, conditions: &self.conditions, columns }
    }
}

/// Asks the catalog about each table and set of constant conditions once, however many lookups are tried on it.
#[derive(Default)]
pub struct Surveyor(HashMap<(usize, Vec<ColId>, Vec<Expr>), Rc<Known>>);

impl Surveyor {
    pub fn scan(
        &mut self,
        table: Rc<Table>,
        own: Vec<ColId>,
        conditions: Vec<Expr>,
        columns: &Columns,
        context: Context,
    ) -> (Scan, Estimate) {
        let own_set: ColSet = own.iter().copied().collect();
        let keys: ColSet =
            own.iter().copied().filter(|column| table.is_partitioned_by(columns[*column].attno)).collect();
        // A leaf's statistics cannot tell what a run-time value leaves of the whole table.
        let is_constant = |condition: &Expr| {
            condition.only_mentions(&own_set)
                && !condition.has_subquery()
                && (condition.facts().volatility == Volatility::Immutable || !condition.mentions(&keys))
        };
        let (constant, varying): (Vec<Expr>, Vec<Expr>) = conditions.iter().cloned().partition(is_constant);
        let known = self.0.entry((table.handle, own.clone(), constant)).or_insert_with_key(|(_, own, conditions)| {
            Rc::new(Known::of(&ScanRequest { table: &table, own, conditions, columns }, context))
        });
        let mut estimate = if varying.is_empty() { known.filtered.clone() } else { known.filtered.filtered(&varying) };
        if let Some(floor) = known.floor(&varying, &own_set) {
            estimate.rows = estimate.rows.max(floor);
        }
        let table = match known.survey.avoids_shards {
            true => Rc::new(Table { scannable: true, sharded: false, parallel_safe: true, ..(*table).clone() }),
            false => table,
        };
        let mut scan = Scan { table, own, conditions, known: known.clone(), visited: 1.0 };
        if context.settings.enable_partition_pruning {
            let pruning = varying.iter().filter(|condition| condition.mentions(&keys));
            let pruning: Vec<_> =
                pruning.filter_map(|c| Some((c, context.catalog.selects(&scan.request(columns), c)?))).collect();
            scan.visited = partition_share(&pruning, 1.0, 0.0).max(1.0 / scan.known.survey.leaves.len().max(1) as f64);
        }
        estimate.rows = clamp_rows(estimate.rows.min(scan.known.filtered.rows * scan.visited));
        (scan, estimate)
    }
}

/// The share of partitions left by `conditions` when they take `values` different values, which between them match
/// `row_share` of the rows.
pub fn partition_share(conditions: &[(&Expr, Selects)], values: f64, row_share: f64) -> f64 {
    let (mut share, mut bounds, mut fanout) = (1.0, 0, 1.0);
    for (condition, selects) in conditions {
        let values = match (condition, condition.role()) {
            (Expr::Compare(comparison, _), _) if comparison.strategy != Strategy::Equal => {
                (bounds, fanout) = (bounds + 1, selects.fanout);
                continue;
            }
            (_, Role::InList { length }) => values * f64::from(length),
            _ => values,
        };
        let scattered = 1.0 - (1.0 - 1.0 / selects.fanout).powf(values);
        // The days that a calendar picks are as often neighbours as not.
        let adjacent = (row_share + 1.0 / selects.fanout).min(scattered);
        share *= if selects.ordered { (scattered * adjacent).sqrt() } else { scattered };
    }
    let one_range: f64 = match bounds {
        0 => 1.0,
        1 => 0.4,
        _ => (1.2 / fanout + 0.005).min(1.0),
    };
    share * (1.0 - (1.0 - one_range).powf(values))
}

/// Of several lists of values for one column, only the shortest. The others mostly hold it, having been derived from it.
fn without_longer_lists(conditions: &[Expr]) -> Vec<Expr> {
    fn length(condition: &Expr) -> Option<u32> {
        match (condition, condition.role()) {
            (Expr::Or(arms), _) => arms.iter().map(length).sum(),
            (_, Role::InList { length }) => condition.args().first()?.bare_column().map(|_| length),
            _ => condition.as_equality()?.1.iter().find_map(Expr::bare_column).map(|_| 1),
        }
    }
    let list = |at: usize| Some((conditions[at].columns().single()?, (length(&conditions[at])?, at)));
    let mut lists: Vec<_> = (0..conditions.len()).filter_map(list).collect();
    lists.sort_unstable();
    let longer: Vec<usize> = lists.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[1].1.1).collect();
    (0..conditions.len()).filter(|at| !longer.contains(at)).map(|at| conditions[at].clone()).collect()
}

/// Corrects ANALYZE's count for a column whose equal values lie side by side. It draws its rows from some pages only,
/// so it meets neighbours too often, and takes each value to have more rows than it has.
fn distinct_in_runs(counted: f64, survey: &Survey) -> f64 {
    let excess = (survey.pages / ANALYZED_PAGES).max(1.0);
    let (seen_run, page) = (survey.rows / counted, survey.rows / survey.pages.max(1.0));
    survey.rows / (seen_run / excess).max(seen_run - (excess - 1.0) * page).max(1.0)
}

impl Known {
    fn of(scan: &ScanRequest, context: Context) -> Known {
        let survey = context.catalog.survey(scan);
        let rows = clamp_rows(survey.rows);
        let attno = |column: &ColId| scan.columns[*column].attno;
        let column_of = |wanted: &_| scan.own.iter().copied().find(|column| attno(column) == *wanted);
        let keys: Rc<[ColSet]> =
            scan.table.unique_keys.iter().filter_map(|key| key.iter().map(column_of).collect()).collect();
        let spread = |column: &ColId| {
            let is_unique = keys.iter().any(|key| key.single() == Some(*column));
            let known = context.catalog.column_statistics(scan.table, &survey, attno(column));
            let ColumnStatistics { distinct, null_share, correlation, skew } = known.unwrap_or(UNKNOWN_COLUMN);
            let distinct = if is_unique { rows } else { distinct.min(rows) };
            // Any column with one or two values looks ordered.
            let is_in_order = correlation.abs() >= IN_ORDER && distinct > 2.0;
            let distinct = if is_in_order { distinct_in_runs(distinct, &survey) } else { distinct };
            (*column, Spread { null_share, is_in_order, skew, ..Spread::of(distinct, rows) })
        };
        let unfiltered = Estimate { keys: keys.clone(), ..Estimate::new(rows, scan.own.iter().map(spread)) };
        if scan.conditions.is_empty() {
            return Known { survey, filtered: unfiltered.clone(), unfiltered };
        }
        let conditions = without_longer_lists(scan.conditions);
        let (subjects, mut lists): (Vec<ColId>, Vec<Vec<Expr>>) = unfiltered.by_column(&conditions).into_iter().unzip();
        if lists.first() != Some(&conditions) {
            lists.push(conditions);
        }
        let shares = context.catalog.selectivities(scan, &survey, &lists);
        let own_shares: Vec<_> = subjects.into_iter().zip(shares.iter().copied()).collect();
        let doubt = Doubt::of_table(scan.conditions, own_shares.iter().map(|(_, share)| *share));
        let filtered = unfiltered.restricted(shares[shares.len() - 1], &own_shares, doubt);
        Known { survey, unfiltered, filtered }
    }

    /// Values that come from a join mostly exist, so a lookup on several columns finds rows however unlikely the
    /// combination looks.
    fn floor(&self, varying: &[Expr], own: &ColSet) -> Option<f64> {
        let fixed: Vec<ColId> =
            varying.iter().map(|c| c.as_equality().and(c.split(own))?.2.bare_column()).collect::<Option<_>>()?;
        (fixed.len() > 1).then(|| self.filtered.rows / self.unfiltered.groups(fixed))
    }
}
