//! Finds the leaves that conditions leave, given the values of their operands.

use fixedbitset::FixedBitSet;
use pgrx::pg_sys::{self, Datum};
use smallvec::SmallVec;

use super::bounds::{self, Fact, Probe, Test};
use super::condition::{Comparison, Condition, Phase, Reader, elements};
use super::support::Relation;
use super::tree::{Child, PartitionTree};
use crate::postgres::node::Ptr;

/// Positions in a list of leaves.
pub type LeafSet = FixedBitSet;

/// How many facts of a conjunction are carried into each arm of a disjunction within it. The limit keeps two long
/// lists from taking quadratic time.
const CARRIED_FACTS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Null,
    Known(Datum),
    /// It may be anything.
    Unknown,
}

impl Value {
    pub fn new(datum: Datum, is_null: bool) -> Self {
        if is_null { Self::Null } else { Self::Known(datum) }
    }
}

/// A conjunction, prepared for one tree. It lives no longer than the memory context in which it was made.
pub struct Pruner {
    condition: Condition,
    operands: Vec<Ptr>,
}

impl Pruner {
    /// `Var`s of `varno` are numbered as in the root. Any others are taken for values known at run time.
    pub fn new(tree: &PartitionTree, varno: i32, conjuncts: &[Ptr]) -> Self {
        Self::read(Reader::new(tree, varno, Phase::Execution), conjuncts)
    }

    pub(super) fn for_planning(tree: &PartitionTree, varno: i32, conjuncts: &[Ptr]) -> Self {
        Self::read(Reader::new(tree, varno, Phase::Planning), conjuncts)
    }

    fn read(mut reader: Reader, conjuncts: &[Ptr]) -> Self {
        Self { condition: reader.conjunction(conjuncts), operands: reader.operands }
    }

    /// The expressions whose values `add_selected` needs, in order.
    pub fn operands(&self) -> &[Ptr] {
        &self.operands
    }

    /// The leaves that remain possible while only the constant operands are known.
    pub fn select_by_constants(&self, tree: &PartitionTree) -> LeafSet {
        let value = |operand: &Ptr| match operand.cast::<pg_sys::Const>() {
            Some(constant) => Value::new(constant.constvalue, constant.constisnull),
            None => Value::Unknown,
        };
        let mut leaves = LeafSet::with_capacity(tree.leaves().len());
        self.add_selected(tree, &self.operands.iter().map(value).collect::<Vec<_>>(), &mut leaves);
        leaves
    }

    /// Adds the leaves that may hold a row for which the conjunction is true. It may leave garbage in the current
    /// memory context.
    pub fn add_selected(&self, tree: &PartitionTree, values: &[Value], leaves: &mut LeafSet) {
        Search { tree, values }.add(&self.condition, &[], leaves);
    }

    /// The keys that the conjunction confines to some values.
    pub(super) fn narrowed_keys(&self) -> Vec<usize> {
        fn keys(condition: &Condition) -> Vec<usize> {
            match condition {
                Condition::All(parts) | Condition::Any(parts) => parts.iter().flat_map(keys).collect(),
                Condition::IsNull { key } => vec![*key],
                Condition::NotNull { .. } | Condition::OperandIsNull { .. } => vec![],
                Condition::Compare { comparison, .. }
                | Condition::SomeElement { comparison, .. }
                | Condition::EachElement { comparison, .. } => {
                    Vec::from_iter((comparison.relation != Relation::Unequal).then_some(comparison.key))
                }
            }
        }
        keys(&self.condition)
    }
}

type Facts = SmallVec<[Fact; 4]>;

/// A disjunction that waits until the facts beside it are known.
enum Choice<'a> {
    Arms(&'a [Condition]),
    Elements(&'a Comparison, Datum),
}

/// No row can satisfy the condition.
struct Contradiction;

struct Search<'a> {
    tree: &'a PartitionTree,
    values: &'a [Value],
}

