//! Makes the columns of a scan's row from stored tuples, each only when it is needed.

use pgrx::pg_sys::{self, Datum};

use crate::batch::{Arena, Batch, Layout, Vector};
use crate::executor::expression::Scope;
use crate::executor::node::Node;
use crate::postgres::datum::layout_of;
use crate::postgres::heap::{NARROW_DIGITS, PageReader, Table, Tuples};
use crate::postgres::node::Ptr;
use crate::postgres::scratch::Scratch;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// A column of the root, from 0, and its scale if it is a narrow NUMERIC.
    Stored {
        column: usize,
        scale: Option<u8>,
    },
    WholeRow,
    Location,
    TableOid,
    /// Another system column, by its attribute number.
    Header(i32),
}

impl Source {
    fn of(var: Ptr<pg_sys::Var>) -> Self {
        match i32::from(var.varattno) {
            number @ 1.. => Self::Stored { column: number as usize - 1, scale: narrow_scale(var) },
            0 => Self::WholeRow,
            pg_sys::SelfItemPointerAttributeNumber => Self::Location,
            pg_sys::TableOidAttributeNumber => Self::TableOid,
            number => Self::Header(number),
        }
    }
}

fn narrow_scale(var: Ptr<pg_sys::Var>) -> Option<u8> {
    // The modifier holds the precision above the scale, plus the size of a varlena header.
    let modifier = var.vartypmod - pg_sys::VARHDRSZ as i32;
    let (precision, scale) = (modifier >> 16, modifier & 0x7FF);
    let narrow = var.vartype == pg_sys::NUMERICOID && precision > 0 && precision.max(scale) <= NARROW_DIGITS.into();
    narrow.then_some(scale as u8)
}

pub struct Columns {
    root: Table,
    row: Vec<Ptr<pg_sys::Var>>,
    sources: Vec<Source>,
    /// The positions in the row that are read after the early tests, in the order in which they are stored.
    output: Vec<usize>,
    /// Whether the output goes to kernels, which want NUMERIC as scaled integers.
    decimals: bool,
    leaf: Table,
    /// Where the leaf stores each column of the root, once that has been looked up.
    positions: Vec<Option<usize>>,
    locations: Arena,
    whole_rows: Option<Scratch>,
}

impl Columns {
    pub fn new(node: Node, range_index: u32, late_qual: &[Ptr]) -> Self {
        let root = Table::open(node.estate(), range_index);
        let row: Vec<_> = node.row().into_iter().map(|var| var.cast().expect("a scan's row is made of Vars")).collect();
        let sources: Vec<Source> = row.iter().map(|&var| Source::of(var)).collect();
        let mut output = Scope::new(node.plan_state()).columns(node.targets().iter().chain(late_qual).copied());
        output.sort_unstable_by_key(|&position| (row[position].varattno, position));
        let whole_rows = sources.contains(&Source::WholeRow).then(Scratch::new);
        let positions = vec![None; root.columns().len()];
        Self {
            root,
            row,
            sources,
            output,
            decimals: false,
            leaf: root,
            positions,
            locations: Arena::default(),
            whole_rows,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.output.is_empty()
    }

    /// A whole row holds its toasted values in full, so that a batch of them can be huge.
    pub fn has_whole_row(&self) -> bool {
        self.whole_rows.is_some()
    }

    pub fn prefer_decimals(&mut self) {
        self.decimals = true;
    }

    /// Sorting by this gives the fastest order in which to decode.
    pub fn stored_order(&self, position: usize) -> i16 {
        self.row[position].varattno
    }

    /// Roughly what it takes to reach, decode and test some columns, where a leading integer takes 1.
    pub fn cost(&self, positions: &[usize]) -> f32 {
        let own = |&position: &usize| match self.sources[position] {
            Source::Stored { scale: Some(_), .. } => 2.5,
            Source::Stored { column, .. } if self.root.storage()[column].attbyval => 1.0,
            _ => 5.0,
        };
        let last = positions.iter().map(|&position| self.stored_order(position)).max().unwrap_or(0);
        let before = self.root.storage().iter().take(last.max(1) as usize - 1);
        positions.iter().map(own).sum::<f32>() + 0.4 * before.filter(|column| column.attlen < 0).count() as f32
    }

    pub fn layouts(&self) -> Vec<Layout> {
        self.row.iter().map(|var| layout_of(var.vartype)).collect()
    }

    pub fn enter(&mut self, leaf: Table) {
        if leaf.oid() != self.leaf.oid() {
            self.leaf = leaf;
            self.positions.fill(None);
        }
    }

    /// Starts on the tuples that `reader` has just read.
    pub fn run<'a>(&'a mut self, reader: &'a PageReader, tuples: &'a mut Tuples) -> Run<'a> {
        self.locations.reset();
        let batch = Batch { rows: tuples.len(), columns: vec![Vector::default(); self.sources.len()] };
        Run { columns: self, reader, tuples, batch }
    }

    /// Where the current leaf stores a column of the row, if it is a user column.
    pub fn stored_at(&mut self, position: usize) -> Option<usize> {
        let Source::Stored { column, .. } = self.sources[position] else { return None };
        Some(self.position(column))
    }

    fn position(&mut self, column: usize) -> usize {
        *self.positions[column].get_or_insert_with(|| self.leaf.position_of(self.root, column))
    }
}

