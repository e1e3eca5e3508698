//! The operator's socket. Whoever connects writes one query, and gets its snapshots.

use std::{io, path::Path, sync::Arc};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};
use vpapi_snapshot::Query;

use super::{
    accept::{Clients, back_off},
    callers::Peer,
    socket_file::SocketFile,
};
use crate::{agent::Agent, report};

const LONGEST_QUERY: u64 = 1024;

/// The socket behind `vpapi top`, `vms` and `why`.
pub struct OperatorListener(SocketFile);

impl OperatorListener {
    /// Listens at `path`, for the agent's own user and group.
    pub fn bind(path: &Path) -> io::Result<Self> {
        SocketFile::bind(path, 0o660).map(Self)
    }

    /// Serves until dropped.
    pub async fn serve(self, agent: Arc<Agent>) {
        let clients = Clients::default();
        loop {
            match self.0.listener.accept().await {
                Ok((stream, _)) => clients.serve(answer(agent.clone(), stream)),
                Err(error) => back_off(&error).await,
            }
        }
    }
}

async fn answer(agent: Arc<Agent>, mut stream: UnixStream) -> io::Result<()> {
    let peer = Peer::of(&stream);
    agent.refresh_now().await?;
    // A VMM that runs as root could be made to forward its guest here.
    if !peer.among_known(&agent).is_empty() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let mut json = Vec::new();
    (&mut stream)
        .take(LONGEST_QUERY)
        .read_to_end(&mut json)
        .await?;
    let query: Query = serde_json::from_slice(&json)?;
    let mut snapshot = report::snapshot(&agent, query.explain).await?;
    report::make_names_unique(&mut snapshot.vms);
    let mut lines = agent.history.lock().lines(query, snapshot.monotonic_ns)?;
    serde_json::to_writer(&mut lines, &snapshot)?;
    drop(snapshot);
    stream.write_all(&lines).await
}
