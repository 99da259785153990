//! Numbers the distinct keys of a stream of rows.

use crate::batch::hash::code::{is_exact, successor};
use crate::batch::hash::{ABSENT, CodeTable, Room};
use crate::batch::host::check_interrupts;
use crate::batch::{BATCH_ROWS, Batch, Column, Layout, Store, Vector, resize};
use crate::executor::keys::{Codes, Encoder, KeyKind, Side};

pub struct Groups {
    encoder: Encoder,
    table: CodeTable,
    /// Each group's keys, then the columns that it carries along.
    store: Store,
    /// Each group's code, unless that is cheap to compute again.
    codes: Vec<u64>,
}

impl Groups {
    pub fn new(kinds: Vec<KeyKind>, layouts: &[Layout], memory_limit: usize) -> Self {
        // One of several keys may have few values, each in many groups.
        let store = if kinds.len() > 1 { Store::interning(layouts) } else { Store::new(layouts) };
        Self { encoder: Encoder::new(kinds, Side::Left), table: CodeTable::new(memory_limit), store, codes: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.store.rows()
    }

    pub fn has_keys(&self) -> bool {
        self.encoder.key_count() > 0
    }

    pub fn columns(&self, groups: &[u32]) -> Vec<Vector> {
        self.store.take(groups).columns
    }

    /// `batch` has a group's columns. Its keys are replaced with equal ones.
    pub fn encode(&mut self, batch: &mut Batch) -> Codes {
        self.encoder.encode(&mut batch.columns[..self.encoder.key_count()], batch.rows)
    }

    /// The codes of these groups, and as a vector those that are worth writing out.
    pub fn codes(&mut self, groups: &[u32]) -> (Vec<u64>, Vector) {
        if self.encoder.is_cheap() {
            return (self.encode(&mut self.store.take(groups)).codes, Vector::default());
        }
        let codes: Vec<u64> = groups.iter().map(|&group| self.codes[group as usize]).collect();
        let lanes = bytemuck::cast_slice(&codes).to_vec();
        (codes, Vector::datums(lanes, None))
    }

    /// The group of each row of an encoded batch. A new key gets a new group if `admit`, and [`ABSENT`] if not.
    pub fn assign(&mut self, batch: &Batch, codes: &Codes, admit: bool) -> Vec<u32> {
        if !self.has_keys() && self.len() == 1 {
            return vec![0; batch.rows];
        }
        let (mut groups, mut doubtful) = self.look_up(batch, &codes.codes, codes.all_exact, admit);
        let mut retried: Option<Vec<u64>> = None;
        // A key whose code belongs to another key moves on to the code's successor, until it finds its own.
        while !doubtful.is_empty() {
            check_interrupts();
            let candidates: Vec<u32> = doubtful.iter().map(|&row| groups[row as usize]).collect();
            let stored = self.store.columns.iter().map(Column::vector);
            let same = self.encoder.same((&batch.columns, &doubtful), (stored, &candidates));
            let strays: Vec<u32> = doubtful.iter().zip(same).filter(|(_, same)| !same).map(|(&row, _)| row).collect();
            if strays.is_empty() {
                break;
            }
            let retried = retried.get_or_insert_with(|| codes.codes.clone());
            strays.iter().for_each(|&row| retried[row as usize] = successor(retried[row as usize]));
            let next_codes: Vec<u64> = strays.iter().map(|&row| retried[row as usize]).collect();
            let (found, again) = self.look_up(&batch.take(&strays), &next_codes, false, admit);
            strays.iter().zip(found).for_each(|(&row, group)| groups[row as usize] = group);
            doubtful = again.iter().map(|&stray| strays[stray as usize]).collect();
        }
        let known = self.codes.len();
        if known < self.len() && !self.encoder.is_cheap() {
            resize(&mut self.codes, self.store.rows(), 0);
            for (&group, &code) in groups.iter().zip(&codes.codes).filter(|(group, _)| **group as usize >= known) {
                self.codes[group as usize] = code;
            }
        }
        groups
    }

    /// The group that has each code, and the rows whose keys must still be compared with that group's.
    fn look_up(&mut self, batch: &Batch, codes: &[u64], all_exact: bool, admit: bool) -> (Vec<u32>, Vec<u32>) {
        let first_new = self.len();
        let (mut groups, mut founders) = (Vec::new(), Vec::new());
        if admit {
            assert!(first_new + codes.len() < ABSENT as usize, "too many groups in memory");
            groups.resize(codes.len(), ABSENT);
            self.table.upsert(codes, |row, group| {
                if *group == ABSENT {
                    *group = (first_new + founders.len()) as u32;
                    founders.push(row as u32);
                }
                groups[row] = *group;
            });
            match founders.len() {
                0 => {}
                count if count == batch.rows => self.store.append(batch),
                _ => self.store.append(&batch.take(&founders)),
            }
        } else {
            self.table.find(codes, &mut groups);
        }
        let is_doubtful = |&row: &u32| {
            let group = groups[row as usize];
            let founder = founders.get((group as usize).wrapping_sub(first_new));
            !is_exact(codes[row as usize]) && group != ABSENT && founder != Some(&row)
        };
        let doubtful = if all_exact { Vec::new() } else { (0..codes.len() as u32).filter(is_doubtful).collect() };
        (groups, doubtful)
    }

    pub fn memory(&self) -> usize {
        self.store.memory() + size_of_val(&*self.codes) + self.table.memory()
    }

    /// What the next batch may take at once, besides its groups.
    pub fn growth(&self) -> usize {
        self.table.growth(self.len().min(BATCH_ROWS))
    }

    /// Of a table without groups: up to this many are about to come.
    pub fn expect(&mut self, groups: usize, room: Room) {
        self.table.expect(groups, room);
    }

    pub fn clear(&mut self) -> Room {
        self.store.clear();
        self.codes = Vec::new();
        self.table.clear()
    }
}
