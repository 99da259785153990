//! Runs any aggregate through its own transition, combine and final functions.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, AggState, AggStatePerTransData, EState, Expr, ExprContext, Oid};

use super::Definition;
use crate::batch::aggregate::{Accumulator, optional_datums};
use crate::batch::decimal::pack;
use crate::batch::{Arena, Layout, Vector, resize};
use crate::postgres::datum::{Intake, datum_of, layout_of};
use crate::postgres::fmgr::{Frame, argument};
use crate::postgres::list;
use crate::postgres::node::Ptr;
use crate::postgres::scratch::{self, Scratch};
use crate::postgres::version;

unsafe extern "C-unwind" {
    fn build_aggregate_finalfn_expr(
        argument_types: *mut Oid,
        count: c_int,
        state_type: Oid,
        result_type: Oid,
        collation: Oid,
        function: Oid,
        expression: *mut *mut Expr,
    );
}

/// The functions of one aggregate call, ready to run.
pub struct Transition {
    /// What `AggCheckCallContext` and its kin look at.
    caller: Ptr<AggState>,
    advance: Frame,
    combine: Option<Frame>,
    serialization: Option<(Frame, Frame)>,
    finalize: Option<Frame>,
    initial_value: Option<i64>,
    state_layout: Layout,
    /// The state, or its serialized form if it has one.
    partial_state: Intake,
    result: Intake,
    scratch: Scratch,
}

impl Transition {
    pub fn new(definition: &Definition, estate: Ptr<EState>) -> Self {
        let call = definition.call;
        let (state_type, collation) = (call.aggtranstype, call.inputcollid);
        let mut caller = Ptr::<AggState>::make();
        // SAFETY: the structs are valid when zeroed, and `aggargtypes` is a list of OIDs.
        let argument_types: Vec<Oid> = unsafe {
            let shared = pg_sys::palloc0(size_of::<AggStatePerTransData>()).cast::<AggStatePerTransData>();
            (*shared).aggref = call.raw();
            pg_sys::get_typlenbyval(state_type, &raw mut (*shared).transtypeLen, &raw mut (*shared).transtypeByVal);
            (caller.ss.ps.state, caller.curpertrans) = (estate.raw(), shared);
            caller.tmpcontext = pg_sys::CreateExprContext(estate.raw());
            list::oids(call.aggargtypes).collect()
        };
        // Each function takes a first argument and then `rest`, which is the shape that this builder describes.
        let describe = |function: Oid, first: Oid, rest: &[Oid], result: Oid| {
            let (mut expression, count) = (null_mut(), rest.len() + 1);
            let rest = rest.as_ptr().cast_mut();
            // SAFETY: the builder reads `count - 1` types, and makes a `FuncExpr`.
            unsafe {
                pg_guard_ffi_boundary(|| {
                    build_aggregate_finalfn_expr(
                        rest,
                        count as c_int,
                        first,
                        result,
                        collation,
                        function,
                        &mut expression,
                    )
                });
                (Ptr::<pg_sys::FuncExpr>::new(expression.cast()).expect("a new call"), count)
            }
        };
        let prepare = |(expression, count): (Ptr<pg_sys::FuncExpr>, usize)| {
            Frame::new(expression.funcid, count, collation, expression.raw(), caller.raw())
        };
        let frame = |function, first, rest: &[Oid], result| prepare(describe(function, first, rest, result));
        let (mut advance, count) = describe(definition.transition, state_type, &argument_types, state_type);
        // A function that takes `VARIADIC "any"` asks whether its last argument is an array of arguments.
        advance.funcvariadic = call.aggvariadic;
        let (bytes, internal) = (pg_sys::BYTEAOID, pg_sys::INTERNALOID);
        let final_types = if definition.final_extra { &argument_types[..] } else { &[] };
        Self {
            caller,
            advance: prepare((advance, count)),
            combine: definition.combine.map(|function| frame(function, state_type, &[state_type], state_type)),
            serialization: definition.serialization.map(|(serialize, deserialize)| {
                (frame(serialize, internal, &[], bytes), frame(deserialize, bytes, &[internal], internal))
            }),
            finalize: definition.finalize.map(|function| frame(function, state_type, final_types, call.aggtype)),
            initial_value: definition.initial_value.as_ref().map(|text| {
                let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
                // SAFETY: the type's own input function, which does not change the text.
                unsafe {
                    pg_sys::getTypeInputInfo(state_type, &mut input, &mut parameter);
                    pg_sys::OidInputFunctionCall(input, text.as_ptr().cast_mut(), parameter, -1).value() as i64
                }
            }),
            state_layout: layout_of(state_type),
            partial_state: Intake::of(if definition.serialization.is_some() { bytes } else { state_type }),
            result: Intake::of(call.aggtype),
            scratch: Scratch::small(),
        }
    }

