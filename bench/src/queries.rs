//! Reads named queries from files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

#[derive(Debug, PartialEq)]
pub struct Query {
    pub name: String,
    /// One statement, without its semicolon, and ending with a line break.
    pub sql: String,
}

impl Query {
    pub fn new(name: &str, sql: &str) -> Query {
        let mut lines: Vec<&str> = sql.trim().lines().collect();
        while lines.pop_if(|line| is_blank(line)).is_some() {}
        Query { name: name.into(), sql: format!("{}\n", lines.join("\n").trim_end().trim_end_matches(';')) }
    }
}

/// Whether it holds nothing but a comment.
fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || line.trim().starts_with("--")
}

/// A folder has a file for each query. A file has a line `-- NAME` before each, or is one query.
pub fn read(path: &Path) -> Result<Vec<Query>> {
    let text = |file: &Path| fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()));
    let whole = |file: &Path| Ok(Query::new(&file.file_stem().unwrap_or_default().to_string_lossy(), &text(file)?));
    if !path.is_dir() {
        let named = split(&text(path)?);
        return Ok(if named.is_empty() { vec![whole(path)?] } else { named });
    }
    let mut files: Vec<_> = fs::read_dir(path)?.flatten().map(|file| file.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "sql"));
    ensure!(!files.is_empty(), "{} holds no .sql file", path.display());
    files.sort();
    files.iter().map(|file| whole(file)).collect()
}

fn split(text: &str) -> Vec<Query> {
    let mut parts: Vec<(&str, String)> = vec![];
    for line in text.lines() {
        match (line.strip_prefix("-- ").filter(|name| !name.is_empty() && !name.contains(' ')), parts.last_mut()) {
            (Some(name), _) => parts.push((name, String::new())),
            (None, Some((_, sql))) => sql.extend([line, "\n"]),
            (None, None) if is_blank(line) => {}
            // The query has no name, so its comments are only comments.
            (None, None) => return vec![],
        }
    }
    parts.iter().map(|(name, sql)| Query::new(name, sql)).collect()
}

/// All of them if `names` is empty. Leading zeros do not count.
pub fn select(mut queries: Vec<Query>, names: &[String]) -> Result<Vec<Query>> {
    let is_named = |query: &Query, name: &str| query.name.trim_start_matches('0') == name.trim_start_matches('0');
    if let Some(unknown) = names.iter().find(|name| !queries.iter().any(|query| is_named(query, name))) {
        bail!("no query is named {unknown}");
    }
    queries.retain(|query| names.is_empty() || names.iter().any(|name| is_named(query, name)));
    Ok(queries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_of_one_word_starts_a_query() {
        let queries = split("-- Two queries.\n-- one\nselect 1;\n\n-- about the next\n-- two\nselect\n2;\n");
        let texts: Vec<_> = queries.iter().map(|query| (&*query.name, &*query.sql)).collect();
        assert_eq!(texts, [("one", "select 1\n"), ("two", "select\n2\n")]);
    }

    #[test]
    fn a_query_without_a_name_is_not_cut_at_its_comments() {
        assert_eq!(split("select 1\n-- filters\nwhere true;\n"), []);
    }

    #[test]
    fn an_unknown_name_is_an_error() {
        let queries = || vec![Query::new("07", "select 7"), Query::new("08", "select 8")];
        assert_eq!(select(queries(), &["7".into()]).unwrap(), [Query::new("07", "select 7")]);
        assert!(select(queries(), &["9".into()]).is_err());
    }
}
