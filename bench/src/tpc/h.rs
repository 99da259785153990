//! TPC-H's tables and query templates, from the crate `tpchgen`.

use tpchgen::{csv, generators, q_and_a};

use super::Table;
use crate::queries::Query;

pub fn tables(scale: f64) -> Vec<Table> {
    macro_rules! table {
        ($name:literal, $generator:ident, $csv:ident) => {{
            let rows = generators::$generator::new(scale, 1, 1).into_iter();
            Table::new($name, csv::$csv::header(), rows.map(|row| csv::$csv::new(row).to_string()))
        }};
    }
    vec![
        table!("region", RegionGenerator, RegionCsv),
        table!("nation", NationGenerator, NationCsv),
        table!("part", PartGenerator, PartCsv),
        table!("supplier", SupplierGenerator, SupplierCsv),
        table!("customer", CustomerGenerator, CustomerCsv),
        table!("partsupp", PartSuppGenerator, PartSuppCsv).keyed_by("ps_partkey, ps_suppkey").indexed_by("ps_suppkey"),
        table!("orders", OrderGenerator, OrderCsv).indexed_by("o_custkey"),
        table!("lineitem", LineItemGenerator, LineItemCsv)
            .keyed_by("l_orderkey, l_linenumber")
            .indexed_by("l_partkey, l_suppkey"),
    ]
}

/// For each template, the values of its parameters between bars, and how many rows are wanted.
const ARGUMENTS: [(&str, Option<u32>); 22] = [
    ("90", None),
    ("15|BRASS|EUROPE", Some(100)),
    ("BUILDING|1995-03-15", Some(10)),
    ("1993-07-01", None),
    ("ASIA|1994-01-01", None),
    ("1994-01-01|0.06|24", None),
    ("FRANCE|GERMANY", None),
    ("BRAZIL|AMERICA|ECONOMY ANODIZED STEEL", None),
    ("green", None),
    ("1993-10-01", Some(20)),
    ("GERMANY|0.0001", None),
    ("MAIL|SHIP|1994-01-01", None),
    ("special|requests", None),
    ("1995-09-01", None),
    ("1996-01-01", None),
    ("Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9", None),
    ("Brand#23|MED BOX", None),
    ("300", Some(100)),
    ("Brand#12|Brand#23|Brand#34|1|10|20", None),
    ("forest|1994-01-01|CANADA", None),
    ("SAUDI ARABIA", Some(100)),
    ("13|31|23|29|30|18|17", None),
];

pub fn queries() -> Vec<Query> {
    let fill = |((values, limit), number): ((&str, Option<u32>), i32)| {
        let template = q_and_a::queries::query(number).expect("there are 22");
        // PostgreSQL takes no precision after DAY.
        let mut sql = as_one_statement(template).replace("day (3)", "day");
        // From the last, so that :10 is not taken for :1.
        for (position, value) in values.split('|').enumerate().collect::<Vec<_>>().into_iter().rev() {
            sql = sql.replace(&format!(":{}", position + 1), value);
        }
        sql.extend(limit.map(|rows| format!(" limit {rows}")));
        Query::new(&format!("{number:02}"), &sql)
    };
    ARGUMENTS.into_iter().zip(1..).map(fill).collect()
}

/// A view that the template makes and drops becomes a WITH query.
fn as_one_statement(template: &str) -> String {
    let statements: Vec<&str> = template.split(';').collect();
    match statements[0].trim().strip_prefix("create view").and_then(|view| view.split_once(" as")) {
        Some((name, definition)) => format!("with {name} as ({definition}) {}", statements[1]).replace(":s", ""),
        None => statements[0].into(),
    }
}
