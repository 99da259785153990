//! A build side that the processes of a parallel query read together, and whose table they build once.
//!
//! If each process's rows fit in its own limit, they all go into one table in shared memory. If not, both inputs are
//! divided by key, and each partition is joined by the process that claims it.

mod summary;
mod table;

use self::summary::Summary;
pub use self::table::SharedTable;
use super::passes::{PROBE_ROWS, Passes};
use super::{HashJoin, Phase};
use crate::batch::hash::Geometry;
use crate::batch::host::check_interrupts;
use crate::executor::spill::{Exchange, Label, Piece, Reader, Writer};
use crate::postgres::parallel::process_number;

/// The rounds of the exchange. The first is followed by `DIVIDE`, or by those from `ALLOCATE` on.
const READ: usize = 0;
const DIVIDE: usize = 1;
const ALLOCATE: usize = 1;
const COPY: usize = 2;
const LINK: usize = 3;
/// Nobody waits for this one. The last process to leave it knows which build rows have found a match.
const PROBE: usize = 4;

/// The streams besides those of the two inputs. A filter's or a selection's label says which one it is.
const SUMMARY: u32 = PROBE_ROWS + 1;
const FILTER: u32 = PROBE_ROWS + 2;
const SELECTION: u32 = PROBE_ROWS + 3;

impl HashJoin {
    pub(super) fn build_together(&mut self, exchange: Exchange) -> Phase {
        let first_round = exchange.join();
        if first_round == READ {
            let mut writer = exchange.writer(&self.workspace, READ);
            let fits = self.read_build_side(&mut writer);
            self.write_findings(fits, &mut writer);
            exchange.end_round(writer);
        }
        let (summaries, written) = self.read_findings(exchange);
        let rows: usize = summaries.iter().map(|summary| summary.rows).sum();
        if summaries.iter().any(|summary| !summary.fits) || rows >= Geometry::MOST_IDS {
            return self.divide_together(exchange, first_round, written);
        }
        let mut table = SharedTable::new(&summaries, &self.matcher.build.layouts, self.workspace.limit);
        let workspace = &self.workspace;
        let round = |round: usize, work: &mut dyn FnMut(&mut Writer)| {
            if first_round <= round {
                check_interrupts();
                let mut writer = exchange.writer(workspace, round);
                work(&mut writer);
                exchange.end_round(writer);
            }
            exchange.pieces(workspace, round)
        };
        let mut rows = table.rows_of(&mut self.table, &self.strict_columns);
        let memory = round(ALLOCATE, &mut |writer| table.allocate(&mut rows, writer));
        self.table.clear();
        table.attach(&memory);
        round(COPY, &mut |_| table.copy(&mut rows));
        let repeats = round(LINK, &mut |writer| table.link(&rows, writer));
        table.finish(&repeats);
        self.table.shared = Some(table);
        self.workspace.close_unused_files();
        if first_round > PROBE || !self.spec.mode.marks_build_rows() {
            exchange.leave();
        }
        if first_round > PROBE { Phase::Finished } else { self.start_probing() }
    }

    fn write_findings(&mut self, fits: bool, writer: &mut Writer) {
        writer.write_numbers(Label::of(SUMMARY), Summary::of(&self.table, fits).to_numbers());
        for (partition, (_, filter)) in (0..).zip(&self.filters) {
            writer.write_numbers(Label { stream: FILTER, partition }, filter.export());
        }
        for (partition, leaves) in (0..).zip(self.selections()) {
            writer.write_numbers(Label { stream: SELECTION, partition }, leaves.ones().map(|at| at as i64).collect());
        }
    }

    /// Publishes what the rows of all processes allow. Returns each one's summary, and the rows that they wrote out.
    fn read_findings(&mut self, exchange: Exchange) -> (Vec<Summary>, Vec<Piece>) {
        let mut summaries = Vec::from_iter(exchange.processes().map(|_| Summary::default()));
        let (mut selections, mut written, mut reader) = (self.selections(), Vec::new(), Reader::default());
        for process in exchange.processes() {
            for piece in exchange.pieces_of(&self.workspace, process, READ) {
                let position = piece.label().partition as usize;
                match piece.label().stream {
                    SUMMARY => summaries[process] = Summary::from_numbers(reader.numbers(&piece).lanes()),
                    FILTER | SELECTION if process == process_number() => {}
                    FILTER => self.filters[position].1.absorb(reader.numbers(&piece).lanes()),
                    SELECTION => selections[position].extend(reader.numbers(&piece).lanes().iter().map(|&at| at as _)),
                    _ => written.push(piece),
                }
            }
        }
        self.publish(selections);
        (summaries, written)
    }

    fn divide_together(&mut self, exchange: Exchange, first_round: usize, mut written: Vec<Piece>) -> Phase {
        if first_round <= DIVIDE {
            let mut writer = exchange.writer(&self.workspace, DIVIDE);
            self.write_table(&mut writer).flush(&mut writer);
            self.write_probe_side(&mut writer);
            exchange.end_round(writer);
        }
        exchange.leave();
        written.extend(exchange.pieces(&self.workspace, DIVIDE));
        self.passes = Some(Passes::new(&self.workspace, written, Some(exchange)));
        self.next_block()
    }

    /// Follows this process's last probe row. Returns whether no other process may still mark a row of its table.
    pub(super) fn has_final_marks(&mut self) -> bool {
        let (Some(table), Some(exchange), true) =
            (&self.table.shared, self.exchange, self.spec.mode.marks_build_rows())
        else {
            return true;
        };
        table.add_marks(&self.table.matched);
        let is_last = exchange.leave_last();
        if is_last {
            table.read_marks(&mut self.table.matched);
        }
        is_last
    }
}
