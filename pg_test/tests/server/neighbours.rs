//! Other extensions and tools work as they do without pg_cascades.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use pg_test::{Database, MODES, Server, Session};
use serde_json::Value;

use crate::{JULY_LOANS, library};

#[test]
fn pg_stat_statements_and_auto_explain_see_our_plans() {
    let server = Server::start(
        "shared_preload_libraries = 'pg_cascades, pg_stat_statements, auto_explain'\npg_stat_statements.track_planning = on",
    );
    let mut database = Database::on(&server);
    database.load("library");
    database.run(
        "create extension pg_stat_statements; set auto_explain.log_level = notice; set auto_explain.log_analyze = on;
         set auto_explain.log_buffers = on; set auto_explain.log_min_duration = 0; set enable_nestloop = off",
    );
    for mode in MODES {
        database.run(&mode.settings());
        database.take_notices();
        database.run(JULY_LOANS);
        let logged = database.take_notices().join("\n");
        assert!(logged.contains("DynamicTableScan") && logged.contains("1 scanned of 13"), "{mode:?}\n{logged}");
    }
    database.run("set pg_cascades.enable = off");
    database.run(&JULY_LOANS.replace('7', "8"));
    let entry = format!(
        "select calls, plans, rows, shared_blks_hit > 0 from pg_stat_statements where query = '{}'",
        JULY_LOANS.replace('7', "$1")
    );
    assert_eq!(database.value(&entry), "7|7|7|t");
}

#[test]
fn pg_stat_user_tables_counts_the_leaves_that_are_read() {
    let mut database = library();
    let july = database.value("select count(*) from loan_7");
    for mode in MODES {
        database.run(&format!("{}; set enable_nestloop = off; select pg_stat_force_next_flush()", mode.settings()));
        database.run("select pg_stat_reset()");
        database.run(&format!("{JULY_LOANS}; select pg_stat_force_next_flush()"));
        // A worker reports as it exits.
        database
            .wait_until(&format!("(select seq_tup_read = {july} from pg_stat_user_tables where relname = 'loan_7')"));
        let scanned = "select relname from pg_stat_user_tables where relname like 'loan%' and seq_scan > 0";
        assert_eq!(database.rows(scanned), ["loan_7"], "{mode:?}");
    }
}

/// Where pg_partman is not installed, the same partitions are made by hand: with a default one, and with a key that
/// only the leaves have.
#[test]
fn tables_of_pg_partman_prune() {
    let mut database = library();
    database.run(
        "create table visit (id int not null, at timestamptz not null) partition by range (at);
         create table visit_template (like visit, primary key (id))",
    );
    let add_months = match database.rows("select default_version < '5' from pg_available_extensions where name = 'pg_partman'").pop() {
        Some(is_old) => format!(
            "create schema partman; create extension pg_partman schema partman;
             select partman.create_parent(p_parent_table => 'public.visit', p_control => 'at', {},
                                          p_template_table => 'public.visit_template');
             select partman.create_partition_time('public.visit', array(select generate_series(timestamptz '2024-01-01', '2024-12-01', '1 month')))",
            if is_old == "t" { "p_type => 'native', p_interval => 'monthly'" } else { "p_interval => '1 month'" }
        ),
        None => "create table visit_default partition of visit default;
                 do $$ declare month timestamptz; name text; begin
                   for month in select generate_series(timestamptz '2024-01-01', '2024-12-01', '1 month') loop
                     name := 'visit_p' || to_char(month, 'YYYYMMDD');
                     execute format('create table %I (like visit_template including all)', name);
                     execute format('alter table visit attach partition %I for values from (%L) to (%L)',
                                    name, month, month + interval '1 month');
                   end loop;
                 end $$"
            .to_string(),
    };
    database.run(&add_months);
    database.run(
        "insert into visit select i, timestamptz '2024-01-01' + i * interval '1 hour' from generate_series(1, 9000) i",
    );
    database.run("analyze visit");
    let query = "select count(*) from visit join calendar on day = at::date where holiday = 'winter'";
    database.assert_same(query);
    assert_eq!(database.partitions_read("visit", query), Ok(1));
}

