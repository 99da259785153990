//! A database for one test, sessions in it, and the comparison of the two planners.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use postgres::{Client, Config, NoTls};

use crate::{Answer, Failure, Plan, Server};

const RECOVERY_TIME: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// One way for pg_cascades to run a query.
#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub batch: &'static str,
    pub parallel: bool,
}

pub const MODES: [Mode; 6] = [
    Mode { batch: "off", parallel: false },
    Mode { batch: "on", parallel: false },
    Mode { batch: "force", parallel: false },
    Mode { batch: "off", parallel: true },
    Mode { batch: "on", parallel: true },
    Mode { batch: "force", parallel: true },
];

impl Mode {
    pub fn settings(self) -> String {
        format!(
            "set pg_cascades.enable = on; set pg_cascades.force = on; set pg_cascades.batch = '{}'; \
             set max_parallel_workers_per_gather = {}; set parallel_setup_cost = 0; set parallel_tuple_cost = 0; \
             set min_parallel_table_scan_size = 0; set min_parallel_index_scan_size = 0",
            self.batch,
            if self.parallel { 2 } else { 0 }
        )
    }
}

pub struct Session {
    pub client: Client,
    notices: Arc<Mutex<Vec<String>>>,
}

impl Session {
    /// Waits for a server that is recovering, so that one crash does not fail every later test.
    pub fn open(mut config: Config) -> Result<Session, Failure> {
        let notices = Arc::new(Mutex::new(Vec::new()));
        let sink = notices.clone();
        config.notice_callback(move |notice| sink.lock().unwrap().push(notice.to_string()));
        config.options("-c statement_timeout=60s -c timezone=UTC");
        let started = Instant::now();
        loop {
            match config.connect(NoTls).map_err(Failure::from) {
                Ok(client) => return Ok(Session { client, notices }),
                Err(failure) if started.elapsed() > RECOVERY_TIME => return Err(failure),
                Err(_) => std::thread::sleep(Duration::from_millis(200)),
            }
        }
    }

    pub fn answer(&mut self, sql: &str) -> Answer {
        Answer::new(self.client.simple_query(sql))
    }

    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, String> {
        match self.answer(sql) {
            Answer::Rows(rows) => Ok(rows),
            error => Err(format!("{error}\n  in: {sql}")),
        }
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        or_fail(self.try_rows(sql))
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        let [value] = self.rows(sql).try_into().expect("exactly one row");
        value
    }

    #[track_caller]
    pub fn failure(&mut self, sql: &str) -> Failure {
        match self.answer(sql) {
            Answer::Error(failure) => failure,
            rows => panic!("expected an error but got {rows} from: {sql}"),
        }
    }

    /// The server's major version.
    pub fn major(&mut self) -> u32 {
        self.value("show server_version_num").parse::<u32>().expect("a number") / 10_000
    }

