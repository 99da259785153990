//! Calls of single functions by OID, for values that have no faster path.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, FmgrInfo, FunctionCallInfoBaseData, NullableDatum, ObjectType, Oid};

use super::node::Ptr;
use super::scratch::Scratch;
use super::version;
use crate::batch::{Arena, Layout};

pub fn argument(value: Option<i64>) -> NullableDatum {
    NullableDatum { value: Datum::from(value.unwrap_or(0)), isnull: value.is_none() }
}

/// `pg_guard_ffi_boundary` for work that may also panic, which must not unwind through that function.
///
/// # Safety
/// `work` owns nothing that needs `Drop` while it calls PostgreSQL unguarded, since an error jumps over it.
pub unsafe fn guarded<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: passed on to the caller.
    unsafe { pg_guard_ffi_boundary(|| catch_unwind(AssertUnwindSafe(work))) }
        .unwrap_or_else(|panic| resume_unwind(panic))
}

/// As [`require_execute`], for a plain function and the current role.
pub fn require_callable(function: Oid) {
    require_execute(function, current_role(), ObjectType::OBJECT_FUNCTION);
}

pub fn current_role() -> Oid {
    // SAFETY: no precondition.
    unsafe { pg_sys::GetUserId() }
}

/// Raises PostgreSQL's error unless the role may run the function. Whatever stands in for a function must ask too.
pub fn require_execute(function: Oid, role: Oid, kind: ObjectType::Type) {
    // SAFETY: these take any OID, and the hook is set only at start-up.
    unsafe {
        if !version::may_execute(function, role) {
            pg_sys::aclcheck_error(pg_sys::AclResult::ACLCHECK_NO_PRIV, kind, pg_sys::get_func_name(function));
        }
        if { pg_sys::object_access_hook }.is_some() {
            pg_sys::RunFunctionExecuteHook(function);
        }
    }
}

/// A function with room for its arguments, in the memory context that was current when it was made.
#[derive(Clone, Copy)]
pub struct Frame(Ptr<FunctionCallInfoBaseData>);

impl Frame {
    /// `expression` tells a polymorphic function its types, and `context` is the node that calls it. Both may be null.
    pub fn new(
        function: Oid,
        count: usize,
        collation: Oid,
        expression: *mut pg_sys::Expr,
        context: *mut pg_sys::Node,
    ) -> Self {
        // SAFETY: both structs are valid when zeroed, and the arguments follow the second.
        unsafe {
            let info = pg_sys::palloc0(size_of::<FmgrInfo>()).cast::<FmgrInfo>();
            pg_sys::fmgr_info(function, info);
            (*info).fn_expr = expression.cast();
            let size = size_of::<FunctionCallInfoBaseData>() + count * size_of::<NullableDatum>();
            let mut frame =
                Ptr::<FunctionCallInfoBaseData>::new(pg_sys::palloc0(size).cast()).expect("palloc succeeds");
            (frame.flinfo, frame.context, frame.fncollation, frame.nargs) = (info, context, collation, count as i16);
            Self(frame)
        }
    }

    pub fn is_strict(self) -> bool {
        // SAFETY: set in `new`.
        unsafe { (*self.0.flinfo).fn_strict }
    }

    pub fn arguments(&mut self) -> &mut [NullableDatum] {
        let count = self.0.nargs as usize;
        // SAFETY: `new` made room for this many.
        unsafe { self.0.args.as_mut_slice(count) }
    }

    /// Calls the function, unless it is strict and an argument is NULL.
    ///
    /// # Safety
    /// The arguments have the function's types, and the caller is inside [`guarded`].
    pub unsafe fn invoke(mut self) -> Option<i64> {
        if self.is_strict() && self.arguments().iter().any(|argument| argument.isnull) {
            return None;
        }
        self.0.isnull = false;
        // SAFETY: passed on to the caller.
        let result = unsafe { (*self.0.flinfo).fn_addr?(self.0.raw()) };
        (!self.0.isnull).then_some(result.value() as i64)
    }
}

/// A function that is given no NULL. Its arguments are live datums of its types, as in a vector.
#[derive(Clone, Copy)]
pub struct Function {
    frame: Frame,
    scratch: Scratch,
}

impl Function {
    pub fn new(function: impl Into<Oid>, count: usize, collation: Oid) -> Self {
        let frame = Frame::new(function.into(), count, collation, std::ptr::null_mut(), std::ptr::null_mut());
        Self { frame, scratch: Scratch::small() }
    }

    /// Tells it which expression it computes. That must outlive it.
    pub fn stand_for(mut self, expression: Ptr) {
        // SAFETY: set in `Frame::new`.
        unsafe { (*self.frame.0.flinfo).fn_expr = expression.raw() }
    }

    /// For a result that is passed by value.
    pub fn call(self, arguments: &[i64]) -> i64 {
        self.call_nullable(arguments).expect("the function returns no NULL")
    }

    pub fn call_nullable(self, arguments: &[i64]) -> Option<i64> {
        self.call_and(arguments, |result| result)
    }

    /// For a varlena, which is copied to `arena`.
    pub fn call_into(self, arguments: &[i64], arena: &mut Arena) -> i64 {
        self.call_and(arguments, |result| Layout::Varlena.copy(result, arena)).expect("the function returns no NULL")
    }

    fn call_and(mut self, arguments: &[i64], keep: impl FnOnce(i64) -> i64) -> Option<i64> {
        self.frame.arguments().iter_mut().zip(arguments).for_each(|(slot, &value)| *slot = argument(Some(value)));
        // SAFETY: the type's contract; the closure holds only references.
        unsafe { self.scratch.run_guarded(|| self.frame.invoke().map(keep)) }
    }
}