/// Stands in for an extension by its entry in `pg_extension` and its list of tables.
fn pretend_to_install(database: &mut Database, name: &str, catalog: &str) {
    database.run(&format!(
        "set allow_system_table_mods = on; {catalog};
         insert into pg_extension select 16000, '{name}', extowner, extnamespace, false, '1' from pg_extension limit 1"
    ));
    database.reconnect();
    database.run("set pg_cascades.force = on");
}

#[track_caller]
fn assert_only_member_is_left_to(database: &mut Database, name: &str) {
    database.run(
        "create view adults as select * from member where age > 17;
         create function members() returns setof member stable language sql as 'table member'",
    );
    database.assert_same(JULY_LOANS);
    for query in [
        "select count(*) from loan join adults a on a.id = member_id",
        "select id from book where id in (select id from members())",
        "insert into member (id, name) select id + 100, title from book",
    ] {
        let reason = database.fallback_reason(query).unwrap();
        assert!(reason.as_ref().is_some_and(|reason| reason.contains(name)), "{reason:?}: {query}");
    }
}

#[test]
fn only_the_tables_of_citus_are_left_to_it() {
    let mut database = library();
    let catalog = "create table pg_catalog.pg_dist_partition as select 'member'::regclass as logicalrelid";
    pretend_to_install(&mut database, "citus", catalog);
    assert_only_member_is_left_to(&mut database, "Citus");
}

#[test]
fn only_the_tables_of_timescaledb_are_left_to_it() {
    let mut database = library();
    let catalog = "create schema _timescaledb_catalog; create table chunk () inherits (member);
                   create table _timescaledb_catalog.hypertable (id int, schema_name name, table_name name);
                   insert into _timescaledb_catalog.hypertable values (1, 'public', 'member'), (2, 'other', 'loan')";
    pretend_to_install(&mut database, "timescaledb", catalog);
    assert_only_member_is_left_to(&mut database, "TimescaleDB");
    assert!(!database.plan("select count(*) from chunk").is_ours());

    database.run("alter table _timescaledb_catalog.hypertable drop table_name");
    assert!(!database.plan(JULY_LOANS).is_ours(), "a catalog of an unknown layout may list any table");
}

#[test]
fn a_table_of_another_wrapper_works_alone_and_as_a_partition() {
    let mut database = library();
    database.run(
        "create extension file_fdw; create server files foreign data wrapper file_fdw;
         create table tally (n int) partition by range (n);
         create table tally_low partition of tally for values from (0) to (5); insert into tally values (1), (3), (3);
         create foreign table tally_high partition of tally for values from (5) to (99) server files options (program 'seq 5 20')",
    );
    database.assert_same("select city, n from branch join tally_high on n = id");
    database.assert_same("select n, count(*) from branch join tally on n = id group by n");
    database.run("alter foreign table tally_high options (set program 'false')");
    assert_eq!(database.value("select count(*) from branch join tally on n = id where city = 'city 4'"), "0");
}

/// Checks a node and all below it, and returns the tables that they name.
fn check_node(node: &Value, is_top: bool) -> Vec<String> {
    let numbers = ["Startup Cost", "Total Cost", "Plan Rows", "Plan Width", "Actual Rows", "Actual Loops"];
    for key in numbers.into_iter().chain(["Actual Startup Time", "Actual Total Time", "Shared Hit Blocks"]) {
        assert!(node[key].is_number(), "no {key} in {node}");
    }
    assert!(node["Node Type"].is_string() && node["Parallel Aware"].is_boolean(), "{node}");
    assert!(is_top || node["Parent Relationship"].is_string(), "{node}");
    let provider = node["Custom Plan Provider"].as_str().unwrap_or_default();
    assert_eq!(node["Node Type"] == "Custom Scan", !provider.is_empty(), "{node}");
    let keys: &[&str] = match provider {
        "TableScan" | "DynamicTableScan" => &["Relation Name", "Alias", "Schema"],
        "BatchHashJoin" => &["Join Type", "Hash Cond"],
        "BatchAggregate" => &["Group Key"],
        "BatchSort" => &["Sort Key"],
        _ => &[],
    };
    assert!(keys.iter().all(|key| !node[key].is_null()), "not all of {keys:?} in {node}");
    assert_eq!(node["Filter"].is_string(), node["Rows Removed by Filter"].is_number(), "{node}");
    let below = node["Plans"].as_array().into_iter().flatten().flat_map(|input| check_node(input, false));
    below.chain(node["Relation Name"].as_str().map(String::from)).collect()
}

