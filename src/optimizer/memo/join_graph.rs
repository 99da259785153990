//! A tree of joins as a graph, with a group for each set of its vertices that the enumerator tries.
//!
//! Inner joins reorder freely. The right input of any other join, and a lateral one, is a vertex that is *attached*:
//! it can be joined, as the right input, to any set that holds the vertices it refers to.

use std::rc::Rc;

use hashbrown::HashMap;
use smallvec::{SmallVec, smallvec};

use super::enumerate::{Set, Shape, enumerate, members};
use super::{Group, GroupId, Join, Logical, Memo, Term, Terms};
use crate::optimizer::estimate::{Estimate, Spread, clamp_rows, key_domain};
use crate::optimizer::ir::{Aggregate, ColSet, Comparison, Expr, Facts, JoinKind, Oid, Op, Rel, Strategy, Volatility};

/// The most vertices in one graph. A larger tree is cut into several.
const MAX_JOINED: usize = Set::BITS as usize;

struct Vertex {
    group: GroupId,
    attachment: Option<Attachment>,
    /// Positions in `JoinGraph::classes`.
    classes: Vec<usize>,
}

struct Attachment {
    kind: JoinKind,
    on: Terms,
    requires: Set,
    /// Rows out for each row in.
    factor: f64,
}

/// Expressions that the query makes all equal.
struct Class {
    like: Rc<Comparison>,
    members: Vec<Member>,
    vertices: Set,
}

impl Class {
    fn narrowest(&self, within: Set) -> &Member {
        let members = self.members.iter().filter(|member| within >> member.vertex & 1 == 1);
        members.min_by(|a, b| a.spread.span.total_cmp(&b.spread.span)).expect("the class reaches the set")
    }
}

struct Member {
    vertex: usize,
    expr: Expr,
    ty: Oid,
    spread: Spread,
}

/// Conditions that need the same vertices.
struct Predicate {
    terms: Terms,
    vertices: Set,
    selectivity: f64,
}

#[derive(Default)]
pub struct JoinGraph {
    vertices: Vec<Vertex>,
    classes: Vec<Class>,
    predicates: Vec<Predicate>,
    /// The spreads of all vertices.
    all: Estimate,
    /// By class and member.
    equalities: HashMap<(usize, usize, usize), Rc<Term>>,
    groups: HashMap<Set, GroupId>,
}

impl Memo<'_> {
    pub(super) fn insert_joins(&mut self, rel: &Rel) -> (GroupId, JoinGraph) {
        let mut graph =
            JoinGraph { all: Estimate { rows: f64::INFINITY, ..Estimate::default() }, ..JoinGraph::default() };
        let mut conditions = vec![];
        let everything = graph.collect(self, rel, MAX_JOINED, &mut conditions);
        for (condition, scope) in conditions {
            graph.add_condition(self, condition, scope);
        }
        graph.finish();
        let joins = enumerate(&graph.shape(self));
        for (left, right) in joins {
            self.context.catalog.check_interrupts();
            graph.add_join(self, left, right);
        }
        let top = graph.groups[&everything];
        graph.equalize(self, top);
        (top, graph)
    }

    pub(super) fn add_join(&mut self, join: Join, estimate: Estimate) -> GroupId {
        let exprs = || join.on.iter().chain(&join.above).map(|term| &term.expr);
        let (uses, facts, inputs) = (ColSet::of(exprs()), Facts::of(exprs()), [join.left, join.right]);
        let columns = Op::Join(join.kind, vec![]).columns(inputs.iter().map(|input| &self[*input].columns));
        self.add(Logical::Join(join), &inputs, columns, uses, facts, estimate)
    }
}

impl JoinGraph {
    /// Adds at most `room` vertices for `rel`, and lists its conditions with the vertices below each.
    fn collect<'r>(
        &mut self,
        memo: &mut Memo,
        rel: &'r Rel,
        room: usize,
        conditions: &mut Vec<(&'r Expr, Set)>,
    ) -> Set {
        let start = self.vertices.len();
        match &rel.op {
            // A full join cannot move, so it is only ever the top of a graph of two.
            Op::Join(kind, on) if room > 1 && (*kind != JoinKind::Full || room == MAX_JOINED) => {
                let left =
                    self.collect(memo, &rel.inputs[0], if *kind == JoinKind::Full { 1 } else { room - 1 }, conditions);
                let lateral = self.vertices_of(memo, &rel.inputs[1].outer_columns());
                let right = match *kind == JoinKind::Inner && lateral == 0 {
                    true => self.collect(memo, &rel.inputs[1], room - (self.vertices.len() - start), conditions),
                    false => self.attach(memo, *kind, &rel.inputs[1], on, left, lateral),
                };
                conditions
                    .extend(on.iter().filter(|_| *kind == JoinKind::Inner).map(|condition| (condition, left | right)));
                left | right
            }
            Op::Filter(own) if room > 1 && is_join_filter(own, &rel.inputs[0]) => {
                let below = self.collect(memo, &rel.inputs[0], room, conditions);
                conditions.extend(own.iter().map(|condition| (condition, below)));
                below
            }
            _ => self.add_vertex(memo, rel),
        }
    }

