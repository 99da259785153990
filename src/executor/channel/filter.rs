//! Carries a run-time filter from a hash join to scans.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use pgrx::pg_sys::OpExpr;

use crate::batch::datum::any_toasted;
use crate::batch::kernels::Mask;
use crate::batch::key_filter::{FilterKind, KeyFilter, KeyFilterBuilder};
use crate::batch::{Arena, Column, Layout, Vector};
use crate::executor::keys::{KeyKind, Side};
use crate::executor::node::Node;
use crate::executor::spec::ChannelId;
use crate::postgres::heap::Keys;
use crate::postgres::node::Ptr;
use crate::postgres::session::work_mem_bytes;

/// A filter may take this fraction of `work_mem`.
const MEMORY_SHARE: usize = 4;
/// Of keys passed by reference, no more bytes are kept for looking them up in an index.
const MOST_LISTED_BYTES: usize = 256 << 10;

/// Whether a hash join can publish a run-time filter for a key with this `probe = build` condition.
pub fn filters(equality: Ptr<OpExpr>) -> bool {
    KeyKind::has_own_words(equality.opno, equality.inputcollid)
}

/// Calls `use_keys` with an integer for each row, NULL or not. Equal values have equal integers.
fn with_keys<T>(kind: KeyKind, side: Side, values: &Vector, use_keys: impl FnOnce(&[i64]) -> T) -> T {
    if let KeyKind::Integer = kind {
        return use_keys(values.lanes());
    }
    let mut words = Vec::new();
    kind.words(side, &mut values.clone(), &mut words, &mut Arena::default());
    use_keys(&words)
}

struct Published {
    filter: KeyFilter,
    kind: KeyKind,
    equality: Ptr<OpExpr>,
    listed: Option<Listed>,
}

/// The build values, while they are few. None is NULL, and some may be repeated.
struct Listed {
    layout: Layout,
    values: Column,
}

impl Listed {
    fn of(kind: KeyKind) -> Option<Self> {
        let layout = match kind {
            KeyKind::Bytes | KeyKind::Padded => Layout::Varlena,
            KeyKind::Uuid => Layout::Fixed(16),
            _ => return None,
        };
        Some(Self { layout, values: Column::new(layout) })
    }
}

#[derive(Default)]
pub struct FilterChannel {
    published: RefCell<Option<Published>>,
    /// Counts the filters published, so that a scan can tell a new one.
    generation: Cell<u64>,
}

impl FilterChannel {
    pub fn open(node: Node, id: ChannelId) -> Rc<Self> {
        super::open(node, id)
    }

    /// `None` while no filter is published.
    pub fn generation(&self) -> Option<u64> {
        self.kind().map(|_| self.generation.get())
    }

    pub fn kind(&self) -> Option<FilterKind> {
        self.published.borrow().as_ref().map(|published| published.filter.kind())
    }

    /// At least the number of build values, if `keys` can list them.
    pub fn key_count(&self) -> Option<usize> {
        match &*self.published.borrow() {
            Some(Published { kind: KeyKind::Integer, filter, .. }) => filter.key_count(),
            published => Some(published.as_ref()?.listed.as_ref()?.values.vector().len()),
        }
    }

    /// The distinct build values, valid until the filter is withdrawn. Their count must be known.
    pub fn keys(&self) -> Keys {
        let published = self.published.borrow();
        let Published { filter, equality, listed, .. } = published.as_ref().expect("the keys have been counted");
        let Some(Listed { layout, values }) = listed else { return Keys::Integers(filter.keys()) };
        let mut keys = values.vector().lanes().to_vec();
        keys.sort_unstable_by_key(|&lane| layout.image(lane));
        keys.dedup_by_key(|lane| layout.image(*lane));
        Keys::Datums { keys, operator: equality.opno }
    }

    /// The rows that may have a match, or `None` if it cannot tell without expanding toasted values.
    pub fn select(&self, values: &Vector) -> Option<Vec<u32>> {
        let published = self.published.borrow();
        let &Published { ref filter, kind, .. } = published.as_ref()?;
        if matches!(kind, KeyKind::Bytes | KeyKind::Padded) && any_toasted(values) {
            return None;
        }
        let mut rows = with_keys(kind, Side::Left, values, |keys| filter.select(keys));
        if let Some(nulls) = &values.nulls {
            rows.retain(|&row| !nulls[row as usize]);
        }
        Some(rows)
    }
}

/// A hash join's end of the channel.
pub struct FilterPublisher {
    channel: Rc<FilterChannel>,
    equality: Ptr<OpExpr>,
    kind: KeyKind,
    builder: KeyFilterBuilder,
    listed: Option<Listed>,
    /// Whether every key so far could be added.
    complete: bool,
}

impl FilterPublisher {
    pub fn new(node: Node, id: ChannelId, equality: Ptr<OpExpr>) -> Self {
        let kind = KeyKind::of(equality.opno, equality.inputcollid);
        let builder = KeyFilterBuilder::new(work_mem_bytes() / MEMORY_SHARE);
        Self {
            channel: FilterChannel::open(node, id),
            equality,
            kind,
            builder,
            listed: Listed::of(kind),
            complete: true,
        }
    }

    /// Takes the key of some build rows.
    pub fn add(&mut self, values: &Vector) {
        let present = values.nulls.as_ref().map(|nulls| values.take(&Mask::of(nulls, |null| !null).positions()));
        let values = present.as_ref().unwrap_or(values);
        with_keys(self.kind, Side::Right, values, |keys| self.builder.add(keys));
        self.listed.iter_mut().for_each(|listed| listed.values.append(values));
        self.listed.take_if(|listed| listed.values.memory() > MOST_LISTED_BYTES);
    }

    /// What it knows of the keys so far, for another process to [`Self::absorb`].
    pub fn export(&self) -> Vec<i64> {
        self.builder.export()
    }

    pub fn absorb(&mut self, state: &[i64]) {
        self.complete &= self.builder.absorb(state);
        self.listed = None;
    }

    /// Call it once every build row has been added.
    pub fn publish(&mut self) {
        let (filter, listed) = (self.builder.finish(), self.listed.take());
        let published = Published { filter, kind: self.kind, equality: self.equality, listed };
        self.channel.published.replace(self.complete.then_some(published));
        self.channel.generation.update(|generation| generation + 1);
    }

    /// Withdraws the filter, for a new build.
    pub fn reset(&mut self) {
        self.channel.published.take();
        self.builder.clear();
        (self.listed, self.complete) = (Listed::of(self.kind), true);
    }
}
