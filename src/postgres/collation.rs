//! What a collation lets the bytes of a string decide.

use std::ffi::c_void;

use pgrx::pg_sys::{self, Oid};

use super::version::Locale;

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
        let locale = Locale::of(collation);
        Self {
            equal_by_bytes: locale.deterministic,
            ordered_by_bytes: locale.collate_is_c || locale.libc.is_some_and(has_no_rules),
            ascii_case: locale.ctype_is_c,
        }
    }
}

/// glibc's `strcoll` is `strcmp` in a locale without collation rules, such as `C.UTF-8`. Null is the process's.
#[cfg(target_env = "gnu")]
fn has_no_rules(locale: *mut c_void) -> bool {
    const NUMBER_OF_COLLATION_RULES: std::ffi::c_int = 3 << 16;
    unsafe extern "C" {
        fn nl_langinfo(item: std::ffi::c_int) -> usize;
        fn nl_langinfo_l(item: std::ffi::c_int, locale: *mut c_void) -> usize;
    }
    // SAFETY: a live `locale_t`. For this item the result is a 32-bit number in place of a pointer.
    let rules = unsafe {
        match locale.is_null() {
            true => nl_langinfo(NUMBER_OF_COLLATION_RULES),
            false => nl_langinfo_l(NUMBER_OF_COLLATION_RULES, locale),
        }
    };
    rules as u32 == 0
}

#[cfg(not(target_env = "gnu"))]
fn has_no_rules(_: *mut c_void) -> bool {
    false
}

/// Whether `upper` and `lower` treat the letters of ASCII as English does. Turkish, for one, does not.
pub fn has_usual_ascii_case(collation: Oid) -> bool {
    use crate::batch::datum::{payload, varlena_of};
    let alphabet = Vec::from_iter((b'a'..=b'z').chain(b'A'..=b'Z'));
    let mut arena = crate::batch::Arena::default();
    let text = super::datum::datum_of(varlena_of(&alphabet, &mut arena));
    let gives = |function: u32, expected: Vec<u8>| {
        // SAFETY: both functions take a text and return a new one.
        let result = unsafe { pg_sys::OidFunctionCall1Coll(function.into(), collation, text) };
        payload(result.value() as i64) == Some(&expected)
    };
    collation != Oid::INVALID
        && gives(pg_sys::F_LOWER_TEXT, alphabet.to_ascii_lowercase())
        && gives(pg_sys::F_UPPER_TEXT, alphabet.to_ascii_uppercase())
}