    fn add_vertex(&mut self, memo: &mut Memo, rel: &Rel) -> Set {
        let group = memo.insert_vertex(rel);
        let estimate = &memo[group].estimate;
        let spreads =
            memo[group].columns.iter().filter_map(|column| Some((column, estimate.spread(&Expr::Column(column))?)));
        Rc::make_mut(&mut self.all.spreads).extend(spreads);
        self.vertices.push(Vertex { group, attachment: None, classes: vec![] });
        let set = 1 << (self.vertices.len() - 1);
        self.groups.insert(set, group);
        set
    }

    fn attach(&mut self, memo: &mut Memo, kind: JoinKind, rel: &Rel, on: &[Expr], left: Set, lateral: Set) -> Set {
        let on = if kind == JoinKind::Inner { &[] } else { on };
        let mut requires = lateral | self.vertices_of(memo, &ColSet::of(on));
        if requires == 0 || Facts::of(on).is_volatile() {
            requires |= left;
        }
        let set = self.add_vertex(memo, rel);
        let right = &memo[self.groups[&set]];
        let known = match requires.count_ones() {
            1 => Estimate { spreads: self.all.spreads.clone(), ..memo[self.groups[&requires]].estimate.clone() },
            _ => self.all.clone(),
        };
        let factor = known.join_factor(kind, &right.estimate, &right.columns, on);
        let on = on.iter().cloned().map(Term::new).collect();
        self.vertices.last_mut().expect("just added").attachment = Some(Attachment { kind, on, requires, factor });
        set
    }

    fn vertices_of(&self, memo: &Memo, columns: &ColSet) -> Set {
        let has = |at: &usize| memo[self.vertices[*at].group].columns.intersects(columns);
        (0..self.vertices.len()).filter(has).fold(0, |set, at| set | 1 << at)
    }

    fn attachment(&self, set: Set) -> Option<&Attachment> {
        self.vertices[set.trailing_zeros() as usize].attachment.as_ref().filter(|_| set.is_power_of_two())
    }

    fn add_condition(&mut self, memo: &Memo, condition: &Expr, scope: Set) {
        if self.add_to_class(memo, condition).is_some() {
            return;
        }
        let mut vertices = self.vertices_of(memo, &condition.columns()) & scope;
        if condition.is_volatile()
            || (vertices.count_ones() < 2 && (vertices == 0 || self.attachment(vertices).is_none()))
        {
            vertices = scope;
        }
        let term = Term::new(condition.clone());
        match self.predicates.iter_mut().find(|predicate| predicate.vertices == vertices) {
            Some(predicate) => predicate.terms.push(term),
            None => self.predicates.push(Predicate { terms: smallvec![term], vertices, selectivity: 1.0 }),
        }
    }

