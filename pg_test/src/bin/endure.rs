//! Runs the checks that take long or measure time. Those that measure want an otherwise idle machine.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use pg_test::endurance::{Finding, cancel, ledger, memory, partitions};

type Check = fn(&mut dyn FnMut(Finding));

const CHECKS: [(&str, Check); 5] = [
    ("ledger", |report| {
        let started = Instant::now();
        report(ledger::run(16, Duration::from_millis(100), |_| started.elapsed() < Duration::from_secs(600)));
    }),
    ("queries", |report| report(memory::over_queries(100_000))),
    ("rescans", |report| memory::over_rescans(1_000_000).into_iter().for_each(report)),
    ("cancel", |report| {
        let mut database = cancel::load();
        println!("measuring");
        cancel::measure(&mut database).for_each(report);
    }),
    ("partitions", |report| {
        let database = partitions::load(10_000);
        println!("measuring");
        partitions::measure(&database).into_iter().for_each(report);
    }),
];

fn main() -> ExitCode {
    let (wanted, names) = (Vec::from_iter(std::env::args().skip(1)), CHECKS.map(|(name, _)| name));
    if !wanted.iter().all(|name| names.contains(&name.as_str())) {
        eprintln!("usage: endure [{}]...", names.join("|"));
        return ExitCode::from(2);
    }
    let mut broken = 0;
    for (name, check) in CHECKS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|w| w == name)) {
        println!("{name}");
        check(&mut |finding| {
            broken += usize::from(!finding.is_kept);
            println!("{:>8}  {}", if finding.is_kept { "ok" } else { "BROKEN" }, finding.text);
        });
    }
    println!("{broken} promises broken");
    ExitCode::from(u8::from(broken > 0))
}
