//! What this code needs of the server that it runs in. Unit tests run without one.

use std::sync::OnceLock;

pub struct Host {
    /// Unwinds if the query has been cancelled, or memory is short.
    pub check_interrupts: fn(),
    pub out_of_memory: fn() -> !,
}

static HOST: OnceLock<Host> = OnceLock::new();

pub fn install(host: Host) {
    HOST.get_or_init(|| host);
}

/// Whatever runs long or allocates much calls this every few milliseconds, before the allocator's spare block is used up.
pub fn check_interrupts() {
    HOST.get().inspect(|host| (host.check_interrupts)());
}

/// Runs a collection's `try_reserve`, and makes an ordinary error of its failure.
#[inline(never)]
pub fn grow<E>(try_reserve: impl FnOnce() -> Result<(), E>) {
    if crate::allocator::fallibly(try_reserve).is_err() {
        HOST.get().map_or_else(|| panic!("out of memory"), |host| (host.out_of_memory)())
    }
}
