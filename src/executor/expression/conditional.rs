//! CASE and COALESCE. A part is evaluated only for the rows that reach it.

use pgrx::pg_sys;

use super::logic::Need;
use super::{BoxedTerm, Rows, Term};
use crate::batch::decimal::unpack;
use crate::batch::kernels::{Mask, positions};
use crate::batch::{Arena, NO_ROW, Vector, concatenate};
use crate::postgres::node::Ptr;

/// Joins the results of the branches.
struct Results {
    is_numeric: bool,
    arena: Arena,
}

impl Results {
    fn new(expression: Ptr) -> Self {
        Self { is_numeric: expression.result_type() == pg_sys::NUMERICOID, arena: Arena::default() }
    }

    fn add(&mut self, results: &mut Vector, more: Vector) {
        concatenate(results, &if self.is_numeric { unpack(&more) } else { more }, &mut self.arena);
    }
}

/// A condition, or `None` for ELSE, and a result, or `None` for NULL.
pub type CompiledArm = (Option<BoxedTerm>, Option<BoxedTerm>);

pub struct Case {
    arms: Vec<CompiledArm>,
    results: Results,
}

impl Case {
    pub fn new(arms: Vec<CompiledArm>, expression: Ptr) -> Self {
        Self { arms, results: Results::new(expression) }
    }

    /// With one WHEN and two cheap results, it is quicker to compute both for all rows and then to choose.
    fn blend(&mut self, rows: Rows) -> Option<Vector> {
        let [(Some(condition), Some(then)), (None, otherwise)] = self.arms.as_mut_slice() else { return None };
        if !then.is_cheap() || otherwise.as_ref().is_some_and(|otherwise| !otherwise.is_cheap()) {
            return None;
        }
        let mut passed_over = !condition.test(rows, Need::Truth).yes;
        let chosen = then.evaluate(rows);
        let Some(otherwise) = otherwise else {
            chosen.nulls.iter().for_each(|nulls| passed_over |= &Mask::of_flags(nulls));
            return Some(Vector::new(chosen.values, Some(passed_over.expand(|bit| bit == 1))));
        };
        let mut both = Vector::default();
        self.results.add(&mut both, chosen);
        self.results.add(&mut both, otherwise.evaluate(rows));
        let mut places = passed_over.expand(|bit| bit as u32 * rows.len() as u32);
        places.iter_mut().zip(0..).for_each(|(place, position)| *place += position);
        Some(both.take(&places))
    }
}

impl Term for Case {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        self.results.arena.reset();
        if let Some(blended) = self.blend(rows) {
            return blended;
        }
        let mut results = Vector::default();
        // By position among `rows`: the place of its result. `open` lists those that no arm has taken.
        let mut places = vec![NO_ROW; rows.len()];
        let mut open: Vec<u32> = (0..rows.len() as u32).collect();
        for (condition, result) in &mut self.arms {
            let numbers = rows.numbers_at(open.clone());
            let Some(reaching) = rows.only(&numbers) else { break };
            let taken = match condition {
                Some(condition) => {
                    let chosen = condition.test(reaching, Need::Truth).yes;
                    let among_open = |mask: &Mask| Rows { selection: Some(&open), ..rows }.numbers_at(mask.positions());
                    let taken = among_open(&chosen);
                    open = among_open(&!chosen);
                    taken
                }
                None => std::mem::take(&mut open),
            };
            let Some(result) = result else { continue };
            if taken.len() == rows.len() {
                return result.evaluate(rows);
            }
            taken.iter().zip(results.len() as u32..).for_each(|(&position, place)| places[position as usize] = place);
            if let Some(taking) = rows.only(&rows.numbers_at(taken)) {
                self.results.add(&mut results, result.evaluate(taking));
            }
        }
        if results.len() == rows.len() { results.take(&places) } else { results.take_or_null(&places) }
    }
}

pub struct Coalesce {
    arguments: Vec<BoxedTerm>,
    results: Results,
}

impl Coalesce {
    pub fn new(arguments: Vec<BoxedTerm>, expression: Ptr) -> Self {
        Self { arguments, results: Results::new(expression) }
    }
}

impl Term for Coalesce {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        self.results.arena.reset();
        let mut results = Vector::default();
        // By position among `rows`: the place of the last value tried. `open` lists those where it was NULL.
        let mut places: Vec<u32> = (0..rows.len() as u32).collect();
        let mut open = places.clone();
        for argument in &mut self.arguments {
            let wanted = rows.numbers_at(open.clone());
            let Some(wanted) = rows.only(&wanted) else { break };
            let values = argument.evaluate(wanted);
            if values.nulls.is_none() && results.is_empty() {
                return values;
            }
            open.iter().zip(results.len() as u32..).for_each(|(&position, place)| places[position as usize] = place);
            open = positions(open.iter().copied().zip(values.nulls.as_deref().unwrap_or_default().iter().copied()));
            self.results.add(&mut results, values);
        }
        let Vector { values, nulls } = results.take(&places);
        Vector { values, nulls: nulls.filter(|_| !open.is_empty()) }
    }
}
