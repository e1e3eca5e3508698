//! The outer QEMU, which emulates the host in software and never uses this machine's KVM.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;

use crate::cpu::Cpu;
use crate::error::{Doing, Error, Result};
use crate::link::Link;
use crate::process::Process;
use crate::qmp::Qmp;

/// How long a machine may take to boot. Generous, since several labs may share a small machine.
pub(crate) const BOOT_LIMIT: Duration = Duration::from_secs(900);
/// How long a monitor may take to answer before it counts as dead.
const MONITOR_TIMEOUT: Duration = Duration::from_secs(300);

/// How the emulator comes up. A snapshot is a folder with the files `ram` and `devices`.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// Boots, with its memory in the snapshot that [`Emulator::save`] will complete.
    Record(&'a Path),
    /// Resumes a snapshot. Its memory is mapped copy-on-write, so this takes no time.
    Restore(&'a Path),
    /// Resumes a snapshot in place, to be saved again.
    Amend(&'a Path),
}

/// The virtual hardware.
pub(crate) struct Hardware {
    pub qemu: PathBuf,
    /// The folder with the kernel and the root image.
    pub image: PathBuf,
    pub cpu: Cpu,
    /// Its kernel can answer in a shared page.
    pub has_pages: bool,
    pub cpus: u32,
    pub memory_mib: u32,
}

impl Hardware {
    /// QEMU's options, which name no folder: it runs in one that holds its sockets and links.
    pub fn options(&self) -> Vec<OsString> {
        let Self {
            cpus, memory_mib, ..
        } = self;
        let board = self.cpu.options(*memory_mib);
        // Random numbers and the date are fixed, so that a boot repeats too.
        let words = format!(
            "-accel tcg {board} -smp {cpus} -m {memory_mib} -machine memory-backend=ram -S \
             -seed 1 -rtc base=2026-01-01,clock=vm \
             -nodefaults -no-user-config -display none -no-reboot -serial stdio \
             -kernel image/vmlinuz -initrd image/host.cpio \
             -chardev socket,id=monitor,path=monitor -mon monitor,mode=control \
             -device lab-link,path=link"
        );
        let mut options: Vec<_> = words.split_whitespace().map(OsString::from).collect();
        options.extend(["-append".into(), self.cpu.kernel_args().into()]);
        options
    }
}

/// A running emulator. Its machine stands still except during [`Emulator::run`].
pub(crate) struct Emulator {
    pub process: Process,
    monitor: Mutex<Qmp<UnixStream>>,
    link: Mutex<Link>,
}

impl Emulator {
    /// Returns once the host has booted or resumed.
    pub fn start(hardware: &Hardware, start: Start, seed: u32) -> Result<Self> {
        let (snapshot, share, incoming) = match start {
            Start::Record(dir) => (dir, "on", ""),
            Start::Amend(dir) => (dir, "on", "-incoming defer"),
            Start::Restore(dir) => (dir, "off", "-incoming defer"),
        };
        let memory = format!(
            "-object memory-backend-file,id=ram,size={}M,mem-path=snapshot/ram,share={share} \
             {incoming}",
            hardware.memory_mib
        );
        let mut options = hardware.options();
        options.extend(memory.split_whitespace().map(OsString::from));

        let dir = tempfile::tempdir().doing("make a temporary folder")?;
        for (name, target) in [("image", &*hardware.image), ("snapshot", snapshot)] {
            std::os::unix::fs::symlink(target, dir.path().join(name)).doing("make a link")?;
        }
        let monitor = listen(&dir.path().join("monitor"))?;
        let link = listen(&dir.path().join("link"))?;
        let qemu = &hardware.qemu;
        let process = Process::spawn(qemu, &options, dir.path())
            .doing(format!("start {}", qemu.display()))?;
        let mut monitor = Qmp::new(accept(&monitor, &process)?);
        let link = accept(&link, &process)?;

        begin(&mut monitor, start).map_err(|cause| down(&process, &cause.to_string()))?;
        let link = Link::new(link, seed, BOOT_LIMIT)
            .map_err(|cause| down(&process, &format!("it did not come up: {cause}")))?;
        Ok(Self {
            process,
            monitor: Mutex::new(monitor),
            link: Mutex::new(link),
        })
    }

    /// Completes the snapshot in `dir`, which it was started to record. It cannot run afterwards.
    pub fn save(&self, dir: &Path) -> Result<()> {
        let mut monitor = self.monitor.lock();
        self.link
            .lock()
            .pause()
            .map_err(|cause| self.lost(&cause))?;
        monitor.wait_for("STOP")?;

        let action = format!("write a snapshot to {}", dir.display());
        let mut file = File::create(dir.join("devices")).doing(&action)?;
        let folder = tempfile::tempdir().doing("make a temporary folder")?;
        let path = folder.path().join("devices");
        let listener = listen(&path)?;
        thread::scope(|scope| {
            let copier = scope.spawn(|| {
                io::copy(&mut accept(&listener, &self.process)?, &mut file).doing(&action)
            });
            let sent = monitor.migrate("migrate", &format!("unix:{}", path.display()));
            if sent.is_err() {
                // Otherwise the copier would wait for ever.
                self.process.kill();
            }
            sent.and(copier.join().expect("copying does not panic").map(drop))
        })
    }

    pub fn check(&self) -> Result<()> {
        if self.process.is_running() {
            Ok(())
        } else {
            Err(down(&self.process, "the emulator has ended"))
        }
    }

    /// Queues input for one of the host's ports.
    pub fn send(&self, port: u32, bytes: &[u8]) -> Result<()> {
        let sent = self.link.lock().send(port, bytes);
        sent.map_err(|cause| self.lost(&cause))
    }

    /// Runs the machine until any port has more output, or for about `limit` of real time.
    pub fn run(&self, limit: Duration) -> Result<()> {
        let interrupt = || self.process.write(b"\n");
        let ran = self.link.lock().run(limit, interrupt);
        ran.map_err(|cause| self.lost(&cause))
    }

    /// Lets `take` remove from the output that has come from a port.
    pub fn with_output<T>(&self, port: u32, take: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        take(self.link.lock().output(port))
    }

    /// After half a message, all that follows would be misread. So this ends the emulator.
    fn lost(&self, cause: &io::Error) -> Error {
        self.process.kill();
        down(&self.process, &format!("its link has failed: {cause}"))
    }
}

/// One of the host's ports as a stream, for a guest's monitor. Reading runs the machine.
pub(crate) struct Port {
    emulator: Arc<Emulator>,
    number: u32,
}

impl Port {
    pub fn new(emulator: Arc<Emulator>, number: u32) -> Self {
        Self { emulator, number }
    }
}

impl Read for Port {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let started = Instant::now();
        while (self.emulator).with_output(self.number, |output| output.is_empty()) {
            let left = MONITOR_TIMEOUT.checked_sub(started.elapsed());
            let left = left.ok_or(ErrorKind::TimedOut)?;
            self.emulator.run(left).map_err(io::Error::other)?;
        }
        self.emulator.with_output(self.number, |output| {
            let size = output.as_slice().read(buffer)?;
            output.drain(..size);
            Ok(size)
        })
    }
}

impl Write for Port {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.emulator.send(self.number, bytes);
        sent.map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Loads the snapshot, if there is one, and starts the machine.
fn begin(monitor: &mut Qmp<UnixStream>, start: Start) -> Result<()> {
    monitor.greet()?;
    // The memory stays in its own file.
    monitor.enable("x-ignore-shared")?;
    if let Start::Restore(_) | Start::Amend(_) = start {
        monitor.migrate("migrate-incoming", "exec:cat snapshot/devices")?;
    }
    monitor.execute("cont", json!({})).map(drop)
}

fn listen(path: &Path) -> Result<UnixListener> {
    UnixListener::bind(path).doing(format!("make the socket {}", path.display()))
}

fn accept(listener: &UnixListener, qemu: &Process) -> Result<UnixStream> {
    let action = "connect to the emulator";
    listener.set_nonblocking(true).doing(action)?;
    loop {
        match listener.accept() {
            Ok((stream, _)) => {
                stream
                    .set_read_timeout(Some(MONITOR_TIMEOUT))
                    .doing(action)?;
                stream
                    .set_write_timeout(Some(MONITOR_TIMEOUT))
                    .doing(action)?;
                return Ok(stream);
            }
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => return Err(cause).doing(action),
            Err(_) if qemu.is_running() => thread::sleep(Duration::from_millis(5)),
            Err(_) => return Err(down(qemu, "the emulator did not start")),
        }
    }
}

fn down(qemu: &Process, cause: &str) -> Error {
    Error::Down {
        machine: "host".into(),
        detail: format!("{cause}\n{}", qemu.log()),
    }
}
