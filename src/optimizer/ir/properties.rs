//! What can be said of a relation from its tree alone.

use super::{ColId, ColSet, Columns, EmptyResult, Expr, Facts, JoinKind, Op, Rel, SortKey, Volatility};

impl Op {
    /// Its output columns, given those of its inputs.
    pub fn columns<'a>(&self, mut inputs: impl Iterator<Item = &'a ColSet>) -> ColSet {
        let mut columns: ColSet = self.defined().into_iter().collect();
        match self {
            Op::Aggregate(aggregate) => {
                columns.extend(aggregate.keys.iter().map(|key| key.output).chain(aggregate.carried.iter().copied()));
            }
            Op::UnionAll(_) | Op::Recursion(..) => {}
            Op::Join(kind, _) if !kind.returns_right() => columns.add_all(inputs.next().expect("a join has inputs")),
            _ => inputs.for_each(|input| columns.add_all(input)),
        }
        columns
    }

    /// The columns that it reads.
    pub fn uses(&self) -> ColSet {
        let mut columns = ColSet::of(self.exprs());
        columns.extend(self.key_columns());
        columns
    }

    pub fn keeps_order(&self) -> bool {
        matches!(
            self,
            Op::Filter(_) | Op::Project(_) | Op::ProjectSet(_) | Op::Limit(_) | Op::FirstOfGroup(_) | Op::Barrier(_)
        )
    }

    pub fn facts(&self) -> Facts {
        let facts = Facts::of(self.exprs());
        match self {
            Op::Scan(table, _) => Facts {
                parallel_safe: table.parallel_safe,
                volatility: if table.repeatable { Volatility::Stable } else { Volatility::Volatile },
                ..facts
            },
            // Workers cannot share a tuple store, and might each pick other rows for a limit.
            Op::ReadCte(..) | Op::WorkTable(..) | Op::Limit(_) | Op::FirstOfGroup(_) => {
                Facts { parallel_safe: false, ..facts }
            }
            Op::Source(source) if source.is_private => Facts { parallel_safe: false, ..facts },
            // It may never end unless its reader stops.
            Op::Recursion(..) => Facts { can_fail: true, ..facts },
            _ => facts,
        }
    }
}

impl Rel {
    pub fn columns(&self) -> ColSet {
        let passes_columns = !matches!(self.op, Op::Aggregate(_) | Op::UnionAll(_) | Op::Recursion(..));
        let inputs: Vec<ColSet> = self.inputs.iter().filter(|_| passes_columns).map(Rel::columns).collect();
        self.op.columns(inputs.iter())
    }

    /// The columns that it reads from an enclosing query or a lateral neighbour.
    pub fn outer_columns(&self) -> ColSet {
        let (mut used, mut defined) = (ColSet::default(), ColSet::default());
        self.walk(&mut |rel| {
            used.add_all(&rel.op.uses());
            defined.extend(rel.op.defined());
        });
        used.minus(&defined)
    }

    pub fn facts(&self) -> Facts {
        self.inputs.iter().fold(self.op.facts(), |facts, input| facts.and(input.facts()))
    }

    /// Whether two runs in one statement give the same rows. Which rows come first may differ between them.
    pub fn is_repeatable(&self) -> bool {
        let may_differ = |op: &Op| match op {
            Op::Aggregate(_) => op.exprs().into_iter().filter_map(Expr::aggregate).any(|call| !call.ignores_order),
            _ => matches!(op, Op::Limit(_) | Op::FirstOfGroup(_) | Op::Window(_) | Op::WorkTable(..)),
        };
        !self.contains(&may_differ) && !self.facts().is_volatile()
    }

    /// The columns that can fail to be computed. A condition on one can fail too, once it has been pushed past the
    /// column's definition.
    pub fn fragile_columns(&self) -> ColSet {
        let below = self.inputs.iter().fold(ColSet::default(), |all, input| all.union(&input.fragile_columns()));
        let own: ColSet = match &self.op {
            Op::Project(definitions) => {
                let fragile = definitions.iter().filter(|(_, value)| value.facts().can_fail || value.mentions(&below));
                fragile.map(|(column, _)| *column).collect()
            }
            Op::UnionAll(union) => union.fed_by(&below),
            _ => return below,
        };
        own.union(&below)
    }

    /// The order that the query has asked these rows to be in.
    pub fn ordering(&self) -> &[SortKey] {
        match &self.op {
            Op::Order(keys) => keys,
            op if op.keeps_order() => self.inputs[0].ordering(),
            _ => &[],
        }
    }

    /// Whether it is an aggregate that always gives one row.
    pub fn is_total(&self) -> bool {
        matches!(&self.op, Op::Aggregate(aggregate) if aggregate.keys.is_empty() && aggregate.sets.is_none())
    }

    pub fn has_at_most_one_row(&self, columns: &Columns) -> bool {
        self.is_unique_on(&ColSet::default(), columns)
    }

