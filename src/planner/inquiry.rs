//! What the SQL tools ask about a query, without its plan being used or counted.

use super::fallback::Fallback;
use super::{contained, gate, handover, plan_here, settings};
use crate::bind::{Database, bind};
use crate::optimizer::{self, Context, Report, Settings};
use crate::postgres::hooks::Request;
use crate::postgres::planning::Planning;
use crate::postgres::statement::is_wholly_readable;

/// For a query that PostgreSQL's planner has been given.
pub fn why_passed_on(request: Request) -> String {
    let planned = gate::route(request, true).and_then(|_| contained(|| plan_here(request, None)));
    planned.map_or_else(|reason| reason.to_string(), |_| "fast path".into())
}

/// The memo of a query, whether or not it would take the fast path.
pub fn weigh(request: Request) -> Result<Report, Fallback> {
    gate::route(request, true)?;
    contained(|| {
        let settings = Settings { trace: false, ..settings::current(request) };
        // Expressions are labelled for a trace only.
        let database = Database::new(Planning::new(None), Settings { trace: true, ..settings.clone() });
        let mut statement = bind(request.query, None, &database)?;
        handover::check(&database, None)?;
        let mut report = optimizer::weigh(&mut statement, Context { catalog: &database, settings: &settings })?;
        report.name_columns(&statement, |table, attno| database.table(table).column_name(attno));
        report.shows_estimates = database.tables.borrow().iter().all(|table| is_wholly_readable(table.entry.relid));
        Ok(report)
    })
}
