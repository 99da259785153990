//! `ShardScan`, over PostgreSQL's plan for a table with foreign partitions.

use hashbrown::HashMap;
use pgrx::pg_sys::{self, Oid};

use super::frame::{Frame, Input};
use super::{Emitter, Node, Want, cheapest_first};
use crate::executor::spec::{KeyUse, ShardSpec, Spec};
use crate::optimizer::ir::{Aggregate, ColId, Expr, Facts, GroupKey};
use crate::optimizer::physical::{Channel, Engine, Plan, Scan};
use crate::optimizer::shards::{SentKey, ShardAggregate};
use crate::postgres::node::Ptr;
use crate::postgres::planning::Wishes;
use crate::postgres::{lookup, shards};

/// PostgreSQL's plan, with what it depends on.
struct Graft {
    plan: Ptr<pg_sys::Plan>,
    frame: Frame,
    targets: Vec<Expr>,
    /// Each with the scan's column.
    keys: Vec<(KeyUse, Expr)>,
}

impl Emitter<'_> {
    pub(super) fn shard_scan(&mut self, plan: &Plan, scan: &Scan, selectors: &[Channel], mut want: Want) -> Node {
        if Facts::of(want.exprs()).is_volatile() {
            return self.above(plan, want, Engine::Rows);
        }
        want.quals.splice(
            0..0,
            cheapest_first(scan.conditions.iter().filter(|condition| self.database.withholds(&scan.table, condition))),
        );
        let row: Vec<ColId> = want.columns().within(&plan.columns).iter().collect();
        let graft = self.graft_shards(scan, selectors, &Want::of(&row).targets, &[]);
        self.over_shards(plan, scan, selectors, graft, row, &want)
    }

    /// Nothing unless each group lies in one shard, and the wrapper sends the aggregate to one at least.
    pub(super) fn aggregate_on_shards(&mut self, plan: &Plan, aggregate: &Aggregate, want: &Want) -> Option<Node> {
        let remote = ShardAggregate::of(aggregate, &plan.inputs[0], &self.statement.columns)?;
        let (keys, wanted) = (&aggregate.keys, want.columns());
        let columns = keys.iter().map(|key| key.output).chain(aggregate.calls.iter().map(|(column, _)| *column));
        let outputs = columns.zip(remote.values).enumerate();
        let outputs = outputs.filter(|(position, (column, _))| *position < keys.len() || wanted.contains(*column));
        let (row, targets): (Vec<ColId>, Vec<Expr>) = outputs.map(|(_, output)| output).unzip();
        if Facts::of(want.exprs()).is_volatile() {
            return None;
        }
        let graft = self.graft_shards(remote.scan, remote.selectors, &targets, keys);
        let is_sent = graft.plan.members().into_iter().any(Ptr::is_aggregated_remotely);
        is_sent.then(|| self.over_shards(plan, remote.scan, remote.selectors, graft, row, want))
    }

    /// `SELECT targets FROM table WHERE conditions AND keys match GROUP BY groups`. The groups are the first targets.
    fn graft_shards(&mut self, scan: &Scan, selectors: &[Channel], targets: &[Expr], groups: &[GroupKey]) -> Graft {
        let mut frame = self.table_frame(scan, 1);
        let outputs = self.translate_all(&mut frame, targets);
        let given: Vec<&Expr> =
            scan.conditions.iter().filter(|condition| !self.database.withholds(&scan.table, condition)).collect();
        let (mut conditions, mut keys) = (self.translate_all(&mut frame, given), vec![]);
        for channel in selectors {
            let (channel, sent) = (self.channels[channel].slot, self.channels[channel].keys.clone());
            for (position, key) in sent.into_iter().enumerate() {
                let Some((param, test)) = self.key_test(&mut frame, &key) else { continue };
                conditions.push(test);
                keys.push((KeyUse { channel, position, param, column: 0 }, key.column));
            }
        }
        let query = self.database.table(&scan.table).single(None, &[]).0.select(outputs, conditions, &[]);
        let parameters = frame.params.iter().copied().chain(keys.iter().map(|(key, _)| key.param)).collect();
        let wishes = Wishes { parameters, by_leaf: true, ..Wishes::default() };
        let query = shards::grouped(query, groups);
        let plan = self.database.planning.graft(query, &wishes, None).expect("there is always a serial path");
        // Here the join tests the keys anyway, and far faster.
        keys.iter().for_each(|(key, _)| plan.drop_local_tests(key.param));
        keys.retain(|(key, _)| plan.members().into_iter().any(|member| member.sends(key.param)));
        Graft { plan, frame, targets: targets.to_vec(), keys }
    }

    /// A new parameter for the list of a key's values, and the test against it.
    fn key_test(&mut self, frame: &mut Frame, key: &SentKey) -> Option<(i32, Ptr)> {
        let list_type = lookup::array_type(key.value.ty(&self.statement.columns).oid.into())?;
        let written = key.equality.operator.into();
        let equality = if key.side == 0 { written } else { lookup::commutator(written)? };
        let (column, param) = (self.translate(frame, &key.column), self.database.planning.add_param(Some(list_type)));
        Some((param, shards::among_keys(column, equality, key.equality.collation.into(), param, list_type)))
    }

    /// The graft's outputs are the columns in `row`.
    fn over_shards(
        &mut self,
        plan: &Plan,
        scan: &Scan,
        selectors: &[Channel],
        graft: Graft,
        row: Vec<ColId>,
        want: &Want,
    ) -> Node {
        let table = self.database.table(&scan.table);
        let mut own = self.table_frame(scan, table.range_index);
        let (leaves, mut exprs) = self.leaves_spec(&mut own, scan, selectors);
        let mut keys = vec![];
        for (key, column) in graft.keys {
            keys.push(KeyUse { column: exprs.len(), ..key });
            exprs.push(self.translate(&mut own, &column));
        }

        let values = self.translate_all(&mut own, &graft.targets);
        let tree = &table.partitions.as_ref().expect("shards are partitions").tree;
        let planned: HashMap<Oid, usize> =
            scan.known.survey.leaves.iter().map(|leaf| tree.leaves()[*leaf]).zip(0..).collect();
        let leaves_of = |member: Ptr<pg_sys::Plan>| match member.only_entry() {
            Some(entry) => Vec::from_iter(planned.get(&self.database.planning.entry(entry).relid).copied()),
            None => (0..planned.len()).collect(),
        };
        let spec = ShardSpec { leaves, members: graft.plan.members().into_iter().map(leaves_of).collect(), keys };

        let input = Node { plan: graft.plan, params: graft.frame.params.union(&own.params).copied().collect() };
        let mut frame = Frame::over(Input { node: input, columns: row.clone() });
        // EXPLAIN then shows the table's own columns, and not those of its first partition.
        frame.values.extend(row.iter().copied().zip(values));
        frame.init_plans = [graft.frame.init_plans, own.init_plans].concat();
        let node = self.custom(plan, &Spec::Shards(spec), frame, &row, exprs, want);
        self.scanning(node, table.range_index)
    }
}
