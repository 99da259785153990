//! One query, the way it reaches the server, and the settings that pg_cascades plans it under.

use super::kind::{DOMAIN, Kind};
use super::query::Generator;
use super::random::Random;
use super::schema::Schema;
use super::script::{either, optional};
use crate::{Answer, Failure, Session};

/// Parts a trial's settings from its statements. The result is a script that psql can run.
const DIVIDER: &str = "-- Compare with: set pg_cascades.enable = off\n";

const SWITCHES: [&str; 15] = [
    "enable_hashjoin",
    "enable_mergejoin",
    "enable_nestloop",
    "enable_nestloop",
    "enable_hashagg",
    "enable_sort",
    "enable_seqscan",
    "enable_indexscan",
    "enable_bitmapscan",
    "enable_material",
    "enable_memoize",
    "enable_partition_pruning",
    "parallel_leader_participation",
    "pg_cascades.partition_selection",
    "pg_cascades.runtime_filters",
];

const COSTS: [&str; 4] = ["random_page_cost", "seq_page_cost", "cpu_tuple_cost", "cpu_operator_cost"];

/// Shrinkable SQL.
pub fn generate(random: &Random, schema: &Schema) -> String {
    let parameters = if random.percent(20) { random.several(1..=3, || random.pick(&Kind::WEIGHTED)) } else { vec![] };
    let query = Generator::query(random, schema, &parameters);
    let explain = if random.percent(10) { optional("explain (analyze, verbose) ") } else { String::new() };
    let statements = if !parameters.is_empty() {
        let types: Vec<_> = parameters.iter().map(|kind| kind.column_types()[0]).collect();
        let execute = || {
            let arguments: Vec<_> = parameters.iter().map(|kind| kind.literal(random.below(DOMAIN))).collect();
            format!("\n{explain}execute q ({});", arguments.join(", "))
        };
        let prepared = format!("prepare q ({}) as {query};{}{}", types.join(", "), execute(), optional(execute()));
        either(prepared, format!("{query};"))
    } else if random.percent(5) {
        let fetches = "fetch all from c; fetch backward all from c; fetch all from c;";
        either(format!("declare c scroll cursor for {query};\n{fetches}"), format!("{query};"))
    } else {
        format!("{explain}{query};")
    };
    format!("set pg_cascades.force = on;\n{}{DIVIDER}{statements}\n", settings(random))
}

fn settings(random: &Random) -> String {
    let mut script = String::new();
    let mut set = |chance, assignment: &str| script += &random.maybe(chance, || format!("set {assignment};\n"));
    set(70, &format!("pg_cascades.batch = '{}'", random.pick(&["off", "force"])));
    set(30, "work_mem = '64kB'; set hash_mem_multiplier = 1");
    set(70, "plan_cache_mode = force_generic_plan");
    set(20, &format!("timezone = '{}'", random.pick(&["Europe/Berlin", "Atlantic/Azores", "Asia/Kathmandu"])));
    for switch in SWITCHES {
        set(7, &format!("{switch} = off"));
    }
    for cost in COSTS {
        set(10, &format!("{cost} = {}", random.pick(&["0", "0.001", "1", "50"])));
    }
    set(20, "parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0");
    script
}

pub enum Outcome {
    /// PostgreSQL refused the query or took too long.
    Unusable(Failure),
    Agreed {
        fallback: Option<String>,
        has_rows: bool,
    },
    Differed(String),
}

/// Runs a rendered trial under both planners.
pub fn run(session: &mut Session, trial: &str) -> Outcome {
    let (settings, statements) = trial.split_once(DIVIDER).expect("a trial");
    let mut start = |overrides: &str| {
        // The last statement's timeout still holds, and on a busy machine may strike here.
        let reset = format!("reset all; deallocate all; {settings}{overrides}");
        while matches!(session.answer(&reset), Answer::Error(failure) if failure.sqlstate == "57014") {}
        session.take_notices();
        session.answer(statements).normalized(statements)
    };
    let expected =
        start("set pg_cascades.enable = off; set max_parallel_workers_per_gather = 0; set statement_timeout = '100ms'");
    if let Answer::Error(failure) = expected {
        return Outcome::Unusable(failure);
    }
    let ours = start("set pg_cascades.on_fallback = notice; set statement_timeout = '10s'");
    let (warnings, notices): (Vec<_>, Vec<_>) =
        session.take_notices().into_iter().partition(|notice| notice.starts_with("WARNING"));
    let both_explain = statements.contains("explain (") && matches!(ours, Answer::Rows(_));
    match warnings.into_iter().next().or(ours.difference_from(&expected).filter(|_| !both_explain)) {
        Some(difference) => Outcome::Differed(difference),
        None => {
            Outcome::Agreed { fallback: notices.into_iter().next(), has_rows: expected.has_rows() && !both_explain }
        }
    }
}
