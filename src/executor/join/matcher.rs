//! Turns candidates into the rows that the join's mode asks for.

use super::input::KeyedInput;
use super::probe::{Grid, Pairs, Probe, positions};
use super::table::BuildTable;
use crate::batch::host::check_interrupts;
use crate::batch::{BATCH_ROWS, Batch, Vector};
use crate::executor::expression::Filter;
use crate::executor::keys::Side;
use crate::executor::spec::JoinMode;

impl JoinMode {
    /// As EXPLAIN calls it for PostgreSQL's own joins.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Inner => "Inner",
            Self::Left => "Left",
            Self::Right => "Right",
            Self::Full => "Full",
            Self::Semi => "Semi",
            Self::Anti => "Anti",
            Self::RightSemi => "Right Semi",
            Self::RightAnti => "Right Anti",
        }
    }

    /// Whether the result depends on which probe rows have a match.
    pub(super) fn marks_probe_rows(self) -> bool {
        matches!(self, Self::Left | Self::Full | Self::Semi | Self::Anti)
    }

    pub fn marks_build_rows(self) -> bool {
        matches!(self, Self::Right | Self::Full | Self::RightSemi | Self::RightAnti)
    }

    pub(super) fn keeps_unmatched_probe_rows(self) -> bool {
        matches!(self, Self::Left | Self::Full | Self::Anti)
    }

    pub(super) fn keeps_unmatched_build_rows(self) -> bool {
        matches!(self, Self::Right | Self::Full | Self::RightAnti)
    }
}

/// The left side probes.
pub struct Matcher {
    pub mode: JoinMode,
    pub probe: KeyedInput,
    pub build: KeyedInput,
    /// Reads the probe input's columns, and from `probe_width` on the build input's.
    pub residual: Filter,
    pub probe_width: usize,
    /// Where each column of the node's row comes from.
    pub outputs: Vec<(Side, usize)>,
}

impl Matcher {
    /// The next rows of a probe batch that is not finished; there may be none. `is_last` says that no other build rows
    /// will meet this batch, so that a row without a match has none for good.
    pub fn advance(&mut self, probe: &mut Probe, table: &mut BuildTable, is_last: bool) -> Batch {
        let codes_decide = probe.all_exact && self.residual.is_empty();
        if probe.grid.is_none() && self.suits_grid(probe.batch.rows, table.rows()) {
            probe.grid = Some(self.grid(&probe.batch, table));
        }
        match self.mode {
            JoinMode::Semi | JoinMode::Anti => {
                if let Some(grid) = &probe.grid {
                    grid.mark_rows_with_matches(&mut probe.matched);
                } else if codes_decide {
                    probe.mark_rows_with_candidates();
                } else {
                    self.mark_first_matches(probe, table);
                }
                probe.finish();
                let rows = positions(&probe.matched, |matched| is_last && matched == (self.mode == JoinMode::Semi));
                self.output(Some((&probe.batch, &rows)), None, rows.len())
            }
            JoinMode::RightSemi | JoinMode::RightAnti if codes_decide => {
                probe.mark_candidates(table);
                Batch::default()
            }
            JoinMode::RightSemi | JoinMode::RightAnti => {
                let pairs = probe.matches_in_grid().unwrap_or_else(|| {
                    let mut pairs = probe.candidates(table);
                    pairs.keep(&positions(&pairs.build, |row| !table.matched[row as usize]));
                    self.keep_matches(pairs, probe, table)
                });
                pairs.build.iter().for_each(|&row| table.matched[row as usize] = true);
                Batch::default()
            }
            JoinMode::Inner | JoinMode::Left | JoinMode::Right | JoinMode::Full => {
                let mut pairs =
                    probe.matches_in_grid().unwrap_or_else(|| self.keep_matches(probe.candidates(table), probe, table));
                if self.mode.marks_build_rows() {
                    pairs.build.iter().for_each(|&row| table.matched[row as usize] = true);
                }
                let matches = pairs.len();
                if self.mode.marks_probe_rows() {
                    pairs.probe.iter().for_each(|&row| probe.matched[row as usize] = true);
                    if is_last {
                        pairs = probe.with_unmatched(pairs);
                    }
                }
                let build = (&*table, &pairs.build[..], pairs.len() > matches);
                self.output(Some((&probe.batch, &pairs.probe)), Some(build), pairs.len())
            }
        }
    }

