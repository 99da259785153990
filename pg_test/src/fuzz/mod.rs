//! The differential tester: random queries on random schemas, under both planners. A seed fixes one schema and its
//! [`QUERIES_PER_SEED`] queries.

mod expression;
mod kind;
mod query;
mod random;
mod schema;
mod script;
mod trial;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use crate::Database;
use random::Random;
use schema::Schema;
use trial::Outcome;

pub const QUERIES_PER_SEED: usize = 200;

/// A failure that is slow to repeat, such as a crash, is reported as far as it has shrunk in this time.
const SHRINKING_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Report {
    /// The queries that PostgreSQL answered. The counts below are among these.
    pub compared: usize,
    pub planned_here: usize,
    pub with_rows: usize,
    /// A script for each failure.
    pub failures: Vec<String>,
    /// Why queries fell back or were not compared.
    reasons: BTreeMap<String, usize>,
}

impl Report {
    /// Runs the queries of one seed, up to the first that fails.
    pub fn run_seed(&mut self, seed: u64) {
        let random = Random::new(seed);
        let schema = Schema::generate(&random);
        let mut database = Database::create();
        load(&mut database, &script::render(&schema.script)).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        for number in 0..QUERIES_PER_SEED {
            let trial = trial::generate(&random, &schema);
            match trial::run(&mut database, &script::render(&trial)) {
                Outcome::Unusable(error) => self.note(format!("not compared: SQLSTATE {}", error.sqlstate)),
                Outcome::Agreed { fallback, has_rows } => {
                    self.compared += 1;
                    self.with_rows += usize::from(has_rows);
                    match fallback {
                        Some(reason) => self.note(reason),
                        None => self.planned_here += 1,
                    }
                }
                Outcome::Differed(difference) => {
                    self.compared += 1;
                    let script = shrink(&mut database, &schema.script, &trial, difference);
                    return self.failures.push(format!("-- seed {seed}, query {number}\n{script}"));
                }
            }
        }
    }

    fn note(&mut self, reason: String) {
        *self.reasons.entry(reason).or_default() += 1;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (reason, count) in &self.reasons {
            writeln!(out, "{count:>8}  {reason}")?;
        }
        let share = |count| 100.0 * count as f64 / self.compared.max(1) as f64;
        write!(
            out,
            "{} queries compared, {:.1}% planned here, {:.1}% returning rows, {} failures",
            self.compared,
            share(self.planned_here),
            share(self.with_rows),
            self.failures.len()
        )
    }
}

fn load(database: &mut Database, schema: &str) -> Result<(), String> {
    database.try_rows("reset all; set pg_cascades.enable = off; drop schema public cascade; create schema public")?;
    schema.lines().try_for_each(|statement| database.try_rows(statement).map(drop))
}

/// Simplifies the trial and then the schema, for as long as the planners still differ.
fn shrink(database: &mut Database, schema: &str, trial: &str, mut difference: String) -> String {
    let mut still_fails = |started: Instant, new_schema: Option<&str>, trial: &str| {
        if started.elapsed() > SHRINKING_TIME {
            return false;
        }
        if database.client.is_closed() {
            database.reconnect();
        }
        if new_schema.is_some_and(|schema| load(database, schema).is_err()) {
            return false;
        }
        let Outcome::Differed(smaller) = trial::run(database, trial) else { return false };
        difference = smaller;
        true
    };
    let started = Instant::now();
    let trial = script::render(&script::shrink(trial, |trial| still_fails(started, None, trial)));
    let started = Instant::now();
    let schema = script::render(&script::shrink(schema, |schema| still_fails(started, Some(schema), &trial)));
    format!("-- {}\n{schema}{trial}", difference.replace('\n', " "))
}
