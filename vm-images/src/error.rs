//! What can go wrong in the lab.

use std::io;
use std::time::Duration;

use crate::Output;

/// The result of a call into the lab.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure of the lab. A command's own exit status is not one, unless it was checked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This machine lacks the named Debian packages.
    #[error("packages are missing; as root, run: apt-get install --no-install-recommends {0}")]
    MissingPackages(String),
    /// The lab cannot do what was asked.
    #[error("{0}")]
    Invalid(String),
    /// A file, socket or process outside the lab failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
    /// A script that builds images or a stage failed, having said why on stderr.
    #[error("{0} failed; its messages are above")]
    Script(String),
    /// A machine has stopped, or does not answer.
    #[error("the lab's {machine} is down: {detail}")]
    Down {
        /// The machine's name.
        machine: String,
        /// The cause, with its console where there is one.
        detail: String,
    },
    /// QEMU refused a monitor command.
    #[error("QEMU's monitor refused: {0}")]
    Monitor(String),
    /// A command outlasted its timeout, and was killed.
    #[error("`{command}` timed out after {limit:?}\n{output}")]
    Timeout {
        /// The command line.
        command: String,
        /// Its timeout.
        limit: Duration,
        /// What it had printed.
        output: Output,
    },
    /// A command that had to succeed, or to keep running, did not.
    #[error("`{command}` ended with status {}\n{output}", output.status)]
    Failed {
        /// The command line.
        command: String,
        /// Its status and what it printed.
        output: Output,
    },
}

/// Names the action behind an IO error.
pub(crate) trait Doing<T> {
    fn doing(self, action: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|cause| Error::Io {
            action: action.into(),
            cause: cause.into(),
        })
    }
}
