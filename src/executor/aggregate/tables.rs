//! Group tables that stay within the node's memory, and that the processes of a parallel query fill together.
//!
//! A table that is full does one of two things. If partial states may be merged, it writes them out by partition and
//! starts afresh. If not, it *closes*: its groups go on, and the rows of all others are written out. Each partition is
//! later loaded into the same table, which may then only close, so that every pass finishes some groups.
//!
//! In a parallel query every group is written out in the end. So a table whose rows hardly repeat closes early.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::groups::Groups;
use super::program::{Accumulators, Feed, Program};
use crate::batch::hash::{ABSENT, Room};
use crate::batch::host::check_interrupts;
use crate::batch::{Arena, BATCH_ROWS, Batch, Layout, Vector};
use crate::executor::keys::{Codes, KeyKind};
use crate::executor::node::Portions;
use crate::executor::spill::{Exchange, PARTITIONS, Piece, Reader, Scatter, Workspace, Writer, scatter};

/// A table has this many groups when it judges whether its rows repeat.
const SAMPLE_GROUPS: usize = 1 << 14;

pub struct Table {
    pub groups: Groups,
    pub accumulators: Accumulators,
    /// The coarser tables that are computed from this one's states, each with the group columns that it keeps.
    pub children: Vec<(usize, Vec<usize>)>,
    /// How many rows this process should get, if the planner expects few of them to share a group.
    pub sparse_rows: Option<usize>,
    rows: usize,
    layouts: Vec<Layout>,
    charged: usize,
    has_flushed: bool,
    /// Present once the table is closed: where the rows of other groups go, for each stream.
    overflow: Option<BTreeMap<u32, Scatter>>,
}

impl Table {
    pub fn new(kinds: Vec<KeyKind>, layouts: Vec<Layout>, accumulators: Accumulators, workspace: &Workspace) -> Self {
        let groups = Groups::new(kinds, &layouts, workspace.limit);
        let (children, sparse_rows, rows, charged, has_flushed, overflow) = Default::default();
        Self { groups, accumulators, children, sparse_rows, rows, layouts, charged, has_flushed, overflow }
    }

    fn clear(&mut self, workspace: &Workspace) -> Room {
        workspace.charge(&mut self.charged, 0);
        (self.overflow, self.rows) = (None, 0);
        if self.groups.len() == 0 {
            return Room::default();
        }
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.clear());
        self.groups.clear()
    }

    /// Whether the rows so far bear the planner out. If `n` rows fall at random into `g` groups, about `n² / 2g` repeat.
    fn is_sparse(&self) -> bool {
        let repeats = self.rows.saturating_sub(self.groups.len());
        let is_judged = (SAMPLE_GROUPS..2 * SAMPLE_GROUPS).contains(&self.groups.len()) && self.children.is_empty();
        is_judged
            && self.sparse_rows.is_some_and(|all| (self.rows / 2).saturating_mul(self.rows) / all.max(1) > repeats)
    }
}

/// The written rows of some groups of one table.
struct Partition {
    table: usize,
    /// The level at which they would be divided again.
    level: u32,
    pieces: Vec<Piece>,
}

/// The partitions of an exchange, of which each process takes those that it claims.
struct SharedPartitions {
    exchange: Exchange,
    round: usize,
    partitions: Vec<Option<Partition>>,
}

pub struct Tables {
    /// A parent comes before its children.
    pub tables: Vec<Table>,
    workspace: Rc<Workspace>,
    /// The columns before the group's own, for `Rows`, `States` and each `Distinct`.
    feed_layouts: Vec<Vec<Layout>>,
    may_merge: bool,
    /// Whether the tables still pass their states to their children.
    cascading: bool,
    level: u32,
    partitions: Vec<Partition>,
    shared: Option<SharedPartitions>,
    /// Whether the groups stay after they are returned.
    is_kept: bool,
    /// The next table and group to return.
    cursor: (usize, usize),
    arena: Arena,
    /// Left by one partition for the next.
    room: Room,
}