    /// Moves `new` into the memory of the states, and frees `old` there.
    ///
    /// # Safety
    /// Both are states, and the caller is inside `scratch.run_guarded`.
    unsafe fn keep(&self, new: Option<i64>, old: Option<i64>) -> Option<i64> {
        if self.state_layout == Layout::ByValue || new == old {
            return new;
        }
        let (new, old) = (argument(new), argument(old));
        let (caller, shared) = (self.caller.raw(), self.caller.curpertrans);
        // SAFETY: passed on to the caller.
        let kept =
            unsafe { version::ExecAggCopyTransValue(caller, shared, new.value, new.isnull, old.value, old.isnull) };
        self.scratch.resume();
        (!new.isnull).then_some(kept.value() as i64)
    }

    /// Takes in the values that are in the frame's arguments after the first.
    ///
    /// # Safety
    /// As for `keep`, and the frame is `advance` or `combine`.
    unsafe fn step(&self, mut frame: Frame, state: &mut State) {
        // SAFETY: passed on to the caller.
        unsafe {
            if frame.is_strict() {
                if frame.arguments()[1..].iter().any(|argument| argument.isnull) {
                    return;
                }
                match state {
                    State::Unset => {
                        let first = frame.arguments()[1].value.value() as i64;
                        return *state = State::of(self.keep(Some(first), None));
                    }
                    State::Null => return,
                    State::Value(_) => {}
                }
            }
            frame.arguments()[0] = argument(state.value());
            *state = State::of(self.keep(frame.invoke(), state.value()));
        }
    }
}

#[derive(Clone, Copy)]
enum State {
    /// NULL, and a strict function's first value takes its place.
    Unset,
    Null,
    Value(i64),
}

impl State {
    fn of(value: Option<i64>) -> Self {
        value.map_or(Self::Null, Self::Value)
    }

    fn value(self) -> Option<i64> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

pub struct TransitionStates {
    transition: Rc<Transition>,
    states: Vec<State>,
    /// Owns what the states point to. The executor shuts it down at the end of the query.
    context: Ptr<ExprContext>,
}

impl TransitionStates {
    pub fn new(transition: Rc<Transition>) -> Self {
        // SAFETY: the executor's state, which the context then belongs to.
        let context = unsafe { Ptr::new(pg_sys::CreateWorkExprContext(transition.caller.ss.ps.state)) };
        Self { transition, states: Vec::new(), context: context.expect("palloc succeeds") }
    }

    /// Runs `work` for each of `count` rows, whose leftovers are freed every few rows.
    fn for_each_row(&mut self, count: usize, mut work: impl FnMut(&Transition, &mut [State], usize)) {
        const ROWS_PER_RESET: usize = 32;
        let transition = &*self.transition;
        { transition.caller }.curaggcontext = self.context.raw();
        for first in (0..count).step_by(ROWS_PER_RESET) {
            pgrx::check_for_interrupts!();
            let rows = first..count.min(first + ROWS_PER_RESET);
            // SAFETY: the closure holds only references. What `AggGetTempMemoryContext` offers lasts for one row.
            unsafe {
                transition.scratch.run_guarded(|| rows.for_each(|row| work(transition, &mut self.states, row)));
                scratch::reset((*transition.caller.tmpcontext).ecxt_per_tuple_memory);
            }
        }
    }

