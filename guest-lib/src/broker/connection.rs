//! One blocking connection to the agent. Only explained refusals and `located` allocate.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use socket2::{SockAddr, Socket, Type};
use vpapi_counters::clock;
use vpapi_protocol::{
    Address, CodecError, Frame, Hello, Message, Refusal, RefusalKind, Request, Welcome, encode,
};

use super::replies::Replies;
use crate::sys::{fork::Generation, guarded::Guarded};
use crate::{Config, Error, ErrorKind, Result};

/// A silent agent is not dialled again before this time, so that a program that asks about a
/// hundred events waits once.
static QUIET_UNTIL: AtomicU64 = AtomicU64::new(0);

static POSTS_INTERRUPTS: AtomicBool = AtomicBool::new(false);

/// Whether the host delivers this guest's interrupts to itself with no exit, by its latest word.
pub(super) fn host_posts_interrupts() -> bool {
    POSTS_INTERRUPTS.load(Ordering::Relaxed)
}

const SILENT: &str = "the broker did not answer in time";

/// The vsock port that a connection comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Port {
    Any,
    /// One that takes `CAP_NET_BIND_SERVICE`. The agent lets such a caller count the guest's kernel.
    Privileged,
}

pub(crate) struct Connection {
    /// `None` once the stream is out of step or gone.
    socket: Option<Guarded<Socket>>,
    generation: Generation,
    timeout: Duration,
    epoch: u64,
    replies: Replies,
}

fn broken(cause: &'static str) -> Error {
    Error::new(ErrorKind::Broker, cause)
}

pub(super) fn disconnected() -> Error {
    broken("the connection to the broker was lost")
}

/// Adds the broker's address, and where that came from, to an error of the connection.
pub(super) fn located(error: Error) -> Error {
    let Ok(config) = Config::get() else {
        return error;
    };
    let (Some(broker), ErrorKind::Broker) = (&config.broker, error.kind()) else {
        return error;
    };
    let address = &broker.address;
    let origin = &broker.origin;
    let ms = config.timeout.as_millis();
    let cause = format!("{error} ({address}, from {origin}; the timeout is {ms} ms)");
    Error::new(error.kind(), cause)
}

/// The error in a frame with a [`Refusal`]. Its words are decoded only if `explained`.
fn refusal(frame: &Frame, explained: bool) -> Option<Error> {
    let kind = match frame.decode().ok()? {
        RefusalKind::UnknownEvent => ErrorKind::UnknownEvent,
        RefusalKind::Unavailable => ErrorKind::Unavailable,
        RefusalKind::Forbidden => ErrorKind::Forbidden,
        RefusalKind::Conflict => ErrorKind::Conflict,
        RefusalKind::Limit => ErrorKind::Limit,
        _ => ErrorKind::Broker,
    };
    if !explained {
        return Some(Error::new(kind, "the broker refused the request"));
    }
    let cause = (frame.decode::<Refusal>().ok()?.cause).replace(char::is_control, " ");
    Some(Error::new(kind, format!("the broker refused: {cause}")))
}

impl Connection {
    /// Connects to the configured broker and shakes hands.
    pub fn dial() -> Result<Self> {
        Self::dial_from(Port::Any, true)
    }

    /// Like [`Connection::dial`]. Unless `explained`, a refusal loses its words, and nothing is allocated.
    pub fn dial_from(port: Port, explained: bool) -> Result<Self> {
        let config = Config::get()?;
        let cause = "no broker is configured (VPAPI_BROKER)";
        let broker = (config.broker.as_ref()).ok_or(Error::new(ErrorKind::Unavailable, cause))?;
        if clock::monotonic() < QUIET_UNTIL.load(Ordering::Relaxed) {
            return Err(broken(SILENT));
        }
        let timeout = config.timeout;
        let socket =
            connect(&broker.address, port, timeout).map_err(|error| failure(&error, timeout))?;
        let mut connection = Self {
            socket: Some(Guarded::socket(socket)),
            generation: Generation::now(),
            timeout,
            epoch: 0,
            replies: Replies::new(config.peeks_at_vsock),
        };
        let welcome: Welcome = connection.call_as(&Hello::ours(), &mut [0; 1024], explained)?;
        connection.epoch = welcome.epoch;
        POSTS_INTERRUPTS.store(welcome.posts_interrupts, Ordering::Relaxed);
        Ok(connection)
    }

    /// Changes when the agent or the VM's process does.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether another call could work.
    pub fn is_usable(&self) -> bool {
        self.socket.is_some()
    }

    /// Sends a message that has no answer.
    pub fn send(&mut self, message: &impl Message, buffer: &mut [u8]) -> Result<()> {
        let cause = "the request does not fit in one frame";
        let length = encode(message, buffer).or(Err(Error::new(ErrorKind::Limit, cause)))?;
        let is_inherited = !self.generation.is_current();
        (self.socket).take_if(|socket| is_inherited || socket.checked().is_none());
        let mut rest = &buffer[..length];
        self.persist(|socket| {
            rest = &rest[socket.send_with_flags(rest, libc::MSG_NOSIGNAL)?..];
            Ok(rest.is_empty())
        })
    }

