//! Boolean logic, CASE and COALESCE. A part is evaluated only for the rows that reach it.

use pgrx::pg_sys;

use super::{BoxedTerm, Rows, Term};
use crate::batch::decimal::unpack;
use crate::batch::kernels::positions;
use crate::batch::{Arena, NO_ROW, Vector, concatenate};
use crate::postgres::node::Ptr;

/// The rows that have not been given a result yet.
struct Undecided<'a> {
    all: Rows<'a>,
    numbers: Vec<u32>,
    /// By row of the batch: its place among the results, or [`NO_ROW`].
    places: Vec<u32>,
}

impl<'a> Undecided<'a> {
    fn new(all: Rows<'a>) -> Self {
        Self { all, numbers: all.numbers(), places: vec![NO_ROW; all.batch.rows] }
    }

    fn rows(&self) -> Option<Rows<'_>> {
        self.all.only(&self.numbers)
    }

    /// Gives the rows consecutive places.
    fn decide(&mut self, rows: &[u32], first_place: usize) {
        for (&row, place) in rows.iter().zip(first_place as u32..) {
            self.places[row as usize] = place;
        }
        if rows.len() == self.numbers.len() {
            self.numbers.clear();
        } else if !rows.is_empty() {
            self.numbers = positions(self.numbers.iter().map(|&row| (row, self.places[row as usize] == NO_ROW)));
        }
    }

    /// The place of each of the rows that it started with.
    fn into_places(self) -> Vec<u32> {
        match self.all.selection {
            None => self.places,
            Some(selection) => selection.iter().map(|&row| self.places[row as usize]).collect(),
        }
    }
}

/// AND or OR.
pub struct Connective {
    /// The value of an argument that settles the result: false for AND.
    pub decisive: bool,
    pub arguments: Vec<BoxedTerm>,
}

impl Term for Connective {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        let mut undecided = Undecided::new(rows);
        let mut saw_null = vec![false; rows.batch.rows];
        for argument in &mut self.arguments {
            let Some(open) = undecided.rows() else { break };
            let truth = argument.evaluate(open);
            for (&row, &null) in undecided.numbers.iter().zip(truth.nulls.as_deref().unwrap_or_default()) {
                saw_null[row as usize] |= null;
            }
            let settles = |(i, &lane): (usize, &i64)| ((lane != 0) == self.decisive) & !truth.is_null(i);
            let settled = open.having(truth.lanes().iter().enumerate().map(settles));
            undecided.decide(&settled, 0);
        }
        let places = undecided.into_places();
        let lanes = places.iter().map(|&place| ((place != NO_ROW) == self.decisive).into()).collect();
        let null = |(&row, &place): (&u32, &u32)| (place == NO_ROW) & saw_null[row as usize];
        Vector::datums(lanes, Some(rows.numbers().iter().zip(&places).map(null).collect()))
    }

    fn select(&mut self, rows: Rows) -> Vec<u32> {
        if self.decisive { self.select_any(rows) } else { self.select_all(rows) }
    }
}

impl Connective {
    fn select_all(&mut self, rows: Rows) -> Vec<u32> {
        let Some((first, rest)) = self.arguments.split_first_mut() else { return rows.numbers() };
        let mut passed = first.select(rows);
        for argument in rest {
            let Some(open) = rows.only(&passed) else { break };
            passed = argument.select(open);
        }
        passed
    }

    fn select_any(&mut self, rows: Rows) -> Vec<u32> {
        let mut undecided = Undecided::new(rows);
        for argument in &mut self.arguments {
            let Some(open) = undecided.rows() else { break };
            let passed = argument.select(open);
            undecided.decide(&passed, 0);
        }
        rows.having(undecided.into_places().iter().map(|&place| place != NO_ROW))
    }
}

/// NOT, IS TRUE and their like.
pub struct TruthTable {
    /// For false, true and NULL.
    pub outcomes: [Option<bool>; 3],
    pub argument: BoxedTerm,
}

impl Term for TruthTable {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        let truth = self.argument.evaluate(rows);
        let input = |(row, &lane): (usize, &i64)| if truth.is_null(row) { 2 } else { usize::from(lane != 0) };
        let outcomes = truth.lanes().iter().enumerate().map(|row| self.outcomes[input(row)]);
        let nulls = truth.nulls.as_ref().map(|_| outcomes.clone().map(|outcome| outcome.is_none()).collect());
        Vector::datums(outcomes.map(|outcome| (outcome == Some(true)).into()).collect(), nulls)
    }
}

pub struct IsNull {
    pub wanted: bool,
    pub argument: BoxedTerm,
}

impl Term for IsNull {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        let lanes = match self.argument.evaluate(rows).nulls {
            None => vec![(!self.wanted).into(); rows.len()],
            Some(nulls) => nulls.iter().map(|&null| (null == self.wanted).into()).collect(),
        };
        Vector::datums(lanes, None)
    }
}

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
}

impl Term for Case {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        /// Beyond any result, and still other than [`NO_ROW`].
        const FIRST_NULL_PLACE: usize = 1 << 31;
        self.results.arena.reset();
        let mut undecided = Undecided::new(rows);
        let mut results = Vector::default();
        for (condition, result) in &mut self.arms {
            let Some(open) = undecided.rows() else { break };
            let taken = match condition {
                Some(condition) => condition.select(open),
                None if result.is_none() => break,
                None => open.numbers(),
            };
            let Some(taking) = rows.only(&taken) else { continue };
            match result {
                Some(result) if taken.len() == rows.len() => return result.evaluate(taking),
                Some(result) => {
                    undecided.decide(&taken, results.len());
                    self.results.add(&mut results, result.evaluate(taking));
                }
                None => undecided.decide(&taken, FIRST_NULL_PLACE),
            }
        }
        let mut places = undecided.into_places();
        if results.len() == rows.len() {
            return results.take(&places);
        }
        places.iter_mut().for_each(|place| *place = if *place as usize >= FIRST_NULL_PLACE { NO_ROW } else { *place });
        results.take_or_null(&places)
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
        let numbers = rows.numbers();
        for argument in &mut self.arguments {
            let wanted: Vec<u32> = open.iter().map(|&position| numbers[position as usize]).collect();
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
