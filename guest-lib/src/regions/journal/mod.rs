//! The journal: a file to which a process appends its finished regions while it runs.
//!
//! A report is one JSON object, so it can only be written whole. The journal can end anywhere, and
//! the report is made from it: at exit, or by `vpapi recover` if the process died.

mod format;
mod reader;
mod writer;

pub use self::format::Batch;
pub use self::reader::{Entry, Journal};
pub use self::writer::Writer;

/// Holds the journals, beside `papi_hl_output`.
pub const FOLDER: &str = "vpapi_journal";

#[cfg(test)]
mod tests;
