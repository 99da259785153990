//! Runs the files under `cases/`. Every query in one must give PostgreSQL's answer in every [`Mode`], be planned by
//! pg_cascades and return rows, unless a `--!` line before it says otherwise. Other statements are set-up.

use std::fs;
use std::path::Path;

use crate::{Answer, Database, MODES, Mode, Session};

/// What a `--!` line demands of the query that follows.
#[derive(Debug, PartialEq)]
enum Expectation {
    /// `empty`: it returns no row.
    Empty,
    /// `error SQLSTATE`: it fails so.
    Error(String),
    /// `fallback TEXT`: PostgreSQL plans it, for a reason that holds the text.
    Fallback(String),
    /// `plan TEXT`, `no-plan TEXT`: the serial plan with `batch` off holds the text, or does not.
    Plan { text: String, present: bool },
    /// `batch TEXT`: the serial EXPLAIN ANALYZE with `batch` forced holds the text.
    BatchPlan(String),
    /// `reads TABLE N`: every serial plan reads at most so many partitions.
    Reads { table: String, at_most: usize },
}

impl Expectation {
    fn parse(line: &str) -> Expectation {
        let (keyword, text) = line.split_once(' ').unwrap_or((line, ""));
        match (keyword, text.split_once(' ')) {
            ("empty", _) => Expectation::Empty,
            ("error", _) => Expectation::Error(text.into()),
            ("fallback", _) => Expectation::Fallback(text.into()),
            ("plan" | "no-plan", _) => Expectation::Plan { text: text.into(), present: keyword == "plan" },
            ("batch", _) => Expectation::BatchPlan(text.into()),
            ("reads", Some((table, count))) => {
                Expectation::Reads { table: table.into(), at_most: count.parse().expect("a number of partitions") }
            }
            _ => panic!("unknown expectation: {line}"),
        }
    }

    fn check_plan(&self, session: &mut Session, query: &str, mode: Mode) -> Result<(), String> {
        let met = match self {
            _ if mode.parallel => true,
            Expectation::Plan { text, present } if mode.batch == "off" => {
                session.try_plan(query)?.contains(text) == *present
            }
            Expectation::BatchPlan(text) if mode.batch == "force" => session.try_analyze(query)?.contains(text),
            Expectation::Reads { table, at_most } => session.partitions_read(table, query)? <= *at_most,
            _ => true,
        };
        if met { Ok(()) } else { Err(format!("expected {self:?}")) }
    }
}

#[derive(Default)]
struct Statement {
    place: String,
    sql: String,
    expectations: Vec<Expectation>,
    /// From `--! since N`: older major versions skip the statement.
    since: u32,
}

impl Statement {
    fn is_query(&self) -> bool {
        ["select", "with", "values", "table", "("].iter().any(|start| self.sql.starts_with(start))
    }

    fn check(&self, session: &mut Session) -> Result<(), String> {
        let expected = session.reference_answer(&self.sql)?;
        let as_declared = match &expected {
            Answer::Error(failure) => self.expectations.contains(&Expectation::Error(failure.sqlstate.clone())),
            Answer::Rows(rows) => {
                rows.is_empty() == self.expectations.contains(&Expectation::Empty)
                    && !self.expectations.iter().any(|expectation| matches!(expectation, Expectation::Error(_)))
            }
        };
        if !as_declared {
            return Err(format!("the case is wrong: PostgreSQL gives {expected}"));
        }
        MODES.into_iter().try_for_each(|mode| {
            session.try_rows(&mode.settings())?;
            self.check_in_mode(session, &expected, mode).map_err(|problem| {
                let plan = session.try_analyze(&self.sql).or_else(|_| session.try_plan(&self.sql));
                format!("{mode:?}: {problem}\n{}", plan.map(|plan| plan.to_string()).unwrap_or_default())
            })
        })
    }

    fn check_in_mode(&self, session: &mut Session, expected: &Answer, mode: Mode) -> Result<(), String> {
        session.check_answer(&self.sql, expected)?;
        if matches!(expected, Answer::Rows(_)) {
            session.try_rows(&format!("explain (verbose) {}", self.sql))?;
        }
        let declared_reason = self.expectations.iter().find_map(|expectation| match expectation {
            Expectation::Fallback(text) => Some(text),
            _ => None,
        });
        match (session.fallback_reason(&self.sql), declared_reason) {
            (Ok(None), None) => {}
            (Ok(Some(reason)), Some(text)) if reason.contains(text) => {}
            // A query that fails may do so before it has a plan.
            (Err(_), _) if matches!(expected, Answer::Error(_)) => {}
            (reason, _) => return Err(format!("unexpected fallback state: {:?}", reason?)),
        }
        self.expectations.iter().try_for_each(|expectation| expectation.check_plan(session, &self.sql, mode))
    }
}

/// A statement ends with a line that ends in a semicolon outside `$$`. `\i NAME` reads `schemas/NAME.sql`.
fn parse(path: &Path) -> Vec<Statement> {
    let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let mut statements = Vec::new();
    let mut next = Statement::default();
    for (index, line) in text.lines().enumerate() {
        if let Some(major) = line.strip_prefix("--! since ") {
            next.since = major.parse().expect("a major version");
        } else if let Some(expectation) = line.strip_prefix("--! ") {
            next.expectations.push(Expectation::parse(expectation));
        } else if let Some(schema) = line.strip_prefix("\\i ") {
            statements.extend(parse(&crate::schema_path(schema)));
        } else if !line.is_empty() && !line.starts_with("--") {
            if next.sql.is_empty() {
                next.place = format!("{}:{}", path.display(), index + 1);
            }
            next.sql += line;
            next.sql += "\n";
            if line.ends_with(';') && next.sql.matches("$$").count().is_multiple_of(2) {
                statements.push(std::mem::take(&mut next));
            }
        }
    }
    assert!(next.sql.is_empty(), "{}: the statement has no end", next.place);
    statements
}

/// The statements of a script, written as in a case file.
pub fn statements(path: &Path) -> Vec<String> {
    parse(path).into_iter().map(|statement| statement.sql).collect()
}

/// Runs one file in a database of its own, and describes each query that fails.
pub fn run(path: &Path) -> Result<(), String> {
    let mut database = Database::create();
    let mut problems = Vec::new();
    let major = database.major();
    for statement in parse(path).into_iter().filter(|statement| statement.since <= major) {
        let outcome = if statement.is_query() {
            statement.check(&mut database)
        } else {
            database.try_rows("set pg_cascades.enable = off").and_then(|_| database.try_rows(&statement.sql)).map(drop)
        };
        if let Err(problem) = outcome {
            problems.push(format!("{}\n{}{problem}\n", statement.place, statement.sql));
            if !statement.is_query() || database.client.is_closed() {
                break;
            }
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(problems.join("\n")) }
}

impl Session {
    /// Runs `schemas/NAME.sql`.
    pub fn load(&mut self, schema: &str) {
        for statement in statements(&crate::schema_path(schema)) {
            self.run(&statement);
        }
    }
}