/// The tuples of a run of pages that have passed the tests so far, and the columns decoded for them.
pub struct Run<'a> {
    columns: &'a mut Columns,
    reader: &'a PageReader,
    tuples: &'a mut Tuples,
    batch: Batch,
}

impl Run<'_> {
    pub fn rows(&self) -> usize {
        self.batch.rows
    }

    /// The surviving rows, with at least these columns.
    pub fn with(&mut self, positions: &[usize]) -> &Batch {
        positions.iter().for_each(|&position| self.decode(position, true));
        &self.batch
    }

    /// Keeps the rows at these ascending positions.
    pub fn retain(&mut self, rows: &[u32]) {
        if rows.len() == self.batch.rows {
            return;
        }
        self.tuples.retain(rows);
        self.batch.rows = rows.len();
        for (position, column) in self.batch.columns.iter_mut().enumerate().filter(|(_, column)| !column.is_empty()) {
            // A later test seldom wants the same column, and can decode it again.
            *column = if self.columns.output.contains(&position) { column.take(rows) } else { Vector::default() };
        }
    }

    pub fn finish(mut self) -> Batch {
        for index in 0..self.columns.output.len() {
            self.decode(self.columns.output[index], self.columns.decimals);
        }
        for (position, column) in self.batch.columns.iter_mut().enumerate() {
            if !column.is_empty() && !self.columns.output.contains(&position) {
                *column = Vector::default();
            }
        }
        self.batch
    }

    fn decode(&mut self, position: usize, decimals: bool) {
        if self.batch.columns[position].len() == self.batch.rows {
            return;
        }
        self.batch.columns[position] = match self.columns.sources[position] {
            Source::Stored { column, scale: Some(scale) } if decimals => {
                self.tuples.decimal_column(self.columns.position(column), scale)
            }
            Source::Stored { column, .. } => self.tuples.column(self.columns.position(column)),
            Source::WholeRow => self.whole_rows(),
            Source::Location => {
                let arena = &mut self.columns.locations;
                let store = |item: pg_sys::ItemPointerData| {
                    arena.copy(bytemuck::bytes_of(&[item.ip_blkid.bi_hi, item.ip_blkid.bi_lo, item.ip_posid]))
                };
                Vector::datums(self.reader.locate(self.tuples).into_iter().map(store).collect(), None)
            }
            Source::TableOid => {
                let sign_extended = i64::from(self.columns.leaf.oid().to_u32() as i32);
                Vector::datums(vec![sign_extended; self.batch.rows], None)
            }
            Source::Header(number) => self.tuples.system_column(number),
        };
    }

    /// Rows of the root's type, whatever the order of the leaf's columns.
    fn whole_rows(&mut self) -> Vector {
        let (root, rows) = (self.columns.root, self.batch.rows);
        // Making them anew would free the earlier ones.
        let mut made = self.columns.sources.iter().zip(&self.batch.columns);
        if let Some((_, earlier)) = made.find(|(source, column)| **source == Source::WholeRow && column.len() == rows) {
            return earlier.clone();
        }
        let field = |(column, attribute): (usize, &pg_sys::FormData_pg_attribute)| match attribute.attisdropped {
            true => Vector::all_null(rows),
            false => self.tuples.column(self.columns.position(column)),
        };
        let fields: Vec<Vector> = root.columns().iter().enumerate().map(field).collect();
        let form = |row: usize| {
            let values: Vec<Datum> = fields.iter().map(|field| Datum::from(field.lanes()[row])).collect();
            let nulls: Vec<bool> = fields.iter().map(|field| field.is_null(row)).collect();
            // SAFETY: a value for each column of the root, whose types the leaf shares.
            unsafe { root.form_row(&values, &nulls) }.value() as i64
        };
        let memory = self.columns.whole_rows.as_mut().expect("a scan of whole rows has memory for them");
        Vector::datums(memory.run(|| (0..rows).map(form).collect()), None)
    }
}
