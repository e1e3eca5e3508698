//! A child that waits before `exec` until its counters are on, and its end.

#![allow(unsafe_code)]

mod inheritance;
mod signals;
pub mod tracing;
mod witness;

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeWriter, Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use std::{fmt, mem, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub use self::inheritance::{raise_descriptor_limit, restore_in};
pub use self::signals::{Signals, wake};
use self::witness::Witness;
use crate::terminal::say;

/// A child that waits before `exec`. If it is dropped without `release`, the command never runs.
pub struct Suspended {
    pub pid: i32,
    gate: PipeWriter,
    /// The outcome of `exec`.
    started: Receiver<io::Result<()>>,
    running: Running,
}

impl Suspended {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        while let Ok(Some(stranger)) = ended_child() {
            reap(stranger)?;
        }
        let has_strangers = ended_child().is_ok();
        let witness = Witness::start();
        let (mut wait, gate) = pipe()?;
        let (mut hear, mut tell) = pipe()?;
        let parents_end = gate.as_raw_fd();
        // SAFETY: the closure makes only system calls that are safe after `fork`. The descriptor
        // that it closes is the child's copy, which nothing there uses.
        unsafe {
            command.pre_exec(move || {
                libc::close(parents_end);
                tell.write_all(&libc::getpid().to_ne_bytes())?;
                if wait.read_exact(&mut [0]).is_err() {
                    libc::_exit(1);
                }
                Ok(())
            });
        }
        restore_in(&mut command);
        let ended_at = Arc::new(OnceLock::new());
        let started = start_and_time(command, Arc::clone(&ended_at))?;
        let mut pid = [0; 4];
        if let Err(error) = hear.read_exact(&mut pid) {
            return outcome(&started).and(Err(error));
        }
        let pid = i32::from_ne_bytes(pid);
        let running = Running {
            pid,
            usage: Usage::default(),
            has_strangers,
            witness,
            ended_at,
        };
        Ok(Self {
            pid,
            gate,
            started,
            running,
        })
    }

    /// Lets the child call `exec`, and fails if that does.
    pub fn release(mut self) -> io::Result<Running> {
        self.gate.write_all(&[0])?;
        outcome(&self.started).map(|()| self.running)
    }
}

/// Starts `command` from a thread of its own, since that returns only after `exec`. The thread then
/// notes when it ends, because the main one may be waiting for the agent at that moment.
fn start_and_time(
    mut command: Command,
    ended_at: Arc<OnceLock<Instant>>,
) -> io::Result<Receiver<io::Result<()>>> {
    let (tell, started) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let child = command.spawn().map(|child| Pid::from_child(&child));
        drop(command);
        let process = (child.as_ref().ok()).map(|&pid| pidfd_open(pid, PidfdFlags::empty()));
        let _ = tell.send(child.map(drop));
        // Unlike `waitid`, this does not return when a profiler stops the command.
        if let Some(Ok(process)) = process {
            let mut ended = [PollFd::new(&process, PollFlags::IN)];
            if retry_on_intr(|| poll(&mut ended, None)).is_ok() {
                ended_at.get_or_init(Instant::now);
            }
        }
    })?;
    Ok(started)
}

fn outcome(started: &Receiver<io::Result<()>>) -> io::Result<()> {
    (started.recv()).map_err(|_| io::Error::other("the thread that starts it failed"))?
}

