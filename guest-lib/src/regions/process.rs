//! What the threads of a process share: its columns, its journal and its report.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use vpapi_counters::job::{Job, file_name};

use super::columns::Columns;
use super::folder;
use super::journal::{self, Journal, Writer};
use super::region::{Description, Header};
use super::settings::Settings;
use super::thread_log::ThreadLog;
use crate::stderr::say;
use crate::sys::lock::{lock, lock_soon};
use crate::{Error, ErrorKind, Result};

pub struct Process {
    pub columns: Columns,
    settings: &'static Settings,
    description: Description,
    journal: Mutex<Writer>,
    threads: Mutex<Threads>,
    is_finished: AtomicBool,
}

#[derive(Default)]
struct Threads {
    /// By their numbers, which follow the order in which the threads began their first regions.
    live: BTreeMap<u32, Arc<ThreadLog>>,
    started: u32,
    /// The regions that the other threads left open.
    never_ended: u64,
}

/// The beginning of the names of this host's journals.
fn host() -> String {
    let name = rustix::system::uname();
    file_name(&name.nodename().to_string_lossy()).replace('.', "_") + "-"
}

impl Process {
    pub fn start(settings: &'static Settings) -> Self {
        let (columns, pid) = (Columns::choose(settings), std::process::id());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let description = Description {
            process: format!("{}{pid}-{:x}", host(), now.as_nanos()),
            pid,
            session: crate::sys::thread::session(),
            job: Job {
                rank: settings.rank,
                ..settings.job.clone()
            },
            run: settings.run.clone(),
            header: settings.header.clone(),
            columns: columns.definitions(),
        };
        let path = (settings.directory.join(journal::FOLDER)).join(&description.process);
        let journal = Mutex::new(Writer::new(path, &description));
        // If this fails, so will the report, which then says why.
        let _ = folder::write_report(&settings.directory, &description, None, None);
        Self {
            columns,
            settings,
            description,
            journal,
            threads: Mutex::default(),
            is_finished: AtomicBool::new(false),
        }
    }

    pub fn add_thread(&'static self) -> Arc<ThreadLog> {
        let mut threads = lock(&self.threads);
        let log = Arc::new(ThreadLog::new(threads.started, &self.journal));
        threads.started += 1;
        threads.live.insert(log.number, log.clone());
        log
    }

    /// Forgets a thread that has stored its last region.
    pub fn remove_thread(&self, log: &ThreadLog) {
        if let Some(mut threads) = lock_soon(&self.threads) {
            threads.never_ended += log.never_ended();
            threads.live.remove(&log.number);
        }
    }

    /// Writes the report, with `header` if there is one. After the `last`, this does nothing.
    pub fn report(&self, header: Option<&Header>, last: bool) -> Result<Option<PathBuf>> {
        if self.is_finished.fetch_or(last, Ordering::Relaxed) {
            return Ok(None);
        }
        let cause = "a signal handler interrupted the storing of regions: run vpapi recover";
        let busy = || Error::new(ErrorKind::Conflict, cause);
        let threads = lock_soon(&self.threads).ok_or_else(busy)?;
        let (logs, mut never_ended) = (threads.live.clone(), threads.never_ended);
        drop(threads);
        let mut is_complete = true;
        for (number, log) in logs {
            never_ended += log.never_ended();
            if !log.store() {
                is_complete = false;
                say(&format!(
                    "thread {number} was interrupted, and its last regions are not in the report"
                ));
            }
        }
        let mut journal = lock_soon(&self.journal).ok_or_else(busy)?;
        if journal.mark_end(is_complete).is_ok() && last && !self.settings.makes_report {
            journal.close();
            return Ok(None);
        }
        let written = self.write_report(&journal, header);
        if last {
            journal.close();
        }
        let path = written.map_err(|error| {
            let folder = self.settings.directory.join(folder::FOLDER);
            Error::system(&format!("write to {}", folder.display()), error)
        })?;
        journal.unlink();
        drop(journal);
        if never_ended > 0 {
            say(&format!(
                "{never_ended} regions were never ended, and are not in {}",
                path.display()
            ));
        }
        if self.settings.verbose {
            say(&format!("wrote {}", path.display()));
        }
        self.recover_relatives();
        Ok(Some(path))
    }

    fn write_report(&self, journal: &Writer, header: Option<&Header>) -> io::Result<PathBuf> {
        let description = Description {
            header: header.unwrap_or(&self.description.header).clone(),
            ..self.description.clone()
        };
        let directory = &self.settings.directory;
        folder::write_report(directory, &description, Some(&journal.read()?), None)
    }

    /// Makes the reports of this session's processes that began later and have died, as the
    /// workers of a pool do.
    fn recover_relatives(&self) {
        let (own, host) = (&self.description, host());
        let began = |own: &Description| own.process.rsplit('-').next().map(str::to_owned);
        let is_local = |path: &PathBuf| {
            (path.file_name()).is_some_and(|name| name.to_string_lossy().starts_with(&host))
        };
        let is_dead_relative = |path: &PathBuf| {
            Journal::claim(path).is_ok_and(|(other, lock)| {
                lock.is_some() && other.session == own.session && began(&other) > began(own)
            })
        };
        let journals = folder::journals(&self.settings.directory);
        for path in journals.filter(is_local).filter(is_dead_relative) {
            let _ = folder::recover(&path);
        }
    }
}
