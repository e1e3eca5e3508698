//! Failures, each with its cause in words.

use std::{borrow::Cow, fmt, io};

use nix::errno::Errno;
use vpapi_counters::catalog::CatalogError;

/// The result of a call into this library.
pub type Result<T> = std::result::Result<T, Error>;

/// The classes of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No event has that name.
    UnknownEvent,
    /// The event exists, and a modifier or unit mask is wrong.
    BadModifier,
    /// No source can count the event here.
    Unavailable,
    /// A sysctl or the host's policy forbids it.
    Forbidden,
    /// The event cannot be counted together with the others, or is in the set already.
    Conflict,
    /// The source cannot work with these options.
    Unsupported,
    /// An argument or a setting is wrong.
    Invalid,
    /// The event set must be stopped for this.
    Running,
    /// The event set must be running for this.
    NotRunning,
    /// The broker is missing or silent, or broke the protocol.
    Broker,
    /// The counter has not been on the PMU at all, so there is no value.
    NotCounted,
    /// A stated limit was reached.
    Limit,
    /// A system call failed.
    System,
}

/// Why a call failed. `Display` gives the cause, and the remedy where there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    /// Borrowed on the read path, which must not allocate: it may run in a signal handler.
    cause: Cow<'static, str>,
    /// The system's cause, where `cause` is borrowed and so cannot include it.
    errno: Option<Errno>,
}

impl fmt::Display for Error {
    /// It does not allocate, as the `Display` of `io::Error` would.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.errno {
            Some(errno) => write!(f, "{}: {errno}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for Error {}

impl Error {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, cause: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            cause: cause.into(),
            errno: None,
        }
    }

    /// Adds the error number of a system call, without allocating.
    pub(crate) fn caused_by(mut self, error: &io::Error) -> Self {
        self.errno = error.raw_os_error().map(Errno::from_raw);
        self
    }

    /// The class of cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause in words. `Display` may add the system's error number.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The failure of a system call made to do `what`.
    pub(crate) fn system(what: &str, error: impl Into<io::Error>) -> Self {
        Self::new(
            ErrorKind::System,
            format!("cannot {what}: {}", error.into()),
        )
    }
}

impl From<CatalogError> for Error {
    fn from(error: CatalogError) -> Self {
        let kind = match error {
            CatalogError::Unknown(_) => ErrorKind::UnknownEvent,
            CatalogError::Modifier { .. } => ErrorKind::BadModifier,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, error.to_string())
    }
}
