//! Asks for memory before it is needed.

pub(super) const CACHE_LINE: usize = 64;

#[inline(always)]
pub(super) fn prefetch(start: *const u8, cache_lines: usize) {
    for _line in (0..cache_lines).map(|line| start.wrapping_add(line * CACHE_LINE)) {
        // SAFETY: a hint, which is harmless at any address.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch(_line.cast(), std::arch::x86_64::_MM_HINT_T0)
        };
    }
}

/// Where the next pages probably are. Loops that decode the present ones ask for a line of it with each tuple, so
/// that the processor and the memory work at the same time.
#[derive(Clone, Copy, Default)]
pub(super) struct Upcoming {
    pub start: usize,
    pub end: usize,
}

impl Upcoming {
    /// The part for a loop of so many steps to ask for.
    #[inline]
    pub fn share(&mut self, steps: usize) -> Share {
        let share = Share { next: self.start, step: if self.start < self.end { CACHE_LINE } else { 0 } };
        self.start += steps * share.step;
        share
    }
}

#[derive(Clone, Copy)]
pub(super) struct Share {
    next: usize,
    step: usize,
}

impl Share {
    #[inline(always)]
    pub fn step(&mut self) {
        prefetch(self.next as *const u8, 1);
        self.next += self.step;
    }
}