impl Tables {
    pub fn new(tables: Vec<Table>, workspace: &Rc<Workspace>, feed_layouts: Vec<Vec<Layout>>, may_merge: bool) -> Self {
        let (partitions, shared, cursor, arena) = Default::default();
        let workspace = Rc::clone(workspace);
        Self {
            tables,
            workspace,
            feed_layouts,
            may_merge,
            cascading: true,
            is_kept: false,
            level: 0,
            partitions,
            shared,
            cursor,
            arena,
            room: Room::default(),
        }
    }

    pub fn reset(&mut self) {
        for table in &mut self.tables {
            table.clear(&self.workspace);
            table.has_flushed = false;
        }
        (self.partitions, self.shared, self.cursor, self.level, self.is_kept, self.room) = Default::default();
        self.cascading = true;
    }

    fn stream(&self, table: usize, feed: Feed) -> u32 {
        let feed = match feed {
            Feed::Rows => 0,
            Feed::States => 1,
            Feed::Distinct(position) => 2 + position,
        };
        (table * self.feed_layouts.len() + feed) as u32
    }

    fn table_and_feed(&self, stream: u32) -> (usize, Feed) {
        let feed = match stream as usize % self.feed_layouts.len() {
            0 => Feed::Rows,
            1 => Feed::States,
            later => Feed::Distinct(later - 2),
        };
        (stream as usize / self.feed_layouts.len(), feed)
    }

    /// A written batch ends with a column for the codes, which may be empty.
    fn layouts(&self, stream: u32) -> Vec<Layout> {
        let (table, feed) = (stream as usize / self.feed_layouts.len(), stream as usize % self.feed_layouts.len());
        [&self.feed_layouts[feed][..], &self.tables[table].layouts, &[Layout::ByValue]].concat()
    }

    /// Takes in a batch that has the feed's columns and then the group's.
    pub fn consume(&mut self, index: usize, feed: Feed, batch: Batch, program: &mut Program, writer: &mut Writer) {
        self.consume_coded(index, feed, batch, None, program, writer);
    }

    /// If the codes are known, the keys have been encoded before.
    fn consume_coded(
        &mut self,
        index: usize,
        feed: Feed,
        mut batch: Batch,
        codes: Option<Codes>,
        program: &mut Program,
        writer: &mut Writer,
    ) {
        let table = &mut self.tables[index];
        let own = batch.columns[batch.columns.len() - table.layouts.len()..].to_vec();
        let mut own = Batch { rows: batch.rows, columns: own };
        let codes = codes.unwrap_or_else(|| table.groups.encode(&mut own));
        table.rows += batch.rows;
        let mut groups = table.groups.assign(&own, &codes, table.overflow.is_none());
        if table.overflow.is_some() && groups.contains(&ABSENT) {
            let (strangers, members): (Vec<u32>, Vec<u32>) =
                (0..batch.rows as u32).partition(|&row| groups[row as usize] == ABSENT);
            let codes: Vec<u64> = strangers.iter().map(|&row| codes.codes[row as usize]).collect();
            let mut rows = batch.take(&strangers);
            rows.columns.push(Vector::default());
            self.overflow_of(index, feed).push(writer, &rows, &codes);
            if members.is_empty() {
                return;
            }
            batch = batch.take(&members);
            groups.retain(|&group| group != ABSENT);
        }
        let table = &mut self.tables[index];
        table.accumulators.iter_mut().for_each(|accumulator| accumulator.grow(table.groups.len()));
        if !table.accumulators.is_empty() {
            program.feed(feed, &batch, &groups, &mut table.accumulators);
        }
        self.keep_within_memory(index, program, writer);
    }

    fn overflow_of(&mut self, index: usize, feed: Feed) -> &mut Scatter {
        let stream = self.stream(index, feed);
        let siblings = if self.level == 0 { self.tables.len() } else { 1 };
        let layouts = self.layouts(stream);
        let overflow = self.tables[index].overflow.get_or_insert_default();
        overflow.entry(stream).or_insert_with(|| Scatter::new(&self.workspace, siblings, stream, self.level, layouts))
    }

