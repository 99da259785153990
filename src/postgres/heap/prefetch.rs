//! Asks for memory before it is needed.

pub(super) const PAGE_BYTES: usize = pgrx::pg_sys::BLCKSZ as usize;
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

/// The pages that probably come next. Loops that decode the present ones ask for a line of those with each tuple, so
/// that the processor and the memory work at the same time.
#[derive(Default)]
pub(super) struct Upcoming {
    /// They are mapped in. The last is wanted first.
    pub pages: Vec<*const u8>,
}

impl Upcoming {
    /// Calls `work` for each item, with its position, and asks for so many lines each time.
    #[inline(always)]
    pub fn along<T>(&mut self, items: &mut [T], lines: usize, mut work: impl FnMut(usize, &mut T)) {
        let mut position = 0;
        for chunk in items.chunks_mut(PAGE_BYTES / CACHE_LINE / lines) {
            // Once nothing is left, it asks for lines that it has.
            let (mut line, step) =
                self.pages.pop().map_or((chunk.as_ptr().cast(), 0), |page| (page, lines * CACHE_LINE));
            for item in chunk {
                prefetch(line, lines);
                work(position, item);
                (line, position) = (line.wrapping_add(step), position + 1);
            }
        }
    }

    /// As `map` and `collect`.
    #[inline(always)]
    pub fn map<T, R>(&mut self, items: &mut [T], mut function: impl FnMut(&mut T) -> R) -> Vec<R> {
        let mut results = Vec::<R>::with_capacity(items.len());
        let room = results.as_mut_ptr();
        // SAFETY: each position is written once, and there is room for all.
        unsafe {
            self.along(
                items,
                1,
                #[inline(always)]
                |position, item| room.add(position).write(function(item)),
            );
            results.set_len(items.len());
        }
        results
    }
}
