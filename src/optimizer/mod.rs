//! The optimizer: rules normalize a statement, then a memo search finds its cheapest plan.
//!
//! It knows the database only through [`Catalog`], so its tests need no server.
#![forbid(unsafe_code)]

mod catalog;
mod distortion;
mod estimate;
mod halves;
pub mod ir;
mod memo;
pub mod physical;
mod report;
mod rules;
mod search;
mod selection;
mod settings;
pub mod shards;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::time::Instant;

pub use catalog::{Builtin, Catalog, ColumnStatistics, Delegation, Quote, ScanRequest, Selects, Split, Survey};
pub use distortion::Distortion;
use ir::Statement;
use physical::Solution;
pub use report::Report;
pub use settings::{BatchMode, Settings};

/// What every part of the optimizer may consult.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub catalog: &'a dyn Catalog,
    pub settings: &'a Settings,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no join method implements a join of the query")]
    NoPlan,
    #[error("after pass \"{pass}\": {fault}")]
    Broken { pass: &'static str, fault: ir::verify::Fault },
}

/// What planning unwinds with when its work, or an expression, outgrows all reason.
pub struct TooLarge;

impl TooLarge {
    pub fn give_up(self) -> ! {
        std::panic::resume_unwind(Box::new(self))
    }
}

type Pass = fn(&mut Statement, Context);

const PASSES: [(&str, Pass); 7] = [
    ("unnest", rules::unnest),
    ("simplify", rules::simplify),
    ("prune", rules::prune),
    ("share CTEs", rules::share_ctes),
    ("aggregate branches", rules::aggregate_branches),
    ("drop repeats", rules::drop_repeats),
    ("fuse scans", rules::fuse_scans),
];

pub fn optimize(statement: &mut Statement, context: Context) -> Result<Solution, Failure> {
    let mut trace = Trace::new(context, statement);
    normalize(statement, context, &mut trace)?;
    let mut solution = search::solve(statement, context).ok_or(Failure::NoPlan)?;
    trace.after("search", &solution);
    selection::place(&mut solution, &statement.columns, context);
    trace.after("place selectors and filters", &solution);
    Ok(solution)
}

/// What the search chooses among.
pub fn weigh(statement: &mut Statement, context: Context) -> Result<Report, Failure> {
    let mut trace = Trace::new(context, statement);
    normalize(statement, context, &mut trace)?;
    search::weigh(statement, context).map(Report::new).ok_or(Failure::NoPlan)
}

fn normalize(statement: &mut Statement, context: Context, trace: &mut Trace) -> Result<(), Failure> {
    verify(statement, "bind")?;
    for (name, pass) in PASSES.into_iter().filter(|(name, _)| !context.settings.distortion.skips(name)) {
        pass(statement, context);
        trace.after(name, statement);
        verify(statement, name)?;
    }
    Ok(())
}

fn verify(statement: &Statement, pass: &'static str) -> Result<(), Failure> {
    if cfg!(any(debug_assertions, feature = "verify")) {
        ir::verify::verify(statement).map_err(|fault| Failure::Broken { pass, fault })?;
    }
    Ok(())
}

/// Reports each pass's time, and the plan before and after each pass that changed it.
struct Trace<'a> {
    context: Context<'a>,
    plan: String,
    started: Instant,
}

impl<'a> Trace<'a> {
    fn new(context: Context<'a>, plan: &dyn Display) -> Self {
        let plan = if context.settings.trace { plan.to_string() } else { String::new() };
        Trace { context, plan, started: Instant::now() }
    }

    fn after(&mut self, pass: &str, plan: &dyn Display) {
        if !self.context.settings.trace {
            return;
        }
        let milliseconds = self.started.elapsed().as_secs_f64() * 1e3;
        let before = std::mem::replace(&mut self.plan, plan.to_string());
        let change = match before == self.plan {
            true => ", no change".to_string(),
            false => format!("\nbefore:\n{before}after:\n{}", self.plan.trim_end()),
        };
        self.context.catalog.trace(&format!("{pass}: {milliseconds:.3} ms{change}"));
        self.started = Instant::now();
    }
}
