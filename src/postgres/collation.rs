//! What a collation lets the bytes of a string decide.

use std::ffi::{c_char, c_void};

use pgrx::pg_sys::{self, Oid, ffi::pg_guard_ffi_boundary};

/// The start of `pg_locale_struct`, which pgrx does not bind.
#[repr(C)]
struct Locale {
    provider: c_char,
    deterministic: bool,
    collate_is_c: bool,
    ctype_is_c: bool,
    is_default: bool,
    methods: *const c_void,
    /// Meaningful for the libc provider, unless `collate_is_c`.
    libc_locale: *mut c_void,
}

unsafe extern "C-unwind" {
    fn pg_newlocale_from_collation(collation: Oid) -> *const Locale;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Collation {
    pub equal_by_bytes: bool,
    pub ordered_by_bytes: bool,
    /// Only ASCII letters have a case.
    pub ascii_case: bool,
}

impl Collation {
    /// Without a collation nothing holds, and PostgreSQL's functions raise their error.
    pub fn of(collation: Oid) -> Self {
        if collation == Oid::INVALID {
            return Self::default();
        }
        // SAFETY: the call is guarded, and its result is cached for the life of the process.
        let locale = unsafe { &*pg_guard_ffi_boundary(|| pg_newlocale_from_collation(collation)) };
        let libc = locale.provider as u8 == pg_sys::COLLPROVIDER_LIBC;
        Self {
            equal_by_bytes: locale.deterministic,
            ordered_by_bytes: locale.collate_is_c || (libc && has_no_rules(locale)),
            ascii_case: locale.ctype_is_c,
        }
    }
}

/// glibc's `strcoll` is `strcmp` in a locale without collation rules, such as `C.UTF-8`.
#[cfg(target_env = "gnu")]
fn has_no_rules(locale: &Locale) -> bool {
    const NUMBER_OF_COLLATION_RULES: std::ffi::c_int = 3 << 16;
    unsafe extern "C" {
        fn nl_langinfo_l(item: std::ffi::c_int, locale: *mut c_void) -> usize;
    }
    // SAFETY: a live `locale_t`. For this item the result is a 32-bit number in place of a pointer.
    !locale.libc_locale.is_null() && unsafe { nl_langinfo_l(NUMBER_OF_COLLATION_RULES, locale.libc_locale) } as u32 == 0
}

#[cfg(not(target_env = "gnu"))]
fn has_no_rules(_: &Locale) -> bool {
    false
}
