//! Clients add up a ledger while others move its money, its rows and its partitions. The total never changes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::Finding;
use crate::{Answer, Database, Failure, MODES, Session};

const TOTAL: &str = "960000.00";

/// Each gives one text value.
const TOTALS: [&str; 6] = [
    "select sum(amount)::text from entry join period using (day)",
    "select sum(part)::text from (select sum(amount) as part from entry e join account a on a.id = e.account
     join period using (day) group by name, season) parts",
    "select sum((select sum(amount) from entry join period using (day) where season = s))::text
     from generate_series(0, 3) s",
    "select sum(amount)::text from (select amount from entry where day in (select day from period where season < 2)
     union all select amount from entry e where not exists (select from period where day = e.day and season < 2)) halves",
    "select total::text from (select sum(amount) over (order by day) as total, day from entry) running
     order by day desc limit 1",
    "with daily as (select day, sum(amount) as part from entry group by day)
     select ((select sum(part) from daily where day < 150) + (select sum(part) from daily where day >= 150))::text",
];

/// TRUNCATE and a swap of leaves hide rows from older snapshots under any planner, so a transaction that keeps one
/// snapshot locks the table first.
const BEGINNINGS: [&str; 3] = [
    "begin isolation level read committed",
    "begin isolation level repeatable read; lock table entry in access share mode",
    "begin isolation level serializable; lock table entry in access share mode",
];

/// `{}` stands for a number from 1 to 4,800.
const WRITES: [&str; 4] = [
    "begin isolation level repeatable read; lock table entry in row exclusive mode;
     update entry set amount = amount + case when id = {} then 7.25 else -7.25 end where id in ({}, {} + 4800); commit",
    "update entry set day = (day + 130) % 400, account = (account + 1) % 50 where id = {}",
    "with gone as (delete from entry where id = {} returning *) insert into entry table gone",
    "begin; update entry set amount = 0 where id between {} and {} + 20; rollback",
];

const CHANGES: [&str; 17] = [
    "create table spare (amount numeric(12, 2) not null, account int not null, day int not null, id int not null);
     insert into spare select 5 * sign, i % 50, 400 + i, -1 from generate_series(0, 99) i, unnest(array[1, -1]) sign",
    "alter table entry attach partition spare for values from (400) to (500)",
    "vacuum entry",
    "create index concurrently by_day on entry_0 (day)",
    "begin; lock table entry_1; create temp table kept on commit drop as table entry_1;
     truncate entry_1; insert into entry_1 table kept; commit",
    "alter table entry detach partition spare concurrently",
    "vacuum full entry_2",
    "alter table entry attach partition spare for values from (400) to (500)",
    "begin; lock table entry_3; create table fresh (like entry); insert into fresh table entry_3_odd;
     drop table entry_3_odd; alter table fresh rename to entry_3_odd;
     alter table entry_3 attach partition entry_3_odd for values in (1); commit",
    "drop index concurrently by_day",
    "alter table entry detach partition spare",
    "create index by_account on entry (account)",
    "analyze entry",
    "alter table entry attach partition spare for values from (400) to (500)",
    "reindex table entry_0",
    "drop index by_account",
    "drop table spare",
];

#[derive(Default)]
struct Tally {
    answers: AtomicUsize,
    writes: AtomicUsize,
    /// Deadlocks and serialization failures, after which a client tries again.
    conflicts: AtomicUsize,
    is_over: AtomicBool,
}

impl Tally {
    /// Repeats `step` until the run is over or a step fails, which ends the run.
    fn repeat(
        &self,
        session: &mut Session,
        count: &AtomicUsize,
        mut step: impl FnMut(&mut Session) -> Result<(), Failure>,
    ) -> Result<(), String> {
        while !self.is_over.load(Relaxed) {
            match step(session) {
                Ok(()) => count.fetch_add(1, Relaxed),
                Err(failure) if failure.sqlstate.starts_with("40") => {
                    session.answer("rollback");
                    self.conflicts.fetch_add(1, Relaxed)
                }
                Err(failure) => {
                    self.is_over.store(true, Relaxed);
                    return Err(format!("{} {}", failure.sqlstate, failure.message));
                }
            };
        }
        Ok(())
    }
}

