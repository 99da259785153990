//! Times queries with pg_cascades off and on, and checks that the answers agree. See `docs/benchmarking.md`.

mod chart;
mod compare;
mod measure;
mod queries;
mod report;
mod tpc;
mod via;
mod workload;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use pg_test::{Database, Server, Session};
use postgres::{Config, NoTls};

use self::measure::{Contenders, Method};
use self::queries::Query;
use self::report::Report;
use self::workload::Workload;

const DEFAULT_WORKLOAD: &str = "telemetry";

const SCRATCH_SETTINGS: &str = "
shared_preload_libraries = 'pg_cascades'
shared_buffers = 4GB
work_mem = 64MB
maintenance_work_mem = 512MB
random_page_cost = 1.1
wal_level = minimal
max_wal_senders = 0
max_wal_size = 4GB
";

/// Times queries with pg_cascades off and on, and checks that the answers agree.
#[derive(Parser)]
#[command(name = "bench")]
struct Options {
    /// What to load into a new database: tpch, tpcds, tpcds-part, the name of a folder in bench/workloads, or the path
    /// of such a folder [default: telemetry; with --server and --queries, nothing]
    workload: Option<String>,
    /// A running server that preloads pg_cascades, as in 'host=/tmp user=me dbname=shop' [default: a scratch server]
    #[arg(long, value_name = "CONNECTION")]
    server: Option<Config>,
    /// A folder with a file NAME.sql for each query, or one file with a line `-- NAME` before each
    #[arg(long, value_name = "PATH")]
    queries: Option<PathBuf>,
    /// Only the queries with these names
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    /// The size of the generated data
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    scale: f64,
    #[command(flatten)]
    method: Method,
    /// Where the table and the chart go
    #[arg(long, value_name = "FOLDER", default_value = "target/bench")]
    out: PathBuf,
    /// Only draws the chart of a table that an earlier run wrote, beside it
    #[arg(long, value_name = "FILE.tsv", exclusive = true)]
    redraw: Option<PathBuf>,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("expected a number above 0")
}

fn progress_bar(task: &str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:>8} [{bar:30}] {pos}/{len} {elapsed} {wide_msg}");
    let bar = ProgressBar::new(steps as u64).with_style(style.expect("a valid template").progress_chars("=> "));
    bar.enable_steady_tick(Duration::from_millis(500));
    bar.with_prefix(task.to_owned())
}

/// Runs a statement that must succeed.
fn execute(session: &mut Session, sql: &str) -> Result<Vec<String>> {
    session.try_rows(sql).map_err(|message| anyhow!(message))
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let Some(table) = &options.redraw {
        let report = fs::read_to_string(table).map_err(Into::into).and_then(|text| Report::from_tsv(&text));
        let report = report.with_context(|| format!("cannot read {}", table.display()))?;
        fs::write(table.with_extension("svg"), chart::draw(&report))?;
        return Ok(ExitCode::SUCCESS);
    }
    fs::create_dir_all(&options.out).with_context(|| format!("cannot create {}", options.out.display()))?;
    let (name, report) = run(&options)?;
    let [table, chart] = ["tsv", "svg"].map(|extension| options.out.join(format!("{name}.{extension}")));
    fs::write(&table, report.to_tsv())?;
    fs::write(&chart, chart::draw(&report))?;
    println!("{report}\nWrote {} and {}", table.display(), chart.display());
    Ok(ExitCode::from(u8::from(report.has_faults())))
}

/// Returns a name for the results too.
fn run(options: &Options) -> Result<(String, Report)> {
    if let Some(config) = &options.server {
        config.connect(NoTls).context("cannot connect to the server")?;
    }
    if let (None, Some(config), Some(path)) = (&options.workload, &options.server, &options.queries) {
        let name = config.get_dbname().unwrap_or("queries").replace('/', "_");
        let queries = queries::select(queries::read(path)?, &options.only)?;
        return Ok((name.clone(), time(config, &name, &queries, &options.method)?));
    }

    let workload = Workload::named(options.workload.as_deref().unwrap_or(DEFAULT_WORKLOAD))?;
    let queries = options.queries.as_deref().map_or_else(|| workload.queries(), queries::read)?;
    let queries = queries::select(queries, &options.only)?;
    let server = options.server.clone().map_or_else(|| Server::start(SCRATCH_SETTINGS), Server::at);
    let mut database = Database::without_extension(&server);
    execute(&mut database, "create extension pg_cascades; set pg_cascades.enable = off; set statement_timeout = 0")?;
    workload.load(&mut database, options.scale)?;
    let config = server.config(&database.value("select current_database()"));
    let subject = format!("{} at scale {}", workload.name(), options.scale);
    Ok((workload.name(), time(&config, &subject, &queries, &options.method)?))
}

fn time(config: &Config, subject: &str, queries: &[Query], method: &Method) -> Result<Report> {
    let mut session = method.connect(config, "on")?;
    let has_extension = !execute(&mut session, "select 1 from pg_extension where extname = 'pg_cascades'")?.is_empty();
    ensure!(has_extension, "run CREATE EXTENSION pg_cascades in this database first");
    let version = session.value("select split_part(current_setting('server_version'), ' ', 1)");

    let (bar, mut rows) = (progress_bar("Timing", queries.len()), vec![]);
    for query in queries {
        bar.set_message(query.name.clone());
        rows.push(Contenders::connect(config, method)?.measure(query));
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok(Report { title: format!("{subject}, PostgreSQL {version}, {method}"), rows })
}