    /// Sends a request and waits for its reply. A refusal keeps its kind and loses its words.
    pub fn call<R: Request>(&mut self, request: &R, buffer: &mut [u8]) -> Result<R::Reply> {
        self.call_as(request, buffer, false)
    }

    /// Like [`Connection::call`]. If `explained`, a refusal keeps its words.
    pub fn call_as<R: Request>(
        &mut self,
        request: &R,
        buffer: &mut [u8],
        explained: bool,
    ) -> Result<R::Reply> {
        self.exchange(request, buffer, explained, |frame| frame.decode())
    }

    /// Like [`Connection::call_as`], with the caller's way to `decode` the reply.
    pub fn exchange<T>(
        &mut self,
        request: &impl Request,
        buffer: &mut [u8],
        explained: bool,
        decode: impl FnOnce(&Frame) -> std::result::Result<T, CodecError>,
    ) -> Result<T> {
        self.send(request, buffer)?;
        let mut filled = 0;
        let mut replies = self.replies;
        self.persist(|socket| replies.receive(socket, buffer, &mut filled))?;
        self.replies = replies;
        let frame = Frame::parse(&buffer[..filled]).ok().flatten();
        let frame = frame.filter(|frame| frame.size() == filled);
        let reply = frame.and_then(|frame| match frame.tag {
            Refusal::TAG => refusal(&frame, explained).map(Err),
            _ => decode(&frame).ok().map(Ok),
        });
        reply.unwrap_or_else(|| {
            self.socket = None;
            Err(broken("the broker's answer makes no sense"))
        })
    }

    /// Repeats `step` until it is done or the timeout is up.
    fn persist(&mut self, mut step: impl FnMut(&Socket) -> io::Result<bool>) -> Result<()> {
        let socket = self.socket.as_ref().ok_or_else(disconnected)?;
        let started = clock::monotonic();
        let mut shortened = false;
        let outcome = loop {
            match step(socket) {
                Ok(true) if shortened => break set_timeouts(socket, self.timeout),
                Ok(true) => break Ok(()),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => break Err(error),
                _ => {}
            }
            let waited = Duration::from_nanos(clock::monotonic() - started);
            let left = self.timeout.saturating_sub(waited);
            shortened = true;
            if left < Duration::from_millis(1) || set_timeouts(socket, left).is_err() {
                break Err(io::ErrorKind::TimedOut.into());
            }
        };
        outcome.map_err(|error| {
            self.socket = None;
            failure(&error, self.timeout)
        })
    }
}

fn set_timeouts(socket: &Socket, timeout: Duration) -> io::Result<()> {
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))
}

fn connect(address: &Address, port: Port, timeout: Duration) -> io::Result<Socket> {
    let address = match address {
        Address::Vsock { cid, port } => SockAddr::vsock(*cid, *port),
        Address::Unix(path) => SockAddr::unix(path)?,
    };
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    if port == Port::Privileged {
        bind_privileged(&socket)?;
    }
    socket.connect_timeout(&address, timeout)?;
    set_timeouts(&socket, timeout)?;
    Ok(socket)
}

/// Services listen on the lower half of the privileged ports, so this takes one of the upper.
fn bind_privileged(socket: &Socket) -> io::Result<()> {
    const PORTS: u32 = 512;
    // The host may still know a port that was closed a moment ago.
    let first = u32::try_from(clock::raw() / 1000 % u64::from(PORTS)).unwrap_or(0);
    (first..first + PORTS)
        .map(|port| socket.bind(&SockAddr::vsock(libc::VMADDR_CID_ANY, PORTS + port % PORTS)))
        .find(|bound| !matches!(bound, Err(error) if error.kind() == io::ErrorKind::AddrInUse))
        .unwrap_or(Err(io::ErrorKind::AddrInUse.into()))
}

fn failure(error: &io::Error, timeout: Duration) -> Error {
    use io::ErrorKind::*;
    let cause = match (error.kind(), error.raw_os_error()) {
        (TimedOut | WouldBlock, _) => {
            let pause = u64::try_from(timeout.as_nanos()).unwrap_or(0);
            QUIET_UNTIL.store(clock::monotonic() + pause, Ordering::Relaxed);
            // The system's word for a timeout is EAGAIN, which would only confuse.
            return broken(SILENT);
        }
        (NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | NotConnected, _) => {
            "no agent listens at the broker's address, or it hung up"
        }
        (PermissionDenied, _) => "this user may not open the broker's socket",
        (_, Some(libc::EAFNOSUPPORT | libc::ENODEV | libc::ENETUNREACH)) => {
            "this guest has no vsock device"
        }
        (_, Some(libc::EMFILE | libc::ENFILE)) => {
            "there is no free descriptor for the broker's socket"
        }
        _ => "the connection to the broker failed",
    };
    broken(cause).caused_by(error)
}

#[test]
fn a_failure_that_has_no_words_of_its_own_names_the_systems_cause() {
    let error = failure(&io::Error::from_raw_os_error(libc::EFAULT), Duration::ZERO);
    assert_eq!(
        error.to_string(),
        "the connection to the broker failed: EFAULT: Bad address"
    );
}
