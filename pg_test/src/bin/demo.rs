//! Shows one join on a partitioned table under PostgreSQL's planner and under pg_cascades.

use std::time::{Duration, Instant};

use pg_test::{Database, Session};

const QUERY: &str = "select c.campaign, count(*) as sales, sum(s.amount) as revenue
from sale s join calendar c using (day)
where c.campaign = 'Black Friday week'
group by c.campaign";

const RUNS: usize = 5;

fn median_time(session: &mut Session) -> Duration {
    let mut times = [(); RUNS].map(|()| {
        let started = Instant::now();
        session.run(QUERY);
        started.elapsed()
    });
    times.sort();
    times[RUNS / 2]
}

fn main() -> Result<(), String> {
    let mut database = Database::create();
    println!("Loading 3 million sales into 36 monthly partitions on a scratch server...");
    database.load("demo");
    println!("\n{QUERY};");

    let mut summary = format!("\n{:<20} {:>15} {:>10}   answer", "pg_cascades.enable", "partitions read", "time");
    for setting in ["off", "on"] {
        database.run(&format!("set pg_cascades.enable = {setting}"));
        println!("\nWith pg_cascades.enable = {setting}:\n\n{}", database.analyze(QUERY));
        let partitions = database.partitions_read("sale", QUERY)?;
        let time = median_time(&mut database);
        summary += &format!("\n{setting:<20} {partitions:>15} {time:>10.1?}   {}", database.value(QUERY));
    }
    println!("{summary}");
    Ok(())
}
