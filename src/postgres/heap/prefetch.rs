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

/// Has the operating system map some shared memory into this process. Until then a prefetch fetches nothing, and
/// costs a walk of the page tables each time. Every parallel worker starts out so.
///
/// # Safety
/// The bytes can be read.
#[inline]
pub(super) unsafe fn map_in(start: *const u8, bytes: usize) {
    const SYSTEM_PAGE: usize = 4096;
    for offset in (0..bytes).step_by(SYSTEM_PAGE) {
        // SAFETY: passed on to the caller. The value is not used, so a concurrent write does no harm.
        unsafe { start.add(offset).read_volatile() };
    }
}

/// Where the next pages probably are. Loops that decode the present ones ask for a line of it with each tuple, so
/// that the processor and the memory work at the same time.
#[derive(Clone, Copy, Default)]
pub(super) struct Upcoming {
    start: usize,
    end: usize,
}

impl Upcoming {
    /// # Safety
    /// The bytes can be read.
    pub unsafe fn new(start: *const u8, bytes: usize) -> Self {
        // SAFETY: passed on to the caller.
        unsafe { map_in(start, bytes) };
        Self { start: start as usize, end: start as usize + bytes }
    }

    /// The part for a loop of so many steps to ask for. Once nothing is left, it asks for a line that it has.
    #[inline]
    pub fn share(&mut self, steps: usize) -> Share {
        let (next, bytes) = (self.start, (self.end - self.start).min(steps * CACHE_LINE));
        self.start += bytes;
        if bytes == 0 {
            Share { next: &raw const *self as usize, step: 0 }
        } else {
            Share { next, step: bytes / steps }
        }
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
