//! Random tables: their layouts, rows, histories, indexes and statistics.

use std::collections::BTreeSet;

use super::kind::{DOMAIN, Kind, Value};
use super::random::Random;
use super::script::{either, optional};

pub struct Table {
    pub name: String,
    pub columns: Vec<Value>,
    /// The columns that some level is partitioned by.
    pub keys: Vec<Value>,
    pub is_large: bool,
}

pub struct Schema {
    pub tables: Vec<Table>,
    /// Whether the large table is small enough to be joined to itself on a column with few values.
    pub may_join_large_tables: bool,
    /// Shrinkable SQL that creates and fills the tables.
    pub script: String,
}

impl Schema {
    pub fn generate(random: &Random) -> Schema {
        let large = random.pick(&[150, 150, 150, 300, 300, 300, 600, 600, 1300, 1300, 3000]);
        let row_counts = [large, 60, 30, 24, 12, random.pick(&[0, 1, 4, 8, 24])];
        let (tables, scripts): (Vec<_>, Vec<_>) =
            row_counts.iter().enumerate().map(|(number, &rows)| Builder::new(random, number).build(rows)).unzip();
        let sink = optional("create table sink (line text);\ngrant insert on sink to public;\n");
        Schema {
            tables,
            may_join_large_tables: large < 500,
            script: Kind::definitions() + &sink + &scripts.into_iter().map(optional).collect::<String>(),
        }
    }
}

struct Column {
    value: Value,
    definition: String,
    /// Computes the column from the row number `i`.
    source: String,
}

struct Builder<'a> {
    random: &'a Random,
    name: String,
    columns: Vec<Column>,
    keys: Vec<Value>,
    has_computed_key: bool,
    /// What a row must satisfy to have a partition.
    admission: Vec<String>,
    leaves: Vec<String>,
}

impl<'a> Builder<'a> {
    fn new(random: &'a Random, number: usize) -> Self {
        let id = Value { sql: "id".into(), kind: Kind::Integer };
        let mut columns = vec![Column { value: id, definition: "id int not null".into(), source: "i".into() }];
        let mut kinds = vec![Kind::Integer, Kind::Date];
        kinds.extend(random.several(2..=5, || random.pick(&Kind::WEIGHTED)));
        columns.extend(kinds.into_iter().enumerate().map(|(position, kind)| Self::column(random, position, kind)));
        let columns = random.shuffled(columns);
        let (keys, has_computed_key, admission, leaves) = Default::default();
        Builder { random, name: format!("t{number}"), columns, keys, has_computed_key, admission, leaves }
    }

    fn column(random: &Random, position: usize, kind: Kind) -> Column {
        let name = format!("{kind:?}{position}").to_lowercase();
        let noise = || format!("(hashint4(i + {}) & 65535)", random.below(1000) * 10000);
        let ordinal = match random.below(4) {
            0 => format!("i % {DOMAIN}"),
            1 => format!("least({} % {DOMAIN}, {} % 4)", noise(), noise()),
            _ => format!("{} % {}", noise(), random.pick(&[5, 12, DOMAIN, DOMAIN])),
        };
        let mut source = match kind {
            Kind::Integer => format!("{ordinal} - {}", random.pick(&[0, 0, 3])),
            Kind::Numeric if random.percent(15) => format!("coalesce(nullif({ordinal}, 3) * 0.25, 'NaN')"),
            Kind::Numeric => format!("{ordinal} * 0.25"),
            Kind::Float => format!("{ordinal} * 0.5"),
            Kind::Text if random.percent(15) => format!("repeat(chr(97 + {ordinal}), 1 + 2500 * (i % 19 = 0)::int)"),
            Kind::Text if random.percent(30) => format!("chr(97 + {ordinal}) || ' with a longer tail'"),
            Kind::Text | Kind::Char => format!("translate(chr(97 + {ordinal}), 'ceg', 'Cé')"),
            Kind::Date => format!("date '2024-03-31' - {ordinal}"),
            Kind::Timestamp => format!("timestamptz '2024-04-01 00:00+00' - {ordinal} * interval '470 minutes'"),
            Kind::Bool => format!("{ordinal} % 2 = 0"),
            Kind::LocalTime => format!("timestamp '2024-04-01' - {ordinal} * interval '8 hours'"),
            Kind::Interval => format!("{ordinal} * interval '1 minute'"),
            Kind::Uuid => format!("lpad(({ordinal})::text, 32, '0')::uuid"),
            Kind::Enum => format!("('g' || {ordinal})::grade"),
            Kind::Array => format!("array[{ordinal}, nullif({ordinal} % 3, 2)]"),
            Kind::Json => format!("jsonb_build_object('n', {ordinal})"),
        };
        let mut definition = format!("{name} {}", random.pick(kind.column_types()));
        if random.percent(60) {
            source = format!("case when {} % {} > 0 then {source} end", noise(), random.pick(&[2, 6, 15]));
        } else if random.percent(60) {
            definition += &optional(" not null");
        }
        Column { value: Value { sql: name, kind }, definition, source }
    }

