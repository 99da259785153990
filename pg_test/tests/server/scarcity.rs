//! A backend that runs out of memory or disk gives the right answer or an error, and its session goes on.
//!
//! `prlimit` caps one backend of a server that no other test uses.

use pg_test::{Answer, Database, MODES, Server, Session};

const QUERIES: [&str; 6] = [
    "select count(*), sum(b.level) from reading a join reading b using (note)",
    "select count(*) from (select note, sum(level), string_agg(note, '') from reading group by 1 having count(*) > 0) g",
    "select count(distinct note), count(distinct weight) from reading",
    "select id from reading order by weight, level, note offset 99990",
    "select max(total) from (select sum(level) over (partition by id % 2) as total from reading) w",
    "with kept as materialized (table reading) select max(note), (select max(level) from kept) from kept",
];

/// The database, and what each query gives.
fn readings(server: &Server) -> (Database<'_>, Vec<Answer>) {
    let mut database = Database::on(server);
    database.run(
        "create unlogged table reading as select id, id % 1000 * 0.25 as level, hashint4(id)::float8 as weight,
           md5(id::text) as note from generate_series(1, 100000) id",
    );
    database.run("vacuum (freeze, analyze)");
    // A capped backend must not be the one to write the log or a page out.
    database.run("checkpoint");
    let expected = QUERIES.map(|query| database.reference_answer(query).unwrap());
    (database, expected.into())
}

/// Another session sets it, since a capped one may be unable to start a program.
fn set_limit(session: &mut Session, process: &str, resource: &str, bytes: &str) {
    session.run(&format!("copy (select where false) to program 'prlimit --pid {process} --{resource}={bytes}:'"));
}

/// Returns whether it was for want of memory.
#[track_caller]
fn is_refused(session: &mut Session, query: &str, expected: &Answer) -> bool {
    match session.answer(query).normalized(query) {
        Answer::Error(failure) if failure.sqlstate == "53200" => true,
        answer => {
            assert_eq!(answer.difference_from(expected), None, "{query}");
            false
        }
    }
}

/// Raises a session's cap in small steps for as long as `is_refused`, so that many allocations are the first to fail.
/// Returns whether the session has lasted.
#[track_caller]
fn raise_cap(database: &mut Database, settings: &str, mut is_refused: impl FnMut(&mut Session) -> bool) -> bool {
    let mut session = database.connect();
    session.run(&format!("{settings}; select from reading limit 1"));
    let process = session.process_id();
    let used = session.value(r"select substring(pg_read_file('/proc/self/status') from 'VmData:\s*(\d+)')");
    let mut caps = (1..).map(|step| (used.parse::<u64>().unwrap() + 64 * step + 32 * step * step) * 1024);
    let mut has_lasted = true;
    let refusals = caps.position(|cap| {
        set_limit(database, &process, "data", &cap.to_string());
        let is_answered = !is_refused(&mut session);
        has_lasted = session.try_rows("").is_ok();
        is_answered || !has_lasted
    });
    assert!(refusals > Some(0) || !has_lasted);
    has_lasted
}

#[test]
fn a_memory_cap() {
    let server = Server::start("shared_preload_libraries = 'pg_cascades'");
    let (mut database, expected) = readings(&server);
    let settings = format!("{}; set work_mem = '1GB'; set pg_cascades.on_fallback = error", MODES[2].settings());
    for (query, expected) in QUERIES.into_iter().zip(&expected) {
        assert!(raise_cap(&mut database, &settings, |session| is_refused(session, query, expected)), "{query}");
    }

    // An error from inside a function passes through two statements.
    database.run(&format!(
        "create function inside() returns int language plpgsql as $$ begin execute $q${}$q$; return 1; end $$",
        QUERIES[5]
    ));
    let (nested, expected) = ("select inside()", database.reference_answer("select 1").unwrap());
    assert!(raise_cap(&mut database, &settings, |session| is_refused(session, nested, &expected)));

    // These fill memory with small pieces while they are planned: the first here, the second by PostgreSQL.
    // That can use up the reserve and end the session, but it must leave the others alone.
    let joins: String = (1..60).map(|t| format!(" join reading t{t} on t{t}.id = t0.id")).collect();
    let wide = format!("select from reading t0{joins} where t0.id < 0");
    let doubled = (0..14).fold("table reading".into(), |inner, _| format!("select id + id as id from ({inner}) t"));
    for (settings, query) in [(&*settings, wide), ("set pg_cascades.enable = off", doubled + " limit 0")] {
        raise_cap(&mut database, settings, |session| is_refused(session, &query, &Answer::Rows(vec![])));
        database.run("select");
    }
}

#[test]
fn a_full_temporary_disk() {
    let server = Server::start("shared_preload_libraries = 'pg_cascades'");
    let (mut database, expected) = readings(&server);
    database.run(&format!("{}; set work_mem = '64kB'; set pg_cascades.on_fallback = error", MODES[2].settings()));
    let (process, mut other) = (database.process_id(), database.connect());
    for (query, expected) in QUERIES.into_iter().zip(&expected) {
        set_limit(&mut other, &process, "fsize", "100000");
        assert!(database.failure(query).message.contains("could not write"), "{query}");
        assert_eq!(database.value("select count(*) from pg_ls_tmpdir()"), "0");
        set_limit(&mut other, &process, "fsize", "unlimited");
        assert_eq!(database.check_answer(query, expected), Ok(()));
    }
}
