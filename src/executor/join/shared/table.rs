//! One table in shared memory, with the build rows of all processes.
//!
//! One block holds the index, the links, the marks and an array for each column, in which each process has a range of
//! rows. Values passed by reference lie in a *heap* of the process that read them. Their lanes name that process and
//! an offset, since each process maps shared memory at addresses of its own.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::summary::{Shape, Summary};
use crate::batch::decimal::datum_at;
use crate::batch::hash::{ABSENT, Finder, Geometry, NO_BOUNDS};
use crate::batch::host::check_interrupts;
use crate::batch::{Arena, BATCH_ROWS, Layout, Scale, Values, Vector, gather, reserve};
use crate::executor::join::table::BuildTable;
use crate::executor::spill::{Label, Piece, Writer};
use crate::postgres::parallel::{Block, Part, process_number};

/// The streams of the allocations. A heap's label has its process.
const BLOCK: u32 = 0;
const HEAP: u32 = 1;
/// The bits of a lane below the number of its process.
const OFFSET_BITS: u32 = 48;
const ROWS_PER_CHECK: usize = 64 * BATCH_ROWS;

struct Column {
    shape: Shape,
    layout: Layout,
    lanes: Part<i64>,
    nulls: Part<bool>,
}

impl Column {
    fn is_in_heap(&self) -> bool {
        self.shape.is_read && self.layout != Layout::ByValue && self.shape.digits.is_none()
    }
}

/// The rows of this process, on their way into the table.
pub struct OwnRows {
    columns: Vec<Vector>,
    /// Those of the rows that can be found, and the row of each.
    codes: Vec<u64>,
    row_at: Box<dyn Fn(usize) -> u32>,
}

/// Its methods are called in the order in which they stand, and each ends a round before the next begins.
pub struct SharedTable {
    rows: usize,
    own: Range<usize>,
    geometry: Geometry,
    block: Block,
    index: Part<u32>,
    links: Part<u32>,
    marks: Part<bool>,
    columns: Vec<Column>,
    /// By process.
    heaps: Vec<i64>,
    has_repeats: bool,
    finder: Finder,
}

impl SharedTable {
    /// There is a summary for each process.
    pub fn new(summaries: &[Summary], layouts: &[Layout], memory_limit: usize) -> Self {
        let rows_of = |summaries: &[Summary]| summaries.iter().map(|summary| summary.rows).sum::<usize>();
        let (rows, first) = (rows_of(summaries), rows_of(&summaries[..process_number()]));
        let bounds = summaries.iter().fold(NO_BOUNDS, |all, one| (all.0.min(one.bounds.0), all.1.max(one.bounds.1)));
        let geometry = Geometry::new(rows, bounds, memory_limit);
        let mut block = Block::default();
        let (index, links, marks) = (block.add(geometry.words()), block.add(rows), block.add(rows));
        let column = |(column, &layout): (usize, &Layout)| {
            let shapes = summaries.iter().filter(|summary| summary.rows > 0).map(|summary| summary.shapes[column]);
            let shape = shapes.reduce(Shape::with).unwrap_or(Shape::UNREAD);
            let (lanes, nulls) = (rows * usize::from(shape.is_read), rows * usize::from(shape.has_nulls));
            Column { shape, layout, lanes: block.add(lanes), nulls: block.add(nulls) }
        };
        let columns = layouts.iter().enumerate().map(column).collect();
        let (own, heaps) = (first..first + summaries[process_number()].rows, vec![0; summaries.len()]);
        let (has_repeats, finder) = Default::default();
        Self { rows, own, geometry, block, index, links, marks, columns, heaps, has_repeats, finder }
    }

    /// They point into `table` until [`Self::allocate`] has returned.
    pub fn rows_of(&self, table: &mut BuildTable, strict: &[usize]) -> OwnRows {
        let (codes, row_at) = table.findable(strict);
        OwnRows { columns: table.store.batch().columns, codes, row_at: Box::new(row_at) }
    }

    /// Fills this process's heap. The process with the first rows also makes room for the block.
    pub fn allocate(&self, rows: &mut OwnRows, writer: &mut Writer) {
        if self.own.is_empty() {
            return;
        }
        if self.own.start == 0 {
            writer.allocate(Label::of(BLOCK), self.block.bytes());
        }
        let mut columns: Vec<_> =
            self.columns.iter().zip(&mut rows.columns).filter(|(at, _)| at.is_in_heap()).collect();
        let mut size = 0;
        for (column, vector) in &columns {
            for_each_image(vector, column.layout, |_, image| size += image.len().next_multiple_of(8));
        }
        let process = process_number();
        // SAFETY: nobody else knows of the heap before this round ends.
        let heap = unsafe { &mut *writer.allocate(Label { stream: HEAP, partition: process as u32 }, size) };
        let mut offset = 0;
        for (column, vector) in &mut columns {
            let mut lanes = Vec::new();
            reserve(&mut lanes, vector.len());
            for_each_image(vector, column.layout, |is_repeat, image| {
                let lane = (process << OFFSET_BITS | offset) as i64;
                lanes.push(if is_repeat { lanes[lanes.len() - 1] } else { lane });
                heap[offset..][..image.len()].copy_from_slice(image);
                offset += image.len().next_multiple_of(8);
            });
            vector.values = Values::Datums(lanes.into());
        }
    }

    /// Takes what all processes allocated.
    pub fn attach(&mut self, allocations: &[Piece]) {
        for piece in allocations {
            match piece.label() {
                // SAFETY: the memory has the block's size, and the join drops this table before its exchange goes.
                Label { stream: BLOCK, .. } => unsafe { self.block.place(piece.memory()) },
                Label { partition, .. } => self.heaps[partition as usize] = piece.memory().expose_provenance() as i64,
            }
        }
    }

