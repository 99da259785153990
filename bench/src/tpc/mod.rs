//! Loads the tables of TPC-H and TPC-DS from their generators, which also supply the column names.

mod ds;
mod h;

use std::io::{BufWriter, Write};

use anyhow::Result;
use pg_test::Session;

pub use self::ds::{Facts, tables as tpcds_tables};
pub use self::h::{queries as tpch_queries, tables as tpch_tables};
use crate::{execute, progress_bar};

/// How many rows decide the columns' types.
const SAMPLE_ROWS: usize = 2000;

pub struct Table {
    name: String,
    /// The column names, and then each row, as CSV.
    header: &'static str,
    rows: Box<dyn Iterator<Item = String>>,
    /// What follows the columns in CREATE TABLE, and the statements that make the partitions.
    partitioning: String,
    /// The statements that make its keys and indexes.
    indexing: String,
}

impl Table {
    /// Its first column is its key.
    fn new(name: &str, header: &'static str, rows: impl Iterator<Item = String> + 'static) -> Table {
        let table = Table {
            name: name.into(),
            header,
            rows: Box::new(rows),
            partitioning: String::new(),
            indexing: String::new(),
        };
        let key = table.first_column();
        table.keyed_by(key)
    }

    fn first_column(&self) -> &'static str {
        self.header.split(',').next().unwrap_or_default()
    }

    fn keyed_by(self, columns: &str) -> Table {
        Table { indexing: format!("alter table {} add primary key ({columns});", self.name), ..self }
    }

    fn indexed_by(self, columns: &str) -> Table {
        Table { indexing: format!("{} create index on {} ({columns});", self.indexing, self.name), ..self }
    }
}

pub fn load(session: &mut Session, tables: Vec<Table>) -> Result<()> {
    let bar = progress_bar("Loading", tables.len());
    for Table { name, header, mut rows, partitioning, indexing } in bar.wrap_iter(tables.into_iter()) {
        let sample: Vec<String> = rows.by_ref().take(SAMPLE_ROWS).collect();
        execute(session, &format!("create table {name} ({}) {partitioning}", column_definitions(header, &sample)))?;
        let mut copy = BufWriter::new(session.client.copy_in(&format!("copy {name} from stdin (format csv)"))?);
        for (count, row) in sample.into_iter().chain(rows).enumerate() {
            if count.is_multiple_of(50_000) {
                bar.set_message(format!("{name}: {count} rows"));
            }
            writeln!(copy, "{row}")?;
        }
        copy.into_inner().map_err(|error| error.into_error())?.finish()?;
        bar.set_message(format!("{name}: indexes and statistics"));
        execute(session, &indexing)?;
        execute(session, &format!("vacuum (freeze, analyze) {name}"))?;
    }
    bar.finish_and_clear();
    Ok(())
}

fn column_definitions(header: &str, rows: &[String]) -> String {
    let rows: Vec<Vec<&str>> = rows.iter().map(|row| cells(row)).collect();
    let define = |(position, name): (usize, &str)| {
        let values: Vec<&str> = rows.iter().map(|row| row[position]).filter(|value| !value.is_empty()).collect();
        format!("{name} {}", column_type(name, &values))
    };
    header.split(',').enumerate().map(define).collect::<Vec<_>>().join(", ")
}

fn cells(row: &str) -> Vec<&str> {
    let mut is_quoted = false;
    row.split(|letter| {
        is_quoted ^= letter == '"';
        letter == ',' && !is_quoted
    })
    .collect()
}

/// By its values, and by its name where those would mislead.
fn column_type(name: &str, values: &[&str]) -> &'static str {
    let is_named = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let all = |test: fn(&str) -> bool| !values.is_empty() && values.iter().all(|value| test(value));
    match name {
        _ if is_named(&["_zip", "_street_number"]) => "text",
        _ if is_named(&["orderkey"]) => "bigint",
        _ if is_named(&["_gmt_offset", "l_quantity"]) => "numeric(15, 2)",
        _ if is_named(&["_sk"]) || all(|value| value.parse::<i32>().is_ok()) => "integer",
        _ if is_named(&["date"]) => "date",
        _ if all(|value| value.parse::<f64>().is_ok()) => "numeric(15, 2)",
        _ => "text",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_follow_values_and_names() {
        let rows = [r#",7,"a, b",1.50,2001-02-03,01234"#.into(), ",,c,2,,99999".into()];
        assert_eq!(
            column_definitions("a_sk,n,note,price,end_date,a_zip", &rows),
            "a_sk integer, n integer, note text, price numeric(15, 2), end_date date, a_zip text"
        );
    }
}
