//! `cascades.memo`: the alternatives that the optimizer weighs for a query.

use pgrx::{PgSqlErrorCode, ereport};

use super::{only_query, refuse};
use crate::optimizer::Report;
use crate::planner;
use crate::postgres::function::{Call, text_value};
use crate::postgres::hooks::Request;
use crate::postgres::statement;

pub fn memo(call: Call) {
    let text = call.text(0);
    let render = match call.text(1).to_string_lossy().to_lowercase().as_str() {
        "text" => Report::as_text,
        "graphviz" => Report::as_graphviz,
        _ => refuse("the format must be text or graphviz".into()),
    };
    let report = statement::without_effects(|| {
        let request = Request::of(only_query(&text), &text);
        statement::require_privileges(request.pass_on(request.query.deep_copy()), &text);
        planner::weigh(request)
    });
    match report {
        Ok(report) => call.return_rows(render(&report).iter().map(|line| [text_value(line)])),
        Err(reason) => {
            let message = format!("there is no memo, because pg_cascades leaves the query to PostgreSQL: {reason}");
            ereport!(ERROR, PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, message);
        }
    }
}
