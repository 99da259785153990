//! Runs the differential tester, and prints a shrunk script for each failure.

use std::process::ExitCode;

use pg_test::fuzz::{QUERIES_PER_SEED, Report};

const USAGE: &str = "usage: fuzz [--seed FIRST] [--queries COUNT] [--failures LIMIT]";

fn main() -> ExitCode {
    let (mut first_seed, mut queries, mut failure_limit) = (fastrand::u64(..1_000_000_000), 10_000, 5);
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    for option in arguments.chunks(2) {
        match (option[0].as_str(), option.get(1).and_then(|number| number.parse::<u64>().ok())) {
            ("--seed", Some(number)) => first_seed = number,
            ("--queries", Some(number)) => queries = number,
            ("--failures", Some(number)) => failure_limit = number as usize,
            _ => {
                eprintln!("{USAGE}");
                return ExitCode::from(2);
            }
        }
    }

    let seeds = first_seed..first_seed + queries.div_ceil(QUERIES_PER_SEED as u64);
    println!("seeds {seeds:?}");
    let mut report = Report::default();
    for seed in seeds {
        let known = report.failures.len();
        report.run_seed(seed);
        report.failures[known..].iter().for_each(|script| println!("\n{script}"));
        if report.failures.len() >= failure_limit {
            break;
        }
    }
    println!("{report}");
    ExitCode::from(u8::from(!report.failures.is_empty()))
}
