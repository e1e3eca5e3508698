//! Running commands, which is the same on the host and in a guest.

use std::os::unix::net::UnixStream;
use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use crate::channel::Channel;
use crate::emulator::Emulator;
use crate::error::{Doing, Error, Result};
use crate::{Cmd, Job, Output, wire};

/// Lower job numbers are for the guests' QEMU processes, which live on through a snapshot.
const FIRST_JOB: u32 = 1000;

/// The emulated host or one of its guests. Clones refer to the same machine.
///
/// Time passes in the lab only while some call waits for it. In between, the host and all
/// its guests stand still, background jobs included.
#[derive(Clone)]
pub struct Machine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub name: String,
    pub emulator: Arc<Emulator>,
    pub channel: Channel,
    /// The host's job that runs this machine, if it is a guest.
    pub vmm: Mutex<Option<Job>>,
    next_job: AtomicU32,
}

impl Machine {
    pub(crate) fn new(name: &str, emulator: Arc<Emulator>, port: UnixStream) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            name: name.into(),
            emulator,
            channel: Channel::new(port).doing(format!("connect to {name}"))?,
            vmm: Mutex::new(None),
            next_job: AtomicU32::new(FIRST_JOB),
        })))
    }

    /// Runs a command to its end. Any exit status is a success of the lab.
    pub fn run(&self, cmd: Cmd) -> Result<Output> {
        self.run_raw(cmd).map(Output::from)
    }

    /// Like [`run`](Self::run), for output that need not be text.
    pub fn run_raw(&self, cmd: Cmd) -> Result<process::Output> {
        let _awake = self.0.emulator.wake()?;
        self.submit(self.next_job(), &cmd)?.wait_raw()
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
        let _awake = self.0.emulator.wake()?;
        let mut job = self.submit(self.next_job(), &cmd)?;
        job.peek()?;
        Ok(job)
    }

    /// Sets a kernel parameter, such as `kernel.perf_event_paranoid`.
    pub fn sysctl(&self, name: &str, value: impl std::fmt::Display) -> Result<()> {
        let cmd = Cmd::new("sysctl").arg("-w").arg(format!("{name}={value}"));
        self.check(cmd).map(drop)
    }

    fn next_job(&self) -> u32 {
        self.0.next_job.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn submit(&self, id: u32, cmd: &Cmd) -> Result<Job> {
        let message = wire::spawn(id, cmd)?;
        let job = Job::attach(self.clone(), id, cmd);
        self.send(&message)?;
        Ok(job)
    }

    pub(crate) fn send(&self, message: &[u8]) -> Result<()> {
        self.check_alive()?;
        let _awake = self.0.emulator.wake()?;
        let sent = self.0.channel.send(message);
        sent.map_err(|cause| self.down(format!("it takes no input: {cause}")))
    }

    pub(crate) fn check_alive(&self) -> Result<()> {
        self.0.emulator.check()?;
        match self.0.vmm.lock().as_mut().and_then(Job::ended) {
            Some(output) => Err(self.down(format!("its QEMU has ended\n{output}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn down(&self, detail: String) -> Error {
        let machine = self.0.name.clone();
        Error::Down { machine, detail }
    }
}
