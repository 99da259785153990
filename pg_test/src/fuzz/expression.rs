//! Random expressions. The planners are free to evaluate different rows, so one that can fail stands only behind a
//! guard that PostgreSQL is bound to evaluate first.

use super::kind::{DOMAIN, Kind, Value};
use super::query::{Generator, Scope};
use super::script::{either, list};

const COMPARISONS: [&str; 7] = ["=", "<", "<=", "<=", ">", ">=", "<>"];

impl Generator<'_> {
    pub fn any_kind(&self, scope: &Scope) -> Kind {
        self.random.try_pick(&scope.columns).map_or(Kind::Integer, |column| column.kind)
    }

    pub fn literal(&self, kind: Kind) -> String {
        let literal = kind.literal(self.random.below(DOMAIN));
        match self.parameters.iter().position(|&parameter| parameter == kind) {
            Some(position) if self.random.percent(40) => either(format!("${}", position + 1), literal),
            _ if self.random.percent(3) => kind.null(),
            _ => literal,
        }
    }

    /// A column if there is one of this kind, else a literal.
    pub fn operand(&self, kind: Kind, scope: &Scope) -> String {
        let columns = if self.random.percent(12) && !scope.outer.is_empty() { &scope.outer } else { &scope.columns };
        let operand = match self.random.try_pick(columns.iter().filter(|column| column.kind == kind)) {
            Some(column) => either(&column.sql, kind.null()),
            None => self.literal(kind),
        };
        match self.divisors.borrow().last() {
            Some(divisor) if kind == Kind::Integer && self.random.percent(50) => {
                either(format!("({operand} / {divisor})"), operand)
            }
            _ => operand,
        }
    }

    /// A condition, and what `make` gives when it may count on that condition to keep a division from failing.
    pub fn guarded<T>(&self, scope: &Scope, make: impl FnOnce() -> T) -> (String, T) {
        let integers = scope.columns.iter().filter(|column| column.kind == Kind::Integer);
        let Some(column) = self.random.try_pick(integers) else { return ("true".into(), make()) };
        let excluded = self.random.below(4);
        self.divisors.borrow_mut().push(format!("({} - {excluded})", column.sql));
        let made = make();
        self.divisors.borrow_mut().pop();
        (format!("{} <> {excluded}", column.sql), made)
    }

    pub fn value(&self, scope: &Scope, depth: usize) -> Value {
        let kind = self.any_kind(scope);
        Value { sql: self.expression(kind, scope, depth), kind }
    }

    pub fn expression(&self, kind: Kind, scope: &Scope, depth: usize) -> String {
        let random = self.random;
        if depth == 0 || random.percent(55) {
            return if random.percent(93) { self.operand(kind, scope) } else { self.literal(kind) };
        }
        let same = || self.expression(kind, scope, depth - 1);
        let first = same();
        let sql = match random.below(12) {
            0 => format!("case when {} then {first} else {} end", self.condition(scope, depth - 1), same()),
            1 => format!("case {} when 1 then {first} when 2 then {} end", self.operand(Kind::Integer, scope), same()),
            2 | 3 => format!(
                "{}({first}, {})",
                random.pick(&["coalesce", "coalesce", "nullif", "least", "greatest"]),
                same()
            ),
            4 | 5 if self.take_subquery() => self.scalar_subquery(kind, scope),
            6 => {
                let (guard, value) = self.guarded(scope, || self.expression(kind, scope, depth));
                format!("case when {guard} then {value} else {first} end")
            }
            _ => self.computation(kind, &first, scope, depth - 1),
        };
        either(sql, first)
    }

    fn computation(&self, kind: Kind, first: &str, scope: &Scope, depth: usize) -> String {
        let of = |kind| self.expression(kind, scope, depth);
        let sign = self.random.pick(&["+", "-"]);
        match (kind, self.random.below(7)) {
            (Kind::Integer, 0) => format!("({first}::bigint * {} % 50)", of(kind)),
            (Kind::Integer, 1) => format!("({first} {} {})", self.random.pick(&["/", "%"]), self.random.within(2..=7)),
            (Kind::Integer, 2) => format!("abs({first})"),
            (Kind::Integer, 3) => format!("extract(day from {})::int", of(Kind::Date)),
            (Kind::Integer, 4) => format!("(length({}) % 9)", of(Kind::Text)),
            (Kind::Integer, 5) if scope.has(Kind::Json) => format!("({} ->> 'n')::int", of(Kind::Json)),
            (Kind::Integer, 5) if scope.has(Kind::Array) => format!("({})[1]", of(Kind::Array)),
            (Kind::Numeric, 0) => format!("round({first} * {}, 2)", of(kind)),
            (Kind::Numeric, 1) => format!("({first} * {})", of(Kind::Integer)),
            (Kind::Numeric, 2) => format!("({first} / nullif({}, 0))::numeric(30, 2)", of(kind)),
            (Kind::Integer | Kind::Numeric | Kind::Float | Kind::Interval, _) => {
                format!("({first} {sign} {})", of(kind))
            }
            (Kind::Text, 0) => format!("({first} || {})", of(kind)),
            (Kind::Text, 1) => format!("{}::text", of(self.random.pick(&[Kind::Char, Kind::Integer, Kind::Numeric]))),
            (Kind::Text, 2 | 3) => format!("substr({first}, 1, 2)"),
            (Kind::Text, _) => format!("lower({first})"),
            (Kind::Char, _) => format!("{}::char(3)", of(Kind::Text)),
            (Kind::Date, 0..=2) => format!("{}::date", of(Kind::Timestamp)),
            (Kind::Date, 3) if scope.has(Kind::LocalTime) => format!("{}::date", of(Kind::LocalTime)),
            (Kind::Date, _) => format!("({first} {sign} {}::int % 4)", of(Kind::Integer)),
            (Kind::Timestamp, 0 | 1) => format!("{}::timestamptz", of(Kind::Date)),
            (Kind::LocalTime, 0) => format!("{}::timestamp", of(self.random.pick(&[Kind::Date, Kind::Timestamp]))),
            (Kind::Timestamp | Kind::LocalTime, 3) => format!("({first} {sign} {})", of(Kind::Interval)),
            (Kind::Timestamp | Kind::LocalTime, 2) => format!("({first} {sign} interval '1 day')"),
            (Kind::Timestamp | Kind::LocalTime, _) => {
                format!("date_trunc('{}', {first})", self.random.pick(&["hour", "day", "week"]))
            }
            (Kind::Bool, _) => format!("({})", self.condition(scope, depth)),
            (Kind::Array, _) => format!("({first} || {}::int)", of(Kind::Integer)),
            (Kind::Json, _) => format!("jsonb_build_object('n', {})", of(Kind::Integer)),
            (Kind::Uuid | Kind::Enum, _) => format!("{first}::text::{}", kind.column_types()[0]),
        }
    }

    pub fn comparison(&self) -> &'static str {
        self.random.pick(&COMPARISONS)
    }

    pub fn condition(&self, scope: &Scope, depth: usize) -> String {
        let random = self.random;
        let inner = || self.condition(scope, depth - 1);
        let Value { sql: left, kind } = self.value(scope, depth);
        let not = random.pick(&["", "", "not "]);
        let sql = match random.below(23) {
            0..=3 if depth > 0 => {
                let (first, joint) = (inner(), random.pick(&["or", "or", "and"]));
                either(format!("({first} {joint} {})", inner()), first)
            }
            4 if depth > 0 => {
                format!("({}) {}", inner(), random.pick(&["is not true", "is not false", "= false", "is null"]))
            }
            5 if depth > 0 => {
                let shared = inner();
                format!("(({shared} and {}) or ({shared} and {}))", inner(), inner())
            }
            6..=10 if self.take_subquery() => self.subquery_condition(&left, kind, scope),
            11 => format!("{left} is {}null", random.pick(&["", "not "])),
            12 => format!("{left} {not}in ({})", list(random.several(2..=10, || self.literal(kind)), ", ")),
            13 => format!("{left} {not}between {} and {}", kind.literal(random.below(8)), self.literal(kind)),
            14 => format!("{left} is {not}distinct from {}", self.operand(kind, scope)),
            15 if matches!(kind, Kind::Text | Kind::Char) => {
                format!("{left} {not}like '{}'", random.pick(&["a%", "%b", "%d%", "_", "_%_", "b"]))
            }
            15 if matches!(kind, Kind::Array | Kind::Json) => format!("{left} @> {}", self.literal(kind)),
            20 if kind != Kind::Array => {
                let elements = list(random.several(1..=3, || self.expression(kind, scope, 0)), ", ");
                format!("{left} {} (array[{elements}])", random.pick(&["= any", "= any", "<> all", "< any", ">= all"]))
            }
            21 => {
                let second = self.value(scope, 0);
                let (first_bound, second_bound) = (self.literal(kind), self.expression(second.kind, scope, 0));
                format!("({left}, {}) {} ({first_bound}, {second_bound})", second.sql, self.comparison())
            }
            22 if random.percent(30) => format!("hashtext({left}::text) {} 0", self.comparison()),
            15 | 16 => {
                let right = self.expression(random.pick(kind.comparable()), scope, depth);
                format!("{left} {} {right}", self.comparison())
            }
            _ => format!("{left} {} {}", self.comparison(), self.literal(kind)),
        };
        either(sql, "true")
    }

    /// Compares a column of each side, by preference a partition key.
    pub fn link(&self, left: &Scope, right: &Scope) -> String {
        let random = self.random;
        let has_keys = |scope: &Scope| !scope.keys.is_empty() && random.percent(65);
        let (columns, others) = match (has_keys(left), has_keys(right)) {
            (true, _) => (&left.keys, right),
            (_, true) => (&right.keys, left),
            _ => (&left.columns, right),
        };
        let Some(Value { sql: first, kind }) = random.try_pick(columns.iter().cloned()) else { return "true".into() };
        let (first, kind) = match random.below(3) {
            0 if matches!(kind, Kind::Timestamp | Kind::LocalTime) => (format!("{first}::date"), Kind::Date),
            1 if matches!(kind, Kind::Timestamp | Kind::LocalTime) => (format!("date_trunc('day', {first})"), kind),
            _ => (first, kind),
        };
        let partners = others.columns.iter().filter(|column| kind.comparable().contains(&column.kind));
        let same_kind = partners.clone().filter(|column| column.kind == kind && random.percent(90));
        let Some(partner) = random.try_pick(same_kind).or_else(|| random.try_pick(partners)) else {
            return format!("{first} = {}", self.literal(kind));
        };
        let second = match random.below(10) {
            0 => either(self.computation(partner.kind, &partner.sql, &others.local(), 0), &partner.sql),
            1 => either(format!("coalesce({}, {})", partner.sql, self.literal(partner.kind)), &partner.sql),
            _ => partner.sql.clone(),
        };
        let operator = match random.below(20) {
            0 => "is not distinct from",
            1..=3 => self.comparison(),
            _ => "=",
        };
        either(format!("{first} {operator} {second}"), "true")
    }

    pub fn aggregate(&self, kind: Kind, scope: &Scope, over: &str) -> String {
        let random = self.random;
        let scope = &scope.local();
        let of = |kind| self.expression(kind, scope, 1);
        let distinct = if over.is_empty() { random.maybe(15, || "distinct ".into()) } else { String::new() };
        let tail = random.maybe(12, || format!(" filter (where {})", self.condition(scope, 0))) + over;
        let call = |name: &str, argument: String| format!("{name}({distinct}{argument}){tail}");
        let sql = match (kind, random.below(6)) {
            (Kind::Integer, 0 | 1) => format!("count(*){tail}"),
            (Kind::Integer, 2) => call("count", self.value(scope, 1).sql),
            (Kind::Integer, 3 | 4) => format!("({} % 1000)::int", call("sum", of(kind))),
            (Kind::Numeric, 0) => {
                let statistic = random.pick(&["avg", "avg", "stddev_samp", "var_pop"]);
                format!("round({}, 2)", call(statistic, of(random.pick(&[kind, Kind::Integer]))))
            }
            (Kind::Numeric | Kind::Interval, 1..=3) => call("sum", of(kind)),
            (Kind::Float, 0..=2) => call("sum", format!("{}::float8", of(kind))),
            (Kind::Text, 0 | 1) if over.is_empty() => {
                let text = self.random.try_pick(&scope.columns).map_or("1", |column| &column.sql);
                format!("md5({})", call("string_agg", format!("{text}::text, ',' order by {text}::text")))
            }
            (Kind::Bool, _) => call(random.pick(&["bool_and", "bool_or"]), of(kind)),
            (Kind::Array, 0..=3) if over.is_empty() => {
                let element = format!("{}::int", self.operand(Kind::Integer, scope));
                format!("({})[1:3]", call("array_agg", format!("{element} order by {element}")))
            }
            (_, 5) if over.is_empty() && random.percent(30) => {
                format!(
                    "{} within group (order by {}){tail}",
                    random.pick(&["mode()", "percentile_disc(0.5)"]),
                    of(kind)
                )
            }
            (Kind::Uuid | Kind::Json, _) => {
                format!("{}::{}", call("min", format!("{}::text", of(kind))), kind.column_types()[0])
            }
            _ => call(random.pick(&["min", "max"]), of(kind)),
        };
        either(sql, kind.null())
    }

    /// A window function that treats all peers alike, so that the order of ties cannot show.
    pub fn window(&self, scope: &Scope) -> Value {
        let random = self.random;
        let column = || self.value(&scope.local(), 0).sql + random.pick(&["", "", " desc", " nulls first"]);
        let window = format!("{} order by {}", self.window_partition(scope), list(random.several(1..=2, column), ", "));
        if random.percent(35) {
            return Value {
                sql: format!("{}() over ({window})", random.pick(&["rank", "dense_rank"])),
                kind: Kind::Integer,
            };
        }
        let frame = random.pick(&[
            "",
            " range between unbounded preceding and unbounded following",
            " groups between 1 preceding and 1 following exclude group",
        ]);
        let kind = self.any_kind(scope);
        Value { sql: self.aggregate(kind, scope, &format!(" over ({window}{frame})")), kind }
    }

    /// A window function that tells rows apart, ordered by every column so that only identical rows tie.
    pub fn positional_window(&self, scope: &Scope) -> Value {
        let order: Vec<_> = self.random.shuffled(&scope.columns).iter().map(|column| column.sql.as_str()).collect();
        let window = format!("{} order by {}", self.window_partition(scope), order.join(", "));
        let Value { sql, kind } = self.value(scope, 0);
        let random = self.random;
        match random.below(3) {
            0 => {
                let function = random.pick(&["row_number()", "row_number()", "ntile(3)"]);
                Value { sql: format!("{function} over ({window})"), kind: Kind::Integer }
            }
            1 => {
                Value { sql: format!("{}({sql}) over ({window})", random.pick(&["lag", "lead", "first_value"])), kind }
            }
            _ => {
                let over = format!(" over ({window} rows {} preceding)", random.pick(&["2", "unbounded"]));
                Value { sql: self.aggregate(kind, scope, &over), kind }
            }
        }
    }

    fn window_partition(&self, scope: &Scope) -> String {
        self.random.maybe(70, || format!("partition by {}", self.value(&scope.local(), 0).sql))
    }
}
