//! Stops a scan early when its parent wants only the least or greatest value of a range key.

use crate::executor::spec::Ends;

/// Reads the leaves from the low end, then from the high end, each time until a partition has given a row.
pub struct EndSearch {
    ends: Ends,
    /// The least and greatest ranks that have given a row.
    found: Option<(u32, u32)>,
}

impl EndSearch {
    pub fn new(ends: Ends) -> Self {
        Self { ends, found: None }
    }

    pub fn restart(&mut self) {
        self.found = None;
    }

    pub fn note_rows(&mut self, leaf: usize) {
        if let Some(rank) = self.ends.ranks[leaf] {
            self.found =
                Some(self.found.map_or((rank, rank), |(least, greatest)| (least.min(rank), greatest.max(rank))));
        }
    }

    pub fn steps(&self) -> usize {
        2 * self.ends.ranks.len()
    }

    /// The leaf of one step up and then down the list, if it still matters.
    pub fn leaf_at(&self, step: usize) -> Option<usize> {
        let ascending = step < self.ends.ranks.len();
        let leaf = if ascending { step } else { self.steps() - 1 - step };
        let Some(rank) = self.ends.ranks[leaf] else { return ascending.then_some(leaf) };
        let low = self.ends.least && self.found.is_none_or(|(least, _)| rank <= least);
        let high = self.ends.greatest && self.found.is_none_or(|(_, greatest)| rank >= greatest);
        (if ascending { low } else { high && !low }).then_some(leaf)
    }
}