/// Runs whole rounds of the changes, with `rest` after each change, for as long as `goes_on` says of their number.
pub fn run(readers: usize, rest: Duration, goes_on: impl Fn(usize) -> bool) -> Finding {
    let mut database = Database::create();
    database.load("ledger");
    let (tally, mut rounds) = (&Tally::default(), 0);
    let connect = |database: &Database| {
        let mut session = database.connect();
        session.run("set statement_timeout = 0; set deadlock_timeout = '50ms'");
        session
    };
    let problems: Vec<String> = std::thread::scope(|scope| {
        let mut clients = Vec::new();
        for number in 0..readers {
            let session = connect(&database);
            clients.push(scope.spawn(move || read(session, number, tally)));
        }
        for _ in 0..2 {
            let session = connect(&database);
            clients.push(scope.spawn(move || write(session, tally)));
        }
        let (mut session, mut outcome) = (connect(&database), Ok(()));
        // The others are to lose any deadlock, since a concurrent change cannot simply be tried again.
        session.run("set deadlock_timeout = '1h'");
        while outcome.is_ok() && goes_on(rounds) && !tally.is_over.load(Relaxed) {
            outcome = CHANGES.iter().try_for_each(|change| session.try_rows(change).map(|_| std::thread::sleep(rest)));
            rounds += 1;
        }
        drop(session);
        tally.is_over.store(true, Relaxed);
        clients.into_iter().map(|client| client.join().unwrap()).chain([outcome]).filter_map(Result::err).collect()
    });
    let [answers, writes, conflicts] =
        [&tally.answers, &tally.writes, &tally.conflicts].map(|count| count.load(Relaxed));
    let text = format!(
        "{readers} clients, {answers} right totals, {writes} writes, {} changes, {conflicts} conflicts, {} problems",
        rounds * CHANGES.len(),
        problems.len()
    );
    Finding {
        is_kept: problems.is_empty() && answers > 0 && writes > 0,
        text: [vec![text], problems].concat().join("\n"),
    }
}

fn read(mut session: Session, number: usize, tally: &Tally) -> Result<(), String> {
    session.run(&format!("{}; set pg_cascades.on_fallback = error", MODES[number * 5 % MODES.len()].settings()));
    let prepared = TOTALS.map(|query| session.client.prepare(query).expect("a valid query"));
    let mut random = fastrand::Rng::with_seed(number as u64);
    tally.repeat(&mut session, &tally.answers, |session| {
        let (beginning, query) = (BEGINNINGS[random.usize(..BEGINNINGS.len())], random.usize(..TOTALS.len()));
        session.client.batch_execute(beginning)?;
        let (way, total) = match random.usize(..5) {
            0 => ("cursor", through_a_cursor(session)?),
            1 | 2 => ("cached plan", session.client.query_one(&prepared[query], &[])?.get(0)),
            _ => ("simple query", rows(session, TOTALS[query])?.concat()),
        };
        session.client.batch_execute("commit")?;
        let message = format!("{total} from a {way} after {beginning}: {}", TOTALS[query]);
        if total == TOTAL { Ok(()) } else { Err(Failure { sqlstate: "wrong total".into(), message }) }
    })
}

fn through_a_cursor(session: &mut Session) -> Result<String, Failure> {
    // DECLARE takes its snapshot before its locks.
    let query = "select (amount * 100)::bigint from entry join period using (day)";
    rows(session, &format!("lock table entry in access share mode; declare c cursor for {query}"))?;
    let mut cents = 0;
    for count in ["1", "3000", "all"] {
        let amounts = rows(session, &format!("fetch {count} from c"))?;
        cents += amounts.iter().map(|amount| amount.parse::<i64>().expect("a number")).sum::<i64>();
    }
    Ok(format!("{}.{:02}", cents / 100, cents % 100))
}

fn rows(session: &mut Session, sql: &str) -> Result<Vec<String>, Failure> {
    match session.answer(sql) {
        Answer::Rows(rows) => Ok(rows),
        Answer::Error(failure) => Err(failure),
    }
}

fn write(mut session: Session, tally: &Tally) -> Result<(), String> {
    tally.repeat(&mut session, &tally.writes, |session| {
        std::thread::sleep(Duration::from_millis(2));
        let statement = WRITES[fastrand::usize(..WRITES.len())].replace("{}", &fastrand::u32(1..=4800).to_string());
        rows(session, &statement).map(drop)
    })
}
