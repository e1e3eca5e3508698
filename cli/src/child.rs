//! A child that waits before `exec` until its counters are on, and the signals meant for it.

#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeWriter, Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::thread::{self, JoinHandle};
use std::time::Instant;
use std::{fmt, mem, ptr};

use crate::terminal::say;

const ENDING: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// Signals that are blocked in this process, to be taken one at a time.
pub struct Signals {
    blocked: libc::sigset_t,
    before: libc::sigset_t,
    /// The first signal that asked this process to end.
    pub ending: Option<i32>,
}

impl Signals {
    /// Must come before any thread is started, so that all of them inherit the mask.
    pub fn block() -> Self {
        // SAFETY: all zeroes are a valid set, and the calls get valid sets and signal numbers.
        unsafe {
            let (mut blocked, mut before) = (mem::zeroed(), mem::zeroed());
            // If it were ignored, children would vanish without a status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigemptyset(&raw mut blocked);
            for signal in ENDING
                .into_iter()
                .chain([libc::SIGCHLD, libc::SIGUSR1, libc::SIGUSR2])
            {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &raw mut action);
                if action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&raw mut blocked, signal);
                }
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut before);
            Self {
                blocked,
                before,
                ending: None,
            }
        }
    }

    /// Waits for one signal, and passes it on unless the terminal has sent it to `child` too.
    pub fn take(&mut self, child: Option<i32>, until: Option<Instant>) {
        let timeout = until.map(|until| {
            let left = until.saturating_duration_since(Instant::now());
            libc::timespec {
                tv_sec: left.as_secs().cast_signed(),
                tv_nsec: left.subsec_nanos().into(),
            }
        });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the pointers are valid or null. The child is not reaped, so its id is its own.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let signal = libc::sigtimedwait(&raw const self.blocked, &raw mut info, timeout);
            let from_keyboard = info.si_code == libc::SI_KERNEL && signal != libc::SIGHUP;
            if let Some(child) = child
                && signal > 0
                && signal != libc::SIGCHLD
                && !from_keyboard
            {
                libc::kill(child, signal);
            }
            self.ending = self.ending.or(ENDING.contains(&signal).then_some(signal));
        }
    }
}

/// A child that waits before `exec`. If it is dropped without `release`, the command never runs.
pub struct Suspended {
    pub pid: i32,
    gate: PipeWriter,
    /// `spawn` returns only after `exec`.
    spawner: JoinHandle<io::Result<()>>,
    has_strangers: bool,
}

impl Suspended {
    pub fn spawn(mut command: Command, signals: &Signals) -> io::Result<Self> {
        while let Ok(Some(stranger)) = ended_child() {
            reap(stranger)?;
        }
        let has_strangers = ended_child().is_ok();
        let ((mut wait, gate), (mut hear, mut tell)) = (pipe()?, pipe()?);
        let (parents_end, mask) = (gate.as_raw_fd(), signals.before);
        // SAFETY: the closure makes only system calls that are safe after `fork`. The descriptor
        // that it closes is the child's copy, which nothing there uses.
        unsafe {
            command.pre_exec(move || {
                libc::close(parents_end);
                tell.write_all(&libc::getpid().to_ne_bytes())?;
                if wait.read_exact(&mut [0]).is_err() {
                    libc::_exit(1);
                }
                libc::sigprocmask(libc::SIG_SETMASK, &raw const mask, ptr::null_mut());
                Ok(())
            });
        }
        let spawner = thread::Builder::new().spawn(move || command.spawn().map(drop))?;
        let mut pid = [0; 4];
        match hear.read_exact(&mut pid) {
            Ok(()) => Ok(Self {
                pid: i32::from_ne_bytes(pid),
                gate,
                spawner,
                has_strangers,
            }),
            Err(error) => join(spawner).and(Err(error)),
        }
    }

    /// Lets the child call `exec`, and fails if that does.
    pub fn release(mut self) -> io::Result<Running> {
        self.gate.write_all(&[0])?;
        join(self.spawner).map(|()| Running {
            pid: self.pid,
            usage: Usage::default(),
            has_strangers: self.has_strangers,
        })
    }
}

fn join(spawner: JoinHandle<io::Result<()>>) -> io::Result<()> {
    spawner
        .join()
        .map_err(|_| io::Error::other("the thread that starts it failed"))?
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
    pub peak_kib: i64,
    pub had_orphans: bool,
    /// Some descendants were still running at the end.
    pub has_survivors: bool,
}

impl Usage {
    fn add(&mut self, own: &libc::rusage) {
        let ns = |time: libc::timeval| time.tv_sec * 1_000_000_000 + time.tv_usec * 1000;
        self.user_ns += ns(own.ru_utime);
        self.system_ns += ns(own.ru_stime);
        self.switches += own.ru_nvcsw + own.ru_nivcsw;
        self.faults += own.ru_minflt + own.ru_majflt;
        self.peak_kib = self.peak_kib.max(own.ru_maxrss);
    }
}

/// A child that has ended, and stays unreaped. `None` if all are running, and an error if there are none.
fn ended_child() -> io::Result<Option<i32>> {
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
}

impl Running {
    /// Whether it ended before `until`. It is left unreaped, so that `/proc` still has its IO.
    pub fn wait(&mut self, signals: &mut Signals, until: Option<Instant>) -> io::Result<bool> {
        loop {
            match ended_child()? {
                Some(pid) if pid == self.pid => return Ok(true),
                Some(orphan) => self.reap_orphan(orphan)?,
                None if until.is_some_and(|until| until <= Instant::now()) => return Ok(false),
                None => signals.take(Some(self.pid), until),
            }
        }
    }

    fn reap_orphan(&mut self, orphan: i32) -> io::Result<()> {
        let (_, own) = reap(orphan)?;
        self.usage.had_orphans = true;
        match self.has_strangers {
            true => self.usage.has_survivors = true,
            false => self.usage.add(&own),
        }
        Ok(())
    }

    /// Its status as a shell gives it, and its accounts.
    pub fn reap(mut self) -> io::Result<(u8, Usage)> {
        let (status, own) = reap(self.pid)?;
        self.usage.add(&own);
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
