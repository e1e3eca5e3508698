//! Our end of the link to the emulated host, which `recipe/emulator/link.h` describes.
//!
//! The two ends take turns. While it is ours, the machine stands still in the middle of one
//! instruction. So what happens in the lab depends on what we send, and never on when.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

const DATA: u32 = 0;
const RUN: u32 = 2;
const PAUSE: u32 = 3;
const HEADER_BYTES: usize = 16;
const MAX_DATA: usize = (1 << 20) - HEADER_BYTES;

/// Input arrives after a delay below this, which the seed decides. It spans the kernel's tick and
/// the scheduler's time slice, so a command can start in any phase of either.
const MAX_DELAY_NS: u32 = 4_000_000;
/// How long the relay may take to answer, when it has nothing to wait for.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Link {
    socket: UnixStream,
    /// What has come from each port, and has yet to be taken.
    outputs: HashMap<u32, Vec<u8>>,
    delays: fastrand::Rng,
    /// Input has been sent since the machine last ran.
    has_input: bool,
}

impl Link {
    /// Waits for the relay's first word, for at most `limit`.
    pub fn new(socket: UnixStream, seed: u32, limit: Duration) -> io::Result<Self> {
        let mut link = Self {
            socket,
            outputs: HashMap::new(),
            delays: fastrand::Rng::with_seed(seed.into()),
            has_input: false,
        };
        link.receive(limit)?;
        Ok(link)
    }

    /// Has the relay queue `bytes` for a port.
    pub fn send(&mut self, port: u32, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(MAX_DATA) {
            self.transmit(DATA, port, chunk)?;
            self.receive(REPLY_TIMEOUT)?;
        }
        self.has_input = true;
        Ok(())
    }

    /// Runs the machine until a port has output. After `limit`, `interrupt` must end that wait.
    pub fn run(
        &mut self,
        limit: Duration,
        interrupt: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let mut delay_ns = 0;
        if std::mem::take(&mut self.has_input) {
            delay_ns = self.delays.u32(..MAX_DELAY_NS);
        }
        self.transmit(RUN, delay_ns, &[])?;
        match self.receive(limit) {
            Err(cause) if cause.kind() == ErrorKind::TimedOut => {
                interrupt()?;
                self.receive(REPLY_TIMEOUT)
            }
            outcome => outcome,
        }
    }

    /// Has QEMU stop the machine. The relay speaks first again when a snapshot of it is resumed.
    pub fn pause(&mut self) -> io::Result<()> {
        self.transmit(PAUSE, 0, &[])
    }

    pub fn output(&mut self, port: u32) -> &mut Vec<u8> {
        self.outputs.entry(port).or_default()
    }

    fn transmit(&mut self, kind: u32, argument: u32, data: &[u8]) -> io::Result<()> {
        let size = u32::try_from(data.len()).map_err(io::Error::other)?;
        let header = [kind, argument, size, 0].map(u32::to_le_bytes);
        self.socket
            .write_all(&[header.as_flattened(), data].concat())
    }

    /// Takes the relay's next message. It is `TimedOut` only if none has begun within `limit`.
    fn receive(&mut self, limit: Duration) -> io::Result<()> {
        let mut header = [[0; 4]; HEADER_BYTES / 4];
        let (first, rest) = header.as_flattened_mut().split_at_mut(1);
        self.socket.set_read_timeout(Some(limit))?;
        match self.socket.read_exact(first) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                return Err(ErrorKind::TimedOut.into());
            }
            outcome => outcome?,
        }
        self.socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        self.socket.read_exact(rest)?;
        let [kind, port, size, _] = header.map(u32::from_le_bytes);
        let mut data = vec![0; size as usize];
        self.socket.read_exact(&mut data)?;
        if kind == DATA {
            self.output(port).append(&mut data);
        }
        Ok(())
    }
}
