//! How much a scan reads, and what it reports.

use pg_test::Database;

fn parcels() -> Database<'static> {
    let mut database = Database::create();
    database.run(
        "create table parcel with (autovacuum_enabled = off) as
           select i as id, hashint8(i)::bigint << 20 as tag, repeat('x', 80) as label from generate_series(1, 30000) i;
         create table wanted as select id, tag from parcel where id % 10000 = 1;
         set pg_cascades.force = on; set pg_cascades.batch = force;
         set max_parallel_workers_per_gather = 0; set enable_nestloop = off; set enable_mergejoin = off",
    );
    database.run("vacuum (freeze, analyze) parcel, wanted");
    database
}

/// The pages of `parcel` that a query pins, and the tuples that it is given, by the server's statistics.
fn work_of(database: &mut Database, query: &str) -> (i64, i64) {
    let counts = |database: &mut Database| {
        let mut count =
            |function| database.value(&format!("select {function}('parcel'::regclass)")).parse::<i64>().unwrap();
        (count("pg_stat_get_xact_blocks_fetched"), count("pg_stat_get_xact_tuples_returned"))
    };
    database.run("begin");
    let before = counts(database);
    database.run(query);
    let after = counts(database);
    database.run("commit");
    (after.0 - before.0, after.1 - before.1)
}

#[test]
fn a_full_scan_is_counted_as_postgresql_counts_it() {
    let mut database = parcels();
    let query = "select sum(id) from parcel";
    // Later scans find their buffers by guessing.
    let ours = [(); 4].map(|()| work_of(&mut database, query));
    database.run("set pg_cascades.enable = off");
    assert_eq!(ours, [work_of(&mut database, query); 4]);
}

#[test]
fn a_limit_reads_few_pages() {
    let (pages, _) = work_of(&mut parcels(), "select id from parcel where id % 7 = 0 limit 5");
    assert!(pages < 5, "{pages}");
}

#[test]
fn a_filter_is_exact_for_dense_keys_and_close_for_sparse_ones() {
    let mut database = parcels();
    let dense = database.analyze("select count(*) from parcel join wanted using (id)");
    assert!(dense.contains("(bitmap, rows removed: 29997)"), "{dense}");
    let sparse = database.analyze("select count(*) from parcel join wanted using (tag)");
    assert!(sparse.contains("(bloom, rows removed: 299"), "{sparse}");
}

#[test]
fn few_keys_are_looked_up_in_an_index_and_many_are_not() {
    let mut database = parcels();
    let query = "select count(*) from parcel join wanted using (id)";
    database.run("create index on parcel (id)");
    assert_eq!(work_of(&mut database, query), (3, 3));
    database.run("insert into wanted select i from generate_series(1, 30000, 10) i");
    assert_eq!(work_of(&mut database, query).1, 30000);
}
