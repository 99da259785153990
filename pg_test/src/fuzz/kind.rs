//! The families of types that queries mix. Within one, equal values print alike and sums are exact, so that neither
//! the value that stands for a group nor the order of addition can change an answer.

/// Columns and literals draw on so many values of each kind, which makes joins and filters match often.
pub const DOMAIN: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer,
    Numeric,
    Float,
    Text,
    Char,
    Date,
    Timestamp,
    Bool,
    LocalTime,
    Interval,
    Uuid,
    Enum,
    Array,
    Json,
}

impl Kind {
    /// Repeated in proportion to how often each should be chosen.
    #[rustfmt::skip]
    pub const WEIGHTED: [Kind; 27] = {
        use Kind::*;
        [
            Integer, Integer, Integer, Integer, Integer, Integer, Integer, Numeric, Numeric, Numeric, Float, Text, Text,
            Text, Text, Char, Date, Timestamp, Timestamp, Bool, Bool, LocalTime, Interval, Uuid, Enum, Array, Json,
        ]
    };

    /// Creates the types that are not built in.
    pub fn definitions() -> String {
        let labels: Vec<_> = (0..DOMAIN).map(|ordinal| format!("'g{ordinal}'")).collect();
        format!("create type grade as enum ({});\ncreate domain quantity as int;\n", labels.join(", "))
    }

    pub fn column_types(self) -> &'static [&'static str] {
        match self {
            Kind::Integer => &["int", "int", "int", "smallint", "bigint", "quantity"],
            Kind::Numeric => &["numeric(30, 2)", "numeric(9, 2)", "numeric"],
            Kind::Float => &["float8", "real"],
            Kind::Text => &["text", "text", "varchar", "text collate \"und-x-icu\""],
            Kind::Char => &["char(3)"],
            Kind::Date => &["date"],
            Kind::Timestamp => &["timestamptz"],
            Kind::Bool => &["bool"],
            Kind::LocalTime => &["timestamp"],
            Kind::Interval => &["interval"],
            Kind::Uuid => &["uuid"],
            Kind::Enum => &["grade"],
            Kind::Array => &["int[]"],
            Kind::Json => &["jsonb"],
        }
    }

    pub fn null(self) -> String {
        format!("null::{}", self.column_types()[0])
    }

    /// Literals ascend with `ordinal`. The timestamps span Europe's spring clock change.
    pub fn literal(self, ordinal: usize) -> String {
        let letter = char::from(b'a' + ordinal as u8);
        match self {
            Kind::Integer => ordinal.to_string(),
            Kind::Numeric => format!("{:.2}", ordinal as f64 / 4.0),
            Kind::Float => format!("{}::float8", ordinal as f64 / 2.0),
            Kind::Text => format!("'{letter}'::text"),
            Kind::Char => format!("'{letter}'::char(3)"),
            Kind::Date => format!("date '2024-03-{:02}'", 8 + ordinal),
            Kind::Timestamp => format!("timestamptz '2024-03-{} {}:00+00'", 24 + ordinal / 3, ordinal % 3 * 11),
            Kind::Bool => (ordinal >= DOMAIN / 2).to_string(),
            Kind::LocalTime => format!("timestamp '2024-03-{} {}:00'", 24 + ordinal / 3, ordinal % 3 * 2),
            Kind::Interval => format!("interval '{ordinal} minutes'"),
            Kind::Uuid => format!("uuid '{ordinal:032}'"),
            Kind::Enum => format!("grade 'g{ordinal}'"),
            Kind::Array => format!("array[{ordinal}, {}]", ordinal % 3),
            Kind::Json => format!("jsonb '{{\"n\": {ordinal}}}'"),
        }
    }

    /// The kinds that this one is compared with.
    pub fn comparable(self) -> &'static [Kind] {
        match self {
            Kind::Integer | Kind::Numeric | Kind::Float => &[Kind::Integer, Kind::Numeric, Kind::Float],
            Kind::Text | Kind::Char => &[Kind::Text, Kind::Char],
            Kind::Date | Kind::Timestamp => &[Kind::Date, Kind::Timestamp],
            // A local time and a zoned one are not ordered alike across a clock change, so PostgreSQL's plans differ.
            Kind::LocalTime => &[Kind::Date, Kind::LocalTime],
            Kind::Bool => &[Kind::Bool],
            Kind::Interval => &[Kind::Interval],
            Kind::Uuid => &[Kind::Uuid],
            Kind::Enum => &[Kind::Enum],
            Kind::Array => &[Kind::Array],
            Kind::Json => &[Kind::Json],
        }
    }
}

/// A named or computed value.
#[derive(Clone)]
pub struct Value {
    pub sql: String,
    pub kind: Kind,
}
