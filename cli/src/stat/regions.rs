//! Collecting the regions that a command marks with PAPI's high-level API.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::import;
use crate::record::Values;

pub struct Collector {
    folder: PathBuf,
    /// The reports that were there before the run.
    old: Vec<(PathBuf, SystemTime)>,
    _own: Option<TempDir>,
}

impl Collector {
    /// Chooses the folder and the events for `command`, unless the user has.
    pub fn new(command: &mut Command, events: &[String], is_virtual: bool) -> Result<Self> {
        let chosen = |name| env::var_os(name).filter(|value| !value.is_empty());
        if chosen("PAPI_EVENTS").is_none() {
            let clocks = ["virtual_time_nsec", "steal_time_nsec"];
            let has_steal = !is_virtual || vpapi::time::stolen_time().is_ok();
            let events = events
                .iter()
                .map(String::as_str)
                .filter(|name| !name.contains(','));
            let all: Vec<_> = events
                .chain(clocks.into_iter().take(1 + usize::from(has_steal)))
                .collect();
            command.env("PAPI_EVENTS", all.join(","));
        }
        let (parent, own) = match chosen("PAPI_OUTPUT_DIRECTORY") {
            Some(parent) => (parent.into(), None),
            None => {
                let own = tempfile::tempdir().context("cannot make a folder for the regions")?;
                command.env("PAPI_OUTPUT_DIRECTORY", own.path());
                (own.path().to_owned(), Some(own))
            }
        };
        let mut collector = Self {
            folder: parent.join("papi_hl_output"),
            old: Vec::new(),
            _own: own,
        };
        collector.old = collector.reports();
        Ok(collector)
    }

    pub fn collect(self) -> Result<BTreeMap<String, Values>> {
        let new = self
            .reports()
            .into_iter()
            .filter(|report| !self.old.contains(report));
        let paths: Vec<_> = new.map(|report| report.0).collect();
        Ok(import::high_level::run(&paths)?.regions)
    }

    fn reports(&self) -> Vec<(PathBuf, SystemTime)> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        files
            .filter_map(|file| Some((file.path(), file.metadata().ok()?.modified().ok()?)))
            .collect()
    }
}
