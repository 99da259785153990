//! Questions about the text of an EXPLAIN.

use std::collections::HashSet;
use std::fmt;

pub struct Plan(pub(crate) Vec<String>);

impl Plan {
    pub fn contains(&self, text: &str) -> bool {
        self.0.iter().any(|line| line.contains(text))
    }

    pub fn is_ours(&self) -> bool {
        self.contains("Optimizer: pg_cascades")
    }

    /// Whether an EXPLAIN ANALYZE shows a node of this kind that ran so many times.
    pub(crate) fn runs(&self, node: &str, loops: usize) -> bool {
        self.0.iter().any(|line| line.contains(node) && line.ends_with(&format!("loops={loops})")))
    }

    /// How many leaves of `table` an EXPLAIN ANALYZE shows as read, by a `DynamicTableScan` or by nodes of their own.
    pub(crate) fn partitions_read(&self, table: &str, leaves: &[String]) -> usize {
        let mut scanned_relation = None;
        let mut scanned_dynamically = 0;
        let mut scanned_directly = HashSet::new();
        for line in self.0.iter().map(|line| line.trim()) {
            if line.contains("(actual ") || line.contains("(never executed)") {
                let relation = line.split_once(" on ").and_then(|(_, rest)| rest.split(' ').next());
                scanned_relation = relation.filter(|_| line.contains("(actual "));
                scanned_directly.extend(scanned_relation.filter(|&name| leaves.iter().any(|leaf| leaf == name)));
            } else if let Some(counts) = line.strip_prefix("Partitions: ")
                && let Some((scanned, _)) = counts.split_once(" scanned")
                && scanned_relation == Some(table)
            {
                scanned_dynamically += scanned.parse::<usize>().expect("a number of partitions");
            }
        }
        scanned_dynamically + scanned_directly.len()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.join("\n"))
    }
}
