//! Tables with partitions on other servers, as `docs/sharding.md` describes them.

use std::sync::LazyLock;

use pg_test::{Database, MODES, Server, Session};

pub static SERVERS: LazyLock<[Server; 4]> = LazyLock::new(|| [(); 4].map(|()| start_shard_server()));

/// The tenants of the region are all in the first shard.
const NORTH: &str =
    "select t.name, o.id, o.amount from orders o join tenant t on t.id = o.tenant where region = 'north'";
const TOTALS: &str = "select tenant, count(*), sum(amount), avg(amount), max(day) from orders group by tenant";

fn start_shard_server() -> Server {
    Server::start("shared_buffers = 16MB")
}

/// The options of a foreign server that leads to this session's database.
pub fn address(session: &mut Session) -> String {
    session.value(
        "select format('host %L, port %L, dbname %L',
                       current_setting('unix_socket_directories'), current_setting('port'), current_database())",
    )
}

/// `orders` has 25 tenants in each of four shards, and the tenants from 100 on and NULL in two local partitions.
struct Cluster<'a> {
    main: Database<'static>,
    shards: Vec<Database<'a>>,
}

impl<'a> Cluster<'a> {
    fn on(servers: impl IntoIterator<Item = &'a Server>) -> Self {
        let mut main = Database::create();
        main.run(
            "create extension postgres_fdw;
             create table orders (id int not null, tenant int, day date, code text, amount numeric(8, 2))
               partition by range (tenant);
             create table orders_here (amount numeric(8, 2), code text, day date, tenant int, id int not null);
             alter table orders attach partition orders_here for values from (100) to (125);
             create table orders_rest partition of orders default;
             create table tenant as
               select i as id, 'tenant ' || i as name, 'c' || i as code, date '2024-01-01' + i as joined,
                      case when i in (3, 4, 20) then 'north' when i in (30, 60, 110) then 'south' else 'east' end as region
               from generate_series(0, 129) i",
        );
        let mut shards: Vec<Database> = servers.into_iter().map(Database::without_extension).collect();
        for (number, shard) in shards.iter_mut().enumerate() {
            shard.run("create table orders (amount numeric(8, 2), id int, tenant int, day date, code text)");
            main.run(&format!(
                "create server shard{number} foreign data wrapper postgres_fdw
                   options ({}, async_capable 'true', batch_size '1000', fetch_size '300');
                 create user mapping for public server shard{number} options (user 'postgres', password_required 'false');
                 create foreign table orders_{number} partition of orders for values from ({}) to ({})
                   server shard{number} options (table_name 'orders')",
                address(shard),
                number * 25,
                number * 25 + 25
            ));
        }
        main.run(
            "insert into orders
             select i, nullif(i % 131, 130), date '2024-01-01' + i % 200, 'c' || nullif(i % 301, 7), i % 997 * 0.25
             from generate_series(1, 6000) i;
             analyze orders, tenant",
        );
        Cluster { main, shards }
    }

    fn new() -> Self {
        Cluster::on(&*SERVERS)
    }

    /// The servers that `script` connects to.
    fn contacted_by(&mut self, script: &str) -> String {
        self.main.run("select postgres_fdw_disconnect_all()");
        self.main.run(script);
        self.main.rows("select server_name from postgres_fdw_get_connections() order by 1").join(" ")
    }

    fn analyze(&mut self, query: &str) -> String {
        self.main.rows(&format!("explain (analyze, verbose, costs off, timing off) {query}")).join("\n")
    }
}

