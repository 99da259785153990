//! The differential tester: random queries on random schemas, under both planners. A seed fixes one schema and a
//! sequence of queries.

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

/// A failure that is slow to repeat, such as a crash, is reported as far as it has shrunk in this many times the
/// tester's patience.
const SHRINKING_TIME: u32 = 100;

/// One seed in so many has most of its partitions behind `postgres_fdw`. Its queries are slow, so it runs fewer.
const SHARDED_EVERY: u64 = 13;
const MOST_SHARDED_QUERIES: usize = 120;

pub struct Tester {
    /// A query that takes PostgreSQL longer is not compared.
    pub patience: Duration,
    /// The queries that PostgreSQL answered. The next two counts are among these.
    pub compared: usize,
    pub planned_here: usize,
    pub with_rows: usize,
    /// A script for each failure.
    pub failures: Vec<String>,
    /// Why queries fell back or were not compared as they were made, and how many.
    pub remarks: BTreeMap<String, usize>,
}

impl Default for Tester {
    fn default() -> Tester {
        let (compared, planned_here, with_rows, failures, remarks) = Default::default();
        Tester { patience: Duration::from_millis(100), compared, planned_here, with_rows, failures, remarks }
    }
}

impl Tester {
    /// Runs the first queries of one seed, and stops at one that fails.
    pub fn run_seed(&mut self, seed: u64, queries: usize) {
        let random = Random::new(seed);
        let (mut schema, mut database) = (Schema::generate(&random), Database::create());
        let is_sharded = seed.is_multiple_of(SHARDED_EVERY);
        if is_sharded {
            database.load("loopback");
            schema.script +=
                &script::optional(format!("-- Needs schemas/loopback.sql.\ncall loopback.shard({});\n", seed % 1000));
        }
        load(&mut database, &script::render(&schema.script)).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        for number in 0..if is_sharded { queries.min(MOST_SHARDED_QUERIES) } else { queries } {
            let trial = trial::generate(&random, &schema);
            // PostgreSQL may have a shard sort by a set-returning function, and then returns too many rows.
            if is_sharded && trial.contains("generate_series(1, ") {
                continue;
            }
            match trial::run(&mut database, &script::render(&trial), self.patience) {
                Outcome::Unusable(error) => self.note(format!("not compared: SQLSTATE {}", error.sqlstate)),
                Outcome::Agreed { fallback, has_rows, remark } => {
                    self.compared += 1;
                    self.with_rows += usize::from(has_rows);
                    self.planned_here += usize::from(fallback.is_none());
                    fallback.into_iter().chain(remark.map(String::from)).for_each(|remark| self.note(remark));
                }
                Outcome::Differed(difference) => {
                    self.compared += 1;
                    let script = self.shrink(&mut database, &schema.script, &trial, difference);
                    return self.failures.push(format!("-- seed {seed}, query {number}\n{script}"));
                }
            }
        }
    }

    fn note(&mut self, remark: String) {
        *self.remarks.entry(remark).or_default() += 1;
    }

    /// Simplifies the trial and then the schema, for as long as the planners still differ.
    fn shrink(&self, database: &mut Database, schema: &str, trial: &str, mut difference: String) -> String {
        let mut still_fails = |started: Instant, new_schema: Option<&str>, trial: &str| {
            if started.elapsed() > SHRINKING_TIME * self.patience {
                return false;
            }
            if database.client.is_closed() {
                database.reconnect();
            }
            if new_schema.is_some_and(|schema| load(database, schema).is_err()) {
                return false;
            }
            let Outcome::Differed(smaller) = trial::run(database, trial, self.patience) else { return false };
            difference = smaller;
            true
        };
        let started = Instant::now();
        let trial = script::render(&script::shrink(trial, |trial| still_fails(started, None, trial)));
        let started = Instant::now();
        let schema = script::render(&script::shrink(schema, |schema| still_fails(started, Some(schema), &trial)));
        format!("-- {}\n{schema}{trial}", difference.replace('\n', " "))
    }
}

impl fmt::Display for Tester {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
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
    database.try_rows("set statement_timeout = 0; set pg_cascades.enable = off")?;
    database.try_rows("drop schema public cascade; create schema public")?;
    schema.lines().try_for_each(|statement| database.try_rows(statement).map(drop))?;
    database.try_rows("reset pg_cascades.enable").map(drop)
}
