//! Where the extension acts, and what it says when it is set up wrongly.

use pg_test::{Database, Server};

use crate::JULY_LOANS;

#[test]
fn creating_the_extension_without_preloading_says_what_to_set() {
    let server = Server::start("");
    let failure = Database::without_extension(&server).failure("create extension pg_cascades");
    let (_, hint) = failure.message.split_once("HINT").expect("a hint");
    assert!(hint.contains("shared_preload_libraries"), "{hint}");
}

#[test]
fn it_acts_only_while_the_database_has_the_extension() {
    let mut database = Database::without_extension(Server::shared());
    database.load("library");
    database.run(&format!("set pg_cascades.force = on; prepare july as {JULY_LOANS}"));
    assert!(!database.plan(JULY_LOANS).is_ours());

    database.connect().run("create extension pg_cascades");
    assert!(database.plan(JULY_LOANS).is_ours());

    database.run("begin; drop extension pg_cascades");
    assert!(!database.plan(JULY_LOANS).is_ours());
    database.run("rollback");
    assert!(database.plan("execute july").is_ours());

    database.connect().run("drop extension pg_cascades");
    assert!(!database.plan(JULY_LOANS).is_ours());
}
