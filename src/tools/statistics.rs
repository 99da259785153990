//! The view `cascades.statistics`, and its reset.

use pgrx::pg_sys::Datum;
use pgrx::{IntoDatum, PgSqlErrorCode, ereport};

use crate::planner::Outcome;
use crate::postgres::counters::{self, Counter, Counters};
use crate::postgres::function::{Call, text_value};

pub fn read(call: Call) {
    let counters = own_counters();
    let number = |counter: &Counter| (counter.get() as i64).into_datum();
    let row = |(outcome, tally): (Outcome, &counters::Tally)| {
        let (name, reason) = match &outcome {
            Outcome::Planned => ("planned", None),
            Outcome::FastPath => ("fast path", None),
            Outcome::Fallback(_) if tally.statements.get() == 0 => return None,
            Outcome::Fallback(reason) => ("fallback", Some(reason.kind())),
        };
        let is_planned = matches!(outcome, Outcome::Planned);
        let milliseconds = tally.time().as_micros() as f64 / 1e3;
        Some([
            text_value(name),
            reason.as_deref().and_then(text_value),
            number(&tally.statements),
            milliseconds.into_datum().filter(|_| !matches!(outcome, Outcome::FastPath)),
            number(&counters.partitions_read).filter(|_| is_planned),
            number(&counters.partitions_skipped).filter(|_| is_planned),
            Some(Datum::from(counters.since())),
        ])
    };
    call.return_rows(Outcome::all().zip(&counters.outcomes).filter_map(row));
}

pub fn reset(_: Call) {
    own_counters().reset();
}

fn own_counters() -> &'static Counters {
    counters::current().unwrap_or_else(|| {
        let message = format!("pg_cascades keeps statistics for {} databases only", counters::DATABASES);
        ereport!(ERROR, PgSqlErrorCode::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, message);
    })
}
