//! Reads expressions for what they say about partition keys.

use pgrx::pg_sys::{self, BoolExprType, BoolTestType, Datum, NodeTag, NullTestType, Oid};

use super::support::{Member, Relation, Support, Width};
use super::time::Preimage;
use super::tree::{Key, PartitionTree};
use crate::postgres::node::Ptr;
use crate::postgres::{expr, lookup};

/// Something that follows from an expression being true. A number named `operand` is a position in the list of
/// expressions whose values the caller supplies.
pub(super) enum Condition {
    /// With no parts, it says nothing.
    All(Vec<Condition>),
    /// With no arms, it is false.
    Any(Vec<Condition>),
    IsNull {
        key: usize,
    },
    NotNull {
        key: usize,
    },
    OperandIsNull {
        operand: usize,
    },
    Compare {
        comparison: Comparison,
        operand: usize,
    },
    /// The comparison holds for some element of an array.
    SomeElement {
        comparison: Comparison,
        operand: usize,
    },
    EachElement {
        comparison: Comparison,
        operand: usize,
    },
}

const NOTHING: Condition = Condition::All(Vec::new());
const FALSE: Condition = Condition::Any(Vec::new());

/// A strict comparison of a key, or a function of it, with some value.
pub(super) struct Comparison {
    pub key: usize,
    pub relation: Relation,
    pub support: Support,
    /// If there is one, `support` compares with the limits that it gives.
    pub preimage: Option<Preimage>,
}

impl Condition {
    fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            match part {
                Self::All(inner) => flat.extend(inner),
                other => flat.push(other),
            }
        }
        if flat.len() == 1 { flat.remove(0) } else { Self::All(flat) }
    }

    pub fn says_nothing(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// Only what holds under any settings may be concluded.
    Planning,
    Execution,
}

pub(super) struct Reader<'a> {
    keys: &'a [Key],
    /// The keys' expressions, with `Var`s of `varno`.
    patterns: Vec<Ptr>,
    varno: i32,
    phase: Phase,
    pub operands: Vec<Ptr>,
}

fn without_relabel(expression: Ptr) -> Ptr {
    expression.cast::<pg_sys::RelabelType>().and_then(|relabel| relabel.operand()).map_or(expression, without_relabel)
}

impl<'a> Reader<'a> {
    pub fn new(tree: &'a PartitionTree, varno: i32, phase: Phase) -> Self {
        let pattern = |key: &Key| {
            let copy = without_relabel(key.expression).deep_copy();
            // SAFETY: the copy is a valid expression that nothing else uses.
            unsafe { pg_sys::ChangeVarNodes(copy.raw(), 1, varno, 0) };
            copy
        };
        Self { keys: &tree.keys, patterns: tree.keys.iter().map(pattern).collect(), varno, phase, operands: Vec::new() }
    }

    pub fn conjunction(&mut self, parts: &[Ptr]) -> Condition {
        Condition::all(parts.iter().map(|&part| self.read(part)))
    }

    fn read(&mut self, expression: Ptr) -> Condition {
        // SAFETY: no preconditions.
        unsafe { pg_sys::check_stack_depth() };
        let direct = self.truth(expression, true);
        let inferred = if let Some(constant) = expression.cast::<pg_sys::Const>() {
            if constant.constisnull || constant.constvalue.value() == 0 { FALSE } else { NOTHING }
        } else if let Some(logic) = expression.cast::<pg_sys::BoolExpr>() {
            let arguments: Vec<Ptr> = logic.operands().collect();
            match logic.boolop {
                BoolExprType::AND_EXPR => self.conjunction(&arguments),
                BoolExprType::OR_EXPR => self.disjunction(&arguments),
                _ => self.negation(arguments[0]),
            }
        } else if let Some(call) = expression.cast::<pg_sys::OpExpr>() {
            self.operator(call, |comparison, operand| Condition::Compare { comparison, operand })
        } else if let Some(call) = expression.cast::<pg_sys::ScalarArrayOpExpr>() {
            self.array_operator(call)
        } else if let Some(test) = expression.cast::<pg_sys::NullTest>().filter(|test| !test.argisrow) {
            self.null_test(test.operand().expect("a test has an operand"), test.nulltesttype == NullTestType::IS_NULL)
        } else if let Some(test) = expression.cast::<pg_sys::BooleanTest>() {
            self.boolean_test(test.operand().expect("a test has an operand"), test.booltesttype)
        } else {
            NOTHING
        };
        Condition::all([direct, inferred])
    }

