//! One query, the way it reaches the server, and the settings that pg_cascades plans it under.

use std::time::Duration;

use super::kind::{DOMAIN, Kind};
use super::query::Generator;
use super::random::Random;
use super::schema::Schema;
use super::script::either;
use crate::{Answer, Failure, Session};

/// These part a trial's sections. They are comments, so that a trial is a script that psql can run.
const HEADINGS: [&str; 4] = [
    "-- How pg_cascades runs it:\n",
    "-- What steers it to another plan:\n",
    "-- Compare with: set pg_cascades.enable = off\n",
    "-- Must not fail:\n",
];

const SWITCHES: [&str; 20] = [
    "enable_hashjoin",
    "enable_mergejoin",
    "enable_nestloop",
    "enable_nestloop",
    "enable_hashagg",
    "enable_sort",
    "enable_incremental_sort",
    "enable_seqscan",
    "enable_indexscan",
    "enable_indexonlyscan",
    "enable_bitmapscan",
    "enable_material",
    "enable_memoize",
    "enable_gathermerge",
    "enable_parallel_hash",
    "enable_parallel_append",
    "enable_partition_pruning",
    "parallel_leader_participation",
    "pg_cascades.partition_selection",
    "pg_cascades.runtime_filters",
];

const COSTS: [&str; 4] = ["random_page_cost", "seq_page_cost", "cpu_tuple_cost", "cpu_operator_cost"];

/// An unsteered query that takes longer, twice, is taken to hang.
const HANGING: Duration = Duration::from_secs(20);

/// Shrinkable SQL.
pub fn generate(random: &Random, schema: &Schema) -> String {
    let parameters = if random.percent(20) { random.several(1..=3, || random.pick(&Kind::WEIGHTED)) } else { vec![] };
    let query = Generator::query(random, schema, &parameters);
    let (statements, explained) = if parameters.is_empty() {
        (unprepared(random, &query), query)
    } else {
        let types: Vec<_> = parameters.iter().map(|kind| kind.column_types()[0]).collect();
        let execute = || {
            let arguments: Vec<_> = parameters.iter().map(|kind| kind.literal(random.below(DOMAIN))).collect();
            format!("execute q ({})", arguments.join(", "))
        };
        let again = random.maybe(50, || format!("{};\n", execute()));
        let prepared = format!("prepare q ({}) as {query};\n{};\n{again}", types.join(", "), execute());
        (either(prepared, format!("{query};\n")), execute())
    };
    let options = random.pick(&["verbose", "verbose", "format json", "analyze, verbose"]);
    let explain = random.maybe(8, || format!("explain ({options}) {explained};\n"));
    let [execution, steering, comparison, check] = HEADINGS;
    format!(
        "{}{execution}{}{steering}{}{comparison}{statements}{check}{explain}",
        shared_settings(random),
        execution_settings(random),
        steering_settings(random)
    )
}

fn unprepared(random: &Random, query: &str) -> String {
    let plain = format!("{query};\n");
    match random.below(30) {
        0 => either(format!("declare c scroll cursor for {plain}move all in c; fetch backward all from c;\n"), &plain),
        1 => either(format!("declare c no scroll cursor for {plain}fetch 2 from c; fetch all from c;\n"), &plain),
        2 => either(format!("insert into sink select whole::text from ({query}) whole returning *;\n"), &plain),
        _ => plain,
    }
}

fn set(random: &Random, chance: usize, assignment: &str) -> String {
    random.maybe(chance, || format!("set {assignment};\n"))
}

/// The settings that bear on the answer.
fn shared_settings(random: &Random) -> String {
    let zone = random.pick(&["Europe/Berlin", "Atlantic/Azores", "Asia/Kathmandu"]);
    set(random, 20, &format!("timezone = '{zone}'"))
        + &set(random, 20, "role pg_read_all_data")
        + &set(random, 70, "plan_cache_mode = force_generic_plan")
}

fn execution_settings(random: &Random) -> String {
    "set pg_cascades.force = on;\n".to_owned()
        + &set(random, 70, &format!("pg_cascades.batch = '{}'", random.pick(&["off", "force", "force"])))
        + &set(random, 30, "work_mem = '64kB'; set hash_mem_multiplier = 1")
        + &set(random, 7, "parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0")
}

