//! How many rows a relation has, and how its columns' values spread.

mod doubt;
mod join;
mod scan;
mod selectivity;

use std::rc::Rc;

pub use doubt::Doubt;
use hashbrown::HashMap;
pub use join::{Matching, key_domain};
pub use scan::{Scan, Surveyor, partition_share};

use super::ir::{Aggregate, ColId, ColSet, Expr, JoinKind, Op};

/// Assumed of a column without statistics.
const UNKNOWN_DISTINCT: f64 = 200.0;
/// Rows that a set-returning function in a select list makes of one.
const SET_SIZE: f64 = 10.0;
/// Rounds of a recursive query, and rows in one round.
const RECURSION_GROWTH: f64 = 10.0;
/// Keeps products of many estimates finite.
const MOST_ROWS: f64 = 1e60;

#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub distinct: f64,
    /// How many values the range has from which the column's are drawn. A filter on another column thins the values
    /// out and leaves the span alone; one on this column, or on one that rises with it, narrows the span.
    pub span: f64,
    /// The rows of the table that the column comes from, which bound any combination of its columns.
    pub pool: f64,
    pub null_share: f64,
    /// Its values follow the order of its table's rows on disk, as do the key, the year and the week of a calendar.
    pub is_in_order: bool,
    /// How much likelier two rows are to agree than if all values were equally common.
    pub skew: f64,
}

impl Spread {
    fn of(distinct: f64, pool: f64) -> Spread {
        let distinct = distinct.max(1.0);
        Spread { distinct, span: distinct, pool, null_share: 0.0, is_in_order: false, skew: 1.0 }
    }

    /// What is left when `share` of `rows` rows are picked at random.
    fn thinned(self, rows: f64, share: f64) -> Spread {
        let copies = (rows / self.distinct).max(1.0);
        Spread { distinct: (self.distinct * (1.0 - (1.0 - share.min(1.0)).powf(copies))).max(1.0), ..self }
    }
}

#[derive(Clone, Default)]
pub struct Estimate {
    pub rows: f64,
    /// May hold columns that the relation lacks, and counts above `rows`.
    pub spreads: Rc<HashMap<ColId, Spread>>,
    /// Unique keys of the pool that the rows come from.
    pub keys: Rc<[ColSet]>,
    pub doubt: Doubt,
}

pub fn clamp_rows(rows: f64) -> f64 {
    if rows > 1.0 { rows.min(MOST_ROWS) } else { 1.0 }
}

impl Estimate {
    fn new(rows: f64, spreads: impl IntoIterator<Item = (ColId, Spread)>) -> Estimate {
        Estimate { rows: clamp_rows(rows), spreads: Rc::new(spreads.into_iter().collect()), ..Estimate::default() }
    }

    fn guessed(rows: f64, columns: &[ColId]) -> Estimate {
        Estimate::new(rows, columns.iter().map(|column| (*column, Spread::of(rows.min(UNKNOWN_DISTINCT), rows))))
    }

    /// Nothing for a value that does not change from row to row.
    pub fn spread(&self, expr: &Expr) -> Option<Spread> {
        let spread = match expr.bare_column() {
            Some(column) => *self.spreads.get(&column)?,
            None => {
                let columns = expr.columns();
                let parts = columns.iter().filter_map(|column| self.spreads.get(&column).copied());
                let most =
                    parts.reduce(|a, b| Spread { null_share: a.null_share, ..if a.span > b.span { a } else { b } })?;
                if matches!(expr, Expr::Call(..) | Expr::Subquery(..)) { most } else { Spread::of(2.0, most.pool) }
            }
        };
        Some(Spread { distinct: spread.distinct.min(self.rows), ..spread })
    }

    /// The number of distinct combinations of `columns`.
    pub fn groups(&self, columns: impl IntoIterator<Item = ColId>) -> f64 {
        // Columns of one table tend to depend on each other, so each further one counts for less.
        let mut spreads: Vec<Spread> =
            columns.into_iter().filter_map(|column| self.spread(&Expr::Column(column))).collect();
        spreads.sort_by(|a, b| a.pool.total_cmp(&b.pool).then(b.distinct.total_cmp(&a.distinct)));
        let of_table = |table: &[Spread]| {
            let damped = table.iter().zip(0..).map(|(spread, rank)| spread.distinct.powf(0.7_f64.powi(rank)));
            damped.product::<f64>().min(table[0].pool.max(table[0].distinct))
        };
        clamp_rows(spreads.chunk_by(|a, b| a.pool == b.pool).map(of_table).product::<f64>().min(self.rows))
    }

    /// The same rows with more columns.
    fn extended(&self, more: impl IntoIterator<Item = (ColId, Spread)>) -> Estimate {
        let mut extended = self.clone();
        Rc::make_mut(&mut extended.spreads).extend(more);
        extended
    }

    fn with_rows(&self, rows: f64) -> Estimate {
        Estimate { rows: clamp_rows(rows), ..self.clone() }
    }

