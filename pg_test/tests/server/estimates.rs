//! Row estimates on data that misleads simple formulas.

use pg_test::{Database, Server};

/// Asserts that the query's estimate is within `factor` of the rows that it returns.
#[track_caller]
fn assert_estimated(database: &mut Database, query: &str, factor: f64) {
    let plan = database.rows(&format!("explain {query}"));
    assert_eq!(plan.last().map(String::as_str), Some("Optimizer: pg_cascades"));
    let (_, figures) = plan[0].split_once(" rows=").expect("a plan has an estimate");
    let estimate: f64 = figures.split(' ').next().unwrap().parse().unwrap();
    let actual: f64 = database.value(&format!("select count(*) from ({query}) q")).parse().unwrap();
    assert!((estimate / actual).max(actual / estimate) < factor, "{estimate} estimated, {actual} returned: {query}");
}

fn with(tables: &str) -> Database<'static> {
    let mut database = Database::on(Server::shared());
    database.run(&format!("{tables}; analyze; set pg_cascades.force = on; set max_parallel_workers_per_gather = 0"));
    database
}

#[test]
fn a_calendar_that_is_longer_than_its_facts() {
    let mut database = with(
        "create table calendar as select i as day, i / 7 as week, i / 365 as year from generate_series(0, 72999) i;
         alter table calendar add primary key (day);
         create table sale as select 36500 + i * 7919 % 1825 as day from generate_series(1, 20000) i",
    );
    assert_estimated(&mut database, "select from sale join calendar using (day) where year = 101", 1.5);
    assert_estimated(&mut database, "select week from sale join calendar using (day) group by week", 1.5);
    assert_estimated(
        &mut database,
        "select from sale join calendar using (day) where week in (select week from calendar where year = 101)",
        1.5,
    );
}

#[test]
fn keys_that_are_common_on_both_sides() {
    let skewed = "select floor(1000 * power(i / 5000.0, 4))::int as post from generate_series(0, 4999) i";
    let mut database = with(&format!("create table vote as {skewed}; create table view as {skewed}"));
    assert_estimated(&mut database, "select from vote join view using (post)", 1.5);
}

#[test]
fn a_foreign_key_of_two_columns() {
    let mut database = with(
        "create table slot (room int, hour int, primary key (room, hour));
         insert into slot select i % 500, i / 10 from generate_series(0, 2999) i;
         create table booking (room int, hour int, foreign key (room, hour) references slot);
         insert into booking select slot.* from slot, generate_series(1, 5)",
    );
    assert_estimated(&mut database, "select from booking join slot using (room, hour)", 1.1);
}

#[test]
fn a_condition_is_counted_once() {
    let mut database = with(
        "create table shop as select i as id, i % 10 as zone from generate_series(0, 999) i;
         create table sale as select i % 1000 as shop, i / 200 as price from generate_series(0, 19999) i",
    );
    assert_estimated(&mut database, "select from sale where price in (1, 2) and (price = 1 or price = 2)", 1.1);
    assert_estimated(
        &mut database,
        "select from sale join shop on id = shop
         where (zone = 1 and price between 10 and 29) or (zone = 2 and price between 50 and 69)",
        1.5,
    );
}

#[test]
fn extended_statistics_are_used() {
    let mut database = with(
        "create table place as select i % 100 as city, i % 100 as zip from generate_series(1, 10000) i;
         create statistics city_zip on city, zip from place",
    );
    assert_estimated(&mut database, "select from place where city = 7 and zip = 7", 1.1);
}

#[test]
fn the_right_to_read_a_table_covers_the_statistics_of_its_leaves() {
    let mut database = with(
        "create table sale (year int, price numeric) partition by list (year);
         create table sale_1 partition of sale for values in (1);
         create table sale_2 partition of sale for values in (2);
         insert into sale select i % 2 + 1, i from generate_series(1, 2000) i;
         grant select on sale to pg_monitor",
    );
    database.run("set role pg_monitor");
    assert_estimated(&mut database, "select from sale where year = 1 and price < 100", 1.5);
}
