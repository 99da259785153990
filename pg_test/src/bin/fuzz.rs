//! Runs the differential tester, and prints a shrunk script for each failure.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use pg_test::fuzz::Tester;

const USAGE: &str =
    "usage: fuzz [--seed FIRST] [--queries COUNT] [--seconds LIMIT] [--failures LIMIT] [--patience MILLISECONDS]";

const QUERIES_PER_SEED: usize = 1000;

fn main() -> ExitCode {
    let (mut first_seed, mut queries, mut seconds, mut failures) = (fastrand::u64(..1 << 30), 10_000, u64::MAX, 5);
    let mut tester = Tester::default();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    for option in arguments.chunks(2) {
        match (option[0].as_str(), option.get(1).and_then(|number| number.parse::<u64>().ok())) {
            ("--seed", Some(number)) => first_seed = number,
            ("--queries", Some(number)) => queries = number as usize,
            ("--seconds", Some(number)) => seconds = number,
            ("--failures", Some(number)) => failures = number as usize,
            ("--patience", Some(number)) => tester.patience = Duration::from_millis(number),
            _ => {
                eprintln!("{USAGE}");
                return ExitCode::from(2);
            }
        }
    }

    let (started, mut seed) = (Instant::now(), first_seed);
    while tester.compared < queries && tester.failures.len() < failures && started.elapsed().as_secs() < seconds {
        let known = tester.failures.len();
        tester.run_seed(seed, QUERIES_PER_SEED.min(queries));
        tester.failures[known..].iter().for_each(|script| println!("\n{script}"));
        seed += 1;
        if (seed - first_seed).is_multiple_of(10) {
            eprintln!("seeds {first_seed}..{seed}: {tester}");
        }
    }
    tester.remarks.iter().for_each(|(remark, count)| println!("{count:>8}  {remark}"));
    println!("seeds {first_seed}..{seed}: {tester}");
    ExitCode::from(u8::from(!tester.failures.is_empty()))
}
