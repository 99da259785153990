//! Estimates for a table under its conditions.

use std::rc::Rc;

use hashbrown::HashMap;

use super::{Estimate, Spread, UNKNOWN_DISTINCT, clamp_rows};
use crate::optimizer::ir::{ColId, ColSet, Columns, Expr, Role, Strategy, Table, Volatility};
use crate::optimizer::{Context, ScanRequest, Selects, Survey};

/// From this correlation on, a column counts as rising with the table's order.
const IN_ORDER: f64 = 0.95;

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
    /// The columns whose values follow the rows' order on disk.
    pub in_order: ColSet,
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

impl Known {
    fn of(scan: &ScanRequest, context: Context) -> Known {
        let survey = context.catalog.survey(scan);
        let rows = clamp_rows(survey.rows);
        let attno = |column: &ColId| scan.columns[*column].attno;
        let column_of = |wanted: &_| scan.own.iter().copied().find(|column| attno(column) == *wanted);
        let keys: Rc<[ColSet]> =
            scan.table.unique_keys.iter().filter_map(|key| key.iter().map(column_of).collect()).collect();
        let mut in_order = ColSet::default();
        let mut spreads = HashMap::new();
        for column in scan.own {
            let statistics = context.catalog.column_statistics(scan.table, &survey, attno(column));
            let is_unique = keys.iter().any(|key| key.single() == Some(*column));
            let distinct =
                if is_unique { rows } else { statistics.map_or(UNKNOWN_DISTINCT, |known| known.distinct).min(rows) };
            in_order.extend(statistics.filter(|known| known.correlation.abs() >= IN_ORDER).map(|_| *column));
            let null_share = statistics.map_or(0.0, |known| known.null_share);
            spreads.insert(*column, Spread { null_share, ..Spread::of(distinct, rows) });
        }
        let unfiltered = Estimate { rows, spreads: Rc::new(spreads.clone()), keys: keys.clone() };
        if scan.conditions.is_empty() {
            return Known { survey, filtered: unfiltered.clone(), unfiltered, in_order };
        }

        // All conditions together, then those of each column alone.
        let (mut subjects, mut lists) = (vec![], vec![scan.conditions.to_vec()]);
        for condition in scan.conditions {
            let Some(column) = condition.columns().single() else { continue };
            match subjects.iter().position(|subject| *subject == column) {
                Some(at) => lists[at + 1].push(condition.clone()),
                None => {
                    subjects.push(column);
                    lists.push(vec![condition.clone()]);
                }
            }
        }
        let shares = context.catalog.selectivities(scan, &survey, &lists);
        let by_column = || subjects.iter().copied().zip(shares[1..].iter().copied());
        // One year of a calendar is one stretch of its keys, and the facts that refer to it probably lie there.
        let stretch =
            by_column().filter(|(column, _)| in_order.contains(*column)).map(|(_, share)| share).fold(1.0, f64::min);
        for (column, spread) in &mut spreads {
            let own_share = by_column().find(|(subject, _)| subject == column).map(|(_, share)| share);
            let narrowing = if in_order.contains(*column) && stretch < 1.0 { Some(stretch) } else { own_share };
            let share = narrowing.unwrap_or(1.0).max(f64::MIN_POSITIVE);
            *spread =
                narrowing.map_or(*spread, |share| spread.narrowed(share)).thinned(rows * share, shares[0] / share);
        }
        let filtered = Estimate { rows: clamp_rows(rows * shares[0]), spreads: Rc::new(spreads), keys };
        Known { survey, unfiltered, filtered, in_order }
    }

    /// Values that come from a join mostly exist, so a lookup on several columns finds rows however unlikely the
    /// combination looks.
    fn floor(&self, varying: &[Expr], own: &ColSet) -> Option<f64> {
        let fixed: Vec<ColId> =
            varying.iter().map(|c| c.as_equality().and(c.split(own))?.2.bare_column()).collect::<Option<_>>()?;
        (fixed.len() > 1).then(|| self.filtered.rows / self.unfiltered.groups(fixed))
    }
}