    /// Writes this process's rows, and empties as large a share of the index.
    pub fn copy(&self, rows: &mut OwnRows) {
        if self.own.is_empty() {
            return;
        }
        let own = || self.own.clone();
        let word_at = |row: usize| (row as u128 * self.geometry.words() as u128 / self.rows as u128) as usize;
        // SAFETY: the ranges of different processes do not overlap, and nobody reads in this round.
        unsafe {
            for (column, vector) in self.columns.iter().zip(rows.columns.drain(..)).filter(|(at, _)| at.shape.is_read) {
                let (Values::Datums(lanes) | Values::Decimals(lanes, _)) = &vector.values else { unreachable!() };
                for (to, from) in in_steps(self.block.write(column.lanes, own())).zip(lanes.chunks(ROWS_PER_CHECK)) {
                    to.copy_from_slice(from);
                }
                match &vector.nulls {
                    Some(nulls) => self.block.write(column.nulls, own()).copy_from_slice(nulls),
                    None if column.shape.has_nulls => self.block.write(column.nulls, own()).fill(false),
                    None => {}
                }
            }
            let index = self.block.write(self.index, word_at(self.own.start)..word_at(self.own.end));
            in_steps(index).for_each(|words| words.fill(ABSENT));
            self.block.write(self.marks, own()).fill(false);
        }
    }

    /// Makes this process's rows findable. It writes a piece if some of them repeat a code.
    pub fn link(&self, rows: &OwnRows, writer: &mut Writer) {
        if self.own.is_empty() {
            return;
        }
        // SAFETY: in this round all use the index atomically, and each writes only the links of its own rows.
        let (index, links) =
            unsafe { (self.block.atomic::<_, AtomicU32>(self.index), self.block.write(self.links, self.own.clone())) };
        let (first, mut has_repeats) = (self.own.start as u32, false);
        for (start, codes) in (0..).step_by(ROWS_PER_CHECK).zip(rows.codes.chunks(ROWS_PER_CHECK)) {
            check_interrupts();
            self.geometry.insert(
                index,
                codes,
                |position| first + (rows.row_at)(start + position),
                |row, next| {
                    links[(row - first) as usize] = next;
                    has_repeats |= next != ABSENT;
                },
            );
        }
        if has_repeats {
            writer.write_numbers(Label::default(), Vec::new());
        }
    }

    /// Takes what all processes wrote while they linked.
    pub fn finish(&mut self, repeats: &[Piece]) {
        self.has_repeats = !repeats.is_empty();
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    fn read<T>(&self, part: Part<T>) -> &[T] {
        // SAFETY: only the marks change after `finish`, and they are not read this way.
        unsafe { self.block.read(part) }
    }

    pub fn find(&mut self, codes: &[u64], heads: &mut Vec<u32>) {
        if self.rows == 0 {
            return *heads = vec![ABSENT; codes.len()];
        }
        let mut finder = std::mem::take(&mut self.finder);
        finder.find(self.geometry.view(self.read(self.index)), codes, heads);
        self.finder = finder;
    }

    pub fn links(&self) -> &[u32] {
        if self.has_repeats { self.read(self.links) } else { &[] }
    }

    pub fn take(&self, column: usize, rows: &[u32]) -> Vector {
        let column = &self.columns[column];
        let mut lanes = gather(self.read(column.lanes), rows);
        if column.is_in_heap() {
            let address = |lane: i64| self.heaps[(lane >> OFFSET_BITS) as usize] + (lane & ((1 << OFFSET_BITS) - 1));
            lanes.iter_mut().for_each(|lane| *lane = address(*lane));
        }
        let values = match column.shape.digits {
            Some(digits) => Values::Decimals(lanes.into(), Scale::uniform(digits)),
            None => Values::Datums(lanes.into()),
        };
        Vector::new(values, column.shape.has_nulls.then(|| gather(self.read(column.nulls), rows)))
    }

    fn marks(&self) -> &[AtomicBool] {
        // SAFETY: once written in `copy`, they are only used atomically.
        unsafe { self.block.atomic(self.marks) }
    }

    pub fn add_marks(&self, matched: &[bool]) {
        self.marks()
            .iter()
            .zip(matched)
            .filter(|(_, matched)| **matched)
            .for_each(|(mark, _)| mark.store(true, Relaxed));
    }

    pub fn read_marks(&self, matched: &mut [bool]) {
        matched.iter_mut().zip(self.marks()).for_each(|(matched, mark)| *matched = mark.load(Relaxed));
    }
}

/// Fresh shared memory is slow to touch, so a cancel is noticed between its parts.
fn in_steps<T>(items: &mut [T]) -> impl Iterator<Item = &mut [T]> {
    items.chunks_mut(ROWS_PER_CHECK).inspect(|_| check_interrupts())
}

/// Calls `visit` with the bytes of each row. There are none for a NULL, nor for a row that is said to repeat the last.
fn for_each_image(vector: &Vector, layout: Layout, mut visit: impl FnMut(bool, &[u8])) {
    let (mut arena, mut last) = (Arena::default(), None);
    let are_datums = vector.values.scale().is_none();
    for row in 0..vector.len() {
        if row % ROWS_PER_CHECK == 0 {
            check_interrupts();
        }
        arena.reset();
        let lane = (!vector.is_null(row)).then(|| datum_at(vector, row, &mut arena));
        let is_repeat = are_datums && lane.is_some() && lane == last;
        last = lane;
        visit(is_repeat, lane.filter(|_| !is_repeat).map_or(&[], |lane| layout.image(lane)));
    }
}
