//! PostgreSQL's own evaluator, run on each row of a batch.

use pgrx::pg_sys::{self, ExprContext, ExprState, Var};

use super::{Rows, Scope, Term, variables};
use crate::batch::{Arena, Batch, Vector};
use crate::executor::edge::value_at;
use crate::postgres::datum::Intake;
use crate::postgres::fmgr::guarded;
use crate::postgres::node::Ptr;
use crate::postgres::slot::Slot;

/// How many rows share their scratch memory and their check for interrupts.
const ROWS_PER_RESET: usize = 16;

pub struct Interpreter {
    state: Ptr<ExprState>,
    context: Ptr<ExprContext>,
    inputs: Vec<Input>,
    intake: Intake,
    arguments: Arena,
    results: Arena,
}

/// A column of the batch, and its place in one of the context's slots.
struct Input {
    column: usize,
    slot: Slot,
    attribute: usize,
}

impl Interpreter {
    /// Call it in the query's memory context.
    pub fn new(expression: Ptr, scope: Scope) -> Self {
        let mut variables = variables(expression);
        variables.sort_by_key(|variable| (variable.varno, variable.varattno));
        variables.dedup_by_key(|variable| (variable.varno, variable.varattno));
        let mut inputs = Vec::new();
        // SAFETY: everything is made in the query's memory context, which outlives the term.
        let (state, context) = unsafe {
            let context = pg_sys::CreateExprContext(scope.owner.state);
            for group in variables.chunk_by(|a, b| a.varno == b.varno) {
                let slot = slot_for(group);
                *match group[0].varno {
                    pg_sys::INNER_VAR => &mut (*context).ecxt_innertuple,
                    pg_sys::OUTER_VAR => &mut (*context).ecxt_outertuple,
                    _ => &mut (*context).ecxt_scantuple,
                } = slot.raw();
                let input = |&v: &Ptr<Var>| Input { column: scope.column(v), slot, attribute: v.varattno as usize - 1 };
                inputs.extend(group.iter().map(input));
            }
            // Only a subquery needs the owner. Without it, no assumption is made about the slots.
            let owner =
                if pg_sys::contain_subplans(expression.raw()) { scope.owner.raw() } else { std::ptr::null_mut() };
            let state = pg_sys::ExecInitExpr(expression.raw(), owner);
            Ptr::new(state).zip(Ptr::new(context)).expect("an expression has a state")
        };
        let intake = Intake::of(expression.result_type());
        Self { state, context, inputs, intake, arguments: Arena::default(), results: Arena::default() }
    }
}

/// A virtual slot with a column for each of the variables, which are sorted. The columns between them are unused.
fn slot_for(variables: &[Ptr<Var>]) -> Slot {
    let width = variables.last().map_or(0, |last| last.varattno);
    // SAFETY: every attribute of the descriptor is initialized before the slot is made.
    unsafe {
        let descriptor = pg_sys::CreateTemplateTupleDesc(width.into());
        for number in 1..=width {
            let variable = variables.iter().find(|variable| variable.varattno == number);
            let (type_oid, modifier) = variable.map_or((pg_sys::INT4OID, -1), |v| (v.vartype, v.vartypmod));
            pg_sys::TupleDescInitEntry(descriptor, number, std::ptr::null(), type_oid, modifier, 0);
        }
        Ptr::new(pg_sys::MakeTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsVirtual)).expect("a new slot")
    }
}

impl Interpreter {
    /// Call it inside [`guarded`].
    #[inline]
    fn evaluate_row(&mut self, batch: &Batch, row: usize) -> Option<i64> {
        for input in &mut self.inputs {
            let (values, nulls) = input.slot.refill();
            (values[input.attribute], nulls[input.attribute]) =
                value_at(&batch.columns[input.column], row, &mut self.arguments);
        }
        let mut null = false;
        // SAFETY: the slots hold every column that the expression reads. After an error, PostgreSQL chooses the
        // memory context anew.
        let datum = unsafe {
            let outer = std::ptr::replace(&raw mut pg_sys::CurrentMemoryContext, self.context.ecxt_per_tuple_memory);
            let datum = self.state.evalfunc.unwrap_unchecked()(self.state.raw(), self.context.raw(), &mut null);
            pg_sys::CurrentMemoryContext = outer;
            datum
        };
        (!null).then(|| self.intake.keep(datum, &mut self.results))
    }
}

impl Term for Interpreter {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        self.results.reset();
        let (mut lanes, mut nulls) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()));
        for chunk in rows.numbers().chunks(ROWS_PER_RESET) {
            let work = || {
                for &row in chunk {
                    let result = self.evaluate_row(rows.batch, row as usize);
                    lanes.push(result.unwrap_or(0));
                    nulls.push(result.is_none());
                }
            };
            // SAFETY: the closure holds only references.
            unsafe { guarded(work) };
            self.arguments.reset();
            // SAFETY: the results have been copied out of it.
            unsafe { pg_sys::MemoryContextReset(self.context.ecxt_per_tuple_memory) };
            pg_sys::check_for_interrupts!();
        }
        Vector::datums(lanes, Some(nulls))
    }
}
