//! What libpapi and the command `vpapi` share with this crate. It is no part of the interface.

pub use vpapi_tracker::CommandTime;

pub use crate::broker::on_cpu_totals;
pub use crate::broker::{is_page_answered, page::is_shared_page};
pub use crate::regions::folder::{FOLDER as REPORT_FOLDER, journals};
pub use crate::regions::journal::{Entry, FOLDER as JOURNAL_FOLDER, Journal};
pub use crate::regions::recovery::Recovery;
pub use crate::regions::region::{Definition, Description, Region};
pub use crate::regions::report::INCOMPLETE;
pub use crate::regions::settings::JOURNAL_ONLY_VARIABLE;
pub use crate::stderr::say;
pub use crate::sys::lock::lock;
pub use crate::sys::thread::{switches, token as this_thread};
pub use crate::sys::thread_exit::ThreadExit;
pub use crate::user_events::{
    all as user_events, load as load_user_events, position as user_event_position,
};

/// What the writer of recordings shares with the command's reader.
pub mod perf_data {
    pub use crate::sampling::chain_file::ChainFile;
    pub use crate::sampling::file::format::{FILE_HEADER, MAGIC, NOTES, Notes, SECTION_ENTRY};
    pub use crate::sampling::mapped_files::{add_build_id, code_mappings, is_same_inode};
    pub use crate::sampling::record::FIRST_MARKER;
}

/// Writes the report of a process that is about to end, and returns its path if there is one.
pub fn finish_regions() -> crate::Result<Option<std::path::PathBuf>> {
    crate::regions::finish()
}

/// Takes libsde's report that its counter `id` has reached `count`, which may be an overflow.
#[inline]
pub fn report_increment(id: u32, count: i64) {
    crate::sampling::report_increment(id, count);
}

/// The gap's `PAPIX_GAP_*`.
pub fn gap_number(gap: crate::Gap) -> u8 {
    gap.number()
}