    fn definitions<'c>(columns: impl IntoIterator<Item = &'c Column>) -> String {
        columns.into_iter().map(|column| column.definition.as_str()).collect::<Vec<_>>().join(", ")
    }

    fn any_column(&self) -> Value {
        self.columns[self.random.below(self.columns.len())].value.clone()
    }

    fn build(mut self, rows: usize) -> (Table, String) {
        let (random, name) = (self.random, self.name.clone());
        let head = format!("create table {name} (gone int, {})", Self::definitions(&self.columns));
        let tail = format!(";\nalter table {name} drop column gone;\n");
        let mut script = head;
        if random.percent(if rows > 50 { 75 } else { 25 }) {
            let (clause, partitions) = self.partition(&name, 1);
            script += &either(format!("{clause}{tail}{partitions}"), &tail);
        } else {
            script += &tail;
            script += &random.maybe(60, || format!("alter table {name} add primary key (id);\n"));
            script += &random
                .maybe(10, || format!("create table {name}_child () inherits ({name});\n{}", self.insert("_child", 5)));
        }
        for text in self.columns.iter().filter(|column| column.value.kind == Kind::Text) {
            script +=
                &random.maybe(30, || format!("alter table {name} alter {} set storage external;\n", text.value.sql));
        }
        script += &self.insert("", rows);
        script += &self.history();
        let policy = format!("create policy chosen on {name} using (id % 5 <> 1)");
        script += &random.maybe(25, || format!("alter table {name} enable row level security; {policy};\n"));
        if random.percent(15) {
            let options = random.maybe(50, || " with (security_barrier)".into());
            let view = format!("create view {name}{options} as select * from {name}_base where id % 11 <> 2");
            script += &optional(format!("alter table {name} rename to {name}_base; {view};\n"));
        }
        let columns = self.columns.into_iter().map(|column| column.value).collect();
        (Table { name, columns, keys: self.keys, is_large: rows > 100 }, script)
    }

    fn insert(&self, suffix: &str, rows: usize) -> String {
        let names: Vec<_> = self.columns.iter().map(|column| column.value.sql.as_str()).collect();
        let sources: Vec<_> = self.columns.iter().map(|column| column.source.as_str()).collect();
        let count = [3, 10, 40, 200].into_iter().filter(|&fewer| fewer < rows).chain([rows]);
        let count = count.map(|count| count.to_string()).reduce(|fewer, more| either(more, fewer)).expect("a count");
        let admission: String = self.admission.iter().map(|condition| format!(" and {condition}")).collect();
        format!(
            "insert into {}{suffix} ({names}) select * from (select {} from generate_series(1, {count}) i) r ({names}) \
             where true{admission};\n",
            self.name,
            sources.join(", "),
            names = names.join(", ")
        )
    }

    /// The `partition by` clause of `parent`, and the statements that make its partitions.
    fn partition(&mut self, parent: &str, level: usize) -> (String, String) {
        let (clause, bounds) = self.layout();
        let mut script = String::new();
        for (number, bound) in bounds.iter().enumerate() {
            let child = format!("{parent}_{number}");
            if level == 1 && self.random.percent(12) {
                let (clause, partitions) = self.partition(&child, level + 1);
                script += &format!("create table {child} partition of {parent} {bound}");
                script += &either(format!("{clause};\n{partitions}"), ";\n");
                continue;
            }
            if self.random.percent(20) {
                let columns = Self::definitions(self.random.shuffled(&self.columns));
                script += &format!("create table {child} ({columns});\n");
                script += &format!("alter table {parent} attach partition {child} {bound};\n");
            } else {
                script += &format!("create table {child} partition of {parent} {bound};\n");
            }
            self.leaves.push(child);
        }
        (clause, script)
    }

    fn layout(&mut self) -> (String, Vec<String>) {
        let random = self.random;
        let (first, second) = (self.any_column(), self.any_column());
        self.keys.push(first.clone());
        let kind = first.kind;
        let is_computed = kind == Kind::Integer && random.percent(10);
        self.has_computed_key |= is_computed;
        let key = if is_computed { format!("(abs({}))", first.sql) } else { first.sql };
        let mut ordinals = random.shuffled(0..DOMAIN);
        ordinals.truncate(random.within(2..=6));
        ordinals.sort();
        let mut values: Vec<_> = ordinals.into_iter().map(|ordinal| kind.literal(ordinal)).collect();
        values.dedup();
        let has_second_key = second.sql != key && random.percent(20);
        let keys = if has_second_key { format!("{key}, {}", second.sql) } else { key.clone() };
        if has_second_key {
            self.keys.push(second.clone());
        }
        match random.below(5) {
            0 => {
                let modulus = random.within(2..=4);
                let bound = |remainder| format!("for values with (modulus {modulus}, remainder {remainder})");
                (format!(" partition by hash ({keys})"), (0..modulus).map(bound).collect())
            }
            1 => {
                values.extend(random.percent(40).then(|| "null".into()));
                let values = random.shuffled(values);
                let lists = values.chunks(2).map(|values| format!("for values in ({})", values.join(", ")));
                (format!(" partition by list ({key})"), lists.chain(["default".into()]).collect())
            }
            _ => {
                let mut edges = [vec!["minvalue".into()], values, vec!["maxvalue".into()]].concat();
                for edge in edges.iter_mut().filter(|_| has_second_key) {
                    let next = if edge.ends_with("value") { edge.clone() } else { second.kind.literal(DOMAIN / 3) };
                    *edge += &format!(", {next}");
                }
                let mut bounds: Vec<_> =
                    edges.windows(2).map(|edge| format!("for values from ({}) to ({})", edge[0], edge[1])).collect();
                if random.percent(65) {
                    let replaced = random.below(bounds.len());
                    bounds[replaced] = "default".into();
                } else {
                    self.admission.push(format!("({keys}) is not null"));
                }
                (format!(" partition by range ({keys})"), bounds)
            }
        }
    }

    /// What happens to the table after it is filled.
    fn history(&mut self) -> String {
        let (random, name) = (self.random, self.name.clone());
        let mut script = random.maybe(15, || format!("analyze {name};\n"));
        script += &random.maybe(40, || format!("delete from {name} where id % 7 = 3;\n"));
        if random.percent(30) {
            script += &optional(format!("alter table {name} add column added int default 4;\n"));
            script += &optional(format!("update {name} set added = nullif(id % 9, 0) where id % 3 = 0;\n"));
            let value = Value { sql: "added".into(), kind: Kind::Integer };
            self.columns.push(Column { value, definition: String::new(), source: String::new() });
        }
        if random.percent(12) {
            let column = "derived int generated always as (id % 6) stored";
            script += &optional(format!("alter table {name} add column {column};\n"));
            let value = Value { sql: "derived".into(), kind: Kind::Integer };
            self.columns.push(Column { value, definition: String::new(), source: String::new() });
        }
        if !self.leaves.is_empty() && !self.has_computed_key {
            let keys: BTreeSet<_> = self.keys.iter().map(|key| key.sql.as_str()).chain(["id"]).collect();
            script +=
                &random.maybe(30, || format!("create unique index on {name} ({});\n", Vec::from_iter(keys).join(", ")));
        }
        let (first, second) = (self.any_column().sql, self.any_column().sql);
        if first != second {
            script +=
                &random.maybe(15, || format!("create statistics {name}_pair on {first}, {second} from {name};\n"));
        }
        script.extend(random.several(0..=3, || optional(self.index())));
        script += &match random.below(10) {
            0 => String::new(),
            1 => self.leaves.iter().map(|leaf| optional(format!("analyze {leaf};\n"))).collect(),
            2..=4 => optional(format!("analyze {name};\n")),
            _ => optional(format!("vacuum analyze {name};\n")),
        };
        script += &random.maybe(20, || format!("update {name} set id = id where id % 13 = 5;\n"));
        script
    }

    fn index(&self) -> String {
        let random = self.random;
        let table = random.try_pick(&self.leaves).filter(|_| random.percent(20)).unwrap_or(&self.name);
        let (first, second) = (self.any_column(), self.any_column());
        let shape = match random.below(11) {
            0 => format!("({} desc nulls last)", first.sql),
            1 | 2 => format!("({}, {})", first.sql, second.sql),
            3 => format!("({}) where {} > {}", first.sql, second.sql, second.kind.literal(DOMAIN / 4)),
            4 => format!("using hash ({})", first.sql),
            5 => format!("((id % 4), {})", first.sql),
            6 if matches!(first.kind, Kind::Array | Kind::Json) => format!("using gin ({})", first.sql),
            6 => "using brin (id)".into(),
            7 => "(id)".into(),
            _ => format!("({})", first.sql),
        };
        format!("create index on {table} {shape};\n")
    }
}