#[test]
fn answers_are_postgresqls() {
    let mut cluster = Cluster::new();
    let queries = [
        NORTH,
        TOTALS,
        "select count(*) from orders",
        "select o, o.tableoid::regclass from orders o where id % 50 = 0",
        "select id from orders where tenant in (select id from tenant where region = 'south') and amount > 100",
        "select t.id, count(o.id) from tenant t left join orders o on o.tenant = t.id and o.id < 50 group by 1",
        "select id from tenant t where not exists (select from orders where tenant = t.id and id < 100)",
        "select o.id from orders o left join tenant t on t.id = o.tenant and region = 'north' where t.id is null",
        "select o.id, t.id from orders o join tenant t on o.tenant is not distinct from nullif(t.id, 3) where region = 'north'",
        "select o.id from orders o join tenant t on o.tenant = t.id::bigint + 1 where region = 'south'",
        "select o.id from orders o join tenant t on o.code = t.code where region <> 'east'",
        "select o.id from orders o join tenant t on o.day = t.joined and o.tenant = t.id",
        "select o.id from orders o join tenant t on o.tenant between t.id and t.id + 7 where region = 'north'",
        "select count(*) from orders a join orders b on a.tenant = b.id where b.id < 30",
        "select count(*) from orders o join tenant t on t.id = o.tenant where region = 'nowhere'",
        "select count(*) from orders where tenant = (select max(id) from tenant where region = 'north')",
        "select id, (select sum(amount) from orders where tenant = t.id) from tenant t where id % 20 = 0",
        "select r, (select sum(o.id) from orders o join tenant t on t.id = o.tenant where region = r offset 0)
         from unnest('{north,south,north,west,east,south}'::text[]) r",
        "select t.id, o.id from tenant t, lateral (select id from orders where tenant = t.id order by id limit 2) o
         where t.id % 30 = 0",
        "select id from orders where amount > (select avg(id) from tenant where code <> orders.code) and id < 400",
        "select tenant, day, count(distinct code) filter (where amount > 9) from orders group by 1, 2 having min(id) < 999",
        "select tenant, extract(month from day), sum(amount * 2) + 1 from orders where code > 'c2' group by 1, 2",
        "select name, sum(amount) from orders o join tenant t on t.id = o.tenant where region <> 'east' group by name",
        "select distinct tenant from orders",
        "select tenant, day, sum(amount) from orders group by rollup (tenant, day)",
        "select min(tenant), max(tenant) from orders",
        "select id, amount from orders order by amount desc, id limit 5",
    ];
    queries.iter().for_each(|query| cluster.main.assert_same(query));
    cluster.main.run("set enable_hashjoin = off");
    cluster.main.assert_same(NORTH);
}

#[test]
fn only_the_chosen_shards_are_contacted() {
    let mut cluster = Cluster::new();
    for mode in MODES {
        cluster.main.run(&mode.settings());
        for (region, servers) in [("north", "shard0"), ("south", "shard1 shard2"), ("nowhere", "")] {
            assert_eq!(cluster.contacted_by(&NORTH.replace("north", region)), servers, "{mode:?}");
        }
        assert_eq!(cluster.contacted_by(&format!("explain {NORTH}")), "");
    }
    cluster.main.run("set plan_cache_mode = force_generic_plan");
    cluster.main.run(&format!("prepare by_region as {}", NORTH.replace("'north'", "$1")));
    cluster.main.run("prepare by_tenant as select count(*) from orders where tenant = $1");
    assert_eq!(cluster.contacted_by("execute by_region('north')"), "shard0");
    assert_eq!(cluster.contacted_by("execute by_region('south')"), "shard1 shard2");
    assert_eq!(cluster.contacted_by("execute by_tenant(80)"), "shard3");
    assert_eq!(cluster.contacted_by("execute by_tenant(110)"), "");
    cluster.main.run("set pg_cascades.enable = off; set enable_nestloop = off");
    assert_eq!(cluster.contacted_by(NORTH), "shard0 shard1 shard2 shard3");
}

#[test]
fn shards_without_statistics_are_chosen_too() {
    let mut cluster = Cluster::new();
    cluster.main.run(
        "delete from pg_statistic where starelid in (select relid from pg_partition_tree('orders'));
         update pg_class set reltuples = -1, relpages = 0 where relname like 'orders%'",
    );
    assert_eq!(cluster.contacted_by(NORTH), "shard0");
    assert!(cluster.analyze(TOTALS).contains("GROUP BY"));
}

