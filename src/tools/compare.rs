//! `cascades.compare`: one query under both planners.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use hashbrown::HashSet;
use pgrx::IntoDatum;
use pgrx::pg_sys::{Oid, Query};

use super::digest::Digest;
use super::{only_query, refuse};
use crate::postgres::function::{Call, text_value};
use crate::postgres::hooks::Request;
use crate::postgres::node::Ptr;
use crate::postgres::planning::is_ours;
use crate::postgres::scratch::Scratch;
use crate::postgres::slot::Slot;
use crate::postgres::{lookup, statement};
use crate::{executor, planner};

pub fn compare(call: Call) {
    let text = call.text(0);
    let ([theirs, ours], times, reason) = statement::without_effects(|| {
        let subject = Subject { query: only_query(&text), text: &text };
        // A read-only transaction does not stop one that takes a lock or writes to another server.
        if subject.query.node().calls_volatile() {
            refuse("a query that calls a volatile function cannot be compared".into());
        }
        statement::set_local(c"pg_cascades.on_fallback", c"silent");
        // The first runs also warm the caches, so that neither timed run pays for the other.
        let (runs, times) = (both_ways(|| subject.observe()), both_ways(|| subject.time()));
        let reason = (!runs[1].is_ours).then(|| planner::why_passed_on(Request::of(subject.query, &text)));
        (runs, times, reason)
    });
    let [their_time, our_time] = times.map(|time| time.as_micros() as f64 / 1e3);
    call.return_rows([[
        (theirs.answer == ours.answer).into_datum(),
        (theirs.answer.rows as i64).into_datum(),
        their_time.into_datum(),
        our_time.into_datum(),
        (theirs.partitions.len() as i64).into_datum(),
        (ours.partitions.len() as i64).into_datum(),
        reason.as_deref().and_then(text_value),
    ]]);
}

fn both_ways<T>(run: impl Fn() -> T) -> [T; 2] {
    [c"off", c"on"].map(|value| {
        statement::set_local(c"pg_cascades.enable", value);
        run()
    })
}

struct Subject<'a> {
    query: Ptr<Query>,
    text: &'a CStr,
}

struct Observation {
    is_ours: bool,
    answer: Digest,
    partitions: HashSet<Oid>,
}

impl Subject<'_> {
    fn time(&self) -> Duration {
        let started = Instant::now();
        statement::run(statement::plan(self.query, self.text), self.text);
        started.elapsed()
    }

    fn observe(&self) -> Observation {
        let outputs: Vec<_> = self.query.targets().filter(|target| !target.resjunk).collect();
        let types: Vec<Oid> = outputs.iter().filter_map(|output| output.value()).map(Ptr::result_type).collect();
        // From the first key that is not returned, the order cannot be seen.
        let position = |reference| outputs.iter().position(|output| output.ressortgroupref == reference);
        let sort_keys: Vec<usize> = self.query.order_by().map_while(|key| position(key.tleSortGroupRef)).collect();

        let (mut answer, mut partitions, mut garbage) = (Digest::default(), HashSet::new(), Scratch::new());
        let take_row = |slot: Slot| {
            garbage.run(|| {
                let print =
                    |((value, is_null), ty): ((_, bool), &Oid)| (!is_null).then(|| statement::printed(value, *ty));
                answer.add(&slot.columns().zip(&types).map(print).collect::<Vec<_>>(), &sort_keys);
            })
        };
        let plan = statement::plan(self.query, self.text);
        statement::observe(plan, self.text, take_row, |node| partitions.extend(executor::tables_read(node)));
        partitions.retain(|table| lookup::is_leaf_partition(*table));
        Observation { is_ours: is_ours(plan), answer, partitions }
    }
}
