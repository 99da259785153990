//! The ways in which an application can send a query.

use clap::ValueEnum;
use postgres::types::Type;

#[derive(Clone, Copy, ValueEnum)]
pub enum Via {
    /// As a simple query, planned each time
    Simple,
    /// By EXECUTE of a prepared statement
    Prepared,
    /// By DECLARE and FETCH ALL
    Cursor,
    /// By RETURN QUERY in a PL/pgSQL function
    Plpgsql,
    /// By CREATE TABLE AS, and then reading that table
    Ctas,
}

/// Both scripts run inside a transaction that is rolled back.
pub struct Call {
    /// Runs once.
    pub setup: String,
    /// Returns the query's rows, and can be repeated.
    pub script: String,
}

impl Via {
    pub fn call(self, sql: &str, columns: &[Type]) -> Call {
        let list = |item: fn(usize, &Type) -> String| {
            columns.iter().enumerate().map(|(position, ty)| item(position, ty)).collect::<Vec<_>>().join(", ")
        };
        let (setup, script) = match self {
            Via::Simple => (String::new(), sql.into()),
            Via::Prepared => (format!("deallocate all; prepare timed as {sql}"), "execute timed".into()),
            Via::Cursor => (String::new(), format!("declare timed cursor for {sql}; fetch all timed; close timed")),
            Via::Plpgsql => {
                let header = "create function pg_temp.timed() returns setof record language plpgsql";
                let definitions = list(|position, ty| format!("c{position} {:?}.{:?}", ty.schema(), ty.name()));
                (
                    format!("{header} as $timed$ begin return query {sql}; end $timed$"),
                    format!("select * from pg_temp.timed() as ({definitions})"),
                )
            }
            Via::Ctas => {
                let names = list(|position, _| format!("c{position}"));
                (String::new(), format!("create temp table timed ({names}) as {sql}; table timed; drop table timed"))
            }
        };
        Call { setup, script }
    }
}
