//! A tree of joins as a graph, with a group for each set of its vertices that the enumerator tries.
//!
//! Inner joins reorder freely. The right input of any other join, and a lateral one, is a vertex that is *attached*:
//! it can be joined, as the right input, to any set that holds the vertices it refers to.

mod classes;
mod rows;

use std::rc::Rc;

use hashbrown::HashMap;
use smallvec::smallvec;

use self::classes::Class;
use super::enumerate::{Set, Shape, enumerate, members};
use super::{GroupId, Join, Logical, Memo, Term, Terms};
use crate::optimizer::estimate::{Estimate, Spread};
use crate::optimizer::ir::{Aggregate, ColSet, Expr, Facts, JoinKind, Op, Rel};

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
    /// A semi join's first key on the left, before and after the join.
    narrows: Option<(Spread, Spread)>,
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
            self.context.catalog.check_interrupts();
            graph.add_condition(self, condition, scope);
        }
        graph.finish(self);
        let joins = enumerate(&graph.shape(self));
        for (left, right) in joins {
            self.context.catalog.take_step();
            graph.add_join(self, left, right);
        }
        let top = graph.groups[&everything];
        self.groups[top.0].estimate.spreads = graph.spreads(self, everything);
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
        let narrowed = |condition: &Expr| {
            let (_, _, own, other) = condition.as_equality().and(condition.split(&right.columns))?;
            let key = self.all.spread(other)?;
            Some((key, key.meeting(right.estimate.spread(own)?)))
        };
        let narrows = on.iter().find_map(narrowed).filter(|_| kind == JoinKind::Semi);
        let on = on.iter().cloned().map(Term::new).collect();
        self.vertices.last_mut().expect("just added").attachment =
            Some(Attachment { kind, on, requires, factor, narrows });
        set
    }

    pub fn vertices_of(&self, memo: &Memo, columns: &ColSet) -> Set {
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

    fn finish(&mut self, memo: &Memo) {
        for at in 0..self.predicates.len() {
            let Predicate { terms, vertices, .. } = &self.predicates[at];
            self.predicates[at].selectivity = self.selectivity(memo, terms, *vertices);
        }
    }

    fn shape(&self, memo: &Memo) -> Shape<impl Fn(Set) -> f64> {
        let mut links: Vec<Set> = self.classes.iter().map(|class| class.vertices).collect();
        links.extend(self.predicates.iter().map(|predicate| predicate.vertices).filter(|set| set.count_ones() <= 3));
        let requires =
            self.vertices.iter().map(|vertex| vertex.attachment.as_ref().map_or(0, |attachment| attachment.requires));
        Shape::new(requires.collect(), &links, |set| {
            memo.context.catalog.check_interrupts();
            self.rows(memo, set)
        })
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
            None => {
                let (rows, doubt) = (self.rows(memo, set), self.doubt(memo, set));
                memo.add_join(join, Estimate { rows, doubt, ..self.all.clone() })
            }
        };
        self.groups.insert(set, group);
        memo.groups[group.0].expressions.extend(driven.map(Logical::Join));
    }

    pub fn everything(&self) -> Set {
        Set::MAX >> (MAX_JOINED - self.vertices.len())
    }

    pub fn largest_free_vertex(&self, memo: &Memo) -> Set {
        let free = members(self.everything()).map(|at| 1 << at).filter(|vertex| self.attachment(*vertex).is_none());
        let rows = |vertex: &Set| memo[self.groups[vertex]].estimate.rows;
        free.max_by(|a, b| rows(a).total_cmp(&rows(b))).expect("the first vertex is free")
    }

    /// The group of all vertices but the `late` ones, and the joins that add those, each with the rows that it makes
    /// of one. Nothing if the enumerator has no such order. An attached vertex alone is the right input of one join.
    pub fn postponing(&mut self, memo: &Memo, mut late: Set) -> Option<(GroupId, Vec<(Join, f64)>)> {
        let mut set = self.everything() & !late;
        let early = *self.groups.get(&set).filter(|_| late != 0)?;
        let mut joins = vec![];
        while late != 0 {
            let is_attached = self.attachment(set).is_some();
            let next = match is_attached {
                true => self.groups.contains_key(&late).then_some(late)?,
                false => members(late).map(|at| 1 << at).find(|next| self.groups.contains_key(&(set | next)))?,
            };
            let rows = |set: Set| memo[self.groups[&set]].estimate.rows;
            let factor = rows(set | next) / rows(set);
            joins.push((if is_attached { self.join(memo, next, set) } else { self.join(memo, set, next) }, factor));
            (set, late) = (set | next, late & !next);
        }
        Some((early, joins))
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
