//! A variable of the process, for code that every statement runs. A library reaches a thread-local only by a call.

use std::cell::Cell;
use std::ops::Deref;

pub struct Global<T>(Cell<T>);

// SAFETY: a backend has one thread.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(Cell::new(value))
    }
}

impl<T> Deref for Global<T> {
    type Target = Cell<T>;

    fn deref(&self) -> &Cell<T> {
        &self.0
    }
}
