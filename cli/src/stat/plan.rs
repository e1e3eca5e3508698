//! What holds for all runs of one `stat`.

use std::ffi::OsString;

use super::figures::Figures;

pub struct Plan {
    pub command: Vec<OsString>,
    pub events: Vec<String>,
    pub figures: Figures,
    /// As the user has asked for it.
    pub count: Count,
    /// Milliseconds between the counts that are printed during a run.
    pub interval: Option<u32>,
    pub keeps_timeline: bool,
    pub keeps_profile: bool,
    /// The command gets no input, and its output is dropped.
    pub is_silent: bool,
    /// This rank's number, in a job of several.
    pub rank: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Count {
    /// Its threads, until they switch so often that the whole guest is the better way
    Auto,
    /// Its threads, even where that slows it down
    Threads,
    /// The whole guest, which costs nothing, and is right only if little else runs
    Guest,
}
