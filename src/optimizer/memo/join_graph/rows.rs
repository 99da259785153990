//! How many rows a set of vertices gives.

use std::rc::Rc;

use smallvec::SmallVec;

use super::JoinGraph;
use super::classes::{Class, Member};
use crate::optimizer::estimate::{Doubt, Spread, clamp_rows, key_domain};
use crate::optimizer::ir::ColSet;
use crate::optimizer::memo::enumerate::{Set, members};
use crate::optimizer::memo::{GroupId, Memo};

impl JoinGraph {
    /// Depends on the set alone, not on the order in which it was joined.
    pub(super) fn rows(&self, memo: &Memo, set: Set) -> f64 {
        let mut rows = 1.0;
        for at in members(set) {
            let vertex = &self.vertices[at];
            rows *= vertex.attachment.as_ref().map_or(memo[vertex.group].estimate.rows, |attachment| attachment.factor);
            rows *= self.key_selectivity(memo, at, set);
            rows = rows.min(f64::MAX.sqrt());
        }
        let applied = self.predicates.iter().filter(|predicate| predicate.vertices & !set == 0);
        clamp_rows(rows * applied.map(|predicate| predicate.selectivity).product::<f64>())
    }

    pub(super) fn doubt(&self, memo: &Memo, set: Set) -> Doubt {
        let own = members(set).map(|at| memo[self.vertices[at].group].estimate.doubt);
        let applied = self.predicates.iter().filter(|predicate| predicate.vertices & !set == 0);
        let guesses = Doubt::of_guesses(applied.flat_map(|predicate| &predicate.terms).map(|term| &term.expr));
        own.chain(members(set).skip(1).map(|_| Doubt::of_join())).sum::<Doubt>() + guesses
    }

    /// Of the equalities between one vertex and those before it in `set`.
    fn key_selectivity(&self, memo: &Memo, at: usize, set: Set) -> f64 {
        let earlier = set & ((1 << at) - 1);
        let shared: SmallVec<[&Class; 2]> = self.classes_of(at).filter(|class| class.vertices & earlier != 0).collect();
        // A key of several columns shows between two vertices that have them all.
        let partners = shared.iter().fold(earlier, |partners, class| partners & class.vertices);
        let partner = if shared.len() > 1 && partners != 0 { partners & partners.wrapping_neg() } else { earlier };
        let pairs: SmallVec<[[&Member; 2]; 2]> =
            shared.iter().map(|class| [class.narrowest(1 << at), class.narrowest(partner)]).collect();
        let spreads = |(class, [own, other]): (&&Class, &[&Member; 2])| {
            let span = self.span(class.narrowest(earlier), class, set);
            let skew = class.skew(earlier);
            [Spread { span: self.span(own, class, set), ..own.spread }, Spread { span, skew, ..other.spread }]
        };
        let keys: SmallVec<[[Spread; 2]; 2]> = shared.iter().zip(&pairs).map(spreads).collect();
        let not_null = keys.iter().flatten().map(|spread| 1.0 - spread.null_share).fold(1.0, f64::min);
        not_null / key_domain(&keys, self.unique_pool(memo, &pairs).filter(|_| partner.is_power_of_two()))
    }

    fn classes_of(&self, at: usize) -> impl Iterator<Item = &Class> {
        self.vertices[at].classes.iter().map(|class| &self.classes[*class])
    }

    /// A member's span within `set`. A join that leaves a stretch of a coarser column, such as some weeks of a
    /// calendar, leaves only a stretch of its days too.
    fn span(&self, member: &Member, own: &Class, set: Set) -> f64 {
        let others = self.classes_of(member.vertex).take(if member.spread.is_in_order { 4 } else { 0 });
        let stretches = others.filter(|class| !std::ptr::eq(*class, own)).filter_map(|class| {
            let coarser = class.narrowest(1 << member.vertex).spread;
            (coarser.rises_with(&member.spread) && coarser.span < member.spread.span)
                .then(|| class.narrowest(set).spread.span / coarser.span)
        });
        (member.spread.span * stretches.fold(1.0, f64::min)).max(1.0)
    }

    /// The size of the largest table that a key of several columns is unique in.
    fn unique_pool(&self, memo: &Memo, pairs: &[[&Member; 2]]) -> Option<f64> {
        let members = pairs.iter().flatten().filter(|_| pairs.len() > 1);
        let columns: ColSet = members.clone().filter_map(|member| member.expr.bare_column()).collect();
        let is_unique = |member: &&&Member| {
            memo[self.vertices[member.vertex].group].estimate.keys.iter().any(|key| key.is_subset(&columns))
        };
        members.filter(is_unique).map(|member| member.spread.pool).reduce(f64::max)
    }

    /// After all joins, the members of a class have the same values, and each vertex has lost those of its dropped rows.
    pub(super) fn equalize(&self, memo: &mut Memo, top: GroupId) {
        let mut spreads = (*self.all.spreads).clone();
        for class in &self.classes {
            let least = |of: fn(&Spread) -> f64| {
                class.members.iter().map(|member| of(&member.spread)).fold(f64::INFINITY, f64::min)
            };
            for column in class.members.iter().filter_map(|member| member.expr.bare_column()) {
                let (distinct, span) = (least(|spread| spread.distinct), least(|spread| spread.span));
                let skew = class.skew(class.vertices);
                spreads
                    .entry(column)
                    .and_modify(|spread| *spread = Spread { distinct, span, null_share: 0.0, skew, ..*spread });
            }
        }
        spreads.retain(|column, _| memo[top].columns.contains(*column));
        memo.groups[top.0].estimate.spreads = Rc::new(spreads);
    }
}
