//! What planning takes on a table with very many partitions, beside what it takes PostgreSQL.

use super::Finding;
use crate::{Database, Session};

/// The share of PostgreSQL's planning time that is promised, for a query that no constant prunes.
const PROMISED_SHARE: f64 = 0.2;
const RUNS: usize = 3;

const QUERIES: [(&str, &str); 2] = [
    (
        "a join on the key",
        "select label, sum(level) from sample join shift using (hour) where label = 'night 7' group by 1",
    ),
    ("a scan of all", "select sensor, max(level) from sample group by 1"),
];

pub fn load(partitions: usize) -> Database<'static> {
    let mut database = Database::create();
    database.run(&format!(
        "set statement_timeout = 0;
         create table sample (hour int not null, sensor int, level int) partition by range (hour);
         create table shift as select hour, 'night ' || hour / 8 as label from generate_series(0, {partitions} - 1) hour"
    ));
    let create =
        |hour| format!("create table sample_{hour} partition of sample for values from ({hour}) to ({hour} + 1);");
    for hours in Vec::from_iter(0..partitions).chunks(500) {
        database.run(&hours.iter().map(create).collect::<String>());
    }
    database.run("insert into sample select hour, sensor, hour % 97 from shift, generate_series(1, 20) sensor");
    database.run("analyze sample, shift");
    database
}

/// Of one backend, after it has planned a query.
#[derive(Clone, Copy)]
struct Use {
    milliseconds: f64,
    peak_kilobytes: f64,
    locks: f64,
}

fn plan(session: &mut Session, query: &str, is_ours: bool) -> Use {
    let number = |text: &str| text.trim_matches(|c: char| !c.is_ascii_digit()).parse().expect("a number");
    session.run(&format!("begin; set pg_cascades.enable = {is_ours}"));
    let lines = session.rows(&format!("explain (summary, costs off) {query}"));
    assert_eq!(lines.iter().any(|line| line.contains("Optimizer: pg_cascades")), is_ours);
    let time = lines.iter().find(|line| line.starts_with("Planning Time")).expect("a summary");
    let locks = session.value("select count(*) from pg_locks where pid = pg_backend_pid() and relation >= 16384");
    let peak = session.value(r"select substring(pg_read_file('/proc/self/status') from 'VmHWM:\s*(\d+)')");
    session.run("commit");
    Use { milliseconds: number(time), peak_kilobytes: number(&peak), locks: number(&locks) }
}

/// The quickest of a few runs, on a new connection and on one that has planned the query before.
fn best(database: &Database, query: &str, is_ours: bool) -> [Use; 2] {
    let run = |_| {
        let mut session = database.connect();
        [(); 2].map(|()| plan(&mut session, query, is_ours))
    };
    let quicker = |a: Use, b: Use| if a.milliseconds < b.milliseconds { a } else { b };
    (0..RUNS).map(run).reduce(|a, b| [quicker(a[0], b[0]), quicker(a[1], b[1])]).expect("a run")
}

pub fn measure(database: &Database) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, query) in QUERIES {
        let (ours, theirs) = (best(database, query, true), best(database, query, false));
        for ((connection, ours), theirs) in ["new", "warm"].into_iter().zip(ours).zip(theirs) {
            let show = |used: Use| {
                format!("{:.1} ms, {:.0} MB, {} locks", used.milliseconds, used.peak_kilobytes / 1024.0, used.locks)
            };
            findings.push(Finding {
                text: format!("{name}, {connection} connection: {}; PostgreSQL: {}", show(ours), show(theirs)),
                is_kept: ours.milliseconds <= theirs.milliseconds * PROMISED_SHARE
                    && ours.peak_kilobytes <= theirs.peak_kilobytes
                    && ours.locks <= theirs.locks,
            });
        }
    }
    findings
}
