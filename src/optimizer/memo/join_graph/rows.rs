//! How many rows a set of vertices gives.

use std::rc::Rc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::JoinGraph;
use super::classes::{Class, Member};
use crate::optimizer::estimate::{Doubt, Spread, clamp_rows, key_domain};
use crate::optimizer::ir::{ColId, ColSet, Expr};
use crate::optimizer::memo::enumerate::{Set, members};
use crate::optimizer::memo::{Memo, Terms};

/// Further equalities with one vertex leave its estimate as it is.
const MOST_KEYS: usize = 6;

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
        let shared: SmallVec<[&Class; 2]> =
            self.classes_of(at).filter(|class| class.vertices & earlier != 0).take(MOST_KEYS).collect();
        // A key of several columns shows between two vertices that have them all.
        let partners = shared.iter().fold(earlier, |partners, class| partners & class.vertices);
        let partner = if shared.len() > 1 && partners != 0 { partners & partners.wrapping_neg() } else { earlier };
        let pairs: SmallVec<[[&Member; 2]; 2]> =
            shared.iter().map(|class| [class.narrowest(1 << at), class.narrowest(partner)]).collect();
        let spreads = |(class, [own, other]): (&&Class, &[&Member; 2])| {
            let span = self.span(class.narrowest(earlier), class, set);
            let skew = class.joined(earlier).skew;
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
        let attached = self.semi_joined_keys(member.vertex, if member.spread.is_in_order { set } else { 0 });
        let attached =
            attached.filter(|(key, _)| key.rises_with(&member.spread)).map(|(key, left)| left.span / key.span);
        (member.spread.span * stretches.chain(attached).fold(1.0, f64::min)).max(1.0)
    }

    /// The keys of one vertex that the semi joins in `set` narrow, before and after.
    fn semi_joined_keys(&self, at: usize, set: Set) -> impl Iterator<Item = (Spread, Spread)> {
        let attachments = members(set).filter_map(|other| self.vertices[other].attachment.as_ref());
        attachments.filter(move |attachment| attachment.requires == 1 << at).filter_map(|attachment| attachment.narrows)
    }

    /// The share of joined rows that pass `terms`.
    pub(super) fn selectivity(&self, memo: &Memo, terms: &Terms, vertices: Set) -> f64 {
        // Each vertex has already met its part of an OR, and all that is left to ask is that they met the same arm.
        let agreement = |condition: &Expr| {
            let has_part = |at: &usize| condition.implied_for(&memo[self.vertices[*at].group].columns).is_some();
            let parts = members(vertices).filter(has_part).count() as i32;
            (parts > 1).then(|| (condition.args().len() as f64).powi(1 - parts))
        };
        let conditions = terms.iter().map(|term| &term.expr);
        let (split, whole): (Vec<&Expr>, Vec<&Expr>) = conditions.partition(|condition| agreement(condition).is_some());
        split.into_iter().filter_map(agreement).product::<f64>() * self.all.selectivity_of_all(whole)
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

    /// The spreads once the vertices in `set` are joined. The members of a class then have the same values, and a
    /// vertex has lost those of its other columns that only its dropped rows had.
    pub fn spreads(&self, memo: &Memo, set: Set) -> Rc<HashMap<ColId, Spread>> {
        let mut spreads = HashMap::new();
        for (at, group) in members(set).map(|at| (at, &memo[self.vertices[at].group])) {
            let own = group.columns.iter().filter_map(|column| Some((column, *self.all.spreads.get(&column)?)));
            let keys =
                self.classes_of(at).take(MOST_KEYS).map(|class| (class.narrowest(1 << at).spread, class.joined(set)));
            let keys: SmallVec<[_; 2]> = keys.chain(self.semi_joined_keys(at, set)).collect();
            spreads.extend(own.map(|(column, spread)| {
                (
                    column,
                    keys.iter().fold(spread, |spread, (key, left)| spread.after_join(key, left, group.estimate.rows)),
                )
            }));
        }
        for class in self.classes.iter().filter(|class| (class.vertices & set).count_ones() > 1) {
            let Spread { distinct, span, skew, .. } = class.joined(set);
            for column in class.members.iter().filter_map(|member| member.expr.bare_column()) {
                let equalize =
                    |spread: &mut Spread| *spread = Spread { distinct, span, skew, null_share: 0.0, ..*spread };
                spreads.entry(column).and_modify(equalize);
            }
        }
        Rc::new(spreads)
    }
}
