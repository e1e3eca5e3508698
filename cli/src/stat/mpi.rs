//! Collects the summary of the MPI profiler, if the command has loaded it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use serde_json::Value;
use tempfile::TempDir;

use crate::import::mpi::Summary;
use crate::profile::lines;
use crate::record::Run;
use crate::record::names::{MPI, MPI_CPU, MPI_STEAL, RAN};

const VARIABLE: &str = "VPAPI_MPI_OUTPUT";

pub struct Collector {
    path: PathBuf,
    /// When the file that was there before the run had been written.
    old: Option<SystemTime>,
    _temporary: Option<TempDir>,
}

impl Collector {
    /// Chooses the file for `command`, unless the user has.
    pub fn new(command: &mut Command) -> Option<Self> {
        let (path, temporary) = match std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
            Some(path) => (PathBuf::from(path), None),
            None => tempfile::tempdir()
                .map(|folder| (folder.path().join("mpi.json"), Some(folder)))
                .ok()?,
        };
        command.env(VARIABLE, &path);
        let old = path.metadata().and_then(|file| file.modified()).ok();
        Some(Self {
            path,
            old,
            _temporary: temporary,
        })
    }

    fn read(&self) -> Option<Run> {
        let written = self.path.metadata().and_then(|file| file.modified()).ok()?;
        let bytes = (self.old != Some(written)).then(|| std::fs::read(&self.path))?;
        Some(
            serde_json::from_slice::<Summary>(&bytes.ok()?)
                .ok()?
                .into_run(),
        )
    }

    /// The `run` is that of one rank, or of the launcher and the ranks on this machine.
    pub fn add_to(self, run: &mut Run, is_rank: bool) {
        let Some(mut profile) = self.read() else {
            return;
        };
        let is_one_machine = profile
            .ranks
            .iter()
            .all(|rank| rank.host == profile.ranks[0].host);
        let has_all = is_one_machine && run.number(RAN) >= profile.number(RAN).map(|ns| 0.9 * ns);
        if has_all && !is_rank {
            let times = [MPI, MPI_CPU, MPI_STEAL].into_iter();
            (run.values).extend(times.filter_map(|name| profile.values.remove_entry(name)));
        }
        run.ranks = profile.ranks;
        run.mpi = profile.mpi;
        if let Some(sites) = run.mpi.as_mut().and_then(|mpi| mpi["sites"].as_array_mut()) {
            name_callers(sites);
        }
    }
}

/// Gives each call site its function and line, now that its file is still the one that ran.
fn name_callers(sites: &mut [Value]) {
    let mut by_path = BTreeMap::<String, Vec<_>>::new();
    for site in sites {
        if let Some((path, address)) = site["path"].as_str().zip(site["address"].as_u64()) {
            by_path
                .entry(path.into())
                .or_default()
                .push((address, site));
        }
    }
    for (path, sites) in by_path {
        let addresses = Vec::from_iter(sites.iter().map(|(address, _)| *address));
        let places = lines::describe(path.as_ref(), &addresses).unwrap_or_default();
        for ((_, site), place) in sites.into_iter().zip(places) {
            site["caller"] = place.into();
        }
    }
}