    fn disjunction(&mut self, arms: &[Ptr]) -> Condition {
        let known = self.operands.len();
        let useful = |&arm: &Ptr| Some(self.read(arm)).filter(|arm| !arm.says_nothing());
        arms.iter().map(useful).collect::<Option<_>>().map(Condition::Any).unwrap_or_else(|| {
            // An operand that cannot prune is not evaluated, since it might fail.
            self.operands.truncate(known);
            NOTHING
        })
    }

    fn negation(&mut self, argument: Ptr) -> Condition {
        let Some(call) = argument.as_distinct_test() else { return self.truth(argument, false) };
        self.operator(call, |comparison, operand| {
            // Every function that may stand around a key gives null for null, and for nothing else.
            let nulls = vec![Condition::OperandIsNull { operand }, Condition::IsNull { key: comparison.key }];
            Condition::Any(vec![Condition::Compare { comparison, operand }, Condition::All(nulls)])
        })
    }

    fn null_test(&self, argument: Ptr, is_null: bool) -> Condition {
        let test = |key| if is_null { Condition::IsNull { key } } else { Condition::NotNull { key } };
        Condition::all((0..self.keys.len()).filter(|&key| self.is_key(key, argument)).map(test))
    }

    fn boolean_test(&mut self, argument: Ptr, test: BoolTestType::Type) -> Condition {
        match test {
            BoolTestType::IS_TRUE => self.read(argument),
            BoolTestType::IS_FALSE => self.truth(argument, false),
            BoolTestType::IS_UNKNOWN => self.null_test(argument, true),
            BoolTestType::IS_NOT_UNKNOWN => self.null_test(argument, false),
            _ => match self.truth(argument, test == BoolTestType::IS_NOT_FALSE) {
                value if value.says_nothing() => NOTHING,
                value => Condition::Any(vec![value, self.null_test(argument, true)]),
            },
        }
    }

    /// What follows from a boolean expression having a value, if the expression is itself a key.
    fn truth(&mut self, expression: Ptr, value: bool) -> Condition {
        if !(0..self.keys.len()).any(|key| self.is_key(key, expression)) {
            return NOTHING;
        }
        let constant = expr::boolean(Some(value));
        let compare = |comparison, operand| Condition::Compare { comparison, operand };
        self.compare(expression, Oid::from(pg_sys::BooleanEqualOperator), Oid::INVALID, constant, compare)
    }

    fn operator(&mut self, call: Ptr<pg_sys::OpExpr>, make: impl Fn(Comparison, usize) -> Condition) -> Condition {
        let [left, right] = call.operands().collect::<Vec<_>>()[..] else { return NOTHING };
        if self.mentions_table(left) {
            return self.compare(left, call.opno, call.inputcollid, right, make);
        }
        lookup::commutator(call.opno)
            .map_or(NOTHING, |turned| self.compare(right, turned, call.inputcollid, left, make))
    }

    fn array_operator(&mut self, call: Ptr<pg_sys::ScalarArrayOpExpr>) -> Condition {
        let [left, array] = call.operands().collect::<Vec<_>>()[..] else { return NOTHING };
        self.compare(left, call.opno, call.inputcollid, array, |comparison, operand| match call.useOr {
            true => Condition::SomeElement { comparison, operand },
            false => Condition::EachElement { comparison, operand },
        })
    }

    /// One condition for each key that `subject operator value` says something about.
    fn compare(
        &mut self,
        subject: Ptr,
        operator: Oid,
        collation: Oid,
        value: Ptr,
        make: impl Fn(Comparison, usize) -> Condition,
    ) -> Condition {
        let comparisons: Vec<_> =
            (0..self.keys.len()).filter_map(|key| self.comparison(key, subject, operator, collation)).collect();
        let usable = || {
            let volatility = lookup::volatility(operator);
            let stable = self.phase == Phase::Execution && volatility == pg_sys::PROVOLATILE_STABLE;
            lookup::is_strict(operator) && (stable || volatility == pg_sys::PROVOLATILE_IMMUTABLE)
        };
        if comparisons.is_empty() || !usable() || !self.is_operand(value) {
            return NOTHING;
        }
        self.operands.push(value);
        Condition::all(comparisons.into_iter().map(|comparison| make(comparison, self.operands.len() - 1)))
    }

