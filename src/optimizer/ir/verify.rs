//! Checks that a tree makes sense, to catch a faulty rule right after it has run.

use super::{ColId, ColSet, Columns, Op, Rel, Statement, Tree, Type};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("column #{} is not in scope", .0.0)]
    OutOfScope(ColId),
    #[error("column #{} comes from two places", .0.0)]
    DefinedTwice(ColId),
    #[error("column #{} is given a value of another type", .0.0)]
    WrongType(ColId),
}

pub fn verify(statement: &Statement) -> Result<(), Fault> {
    let check = |tree: &Tree, outer: ColSet| {
        let produced = verify_rel(&tree.rel, &outer, &statement.columns)?;
        in_scope(&tree.output.iter().copied().collect(), &produced)
    };
    for subquery in &statement.subqueries {
        check(&subquery.tree, subquery.parameters.iter().copied().collect())?;
    }
    statement.ctes.iter().try_for_each(|cte| check(&cte.tree, ColSet::default()))?;
    check(&statement.main, ColSet::default())
}

fn in_scope(used: &ColSet, scope: &ColSet) -> Result<(), Fault> {
    used.iter().find(|column| !scope.contains(*column)).map_or(Ok(()), |column| Err(Fault::OutOfScope(column)))
}

/// Returns the output columns.
fn verify_rel(rel: &Rel, outer: &ColSet, columns: &Columns) -> Result<ColSet, Fault> {
    let mut inputs = vec![];
    let mut scope = outer.clone();
    let define = |scope: &mut ColSet, column| {
        let is_known = scope.contains(column);
        scope.insert(column);
        if is_known { Err(Fault::DefinedTwice(column)) } else { Ok(()) }
    };
    for input in &rel.inputs {
        let lateral = if matches!(rel.op, Op::Join(..)) { &scope } else { outer };
        let produced = verify_rel(input, lateral, columns)?;
        produced.iter().try_for_each(|column| define(&mut scope, column))?;
        inputs.push(produced);
    }
    in_scope(&ColSet::of(rel.op.exprs()), &scope)?;
    in_scope(&rel.op.key_columns().into_iter().collect(), &scope.clone().minus(outer))?;
    rel.op.defined().into_iter().try_for_each(|column| define(&mut scope, column))?;

    let agree =
        |column: ColId, ty: Type| if columns[column].ty.oid == ty.oid { Ok(()) } else { Err(Fault::WrongType(column)) };
    match &rel.op {
        Op::Project(definitions) => {
            definitions.iter().try_for_each(|(column, value)| agree(*column, value.ty(columns)))?
        }
        Op::UnionAll(union) | Op::Recursion(_, union, _) => {
            let mut pairs = union.branches.iter().flat_map(|branch| union.columns.iter().zip(branch));
            pairs.try_for_each(|(column, source)| agree(*column, columns[*source].ty))?;
        }
        _ => {}
    }
    Ok(rel.op.columns(inputs.iter()))
}
