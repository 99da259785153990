//! Random queries whose answer, as a set of rows with duplicates, does not depend on the plan.

use std::cell::{Cell, RefCell};

use super::kind::{Kind, Value};
use super::random::Random;
use super::schema::Schema;
use super::script::{either, list, optional};

/// What an expression may refer to.
#[derive(Clone, Default)]
pub struct Scope {
    pub columns: Vec<Value>,
    /// The columns that are partition keys.
    pub keys: Vec<Value>,
    /// The columns of enclosing queries.
    pub outer: Vec<Value>,
}

impl Scope {
    pub fn local(&self) -> Scope {
        Scope { outer: Vec::new(), ..self.clone() }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.columns.iter().any(|column| column.kind == kind)
    }

    fn visible(&self) -> Vec<Value> {
        [&self.columns[..], &self.outer].concat()
    }

    fn joined(mut self, other: Scope) -> Scope {
        self.columns.extend(other.columns);
        self.keys.extend(other.keys);
        self
    }
}

/// A query, or the name of one. Its columns are `c1`, `c2` and so on.
#[derive(Clone)]
struct Query {
    sql: String,
    kinds: Vec<Kind>,
}

pub struct Generator<'a> {
    pub random: &'a Random,
    /// The kinds of `$1`, `$2` and so on.
    pub parameters: &'a [Kind],
    schema: &'a Schema,
    names_used: Cell<usize>,
    subqueries_left: Cell<usize>,
    large_tables_left: Cell<usize>,
    ctes: RefCell<Vec<Query>>,
    /// Columns that are not zero wherever the expression being made is evaluated.
    pub divisors: RefCell<Vec<String>>,
}

/// Spends one of a limited supply, if any is left.
fn take(supply: &Cell<usize>) -> bool {
    supply.replace(supply.get().saturating_sub(1)) > 0
}

fn positions(count: usize) -> impl Iterator<Item = String> {
    (1..=count).map(|position| position.to_string())
}

impl<'a> Generator<'a> {
    pub fn query(random: &'a Random, schema: &'a Schema, parameters: &'a [Kind]) -> String {
        let generator = Generator {
            random,
            parameters,
            schema,
            names_used: 0.into(),
            subqueries_left: random.pick(&[0, 0, 1, 1, 1, 2, 2, 3, 4]).into(),
            large_tables_left: random.pick(&[0, 1, 1, 1, if schema.may_join_large_tables { 2 } else { 1 }]).into(),
            ctes: RefCell::default(),
            divisors: RefCell::default(),
        };
        match random.below(20) {
            0 => generator.similar_totals(),
            1..=3 => generator.report(),
            4..=6 => generator.filtered_query(),
            7 => generator.guarded_query(),
            _ => generator.full_query(&[]).sql,
        }
    }

    /// A select list that would fail on the rows that WHERE rejects.
    fn guarded_query(&self) -> String {
        let (from, scope) = self.join_tree(self.random.within(1..=3), &[]);
        let kinds = [Kind::Integer, self.any_kind(&scope)];
        let filter = self.random.maybe(40, || format!(" and {}", self.condition(&scope, 1)));
        let (guard, (targets, grouping)) = self.guarded(&scope, || match self.random.percent(30) {
            true => self.grouping(&scope, &scope, &kinds),
            false => (kinds.map(|kind| self.expression(kind, &scope, 3)).into(), String::new()),
        });
        format!("select {} from {from} where {guard}{filter}{grouping}", targets.join(", "))
    }

    /// A condition above a whole query, which may or may not be allowed to sink into it.
    fn filtered_query(&self) -> String {
        let (source, scope) = self.derived_table(self.full_query(&[]), &[]);
        format!("select * from {source} where {}", self.condition(&scope, 1))
    }

    /// The large table, joined to filtered small ones and grouped: what selectors and early aggregation are for.
    fn report(&self) -> String {
        let random = self.random;
        let (mut from, facts) = self.table(true, &[]);
        let (mut scope, mut labels) = (facts.clone(), Scope::default());
        if random.percent(30) {
            // Both sides are large, so the join spills under a small `work_mem`.
            let (table, own) = self.table(true, &[]);
            let id = |side: &Scope| side.columns.iter().find(|column| column.sql.ends_with(".id")).cloned();
            let [left, right] = [&facts, &own].map(|side| id(side).expect("every table has one").sql);
            let kind = optional(random.pick(&["", " left", " right", " full"]));
            from += &optional(format!("{kind} join {table} on {left} = {right} + {}", random.pick(&[0, 100])));
            (scope, labels) = (scope.joined(own.clone()), own);
        }
        for _ in 0..random.within(usize::from(labels.columns.is_empty())..=3) {
            let (table, own) = self.table(false, &[]);
            let kind = optional(random.pick(&["", "", "", "", " left", " right"]));
            let filter = random.maybe(60, || format!(" and {}", self.condition(&own, 0)));
            let key = random.maybe(30, || format!(" and {}", self.link(&facts, &own)));
            from += &optional(format!("{kind} join {table} on {}{key}{filter}", self.link(&facts, &own)));
            (scope, labels) = (scope.joined(own.clone()), labels.joined(own));
        }
        let kinds = random.several(2..=5, || self.any_kind(&scope));
        let (keys, measures) = if random.percent(60) { (&labels, &facts) } else { (&scope, &scope) };
        let (targets, grouping) = self.grouping(keys, measures, &kinds);
        format!("select {} from {from}{grouping}", targets.join(", "))
    }

