//! Which joins to consider: all of them while they are few, and ever fewer as the graph grows.
//!
//! The budget counts joins, not time, so the same query always gets the same plan.

use hashbrown::HashSet;

/// Vertices, one bit each.
pub type Set = u128;

/// The most joins that exhaustive enumeration may make.
const EXACT_BUDGET: usize = 700;
/// The most vertices for which the stretches of the greedy order are tried in every bracketing.
const LINEAR_LIMIT: usize = 20;

pub fn members(set: Set) -> impl Iterator<Item = usize> {
    std::iter::successors((set != 0).then_some(set), |rest| Some(rest & (rest - 1)).filter(|rest| *rest != 0))
        .map(|rest| rest.trailing_zeros() as usize)
}

pub struct Shape<F> {
    /// For an attached vertex, those that must be there before it; otherwise none.
    requires: Vec<Set>,
    neighbours: Vec<Set>,
    rows: F,
}

impl<F: Fn(Set) -> f64> Shape<F> {
    /// `links` are the sets of vertices that conditions connect.
    pub fn new(requires: Vec<Set>, links: &[Set], rows: F) -> Self {
        let mut shape = Shape { neighbours: vec![0; requires.len()], requires, rows };
        links.iter().for_each(|link| shape.connect(*link));
        for at in 0..shape.requires.len() {
            members(shape.requires[at]).for_each(|required| shape.connect(1 << at | 1 << required));
        }
        // Cross products join what no condition does, at the smallest vertex of each part.
        let free =
            (0..shape.requires.len()).filter(|at| shape.requires[*at] == 0).fold(0, |set: Set, at| set | 1 << at);
        let (mut rest, mut smallest) = (free, 0);
        while rest != 0 {
            let mut part = rest & rest.wrapping_neg();
            while shape.around(part) & free != 0 {
                part |= shape.around(part) & free;
            }
            smallest |= members(part)
                .map(|at| 1 << at)
                .min_by(|a, b| (shape.rows)(*a).total_cmp(&(shape.rows)(*b)))
                .unwrap_or(0);
            rest &= !part;
        }
        shape.connect(smallest);
        shape
    }

    fn connect(&mut self, set: Set) {
        members(set).for_each(|at| self.neighbours[at] |= set & !(1 << at));
    }

    fn around(&self, set: Set) -> Set {
        members(set).fold(0, |around, at| around | self.neighbours[at]) & !set
    }

    /// The two sets as the left and the right input of a join, if they can be joined.
    fn oriented(&self, a: Set, b: Set) -> Option<(Set, Set)> {
        let needs = |set: Set| if set.is_power_of_two() { self.requires[set.trailing_zeros() as usize] } else { 0 };
        match (needs(a), needs(b)) {
            (0, needed) if needed & !a == 0 => Some((a, b)),
            (needed, 0) if needed & !b == 0 => Some((b, a)),
            _ => None,
        }
    }

    /// Calls `visit` with each connected set that adds to `set` vertices outside `excluded`, until it says to stop.
    fn grow(&self, set: Set, excluded: Set, visit: &mut dyn FnMut(Set) -> Option<()>) -> Option<()> {
        let frontier = self.around(set) & !excluded;
        let additions = std::iter::successors(Some(0), |last: &Set| Some(last.wrapping_sub(frontier) & frontier))
            .skip(1)
            .take_while(|next| *next != 0);
        additions.clone().try_for_each(|more| visit(set | more))?;
        additions.into_iter().try_for_each(|more| self.grow(set | more, excluded | frontier, visit))
    }

    /// Every pair of connected sets that touch (Moerkotte and Neumann 2006), unless they exceed the budget.
    fn exact(&self) -> Option<Vec<(Set, Set)>> {
        let up_to = |at: usize| Set::MAX >> (Set::BITS as usize - 1 - at);
        let mut pairs = vec![];
        let mut pair_up = |first: Set| {
            let excluded = up_to(first.trailing_zeros() as usize) | first;
            let frontier = self.around(first) & !excluded;
            members(frontier).try_for_each(|at| {
                let mut add = |second: Set| (pairs.len() < EXACT_BUDGET).then(|| pairs.push((first, second)));
                add(1 << at)?;
                self.grow(1 << at, excluded | (up_to(at) & frontier), &mut add)
            })
        };
        for at in (0..self.requires.len()).rev() {
            pair_up(1 << at)?;
            self.grow(1 << at, up_to(at), &mut pair_up)?;
        }
        Some(pairs)
    }

