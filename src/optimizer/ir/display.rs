//! Trees as text, for traces and tests.

use std::fmt::{self, Display, Formatter};

use super::{ColId, Definition, Expr, GroupKey, Op, Rel, Statement, Strategy};

/// Items with commas between them.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn definitions(definitions: &[Definition]) -> String {
    list(definitions.iter().map(|(column, value)| format!("{column} := {value}")))
}

fn keys(keys: &[GroupKey]) -> String {
    list(keys.iter().map(|key| key.column))
}

impl Display for ColId {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Expr::Column(column) => column.fmt(f),
            Expr::Bool(Some(value)) => value.fmt(f),
            Expr::Bool(None) => f.write_str("null"),
            Expr::And(parts) => write!(f, "and({})", list(parts)),
            Expr::Or(parts) => write!(f, "or({})", list(parts)),
            Expr::Not(negated) => write!(f, "not({negated})"),
            Expr::IsNull(value) => write!(f, "isnull({value})"),
            Expr::Compare(comparison, sides) => {
                let sign = match comparison.strategy {
                    Strategy::Less => "<",
                    Strategy::LessOrEqual => "<=",
                    Strategy::Equal if comparison.nulls_match => "<=>",
                    Strategy::Equal => "=",
                    Strategy::GreaterOrEqual => ">=",
                    Strategy::Greater => ">",
                };
                write!(f, "{} {sign} {}", sides[0], sides[1])
            }
            Expr::Call(template, args) if args.is_empty() => f.write_str(&template.label),
            Expr::Call(template, args) => write!(f, "{}({})", template.label, list(args)),
            Expr::Subquery(call, args) => write!(f, "{:?} subquery {}({})", call.kind, call.id, list(args)),
        }
    }
}

impl Display for Op {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Op::OneRow => f.write_str("OneRow"),
            Op::Empty(columns) => write!(f, "Empty [{}]", list(columns)),
            Op::Scan(table, columns) => write!(f, "Scan {} [{}]", table.name, list(columns)),
            Op::Source(source) => write!(f, "Source {} [{}]", source.call, list(&source.columns)),
            Op::ReadCte(cte, _) => write!(f, "ReadCte {cte} [{}]", list(self.defined())),
            Op::WorkTable(id, columns) => write!(f, "WorkTable {id} [{}]", list(columns)),
            Op::Filter(conditions) => write!(f, "Filter [{}]", list(conditions)),
            Op::Project(values) => write!(f, "Project [{}]", definitions(values)),
            Op::ProjectSet(values) => write!(f, "ProjectSet [{}]", definitions(values)),
            Op::Join(kind, on) => write!(f, "{kind:?}Join [{}]", list(on)),
            Op::Aggregate(aggregate) => {
                write!(f, "Aggregate by [{}] [{}]", keys(&aggregate.keys), definitions(&aggregate.calls))?;
                aggregate.sets.iter().try_for_each(|sets| write!(f, " sets {sets:?}"))
            }
            Op::Window(window) => write!(
                f,
                "Window by [{}] order [{}] [{}]",
                keys(&window.partition),
                keys(&window.order),
                definitions(&window.calls)
            ),
            Op::Order(_) => write!(f, "Order [{}]", list(self.key_columns())),
            Op::Limit(_) => write!(f, "Limit [{}]", list(self.exprs())),
            Op::FirstOfGroup(group) => write!(f, "FirstOfGroup [{}]", keys(group)),
            Op::UnionAll(union) => write!(f, "UnionAll [{}]", list(&union.columns)),
            Op::Recursion(id, union, _) => write!(f, "Recursion {id} [{}]", list(&union.columns)),
            Op::Barrier(_) => f.write_str("Barrier"),
        }
    }
}

/// The formatter's width is the indentation.
impl Display for Rel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let indent = f.width().unwrap_or(0);
        writeln!(f, "{:indent$}{}", "", self.op)?;
        self.inputs.iter().try_for_each(|input| write!(f, "{input:width$}", width = indent + 2))
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}", self.main.rel)?;
        let is_used = |rel: &Rel| !matches!(rel.op, Op::OneRow);
        for (id, cte) in self.ctes.iter().enumerate().filter(|(_, cte)| is_used(&cte.tree.rel)) {
            write!(f, "CTE {id} ({}):\n{:2}", String::from_utf8_lossy(&cte.name), cte.tree.rel)?;
        }
        for (id, subquery) in self.subqueries.iter().enumerate().filter(|(_, subquery)| is_used(&subquery.tree.rel)) {
            write!(f, "subquery {id}({}):\n{:2}", list(&subquery.parameters), subquery.tree.rel)?;
        }
        Ok(())
    }
}
