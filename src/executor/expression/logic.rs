//! Three-valued logic, on masks.

use super::range::Range;
use super::{BoxedTerm, Rows, Term};
use crate::batch::Vector;
use crate::batch::kernels::Mask;

/// What the caller of a boolean term has to know.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Only where it is true. The term may then call a row false that is NULL, or the reverse.
    Truth,
    Value,
}

/// By position among the rows. No row is in both masks.
pub struct Truth {
    pub yes: Mask,
    pub unknown: Option<Mask>,
}

impl Truth {
    /// The result of a strict test, whose bits mean nothing where its argument is NULL.
    pub fn unless_null(mut yes: Mask, nulls: Option<&[bool]>) -> Self {
        let unknown = nulls.map(Mask::of_flags);
        unknown.iter().for_each(|unknown| yes &= &!unknown.clone());
        Self { yes, unknown }
    }

    fn negated(self) -> Self {
        let mut not_false = self.yes;
        self.unknown.iter().for_each(|unknown| not_false |= unknown);
        Self { yes: !not_false, unknown: self.unknown }
    }

    pub fn into_vector(self) -> Vector {
        let nulls = self.unknown.filter(|unknown| unknown.count() > 0).map(|unknown| unknown.expand(|bit| bit == 1));
        Vector::datums(self.yes.expand(|bit| bit as i64), nulls)
    }
}

/// AND or OR. An argument that is not cheap sees only the rows that those before it left open.
pub struct Connective {
    is_and: bool,
    arguments: Vec<BoxedTerm>,
    is_cheap: bool,
}

impl Connective {
    pub fn or(arguments: Vec<BoxedTerm>) -> Self {
        Self { is_and: false, is_cheap: arguments.iter().all(|argument| argument.is_cheap()), arguments }
    }

    /// Adjacent bounds on one column become one test.
    pub fn and(mut arguments: Vec<BoxedTerm>) -> Self {
        arguments.dedup_by(|later, earlier| {
            earlier.as_range().zip(later.as_range()).is_some_and(|(earlier, later)| Range::absorb(earlier, later))
        });
        Self { is_and: true, ..Self::or(arguments) }
    }

    pub fn is_empty(&self) -> bool {
        self.arguments.is_empty()
    }
}

/// The argument's truth for at least the `open` rows, of which there are `count`.
fn test_among(argument: &mut dyn Term, rows: Rows, open: &Mask, count: usize, need: Need) -> Truth {
    // Testing a row in place costs far less than picking it out.
    let worth_picking = count * if rows.selection.is_some() { 2 } else { 16 } < rows.len();
    if count == rows.len() || (argument.is_cheap() && !worth_picking) {
        return argument.test(rows, need);
    }
    let positions = open.positions();
    let numbers = rows.selection.map(|_| rows.numbers_at(positions.clone()));
    let truth = argument.test(Rows { selection: Some(numbers.as_ref().unwrap_or(&positions)), ..rows }, need);
    let scatter = |mask: Mask| mask.scattered(&positions, rows.len());
    Truth { yes: scatter(truth.yes), unknown: truth.unknown.filter(|_| need == Need::Value).map(scatter) }
}

impl Term for Connective {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        self.test(rows, Need::Value).into_vector()
    }

    fn test(&mut self, rows: Rows, need: Need) -> Truth {
        if let [only] = self.arguments.as_mut_slice() {
            return only.test(rows, need);
        }
        let mut open = !Mask::empty(rows.len());
        let mut unknown: Option<Mask> = None;
        for argument in &mut self.arguments {
            let count @ 1.. = open.count() else { break };
            let truth = test_among(&mut **argument, rows, &open, count, need);
            let mut undecided = if self.is_and { truth.yes } else { !truth.yes };
            if let Some(nulls) = truth.unknown.filter(|_| need == Need::Value) {
                undecided |= &nulls;
                *unknown.get_or_insert_with(|| Mask::empty(rows.len())) |= &nulls;
            }
            open &= &undecided;
        }
        // The open rows are true for AND and false for OR, unless some argument was NULL.
        unknown.iter_mut().for_each(|unknown| *unknown &= &open);
        let decided = Truth { yes: !open, unknown };
        if self.is_and { decided.negated() } else { decided }
    }

    fn is_cheap(&self) -> bool {
        self.is_cheap
    }
}

/// NOT, IS TRUE and their like.
pub struct TruthTable {
    /// For false, true and NULL. Only NULL may give NULL.
    pub outcomes: [Option<bool>; 3],
    pub argument: BoxedTerm,
}

impl Term for TruthTable {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        self.test(rows, Need::Value).into_vector()
    }

    fn test(&mut self, rows: Rows, _: Need) -> Truth {
        let truth = self.argument.test(rows, Need::Value);
        let was_true = truth.yes.clone();
        let Truth { yes: was_false, unknown } = truth.negated();
        let mut yes = Mask::empty(rows.len());
        for (input, outcome) in [Some(&was_false), Some(&was_true), unknown.as_ref()].into_iter().zip(self.outcomes) {
            input.into_iter().filter(|_| outcome == Some(true)).for_each(|input| yes |= input);
        }
        Truth { yes, unknown: unknown.filter(|_| self.outcomes[2].is_none()) }
    }

    fn is_cheap(&self) -> bool {
        self.argument.is_cheap()
    }
}

pub struct IsNull {
    pub wanted: bool,
    pub argument: BoxedTerm,
}

impl Term for IsNull {
    fn evaluate(&mut self, rows: Rows) -> Vector {
        self.test(rows, Need::Value).into_vector()
    }

    fn test(&mut self, rows: Rows, _: Need) -> Truth {
        let nulls = self.argument.evaluate(rows).nulls.map_or_else(|| Mask::empty(rows.len()), |n| Mask::of_flags(&n));
        Truth { yes: if self.wanted { nulls } else { !nulls }, unknown: None }
    }

    fn is_cheap(&self) -> bool {
        self.argument.is_cheap()
    }
}