    /// Joins whichever two parts shrink the most, until one is left. Also returns the vertices from left to right.
    fn greedy(&self) -> (Vec<(Set, Set)>, Vec<usize>) {
        struct Part {
            set: Set,
            rows: f64,
            order: Vec<usize>,
            around: Set,
            /// Against each vertex.
            selectivity: Vec<f64>,
        }
        let count = self.requires.len();
        let rows: Vec<f64> = (0..count).map(|at| (self.rows)(1 << at)).collect();
        let part = |at: usize| {
            let against = |other: usize| match self.neighbours[at] >> other & 1 {
                1 => (self.rows)(1 << at | 1 << other) / (rows[at] * rows[other]),
                _ => f64::INFINITY,
            };
            Part {
                set: 1 << at,
                rows: rows[at],
                order: vec![at],
                around: self.neighbours[at],
                selectivity: (0..count).map(against).collect(),
            }
        };
        let mut parts: Vec<Part> = (0..count).map(part).collect();
        let mut joins = vec![];
        while parts.len() > 1 {
            let pairs = (0..parts.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
            let scored = pairs.filter(|&(a, b)| parts[a].around & parts[b].set != 0).filter_map(|(a, b)| {
                let (first, second) = (&parts[a], &parts[b]);
                let selectivity = second.order.iter().map(|at| first.selectivity[*at]).fold(f64::INFINITY, f64::min);
                let (smaller, larger) = (first.rows.min(second.rows), first.rows.max(second.rows));
                // The result's size, with a nudge towards shrinking the large tables first.
                Some((smaller * selectivity * larger.sqrt(), a, b, self.oriented(first.set, second.set)?))
            });
            let (_, a, b, join) =
                scored.min_by(|x, y| x.0.total_cmp(&y.0)).expect("the query's own order is always possible");
            joins.push(join);
            let second = parts.swap_remove(b);
            let first = &mut parts[a];
            first.set |= second.set;
            first.around |= second.around;
            first.rows = (self.rows)(first.set);
            first.order.extend(second.order);
            first.selectivity.iter_mut().zip(second.selectivity).for_each(|(own, other)| *own = own.min(other));
        }
        (joins, parts.remove(0).order)
    }

    /// All ways to split each stretch of `order` in two.
    fn stretches(&self, order: &[usize]) -> Vec<(Set, Set)> {
        let set = |stretch: &[usize]| stretch.iter().fold(0, |set: Set, at| set | 1 << at);
        let stretches = (2..=order.len()).flat_map(|length| order.windows(length));
        let splits =
            stretches.flat_map(|stretch| (1..stretch.len()).map(|cut| (set(&stretch[..cut]), set(&stretch[cut..]))));
        splits.filter(|(left, right)| self.around(*left) & right != 0).collect()
    }
}

/// Joins as (left, right), each after those that make its inputs.
pub fn enumerate(shape: &Shape<impl Fn(Set) -> f64>) -> Vec<(Set, Set)> {
    let mut pairs = shape.exact().unwrap_or_else(|| {
        let (joins, order) = shape.greedy();
        if order.len() <= LINEAR_LIMIT { shape.stretches(&order) } else { joins }
    });
    pairs.sort_by_key(|(left, right)| (left | right).count_ones());
    let mut made = HashSet::new();
    let joins = pairs.into_iter().filter_map(|(a, b)| {
        let is_made = |set: Set| set.is_power_of_two() || made.contains(&set);
        let join = shape.oriented(a, b).filter(|_| is_made(a) && is_made(b))?;
        made.insert(a | b);
        Some(join)
    });
    joins.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joins(requires: Vec<Set>, links: &[Set]) -> Vec<(Set, Set)> {
        enumerate(&Shape::new(requires, links, |set| f64::from(set.count_ones())))
    }

    #[test]
    fn small_graphs_get_every_join_without_a_cross_product() {
        let chain: Vec<Set> = (0..5).map(|at| 3 << at).collect();
        let star: Vec<Set> = (1..6).map(|at| 1 | 1 << at).collect();
        assert_eq!(joins(vec![0; 6], &chain).len(), (6 * 6 * 6 - 6) / 6);
        assert_eq!(joins(vec![0; 6], &star).len(), 5 * (1 << 4));
        assert_eq!(joins(vec![0; 6], &[63]).len(), 301);
    }

    #[test]
    fn an_attached_vertex_comes_on_the_right_after_all_that_it_needs() {
        let joins = joins(vec![0, 0, 0b011], &[0b011]);
        assert_eq!(joins, [(0b001, 0b010), (0b011, 0b100)]);
    }

    #[test]
    fn large_graphs_get_one_join_tree() {
        for links in [vec![Set::MAX], vec![]] {
            let joins = joins(vec![0; 128], &links);
            assert_eq!(joins.len(), 127);
            assert_eq!(joins.last().map(|(left, right)| left | right), Some(Set::MAX));
        }
    }
}