    /// Totals over the same tables under different conditions, which one pass can compute.
    fn similar_totals(&self) -> String {
        let (from, scope) = self.join_tree(self.random.within(1..=2), &[]);
        let total = || {
            let call = self.aggregate(self.any_kind(&scope), &scope, "");
            format!("(select {call} from {from} where {})", self.condition(&scope, 0))
        };
        format!("select {}", list(self.random.several(2..=5, total), ", "))
    }

    pub fn take_subquery(&self) -> bool {
        take(&self.subqueries_left)
    }

    fn name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.names_used.replace(self.names_used.get() + 1))
    }

    fn full_query(&self, outer: &[Value]) -> Query {
        let random = self.random;
        let visible_ctes = self.ctes.borrow().len();
        let with = if random.percent(15) && self.take_subquery() { self.with_clause(outer) } else { String::new() };
        let Query { mut sql, kinds } = self.select(outer, None);
        while random.percent(12) && self.take_subquery() {
            let operation = random.pick(&["union", "union", "union", "intersect", "except", "except"]).to_owned()
                + random.pick(&["", " all"]);
            sql = either(format!("({sql}) {operation} ({})", self.select(outer, Some(&kinds)).sql), &sql);
        }
        self.ctes.borrow_mut().truncate(visible_ctes);
        if random.percent(2) {
            sql = either(format!("select * from ({sql} order by 1 fetch first 2 rows with ties) tied"), &sql);
        }
        let order = random.maybe(25, || {
            let limit = || format!(" limit {} offset {}", random.pick(&[1, 3, 20]), random.pick(&[0, 0, 2]));
            self.total_order(kinds.len()) + &random.maybe(60, limit)
        });
        Query { sql: format!("{with}{sql}{order}"), kinds }
    }

    fn total_order(&self, columns: usize) -> String {
        let direction = |position: String| position + self.random.pick(&["", "", " desc", " nulls first"]);
        format!(" order by {}", self.random.shuffled(positions(columns).map(direction)).join(", "))
    }

    fn with_clause(&self, outer: &[Value]) -> String {
        let name = self.name("w");
        let (definition, kinds) = if self.random.percent(12) {
            let start = self.select(outer, Some(&[Kind::Integer])).sql;
            let step = format!("select (c1 + {}) % 11 from {name}", self.random.pick(&["3", "t4.id"]));
            let sql = format!("select c1::int from ({start}) s union {step} left join t4 on t4.id = c1");
            (format!("recursive {name} as ({sql})"), vec![Kind::Integer])
        } else {
            let Query { sql, kinds } = self.full_query(outer);
            let hint = optional(self.random.pick(&["", "", "materialized ", "not materialized "]));
            (format!("{name} as {hint}({sql})"), kinds)
        };
        self.ctes.borrow_mut().push(Query { sql: name, kinds });
        optional(format!("with {definition} "))
    }

    /// One SELECT without ORDER BY, with columns of the `wanted` kinds or of any.
    fn select(&self, outer: &[Value], wanted: Option<&[Kind]>) -> Query {
        let random = self.random;
        let (body, scope) = self.filtered_source(outer);
        let mut kinds = wanted.map_or_else(|| random.several(1..=4, || self.any_kind(&scope)), <[Kind]>::to_vec);
        let (mut targets, grouping) = if random.percent(35) {
            self.grouping(&scope, &scope, &kinds)
        } else {
            (kinds.iter().map(|&kind| self.expression(kind, &scope, 2)).collect(), String::new())
        };
        if wanted.is_none() && grouping.is_empty() {
            for Value { sql, kind } in self.extra_targets(&scope) {
                targets.push(either(sql, kind.null()));
                kinds.push(kind);
            }
        }
        let targets: Vec<_> =
            targets.iter().zip(1..).map(|(target, number)| format!("{target} as c{number}")).collect();
        let rest = format!("{} {body}{grouping}", targets.join(", "));
        let sql = if random.percent(4) {
            let order = positions(kinds.len()).collect::<Vec<_>>().join(", ");
            either(
                format!("select * from (select distinct on (1) {rest} order by {order}) d"),
                format!("select {rest}"),
            )
        } else {
            format!("select {}{rest}", random.maybe(10, || "distinct ".into()))
        };
        Query { sql, kinds }
    }

    fn extra_targets(&self, scope: &Scope) -> Vec<Value> {
        match self.random.below(16) {
            0 | 1 => self.random.several(1..=2, || self.window(scope)),
            2 => vec![self.positional_window(scope)],
            3 => {
                let sql = format!("generate_series(1, {} % 3)", self.operand(Kind::Integer, scope));
                vec![Value { sql, kind: Kind::Integer }]
            }
            _ => Vec::new(),
        }
    }

    /// A select list of keys from `scope` and aggregates of `measures`, and its GROUP BY and HAVING.
    fn grouping(&self, scope: &Scope, measures: &Scope, kinds: &[Kind]) -> (Vec<String>, String) {
        let random = self.random;
        let keys = random.several(1..=3, || random.try_pick(&scope.columns).expect("a column").clone());
        let key = || random.pick(&keys).sql;
        let all = keys.iter().map(|key| key.sql.as_str()).collect::<Vec<_>>().join(", ");
        let (clause, keys) = match random.below(12) {
            0 | 1 => (" group by ()".into(), Vec::new()),
            2 => (format!(" group by {}({all})", optional(random.pick(&["rollup ", "cube "]))), keys),
            3 => (format!(" group by grouping sets (({all}), ({}){})", key(), optional(", ()")), keys),
            _ => (format!(" group by {all}"), keys),
        };
        let grouped = Scope { columns: keys, keys: Vec::new(), outer: scope.outer.clone() };
        let target = |&kind: &Kind| match grouped.columns.first() {
            Some(key) if kind == Kind::Integer && random.percent(5) => format!("grouping({})", key.sql),
            _ if grouped.columns.iter().any(|key| key.kind == kind) && random.percent(55) => {
                self.expression(kind, &grouped, 1)
            }
            _ => self.aggregate(kind, measures, ""),
        };
        let targets = kinds.iter().map(target).collect();
        let having = random.maybe(25, || match random.below(2) {
            0 => format!(" having {}", self.condition(&grouped, 1)),
            _ => format!(" having {} {} {}", target(&Kind::Integer), self.comparison(), self.literal(Kind::Integer)),
        });
        (targets, clause + &having)
    }

    /// FROM and WHERE.
    fn filtered_source(&self, outer: &[Value]) -> (String, Scope) {
        let random = self.random;
        let is_outermost = outer.is_empty() && self.names_used.get() == 0;
        let tables =
            if is_outermost { random.pick(&[1, 1, 2, 2, 2, 2, 3, 3, 4, 5]) } else { random.pick(&[1, 1, 1, 2, 2, 3]) };
        let (from, scope) = self.join_tree(tables, outer);
        let mut conditions = vec!["true".into()];
        if !outer.is_empty() && random.percent(75) {
            conditions.push(self.link(&scope, &Scope { columns: outer.to_vec(), ..Scope::default() }));
        }
        conditions.extend((0..random.pick(&[0, 0, 0, 1, 1, 1, 2])).map(|_| self.condition(&scope, 2)));
        (format!("from {from}{}", optional(format!(" where {}", list(conditions, " and ")))), scope)
    }

    fn join_tree(&self, tables: usize, outer: &[Value]) -> (String, Scope) {
        let random = self.random;
        if tables == 1 {
            return self.source(outer);
        }
        let right_tables = if random.percent(75) { 1 } else { random.within(1..=tables - 1) };
        let (left, left_scope) = self.join_tree(tables - right_tables, outer);
        if right_tables == 1 && random.percent(10) && self.take_subquery() {
            let (right, right_scope) = self.derived_table(self.full_query(&left_scope.visible()), outer);
            let join = optional(format!(" {} lateral {right} on true", random.pick(&["join", "left join"])));
            return (left + &join, left_scope.joined(right_scope));
        }
        let (right, right_scope) = self.join_tree(right_tables, outer);
        let right = if right_tables > 1 { format!("({right})") } else { right };
        let kind = random.pick(&["", "", "", "", "", " left", " left", " left", " right", " full"]);
        let mut conditions = vec![self.link(&left_scope, &right_scope)];
        conditions.extend(random.percent(12).then(|| self.link(&left_scope, &right_scope)));
        let scope = left_scope.joined(right_scope);
        conditions.extend(random.percent(18).then(|| self.condition(&scope, 1)));
        let join = format!("{} join {right} on {}", optional(kind), list(conditions, " and "));
        (left + &optional(join), scope)
    }

    fn source(&self, outer: &[Value]) -> (String, Scope) {
        let random = self.random;
        let cte = random.try_pick(self.ctes.borrow().iter().cloned());
        match (random.below(25), cte) {
            (0..=12, Some(cte)) => self.aliased(cte, outer),
            (13..=18, _) if self.take_subquery() => self.derived_table(self.full_query(outer), outer),
            (19, _) => {
                let kinds = vec![Kind::Integer, random.pick(&Kind::WEIGHTED)];
                let row = || format!("({}, {})", self.literal(kinds[0]), self.literal(kinds[1]));
                let sql = format!("select * from (values {}) v (c1, c2)", list(random.several(1..=5, row), ", "));
                self.derived_table(Query { sql, kinds }, outer)
            }
            (20, _) if random.percent(60) => {
                let outer_scope = Scope { columns: outer.to_vec(), ..Scope::default() };
                let call = match random.below(2) {
                    0 => format!("generate_series(0, {}::int % 8)", self.operand(Kind::Integer, &outer_scope)),
                    _ => format!("unnest({})", self.operand(Kind::Array, &outer_scope)),
                };
                let sql = format!("select * from {call} with ordinality f (c1, c2)");
                self.derived_table(Query { sql, kinds: vec![Kind::Integer; 2] }, outer)
            }
            // A large table in a correlated subquery would take too long.
            _ => self.table(outer.is_empty() && random.percent(40) && take(&self.large_tables_left), outer),
        }
    }

    fn table(&self, large: bool, outer: &[Value]) -> (String, Scope) {
        let tables = self.schema.tables.iter().filter(|table| table.is_large == large);
        let table = self.random.try_pick(tables).expect("a table");
        let alias = self.name("r");
        let qualify = |columns: &[Value]| {
            columns.iter().map(|column| Value { sql: format!("{alias}.{}", column.sql), kind: column.kind }).collect()
        };
        let scope = Scope { columns: qualify(&table.columns), keys: qualify(&table.keys), outer: outer.to_vec() };
        (format!("{} {alias}", table.name), scope)
    }

    fn derived_table(&self, query: Query, outer: &[Value]) -> (String, Scope) {
        self.aliased(Query { sql: format!("({})", query.sql), ..query }, outer)
    }

    fn aliased(&self, query: Query, outer: &[Value]) -> (String, Scope) {
        let alias = self.name("s");
        let column = |(&kind, number)| Value { sql: format!("{alias}.c{number}"), kind };
        let columns = query.kinds.iter().zip(1..).map(column).collect();
        (format!("{} {alias}", query.sql), Scope { columns, keys: Vec::new(), outer: outer.to_vec() })
    }

    fn correlation(&self, scope: &Scope) -> Vec<Value> {
        if self.random.percent(75) { scope.visible() } else { Vec::new() }
    }

    pub fn scalar_subquery(&self, kind: Kind, scope: &Scope) -> String {
        let outer = self.correlation(scope);
        if kind == Kind::Array && self.random.percent(50) {
            let element = self.select(&outer, Some(&[Kind::Integer])).sql;
            return format!("array(select c1::int from ({element}) e order by 1 limit 3)");
        }
        if self.random.percent(30) {
            return format!("({}{} limit 1)", self.select(&outer, Some(&[kind])).sql, self.total_order(1));
        }
        let (body, inner) = self.filtered_source(&outer);
        format!("(select {} {body})", self.aggregate(kind, &inner, ""))
    }

    pub fn subquery_condition(&self, left: &str, kind: Kind, scope: &Scope) -> String {
        let random = self.random;
        let outer = self.correlation(scope);
        let not = random.maybe(40, || "not ".into());
        let select = |kinds: &[Kind]| self.select(&outer, Some(kinds)).sql;
        match random.below(10) {
            0..=2 => format!("{not}exists (select {})", self.filtered_source(&outer).0),
            3 => format!("{not}exists ({})", self.full_query(&outer).sql),
            4 => format!("{left} {} {} ({})", self.comparison(), random.pick(&["any", "all"]), select(&[kind])),
            5 => {
                let second = self.value(scope, 0);
                format!("({left}, {}) {not}in ({})", second.sql, select(&[kind, second.kind]))
            }
            6 => format!("{left} {} {}", self.comparison(), self.scalar_subquery(kind, scope)),
            _ => format!("{left} {not}in ({})", select(&[kind])),
        }
    }
}
