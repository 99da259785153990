//! Aggregates over the same tables, and the two ways to serve them from one pass.

use hashbrown::HashMap;

use super::summary::Summary;
use crate::optimizer::ir::{
    Aggregate, Attno, ColId, ColSet, Columns, Definition, Expr, Facts, GroupKey, JoinKind, Op, Rel,
};
use crate::optimizer::{Builtin, Context};

/// Its members are written in shared columns.
pub struct Family {
    members: Vec<Summary>,
    /// The shared columns of each table.
    tables: Vec<ColSet>,
}

/// A CTE, and what takes the place of each member, by its name.
pub struct Fusion {
    pub shared: Rel,
    pub readers: HashMap<ColId, Rel>,
}

impl Family {
    pub fn of(mut members: Vec<Summary>, columns: &mut Columns) -> Family {
        let mut tables: Vec<HashMap<Attno, ColId>> = vec![HashMap::new(); members[0].scans.len()];
        for member in &mut members {
            let share = |((_, own), shared): (&(_, Vec<ColId>), &mut HashMap<Attno, ColId>)| {
                own.iter().map(|id| *shared.entry(columns[*id].attno).or_insert_with(|| columns.twin(*id))).collect()
            };
            let names = member.scans.iter().zip(&mut tables).map(share).collect();
            member.rename(names);
        }
        Family { members, tables: tables.into_iter().map(|shared| shared.into_values().collect()).collect() }
    }

    /// The families of members that have the same keys.
    pub fn by_keys(&self, columns: &mut Columns) -> Vec<Family> {
        let (mut rest, mut families) = (self.members.clone(), vec![]);
        while let Some(last) = rest.pop() {
            let mut alike: Vec<Summary> = rest.extract_if(.., |member| member.groups_like(&last)).collect();
            if !alike.is_empty() {
                alike.push(last);
                families.push(Family::of(alike, columns));
            }
        }
        families
    }

    fn is_common(&self, condition: &Expr) -> bool {
        self.members.iter().all(|member| member.conditions.contains(condition))
    }

    /// The conditions that set a member apart.
    fn own_conditions(&self, member: &Summary) -> Vec<Expr> {
        member.conditions.iter().filter(|condition| !self.is_common(condition)).cloned().collect()
    }

    /// The joined rows that any member wants. Nothing if the members join differently.
    fn rows(&self) -> Option<Rel> {
        let wanted: Vec<Vec<Expr>> = self.members.iter().map(|member| self.own_conditions(member)).collect();
        let is_local = |condition: &Expr| self.tables.iter().any(|table| condition.only_mentions(table));
        wanted.iter().flatten().all(is_local).then_some(())?;
        let first = &self.members[0];
        let scans = first.scans.iter().zip(&self.tables).map(|((table, _), read)| {
            let mut wishes: Vec<Expr> = vec![];
            for conditions in &wanted {
                let wish = Expr::all(conditions.iter().filter(|condition| condition.mentions(read)).cloned().collect());
                wishes.extend((!wishes.contains(&wish)).then_some(wish));
            }
            Rel::leaf(Op::Scan(table.clone(), read.iter().collect())).filter(vec![Expr::any(wishes)])
        });
        let joined = scans.reduce(|left, right| left.join(JoinKind::Inner, right, vec![]))?;
        Some(joined.filter(first.conditions.iter().filter(|condition| self.is_common(condition)).cloned().collect()))
    }

    /// Each member filters and aggregates the shared rows by itself.
    pub fn share_rows(&self, cte: usize, columns: &mut Columns) -> Option<Fusion> {
        let shared = self.rows()?;
        let all: Vec<ColId> = shared.columns().iter().collect();
        let reader = |member: &Summary| {
            let own: Vec<ColId> = all.iter().map(|column| columns.twin(*column)).collect();
            let mut aggregated = Rel::leaf(Op::ReadCte(cte, own.iter().copied().zip(all.iter().copied()).collect()))
                .filter(self.own_conditions(member))
                .project(member.keys.clone())
                .under(Op::Aggregate(member.aggregate.clone()));
            aggregated.substitute(&|column| all.iter().position(|id| *id == column).map(|at| Expr::Column(own[at])));
            (member.name, aggregated)
        };
        Some(Fusion { readers: self.members.iter().map(reader).collect(), shared })
    }

    /// One aggregate computes the calls of all members, which must have the same keys.
    pub fn share_groups(&self, cte: usize, columns: &mut Columns, context: Context) -> Option<Fusion> {
        let first = &self.members[0];
        let computed = self.members.iter().flat_map(|member| member.keys.iter().chain(&member.aggregate.calls));
        let wants_all = |member: &Summary| self.own_conditions(member).is_empty();
        // Another member's row could otherwise stand for a group, with 1.00 where this one only has 1.0.
        let has_exact_keys = first.aggregate.keys.iter().all(|key| columns[key.column].equal_is_identical);
        if !Facts::of(computed.map(|(_, value)| value)).may_run_ahead()
            || !(has_exact_keys || self.members.iter().all(wants_all))
        {
            return None;
        }
        let rows = self.rows()?;
        let keys: Vec<Definition> = first.keys.iter().map(|(id, value)| (columns.twin(*id), value.clone())).collect();
        let (mut tests, mut calls, mut readers) = (vec![], vec![], HashMap::new());
        for member in &self.members {
            let test = Expr::all(self.own_conditions(member));
            let test = (!wants_all(member)).then(|| Expr::Column(define(test, &mut tests, columns, context)));
            let mut shared_call = |call: Expr, columns: &mut Columns| {
                let filtered =
                    test.clone().map(|test| context.catalog.build(Builtin::Filtered(call.clone(), test), columns));
                define(filtered.unwrap_or(call), &mut calls, columns, context)
            };
            let mut read: Vec<_> =
                member.keys.iter().zip(&keys).map(|((own, _), (shared, _))| (*own, *shared)).collect();
            read.extend(member.aggregate.calls.iter().map(|(own, call)| (*own, shared_call(call.clone(), columns))));
            // A group may hold only the others' rows.
            let mut occurs = vec![];
            if test.is_some() && !keys.is_empty() {
                let count = shared_call(context.catalog.build(Builtin::CountRows, columns), columns);
                read.push((columns.twin(count), count));
                let none = context.catalog.build(Builtin::Bigint(0), columns);
                occurs
                    .push(context.catalog.build(Builtin::Exceeds(Expr::Column(read[read.len() - 1].0), none), columns));
            }
            readers.insert(member.name, Rel::leaf(Op::ReadCte(cte, read)).filter(occurs));
        }
        let (compared, carried) = keys.split_at(first.aggregate.keys.len());
        let key = |(key, (column, _)): (&GroupKey, &Definition)| GroupKey { column: *column, output: *column, ..*key };
        let aggregate = Aggregate {
            keys: first.aggregate.keys.iter().zip(compared).map(key).collect(),
            carried: carried.iter().map(|(column, _)| *column).collect(),
            sets: None,
            calls,
        };
        Some(Fusion { shared: rows.project([keys, tests].concat()).under(Op::Aggregate(aggregate)), readers })
    }
}

/// The column of `value` among `definitions`, to which it is added if it is new.
fn define(value: Expr, definitions: &mut Vec<Definition>, columns: &mut Columns, context: Context) -> ColId {
    definitions.iter().find(|(_, known)| *known == value).map(|(column, _)| *column).unwrap_or_else(|| {
        let column = columns.add(context.catalog.describe(value.ty(columns)));
        definitions.push((column, value));
        column
    })
}
