//! Reads heap tables a few pages at a time, and their tuples a column at a time.

mod buffers;
pub mod hints;
mod index;
mod mapping;
mod numeric;
mod pages;
mod prefetch;
mod table;
mod tuple;
mod tuples;

pub use self::buffers::{BlockCursor, Extent};
pub use self::index::{Budget, Keys, Locations};
pub use self::mapping::WorkerScan;
pub use self::numeric::NARROW_DIGITS;
pub use self::pages::{PageReader, Reach};
pub use self::table::Table;
pub use self::tuples::Tuples;
