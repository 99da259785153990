//! Carries a run-time filter from a hash join to scans.

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::FixedState;
use pgrx::pg_sys::{self, OpExpr};

use crate::batch::key_filter::{FilterKind, KeyFilter, KeyFilterBuilder};
use crate::batch::{Vector, datum};
use crate::executor::node::Node;
use crate::executor::spec::ChannelId;
use crate::postgres::collation::Collation;
use crate::postgres::node::Ptr;

/// A filter may take this fraction of `work_mem`.
const MEMORY_SHARE: usize = 4;

/// How values become integers, such that equal values give equal integers.
#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Integer,
    Bytes,
    PaddedBytes,
}

impl Encoding {
    fn of(equality: Ptr<OpExpr>) -> Option<Self> {
        use pg_sys::*;
        let bytewise = || Collation::of(equality.inputcollid).equal_by_bytes;
        // SAFETY: a catalog lookup.
        match unsafe { get_opcode(equality.opno) }.to_u32() {
            F_INT2EQ | F_INT24EQ | F_INT28EQ | F_INT42EQ | F_INT4EQ | F_INT48EQ | F_INT82EQ | F_INT84EQ | F_INT8EQ
            | F_DATE_EQ | F_TIME_EQ | F_TIMESTAMP_EQ | F_TIMESTAMPTZ_EQ => Some(Self::Integer),
            F_TEXTEQ if bytewise() => Some(Self::Bytes),
            F_BPCHAREQ if bytewise() => Some(Self::PaddedBytes),
            _ => None,
        }
    }

    /// Calls `use_keys` with an integer for each row, NULL or not. It gives up on a toasted value.
    fn with_keys<T>(self, values: &Vector, use_keys: impl FnOnce(&[i64]) -> T) -> Option<T> {
        if self == Self::Integer {
            return Some(use_keys(values.lanes()));
        }
        let hash = |(row, &lane): (usize, &i64)| {
            let bytes = if values.is_null(row) { &[] } else { datum::payload(lane)? };
            let bytes = if self == Self::PaddedBytes { datum::unpadded(bytes) } else { bytes };
            Some(FixedState::default().hash_one(bytes) as i64)
        };
        Some(use_keys(&values.lanes().iter().enumerate().map(hash).collect::<Option<Vec<_>>>()?))
    }
}

/// Whether a hash join can publish a run-time filter for a key with this `probe = build` condition.
pub fn filters(equality: Ptr<OpExpr>) -> bool {
    Encoding::of(equality).is_some()
}

#[derive(Default)]
pub struct FilterChannel {
    published: RefCell<Option<(KeyFilter, Encoding)>>,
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
        self.published.borrow().as_ref().map(|(filter, _)| filter.kind())
    }

    /// At least the number of build values, if they are integers or times and `keys` can list them.
    pub fn key_count(&self) -> Option<usize> {
        let published = self.published.borrow();
        published.as_ref().filter(|(_, encoding)| *encoding == Encoding::Integer)?.0.key_count()
    }

    /// The distinct build values in order, if `key_count` is known.
    pub fn keys(&self) -> Vec<i64> {
        self.published.borrow().as_ref().map_or_else(Vec::new, |(filter, _)| filter.keys())
    }

    /// The rows that may have a match, or `None` if it cannot tell.
    pub fn select(&self, values: &Vector) -> Option<Vec<u32>> {
        let published = self.published.borrow();
        let (filter, encoding) = published.as_ref()?;
        let mut rows = encoding.with_keys(values, |keys| filter.select(keys))?;
        if let Some(nulls) = &values.nulls {
            rows.retain(|&row| !nulls[row as usize]);
        }
        Some(rows)
    }
}

/// A hash join's end of the channel.
pub struct FilterPublisher {
    channel: Rc<FilterChannel>,
    encoding: Encoding,
    builder: KeyFilterBuilder,
    /// Whether every key so far could be added.
    complete: bool,
}

impl FilterPublisher {
    pub fn new(node: Node, id: ChannelId, equality: Ptr<OpExpr>) -> Self {
        let encoding = Encoding::of(equality).expect("a filter is planned only for a key that supports one");
        // SAFETY: a setting, in kilobytes.
        let builder = KeyFilterBuilder::new(unsafe { pg_sys::work_mem } as usize * 1024 / MEMORY_SHARE);
        Self { channel: FilterChannel::open(node, id), encoding, builder, complete: true }
    }

    /// Takes the key of some build rows.
    pub fn add(&mut self, values: &Vector) {
        let added = self.encoding.with_keys(values, |keys| match &values.nulls {
            None => self.builder.add(keys),
            Some(nulls) => {
                let present = keys.iter().zip(&**nulls).filter(|(_, null)| !**null);
                self.builder.add(&present.map(|(&key, _)| key).collect::<Vec<_>>());
            }
        });
        self.complete &= added.is_some();
    }

    /// Call it once every build row has been added.
    pub fn publish(&mut self) {
        let filter = self.builder.finish();
        self.channel.published.replace(self.complete.then_some((filter, self.encoding)));
        self.channel.generation.update(|generation| generation + 1);
    }

    /// Withdraws the filter, for a new build.
    pub fn reset(&mut self) {
        self.channel.published.take();
        self.builder.clear();
        self.complete = true;
    }
}
