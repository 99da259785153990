//! The SQL functions in the schema `cascades`. `sql/` declares them, and `docs/tools.md` describes them.

mod compare;
mod digest;
mod memo;
mod statistics;

use std::ffi::CStr;

use pgrx::pg_sys::{CmdType, Query};
use pgrx::{PgSqlErrorCode, ereport};

use crate::postgres::function::sql_functions;
use crate::postgres::node::Ptr;
use crate::postgres::statement;

sql_functions! {
    cascades_compare = compare::compare;
    cascades_memo = memo::memo;
    cascades_read_statistics = statistics::read;
    cascades_reset_statistics = statistics::reset;
}

/// The one query in `text`, which changes no table.
fn only_query(text: &CStr) -> Ptr<Query> {
    match statement::analyze(text)[..] {
        [query] if query.commandType == CmdType::CMD_SELECT && !query.hasModifyingCTE => query,
        _ => refuse("the text must be a single query that changes no data".into()),
    }
}

fn refuse(message: String) -> ! {
    ereport!(ERROR, PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE, message);
}