    /// Whether no two rows agree on `key`, leaving aside rows with a NULL in it.
    pub fn is_unique_on(&self, key: &ColSet, columns: &Columns) -> bool {
        let input = |index: usize| &self.inputs[index];
        match &self.op {
            Op::OneRow | Op::Empty(_) => true,
            Op::Scan(table, own) => {
                let is_given = |attno: &_| own.iter().any(|&id| key.contains(id) && columns[id].attno == *attno);
                table.unique_keys.iter().any(|unique| unique.iter().all(is_given))
            }
            Op::Aggregate(aggregate) => {
                aggregate.sets.is_none() && aggregate.keys.iter().all(|group| key.contains(group.output))
            }
            Op::Limit(limit) if limit.ties.is_empty() && limit.count.as_ref().and_then(Expr::integer) == Some(1) => {
                true
            }
            Op::Filter(conditions) => {
                input(0).is_unique_on(&pinned(conditions, &input(0).columns(), columns).union(key), columns)
            }
            Op::Project(_) | Op::Order(_) | Op::Limit(_) | Op::Window(_) | Op::FirstOfGroup(_) | Op::Barrier(_) => {
                input(0).is_unique_on(key, columns)
            }
            Op::Join(JoinKind::Semi | JoinKind::Anti, _) => input(0).is_unique_on(key, columns),
            Op::Join(JoinKind::Inner | JoinKind::Left, on) => {
                input(1).matches_at_most_once(on, columns) && input(0).is_unique_on(key, columns)
            }
            _ => false,
        }
    }

    /// Whether at most one of its rows satisfies `conditions` for given values of all other columns.
    pub fn matches_at_most_once(&self, conditions: &[Expr], columns: &Columns) -> bool {
        self.is_unique_on(&pinned(conditions, &self.columns(), columns), columns)
    }

    pub fn is_never_null(&self, column: ColId, columns: &Columns) -> bool {
        let below = |index: usize| self.inputs[index].is_never_null(column, columns);
        let rejected = |conditions: &[Expr]| {
            let only = ColSet::from_iter([column]);
            conditions.iter().any(|condition| condition.rejects_nulls(&only))
        };
        match &self.op {
            Op::Scan(table, own) => own.contains(&column) && table.not_null.contains(&columns[column].attno),
            Op::Filter(conditions) => rejected(conditions) || below(0),
            Op::Join(JoinKind::Inner, on) => rejected(on) || below(0) || below(1),
            Op::Aggregate(aggregate) => match aggregate.calls.iter().find(|(id, _)| *id == column) {
                Some((_, call)) => call.aggregate().is_some_and(|facts| facts.on_empty == EmptyResult::Zero),
                // What the input demands of an outer column does not hold for a total, which has a row even so.
                None => aggregate.sets.is_none() && !aggregate.keys.is_empty() && below(0),
            },
            Op::Join(JoinKind::Full, _) | Op::UnionAll(_) | Op::Recursion(..) => false,
            _ => !self.inputs.is_empty() && below(0),
        }
    }
}

/// The columns among `own` that `conditions` each fix to one value, given the values of all other columns.
fn pinned(conditions: &[Expr], own: &ColSet, columns: &Columns) -> ColSet {
    let pins = conditions.iter().filter_map(|condition| {
        let (comparison, _) = condition.as_equality()?;
        let (_, _, side, value) = condition.split(own)?;
        let is_native = |column: &ColId| comparison.is_native_to(*column, columns);
        side.bare_column().filter(is_native).filter(|_| !comparison.nulls_match && !value.is_volatile())
    });
    pins.collect()
}

impl Expr {
    /// What an OR demands of `columns` alone: `(a AND x) OR (b AND y)` implies `a OR b`.
    pub fn implied_for(&self, columns: &ColSet) -> Option<Expr> {
        let Expr::Or(arms) = self else { return None };
        arms.iter().map(|arm| arm.part_about(columns)).collect::<Option<_>>().map(Expr::any)
    }

    fn part_about(&self, columns: &ColSet) -> Option<Expr> {
        match self {
            Expr::And(parts) => {
                let implied: Vec<Expr> = parts.iter().filter_map(|part| part.part_about(columns)).collect();
                (!implied.is_empty()).then(|| Expr::all(implied))
            }
            // The copy runs without the parts that may have shielded it.
            _ if self.only_mentions(columns) && self.facts().may_run_ahead() && !self.has_subplan() => {
                Some(self.clone())
            }
            _ => self.implied_for(columns),
        }
    }

    /// Whether it gives the same answer for all rows that are equal on `keys`, so that it keeps or drops whole groups.
    pub fn treats_groups_alike(&self, keys: &ColSet, input: &ColSet, columns: &Columns) -> bool {
        let used = self.columns().within(input);
        let compares_natively = || {
            self.split(input).is_some_and(|(comparison, _, side, _)| {
                side.bare_column().is_some_and(|column| comparison.is_native_to(column, columns))
            })
        };
        used.is_subset(keys)
            && !self.is_volatile()
            && (used.iter().all(|column| columns[column].equal_is_identical) || compares_natively())
    }
}
