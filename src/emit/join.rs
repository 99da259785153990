//! Joins, and the selectors on their build sides.

use std::collections::BTreeSet;
use std::rc::Rc;

use pgrx::pg_sys::{self, JoinType};

use super::frame::{Frame, Input};
use super::{Bound, Emitter, Node, Want, cheapest_first};
use crate::executor::spec::{self, HashJoinSpec, JoinKey, JoinMode, ListedKey, SelectorSpec, Spec};
use crate::optimizer::ir::{ColId, ColSet, Expr, JoinKind, SortKey};
use crate::optimizer::physical::{Channel, Engine, HashJoin, Physical, Plan, SelectorTarget, Term, Terms};
use crate::optimizer::shards::SentKey;
use crate::postgres::node::{Ptr, list_of};
use crate::postgres::{expr, list, lookup, version};

/// A channel that a build side has been given.
pub struct Publication {
    pub slot: i32,
    /// What is published changes with these, so its scan and whatever caches that scan's rows must depend on them.
    pub params: BTreeSet<i32>,
    /// The keys whose values it lists for a `ShardScan`.
    pub keys: Vec<SentKey>,
}

fn exprs<'t>(terms: impl IntoIterator<Item = &'t Rc<Term>>) -> impl Iterator<Item = &'t Expr> {
    terms.into_iter().map(|term| &term.expr)
}

fn mode(kind: JoinKind, is_reversed: bool) -> JoinMode {
    match (kind, is_reversed) {
        (JoinKind::Inner, _) => JoinMode::Inner,
        (JoinKind::Full, _) => JoinMode::Full,
        (JoinKind::Left, false) => JoinMode::Left,
        (JoinKind::Left, true) => JoinMode::Right,
        (JoinKind::Semi, false) => JoinMode::Semi,
        (JoinKind::Semi, true) => JoinMode::RightSemi,
        (JoinKind::Anti, false) => JoinMode::Anti,
        (JoinKind::Anti, true) => JoinMode::RightAnti,
    }
}

fn join_type(kind: JoinKind, is_reversed: bool) -> JoinType::Type {
    match kind {
        _ if is_reversed => version::reversed_join(kind).expect("the search has asked"),
        JoinKind::Inner => JoinType::JOIN_INNER,
        JoinKind::Full => JoinType::JOIN_FULL,
        JoinKind::Left => JoinType::JOIN_LEFT,
        JoinKind::Semi => JoinType::JOIN_SEMI,
        JoinKind::Anti => JoinType::JOIN_ANTI,
    }
}

