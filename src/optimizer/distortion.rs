//! Lets tests steer the optimizer to plans that it would seldom choose. Each of them must give the same answer.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;

/// A cost may seem this many times greater or smaller.
const GREATEST_FACTOR: f64 = 3.0;

/// A seed of zero distorts nothing.
#[derive(Clone, Copy, Default)]
pub struct Distortion {
    pub cost_seed: u32,
    pub pass_seed: u32,
    pub plants_bug: bool,
}

/// From 0 to 1.
fn chance(seed: u32, subject: impl Hash) -> f64 {
    FixedState::with_seed(seed.into()).hash_one(subject) as f64 / u64::MAX as f64
}

impl Distortion {
    /// What a cost seems to be when plans are compared.
    #[inline]
    pub fn apparent(self, cost: f64) -> f64 {
        match self.cost_seed {
            0 => cost,
            seed => cost * GREATEST_FACTOR.powf(2.0 * chance(seed, cost.to_bits()) - 1.0),
        }
    }

    /// Each seed leaves out about a third of the passes.
    pub fn skips(self, pass: &str) -> bool {
        assert!(!self.plants_bug, "a planted bug");
        self.pass_seed != 0 && chance(self.pass_seed, pass) < 1.0 / 3.0
    }
}
