//! A join input as a lookup: with join conditions pushed into it, to run once for each outer row.

use std::rc::Rc;

use super::{GroupId, Memo, Term, Terms};
use crate::optimizer::ir::{ColSet, Columns, Expr, Op, Rel};
use crate::optimizer::rules::Pusher;

/// Larger inputs are planned once only.
const MOST_SCANS: usize = 4;

pub struct Seekable {
    rel: Rel,
    /// The output columns that lead to an index or a partition key.
    columns: ColSet,
}

impl Memo<'_> {
    /// Inserts a join input, and remembers its tree if a lookup might pay.
    pub(super) fn insert_vertex(&mut self, rel: &Rel) -> GroupId {
        let group = self.insert(rel);
        let mut scans = 0;
        rel.walk(&mut |rel| scans += usize::from(matches!(rel.op, Op::Scan(..))));
        // As in PostgreSQL, a table's own volatile condition does not cost it its indexes.
        let is_table = matches!(&rel.inputs[..], [Rel { op: Op::Scan(table, _), .. }] if table.repeatable);
        let may_repeat = !self[group].facts.is_volatile() || (is_table && matches!(rel.op, Op::Filter(_)));
        if scans <= MOST_SCANS && may_repeat {
            let columns = seekable_columns(rel, self.columns).within(&self[group].columns);
            self.groups[group.0].seekable =
                (!columns.is_empty()).then(|| Rc::new(Seekable { rel: rel.clone(), columns }));
        }
        group
    }

    /// The group with those of `on` pushed into it that can lead to its rows, and the other terms.
    pub fn lookup(&mut self, group: GroupId, on: &Terms) -> Option<(GroupId, Terms)> {
        let seekable = self[group].seekable.clone()?;
        let leads = |term: &&Rc<Term>| {
            let is_opaque = !matches!(term.expr, Expr::Compare(..));
            let may_seek = is_opaque || term.expr.split(&self[group].columns).is_some();
            may_seek && term.expr.mentions(&seekable.columns) && !term.facts.is_volatile() && !term.expr.has_subplan()
        };
        let pushed: Vec<Expr> = on.iter().filter(leads).map(|term| term.expr.clone()).collect();
        if pushed.is_empty() {
            return None;
        }
        let rest = on.iter().filter(|term| !leads(term)).cloned().collect();
        let key = (group, pushed);
        if !self.lookups.contains_key(&key) {
            let rel = Pusher { catalog: self.context.catalog, columns: self.columns }
                .push(seekable.rel.clone(), key.1.clone());
            let lookup = self.insert(&rel);
            self.lookups.insert(key.clone(), lookup);
        }
        Some((self.lookups[&key], rest))
    }

    pub(super) fn is_seekable(&self, group: GroupId) -> bool {
        self[group].seekable.is_some()
    }
}

fn seekable_columns(rel: &Rel, columns: &Columns) -> ColSet {
    let below = || rel.inputs.iter().fold(ColSet::default(), |set, input| set.union(&seekable_columns(input, columns)));
    match &rel.op {
        Op::Scan(table, own) => {
            let leads = |attno| table.is_indexed_by(attno) || table.is_partitioned_by(attno) || !table.scannable;
            own.iter().copied().filter(|column| leads(columns[*column].attno)).collect()
        }
        Op::Project(definitions) => {
            let below = below();
            definitions
                .iter()
                .filter(|(_, value)| value.mentions(&below))
                .map(|(column, _)| *column)
                .collect::<ColSet>()
                .union(&below)
        }
        Op::UnionAll(union) => union.fed_by(&below()),
        // PostgreSQL pushes no join condition into these, so it never computes the column for a row that they drop.
        Op::Aggregate(_) | Op::Window(_) | Op::Order(_) => below().minus(&rel.fragile_columns()),
        Op::Limit(_) | Op::Recursion(..) => ColSet::default(),
        _ => below(),
    }
}