    fn comparison(&self, position: usize, subject: Ptr, operator: Oid, collation: Oid) -> Option<Comparison> {
        let key = &self.keys[position];
        let found = |member: Member, support, preimage| Comparison {
            key: position,
            relation: member.relation,
            support,
            preimage,
        };
        if self.is_key(position, subject) {
            let member = Member::of_key(operator, key)
                .filter(|_| key.collation == Oid::INVALID || key.collation == collation)?;
            let support = Support::new(key, &member)?;
            return Some(found(member, support, None));
        }
        let call = subject.cast::<pg_sys::FuncExpr>()?;
        let around_key = || call.operands().next().is_some_and(|argument| self.is_key(position, argument));
        match call.funcid.to_u32() {
            // The integer families compare and hash across their types.
            pg_sys::F_INT4_INT2 | pg_sys::F_INT8_INT2 | pg_sys::F_INT8_INT4 if around_key() => {
                let member = Member::of_key(operator, key)?;
                let support = Support::new(key, &member)?;
                Some(found(member, support, None))
            }
            pg_sys::F_NUMERIC_INT2
            | pg_sys::F_NUMERIC_INT4
            | pg_sys::F_NUMERIC_INT8
            | pg_sys::F_FLOAT8_INT2
            | pg_sys::F_FLOAT8_INT4
                if around_key() =>
            {
                Width::of_comparison(key.support)?;
                let member = Member::of_type(operator, call.funcresulttype)?;
                let support = Support::after_cast(call.funcid, &member)?;
                Some(found(member, support, None))
            }
            _ => {
                let (width, _) = Width::of_comparison(key.support)?;
                let member = Member::of_type(operator, call.funcresulttype)?;
                let preimage = Preimage::new(subject, member.right_type, |inner| self.is_key(position, inner))?;
                let usable = self.phase == Phase::Execution || !preimage.depends_on_zone();
                usable.then(|| found(member, Support::Integers(width, Width::Eight), Some(preimage)))
            }
        }
    }

    fn is_key(&self, key: usize, expression: Ptr) -> bool {
        let (pattern, expression) = (self.patterns[key], without_relabel(expression));
        match (pattern.cast::<pg_sys::Var>(), expression.cast::<pg_sys::Var>()) {
            (Some(a), Some(b)) => (a.varno, a.varattno, a.varlevelsup) == (b.varno, b.varattno, b.varlevelsup),
            _ => pattern.equals(expression),
        }
    }

    fn mentions_table(&self, expression: Ptr) -> bool {
        expression.contains(&|part| part.cast::<pg_sys::Var>().is_some_and(|var| var.varno == self.varno))
    }

    /// Whether an expression can be evaluated once more, before the table is read.
    fn is_operand(&self, expression: Ptr) -> bool {
        // SAFETY: a valid expression.
        let repeatable = || !unsafe { pg_sys::contain_subplans(expression.raw()) } && !expression.calls_volatile();
        expression.tag() == NodeTag::T_Const || repeatable() && !self.mentions_table(expression)
    }
}

/// The elements of an array that is not null; `None` stands for a null element.
pub(super) fn elements(array: Datum) -> impl Iterator<Item = Option<Datum>> {
    // SAFETY: the operand of an array comparison is an array. The results live in the current memory context.
    unsafe {
        let array = pg_sys::pg_detoast_datum(array.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
        let (mut length, mut by_value, mut align) = (0, false, 0);
        pg_sys::get_typlenbyvalalign((*array).elemtype, &mut length, &mut by_value, &mut align);
        let (mut values, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
        pg_sys::deconstruct_array(
            array,
            (*array).elemtype,
            length.into(),
            by_value,
            align,
            &mut values,
            &mut nulls,
            &mut count,
        );
        (0..count as usize).map(move |index| (!*nulls.add(index)).then(|| *values.add(index)))
    }
}
