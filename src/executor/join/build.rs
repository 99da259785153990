//! Reads a join's build side into its table, or writes both sides out if that does not fit.

use super::passes::{BUILD_ROWS, PROBE_ROWS, Passes};
use super::{HashJoin, Phase};
use crate::batch::BATCH_ROWS;
use crate::executor::selector::Selector;
use crate::executor::spill::{Scatter, Writer};
use crate::postgres::partition::LeafSet;

impl HashJoin {
    pub(super) fn build(&mut self) -> Phase {
        if let Some(exchange) = self.exchange {
            return self.build_together(exchange);
        }
        let mut writer = Writer::new(&self.workspace);
        let fits = self.read_build_side(&mut writer);
        self.publish(self.selections());
        if fits {
            self.table.link(&self.strict_columns);
            return self.start_probing();
        }
        self.write_probe_side(&mut writer);
        self.passes = Some(Passes::new(&self.workspace, writer.finish(), None));
        self.next_block()
    }

    /// Returns whether all rows are in the table. If not, all have been written.
    pub(super) fn read_build_side(&mut self, writer: &mut Writer) -> bool {
        let mut overflow: Option<Scatter> = None;
        while let Some(mut batch) = self.matcher.build.next() {
            let codes = self.matcher.build.encode(&mut batch).codes;
            self.filters.iter_mut().for_each(|(column, filter)| filter.add(&batch.columns[*column]));
            if let Some(scatter) = &mut overflow {
                scatter.push(writer, &batch, &codes);
                continue;
            }
            self.table.append(&batch, &codes);
            self.workspace.charge(&mut self.charged, self.table.memory());
            if !self.workspace.has_room(0) {
                overflow = Some(self.write_table(writer));
            }
        }
        overflow.map(|mut scatter| scatter.flush(writer)).is_none()
    }

    /// Empties the table into a scatter, which is yet to be flushed.
    pub(super) fn write_table(&mut self, writer: &mut Writer) -> Scatter {
        let mut scatter = Scatter::new(&self.workspace, 1, BUILD_ROWS, 0, self.matcher.build.layouts.clone());
        let step = scatter.rows_at_once(self.table.codes.len(), self.table.memory()).min(BATCH_ROWS);
        for (first, codes) in (0..).step_by(step).zip(self.table.codes.chunks(step)) {
            scatter.push(writer, &self.table.store.take(&Vec::from_iter((first..).take(codes.len()))), codes);
        }
        self.table.clear();
        scatter
    }

    pub(super) fn write_probe_side(&mut self, writer: &mut Writer) {
        let input = &mut self.matcher.probe;
        let mut scatter = Scatter::new(&self.workspace, 1, PROBE_ROWS, 0, input.layouts.clone());
        while let Some(mut batch) = input.next() {
            let codes = input.encode(&mut batch);
            scatter.push(writer, &batch, &codes.codes);
        }
        scatter.flush(writer);
    }

    /// For each scan that the build side selects partitions of, those that this process's rows can match.
    pub(super) fn selections(&self) -> Vec<LeafSet> {
        self.matcher.build.input.operator::<Selector>().map_or_else(Vec::new, |selector| selector.selections())
    }

    /// Tells the scans on the probe side what the whole build side allows.
    pub(super) fn publish(&mut self, selections: Vec<LeafSet>) {
        if let Some(selector) = self.matcher.build.input.operator::<Selector>() {
            selector.finish(selections);
        }
        self.filters.iter_mut().for_each(|(_, filter)| filter.publish());
    }
}
