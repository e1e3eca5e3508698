//! A process that is running already, and for how long to examine it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use vpapi_counters::host::{TaskStat, live_threads};

use crate::child::{CannotRun, Running, Signals, Suspended};

/// How soon its end is noticed.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Attached {
    folder: PathBuf,
    start_ticks: u64,
    /// A command whose end is that of the examination.
    timer: Option<Running>,
}

/// A process outlives a main thread that calls `pthread_exit`.
fn is_running(stat: &TaskStat) -> bool {
    stat.state != 'Z' || stat.threads > 1
}

impl Attached {
    pub fn to(pid: i32) -> Result<Self> {
        let folder = crate::tasks::process_folder(pid);
        let stat = TaskStat::read(&folder).ok().filter(is_running);
        Ok(Self {
            start_ticks: stat
                .with_context(|| format!("there is no process {pid}"))?
                .start_ticks,
            folder,
            timer: None,
        })
    }

    /// Its main thread, or the oldest other one if that has ended.
    pub fn first_thread(&self) -> Option<i32> {
        live_threads(&self.folder).ok()?.first().copied()
    }

    /// Its command line.
    pub fn words(&self) -> Vec<String> {
        let read = |thread| std::fs::read(self.folder.join(format!("task/{thread}/cmdline"))).ok();
        let line = self.first_thread().and_then(read).unwrap_or_default();
        String::from_utf8_lossy(&line)
            .split_terminator('\0')
            .map(str::to_owned)
            .collect()
    }

    pub fn has_ended(&self) -> bool {
        let stat = TaskStat::read(&self.folder);
        !stat.is_ok_and(|stat| is_running(&stat) && stat.start_ticks == self.start_ticks)
    }

    /// Starts the command, if there is one, that says how long the examination lasts.
    pub fn limit_to(&mut self, words: &[OsString]) -> Result<()> {
        if let [program, arguments @ ..] = words {
            let mut command = Command::new(program);
            command.args(arguments);
            let timer = Suspended::spawn(command).context("cannot start a process")?;
            self.timer = Some(
                timer
                    .release()
                    .map_err(|error| CannotRun::new(program, error))?,
            );
        }
        Ok(())
    }

    /// Whether the examination is over before `until`. The process gets none of our signals.
    pub fn wait(&mut self, signals: &mut Signals, until: Option<Instant>) -> Result<bool> {
        if let Some(timer) = &mut self.timer {
            return Ok(timer.wait(signals, until)?);
        }
        while signals.ending.is_none() && !self.has_ended() {
            let next = Instant::now() + CHECK_INTERVAL;
            if until.is_some_and(|until| until <= Instant::now()) {
                return Ok(false);
            }
            signals.discard(until.map_or(next, |until| until.min(next)));
        }
        Ok(true)
    }

    /// The status of the command, or 0 without one.
    pub fn finish(&mut self) -> Result<u8> {
        Ok(self
            .timer
            .take()
            .map(Running::reap)
            .transpose()?
            .map_or(0, |(status, _)| status))
    }
}