/// Makes this process the parent of each descendant whose own parent ends, so that it can wait for it.
pub fn adopt_orphans() {
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// The kernel's accounts of a command, its orphans, and the children that those waited for.
#[derive(Default)]
pub struct Usage {
    pub user_ns: i64,
    pub system_ns: i64,
    pub switches: i64,
    pub faults: i64,
    pub major_faults: i64,
    pub peak_kib: i64,
    /// By how much the CPU time can be too low because it was read in ticks.
    pub rounding_ns: i64,
    /// Some descendants have ended without adding their IO to that of another.
    pub had_orphans: bool,
    /// Some descendants were still running at the end.
    pub has_survivors: bool,
}

impl Usage {
    fn add(&mut self, usage: &libc::rusage) {
        let ns = |time: libc::timeval| time.tv_sec * 1_000_000_000 + time.tv_usec * 1000;
        self.user_ns += ns(usage.ru_utime);
        self.system_ns += ns(usage.ru_stime);
        self.switches += usage.ru_nvcsw + usage.ru_nivcsw;
        self.faults += usage.ru_minflt + usage.ru_majflt;
        self.major_faults += usage.ru_majflt;
        self.peak_kib = self.peak_kib.max(usage.ru_maxrss);
    }
}

/// A child that has ended, and stays unreaped. `None` if all are running, and an error if there are none.
fn ended_child() -> io::Result<Option<i32>> {
    if waitable_task()?.is_none() {
        return Ok(None);
    }
    let _nothing_is_traced = tracing::suspend();
    waitable_task()
}

/// A child that has ended, or a traced thread that has stopped or ended.
fn waitable_task() -> io::Result<Option<i32>> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: the call fills in `info`, or leaves its zero in the process id.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        if libc::waitid(libc::P_ALL, 0, &raw mut info, flags) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Some(info.si_pid()).filter(|&pid| pid != 0))
    }
}

/// Its status as a shell gives it, and what it and the children that it waited for used.
fn reap(child: i32) -> io::Result<(u8, libc::rusage)> {
    let mut status = 0;
    // SAFETY: all zeroes are a valid `rusage`, and both pointers are valid.
    let usage = unsafe {
        let mut usage = mem::zeroed();
        if libc::wait4(child, &raw mut status, 0, &raw mut usage) < 0 {
            return Err(io::Error::last_os_error());
        }
        usage
    };
    let code = if libc::WIFSIGNALED(status) {
        128 + libc::WTERMSIG(status)
    } else {
        libc::WEXITSTATUS(status)
    };
    Ok((u8::try_from(code).unwrap_or(u8::MAX), usage))
}

pub struct Running {
    pid: i32,
    usage: Usage,
    /// This process had children before the command: an earlier run's, or those of the shell that
    /// became it. Orphans cannot be told from those, so none is counted.
    has_strangers: bool,
    witness: Option<Witness>,
    ended_at: Arc<OnceLock<Instant>>,
}

impl Running {
    /// Whether it ended before `until`. It is left unreaped, so that `/proc` still has its IO.
    pub fn wait(&mut self, signals: &mut Signals, until: Option<Instant>) -> io::Result<bool> {
        loop {
            match ended_child()? {
                Some(pid) if pid == self.pid => return Ok(true),
                Some(pid) if self.witness.as_ref().map(Witness::pid) == Some(pid) => {
                    self.witness = None
                }
                Some(orphan) => self.reap_orphan(orphan)?,
                None if until.is_some_and(|until| until <= Instant::now()) => return Ok(false),
                None if signals::was_woken() => return Ok(false),
                None => signals.pass_on(self.pid, &mut self.witness, until),
            }
        }
    }

    /// When it ended, once [`wait`](Self::wait) has said that it has.
    pub fn ended_at(&self) -> Instant {
        *self.ended_at.get_or_init(Instant::now)
    }

    fn reap_orphan(&mut self, orphan: i32) -> io::Result<()> {
        let (_, usage) = reap(orphan)?;
        self.usage.had_orphans = true;
        if self.has_strangers {
            self.usage.has_survivors = true;
        } else {
            self.usage.add(&usage);
        }
        Ok(())
    }

    /// Its status as a shell gives it, and its accounts.
    pub fn reap(mut self) -> io::Result<(u8, Usage)> {
        self.witness = None;
        let (status, usage) = reap(self.pid)?;
        self.usage.add(&usage);
        while let Ok(ended) = ended_child() {
            let Some(orphan) = ended else {
                self.usage.has_survivors = true;
                break;
            };
            self.reap_orphan(orphan)?;
        }
        Ok((status, self.usage))
    }
}

/// The failure of `exec`.
#[derive(Debug)]
pub struct CannotRun(OsString, io::Error);

impl CannotRun {
    pub fn new(program: &OsStr, error: io::Error) -> Self {
        Self(program.to_owned(), error)
    }

    /// Prints the error, and returns the status that a shell would.
    pub fn report(self) -> ExitCode {
        say(format_args!("vpapi: {self}\n"));
        ExitCode::from(if self.1.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        })
    }
}

impl fmt::Display for CannotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {:?}: {}", self.0, self.1)
    }
}

impl std::error::Error for CannotRun {}
