//! Recovers the alternatives that a finished search has weighed.
//!
//! The search keeps only winners, and drops a loser as soon as it is sure to lose. So each contest is held once more,
//! with no winner to compare against.

use std::collections::BTreeSet;
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};

use super::{Contest, Distribution, Request, Search};
use crate::optimizer::Context;
use crate::optimizer::ir::{Op, Statement, list};
use crate::optimizer::memo::{GroupId, Logical};
use crate::optimizer::physical::{Grouping, Phase, Physical, Plan};
use crate::optimizer::report::{Alternative, GroupReport};

/// The groups that were asked for a plan. Nothing if some operator has no implementation.
pub fn weigh(statement: &mut Statement, context: Context) -> Option<Vec<GroupReport>> {
    let (mut search, solution) = Search::run(statement, context)?;
    let mut chosen = HashSet::new();
    solution.plans().for_each(|plan| collect(plan, &mut chosen));

    let asked = search.winners.clone().into_iter().enumerate();
    let mut entries: Vec<_> = asked.map(|(group, winners)| search.entries(GroupId(group), winners)).collect();
    // A loser may read a group that the search itself never got to.
    entries.resize_with(search.winners.len(), Vec::new);
    for (entries, winners) in entries.iter_mut().zip(&search.winners) {
        entries.extend(winners.iter().filter_map(|(_, winner)| winner.clone()));
    }

    // A group may pass on its input's plan, which then belongs to the input.
    let mut homes = HashMap::new();
    for (group, winners) in search.winners.iter().enumerate().rev() {
        homes.extend(winners.iter().filter_map(|(_, plan)| Some((Rc::as_ptr(plan.as_ref()?), group))));
    }
    let report = |(id, entries): (usize, &Vec<Rc<Plan>>)| {
        let mut alternatives: Vec<Alternative> =
            entries.iter().map(|plan| describe(plan, id, &homes, &chosen)).collect();
        alternatives.sort_by(|a, b| {
            (a.cost.total_cmp(&b.cost)).then_with(|| (&a.method, !a.is_chosen).cmp(&(&b.method, !b.is_chosen)))
        });
        alternatives.dedup_by(|a, b| (&a.method, a.cost) == (&b.method, b.cost));
        let rows = search.memo[GroupId(id)].estimate.rows;
        Some(GroupReport { id, subject: search.subject(GroupId(id), entries.first()?), rows, alternatives })
    };
    Some(entries.iter().enumerate().filter_map(report).collect())
}

fn collect(plan: &Rc<Plan>, nodes: &mut HashSet<*const Plan>) {
    nodes.insert(Rc::as_ptr(plan));
    plan.inputs.iter().for_each(|input| collect(input, nodes));
}

impl Search<'_> {
    /// All that competed for the requests that have a winner.
    fn entries(&mut self, group: GroupId, winners: Vec<(Request, Option<Rc<Plan>>)>) -> Vec<Rc<Plan>> {
        let mut plans = vec![];
        for (request, _) in winners.into_iter().filter(|(_, winner)| winner.is_some()) {
            // Without workers, the leader's plan is simply the local one.
            if request.distribution == Distribution::Leader && self.context.settings.workers == 0 {
                continue;
            }
            self.context.catalog.take_step();
            let mut contest = Contest { entries: Some(vec![]), ..self.contest(group, &request) };
            self.compete(&mut contest);
            plans.extend(contest.entries.into_iter().flatten());
        }
        plans
    }

    fn subject(&self, group: GroupId, plan: &Plan) -> String {
        match &self.memo[group].expressions[0] {
            Logical::Scan(scan) if !scan.conditions.is_empty() => {
                format!("{} [{}]", scan.table.name, list(&scan.conditions))
            }
            _ => {
                let mut tables = BTreeSet::new();
                add_tables(plan, &mut tables);
                if tables.is_empty() { "no table".to_string() } else { list(tables) }
            }
        }
    }
}

fn add_tables<'p>(plan: &'p Plan, tables: &mut BTreeSet<&'p str>) {
    if let Physical::Scan { scan, .. } | Physical::SeqScan(scan) | Physical::Delegated(scan, _) = &plan.op {
        tables.insert(&scan.table.name);
    }
    plan.inputs.iter().for_each(|input| add_tables(input, tables));
}

/// `homes` gives the group of each winner.
fn describe(
    plan: &Rc<Plan>,
    group: usize,
    homes: &HashMap<*const Plan, usize>,
    chosen: &HashSet<*const Plan>,
) -> Alternative {
    fn spell(
        plan: &Rc<Plan>,
        home: Option<usize>,
        homes: &HashMap<*const Plan, usize>,
        inputs: &mut Vec<usize>,
    ) -> String {
        if let Some(home) = home {
            inputs.push(home);
            return format!("G{home}");
        }
        let below = plan.inputs.iter().map(|input| spell(input, homes.get(&Rc::as_ptr(input)).copied(), homes, inputs));
        if plan.inputs.is_empty() { operator(plan) } else { format!("{} ({})", operator(plan), list(below)) }
    }
    let (home, mut inputs) = (homes.get(&Rc::as_ptr(plan)).copied().filter(|home| *home != group), vec![]);
    Alternative {
        method: spell(plan, home, homes, &mut inputs),
        inputs,
        cost: plan.cost.once(),
        is_disabled: plan.cost.disabled > 0,
        is_chosen: chosen.contains(&Rc::as_ptr(plan)),
    }
}

/// In words close to EXPLAIN's.
fn operator(plan: &Plan) -> String {
    let batch = if plan.batched { "Batch" } else { "" };
    let name = match &plan.op {
        Physical::Scan { scan, .. } if scan.table.sharded => "ShardScan".to_string(),
        Physical::Scan { scan, .. } if scan.table.partitioning.is_some() => "DynamicTableScan".to_string(),
        Physical::Scan { .. } => "TableScan".to_string(),
        Physical::SeqScan(_) => "SeqScan".to_string(),
        Physical::Delegated(_, terms) if terms.order.is_empty() => "PostgreSQL's scan".to_string(),
        Physical::Delegated(_, terms) => {
            format!("PostgreSQL's scan by [{}]", list(terms.order.iter().map(|(value, _)| value)))
        }
        Physical::Sort { keys, .. } => format!("{batch}Sort [{}]", list(keys.iter().map(|key| key.column))),
        Physical::Aggregate(op, grouping, phase) => {
            let phase = if *phase == Phase::Whole { String::new() } else { format!("{phase:?} ") };
            let method = match grouping {
                Grouping::Batches => "Batch",
                Grouping::Hashed => "Hash",
                _ if op.key_columns().is_empty() => "",
                _ => "Group",
            };
            format!("{phase}{method}{op}")
        }
        Physical::Plain(op) if !matches!(**op, Op::Window(_)) => op.to_string(),
        other => format!("{batch}{other}"),
    };
    let name = name.replace(" by []", "").replace(" []", "");
    if plan.divided { format!("Parallel {name}") } else { name }
}
