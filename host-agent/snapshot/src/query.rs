//! Asking the agent, on the operator's socket.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::Snapshot;

const TIMEOUT: Duration = Duration::from_secs(10);

/// What a client writes. The answer has one snapshot on each line, oldest first. The last is of now.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    /// Asks for the earlier snapshot whose age is nearest to this, as the last but one.
    pub window_ns: Option<u64>,
    /// Asks for some before that one too, and for each VM's [`Settings`](crate::Settings).
    pub explain: bool,
}

/// What a [`Query`] gets.
#[derive(Clone, Debug)]
pub struct Answer {
    /// Oldest first. The last is the window's start. An agent that has just started has none.
    pub earlier: Vec<Snapshot>,
    /// The present.
    pub now: Snapshot,
}

impl Query {
    /// Asks the agent that listens at `socket`.
    pub fn ask(self, socket: &Path) -> io::Result<Answer> {
        let path = socket.display();
        let mut stream = UnixStream::connect(socket).map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::PermissionDenied => "join the socket's group, or be root",
                _ => "start vpapi-agent with --operator, or with [operator] in its configuration",
            };
            io::Error::other(format!(
                "cannot reach the agent at {path}: {error}; {advice}"
            ))
        })?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        // If the agent has hung up, reading tells.
        let query = serde_json::to_vec(&self)?;
        stream
            .write_all(&query)
            .and_then(|()| stream.shutdown(Shutdown::Write))
            .ok();
        let mut lines = Vec::new();
        if let Err(error) = stream.read_to_end(&mut lines)
            && error.kind() != io::ErrorKind::ConnectionReset
        {
            return Err(io::Error::other(format!(
                "the agent at {path} gave no answer in {TIMEOUT:?}: {error}"
            )));
        }
        let lines = lines
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.is_empty());
        let snapshots: Result<Vec<_>, _> = lines.map(Snapshot::from_json).collect();
        let mut earlier = snapshots.map_err(io::Error::other)?;
        let Some(now) = earlier.pop() else {
            return Err(io::Error::other(format!(
                "the agent at {path} hung up: it has too many readers, or this is not its socket for operators"
            )));
        };
        Ok(Answer { earlier, now })
    }
}
