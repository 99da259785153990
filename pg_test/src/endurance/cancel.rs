//! How long a cancel takes to be answered, wherever in a query it strikes.

use std::time::{Duration, Instant};

use postgres::NoTls;

use super::Finding;
use crate::{Answer, Database, MODES, Session};

const PROMISED: Duration = Duration::from_millis(100);

/// Each query is cancelled at so many moments, spread over the time that it takes.
const MOMENTS: u32 = 8;

const JOIN: &str = "select count(*) from reading a join reading b on a.tag = b.tag and a.id <= b.id";
const GROUPING: &str =
    "select count(*) from (select tag, sum(level), max(note) from reading group by 1 having sum(level) > 0) g";
const SORT: &str = "select max(r) from (select rank() over (order by note, tag) as r from reading) w";

pub fn load() -> Database<'static> {
    let mut database = Database::create();
    database.run(
        "set statement_timeout = 0;
         create unlogged table reading as select id, hashint8(id)::bigint << 20 as tag, id % 1000 * 0.25 as level,
           'note ' || hashint4(id) as note from generate_series(1, 3000000) id;
         create table pair as select generate_series(1, 2) as id",
    );
    database.run("vacuum analyze");
    database
}

/// Each phase, with the settings and the statement that spend their time in it.
fn phases() -> Vec<(&'static str, String, String)> {
    let settings = |mode: usize, memory| format!("{}; set work_mem = '{memory}'", MODES[mode].settings());
    let links = (1..100).flat_map(|b| (0..b).map(move |a| format!("t{a}.id + {b} = t{b}.id + {b}")));
    let tables: Vec<_> = (0..100).map(|table| format!("pair t{table}")).collect();
    let clique = format!("explain select from {} where {}", tables.join(", "), Vec::from_iter(links).join(" and "));
    vec![
        ("planning", settings(1, "4MB"), clique),
        ("scanning", settings(2, "4MB"), "select count(*) from reading where note like '%x%'".into()),
        ("building and probing", settings(2, "1GB"), JOIN.into()),
        ("grouping", settings(2, "1GB"), GROUPING.into()),
        ("sorting", settings(2, "1GB"), SORT.into()),
        ("spilling a join", settings(2, "4MB"), JOIN.into()),
        ("spilling groups", settings(2, "4MB"), GROUPING.into()),
        ("spilling a sort", settings(2, "4MB"), SORT.into()),
        ("joining in workers", settings(5, "1GB"), JOIN.into()),
        ("grouping in workers", settings(5, "64MB"), GROUPING.into()),
    ]
}

/// From the cancel to the end of the statement, be that an error or its answer.
fn latency(session: &mut Session, statement: &str, moment: Duration) -> Duration {
    let token = session.client.cancel_token();
    let canceller = std::thread::spawn(move || {
        std::thread::sleep(moment);
        let sent = Instant::now();
        token.cancel_query(NoTls).expect("send the cancel");
        sent
    });
    let (answer, ended) = (session.answer(statement), Instant::now());
    assert!(!matches!(&answer, Answer::Error(failure) if failure.sqlstate != "57014"), "{answer}");
    let sent = canceller.join().expect("the cancel was sent");
    // A cancel that came too late must not strike the next statement.
    std::thread::sleep(Duration::from_millis(10));
    ended.saturating_duration_since(sent)
}

pub fn measure(session: &mut Session) -> impl Iterator<Item = Finding> {
    phases().into_iter().map(|(phase, settings, statement)| {
        session.run(&format!("{settings}; set enable_mergejoin = off; set pg_cascades.on_fallback = error"));
        let started = Instant::now();
        session.run(&statement);
        let whole = started.elapsed();
        let moments = (1..=MOMENTS).map(|part| whole * part / (MOMENTS + 1));
        let worst = moments.map(|moment| latency(session, &statement, moment)).max().unwrap_or_default();
        Finding { text: format!("{phase} ({whole:.0?}): cancelled within {worst:.0?}"), is_kept: worst <= PROMISED }
    })
}
