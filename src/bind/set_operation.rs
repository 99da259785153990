//! Binds UNION, INTERSECT and EXCEPT, all as UNION ALL with an aggregate above it.

use pgrx::pg_sys::{self, SetOperation, SetOperationStmt};

use super::select::group_key;
use super::{Binder, Bound, Unsupported};
use crate::optimizer::Builtin;
use crate::optimizer::ir::{Against, Aggregate, ColId, Expr, GroupKey, Op, Rel, Tree, Type, Union};
use crate::postgres::expr;
use crate::postgres::node::Ptr;

impl Binder<'_> {
    pub(super) fn set_operation(&mut self, node: Ptr) -> Bound<Tree> {
        self.check_depth()?;
        let Some(operation) = node.cast::<SetOperationStmt>() else {
            let index = node.cast::<pg_sys::RangeTblRef>().expect("a leaf is a subquery").rtindex;
            let query = self.level().query.entry(index).query().expect("a leaf is a subquery");
            return self.query(query, None);
        };
        let columns = self.set_columns(operation);
        let (union, inputs) = self.branches(operation, columns.clone(), operation.op == SetOperation::SETOP_UNION)?;
        let keys = keys(operation, &columns);
        let rel = match operation.op {
            SetOperation::SETOP_UNION if operation.all => Rel { op: Op::UnionAll(union), inputs },
            SetOperation::SETOP_UNION => self.distinct(Rel { op: Op::UnionAll(union), inputs }, keys),
            SetOperation::SETOP_INTERSECT => self.compare_sides(operation, union, inputs, keys),
            // A condition above must not fail on a row that has been taken out.
            _ => self.compare_sides(operation, union, inputs, keys).under(Op::Barrier(Against::Errors)),
        };
        Ok(Tree { rel, output: columns })
    }

    pub(super) fn recursion(&mut self, operation: Ptr<SetOperationStmt>, id: usize, columns: Vec<ColId>) -> Bound<Rel> {
        let keys = keys(operation, &columns);
        if keys.iter().any(|key| !key.hashable) {
            return Err(Unsupported::UnhashableRecursion);
        }
        let (union, inputs) = self.branches(operation, columns, false)?;
        Ok(Rel { op: Op::Recursion(id, union, keys), inputs })
    }

    pub(super) fn set_columns(&mut self, operation: Ptr<SetOperationStmt>) -> Vec<ColId> {
        let types = operation.types().zip(operation.typmods()).zip(operation.collations());
        let types =
            types.map(|((oid, typmod), collation)| Type { oid: oid.into(), typmod, collation: collation.into() });
        types.map(|ty| self.columns.add(self.database.describe_type(ty))).collect()
    }

    /// The inputs, each with the types of `columns`. With `flatten`, unions inside are opened up where nothing is lost.
    fn branches(
        &mut self,
        operation: Ptr<SetOperationStmt>,
        columns: Vec<ColId>,
        flatten: bool,
    ) -> Bound<(Union, Vec<Rel>)> {
        let is_alike = |inner: &Ptr<SetOperationStmt>| {
            flatten
                && inner.op == SetOperation::SETOP_UNION
                && (inner.all || !operation.all)
                && inner.types().eq(operation.types())
                && inner.collations().eq(operation.collations())
        };
        let sides = |operation: Ptr<SetOperationStmt>| [operation.right(), operation.left()].into_iter().flatten();
        let (mut pending, mut branches, mut inputs) = (sides(operation).collect::<Vec<_>>(), vec![], vec![]);
        while let Some(side) = pending.pop() {
            if let Some(inner) = side.cast().filter(is_alike) {
                pending.extend(sides(inner));
                continue;
            }
            let tree = self.set_operation(side)?;
            let (available, mut casts) = (tree.output.iter().copied().collect(), vec![]);
            let mut branch = vec![];
            for (source, column) in tree.output.iter().zip(&columns) {
                let value = self.coerced(*source, self.columns[*column].ty);
                branch.push(self.column_for(value, &available, &mut casts));
            }
            branches.push(branch);
            inputs.push(tree.rel.project(casts));
        }
        Ok((Union { columns, branches }, inputs))
    }

    /// One row for each group. Without keys that is one row in all, unless there are none.
    pub(super) fn distinct(&mut self, rel: Rel, keys: Vec<GroupKey>) -> Rel {
        if keys.is_empty() {
            let count = Some(self.database.builtin(Builtin::Bigint(1), &self.columns));
            return rel.under(Op::Limit(crate::optimizer::ir::Limit { offset: None, count, ties: vec![] }));
        }
        rel.under(Op::Aggregate(Aggregate { keys, ..Aggregate::default() }))
    }

    /// Counts how often each row occurs on either side.
    fn compare_sides(
        &mut self,
        operation: Ptr<SetOperationStmt>,
        mut union: Union,
        inputs: Vec<Rel>,
        keys: Vec<GroupKey>,
    ) -> Rel {
        let database = self.database;
        let is_left = self.new_column(&Expr::TRUE);
        union.columns.push(is_left);
        let tagged = inputs.into_iter().zip(&mut union.branches).zip([true, false]).map(|((input, branch), side)| {
            let tag = self.columns.twin(is_left);
            branch.push(tag);
            input.project(vec![(tag, Expr::Bool(Some(side)))])
        });
        let inputs = tagged.collect();
        let mut calls = vec![];
        let [left, right] = [Expr::Column(is_left), Expr::Not(Box::new(Expr::Column(is_left)))].map(|side| {
            let count = database
                .builtin(Builtin::Filtered(database.builtin(Builtin::CountRows, &self.columns), side), &self.columns);
            Expr::Column(self.define(count, &mut calls))
        });
        let counted = Rel { op: Op::UnionAll(union), inputs }.under(Op::Aggregate(Aggregate {
            keys,
            calls,
            ..Aggregate::default()
        }));

        let is_intersection = operation.op == SetOperation::SETOP_INTERSECT;
        if operation.all {
            let function = if is_intersection { pg_sys::F_INT8SMALLER } else { pg_sys::F_INT8MI };
            let copies = database
                .apply([left, right], &self.columns, |counts| expr::function(function, pg_sys::INT8OID, counts).node());
            let series = database.repetition(copies, &self.columns);
            return counted.under(Op::ProjectSet(vec![(self.new_column(&series), series)]));
        }
        let occurs = |count: Expr| {
            database
                .builtin(Builtin::Exceeds(count, database.builtin(Builtin::Bigint(0), &self.columns)), &self.columns)
        };
        counted.filter(vec![
            occurs(left),
            if is_intersection { occurs(right) } else { Expr::Not(Box::new(occurs(right))) },
        ])
    }
}

fn keys(operation: Ptr<SetOperationStmt>, columns: &[ColId]) -> Vec<GroupKey> {
    operation.keys().zip(columns).map(|(clause, column)| group_key(clause, *column)).collect()
}