#[test]
fn explain_json_has_the_keys_that_plan_viewers_read() {
    let mut database = library();
    let query = "select book_id, sum(fee) from loan join calendar using (day) where month = 7 group by 1 order by 2";
    for mode in MODES {
        database.run(&mode.settings());
        let text = database.value(&format!("explain (analyze, verbose, buffers, format json) {query}"));
        let top = &serde_json::from_str::<Value>(&text).unwrap()[0];
        assert!(top["Planning Time"].is_number() && top["Execution Time"].is_number(), "{text}");
        let mut tables = check_node(&top["Plan"], true);
        tables.sort();
        assert_eq!(tables, ["calendar", "loan"], "{mode:?}");
    }
}

/// A client program of the server's own installation, aimed at this session's database.
fn client_program(session: &mut Session, name: &str) -> Command {
    let folder = PathBuf::from(session.value("select setting from pg_config where name = 'BINDIR'"));
    let mut command = Command::new(folder.join(name));
    command.arg("--dbname").arg(session.value(
        "select format('host=%s port=%s dbname=%s user=%s',
                       coalesce(host(inet_server_addr()), current_setting('unix_socket_directories')),
                       current_setting('port'), current_database(), current_user)",
    ));
    command
}

#[test]
fn a_dump_restores_with_the_extension_and_without_its_objects() {
    let (mut original, mut copy) = (library(), Database::without_extension(Server::shared()));
    original.run(&format!(
        "create materialized view july as {JULY_LOANS}; create view fallbacks as select reason from cascades.statistics;
         grant execute on function cascades.reset_statistics to pg_monitor"
    ));
    let dump = client_program(&mut original, "pg_dump").output().expect("run pg_dump");
    let script = String::from_utf8_lossy(&dump.stdout);
    assert!(dump.status.success(), "{}", String::from_utf8_lossy(&dump.stderr));
    assert!(!script.contains("CREATE SCHEMA cascades") && !script.contains("CREATE FUNCTION"), "{script}");

    let mut psql = client_program(&mut copy, "psql");
    let mut psql =
        psql.args(["-X", "-v", "ON_ERROR_STOP=1"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    psql.stdin.take().unwrap().write_all(&dump.stdout).unwrap();
    assert!(psql.wait().unwrap().success());
    assert_eq!(copy.rows("table july"), original.rows("table july"));
    copy.assert_same(JULY_LOANS);
    copy.run("table fallbacks; set role pg_monitor; select cascades.reset_statistics()");
}

#[test]
fn dropping_the_extension_leaves_nothing_and_spares_other_sessions() {
    let mut database = library();
    let (mut prepared, mut reading) = (database.connect(), database.connect());
    let expected = database.value(JULY_LOANS);
    let days = "select id from loan join calendar using (day) where month = 7";
    database.run(&format!("create function july() returns text language plpgsql as $$ begin return (select count(*) from ({days}) s); end $$"));
    prepared.run(&format!("prepare july as {JULY_LOANS}; execute july; select july()"));
    assert!(prepared.plan("execute july").is_ours());
    reading.run(&format!("begin; declare open no scroll cursor for {days}; fetch 1 from open"));

    database.run("drop extension pg_cascades");
    assert_eq!(database.value("select count(*) from pg_namespace where nspname = 'cascades'"), "0");
    assert!(!prepared.plan("execute july").contains("Custom Scan"));
    assert_eq!(prepared.value("execute july"), expected);
    assert_eq!((reading.rows("fetch all from open").len() + 1).to_string(), prepared.value("select july()"));
    reading.run("commit");

    database.run("create extension pg_cascades");
    assert!(prepared.plan("execute july").is_ours());
}
