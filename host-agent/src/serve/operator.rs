//! The operator's socket. Whoever connects gets one snapshot as JSON, and nothing is read.

use std::{io, path::Path, sync::Arc};

use tokio::{io::AsyncWriteExt, net::UnixStream};

use super::{
    accept::{Clients, back_off},
    callers::Peer,
    socket_file::SocketFile,
};
use crate::{agent::Agent, report};

/// The socket behind `vpapi top` and `vpapi vms`.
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
    // This comes first, since it finds the VMs.
    let mut snapshot = report::snapshot(&agent).await?;
    // A VMM that runs as root could be made to forward its guest here.
    if !peer.among_known(&agent).is_empty() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    report::make_names_unique(&mut snapshot.vms);
    let json = serde_json::to_vec(&snapshot)?;
    drop(snapshot);
    stream.write_all(&json).await
}