fn steering_settings(random: &Random) -> String {
    let seeded = |chance, name| set(random, chance, &format!("pg_cascades.{name} = {}", random.within(1..=9999)));
    let switches = SWITCHES.map(|switch| set(random, 5, &format!("{switch} = off")));
    let costs = COSTS.map(|cost| set(random, 5, &format!("{cost} = {}", random.pick(&["0", "0.001", "1", "50"]))));
    switches.concat() + &costs.concat() + &seeded(25, "debug_perturb_costs") + &seeded(15, "debug_skip_passes")
}

pub enum Outcome {
    /// PostgreSQL refused the query or took too long.
    Unusable(Failure),
    Agreed {
        fallback: Option<String>,
        has_rows: bool,
        /// What had to be changed before the answers could be compared.
        remark: Option<&'static str>,
    },
    Differed(String),
}

fn is_timeout(answer: &Answer) -> bool {
    matches!(answer, Answer::Error(failure) if failure.sqlstate == "57014")
}

/// Runs `statements` in a transaction that leaves nothing behind, in one round trip.
fn attempt(session: &mut Session, settings: &[&str], limit: Duration, statements: &str) -> Answer {
    session.take_notices();
    let (settings, limit) = (settings.concat(), limit.as_millis());
    let answer = session
        .answer(&format!("begin; deallocate all; {settings} set statement_timeout = {limit}; {statements} rollback"));
    while matches!(answer, Answer::Error(_)) && is_timeout(&session.answer("rollback")) {}
    answer.normalized(statements)
}

/// Runs a rendered trial under both planners. PostgreSQL is given `patience` to answer.
pub fn run(session: &mut Session, trial: &str, patience: Duration) -> Outcome {
    const THEIRS: &str = "set pg_cascades.enable = off; set max_parallel_workers_per_gather = 0;";
    const REPORT: &str = "set pg_cascades.on_fallback = notice;";
    let mut rest = trial;
    let [shared, execution, mut steering, statements] = HEADINGS.map(|heading| {
        let section;
        (section, rest) = rest.split_once(heading).expect("a trial");
        section
    });
    let expected = attempt(session, &[shared, THEIRS], patience, statements);
    if let Answer::Error(failure) = expected {
        return Outcome::Unusable(failure);
    }

    let mut remark = None;
    let mut ours = attempt(session, &[shared, execution, steering, REPORT], 2 * patience, statements);
    for _ in 0..2 {
        if is_timeout(&ours) {
            (steering, remark) = ("", Some("compared unsteered, as the first plan was slow"));
            ours = attempt(session, &[shared, execution, REPORT], HANGING, statements);
        }
    }
    let (warnings, notices): (Vec<_>, Vec<_>) =
        session.take_notices().into_iter().partition(|notice| notice.starts_with("WARNING"));
    if let Some(warning) = warnings.into_iter().next() {
        return Outcome::Differed(warning);
    }
    if let Some(difference) = ours.difference_from(&expected) {
        // PostgreSQL can lose the default partition of a range key with several columns.
        let unpruned = attempt(session, &[shared, THEIRS, "set enable_partition_pruning = off;"], HANGING, statements);
        if !matches!(ours, Answer::Rows(_)) || ours.difference_from(&unpruned).is_some() {
            return Outcome::Differed(difference);
        }
        remark = Some("compared with PostgreSQL's pruning off, which changes its answer");
    }
    if !rest.is_empty() {
        let mut explain = |settings| attempt(session, settings, 2 * patience, &format!("{statements}{rest}"));
        let (here, there) = ([shared, execution, steering], [shared, THEIRS]);
        let answer = explain(&here);
        // Shrinking can spoil the statement.
        if matches!(answer, Answer::Error(_)) && !is_timeout(&answer) && explain(&there).has_rows() {
            return Outcome::Differed(format!("EXPLAIN gives {answer}"));
        }
    }
    Outcome::Agreed { fallback: notices.into_iter().next(), has_rows: expected.has_rows(), remark }
}
