//! A command that has been started.

use std::process;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::error::{Error, Result};
use crate::runner::Runner;
use crate::wire::{self, Report};
use crate::{Cmd, Output};

/// How long a runner may take to answer or to kill.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// A command in the background. Dropping it kills its process group.
#[must_use = "dropping a job kills it"]
pub struct Job {
    runner: Arc<Runner>,
    id: u32,
    command: String,
    timeout: Duration,
    pid: u32,
    /// The bytes on both streams, as of the latest report.
    printed: usize,
    end: Option<process::Output>,
}

impl Job {
    /// Follows the job numbered `id`, which runs or is about to run `cmd`.
    pub(crate) fn attach(runner: Arc<Runner>, id: u32, cmd: &Cmd) -> Self {
        Self {
            runner,
            id,
            command: cmd.to_string(),
            timeout: cmd.timeout,
            pid: 0,
            printed: 0,
            end: None,
        }
    }

    /// Its process id on its machine.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Signals its process group, unless it has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.runner.send(&wire::signal(self.id, signal.as_raw()))?;
        self.peek().map(drop)
    }

    /// What it has printed so far. The status is 0 while it runs.
    pub fn peek(&mut self) -> Result<Output> {
        if let Some(output) = self.ended() {
            return Ok(output);
        }
        self.runner.send(&wire::peek(self.id))?;
        let output = self.next_report(Instant::now(), REPLY_TIMEOUT)?;
        output.map(Output::from).ok_or_else(|| self.no_reply())
    }

    /// Whether it has yet to end.
    pub fn is_running(&mut self) -> Result<bool> {
        self.peek().map(|_| self.end.is_none())
    }

    /// Waits until it has printed `text`, on either stream. The runner looks every 5 ms meanwhile,
    /// so do not use it during a measurement.
    pub fn wait_for(&mut self, text: &str) -> Result<Output> {
        let started = Instant::now();
        let mut output = self.peek()?;
        while !output.stdout.contains(text) && !output.stderr.contains(text) {
            if self.end.is_some() {
                let command = self.command.clone();
                return Err(Error::Failed { command, output });
            }
            self.runner.send(&wire::watch(self.id, self.printed))?;
            match self.next_report(started, self.timeout)? {
                Some(more) => output = more.into(),
                None => return Err(self.time_out()),
            }
        }
        Ok(output)
    }

    /// Waits for its end, and kills it if that takes longer than its timeout.
    pub fn wait(&mut self) -> Result<Output> {
        self.wait_raw().map(Output::from)
    }

    /// Kills its process group, and returns what it had printed.
    pub fn kill(&mut self) -> Result<Output> {
        if let Some(output) = self.ended() {
            return Ok(output);
        }
        let kill = wire::signal(self.id, Signal::KILL.as_raw());
        self.runner.send(&kill)?;
        let end = self.end_within(REPLY_TIMEOUT)?;
        end.map(Output::from).ok_or_else(|| self.no_reply())
    }

    pub(crate) fn wait_raw(&mut self) -> Result<process::Output> {
        let end = self.end_within(self.timeout)?;
        end.ok_or_else(|| self.time_out())
    }

    /// Its output, if its end has been reported. Does not disturb the machine.
    pub(crate) fn ended(&mut self) -> Option<Output> {
        while let Some(report) = self.runner.take_report(self.id) {
            self.record(report);
        }
        self.end.clone().map(Output::from)
    }

    fn end_within(&mut self, limit: Duration) -> Result<Option<process::Output>> {
        let started = Instant::now();
        while self.end.is_none() && self.next_report(started, limit)?.is_some() {}
        Ok(self.end.clone())
    }

    /// Runs the lab until there is a report, or until `limit` has passed since `started`.
    fn next_report(
        &mut self,
        started: Instant,
        limit: Duration,
    ) -> Result<Option<process::Output>> {
        loop {
            if let Some(report) = self.runner.take_report(self.id) {
                return Ok(Some(self.record(report)));
            }
            self.runner.check_alive()?;
            let left = limit.saturating_sub(started.elapsed());
            if left.is_zero() {
                return Ok(None);
            }
            self.runner.emulator.run(left)?;
        }
    }

    fn record(&mut self, report: Report) -> process::Output {
        self.pid = report.pid;
        self.printed = report.output.stdout.len() + report.output.stderr.len();
        if report.exited {
            self.end = Some(report.output.clone());
        }
        report.output
    }

    fn time_out(&mut self) -> Error {
        match self.kill() {
            Ok(output) => Error::Timeout {
                command: self.command.clone(),
                limit: self.timeout,
                output,
            },
            Err(error) => error,
        }
    }

    fn no_reply(&self) -> Error {
        let console = self.runner.emulator.process.log();
        let detail = format!(
            "no word of `{}` for {REPLY_TIMEOUT:?}\n{console}",
            self.command
        );
        self.runner.down(detail)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // This fails only on a machine that is down, and its jobs with it.
        self.kill().ok();
    }
}
