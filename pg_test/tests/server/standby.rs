//! Queries on a hot standby, while it replays writes and DDL.

use pg_test::{Server, Session};

use crate::{JULY_LOANS, library_on};

const PRELOAD: &str = "shared_preload_libraries = 'pg_cascades'";

fn catch_up(standby: &mut Session, primary: &mut Session) {
    // A commit has the log written out as far as it goes.
    let position = primary.value("select pg_current_wal_insert_lsn() from pg_logical_emit_message(true, '', '')");
    standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{position}'"));
}

#[test]
fn a_standby_gives_the_same_answers() {
    let primary_server = Server::start(PRELOAD);
    let mut primary = library_on(&primary_server);
    let standby_server = primary_server.standby(&format!("{PRELOAD}\nmax_standby_streaming_delay = 0"));
    let [mut standby, mut old] = [(); 2].map(|()| primary.connect_to(&standby_server));
    let before = primary.value(JULY_LOANS);
    standby.assert_same(JULY_LOANS);
    standby.run(&format!("prepare july as {JULY_LOANS}"));
    assert_eq!(standby.value("execute july"), before);

    // An older snapshot does not see what is replayed after it.
    old.run(&format!("set pg_cascades.force = on; begin isolation level repeatable read; {JULY_LOANS}"));
    primary.run("update loan set fee = 1 where day between '2024-07-01' and '2024-07-20'");
    catch_up(&mut standby, &mut primary);
    assert_eq!(old.value(JULY_LOANS), before);
    assert_eq!(standby.value("execute july"), primary.value(JULY_LOANS));

    // A conflict with recovery ends the session that is in its way, with its pages pinned, and no other.
    old.run("declare c no scroll cursor for select l.id from loan l join calendar using (day); fetch c");
    primary.run("alter table loan detach partition loan_7");
    catch_up(&mut standby, &mut primary);
    old.failure("fetch all from c");
    assert_eq!(standby.value("execute july"), "0|\\N");

    primary.run("create unlogged table july partition of loan for values from ('2024-07-01') to ('2024-08-01')");
    catch_up(&mut standby, &mut primary);
    assert_eq!(standby.failure("execute july").sqlstate, "0A000");
}
