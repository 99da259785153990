//! The examples in the manual run, and give what it says.
//!
//! A page's `sql` blocks run in order. A `text` block right after one shows lines of its output, in their order.

use std::fs;
use std::path::{Path, PathBuf};

use pg_test::{Database, Server, Session};

use crate::shards::{SERVERS, address};

/// The version whose output the manual shows.
const SHOWN_MAJOR: u32 = 18;

struct Example {
    sql: String,
    output: Option<String>,
}

fn project() -> PathBuf {
    pg_test::package_root().join("..")
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(project().join("docs")).expect("the docs folder").flatten().map(|entry| entry.path());
    docs.filter(|path| path.is_file()).collect()
}

fn examples(page: &Path) -> Vec<Example> {
    let text = fs::read_to_string(page).expect("a page");
    let pieces: Vec<&str> = text.split("```").collect();
    let example = |at: usize| {
        let sql = pieces[at].strip_prefix("sql\n")?.to_string();
        let next = pieces.get(at + 2).filter(|_| pieces[at + 1].trim().is_empty());
        Some(Example { sql, output: next.and_then(|block| block.strip_prefix("text\n")).map(String::from) })
    };
    (1..pieces.len()).step_by(2).filter_map(example).collect()
}

/// Without spacing, NULLs, and the figures that vary: those with a fraction, estimates and sizes.
fn essence(line: &str) -> String {
    let line = line.replace(r"\N", "");
    let words: Vec<&str> = line.split([' ', '|', '=']).filter(|word| !word.is_empty()).collect();
    let varies = |at: usize| {
        let is_fraction = words[at].contains('.') && words[at].parse::<f64>().is_ok();
        is_fraction || words[..at].last() == Some(&"rows") || words.get(at + 1) == Some(&"kB")
    };
    (0..words.len()).filter(|at| !varies(*at)).map(|at| words[at]).collect::<Vec<_>>().join(" ")
}

fn run(session: &mut Session, example: &Example) {
    let rows = session.rows(&example.sql);
    let is_shown_version = session.major() == SHOWN_MAJOR;
    let Some(output) = example.output.as_ref().filter(|_| is_shown_version) else { return };
    let body = output.split_once("-\n").map_or(output.as_str(), |(_heading, body)| body);
    let mut actual = rows.iter().map(|row| essence(row));
    for line in body.lines().filter(|line| line.trim() != "...") {
        assert!(
            actual.any(|row| row == essence(line)),
            "{}gives no line\n{line}\nin\n{}",
            example.sql,
            rows.join("\n")
        );
    }
}

#[test]
fn the_readme_works_in_an_empty_database() {
    let (mut database, examples) =
        (Database::without_extension(Server::shared()), examples(&project().join("README.md")));
    assert!(examples.iter().any(|example| example.output.is_some()));
    examples.iter().for_each(|example| run(&mut database, example));
}

#[test]
fn the_pages_work_on_the_library() {
    for page in pages().into_iter().filter(|page| !page.ends_with("sharding.md") && !page.ends_with("testing.md")) {
        let examples = examples(&page);
        if !examples.is_empty() {
            let mut database = Database::create();
            database.load("library");
            examples.iter().for_each(|example| run(&mut database, example));
        }
    }
}

/// Its first example is for each shard.
#[test]
fn the_page_on_sharding_works_on_three_servers() {
    let mut examples = examples(&project().join("docs/sharding.md"));
    let (mut database, for_shards) = (Database::create(), examples.remove(0));
    let mut shards = [&SERVERS[0], &SERVERS[1]].map(Database::without_extension);
    for (shard, host) in shards.iter_mut().zip(["east", "west"]) {
        run(shard, &for_shards);
        let (written, actual) = (format!("host '{host}.example', dbname 'shop'"), address(shard));
        examples.iter_mut().for_each(|example| example.sql = example.sql.replace(&written, &actual));
    }
    assert!(examples.iter().all(|example| !example.sql.contains(".example")));
    examples.iter().for_each(|example| run(&mut database, example));
}

#[test]
fn links_lead_somewhere() {
    for page in pages().into_iter().chain([project().join("README.md")]) {
        let text = fs::read_to_string(&page).expect("a page");
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = |text: String| {
                let headings = text.lines().filter_map(|line| line.strip_prefix('#'));
                let slug = |heading: &str| {
                    heading
                        .trim_start_matches(['#', ' '])
                        .to_lowercase()
                        .replace(' ', "-")
                        .replace(['\'', '`', ','], "")
                };
                headings.map(slug).any(|slug| slug == anchor)
            };
            let exists =
                if anchor.is_empty() { target.exists() } else { fs::read_to_string(&target).is_ok_and(has_anchor) };
            assert!(exists, "{}: {link}", page.display());
        }
    }
}

#[test]
fn every_setting_is_described() {
    let page = fs::read_to_string(project().join("docs/settings.md")).expect("a page");
    let settings = Database::create()
        .rows(r"select format('| `%s` | `%s` |', name, boot_val) from pg_settings where name like 'pg\_cascades.%'");
    assert!(!settings.is_empty() && settings.iter().all(|row| page.contains(row)), "{settings:?}");
}
