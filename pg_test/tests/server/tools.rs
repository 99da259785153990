//! The SQL tools, as `docs/tools.md` describes them.

use pg_test::{Database, MODES, Server, Session};

use crate::{JULY_LOANS, library};

/// The `columns` that `cascades.compare` gives for `query`.
fn compare(columns: &str, query: &str) -> String {
    format!("select {columns} from cascades.compare($q${query}$q$)")
}

fn memo(session: &mut Session, query: &str, format: &str) -> String {
    session.rows(&format!("select cascades.memo($q${query}$q$, '{format}')")).join("\n")
}

/// Reads the view without being counted.
fn statistics(session: &mut Session, columns: &str) -> Vec<String> {
    session
        .rows(&format!("begin; set local pg_cascades.enable = off; select {columns} from cascades.statistics; commit"))
}

#[test]
fn statements_are_counted_by_outcome_across_sessions_but_not_databases() {
    let (mut database, mut elsewhere) = (library(), Database::create());
    let mut other = database.connect();
    database.run("select cascades.reset_statistics()");
    database.run(&format!("{JULY_LOANS}; {JULY_LOANS}; select from member for update"));
    other.run("select name from member where id = 7; update member set age = 1 where id = 1; delete from nothing");
    other.run(&format!("set pg_cascades.enable = off; {JULY_LOANS}"));
    elsewhere.run("select 1");
    let expected = [
        r"planned|\N|2|t",
        r"fast path|\N|1|\N",
        "fallback|the statement is an UPDATE, DELETE or MERGE|2|f",
        "fallback|the query locks rows|1|f",
    ];
    assert_eq!(statistics(&mut other, "outcome, reason, statements, planning_ms > 0"), expected);

    let since = statistics(&mut other, "min(since)").remove(0);
    database.run("select cascades.reset_statistics()");
    assert_eq!(statistics(&mut other, &format!("statements, since > '{since}'")), ["0|t", "0|t"]);
    assert_eq!(statistics(&mut elsewhere, "sum(statements)"), ["1"]);
}

#[test]
fn partitions_are_counted_once_for_each_run() {
    let mut database = library();
    for mode in MODES {
        database.run(&format!("{}; set enable_nestloop = off; select cascades.reset_statistics()", mode.settings()));
        database.run(&format!("explain {JULY_LOANS}; {JULY_LOANS}; {JULY_LOANS}"));
        assert_eq!(statistics(&mut database, "sum(partitions_read), sum(partitions_skipped)"), ["2|24"], "{mode:?}");
    }
}

#[test]
fn anybody_reads_the_statistics_and_only_a_superuser_resets_them() {
    let mut database = Database::create();
    database.run("set role pg_monitor");
    assert!(!database.rows("table cascades.statistics").is_empty());
    assert_eq!(database.failure("select cascades.reset_statistics()").sqlstate, "42501");
}

#[test]
fn compare_gives_agreement_times_and_partitions() {
    let mut database = library();
    let columns =
        "answers_agree, row_count, postgres_ms > 0, cascades_ms > 0, postgres_partitions, cascades_partitions";
    for mode in MODES {
        database.run(&format!("{}; set enable_nestloop = off; set pg_cascades.enable = off", mode.settings()));
        assert_eq!(database.value(&compare(columns, JULY_LOANS)), "t|1|t|t|13|1", "{mode:?}");
        assert_eq!(database.value("show pg_cascades.enable"), "off");
    }
    let ties = "select month, id from loan join calendar using (day) where quarter = 1 order by month;";
    assert_eq!(database.value(&compare("answers_agree, row_count > 1000, passed_on_because", ties)), r"t|t|\N");
}

