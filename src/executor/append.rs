//! `BatchAppend`: the batches of each input in turn.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::node::{Input, Node, Operator, Shared};
use crate::batch::Batch;
use crate::postgres::node::Ptr;

pub struct Append {
    inputs: Vec<Input>,
    first_whole: usize,
    /// The next input from `first_whole` on that no process has taken. `None` if this process runs alone.
    unclaimed: Option<Ptr<AtomicUsize>>,
    /// The next of the inputs that this process runs without claiming them.
    next_own: usize,
    current: Option<usize>,
}

impl Append {
    pub fn begin(node: Node, first_whole: usize) -> Self {
        Self { inputs: node.members(), first_whole, unclaimed: None, next_own: 0, current: None }
    }

    /// The whole inputs come first, so that the divided ones can even out the work at the end.
    fn choose(&mut self) -> Option<usize> {
        let claimed = self.unclaimed.map(|unclaimed| unclaimed.fetch_add(1, Ordering::Relaxed));
        claimed.filter(|&input| input < self.inputs.len()).or_else(|| {
            let own = self.next_own;
            self.next_own += 1;
            (own < if claimed.is_some() { self.first_whole } else { self.inputs.len() }).then_some(own)
        })
    }
}

impl Operator for Append {
    fn next(&mut self) -> Option<Batch> {
        loop {
            if let Some(batch) = self.current.and_then(|input| self.inputs[input].next()) {
                return Some(batch);
            }
            self.current = Some(self.choose()?);
        }
    }

    fn rescan(&mut self) {
        self.inputs.iter_mut().for_each(Input::rescan);
        (self.next_own, self.current) = (0, None);
    }

    fn end(&mut self) {
        self.inputs.iter_mut().for_each(Input::end);
    }

    fn shared_size(&mut self, _workers: usize) -> usize {
        size_of::<AtomicUsize>()
    }

    fn initialize_shared(&mut self, shared: Shared) {
        // SAFETY: the memory is aligned and large enough, and no worker is running.
        unsafe { shared.memory.cast::<AtomicUsize>().write(AtomicUsize::new(self.first_whole)) };
        self.attach_shared(shared);
    }

    fn reinitialize_shared(&mut self, shared: Shared) {
        self.initialize_shared(shared);
    }

    fn attach_shared(&mut self, shared: Shared) {
        // SAFETY: the leader has initialized it, and it is forgotten at shutdown.
        self.unclaimed = unsafe { Ptr::new(shared.memory.cast()) };
    }

    fn shutdown(&mut self) {
        self.unclaimed = None;
    }
}
