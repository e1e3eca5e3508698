//! Running commands, which is the same on the host and in a guest.

use std::process;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::runner::Runner;
use crate::{Cmd, Job, Output, wire};

/// The emulated host or one of its guests. Clones refer to the same machine.
///
/// Time passes in the lab only while some call waits for it. In between, the host and all
/// its guests stand still, background jobs included.
#[derive(Clone)]
pub struct Machine(pub(crate) Arc<Runner>);

impl Machine {
    pub(crate) fn new(runner: Runner) -> Self {
        Self(Arc::new(runner))
    }

    /// Runs a command to its end. A nonzero exit status is no error.
    pub fn run(&self, cmd: Cmd) -> Result<Output> {
        self.run_raw(cmd).map(Output::from)
    }

    /// Like [`run`](Self::run), for output that need not be text.
    pub fn run_raw(&self, cmd: Cmd) -> Result<process::Output> {
        self.submit(self.0.next_job(), &cmd)?.wait_raw()
    }

    /// Runs a command that must exit with 0, and returns its standard output.
    pub fn check(&self, cmd: Cmd) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.check_raw(cmd)?).into())
    }

    pub(crate) fn check_raw(&self, cmd: Cmd) -> Result<Vec<u8>> {
        let command = cmd.to_string();
        let output = self.run_raw(cmd)?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let output = output.into();
        Err(Error::Failed { command, output })
    }

    /// Starts a command in the background, and returns once its process exists.
    pub fn spawn(&self, cmd: Cmd) -> Result<Job> {
        let mut job = self.submit(self.0.next_job(), &cmd)?;
        job.peek()?;
        Ok(job)
    }

    /// Sets a kernel parameter, such as `kernel.perf_event_paranoid`.
    pub fn sysctl(&self, name: &str, value: impl std::fmt::Display) -> Result<()> {
        let cmd = Cmd::new("sysctl").arg("-w").arg(format!("{name}={value}"));
        self.check(cmd).map(drop)
    }

    pub(crate) fn submit(&self, id: u32, cmd: &Cmd) -> Result<Job> {
        let message = wire::spawn(id, cmd)?;
        let job = Job::attach(self.0.clone(), id, cmd);
        self.0.send(&message)?;
        Ok(job)
    }
}
