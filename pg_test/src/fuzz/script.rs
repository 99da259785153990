//! SQL text that knows how to become simpler. `⟦full¦simple⟧` reads as `full` until shrinking puts `simple` in its
//! place. Both sides may hold further choices.

use std::ops::Range;

const OPEN: char = '⟦';
const OR: char = '¦';
const CLOSE: char = '⟧';

pub fn either(full: impl AsRef<str>, simple: impl AsRef<str>) -> String {
    format!("{OPEN}{}{OR}{}{CLOSE}", full.as_ref(), simple.as_ref())
}

pub fn optional(text: impl AsRef<str>) -> String {
    either(text, "")
}

/// Joins a list of which shrinking may drop any item but the first.
pub fn list(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    let mut items = items.into_iter();
    let first = items.next().unwrap_or_default();
    items.fold(first, |text, item| text + &optional(format!("{separator}{item}")))
}

struct Choice {
    whole: Range<usize>,
    simple: Range<usize>,
}

/// The plain SQL, and the choices that it passes through, outermost first.
fn read(script: &str) -> (String, Vec<Choice>) {
    let mut sql = String::new();
    let mut choices = Vec::new();
    let mut open: Vec<(usize, Option<usize>)> = Vec::new();
    let mut hidden = 0;
    for (at, character) in script.char_indices() {
        let after = at + character.len_utf8();
        match character {
            OPEN => open.push((at, None)),
            OR => {
                open.last_mut().expect("an open choice").1 = Some(after);
                hidden += 1;
            }
            CLOSE => {
                let (start, simple) = open.pop().expect("an open choice");
                hidden -= 1;
                if hidden == 0 {
                    choices.push(Choice { whole: start..after, simple: simple.expect("a simple side")..at });
                }
            }
            _ if hidden == 0 => sql.push(character),
            _ => {}
        }
    }
    choices.sort_by_key(|choice| choice.whole.start);
    (sql, choices)
}

pub fn render(script: &str) -> String {
    read(script).0
}

/// Takes the simple side of every choice for which the SQL `still_fails`.
pub fn shrink(script: &str, mut still_fails: impl FnMut(&str) -> bool) -> String {
    let mut script = script.to_owned();
    loop {
        let before = script.len();
        let mut next = 0;
        while let Some(choice) = read(&script).1.get(next) {
            let mut candidate = script.clone();
            candidate.replace_range(choice.whole.clone(), &script[choice.simple.clone()]);
            if still_fails(&render(&candidate)) {
                script = candidate;
            } else {
                next += 1;
            }
        }
        if script.len() == before {
            return script;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_keeps_only_what_the_failure_needs() {
        let condition = list(["a".into(), either("guilty", "true"), "c".into()], " and ");
        let script = format!("select {} where {condition}", either("300", either("20", "3")));
        assert_eq!(render(&script), "select 300 where a and guilty and c");
        let shrunk = shrink(&script, |sql| sql.contains("guilty") && sql.contains('0'));
        assert_eq!(render(&shrunk), "select 20 where a and guilty");
    }
}