#[test]
fn local_partitions_alone_are_read_as_if_there_were_no_shards() {
    let mut cluster = Cluster::new();
    cluster.main.run("insert into orders_here select o.* from orders_here o, generate_series(1, 100); analyze orders");
    let query = "select name, sum(amount) from orders join tenant t on t.id = tenant where tenant between 100 and 200 group by 1";
    cluster.main.assert_same(query);
    let plan = cluster.main.plan(query);
    assert!(plan.contains("Parallel Custom Scan (DynamicTableScan)"), "{plan}");
    assert_eq!(cluster.contacted_by(query), "");
}

#[test]
fn filters_columns_and_keys_go_to_the_server() {
    let mut cluster = Cluster::new();
    let query = format!("{NORTH} and amount > 5");
    let rows = cluster.main.rows(&query).len();
    for mode in MODES {
        cluster.main.run(&mode.settings());
        let plan = cluster.analyze(&query);
        let remote = plan.lines().find(|line| line.contains("Remote SQL")).expect("a foreign scan");
        assert!(
            ["SELECT id, tenant, amount FROM", "amount > 5", "= ANY"].iter().all(|part| remote.contains(part)),
            "{plan}"
        );
        let scan = plan.lines().find(|line| line.contains("Foreign Scan")).expect("a foreign scan");
        assert!(scan.contains(&format!("rows={rows}")) && plan.contains("Keys Sent: 3"), "{mode:?}\n{plan}");
    }
    let by_text = "select o.id from orders o join tenant t on o.code = t.code where region = 'north'";
    let plan = cluster.analyze(by_text);
    assert!(plan.contains("Keys Sent: 3") && !plan.contains("Filter: ((("), "{plan}");
    cluster.main.run("set pg_cascades.runtime_filters = off");
    assert!(!cluster.analyze(by_text).contains("ANY"));
}

#[test]
fn too_many_keys_are_not_sent() {
    let mut cluster = Cluster::new();
    let query = "select count(*) from orders join generate_series(1, 900) g on id = g * 2";
    cluster.main.assert_same(query);
    let plan = cluster.analyze(query);
    assert!(plan.contains("Keys Sent: 0"), "{plan}");
}

#[test]
fn an_aggregate_by_the_shard_key_runs_on_the_shards_at_once() {
    let mut cluster = Cluster::new();
    let plan = cluster.analyze(TOTALS);
    assert_eq!([plan.matches("GROUP BY").count(), plan.matches("Async Foreign Scan").count()], [4, 4], "{plan}");
    assert!(!cluster.analyze("select day, count(*) from orders group by day").contains("GROUP BY"));

    let north = format!("select name, s.* from ({TOTALS}) s join tenant t on t.id = s.tenant where region = 'north'");
    assert_eq!(cluster.contacted_by(&north), "shard0");
    assert!(cluster.analyze(&north).contains("GROUP BY"));
    // The wrapper does not send a user's aggregate.
    cluster.main.run("create aggregate total(numeric) (sfunc = numeric_add, stype = numeric)");
    let local = north.replace("sum(", "total(");
    assert_eq!(cluster.contacted_by(&local), "shard0");
    cluster.main.assert_same(&local);
}

/// Each shard's rows wait for a lock, and all four are seen waiting together.
#[test]
fn shards_run_concurrently() {
    let mut cluster = Cluster::new();
    for shard in &mut cluster.shards {
        shard.run(
            "alter table orders rename to stored;
             create view orders as select * from stored where pg_advisory_xact_lock_shared(1)::text = '';
             select pg_advisory_lock(1)",
        );
    }
    let Cluster { main, shards } = &mut cluster;
    assert!(main.plan("select sum(id) from orders").contains("ShardScan"));
    std::thread::scope(|scope| {
        let sum = scope.spawn(|| main.value("select sum(id) from orders"));
        let waits =
            "exists (select from pg_stat_activity where datname = current_database() and wait_event = 'advisory')";
        shards.iter_mut().for_each(|shard| shard.wait_until(waits));
        shards.iter_mut().for_each(|shard| shard.run("select pg_advisory_unlock(1)"));
        assert_eq!(sum.join().unwrap(), "18003000");
    });
}

