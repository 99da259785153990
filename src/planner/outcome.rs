//! What became of a statement, and its count in `cascades.statistics`.

use std::time::Duration;

use super::fallback::Fallback;
use super::installation::Installation;

pub enum Outcome {
    Planned,
    FastPath,
    Fallback(Fallback),
}

impl Outcome {
    /// One of each kind, in the order of their counters.
    pub fn all() -> impl Iterator<Item = Outcome> {
        [Outcome::Planned, Outcome::FastPath].into_iter().chain(Fallback::kinds().map(Outcome::Fallback))
    }

    /// `time` is what our optimizer has spent on the statement.
    #[inline(always)]
    pub fn count(&self, installed: Installation, time: Option<Duration>) {
        let position = match self {
            Outcome::Planned => 0,
            Outcome::FastPath => 1,
            Outcome::Fallback(reason) => 2 + reason.position(),
        };
        if let Some(tally) = installed.counters.and_then(|counters| counters.outcomes.get(position)) {
            tally.statements.add(1);
            time.into_iter().for_each(|time| tally.add_time(time));
        }
    }
}