#[test]
fn compare_notices_other_rows_and_another_order() {
    let mut database = library();
    let sign = "case when current_setting('pg_cascades.enable')::bool then 1 else -1 end";
    assert_eq!(database.value(&compare("answers_agree", &format!("select id * {sign} from branch"))), "f");
    database.run(&format!(
        "create function wayward(a int, b int) returns int stable return btint4cmp(a, b) * {sign};
         create operator <<< (leftarg = int, rightarg = int, function = int4lt);
         create operator class wayward_ops for type int using btree
           as operator 1 <<<, operator 3 =, function 1 wayward(int, int)"
    ));
    assert_eq!(database.value(&compare("answers_agree", "select id from branch order by id using <<<")), "f");
}

#[test]
fn compare_says_why_a_query_is_passed_on() {
    let mut database = library();
    database.run("reset pg_cascades.force");
    assert_eq!(database.value(&compare("passed_on_because", "select name from member where id = 7")), "fast path");
    database.run("set pg_cascades.force = on; set pg_cascades.on_fallback = error");
    let sample = "select from book tablesample system ((select 100)) repeatable (1)";
    assert!(database.value(&compare("passed_on_because", sample)).contains("TABLESAMPLE"));
}

#[test]
fn compare_changes_nothing() {
    let mut database = library();
    database.run(
        "create sequence counter; create temporary table scratch (a int);
         create function writes() returns int language sql as 'insert into nothing values (1) returning 1';
         create function scribbles() returns int language sql as 'insert into scratch values (1) returning 1';
         create function hides(call text) returns text stable language plpgsql
           as $$ declare result text; begin execute 'select ' || call into result; return result; end $$",
    );
    for (query, sqlstate) in [
        ("delete from loan", "22023"),
        ("with gone as (delete from loan returning id) select count(*) from gone", "22023"),
        ("select * into copy from loan", "22023"),
        ("select 1; delete from loan", "22023"),
        ("commit", "22023"),
        ("", "22023"),
        ("select (select nextval('counter'))", "22023"),
        ("select from branch for update", "25006"),
        ("select hides('writes()')", "25006"),
        ("select hides('nextval(''counter'')')", "25006"),
        ("select hides('set_config(''transaction_read_only'', ''off'', true)')", "25001"),
    ] {
        assert_eq!(database.failure(&compare("*", query)).sqlstate, sqlstate, "{query}");
    }
    database.run("begin");
    database.run(&compare("*", "select hides('scribbles()'), hides('set_config(''work_mem'', ''77kB'', false)')"));
    let traces = "select (select count(*) from scratch), current_setting('work_mem') = '77kB', nextval('counter')";
    assert_eq!(database.value(traces), "0|f|1");
    database.run("insert into nothing values (2); commit");
}

#[test]
fn an_error_in_a_compared_query_arrives_whole_and_can_be_caught() {
    let mut database = library();
    let failure = database.failure(&compare("*", "select idd from loan"));
    assert!(failure.sqlstate == "42703" && failure.message.contains("HINT"), "{failure:?}");
    database.take_notices();
    database.run(
        "do $$ begin perform cascades.compare('select 1 / (id - 500) from loan');
         exception when division_by_zero then insert into nothing values (1); end $$",
    );
    assert_eq!(database.value("select count(*) from nothing"), "1");
    assert_eq!(database.take_notices(), [""; 0]);
}

#[test]
fn memo_lists_the_winners_and_the_losers() {
    let mut database = library();
    for mode in MODES {
        database.run(&mode.settings());
        let text = memo(&mut database, JULY_LOANS, "text");
        for part in
            ["calendar [calendar.month = 7]  rows=31", "HashJoin Inner [", "NestedLoop Inner", "DynamicTableScan"]
        {
            assert!(text.contains(part), "{mode:?}: no {part} in\n{text}");
        }
        let joins = || text.lines().filter(|line| line.contains("Inner"));
        assert!(joins().any(|line| line.starts_with("  *")) && joins().any(|line| line.starts_with("    ")), "{text}");

        let plan = database.value(&format!("explain (format json) {JULY_LOANS}"));
        let cost = serde_json::from_str::<serde_json::Value>(&plan).unwrap()[0]["Plan"]["Total Cost"].as_f64().unwrap();
        let chosen = text.lines().filter(|line| line.starts_with("  *")).filter_map(|line| line.split_once("cost="));
        assert!(
            chosen.map(|(_, cost)| cost.parse::<f64>().unwrap()).any(|top| (top - cost).abs() < 0.1),
            "{cost}\n{text}"
        );
    }
}

