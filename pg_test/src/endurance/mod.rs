//! Checks that take long or measure time. `make endure` runs them in full, and the server tests run two in brief.

pub mod cancel;
pub mod ledger;
pub mod memory;
pub mod partitions;

/// What was measured, as a line for people, and whether it keeps the promise.
pub struct Finding {
    pub text: String,
    pub is_kept: bool,
}

/// Fails the test unless every finding keeps its promise.
#[track_caller]
pub fn assert_kept(findings: &[Finding]) {
    let broken: Vec<&str> = findings.iter().filter(|finding| !finding.is_kept).map(|finding| &*finding.text).collect();
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}
