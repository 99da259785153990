//! What a statement gave, in the form in which two planners must agree.

use std::fmt;

use postgres::SimpleQueryMessage;

/// An error from the server. A lost connection has an empty SQLSTATE.
#[derive(Clone, Debug)]
pub struct Failure {
    pub sqlstate: String,
    pub message: String,
}

impl From<postgres::Error> for Failure {
    fn from(error: postgres::Error) -> Self {
        match error.as_db_error() {
            Some(error) => Failure { sqlstate: error.code().code().into(), message: error.to_string() },
            None => Failure { sqlstate: String::new(), message: format!("the connection was lost: {error}") },
        }
    }
}

#[derive(Clone, Debug)]
pub enum Answer {
    /// Each row is its columns' text between bars, with `\N` for NULL.
    Rows(Vec<String>),
    Error(Failure),
}

impl Answer {
    pub(crate) fn new(response: Result<Vec<SimpleQueryMessage>, postgres::Error>) -> Answer {
        let text = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or("\\N")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        match response {
            Ok(messages) => Answer::Rows(messages.iter().filter_map(text).collect()),
            Err(error) => Answer::Error(error.into()),
        }
    }

    /// Forgets the order of the rows, unless the outermost level of `query` asks for one.
    pub fn normalized(mut self, query: &str) -> Answer {
        if let Answer::Rows(rows) = &mut self
            && !has_outer_order_by(query)
        {
            rows.sort_unstable();
        }
        self
    }

    pub fn has_rows(&self) -> bool {
        matches!(self, Answer::Rows(rows) if !rows.is_empty())
    }

    /// Says how this answer departs from PostgreSQL's, if it does. Errors are compared by SQLSTATE.
    pub fn difference_from(&self, expected: &Answer) -> Option<String> {
        match (self, expected) {
            (Answer::Error(ours), Answer::Error(theirs)) if ours.sqlstate == theirs.sqlstate => None,
            (Answer::Rows(ours), Answer::Rows(theirs)) => {
                let row = (0..ours.len().max(theirs.len())).find(|&row| ours.get(row) != theirs.get(row))?;
                let show = |rows: &[String]| format!("{:?}", &rows[row..rows.len().min(row + 3)]);
                Some(format!(
                    "from row {row}, PostgreSQL gives {} of {expected}, pg_cascades gives {} of {self}",
                    show(theirs),
                    show(ours)
                ))
            }
            _ => Some(format!("PostgreSQL gives {expected}, pg_cascades gives {self}")),
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Answer::Rows(rows) => write!(out, "{} rows", rows.len()),
            Answer::Error(failure) => write!(out, "{} {}", failure.sqlstate, failure.message),
        }
    }
}

fn has_outer_order_by(query: &str) -> bool {
    let mut depth = 0;
    let outer_text: String = query
        .chars()
        .filter(|&character| {
            depth += i32::from(character == '(') - i32::from(character == ')');
            depth == 0
        })
        .collect();
    outer_text.to_lowercase().contains("order by")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn differ(query: &str, ours: &[&str], theirs: &[&str]) -> bool {
        let answer = |rows: &[&str]| Answer::Rows(rows.iter().map(|&row| row.into()).collect()).normalized(query);
        answer(ours).difference_from(&answer(theirs)).is_some()
    }

    #[test]
    fn order_counts_only_where_the_outermost_level_asks_for_it() {
        assert!(differ("select a from t order by a", &["1", "2"], &["2", "1"]));
        assert!(!differ("select rank() over (order by a) from t", &["1", "2"], &["2", "1"]));
    }

    #[test]
    fn duplicates_and_digits_count() {
        assert!(differ("table t", &["1", "1"], &["1"]));
        assert!(differ("table t", &["1.0"], &["1.00"]));
    }
}