    /// Takes an equality between two freely movable vertices, if any two members of the class can then be compared.
    fn add_to_class(&mut self, memo: &Memo, condition: &Expr) -> Option<()> {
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

    fn finish(&mut self) {
        for predicate in &mut self.predicates {
            predicate.selectivity = self.all.selectivity_of_all(predicate.terms.iter().map(|term| &term.expr));
        }
    }

    fn shape(&self, memo: &Memo) -> Shape<impl Fn(Set) -> f64> {
        let mut links: Vec<Set> = self.classes.iter().map(|class| class.vertices).collect();
        links.extend(self.predicates.iter().map(|predicate| predicate.vertices).filter(|set| set.count_ones() <= 3));
        let requires =
            self.vertices.iter().map(|vertex| vertex.attachment.as_ref().map_or(0, |attachment| attachment.requires));
        Shape::new(requires.collect(), &links, |set| self.rows(memo, set))
    }

    /// Depends on the set alone, not on the order in which it was joined.
    fn rows(&self, memo: &Memo, set: Set) -> f64 {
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
            [Spread { span: self.span(own, class, set), ..own.spread }, Spread { span, ..other.spread }]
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

    fn join(&mut self, memo: &Memo, left: Set, right: Set) -> Join {
        let set = left | right;
        // An attached vertex alone has had no condition applied to it.
        let applied_in_right = if self.attachment(right).is_some() { 0 } else { right };
        let is_due = |vertices: Set| vertices & !set == 0 && vertices & !left != 0 && vertices & !applied_in_right != 0;
        let mut due = self.equalities(memo, left, right);
        due.extend(
            self.predicates.iter().filter(|predicate| is_due(predicate.vertices)).flat_map(|p| p.terms.iter().cloned()),
        );
        let (kind, on, above) = match self.attachment(right) {
            Some(attachment) if attachment.kind != JoinKind::Inner => (attachment.kind, attachment.on.clone(), due),
            _ => (JoinKind::Inner, due, smallvec![]),
        };
        Join { kind, left: self.groups[&left], right: self.groups[&right], on, above }
    }

    fn add_join(&mut self, memo: &mut Memo, left: Set, right: Set) {
        let (set, join) = (left | right, self.join(memo, left, right));
        let driven = driven_by_subquery(memo, &join);
        let group = match self.groups.get(&set) {
            Some(group) => {
                memo.groups[group.0].expressions.push(Logical::Join(join));
                *group
            }
            None => memo.add_join(join, Estimate { rows: self.rows(memo, set), ..self.all.clone() }),
        };
        self.groups.insert(set, group);
        memo.groups[group.0].expressions.extend(driven.map(Logical::Join));
    }

    /// The group of all vertices but the `late` ones, and the joins that add those, each with the rows that it makes
    /// of one. Nothing if the enumerator has no such order.
    pub fn postponing(&mut self, memo: &Memo, late: impl Fn(&Group) -> bool) -> Option<(GroupId, Vec<(Join, f64)>)> {
        let is_late = |at: &usize| self.vertices[*at].attachment.is_none() && late(&memo[self.vertices[*at].group]);
        let mut rest = (0..self.vertices.len()).filter(is_late).fold(0, |set: Set, at| set | 1 << at);
        let mut set = (Set::MAX >> (MAX_JOINED - self.vertices.len())) & !rest;
        let early = *self.groups.get(&set).filter(|_| rest != 0 && self.attachment(set).is_none())?;
        let mut joins = vec![];
        while rest != 0 {
            let next = members(rest).map(|at| 1 << at).find(|next| self.groups.contains_key(&(set | next)))?;
            let rows = |set: Set| memo[self.groups[&set]].estimate.rows;
            let factor = rows(set | next) / rows(set);
            joins.push((self.join(memo, set, next), factor));
            (set, rest) = (set | next, rest & !next);
        }
        Some((early, joins))
    }

    /// Enough equalities to make equal all members that the two sets have of each class.
    fn equalities(&mut self, memo: &Memo, left: Set, right: Set) -> Terms {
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

    /// After all joins, the members of a class have the same values, and each vertex has lost those of its dropped rows.
    fn equalize(&self, memo: &mut Memo, top: GroupId) {
        let mut spreads = (*self.all.spreads).clone();
        for class in &self.classes {
            let least = |of: fn(&Spread) -> f64| {
                class.members.iter().map(|member| of(&member.spread)).fold(f64::INFINITY, f64::min)
            };
            for column in class.members.iter().filter_map(|member| member.expr.bare_column()) {
                let (distinct, span) = (least(|spread| spread.distinct), least(|spread| spread.span));
                spreads
                    .entry(column)
                    .and_modify(|spread| *spread = Spread { distinct, span, null_share: 0.0, ..*spread });
            }
        }
        spreads.retain(|column, _| memo[top].columns.contains(*column));
        memo.groups[top.0].estimate.spreads = Rc::new(spreads);
    }
}

/// Whether a filter over `input` can be part of the graph.
fn is_join_filter(conditions: &[Expr], input: &Rel) -> bool {
    matches!(input.op, Op::Join(kind, _) if kind != JoinKind::Full) && {
        let own = input.columns();
        conditions.iter().all(|condition| condition.mentions(&own) && !condition.is_volatile())
    }
}

/// A semi join on equalities is also an inner join with the distinct right rows, which can then drive lookups.
fn driven_by_subquery(memo: &mut Memo, join: &Join) -> Option<Join> {
    if join.kind != JoinKind::Semi
        || !memo.is_seekable(join.left)
        || memo[join.right].outer.intersects(&memo[join.left].columns)
    {
        return None;
    }
    let key = |term: &Rc<Term>| {
        let (comparison, sides) = term.expr.as_equality()?;
        let side = term.side_of(&memo[join.right].columns, &memo[join.left].columns)?;
        let column = sides[side].bare_column().filter(|column| comparison.is_native_to(*column, memo.columns))?;
        memo.context.catalog.group_key(column, comparison, side)
    };
    let mut keys: Vec<_> = join.on.iter().map(key).collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty())?;
    keys.sort_by_key(|key| key.column);
    keys.dedup_by_key(|key| key.column);
    let distinct = memo.add_operator(Op::Aggregate(Aggregate { keys, ..Aggregate::default() }), smallvec![join.right]);
    Some(Join { kind: JoinKind::Inner, left: distinct, right: join.left, ..join.clone() })
}