    /// Tries one candidate for each row first, and more at a time as fewer rows are left.
    fn mark_first_matches(&mut self, probe: &mut Probe, table: &BuildTable) {
        let mut depth = 1;
        loop {
            check_interrupts();
            let pairs = probe.candidates_of_unmatched(table, depth);
            if pairs.len() == 0 {
                return;
            }
            if pairs.len() <= BATCH_ROWS {
                depth = BATCH_ROWS.min(depth * 2);
            }
            let pairs = self.keep_matches(pairs, probe, table);
            pairs.probe.iter().for_each(|&row| probe.matched[row as usize] = true);
        }
    }

    fn keep_matches(&mut self, mut pairs: Pairs, probe: &Probe, table: &BuildTable) -> Pairs {
        if probe.all_exact && self.residual.is_empty() {
            return pairs;
        }
        if !probe.all_exact && pairs.len() > 0 {
            let keys: Vec<_> = self.build.key_columns.iter().map(|&column| table.take(column, &pairs.build)).collect();
            let (left, each) = (self.probe.keys(&probe.batch.columns), Vec::from_iter(0..pairs.len() as u32));
            let same = self.probe.encoder.same((left, &pairs.probe), (&keys, &each));
            pairs.keep(&positions(&same, |same| same));
        }
        if !self.residual.is_empty() && pairs.len() > 0 {
            let probe = |column: usize| probe.batch.columns[column].take(&pairs.probe);
            let passed = self.test_residual(pairs.len(), probe, |column| table.take(column, &pairs.build));
            pairs.keep(&passed);
        }
        pairs
    }

    /// The rows that pass, given a way to get each column of either side.
    fn test_residual(
        &mut self,
        rows: usize,
        probe: impl Fn(usize) -> Vector,
        build: impl Fn(usize) -> Vector,
    ) -> Vec<u32> {
        let mut columns = vec![Vector::default(); self.probe_width + self.build.layouts.len()];
        for &column in self.residual.columns() {
            columns[column] = column.checked_sub(self.probe_width).map_or_else(|| probe(column), &build);
        }
        self.residual.select(&Batch { rows, columns })
    }

    /// A semi or anti join may stop at a row's first match, so it tries all build rows only if they are very few.
    fn suits_grid(&self, probe_rows: usize, build_rows: usize) -> bool {
        let most = if matches!(self.mode, JoinMode::Semi | JoinMode::Anti) { 8 } else { BATCH_ROWS };
        self.build.key_columns.is_empty()
            && !self.residual.is_empty()
            && probe_rows >= 64
            && (1..=most).contains(&build_rows)
    }

    /// Without keys, testing one build row against the whole probe batch needs no gathering.
    fn grid(&mut self, probe: &Batch, table: &BuildTable) -> Grid {
        let mut grid = Grid::new(probe.rows, table.rows());
        for row in 0..table.rows() {
            check_interrupts();
            let repeated = |column: usize| table.take(column, &[row as u32]).repeat(probe.rows);
            grid.set(&self.test_residual(probe.rows, |column| probe.columns[column].clone(), repeated), row);
        }
        grid
    }

    /// Those of `rows` that the mode returns after the last probe row.
    pub fn leftovers(&self, table: &BuildTable, rows: std::ops::Range<usize>) -> Batch {
        let mut found =
            positions(&table.matched[rows.clone()], |matched| matched == (self.mode == JoinMode::RightSemi));
        found.iter_mut().for_each(|row| *row += rows.start as u32);
        self.output(None, Some((table, &found, false)), found.len())
    }

    /// A side that is absent is NULL. The build side also says whether one of its rows is `NO_ROW`.
    fn output(
        &self,
        probe: Option<(&Batch, &[u32])>,
        build: Option<(&BuildTable, &[u32], bool)>,
        rows: usize,
    ) -> Batch {
        if rows == 0 {
            return Batch::default();
        }
        let each_once = probe.is_some_and(|(batch, rows)| {
            rows.len() == batch.rows && (0..).zip(rows).fold(true, |all, (position, &row)| all & (row == position))
        });
        let column = |&(side, column): &(Side, usize)| match (side, probe, build) {
            (Side::Left, Some((batch, _)), _) if each_once => batch.columns[column].clone(),
            (Side::Left, Some((batch, rows)), _) => batch.columns[column].take(rows),
            (Side::Right, _, Some((table, rows, false))) => table.take(column, rows),
            (Side::Right, _, Some((table, rows, true))) => table.take(column, rows).null_where_absent(rows),
            _ => Vector::all_null(rows),
        };
        Batch { rows, columns: self.outputs.iter().map(column).collect() }
    }
}