    fn keep_within_memory(&mut self, index: usize, program: &mut Program, writer: &mut Writer) {
        // Others may hold all the memory, yet every table needs some to be of use.
        let least_share = self.workspace.limit / 8 / self.tables.len();
        let table = &mut self.tables[index];
        let memory = table.groups.memory() + table.accumulators.iter().map(|states| states.memory()).sum::<usize>();
        self.workspace.charge(&mut table.charged, memory);
        // A parent leaves room for its children, which are filled while it is still there.
        let crowds_children = self.cascading && !table.children.is_empty() && memory > self.workspace.limit / 3 * 2;
        if (!self.workspace.has_room(table.groups.growth()) || crowds_children)
            && memory > least_share
            && table.groups.has_keys()
        {
            if self.may_merge && self.level == 0 {
                self.pass_to_children(index, program, writer);
                self.flush(index, writer);
            } else {
                table.overflow.get_or_insert_default();
            }
        } else if writer.is_shared() && table.is_sparse() {
            table.overflow.get_or_insert_default();
        }
    }

    /// Calls `visit` with the table's groups in the layout of [`Feed::States`], `rows` at a time.
    fn for_each_states(&mut self, index: usize, rows: usize, mut visit: impl FnMut(&mut Self, &[u32], Batch)) {
        let count = self.tables[index].groups.len();
        let mut arena = std::mem::take(&mut self.arena);
        for first in (0..count).step_by(rows) {
            check_interrupts();
            arena.reset();
            let groups: Vec<u32> = (first as u32..count.min(first + rows) as u32).collect();
            let table = &mut self.tables[index];
            let states = table.accumulators.iter_mut().flat_map(|accumulator| accumulator.states(&groups, &mut arena));
            let columns = states.chain(table.groups.columns(&groups)).collect();
            visit(self, &groups, Batch { rows: groups.len(), columns });
        }
        self.arena = arena;
    }

    fn pass_to_children(&mut self, index: usize, program: &mut Program, writer: &mut Writer) {
        let children = self.tables[index].children.clone();
        if !self.cascading || children.is_empty() {
            return;
        }
        let width = program.state_layouts().len();
        self.for_each_states(index, BATCH_ROWS, |tables, _, batch| {
            let (states, own) = batch.columns.split_at(width);
            for (child, kept) in &children {
                let columns = states.iter().chain(kept.iter().map(|&column| &own[column])).cloned().collect();
                tables.consume(*child, Feed::States, Batch { rows: batch.rows, columns }, program, writer);
            }
        });
    }

    /// Writes out the table's states and empties it.
    fn flush(&mut self, index: usize, writer: &mut Writer) {
        let stream = self.stream(index, Feed::States);
        let layouts = self.layouts(stream);
        let rows = (self.tables[index].groups.len() / 4).clamp(2 * BATCH_ROWS, PARTITIONS * BATCH_ROWS * 3 / 4);
        self.for_each_states(index, rows, |tables, groups, mut batch| {
            let (codes, column) = tables.tables[index].groups.codes(groups);
            batch.columns.push(column);
            scatter(writer, stream, 0, &batch, &layouts, &codes);
        });
        self.write_overflow(index, writer);
        self.tables[index].clear(&self.workspace);
        self.tables[index].has_flushed = true;
    }

    fn write_overflow(&mut self, index: usize, writer: &mut Writer) {
        self.tables[index].overflow.take().into_iter().flatten().for_each(|(_, mut rows)| rows.flush(writer));
    }

    /// Follows the last batch of [`Feed::Rows`].
    pub fn end_rows(&mut self, program: &mut Program, writer: &mut Writer) {
        for index in 0..self.tables.len() {
            let table = &mut self.tables[index];
            // A table without keys has its one group even if no row came.
            if !table.groups.has_keys() {
                let mut nothing = Batch { rows: 1, columns: Vec::new() };
                let codes = table.groups.encode(&mut nothing);
                table.groups.assign(&nothing, &codes, true);
                table.accumulators.iter_mut().for_each(|accumulator| accumulator.grow(1));
            }
            self.pass_to_children(index, program, writer);
            if self.tables[index].has_flushed || writer.is_shared() {
                self.flush(index, writer);
            }
        }
        self.cascading = false;
    }