    /// The estimate of any operator but a scan, a join or a CTE reader.
    pub fn of(op: &Op, inputs: &[&Estimate]) -> Estimate {
        let computed = |rows: f64| op.defined().into_iter().map(move |column| (column, Spread::of(rows, rows)));
        match op {
            Op::OneRow | Op::Empty(_) => Estimate::guessed(1.0, &op.defined()),
            Op::Source(source) => Estimate::new(source.rows, computed(source.rows)),
            Op::WorkTable(_, columns) => Estimate::guessed(RECURSION_GROWTH, columns),
            Op::Recursion(_, union, _) => {
                Estimate::guessed(inputs[0].rows + RECURSION_GROWTH * inputs[1].rows, &union.columns)
            }
            Op::Filter(conditions) => inputs[0].filtered(conditions),
            Op::Project(definitions) => {
                let constant = Spread::of(1.0, 1.0);
                inputs[0]
                    .extended(definitions.iter().map(|(id, value)| (*id, inputs[0].spread(value).unwrap_or(constant))))
            }
            Op::ProjectSet(_) => inputs[0].extended(computed(UNKNOWN_DISTINCT)).with_rows(inputs[0].rows * SET_SIZE),
            Op::Window(_) => inputs[0].extended(computed(inputs[0].rows.sqrt())),
            Op::Aggregate(aggregate) => inputs[0].aggregated(aggregate),
            Op::FirstOfGroup(keys) => inputs[0].with_rows(inputs[0].groups(keys.iter().map(|key| key.column))),
            Op::Limit(limit) => match (limit.rows_read().map(|rows| rows as f64), &limit.count) {
                (Some(rows), _) if rows <= inputs[0].rows => {
                    Estimate { doubt: Doubt::NONE, ..inputs[0].with_rows(rows) }
                }
                (None, Some(_)) => inputs[0].with_rows(inputs[0].rows * 0.1),
                _ => inputs[0].clone(),
            },
            Op::UnionAll(union) => {
                let rows = inputs.iter().map(|input| input.rows).sum();
                let merged = |at: usize| {
                    let parts = inputs
                        .iter()
                        .zip(&union.branches)
                        .filter_map(|(input, branch)| input.spread(&Expr::Column(branch[at])));
                    let widest = parts.reduce(|a, b| Spread {
                        distinct: a.distinct.max(b.distinct),
                        span: a.span.max(b.span),
                        pool: a.pool + b.pool,
                        ..a
                    });
                    // Branches that each hold one value mostly hold different ones.
                    widest
                        .filter(|spread| spread.span > 1.0)
                        .unwrap_or(Spread::of(inputs.len() as f64, inputs.len() as f64))
                };
                let spreads = union.columns.iter().enumerate().map(|(at, column)| (*column, merged(at)));
                Estimate { doubt: inputs[0].doubt, ..Estimate::new(rows, spreads) }
            }
            Op::Order(_) | Op::Barrier(_) => inputs[0].clone(),
            Op::Scan(..) | Op::ReadCte(..) | Op::Join(..) => {
                unreachable!("these need more than their inputs' estimates")
            }
        }
    }

    fn aggregated(&self, aggregate: &Aggregate) -> Estimate {
        let rows = match &aggregate.sets {
            Some(sets) => sets.iter().map(|set| self.groups(set.iter().map(|at| aggregate.keys[*at].column))).sum(),
            None => self.groups(aggregate.keys.iter().map(|key| key.column)),
        };
        let kept = aggregate
            .keys
            .iter()
            .map(|key| (key.output, key.column))
            .chain(aggregate.carried.iter().map(|id| (*id, *id)));
        let kept = kept.filter_map(|(output, column)| Some((output, self.spread(&Expr::Column(column))?)));
        let kept = kept.map(|(column, spread)| (column, Spread { pool: spread.pool.max(rows), skew: 1.0, ..spread }));
        let spreads = kept.chain(aggregate.calls.iter().map(|(column, _)| (*column, Spread::of(rows, rows))));
        let doubt = if aggregate.keys.is_empty() { Doubt::NONE } else { self.doubt };
        Estimate { doubt, ..Estimate::new(rows, spreads) }
    }

    /// The same rows under other names: each new column, and the one that it stands for.
    pub fn renamed(&self, columns: &[(ColId, ColId)]) -> Estimate {
        let spreads = columns.iter().filter_map(|(own, source)| Some((*own, *self.spreads.get(source)?)));
        Estimate { doubt: self.doubt, ..Estimate::new(self.rows, spreads) }
    }

    /// Rows of a join for each row of its left input.
    pub fn join_factor(&self, kind: JoinKind, right: &Estimate, right_columns: &ColSet, on: &[Expr]) -> f64 {
        let matching = Matching::of(self, right, right_columns, on);
        match kind {
            JoinKind::Inner => matching.matches,
            JoinKind::Left => matching.matches + 1.0 - matching.matched_share,
            JoinKind::Full => (matching.matches + 1.0 - matching.matched_share).max(right.rows / self.rows),
            JoinKind::Semi => matching.matched_share,
            // That every row has a match is a guess too often wrong to plan on.
            JoinKind::Anti => (1.0 - matching.matched_share).max(0.2),
        }
    }
}
