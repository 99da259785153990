//! The results of a run, as a table for people and as tab-separated values.

use std::fmt;

use anyhow::{Context, Result};

const HEADER: &str = "query\toff_ms\ton_ms\tplanner\tanswer";

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Same,
    SameButForOrder,
    OffTimedOut,
    OnTimedOut,
    Different,
    Failed(String),
}

impl Verdict {
    const WORDS: [(Verdict, &str); 5] = [
        (Verdict::Same, "same"),
        (Verdict::SameButForOrder, "same but for ties"),
        (Verdict::OffTimedOut, "unchecked: off timed out"),
        (Verdict::OnTimedOut, "TIMED OUT"),
        (Verdict::Different, "DIFFERENT"),
    ];

    fn parse(text: &str) -> Verdict {
        let known = Self::WORDS.into_iter().find(|(_, words)| *words == text);
        known.map_or_else(|| Verdict::Failed(text.into()), |(verdict, _)| verdict)
    }

    pub fn words(&self) -> &str {
        match self {
            Verdict::Failed(message) => message,
            _ => Self::WORDS.into_iter().find(|(verdict, _)| verdict == self).expect("each has its words").1,
        }
    }

    pub fn is_fault(&self) -> bool {
        matches!(self, Verdict::OnTimedOut | Verdict::Different | Verdict::Failed(_))
    }
}

#[derive(Debug, PartialEq)]
pub struct Row {
    pub name: String,
    /// In milliseconds; zero for a query that failed.
    pub off: f64,
    pub on: f64,
    /// Whether pg_cascades plans it, when sent as a simple query.
    pub is_ours: bool,
    pub verdict: Verdict,
}

impl Row {
    pub fn failed(name: String, message: &str) -> Row {
        let message = message.lines().next().unwrap_or_default().replace('\t', " ");
        Row { name, off: 0.0, on: 0.0, is_ours: false, verdict: Verdict::Failed(message) }
    }

    pub fn speedup(&self) -> Option<f64> {
        (self.off > 0.0 && self.on > 0.0).then(|| self.off / self.on)
    }

    pub fn speedup_text(&self) -> String {
        let bound = if self.verdict == Verdict::OffTimedOut { ">" } else { "" };
        self.speedup().map_or("-".into(), |speedup| format!("{bound}{}x", rounded(speedup)))
    }

    fn planner(&self) -> &'static str {
        if self.is_ours { "pg_cascades" } else { "PostgreSQL" }
    }

    fn parse(line: &str) -> Option<Row> {
        let [name, off, on, planner, verdict] = line.split('\t').collect::<Vec<_>>().try_into().ok()?;
        let (off, on) = (off.parse().ok()?, on.parse().ok()?);
        Some(Row { name: name.into(), off, on, is_ours: planner == "pg_cascades", verdict: Verdict::parse(verdict) })
    }
}

/// To about three digits.
pub fn rounded(number: f64) -> String {
    format!("{number:.*}", usize::from(number < 100.0) + usize::from(number < 10.0))
}

#[derive(Debug, PartialEq)]
pub struct Report {
    pub title: String,
    pub rows: Vec<Row>,
}

impl Report {
    pub fn has_faults(&self) -> bool {
        self.rows.iter().any(|row| row.verdict.is_fault())
    }

    pub fn summary(&self) -> String {
        let speedups: Vec<f64> = self.rows.iter().filter_map(Row::speedup).collect();
        let mean = (speedups.iter().map(|speedup| speedup.ln()).sum::<f64>() / speedups.len() as f64).exp();
        let speed =
            speedups.iter().copied().reduce(f64::min).map_or(String::new(), |least| {
                format!("geometric mean {}x, least {}x; ", rounded(mean), rounded(least))
            });
        let count = |test: fn(&Row) -> bool| self.rows.iter().filter(|row| test(row)).count();
        format!(
            "{speed}{} of {} planned by pg_cascades; {} unchecked; {} different or failed",
            count(|row| row.is_ours),
            self.rows.len(),
            count(|row| row.verdict == Verdict::OffTimedOut),
            count(|row| row.verdict.is_fault()),
        )
    }

    pub fn to_tsv(&self) -> String {
        let line = |row: &Row| {
            format!("{}\t{:.3}\t{:.3}\t{}\t{}\n", row.name, row.off, row.on, row.planner(), row.verdict.words())
        };
        format!("# {}\n{HEADER}\n{}", self.title, self.rows.iter().map(line).collect::<String>())
    }

    pub fn from_tsv(text: &str) -> Result<Report> {
        let mut lines = text.lines();
        let title = lines.next().and_then(|line| line.strip_prefix("# ")).context("the first line is no `# title`")?;
        let row = |line: &str| Row::parse(line).with_context(|| format!("this is no row of results: {line}"));
        Ok(Report { title: title.into(), rows: lines.filter(|line| *line != HEADER).map(row).collect::<Result<_>>()? })
    }
}

/// As Markdown.
impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let width = self.rows.iter().map(|row| row.name.len()).fold("Query".len(), usize::max);
        writeln!(out, "{}\n", self.title)?;
        let mut line = |[name, off, on, speedup, planner, answer]: [&str; 6]| {
            writeln!(out, "| {name:width$} | {off:>8} | {on:>8} | {speedup:>8} | {planner:11} | {answer} |")
        };
        line(["Query", "Off, ms", "On, ms", "Speed-up", "Planner", "Answer"])?;
        line([&"-".repeat(width), "-------:", "-------:", "-------:", "-----------", "------"])?;
        for row in &self.rows {
            let [off, on] = [row.off, row.on].map(rounded);
            line([&row.name, &off, &on, &row.speedup_text(), row.planner(), row.verdict.words()])?;
        }
        writeln!(out, "\n{}", self.summary())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report() -> Report {
        let row = |name: &str, off, verdict| Row { name: name.into(), off, on: 10.0, is_ours: true, verdict };
        let failed = Row::failed("c".into(), "ERROR: no such table\nDETAIL: none");
        Report {
            title: "t".into(),
            rows: vec![row("a", 20.0, Verdict::Same), row("b", 80.0, Verdict::OffTimedOut), failed],
        }
    }

    #[test]
    fn a_failed_query_is_counted_but_has_no_speed() {
        let summary =
            "geometric mean 4.00x, least 2.00x; 2 of 3 planned by pg_cascades; 1 unchecked; 1 different or failed";
        assert_eq!(report().summary(), summary);
    }

    #[test]
    fn the_table_can_be_read_back() {
        assert_eq!(Report::from_tsv(&report().to_tsv()).unwrap(), report());
    }
}
