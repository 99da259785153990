//! The memo as a person reads it: each group with the alternatives that were weighed for it.

use std::fmt::Write;

use hashbrown::HashMap;

use super::ir::{Attno, ColId, Op, Statement, Table};

pub struct Report {
    groups: Vec<GroupReport>,
    /// Other columns go by their numbers.
    names: HashMap<ColId, String>,
    /// Rows and costs come from statistics, which not every user may read.
    pub shows_estimates: bool,
}

pub struct GroupReport {
    pub id: usize,
    /// The tables that it reads, and for a scan its conditions.
    pub subject: String,
    pub rows: f64,
    /// The cheapest first.
    pub alternatives: Vec<Alternative>,
}

pub struct Alternative {
    /// Its operator, with its inputs in parentheses.
    pub method: String,
    pub inputs: Vec<usize>,
    /// With that of its inputs.
    pub cost: f64,
    /// An `enable_*` setting forbids it, or something below it.
    pub is_disabled: bool,
    /// It is a part of the plan.
    pub is_chosen: bool,
}

const NO_ESTIMATES: &str = "Rows and costs are left out, because you may not read all of each table.";

impl Report {
    pub(super) fn new(groups: Vec<GroupReport>) -> Report {
        Report { groups, names: HashMap::new(), shows_estimates: false }
    }

    /// Names the columns of tables.
    pub fn name_columns(&mut self, statement: &Statement, name: impl Fn(&Table, Attno) -> String) {
        for tree in statement.trees() {
            tree.rel.walk(&mut |rel| {
                let Op::Scan(table, own) = &rel.op else { return };
                let qualified =
                    |column: ColId| format!("{}.{}", table.name, name(table, statement.columns[column].attno));
                self.names.extend(own.iter().map(|column| (*column, qualified(*column))));
            });
        }
    }

    pub fn as_text(&self) -> Vec<String> {
        let mut lines = Vec::from_iter((!self.shows_estimates).then(|| NO_ESTIMATES.to_string()));
        for group in &self.groups {
            lines.push(self.heading(group));
            lines.extend(self.listed(group).map(|alternative| {
                format!("  {} {}", if alternative.is_chosen { '*' } else { ' ' }, self.entry(alternative))
            }));
        }
        lines
    }

    /// A table for each group, with an arrow from each alternative to each of its inputs. The plan is in colour.
    pub fn as_graphviz(&self) -> Vec<String> {
        let mut lines = vec![
            "digraph memo {".to_string(),
            r#"  rankdir=LR; node [shape=plain, fontname="Helvetica", fontsize=10]; edge [color=gray70];"#.to_string(),
        ];
        lines.extend((!self.shows_estimates).then(|| format!(r#"  label="{NO_ESTIMATES}";"#)));
        for group in &self.groups {
            let (id, heading) = (group.id, escaped(&self.heading(group)));
            let mut arrows = vec![];
            lines.push(format!(r#"  G{id} [label=<<table border="0" cellborder="1" cellspacing="0">"#));
            lines.push(format!(r#"    <tr><td port="top" bgcolor="gray90"><b>{heading}</b></td></tr>"#));
            for (port, alternative) in self.listed(group).enumerate() {
                let (fill, pen) = match alternative.is_chosen {
                    true => (r#" bgcolor="palegreen""#, " [color=darkgreen, penwidth=2]"),
                    false => ("", ""),
                };
                let entry = escaped(&self.entry(alternative));
                lines.push(format!(r#"    <tr><td port="a{port}" align="left"{fill}>{entry}</td></tr>"#));
                let others = alternative.inputs.iter().filter(|input| **input != id);
                arrows.extend(others.map(|input| format!("  G{id}:a{port}:e -> G{input}:top:w{pen};")));
            }
            lines.push("  </table>>];".to_string());
            lines.append(&mut arrows);
        }
        lines.push("}".to_string());
        lines
    }

    /// Without estimates, the order must not give them away.
    fn listed<'r>(&self, group: &'r GroupReport) -> impl Iterator<Item = &'r Alternative> {
        let mut alternatives: Vec<&Alternative> = group.alternatives.iter().collect();
        if !self.shows_estimates {
            alternatives.sort_by_key(|alternative| (&alternative.method, !alternative.is_chosen));
            alternatives.dedup_by_key(|alternative| &alternative.method);
        }
        alternatives.into_iter()
    }

    fn heading(&self, group: &GroupReport) -> String {
        let rows = if self.shows_estimates { format!("  rows={:.0}", group.rows) } else { String::new() };
        format!("G{}: {}{rows}", group.id, self.named(&group.subject))
    }

    fn entry(&self, alternative: &Alternative) -> String {
        let cost = if self.shows_estimates { format!("  cost={:.1}", alternative.cost) } else { String::new() };
        format!("{}{cost}{}", self.named(&alternative.method), if alternative.is_disabled { "  disabled" } else { "" })
    }

    /// Puts names in place of column numbers, outside quotes.
    fn named(&self, text: &str) -> String {
        let mut pieces = text.split('#');
        let first = pieces.next().unwrap_or_default();
        let (mut named, mut quotes) = (first.to_string(), first.matches('\'').count());
        for piece in pieces {
            let rest = piece.trim_start_matches(|character: char| character.is_ascii_digit());
            let column = piece[..piece.len() - rest.len()].parse().ok().filter(|_| quotes.is_multiple_of(2));
            _ = match column.and_then(|column| self.names.get(&ColId(column))) {
                Some(name) => write!(named, "{name}{rest}"),
                None => write!(named, "#{piece}"),
            };
            quotes += piece.matches('\'').count();
        }
        named
    }
}

/// For an HTML-like label, which can hold no control character.
fn escaped(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('\\', "\\\\").replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(shows_estimates: bool) -> Report {
        let alternative = |method: &str, cost, is_chosen| Alternative {
            method: method.into(),
            inputs: vec![1],
            cost,
            is_disabled: false,
            is_chosen,
        };
        let alternatives = vec![alternative("Sort (G1)", 2.0, true), alternative("Filter (G1)", 30.0, false)];
        Report {
            groups: vec![GroupReport { id: 2, subject: "t [#1 < '#1', #12]".into(), rows: 77.0, alternatives }],
            names: [(ColId(1), "t.a".to_string())].into_iter().collect(),
            shows_estimates,
        }
    }

    #[test]
    fn text_names_columns_and_marks_the_plan() {
        let expected = ["G2: t [t.a < '#1', #12]  rows=77", "  * Sort (G1)  cost=2.0", "    Filter (G1)  cost=30.0"];
        assert_eq!(report(true).as_text(), expected);
    }

    #[test]
    fn hidden_estimates_show_neither_as_numbers_nor_as_an_order() {
        assert_eq!(report(false).as_text()[1..], ["G2: t [t.a < '#1', #12]", "    Filter (G1)", "  * Sort (G1)"]);
        assert!(report(false).as_graphviz().iter().all(|line| !line.contains("rows=") && !line.contains("cost=")));
    }

    #[test]
    fn graphviz_escapes_labels_and_draws_the_inputs() {
        let picture = report(true).as_graphviz().join("\n");
        assert!(picture.contains("t.a &lt; '#1'") && picture.contains("G2:a1:e -> G1:top:w;"), "{picture}");
    }
}
