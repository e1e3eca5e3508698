//! A child process that cannot outlive its owner.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;

use parking_lot::Mutex;

/// Killed when it is dropped, and by the kernel when this process dies.
pub(crate) struct Process {
    child: Mutex<Child>,
    log: File,
    _keeps_parent_thread: Sender<()>,
}

impl Process {
    pub fn spawn(program: &Path, args: &[OsString], dir: &Path) -> io::Result<Self> {
        let log = tempfile::tempfile()?;
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "KILL"])
            .arg(program)
            .args(args);
        command.current_dir(dir).stdin(Stdio::piped());
        command.stdout(log.try_clone()?).stderr(log.try_clone()?);

        // The death signal comes when the parent *thread* ends, and the caller's may end early.
        let (spawned, child) = mpsc::channel();
        let (keep, dropped) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            spawned.send(command.spawn()).ok();
            dropped.recv().ok();
        })?;
        Ok(Self {
            child: Mutex::new(child.recv().map_err(io::Error::other)??),
            log,
            _keeps_parent_thread: keep,
        })
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.child.lock().try_wait(), Ok(None))
    }

    /// Writes to its standard input.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mut child = self.child.lock();
        let input = child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all(bytes)
    }

    /// The end of what it has printed.
    pub fn log(&self) -> String {
        let mut tail = [0; 8192];
        let size = self.log.metadata().map_or(0, |file| file.len());
        let from = size.saturating_sub(tail.len() as u64);
        let read = self.log.read_at(&mut tail, from).unwrap_or(0);
        String::from_utf8_lossy(&tail[..read]).into()
    }

    pub fn kill(&self) {
        let mut child = self.child.lock();
        // Either fails only if it has already gone.
        child.kill().ok();
        child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