    /// The notices and warnings received since the last call.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices.lock().unwrap())
    }

    pub fn process_id(&mut self) -> String {
        self.value("select pg_backend_pid()")
    }

    /// Returns once `condition` is true, which another process must bring about.
    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        let started = Instant::now();
        while self.value(&format!("select {condition}")) != "t" {
            assert!(started.elapsed() < LONGEST_WAIT, "never true: {condition}");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn try_plan(&mut self, query: &str) -> Result<Plan, String> {
        self.try_rows(&format!("explain (costs off) {query}")).map(Plan)
    }

    #[track_caller]
    pub fn plan(&mut self, query: &str) -> Plan {
        or_fail(self.try_plan(query))
    }

    pub fn try_analyze(&mut self, query: &str) -> Result<Plan, String> {
        self.try_rows(&format!("explain (analyze, costs off, timing off, buffers off, summary off) {query}")).map(Plan)
    }

    #[track_caller]
    pub fn analyze(&mut self, query: &str) -> Plan {
        or_fail(self.try_analyze(query))
    }

    /// Runs `query` and counts the leaves of `table` that it read.
    pub fn partitions_read(&mut self, table: &str, query: &str) -> Result<usize, String> {
        let leaves = self.try_rows(&format!("select relid from pg_partition_tree('{table}') where isleaf"))?;
        Ok(self.try_analyze(query)?.partitions_read(table, &leaves))
    }

    /// What `script` gives under PostgreSQL's planner, which stays in charge afterwards.
    pub fn reference_answer(&mut self, script: &str) -> Result<Answer, String> {
        self.try_rows("set pg_cascades.enable = off; set max_parallel_workers_per_gather = 0")?;
        Ok(self.answer(script).normalized(script))
    }

    /// Requires `expected` of `script`, and no warning: one would tell of a leak or of a fault in the optimizer.
    pub fn check_answer(&mut self, script: &str, expected: &Answer) -> Result<(), String> {
        self.take_notices();
        let difference = self.answer(script).normalized(script).difference_from(expected);
        let warning = self.take_notices().into_iter().find(|notice| notice.starts_with("WARNING"));
        warning.or(difference).map_or(Ok(()), Err)
    }

    /// The reason why `query` is left to PostgreSQL's planner, if it is.
    pub fn fallback_reason(&mut self, query: &str) -> Result<Option<String>, String> {
        self.take_notices();
        self.try_rows("set pg_cascades.on_fallback = notice")?;
        let plan = self.try_plan(query);
        self.try_rows("reset pg_cascades.on_fallback")?;
        Ok((!plan?.is_ours()).then(|| self.take_notices().join("; ")))
    }

    /// Requires that pg_cascades plans `query`, and gives PostgreSQL's rows in every mode.
    #[track_caller]
    pub fn assert_same(&mut self, query: &str) {
        self.assert_script_same(query);
        assert_eq!(or_fail(self.fallback_reason(query)), None, "fell back: {query}");
    }

    /// Requires that `script`, which must be repeatable, gives PostgreSQL's rows in every mode.
    #[track_caller]
    pub fn assert_script_same(&mut self, script: &str) {
        let expected = or_fail(self.reference_answer(script));
        assert!(expected.has_rows(), "PostgreSQL gives {expected} for: {script}");
        for mode in MODES {
            self.run(&mode.settings());
            or_fail(self.check_answer(script, &expected).map_err(|problem| format!("{mode:?}: {problem}\n{script}")));
        }
    }
}

#[track_caller]
fn or_fail<T>(result: Result<T, String>) -> T {
    match result {
        Ok(value) => value,
        Err(message) => panic!("{message}"),
    }
}

/// An empty database that is dropped with this value. It stands for its first session.
pub struct Database<'a> {
    server: &'a Server,
    name: String,
    session: Session,
}

impl<'a> Database<'a> {
    /// A database with the extension, on the shared server.
    pub fn create() -> Database<'static> {
        Database::on(Server::shared())
    }

    pub fn on(server: &'a Server) -> Database<'a> {
        let mut database = Database::without_extension(server);
        database.run("create extension pg_cascades");
        database
    }

    pub fn without_extension(server: &'a Server) -> Database<'a> {
        let name = format!("pg_test_{:08x}", fastrand::u32(..));
        connect(server, "postgres").run(&format!("create database {name} template template0"));
        Database { session: connect(server, &name), server, name }
    }

    pub fn connect(&self) -> Session {
        connect(self.server, &self.name)
    }

    /// A session in this database's copy on a standby.
    pub fn connect_to(&self, standby: &Server) -> Session {
        connect(standby, &self.name)
    }

    pub fn reconnect(&mut self) {
        self.session = self.connect();
    }
}

fn connect(server: &Server, database: &str) -> Session {
    Session::open(server.config(database)).unwrap_or_else(|failure| panic!("cannot connect: {}", failure.message))
}

impl Drop for Database<'_> {
    fn drop(&mut self) {
        if let Ok(mut session) = Session::open(self.server.config("postgres")) {
            session.answer(&format!("drop database {} with (force)", self.name));
        }
    }
}

impl Deref for Database<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl DerefMut for Database<'_> {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.session
    }
}