    /// What `function` makes of each state, or the state itself, copied to `arena`.
    fn export(&mut self, groups: &[u32], function: Option<Frame>, intake: Intake, arena: &mut Arena) -> Vec<Vector> {
        let mut values = vec![None; groups.len()];
        self.for_each_row(groups.len(), |_, states, row| {
            let state = states[groups[row] as usize].value();
            let value = function.map_or(state, |mut frame| {
                frame.arguments().fill(argument(None));
                frame.arguments()[0] = argument(state);
                // SAFETY: the function takes a state, and `for_each_row` guards the call.
                unsafe { frame.invoke() }
            });
            values[row] = value.map(|value| intake.keep(datum_of(value), arena));
        });
        vec![optional_datums(values)]
    }
}

fn value_at(vector: &Vector, row: usize) -> Option<i64> {
    (!vector.is_null(row)).then(|| vector.lanes()[row])
}

impl Accumulator for TransitionStates {
    fn grow(&mut self, groups: usize) {
        let first = self.states.len();
        resize(&mut self.states, groups, State::Unset);
        if let Some(initial) = self.transition.initial_value {
            self.for_each_row(groups - first, |transition, states, row| {
                // SAFETY: the initial value is a state.
                states[first + row] = State::of(unsafe { transition.keep(Some(initial), None) });
            });
        }
    }

    fn update(&mut self, groups: &[u32], arguments: &[Vector]) {
        let mut arena = Arena::default();
        let arguments: Vec<Vector> = arguments.iter().map(|vector| pack(vector, &mut arena)).collect();
        self.for_each_row(groups.len(), |transition, states, row| {
            let mut frame = transition.advance;
            for (slot, vector) in frame.arguments()[1..].iter_mut().zip(&arguments) {
                *slot = argument(value_at(vector, row));
            }
            // SAFETY: the arguments are the aggregate's.
            unsafe { transition.step(frame, &mut states[groups[row] as usize]) };
        });
    }

    fn state_layouts(&self) -> Vec<Layout> {
        vec![self.transition.partial_state.layout]
    }

    fn states(&mut self, groups: &[u32], arena: &mut Arena) -> Vec<Vector> {
        let serialize = self.transition.serialization.map(|(serialize, _)| serialize);
        self.export(groups, serialize, self.transition.partial_state, arena)
    }

    fn merge(&mut self, groups: &[u32], partial: &[Vector]) {
        let mut arena = Arena::default();
        let partial = pack(&partial[0], &mut arena);
        let mut combine = self.transition.combine.expect("only combinable aggregates are merged");
        self.for_each_row(groups.len(), |transition, states, row| {
            let mut value = value_at(&partial, row);
            // SAFETY: the value is what `states` made, and the second argument of a deserializer is a dummy.
            unsafe {
                if let Some((_, mut deserialize)) = transition.serialization {
                    deserialize.arguments().copy_from_slice(&[argument(value), argument(Some(0))]);
                    value = deserialize.invoke();
                }
                combine.arguments()[1] = argument(value);
                transition.step(combine, &mut states[groups[row] as usize]);
            }
        });
    }

    fn results(&mut self, groups: &[u32], arena: &mut Arena) -> Vec<Vector> {
        self.export(groups, self.transition.finalize, self.transition.result, arena)
    }

    fn memory(&self) -> usize {
        // SAFETY: a live context.
        size_of_val(&*self.states)
            + unsafe { pg_sys::MemoryContextMemAllocated(self.context.ecxt_per_tuple_memory, true) }
    }

    fn clear(&mut self) {
        self.states = Vec::new();
        // SAFETY: a live context. This also runs what the functions registered with `AggRegisterCallback`.
        unsafe { pg_sys::ReScanExprContext(self.context.raw()) };
    }
}
