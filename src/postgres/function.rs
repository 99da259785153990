//! Functions that SQL can call: their arguments, and the rows that they return.

use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, Datum, FunctionCallInfoBaseData, ReturnSetInfo};

use super::expr;
use super::node::Ptr;

/// Exports each `fn(Call)` under a name that an SQL script can give.
macro_rules! sql_functions {
    ($($symbol:ident = $function:path;)*) => {$(
        const _: () = {
            use pgrx::pg_sys::{Datum, FunctionCallInfo, Pg_finfo_record};

            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn calling_convention() -> &'static Pg_finfo_record {
                &Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $symbol(call: FunctionCallInfo) -> Datum {
                // SAFETY: PostgreSQL's own argument.
                unsafe { $crate::postgres::function::run($function, call) }
            }
        };
    )*};
}
pub(crate) use sql_functions;

/// # Safety
/// PostgreSQL is making this call, and the caller's frame holds nothing that needs dropping.
pub unsafe fn run(function: fn(Call), call: pg_sys::FunctionCallInfo) -> Datum {
    // SAFETY: passed on to the caller.
    unsafe {
        let work = || function(Call(Ptr::new(call).expect("there is a call")));
        super::error::keeping_errors_whole(|| pgrx::pgrx_extern_c_guard(work));
    }
    Datum::null()
}

#[derive(Clone, Copy)]
pub struct Call(Ptr<FunctionCallInfoBaseData>);

impl Call {
    /// An argument of type `text` of a strict function, in the server's encoding.
    pub fn text(self, position: usize) -> CString {
        // SAFETY: the call has so many arguments, and the function's declaration gives this one that type.
        unsafe {
            let argument = &self.0.args.as_slice(self.0.nargs as usize)[position];
            CStr::from_ptr(pg_sys::text_to_cstring(argument.value.cast_mut_ptr())).to_owned()
        }
    }

    /// Makes `rows` the result of a function that is declared to return a set with such columns.
    pub fn return_rows<const N: usize>(self, rows: impl IntoIterator<Item = [Option<Datum>; N]>) {
        // SAFETY: PostgreSQL raises an error unless the caller takes a set, and then sets up its store and descriptor.
        unsafe {
            pg_sys::InitMaterializedSRF(self.0.raw(), pg_sys::MAT_SRF_USE_EXPECTED_DESC);
            let result = &*self.0.resultinfo.cast::<ReturnSetInfo>();
            assert_eq!((*result.setDesc).natts as usize, N, "the function is declared with other columns");
            for row in rows {
                let mut values = row.map(|value| value.unwrap_or(Datum::null()));
                let mut nulls = row.map(|value| value.is_none());
                pg_sys::tuplestore_putvalues(result.setResult, result.setDesc, values.as_mut_ptr(), nulls.as_mut_ptr());
            }
        }
    }
}

/// A `text` value. Names reach Rust through a lossy conversion, so only a UTF-8 database gets more than ASCII back.
pub fn text_value(text: &str) -> Option<Datum> {
    // SAFETY: reads a global of this one thread.
    let is_utf8 = unsafe { pg_sys::GetDatabaseEncoding() } == pg_sys::pg_enc::PG_UTF8 as i32;
    let text = text.replace(|character: char| !is_utf8 && !character.is_ascii(), "?");
    // SAFETY: a terminated string, which is copied.
    Some(Datum::from(unsafe { pg_sys::cstring_to_text(expr::text(text)) }))
}
