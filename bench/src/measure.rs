//! Times one query under both planners.

use std::fmt;
use std::time::Instant;

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use pg_test::{Answer, Failure, Session};
use postgres::Config;
use postgres::error::SqlState;
use postgres::types::Type;

use crate::compare::{agree, with_total_order};
use crate::queries::Query;
use crate::report::{Row, Verdict};
use crate::via::{Call, Via};
use crate::{execute, positive};

/// A run of more seconds than this is not repeated: warming up makes little difference to it.
const LONG_RUN: f64 = 10.0;

#[derive(Args)]
pub struct Method {
    /// Timed runs of each query on each side, after one to warm up. The median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// When to cancel a run, which then counts as that long
    #[arg(long, value_name = "SECONDS", default_value_t = 60.0, value_parser = positive)]
    timeout: f64,
    /// How each query is sent
    #[arg(long, value_enum, default_value_t = Via::Simple)]
    via: Via,
    /// A setting for both sides, as in --set "work_mem = '4MB'". May be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
}

impl Method {
    pub fn connect(&self, config: &Config, enable: &str) -> Result<Session> {
        let mut session = Session::open(config.clone()).map_err(|failure| anyhow!(failure.message))?;
        let milliseconds = (self.timeout * 1000.0).ceil();
        let own = [format!("pg_cascades.enable = {enable}"), format!("statement_timeout = {milliseconds}")];
        for setting in self.set.iter().chain(&own) {
            execute(&mut session, &format!("set {setting}"))?;
        }
        Ok(session)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let via = self.via.to_possible_value().expect("no way is hidden");
        write!(out, "via {}, median of {}", via.get_name(), self.runs)?;
        self.set.iter().try_for_each(|setting| write!(out, ", {setting}"))
    }
}

/// A fresh session with pg_cascades off, and one with it on.
pub struct Contenders<'a> {
    sessions: [Session; 2],
    method: &'a Method,
}

/// What one side gave, and the seconds that each of its runs took.
struct Outcome {
    rows: Result<Vec<String>, Failure>,
    times: Vec<f64>,
}

impl Outcome {
    fn run(session: &mut Session, script: &str) -> Outcome {
        let started = Instant::now();
        let answer = session.answer(script);
        let times = vec![started.elapsed().as_secs_f64()];
        match answer {
            Answer::Rows(rows) => Outcome { rows: Ok(rows), times },
            Answer::Error(failure) => Outcome { rows: Err(failure), times },
        }
    }

    fn repeat(&mut self, session: &mut Session, script: &str) {
        if self.rows.is_ok() && self.times[0] < LONG_RUN {
            let again = Outcome::run(session, script);
            self.times.extend(again.times);
            if again.rows.is_err() {
                self.rows = again.rows;
            }
        }
    }

    /// Leaves out the first run, unless it is the only one.
    fn milliseconds(&self) -> f64 {
        let mut times = self.times[usize::from(self.times.len() > 1)..].to_vec();
        times.sort_by(f64::total_cmp);
        (times[(times.len() - 1) / 2] + times[times.len() / 2]) * 500.0
    }
}

impl<'a> Contenders<'a> {
    pub fn connect(config: &Config, method: &'a Method) -> Result<Self> {
        Ok(Contenders { sessions: [method.connect(config, "off")?, method.connect(config, "on")?], method })
    }

    pub fn measure(mut self, query: &Query) -> Row {
        let name = query.name.clone();
        // This also turns away a text with several statements, one of which might commit.
        let columns: Vec<Type> = match self.sessions[0].client.prepare(&query.sql) {
            Ok(statement) => statement.columns().iter().map(|column| column.type_().clone()).collect(),
            Err(error) => return Row::failed(name, &Failure::from(error).message),
        };
        let is_ours = self.sessions[1].try_plan(&query.sql).is_ok_and(|plan| plan.is_ours());
        let [off, on] = self.race(&self.method.via.call(&query.sql, &columns), self.method.runs);
        let is_cancelled = |failure: &Failure| failure.sqlstate == SqlState::QUERY_CANCELED.code();
        let verdict = match (&off.rows, &on.rows) {
            (Err(failure), _) if !is_cancelled(failure) => return Row::failed(name, &failure.message),
            (_, Err(failure)) if !is_cancelled(failure) => {
                return Row::failed(name, &format!("only when on: {}", failure.message));
            }
            (_, Err(_)) => Verdict::OnTimedOut,
            (Err(_), _) => Verdict::OffTimedOut,
            (Ok(expected), Ok(rows)) if agree(expected, rows, &columns) => Verdict::Same,
            (Ok(expected), Ok(rows)) if expected.len() == rows.len() => self.judge_without_ties(query, &columns),
            _ => Verdict::Different,
        };
        Row { name, off: off.milliseconds(), on: on.milliseconds(), is_ours, verdict }
    }

    /// The two sides take turns, so that a change in the machine's load hits both.
    fn race(&mut self, call: &Call, runs: u32) -> [Outcome; 2] {
        let mut outcomes = self.sessions.each_mut().map(|session| {
            let prepared = Outcome::run(session, &format!("begin; {}", call.setup));
            if prepared.rows.is_ok() { Outcome::run(session, &call.script) } else { prepared }
        });
        for _ in 0..runs {
            for (outcome, session) in outcomes.iter_mut().zip(&mut self.sessions) {
                outcome.repeat(session, &call.script);
            }
        }
        self.sessions.iter_mut().for_each(|session| _ = session.answer("rollback"));
        outcomes
    }

    /// The rows differ, as they may if the query leaves their order open.
    fn judge_without_ties(&mut self, query: &Query, columns: &[Type]) -> Verdict {
        let call = self.method.via.call(&with_total_order(&query.sql, columns.len()), columns);
        match self.race(&call, 0).map(|outcome| outcome.rows) {
            [Ok(expected), Ok(rows)] if agree(&expected, &rows, columns) => Verdict::SameButForOrder,
            _ => Verdict::Different,
        }
    }
}
