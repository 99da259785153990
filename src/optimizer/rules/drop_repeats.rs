//! Turns an inner join into a semi join where it only multiplies rows that a DISTINCT is going to merge again.
//!
//! Valid below an aggregate whose calls, if any, are all minima and maxima, for a table of which nothing above the
//! join reads a column.

use crate::optimizer::Context;
use crate::optimizer::ir::{ColSet, Columns, JoinKind, Op, Rel, Statement};

pub fn drop_repeats(statement: &mut Statement, _: Context) {
    statement.rewrite(|columns, mut rel, _| {
        rel.walk_mut(&mut |rel| {
            let Op::Aggregate(aggregate) = &rel.op else { return };
            if aggregate.has_only_extremes() && !rel.op.facts().is_volatile() {
                let read = rel.op.uses();
                within(&mut rel.inputs[0], read, columns);
            }
        });
        rel
    });
}

/// How often a row of `rel` repeats makes no difference, and only the `read` columns of it do.
fn within(rel: &mut Rel, mut read: ColSet, columns: &Columns) {
    if !matches!(rel.op, Op::Filter(_) | Op::Project(_) | Op::Join(JoinKind::Inner, _)) || rel.op.facts().is_volatile()
    {
        return;
    }
    if let Op::Join(kind, on) = &mut rel.op {
        let lateral = rel.inputs[1].outer_columns();
        let only_repeats = |side: &Rel| {
            let is_one_table = matches!(side.op, Op::Scan(..))
                || (matches!(side.op, Op::Filter(_)) && matches!(side.inputs[0].op, Op::Scan(..)));
            let own = side.columns();
            is_one_table
                && !own.intersects(&read)
                && !own.intersects(&lateral)
                && !side.facts().is_volatile()
                && !side.matches_at_most_once(on, columns)
        };
        if let Some(side) = rel
            .inputs
            .iter()
            .rposition(only_repeats)
            .filter(|_| on.iter().any(|condition| condition.as_equality().is_some()))
        {
            rel.inputs.swap(side, 1);
            *kind = JoinKind::Semi;
        }
        read.add_all(&lateral);
    }
    read.add_all(&rel.op.uses());
    rel.inputs.iter_mut().for_each(|input| within(input, read.clone(), columns));
}
