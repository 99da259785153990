//! Equalities between vertices, kept as classes so that any two members can be joined directly.

use std::rc::Rc;

use smallvec::SmallVec;

use super::JoinGraph;
use crate::optimizer::estimate::Spread;
use crate::optimizer::ir::{Comparison, Expr, Oid, Strategy, Volatility};
use crate::optimizer::memo::enumerate::{Set, members};
use crate::optimizer::memo::{Memo, Term, Terms};

/// Expressions that the query makes all equal.
pub struct Class {
    like: Rc<Comparison>,
    pub members: Vec<Member>,
    pub vertices: Set,
}

impl Class {
    fn within(&self, set: Set) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| set >> member.vertex & 1 == 1)
    }

    pub fn narrowest(&self, set: Set) -> &Member {
        self.within(set).min_by(|a, b| a.spread.span.total_cmp(&b.spread.span)).expect("the class reaches the set")
    }

    /// Its values once the vertices in `set` are joined.
    pub fn joined(&self, set: Set) -> Spread {
        self.within(set).map(|member| member.spread).reduce(Spread::meeting).expect("the class reaches the set")
    }
}

pub struct Member {
    pub vertex: usize,
    pub expr: Expr,
    ty: Oid,
    pub spread: Spread,
}

impl JoinGraph {
    /// Takes an equality between two freely movable vertices, if any two members of the class can then be compared.
    pub(super) fn add_to_class(&mut self, memo: &Memo, condition: &Expr) -> Option<()> {
        let (comparison, sides) = condition.as_equality()?;
        let member = |at: usize| {
            let set = self.vertices_of(memo, &sides[at].columns());
            let is_free = set.is_power_of_two() && self.attachment(set).is_none() && !sides[at].has_subquery();
            let (vertex, ty) = (set.trailing_zeros() as usize, comparison.types[at]);
            Some(Member {
                vertex,
                expr: sides[at].clone(),
                ty,
                spread: self.all.spread(&sides[at]).filter(|_| is_free)?,
            })
        };
        let pair = [member(0)?, member(1)?];
        let is_transitive = comparison.family.is_some()
            && !comparison.nulls_match
            && comparison.facts.volatility == Volatility::Immutable;
        if !is_transitive || condition.is_volatile() || pair[0].vertex == pair[1].vertex {
            return None;
        }
        let holds = |class: &usize, wanted: &Member| {
            let class = &self.classes[*class];
            (class.like.family, class.like.collation) == (comparison.family, comparison.collation)
                && class.members.iter().any(|member| member.expr == wanted.expr)
        };
        let found = pair
            .each_ref()
            .map(|member| self.vertices[member.vertex].classes.iter().copied().find(|class| holds(class, member)));
        let mut types: Vec<Oid> =
            found.iter().flatten().flat_map(|class| &self.classes[*class].members).chain(&pair).map(|m| m.ty).collect();
        types.sort_unstable();
        types.dedup();
        let compares = |a: Oid, b: Oid| {
            let equality = memo.context.catalog.comparison(comparison, [a, b], Strategy::Equal);
            equality.is_some_and(|found| {
                found.facts.volatility == Volatility::Immutable && found.hashable == comparison.hashable
            })
        };
        if types.len() > 1 && !types.iter().all(|a| types.iter().all(|b| compares(*a, *b))) {
            return None;
        }

        let target = found[0].or(found[1]).unwrap_or_else(|| {
            self.classes.push(Class { like: comparison.clone(), members: vec![], vertices: 0 });
            self.classes.len() - 1
        });
        for (member, class) in pair.into_iter().zip(found) {
            let joining = match class {
                Some(class) if class == target => vec![],
                Some(class) => {
                    self.classes[class].vertices = 0;
                    std::mem::take(&mut self.classes[class].members)
                }
                None => vec![member],
            };
            for member in joining {
                let listed = &mut self.vertices[member.vertex].classes;
                listed.retain(|listed| Some(*listed) != class && *listed != target);
                listed.push(target);
                self.classes[target].vertices |= 1 << member.vertex;
                self.classes[target].members.push(member);
            }
        }
        Some(())
    }

    /// Enough equalities to make equal all members that the two sets have of each class.
    pub(super) fn equalities(&mut self, memo: &Memo, left: Set, right: Set) -> Terms {
        let smaller = if left.count_ones() < right.count_ones() { left } else { right };
        let mut classes: SmallVec<[usize; 4]> =
            members(smaller).flat_map(|at| self.vertices[at].classes.iter().copied()).collect();
        classes.retain(|class| self.classes[*class].vertices & left != 0 && self.classes[*class].vertices & right != 0);
        classes.sort_unstable();
        classes.dedup();
        let mut terms = Terms::new();
        for id in classes {
            let class = &self.classes[id];
            // Once two vertices of a side have been joined on the class, one member speaks for all.
            let speakers = |side: Set| -> SmallVec<[usize; 2]> {
                let own = (0..class.members.len()).filter(|at| side >> class.members[*at].vertex & 1 == 1);
                own.take(if (class.vertices & side).is_power_of_two() { usize::MAX } else { 1 }).collect()
            };
            let (lefts, rights) = (speakers(left), speakers(right));
            for (a, b) in lefts.iter().map(|a| (*a, rights[0])).chain(rights[1..].iter().map(|b| (lefts[0], *b))) {
                let (a, b) = (a.min(b), a.max(b));
                let term = self.equalities.entry((id, a, b)).or_insert_with(|| {
                    let (a, b) = (&class.members[a], &class.members[b]);
                    let comparison = match class.like.types == [a.ty, b.ty] {
                        true => class.like.clone(),
                        false => memo
                            .context
                            .catalog
                            .comparison(&class.like, [a.ty, b.ty], Strategy::Equal)
                            .expect("checked for the class"),
                    };
                    Term::new(Expr::compare(comparison, a.expr.clone(), b.expr.clone()))
                });
                terms.push(term.clone());
            }
        }
        terms
    }
}
