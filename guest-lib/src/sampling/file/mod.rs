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
//! A file is a header, one event's attributes, the records, and sections that the header lists
//! by number. One section is ours, and perf passes over it.

mod attributes;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::reader::{Recording, Records};
pub(super) use self::writer::Writer;
use super::Flaw;

const MAGIC: &[u8; 8] = b"PERFILE2";
const FILE_HEADER: usize = 104;
/// The offset and the size of something.
const PLACE: usize = 16;

/// The numbers of sections.
const ARCHITECTURE: usize = 6;
const EVENT_NAMES: usize = 12;
const NOTES: usize = 200;

const NOTES_VERSION: u32 = 1;

/// Our section, in JSON: what perf's records cannot say.
#[derive(Serialize, Deserialize)]
struct Notes {
    vpapi_format: u32,
    source: String,
    samples: u64,
    lost: u64,
    doubtful: u64,
    flaws: BTreeSet<Flaw>,
    /// The sampling had been stopped when this was written.
    finished: bool,
}