#[test]
fn a_shard_that_is_down_fails_only_the_queries_that_need_it() {
    let doomed = start_shard_server();
    let Cluster { mut main, shards } = Cluster::on([&SERVERS[0], &doomed]);
    let expected = main.rows(&format!("{NORTH} order by 2"));
    // Their databases go with their servers.
    std::mem::forget(shards);
    drop(doomed);
    for mode in MODES {
        main.run(&mode.settings());
        for query in [&NORTH.replace("north", "south"), TOTALS] {
            let failure = main.failure(query);
            assert!(failure.sqlstate == "08001" && failure.message.contains("shard1"), "{failure:?}");
        }
        assert_eq!(main.rows(&format!("{NORTH} order by 2")), expected);
    }
}

#[test]
fn an_error_on_a_shard_ends_the_query() {
    let mut cluster = Cluster::new();
    cluster.shards[2].run(
        "alter table orders rename to stored; create view orders as select * from stored where 1 / (id - 5950) < 2",
    );
    assert_eq!(cluster.main.failure("select count(*) from orders").sqlstate, "22012");
    assert_eq!(cluster.main.value("select count(*) > 0 from orders where tenant < 50"), "t");
}

#[test]
fn privileges_and_policies_are_the_parents() {
    let mut cluster = Cluster::new();
    cluster.main.run(
        "grant select on orders, tenant to pg_monitor;
         alter table orders enable row level security; create policy even on orders using (id % 2 = 0);
         set role pg_monitor",
    );
    [NORTH, TOTALS].iter().for_each(|query| cluster.main.assert_same(query));
    assert_eq!(cluster.main.value("select count(*) from orders"), "3000");
    cluster.main.run("reset role; revoke select on orders from pg_monitor; set role pg_monitor");
    assert_eq!(cluster.main.failure(NORTH).sqlstate, "42501");
}

#[test]
fn a_cursor_survives_the_rollback_of_its_first_fetch() {
    let mut cluster = Cluster::new();
    cluster.main.run("begin; declare everything no scroll cursor for select id from orders join tenant t using (id)");
    cluster.main.run("savepoint first; fetch 1 from everything; rollback to first");
    assert_eq!(cluster.main.rows("fetch all from everything").len(), 128);
    cluster.main.run("commit");
}

#[test]
fn what_postgresql_can_do_better_is_left_to_it() {
    let mut cluster = Cluster::new();
    for query in ["select * from orders where id = 7", "select count(*) from orders where tenant = 7"] {
        assert!(!cluster.main.plan(query).is_ours(), "{query}");
    }
    cluster.main.run("set enable_partitionwise_join = on");
    let reason = cluster.main.fallback_reason("select count(*) from orders a join orders b using (tenant, id)");
    assert!(reason.unwrap().expect("a fallback").contains("enable_partitionwise_join"));
    assert!(cluster.main.plan(NORTH).is_ours());
}

#[test]
fn the_tools_count_shards() {
    let mut cluster = Cluster::new();
    cluster.main.run("set enable_nestloop = off; select cascades.reset_statistics()");
    cluster.main.run(NORTH);
    assert_eq!(
        cluster.main.value("select sum(partitions_read), sum(partitions_skipped) from cascades.statistics"),
        "1|5"
    );
    for (query, expected) in [(NORTH, "t|6|1"), (TOTALS, "t|6|6")] {
        let columns = "answers_agree, postgres_partitions, cascades_partitions";
        assert_eq!(cluster.main.value(&format!("select {columns} from cascades.compare($q${query}$q$)")), expected);
    }
}
