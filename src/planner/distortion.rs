//! The hidden settings with which tests distort the optimizer. `docs/testing.md` describes them.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::optimizer::Distortion;

static COST_SEED: GucSetting<i32> = GucSetting::<i32>::new(0);
static PASS_SEED: GucSetting<i32> = GucSetting::<i32>::new(0);
static PLANT_BUG: GucSetting<bool> = GucSetting::<bool>::new(false);

pub fn define() {
    let flags = GucFlags::NO_SHOW_ALL;
    for (name, summary, setting) in [
        (c"pg_cascades.debug_perturb_costs", c"A seed from which costs are scaled at random.", &COST_SEED),
        (c"pg_cascades.debug_skip_passes", c"A seed from which optimizer passes are left out.", &PASS_SEED),
    ] {
        GucRegistry::define_int_guc(name, summary, c"", setting, 0, i32::MAX, GucContext::Userset, flags);
    }
    let (name, summary) = (c"pg_cascades.debug_plant_bug", c"Makes the optimizer fail as a bug would.");
    GucRegistry::define_bool_guc(name, summary, c"", &PLANT_BUG, GucContext::Userset, flags);
}

pub fn current() -> Distortion {
    Distortion { cost_seed: COST_SEED.get() as u32, pass_seed: PASS_SEED.get() as u32, plants_bug: PLANT_BUG.get() }
}
