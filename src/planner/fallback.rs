//! Why a statement goes to PostgreSQL's planner after all, and who is told.

use std::ffi::CStr;

use pgrx::{PgLogLevel, PgSqlErrorCode, ereport};

use super::settings::{ON_FALLBACK, OnFallback};
use crate::bind::Unsupported;
use crate::optimizer::Failure;

#[derive(Debug, thiserror::Error)]
pub enum Fallback {
    #[error("the statement is an UPDATE, DELETE or MERGE")]
    ChangesRows,
    #[error("the INSERT has a subquery outside its SELECT")]
    InsertWithSubquery,
    #[error("the extension {} plans tables of this database itself", .0.to_string_lossy())]
    OtherPlanner(&'static CStr),
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error(transparent)]
    Optimizer(#[from] Failure),
    #[error("internal error: {0}")]
    Bug(String),
}

impl Fallback {
    pub fn report(&self) {
        let level = match ON_FALLBACK.get() {
            OnFallback::Error => PgLogLevel::ERROR,
            _ if matches!(self, Fallback::Bug(_) | Fallback::Optimizer(Failure::Broken { .. })) => PgLogLevel::WARNING,
            OnFallback::Notice => PgLogLevel::NOTICE,
            OnFallback::Log => PgLogLevel::LOG,
            OnFallback::Silent => return,
        };
        ereport!(
            level,
            PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
            format!("pg_cascades falls back to PostgreSQL's planner: {self}")
        );
    }
}