#[test]
fn every_arrow_of_the_picture_ends_at_a_group() {
    let query = r#"with busy as materialized (select member_id, count(*) from loan group by 1)
                   select name, (select max(fee) from loan where days > age) from member "<&>" join busy on id = member_id
                   union all select title, price from book where title > '<b>' order by 2 limit 3"#;
    let mut database = library();
    for query in [query, JULY_LOANS] {
        let picture = memo(&mut database, query, "graphviz");
        assert!(picture.starts_with("digraph memo {") && picture.ends_with('}'), "{picture}");
        let targets: Vec<_> = picture.lines().filter_map(|line| line.split_once(" -> ")?.1.split(':').next()).collect();
        let is_drawn = |group: &&str| picture.contains(&format!("  {group} [label"));
        assert!(targets.len() > 5 && targets.iter().all(is_drawn), "{picture}");
    }
    assert!(memo(&mut database, query, "graphviz").contains("&lt;&amp;&gt;"));
}

#[test]
fn memo_runs_nothing_and_explains_a_refusal() {
    let mut database = library();
    database.run("create sequence counter");
    memo(&mut database, "select nextval('counter') from loan", "text");
    assert_eq!(database.value("select nextval('counter')"), "1");
    assert!(database.failure("select cascades.memo('select from loan for share')").message.contains("locks rows"));
    assert_eq!(database.failure("select cascades.memo('table loan', 'pdf')").sqlstate, "22023");
}

#[test]
fn the_tools_show_nothing_that_the_caller_may_not_read() {
    let mut database = library();
    database.run(
        "alter table loan enable row level security; create policy short on loan using (days < 10);
         create view cities as select city from branch;
         grant select on loan, calendar, cities to pg_monitor; grant select (id) on member to pg_monitor;
         set role pg_monitor",
    );
    for query in ["select from book where price = 9.99", "select name from member", "select from book where false"] {
        assert_eq!(database.failure(&compare("*", query)).sqlstate, "42501", "{query}");
        assert_eq!(database.failure(&format!("select cascades.memo('{query}')")).sqlstate, "42501", "{query}");
    }
    assert_eq!(database.value(&compare("row_count", "table loan")), database.value("select count(*) from loan"));
    for format in ["text", "graphviz"] {
        assert!(memo(&mut database, "table calendar", format).contains("rows=366"));
        for query in [JULY_LOANS, "table cities", "select id from member"] {
            let text = memo(&mut database, query, format);
            assert!(text.contains("left out") && !text.contains("rows=") && !text.contains("cost="), "{text}");
        }
    }
}

#[test]
fn a_database_at_the_first_version_is_planned_and_can_be_updated() {
    let mut database = Database::without_extension(Server::shared());
    database.load("library");
    database.run("create extension pg_cascades version '0.1.0'");
    database.reconnect();
    assert!(database.plan(JULY_LOANS).is_ours());
    assert_eq!(database.failure("table cascades.statistics").sqlstate, "42P01");

    database.connect().run("alter extension pg_cascades update");
    assert!(database.plan(JULY_LOANS).is_ours());
    assert_eq!(database.value(&compare("answers_agree", JULY_LOANS)), "t");
    let objects = "select pg_describe_object(classid, objid, 0) from pg_depend
                   where deptype = 'e' and refobjid = (select oid from pg_extension where extname = 'pg_cascades') order by 1";
    assert_eq!(database.rows(objects), Database::create().rows(objects));
}
