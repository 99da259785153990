//! Scans of tables: our own, PostgreSQL's sequential one, and whatever PostgreSQL's planner makes.

use pgrx::pg_sys;

use super::frame::{Frame, Input};
use super::{Bound, Emitter, Node, Want, cheapest_first};
use crate::executor::spec::{Ends, FilterUse, ScanSpec, Spec};
use crate::optimizer::Delegation;
use crate::optimizer::ir::{ColId, ColSet, Expr, Volatility};
use crate::optimizer::physical::{Channel, Engine, Plan, Scan};
use crate::postgres::expr;
use crate::postgres::node::{Ptr, list_of};
use crate::postgres::planning::Wishes;

impl Emitter<'_> {
    /// A frame in which the scan's columns are those of a range table entry.
    pub(super) fn table_frame(&self, scan: &Scan, range_index: u32) -> Frame {
        let mut frame = Frame::default();
        self.expose(
            &mut frame,
            range_index as i32,
            scan.own.iter().map(|column| (*column, self.statement.columns[*column].attno)),
        );
        frame
    }

    /// The scan's conditions that pruning can use.
    pub(super) fn pruning_conditions<'s>(&self, scan: &'s Scan) -> impl Iterator<Item = &'s Expr> + use<'s> {
        let is_key = |column: &ColId| {
            self.database.settings.enable_partition_pruning
                && scan.table.is_partitioned_by(self.statement.columns[*column].attno)
        };
        let keys: ColSet = scan.own.iter().copied().filter(is_key).collect();
        scan.conditions
            .iter()
            .filter(move |condition| condition.mentions(&keys) && !condition.is_volatile() && !condition.has_subplan())
    }

    pub(super) fn scan(
        &mut self,
        plan: &Plan,
        scan: &Scan,
        selectors: &[Channel],
        filters: &[(Channel, ColId)],
        mut want: Want,
    ) -> Node {
        let (table, leaves) = (self.database.table(&scan.table), &scan.known.survey.leaves);
        want.quals.splice(0..0, cheapest_first(&scan.conditions));
        let mut frame = self.table_frame(scan, table.range_index);
        frame.is_parallel_aware = plan.divided;
        let own: ColSet = scan.own.iter().copied().collect();
        let mut read = want.columns().within(&own);
        read.extend(filters.iter().map(|(_, column)| *column));
        let row: Vec<ColId> = read.iter().collect();

        let (spec, pruning) = self.leaves_spec(&mut frame, scan, selectors);
        let ends = match (want.bound, &table.partitions) {
            (Bound::Ends(least, greatest), Some(partitions)) if self.database.settings.enable_partition_pruning => {
                let ranks = partitions.tree.ranks();
                Some(Ends { least, greatest, ranks: leaves.iter().map(|leaf| ranks[*leaf]).collect() })
            }
            _ => None,
        };
        let spec = ScanSpec { ends, filters: self.filter_uses(&mut frame, filters, &row), ..spec };
        let node = self.custom(plan, &Spec::Scan(spec), frame, &row, pruning, &want);
        self.scanning(node, table.range_index)
    }

    /// Locks the scan's leaves. Returns how they are chosen, and the first of the node's `custom_exprs`.
    pub(super) fn leaves_spec(
        &mut self,
        frame: &mut Frame,
        scan: &Scan,
        selectors: &[Channel],
    ) -> (ScanSpec, Vec<Ptr>) {
        let (table, leaves) = (self.database.table(&scan.table), &scan.known.survey.leaves);
        let mut first_leaf = table.range_index;
        if let Some(partitions) = &table.partitions {
            let names = table.entry.names().expect("an entry has a name");
            for (position, leaf) in leaves.iter().map(|leaf| partitions.lock(*leaf)).enumerate() {
                first_leaf = self.database.planning.add_leaf(leaf, names) - position as u32;
            }
        }
        let own: ColSet = scan.own.iter().copied().collect();
        let varies =
            |condition: &Expr| !condition.only_mentions(&own) || condition.facts().volatility != Volatility::Immutable;
        let prunes_at_run_time = self.pruning_conditions(scan).any(varies);
        let pruning = self.translate_all(frame, self.pruning_conditions(scan).filter(|_| prunes_at_run_time));
        let spec = ScanSpec {
            ends: None,
            range_index: table.range_index,
            first_leaf,
            leaf_count: leaves.len() as u32,
            total_leaves: table.partitions.as_ref().map_or(1, |partitions| partitions.tree.leaves().len() as u32),
            pruning: (0..pruning.len()).collect(),
            selectors: selectors.iter().map(|channel| self.subscribe(frame, *channel)).collect(),
            filters: vec![],
        };
        (spec, pruning)
    }

    pub(super) fn filter_uses(&self, frame: &mut Frame, filters: &[(Channel, ColId)], row: &[ColId]) -> Vec<FilterUse> {
        let filter_use = |(channel, column): &(Channel, ColId)| FilterUse {
            channel: self.subscribe(frame, *channel),
            column: row.binary_search(column).expect("it is read"),
        };
        filters.iter().map(filter_use).collect()
    }

    fn subscribe(&self, frame: &mut Frame, channel: Channel) -> i32 {
        frame.params.extend(&self.channels[&channel].params);
        self.channels[&channel].slot
    }

    /// Makes one of our nodes the scan of a range table entry.
    pub(super) fn scanning(&self, node: Node, range_index: u32) -> Node {
        let mut custom = node.plan.cast::<pg_sys::CustomScan>().expect("one of our nodes");
        (custom.scan.scanrelid, custom.custom_relids) = (range_index, expr::bitmap([range_index as i32]));
        node
    }

    pub(super) fn seq_scan(&mut self, plan: &Plan, scan: &Scan, mut want: Want) -> Node {
        want.quals.splice(0..0, cheapest_first(&scan.conditions));
        let mut node = Ptr::<pg_sys::SeqScan>::make();
        node.scan.scanrelid = self.database.table(&scan.table).range_index;
        let mut frame = self.table_frame(scan, node.scan.scanrelid);
        frame.is_parallel_aware = plan.divided;
        self.assemble(node.plan(), plan, frame, &want)
    }

    pub(super) fn delegated(&mut self, plan: &Plan, scan: &Scan, terms: &Delegation, mut want: Want) -> Node {
        let (kept, given): (Vec<&Expr>, Vec<&Expr>) =
            scan.conditions.iter().partition(|condition| self.database.withholds(&scan.table, condition));
        want.quals.splice(0..0, cheapest_first(kept));
        let is_simple = |target: &Expr| !target.has_subplan() && !target.is_volatile();
        let is_direct = want.quals.is_empty() && want.targets.iter().all(is_simple);
        let columns: Vec<ColId> = want.columns().within(&plan.columns).iter().collect();
        let mut targets = if is_direct { want.targets.clone() } else { Want::of(&columns).targets };
        let mut order = vec![];
        for (value, key) in &terms.order {
            let position = targets.iter().position(|target| target == value).unwrap_or(targets.len());
            targets.extend((position == targets.len()).then(|| value.clone()));
            order.push((position, *key));
        }

        let mut frame = self.table_frame(scan, 1);
        let (targets, conditions) = (self.translate_all(&mut frame, &targets), self.translate_all(&mut frame, given));
        let query = self.database.table(&scan.table).single(None, &[]).0.select(targets, conditions, &order);
        let parameters = frame.params.iter().copied().collect();
        let wishes = Wishes { share: terms.share, divided: terms.divided, parameters, by_leaf: false };
        let grafted =
            self.database.planning.graft(query, &wishes, self.gather).expect("the search was quoted such a plan");
        frame.params.extend(self.gather.filter(|_| terms.divided));
        let node = self.settle_params(grafted, frame);
        match is_direct {
            true => self.first_outputs(plan, node, want.targets.len()),
            false => self.evaluate(plan, Input { node, columns }, &want, Engine::Rows),
        }
    }

    /// Drops the sort keys that were added after the wanted values.
    fn first_outputs(&mut self, plan: &Plan, mut node: Node, count: usize) -> Node {
        if node.plan.outputs().len() == count {
            return node;
        }
        if !node.plan.can_project() {
            node = self.pass_through(Ptr::<pg_sys::Result>::make().plan(), plan, node);
        }
        node.plan.targetlist = list_of(node.plan.outputs().take(count));
        node
    }
}