    /// Follows the last batch of any feed. Each group is then either complete in its table or wholly written out.
    pub fn seal(&mut self, writer: &mut Writer) {
        for index in 0..self.tables.len() {
            if self.level == 0 && (self.tables[index].has_flushed || writer.is_shared()) {
                self.flush(index, writer);
            }
            self.write_overflow(index, writer);
        }
    }

    fn partitions_of(&self, pieces: impl IntoIterator<Item = Piece>) -> Vec<Partition> {
        let mut partitions: BTreeMap<_, Vec<Piece>> = BTreeMap::new();
        for piece in pieces {
            let label = piece.label();
            partitions.entry((self.table_and_feed(label.stream).0, label.partition)).or_default().push(piece);
        }
        let level = self.level + 1;
        partitions.into_iter().map(move |((table, _), pieces)| Partition { table, level, pieces }).collect()
    }

    /// Takes back what this process wrote for itself.
    pub fn adopt(&mut self, writer: Writer) {
        let partitions = self.partitions_of(writer.finish());
        self.partitions.extend(partitions);
    }

    /// Takes part in finishing what all processes wrote in a round.
    pub fn adopt_shared(&mut self, exchange: Exchange, round: usize) {
        let partitions = self.partitions_of(exchange.pieces(&self.workspace, round)).into_iter().map(Some).collect();
        self.shared = Some(SharedPartitions { exchange, round, partitions });
    }

    /// Before the first group is returned: lets [`Self::rewind`] work, if all groups are in this process's memory.
    pub fn keep(&mut self) {
        self.is_kept = self.partitions.is_empty() && self.shared.is_none();
    }

    /// Returns whether the same groups will be returned again.
    pub fn rewind(&mut self) -> bool {
        self.cursor = (0, 0);
        self.is_kept
    }

    /// A table and some of its complete groups, which stay there until the next call.
    pub fn next_groups(&mut self, program: &mut Program) -> Option<(usize, Vec<u32>)> {
        loop {
            let (index, first) = self.cursor;
            let Some(table) = self.tables.get_mut(index) else {
                let partition = self.next_partition()?;
                self.load(partition, program);
                continue;
            };
            if first < table.groups.len() {
                self.cursor.1 = table.groups.len().min(first + BATCH_ROWS);
                return Some((index, (first as u32..self.cursor.1 as u32).collect()));
            }
            if !self.is_kept {
                let room = table.clear(&self.workspace);
                if self.level > 0 {
                    self.room = room;
                }
            }
            self.cursor = (if self.level == 0 { index + 1 } else { self.tables.len() }, 0);
        }
    }

    fn next_partition(&mut self) -> Option<Partition> {
        self.workspace.close_unused_files();
        self.partitions.pop().or_else(|| {
            let shared = self.shared.as_mut()?;
            shared.partitions.get_mut(shared.exchange.claim(shared.round))?.take()
        })
    }

    fn load(&mut self, partition: Partition, program: &mut Program) {
        (self.level, self.cursor) = (partition.level, (partition.table, 0));
        let rows = partition.pieces.iter().map(Piece::rows).sum();
        self.tables[partition.table].groups.expect(rows, std::mem::take(&mut self.room));
        let (mut reader, mut writer) = (Reader::default(), Writer::new(&self.workspace));
        for piece in partition.pieces.into_iter().flat_map(Piece::unbundle) {
            let stream = piece.label().stream;
            let (feed, layouts) = (self.table_and_feed(stream).1, self.layouts(stream));
            let (mut whole, mut portions) = (Some(reader.read(&piece, &layouts)), Portions::of_layouts(&layouts));
            while let Some(mut batch) = portions.next(|| whole.take()) {
                let codes = batch.columns.pop().filter(|codes| !codes.is_empty()).as_ref().map(Codes::from_vector);
                self.consume_coded(partition.table, feed, batch, codes, program, &mut writer);
            }
        }
        self.seal(&mut writer);
        self.adopt(writer);
    }
}
