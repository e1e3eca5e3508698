//! Recordings, in perf's file format: `perf.data`.
//!
//! ```no_run
//! use vpapi::sampling::{Record, Recording};
//!
//! let bytes = std::fs::read("perf.data")?;
//! for record in Recording::parse(&bytes)?.records() {
//!     if let Record::Sample(sample) = record? {
//!         println!("{:#x}", sample.address);
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A file is a header, its events' attributes, the records, and sections that the header lists
//! by number. One section is ours, and perf passes over it.

mod attributes;
pub(crate) mod format;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use self::reader::{Recording, Records};
pub(super) use self::writer::Writer;
