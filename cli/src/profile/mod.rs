//! `vpapi record` and `vpapi report`: where a command's events happen.
//!
//! A recording is replayed through its `processes`, and `symbols` turn each sample's addresses
//! into functions. The sums are the `stacks`, which `text` and `flame` show.

mod elf;
mod flame;
mod names;
mod processes;
pub mod record;
pub mod report;
mod stacks;
mod symbols;
mod text;

/// Where both commands look, as perf does.
const DEFAULT_FILE: &str = "perf.data";
