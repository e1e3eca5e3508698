//! `vpapi record` and `vpapi report`: where a command's events happen.
//!
//! `file` opens a recording, and `replay` takes its records through the `processes`. For each
//! sample, `unwind` finds the callers and `symbols` their names, from `elf`, `dwarf` and
//! `symbol_maps`. The sums are the `stacks`, which `heading`, `text` and `flame` show.
//! `real_time` makes recordings without perf, and `code` tells what kind of code a sample was in.

mod backup;
pub mod brief;
mod code;
mod counter_values;
mod difference;
mod dwarf;
mod elf;
pub mod events;
mod file;
mod firefox;
mod flame;
mod framing;
mod heading;
mod hotspots;
mod hybrid;
mod json;
pub mod lines;
mod names;
mod processes;
mod real_time;
pub mod record;
mod replay;
pub mod report;
mod stacks;
mod state;
mod symbol_maps;
mod symbols;
#[cfg(test)]
mod tests;
mod text;
mod unwind;

/// Where both commands look, as perf does.
const DEFAULT_FILE: &str = "perf.data";
