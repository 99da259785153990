//! The loops that kernels share. They have no branches, so that the compiler vectorizes them.

/// Runs `work` compiled for AVX2 and its bit instructions where the processor has them, as far as `work` is inlined here.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2")
        && std::arch::is_x86_feature_detected!("bmi1")
        && std::arch::is_x86_feature_detected!("bmi2")
        && std::arch::is_x86_feature_detected!("popcnt")
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the processor has the features.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Applies `function` to each pair, and tells whether it reported a failure for any.
#[inline(always)]
fn zip_flagged<A: Copy, B: Copy, R>(left: &[A], right: &[B], function: impl Fn(A, B) -> (R, bool)) -> (Vec<R>, bool) {
    let len = left.len().min(right.len());
    let mut results = Vec::with_capacity(len);
    let room = results.spare_capacity_mut();
    let failed = vectorized(
        #[inline(always)]
        || {
            let mut any_failed = 0u64;
            for ((room, &a), &b) in room.iter_mut().zip(left).zip(right) {
                let (result, failed) = function(a, b);
                room.write(result);
                any_failed |= u64::from(failed);
            }
            any_failed != 0
        },
    );
    // SAFETY: the loop wrote that many.
    unsafe { results.set_len(len) };
    (results, failed)
}

#[inline(always)]
pub fn zip<A: Copy, B: Copy, R>(left: &[A], right: &[B], function: impl Fn(A, B) -> R) -> Vec<R> {
    zip_flagged(left, right, |a, b| (function(a, b), false)).0
}

#[inline(always)]
pub fn map<A: Copy, R>(lanes: &[A], function: impl Fn(A) -> R) -> Vec<R> {
    zip(lanes, lanes, |a, _| function(a))
}

/// `function` gives a result and whether it failed. A failure counts only in a row that is not NULL.
#[inline(always)]
pub fn try_zip<A: Copy, B: Copy, R>(
    left: &[A],
    right: &[B],
    nulls: Option<&[bool]>,
    function: impl Fn(A, B) -> (R, bool) + Copy,
) -> Option<Vec<R>> {
    let (results, failed) = zip_flagged(left, right, function);
    let excused = |nulls: &[bool]| left.iter().zip(right).zip(nulls).all(|((&a, &b), &null)| null | !function(a, b).1);
    (!failed || nulls.is_some_and(excused)).then_some(results)
}

#[inline(always)]
pub fn try_map<A: Copy, R>(
    lanes: &[A],
    nulls: Option<&[bool]>,
    function: impl Fn(A) -> (R, bool) + Copy,
) -> Option<Vec<R>> {
    try_zip(lanes, lanes, nulls, |a, _| function(a))
}

/// For work that must not touch a NULL's lane, or is too dear to waste on it. Stops at the first `None`.
#[inline(always)]
pub fn try_rows<R: Default + Clone>(
    rows: usize,
    nulls: Option<&[bool]>,
    mut function: impl FnMut(usize) -> Option<R>,
) -> Option<Vec<R>> {
    let mut results = vec![R::default(); rows];
    for (row, result) in results.iter_mut().enumerate() {
        if !nulls.is_some_and(|nulls| nulls[row]) {
            *result = function(row)?;
        }
    }
    Some(results)
}

/// The row numbers that are paired with true.
#[inline(always)]
pub fn positions(rows: impl ExactSizeIterator<Item = (u32, bool)>) -> Vec<u32> {
    let mut kept = vec![0; rows.len()];
    let mut count = 0;
    for (row, keep) in rows {
        kept[count] = row;
        count += usize::from(keep);
    }
    kept.truncate(count);
    kept
}
