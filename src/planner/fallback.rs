//! Why a statement goes to PostgreSQL's planner after all, and who is told.

use std::mem::discriminant;

use pgrx::{PgLogLevel, PgSqlErrorCode, ereport};
use strum::{EnumIter, IntoEnumIterator};

use super::settings::{ON_FALLBACK, OnFallback};
use crate::bind::Unsupported;
use crate::optimizer::Failure;

#[derive(Debug, EnumIter, thiserror::Error)]
pub enum Fallback {
    #[error("the statement is an UPDATE, DELETE or MERGE")]
    ChangesRows,
    #[error("the INSERT has a subquery outside its SELECT")]
    InsertWithSubquery,
    #[error("Citus plans one of the tables")]
    CitusTable,
    #[error("TimescaleDB plans one of the tables")]
    TimescaleTable,
    #[error("enable_partitionwise_join may send a join to the shards")]
    JoinOfShards,
    #[error("the query is too large")]
    TooLarge,
    #[error("a partition was dropped during planning")]
    PartitionDropped,
    #[error(transparent)]
    #[strum(disabled)]
    Unsupported(#[from] Unsupported),
    #[error(transparent)]
    #[strum(disabled)]
    Optimizer(#[from] Failure),
    #[error("internal error: {0}")]
    Bug(String),
}

impl Fallback {
    /// One of each kind, the most frequent first.
    pub fn kinds() -> impl Iterator<Item = Fallback> {
        Fallback::iter().chain(Unsupported::iter().map(Fallback::from)).chain([Failure::NoPlan.into()])
    }

    /// Among the `kinds`.
    #[inline(always)]
    pub fn position(&self) -> usize {
        if matches!(self, Fallback::ChangesRows) { 0 } else { self.search_position() }
    }

    fn search_position(&self) -> usize {
        let is_alike = |other: Fallback| match (self, &other) {
            (Fallback::Unsupported(own), Fallback::Unsupported(other)) => discriminant(own) == discriminant(other),
            _ if self.is_fault() => other.is_fault(),
            _ => discriminant(self) == discriminant(&other),
        };
        Fallback::kinds().position(is_alike).expect("every reason has a kind")
    }

    /// The reason, without anything that is particular to one statement.
    pub fn kind(&self) -> String {
        if self.is_fault() { "internal error".into() } else { self.to_string() }
    }

    fn is_fault(&self) -> bool {
        matches!(self, Fallback::Bug(_) | Fallback::Optimizer(Failure::Broken { .. }))
    }

    pub fn report(&self) {
        let level = match ON_FALLBACK.get() {
            OnFallback::Error => PgLogLevel::ERROR,
            _ if self.is_fault() => PgLogLevel::WARNING,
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
