//! The sockets on which guests reach the broker.

use std::{collections::HashMap, io, os::fd::AsFd, sync::Arc};

use parking_lot::Mutex;
use tokio_vsock::{VsockAddr, VsockListener};
use vpapi_protocol::Address;

use super::{
    accept::{BACKLOG, back_off},
    callers::Peer,
    questions,
    socket_file::SocketFile,
};
use crate::agent::Agent;

/// In a guest, a lower source port takes `CAP_NET_BIND_SERVICE`.
const FIRST_UNPRIVILEGED_PORT: u32 = 1024;
/// Connections of one CID or user that may wait for a search for their VM. Further ones are closed.
const MAX_WAITING: usize = 1024;

/// One socket for guests.
pub struct GuestListener {
    socket: Socket,
    waiting: Arc<Mutex<HashMap<u32, usize>>>,
}

enum Socket {
    Vsock(VsockListener),
    Unix(SocketFile),
}

impl GuestListener {
    /// Listens at `address`. Anyone may connect to a Unix socket: only VMMs are served.
    pub fn bind(address: &Address) -> io::Result<Self> {
        let socket = match address {
            Address::Vsock { cid, port } => {
                let listener = VsockListener::bind(VsockAddr::new(*cid, *port))?;
                // All guests share the queue, and vsock resets a call that finds it full.
                rustix::net::listen(&listener, BACKLOG)?;
                Socket::Vsock(listener)
            }
            Address::Unix(path) => Socket::Unix(SocketFile::bind(path, 0o666)?),
        };
        let waiting = Arc::default();
        Ok(Self { socket, waiting })
    }

    /// Serves until dropped.
    pub async fn serve(&self, agent: &Arc<Agent>) {
        loop {
            if let Err(error) = self.accept(agent).await {
                back_off(&error).await;
            }
        }
    }

    async fn accept(&self, agent: &Arc<Agent>) -> io::Result<()> {
        match &self.socket {
            Socket::Vsock(listener) => {
                let (stream, from) = listener.accept().await?;
                let privileged = from.port() < FIRST_UNPRIVILEGED_PORT;
                let peer = Peer::between(from.cid(), stream.local_addr()?.cid());
                self.admit(agent, stream, peer, from.cid(), privileged);
            }
            Socket::Unix(file) => {
                let (stream, _) = file.listener.accept().await?;
                let peer = Peer::of(&stream);
                let user = stream.peer_cred()?.uid();
                // The guest's source port does not survive forwarding.
                self.admit(agent, stream, peer, user, false);
            }
        }
        Ok(())
    }

    fn admit<S>(&self, agent: &Arc<Agent>, stream: S, peer: Peer, origin: u32, privileged: bool)
    where
        S: AsFd + Send + 'static,
    {
        // The limit is only for unknown callers, since many VMMs may run as one user.
        let known = peer.among_known(agent);
        let is_unknown = known.is_empty();
        if is_unknown {
            match self.waiting.lock().entry(origin).or_default() {
                count if *count < MAX_WAITING => *count += 1,
                _ => return,
            }
        }
        let agent = agent.clone();
        let waiting = self.waiting.clone();
        tokio::spawn(async move {
            let vm = peer.identify(&agent, known).await;
            if is_unknown {
                waiting.lock().retain(|key, count| {
                    *count -= usize::from(*key == origin);
                    *count > 0
                });
            }
            let vm = vm.and_then(|vm| questions::admit(&agent, &vm));
            if let Err(error) = agent.broker.serve(stream.as_fd(), vm, privileged) {
                tracing::warn!("the broker does not take a connection: {error}");
            }
        });
    }
}
