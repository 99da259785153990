//! A collation's locale, which pgrx does not bind.

use std::ffi::{c_char, c_void};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};

pub struct Locale {
    pub deterministic: bool,
    pub collate_is_c: bool,
    pub ctype_is_c: bool,
    /// For the libc provider, its `locale_t`, or null for the process's own. Meaningless if `collate_is_c`.
    pub libc: Option<*mut c_void>,
}

/// The start of `pg_locale_struct`.
#[repr(C)]
struct Raw {
    provider: c_char,
    deterministic: bool,
    #[cfg(feature = "pg18")]
    collate_is_c: bool,
    #[cfg(feature = "pg18")]
    ctype_is_c: bool,
    #[cfg(feature = "pg18")]
    _is_default: bool,
    #[cfg(feature = "pg18")]
    _methods: *const c_void,
    libc: *mut c_void,
}

unsafe extern "C-unwind" {
    fn pg_newlocale_from_collation(collation: Oid) -> *const Raw;
    #[cfg(not(feature = "pg18"))]
    fn lc_collate_is_c(collation: Oid) -> bool;
    #[cfg(not(feature = "pg18"))]
    fn lc_ctype_is_c(collation: Oid) -> bool;
}

impl Locale {
    pub fn of(collation: Oid) -> Locale {
        // SAFETY: the calls are guarded, and the struct is cached for the life of the process.
        unsafe {
            // Before 18, the database's default has none if its provider is libc.
            let raw = pg_guard_ffi_boundary(|| pg_newlocale_from_collation(collation)).as_ref();
            let (collate_is_c, ctype_is_c) = cfg_select! {
                feature = "pg18" => raw.map_or((false, false), |raw| (raw.collate_is_c, raw.ctype_is_c)),
                _ => pg_guard_ffi_boundary(|| (lc_collate_is_c(collation), lc_ctype_is_c(collation))),
            };
            let libc = raw.map_or(Some(std::ptr::null_mut()), |raw| {
                (raw.provider as u8 == pg_sys::COLLPROVIDER_LIBC).then_some(raw.libc)
            });
            Locale { deterministic: raw.is_none_or(|raw| raw.deterministic), collate_is_c, ctype_is_c, libc }
        }
    }
}