impl<'a> Search<'a> {
    /// Disjunctions are split here and not at each level, so that one arm's facts meet in the same leaf.
    fn add(&self, condition: &'a Condition, known: &[Fact], leaves: &mut LeafSet) {
        let (mut facts, mut choices) = (Facts::from_slice(known), Vec::new());
        if self.gather(condition, &mut facts, &mut choices).is_err() {
            return;
        }
        let carried = &facts[..facts.len().min(CARRIED_FACTS)];
        match &choices[..] {
            [] => self.descend(0, &facts, leaves),
            [only] if carried.len() == facts.len() => self.add_choice(only, carried, leaves),
            _ => {
                let mut common = LeafSet::with_capacity(leaves.len());
                self.descend(0, &facts, &mut common);
                for choice in &choices {
                    let mut chosen = LeafSet::with_capacity(leaves.len());
                    self.add_choice(choice, carried, &mut chosen);
                    common.intersect_with(&chosen);
                }
                leaves.union_with(&common);
            }
        }
    }

    fn add_choice(&self, choice: &Choice<'a>, known: &[Fact], leaves: &mut LeafSet) {
        match *choice {
            Choice::Arms(arms) => arms.iter().for_each(|arm| self.add(arm, known, leaves)),
            Choice::Elements(comparison, array) => {
                for element in elements(array).flatten() {
                    pg_sys::check_for_interrupts!();
                    let mut facts = Facts::from_slice(known);
                    if compare(comparison, Value::Known(element), &mut facts).is_ok() {
                        self.descend(0, &facts, leaves);
                    }
                }
            }
        }
    }

    fn gather(
        &self,
        condition: &'a Condition,
        facts: &mut Facts,
        choices: &mut Vec<Choice<'a>>,
    ) -> Result<(), Contradiction> {
        match *condition {
            Condition::All(ref parts) => parts.iter().try_for_each(|part| self.gather(part, facts, choices))?,
            Condition::Any(ref arms) => choices.push(Choice::Arms(arms)),
            Condition::IsNull { key } => facts.push(Fact { key, test: Test::IsNull }),
            Condition::NotNull { key } => facts.push(Fact { key, test: Test::NotNull }),
            Condition::OperandIsNull { operand } => {
                if let Value::Known(_) = self.values[operand] {
                    return Err(Contradiction);
                }
            }
            Condition::Compare { ref comparison, operand } => compare(comparison, self.values[operand], facts)?,
            Condition::SomeElement { ref comparison, operand } => match self.values[operand] {
                Value::Known(array) => choices.push(Choice::Elements(comparison, array)),
                other => compare(comparison, other, facts)?,
            },
            Condition::EachElement { ref comparison, operand } => match self.values[operand] {
                Value::Known(array) => elements(array)
                    .try_for_each(|element| compare(comparison, element.map_or(Value::Null, Value::Known), facts))?,
                Value::Null => return Err(Contradiction),
                // The array may be empty, and then even a null key passes.
                Value::Unknown => {}
            },
        }
        Ok(())
    }

    fn descend(&self, level: usize, facts: &[Fact], leaves: &mut LeafSet) {
        let level = &self.tree.levels[level];
        if facts.is_empty() {
            return leaves.insert_range(level.leaves.clone());
        }
        let mut below = SmallVec::<[u32; 8]>::new();
        bounds::search(level, facts, &mut |index| match level.children[index] {
            Child::Leaf(leaf) => leaves.insert(leaf as usize),
            Child::Level(level) => below.push(level),
        });
        below.sort_unstable();
        below.dedup();
        below.into_iter().for_each(|level| self.descend(level as usize, facts, leaves));
    }
}

/// Adds the facts that follow from a comparison with a value.
fn compare(comparison: &Comparison, value: Value, facts: &mut Facts) -> Result<(), Contradiction> {
    let Comparison { key, relation, support, ref preimage } = *comparison;
    let fact = |relation, value| Fact { key, test: Test::Compare(relation, Probe { value, support }) };
    let not_null = Fact { key, test: Test::NotNull };
    match (value, preimage) {
        (Value::Null, _) => return Err(Contradiction),
        (Value::Unknown, _) => facts.push(not_null),
        (Value::Known(value), None) => facts.push(fact(relation, value)),
        (Value::Known(value), Some(preimage)) => {
            let limits = preimage.limits(relation, value);
            facts.push(not_null);
            facts.extend(limits.low.map(|low| fact(Relation::AtLeast, Datum::from(low))));
            facts.extend(limits.high.map(|high| fact(Relation::AtMost, Datum::from(high))));
        }
    }
    Ok(())
}