impl Emitter<'_> {
    /// The comparison in `term`, turned so that its given side is on the left.
    fn oriented(&mut self, frame: &mut Frame, term: &Term, first: usize) -> Ptr<pg_sys::OpExpr> {
        let Expr::Compare(comparison, sides) = &term.expr else { unreachable!("a key is a comparison") };
        let written = comparison.operator.into();
        let operator =
            if first == 0 { written } else { lookup::commutator(written).expect("a key's operator has one") };
        expr::comparison(
            operator,
            comparison.collation.into(),
            [first, 1 - first].map(|side| self.translate(frame, &sides[side])),
        )
    }

    fn publish(&mut self, channel: Channel, params: &BTreeSet<i32>, keys: &[SentKey]) -> i32 {
        let slot = self.database.planning.add_param(None);
        self.channels.insert(channel, Publication { slot, params: params.clone(), keys: keys.to_vec() });
        slot
    }

    pub(super) fn hash_join(&mut self, plan: &Plan, join: &HashJoin, mut want: Want) -> Node {
        want.quals.splice(0..0, cheapest_first(exprs(&join.above)));
        let residual = cheapest_first(exprs(&join.residual));
        let needed = want.columns().union(&ColSet::of(exprs(join.keys.iter().map(|(term, _)| term)).chain(&residual)));
        // The build side first, so that the scans on the probe side find its channels.
        let build = self.input(&plan.inputs[1], &needed, Bound::All);
        let slots: Vec<(usize, i32)> =
            join.filters.iter().map(|(key, channel)| (*key, self.publish(*channel, &build.node.params, &[]))).collect();
        let probe = self.input(&plan.inputs[0], &needed, Bound::All);
        if join.engine == Engine::Rows {
            return self.row_hash_join(plan, join, [probe, build], &residual, &want);
        }

        let mut frame = Frame::joining(probe, build);
        frame.is_parallel_aware = plan.inputs[1].divided;
        let mut custom_exprs: Vec<Ptr> =
            join.keys.iter().map(|(term, side)| self.oriented(&mut frame, term, *side).node()).collect();
        custom_exprs.extend(self.translate_all(&mut frame, &residual));
        let key = |(position, (term, _)): (usize, &(Rc<Term>, usize))| JoinKey {
            equality: position,
            nulls_match: term.expr.as_equality().is_some_and(|(comparison, _)| comparison.nulls_match),
            filter: slots.iter().find(|(key, _)| *key == position).map(|(_, slot)| *slot),
        };
        let (mode, [probe, build]) = (mode(join.kind, join.is_reversed), [&plan.inputs[0], &plan.inputs[1]]);
        let must_build =
            mode.marks_build_rows() || build.divided || !slots.is_empty() || matches!(build.op, Physical::Selector(_));
        let spec = HashJoinSpec {
            mode,
            keys: join.keys.iter().enumerate().map(key).collect(),
            residual: (join.keys.len()..custom_exprs.len()).collect(),
            shared_build: frame.is_parallel_aware,
            probes_first: !must_build && probe.cost.startup < build.cost.total,
        };
        let row: Vec<ColId> = want.columns().iter().filter(|column| frame.values.contains_key(column)).collect();
        self.custom(plan, &Spec::HashJoin(spec), frame, &row, custom_exprs, &want)
    }

    fn row_hash_join(
        &mut self,
        plan: &Plan,
        join: &HashJoin,
        [probe, build]: [Input; 2],
        residual: &[Expr],
        want: &Want,
    ) -> Node {
        let side = |own: usize| join.keys.iter().map(move |(term, probe_side)| &term.expr.args()[own ^ probe_side]);
        let (columns, mut hash, mut hash_frame) =
            (build.columns.clone(), Ptr::<pg_sys::Hash>::make(), Frame::over(build));
        hash.hashkeys = self.list(&mut hash_frame, side(1));
        let node = self.pass_through_in(hash.plan(), &plan.inputs[1], hash_frame);
        hash.plan.startup_cost = hash.plan.total_cost;
        if matches!(plan.inputs[1].op, Physical::Selector(_)) {
            // Otherwise the join fetches a probe row before it builds, from a partition that it may not need.
            let mut probe = probe.node.plan;
            probe.startup_cost = probe.startup_cost.max(hash.plan.total_cost);
            probe.total_cost = probe.total_cost.max(probe.startup_cost);
        }

        let (mut node, mut frame) = (Ptr::<pg_sys::HashJoin>::make(), Frame::joining(probe, Input { node, columns }));
        let clauses: Vec<_> = join.keys.iter().map(|(term, side)| self.oriented(&mut frame, term, *side)).collect();
        node.hashoperators = list::of_oids(clauses.iter().map(|clause| clause.opno));
        node.hashcollations = list::of_oids(clauses.iter().map(|clause| clause.inputcollid));
        (node.hashclauses, node.hashkeys) = (list_of(clauses), self.list(&mut frame, side(0)));
        (node.join.jointype, node.join.joinqual) =
            (join_type(join.kind, join.is_reversed), self.list(&mut frame, residual));
        self.assemble(node.plan(), plan, frame, want)
    }

    pub(super) fn selector(&mut self, plan: &Plan, targets: &[SelectorTarget], want: Want) -> Node {
        let row = want.plain_columns(&plan.columns).expect("a join asks for plain columns");
        let node = self.emit(&plan.inputs[0], want.clone());
        let mut frame = Frame::over(Input { node, columns: row.clone() });
        let (mut custom_exprs, mut specs) = (vec![], vec![]);
        for target in targets {
            let range_index = self.database.table(&target.scan.table).range_index;
            frame.values.extend(self.table_frame(&target.scan, range_index).values);
            // A key of several columns may have some from the scan's own constants.
            let own: ColSet = target.scan.own.iter().copied().collect();
            let constants = self
                .pruning_conditions(&target.scan)
                .filter(|condition| condition.only_mentions(&own) && !condition.has_subquery());
            let start = custom_exprs.len();
            custom_exprs.extend(self.translate_all(&mut frame, target.conditions.iter().chain(constants)));
            let conditions = (start..custom_exprs.len()).collect();
            let keys = (custom_exprs.len()..).zip(&target.keys).map(|(value, key)| ListedKey { value, most: key.most });
            specs.push(spec::SelectorTarget { channel: 0, range_index, conditions, keys: keys.collect() });
            custom_exprs.extend(self.translate_all(&mut frame, target.keys.iter().map(|key| &key.value)));
        }
        specs
            .iter_mut()
            .zip(targets)
            .for_each(|(spec, target)| spec.channel = self.publish(target.channel, &frame.params, &target.keys));
        self.selectors += 1;
        self.custom(
            plan,
            &Spec::Selector(SelectorSpec { number: self.selectors, targets: specs }),
            frame,
            &row,
            custom_exprs,
            &want,
        )
    }

    pub(super) fn sieve(&mut self, plan: &Plan, filters: &[(Channel, ColId)], want: Want) -> Node {
        let tested = filters.iter().map(|(_, column)| *column).collect();
        let input = self.input(&plan.inputs[0], &want.columns().union(&tested), Bound::All);
        let (row, mut frame) = (input.columns.clone(), Frame::over(input));
        let filters = self.filter_uses(&mut frame, filters, &row);
        self.custom(plan, &Spec::Project(filters), frame, &row, vec![], &want)
    }

    pub(super) fn nested_loop(
        &mut self,
        plan: &Plan,
        kind: JoinKind,
        on: &Terms,
        above: &Terms,
        mut want: Want,
    ) -> Node {
        want.quals.splice(0..0, cheapest_first(exprs(above)));
        let needed = want.columns().union(&ColSet::of(exprs(on)));
        let passed = plan.inputs[1].outer.clone().within(&plan.inputs[0].columns);
        // Each outer row of a left join gives a row, so a sort below need only keep the first few.
        let keeps_bound = kind == JoinKind::Left && want.quals.is_empty() && matches!(want.bound, Bound::Rows(_));
        let bound = if keeps_bound { want.bound } else { Bound::All };
        let outer = self.input(&plan.inputs[0], &needed.clone().union(&passed), bound);
        let new_param = |column: ColId| {
            (column, self.database.planning.add_param(Some(self.statement.columns[column].ty.oid.into())))
        };
        let params: Vec<(ColId, i32)> = passed.iter().map(new_param).collect();
        self.parameters.extend(&params);
        let mut inner = self.input(&plan.inputs[1], &needed, Bound::All);
        self.parameters.truncate(self.parameters.len() - params.len());
        params.iter().for_each(|(_, param)| _ = inner.node.params.remove(param));

        let (mut node, mut frame) = (Ptr::<pg_sys::NestLoop>::make(), Frame::joining(outer, inner));
        node.nestParams = list_of(params.iter().map(|(column, param)| {
            let mut passing = Ptr::<pg_sys::NestLoopParam>::make();
            (passing.paramno, passing.paramval) = (*param, frame.values[column].deep_copy().raw());
            passing
        }));
        (node.join.jointype, node.join.joinqual) =
            (join_type(kind, false), self.list(&mut frame, &cheapest_first(exprs(on))));
        self.assemble(node.plan(), plan, frame, &want)
    }

    pub(super) fn memoize(&mut self, plan: &Plan, keys: &[ColId], columns: &[ColId]) -> Node {
        let input = self.emit(&plan.inputs[0], Want::of(columns));
        let (mut node, mut frame) =
            (Ptr::<pg_sys::Memoize>::make(), Frame::over(Input { node: input, columns: vec![] }));
        let types = || keys.iter().map(|key| self.statement.columns[*key].ty);
        node.hashOperators =
            expr::array(types().map(|ty| lookup::default_equality(ty.oid.into()).expect("the key can be hashed")));
        node.collations = expr::array(types().map(|ty| ty.collation.into()));
        node.keyparamids = expr::bitmap(keys.iter().filter_map(|key| self.parameter(*key)));
        // Equal values that differ in their bytes may give different rows.
        (node.numKeys, node.binary_mode) = (keys.len() as i32, true);
        node.param_exprs = self.list(&mut frame, &Want::of(keys).targets);
        self.pass_through_in(node.plan(), plan, frame)
    }

    pub(super) fn merge_join(
        &mut self,
        plan: &Plan,
        kind: JoinKind,
        on: &Terms,
        keys: &[SortKey],
        above: &Terms,
        mut want: Want,
    ) -> Node {
        want.quals.splice(0..0, cheapest_first(exprs(above)));
        let needed = want.columns().union(&ColSet::of(exprs(on)));
        let [outer, inner] = [0, 1].map(|side| self.input(&plan.inputs[side], &needed, Bound::All));
        let (mut node, mut frame) = (Ptr::<pg_sys::MergeJoin>::make(), Frame::joining(outer, inner));
        let (merged, rest) = on.split_at(keys.len());
        let outer_side = |term: &Term| {
            term.side_of(&plan.inputs[0].columns, &plan.inputs[1].columns).expect("a key spans both sides")
        };
        node.mergeclauses =
            list_of(merged.iter().map(|term| self.oriented(&mut frame, term, outer_side(term))).collect::<Vec<_>>());
        let comparisons = || exprs(merged).filter_map(Expr::as_equality).map(|(comparison, _)| comparison);
        node.mergeFamilies = expr::array(comparisons().filter_map(|comparison| comparison.family).map(Into::into));
        node.mergeCollations = expr::array(comparisons().map(|comparison| comparison.collation.into()));
        node.mergeNullsFirst = expr::array(keys.iter().map(|key| key.nulls_first));
        node.set_ascending(keys.len());
        (node.join.jointype, node.join.joinqual) =
            (join_type(kind, false), self.list(&mut frame, &cheapest_first(exprs(rest))));
        self.assemble(node.plan(), plan, frame, &want)
    }
}
