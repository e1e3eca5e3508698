//! The constants of `perf.data`, and our own section in it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::sampling::{EventTotal, Flaw};

pub const MAGIC: &[u8; 8] = b"PERFILE2";
pub const FILE_HEADER: usize = 104;
/// The offset and the size of something.
pub const SECTION_ENTRY: usize = 16;

/// The numbers of sections.
pub const ARCHITECTURE: usize = 6;
pub const EVENT_NAMES: usize = 12;
pub const NOTES: usize = 200;

pub const NOTES_VERSION: u32 = 1;

/// Our section, in JSON: what perf's records cannot say.
#[derive(Serialize, Deserialize)]
pub struct Notes {
    pub vpapi_format: u32,
    pub source: String,
    pub samples: u64,
    pub lost: u64,
    pub doubtful: u64,
    pub flaws: BTreeSet<Flaw>,
    /// The sampling had been stopped when this was written.
    pub finished: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counted: Vec<EventTotal>,
    #[serde(default)]
    pub uncounted: u64,
    /// The recorder's rank in its job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
}
