//! Which VM is calling. Only the transport is asked, never the caller.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use nix::{
    errno::Errno,
    sys::socket::{getsockopt, sockopt},
};
use tokio::net::UnixStream;
use tokio_vsock::VMADDR_CID_HOST;
use vpapi_protocol::{Refusal, RefusalKind};

use crate::{agent::Agent, discovery::Process, vm::Vm};

/// The other end of a connection.
pub(super) enum Peer {
    /// A guest on vhost-vsock.
    Cid(u32),
    /// A vsock peer that is no guest of this host, by its CID.
    Outsider(u32),
    /// A process on a Unix socket.
    Process {
        pid: i32,
        /// Since Linux 6.5.
        pidfd: Option<OwnedFd>,
        accepted: Instant,
    },
    /// A process that has ended, or that the agent cannot see.
    Unidentified,
}

impl Peer {
    /// The caller of a vsock connection between these CIDs. Only vhost-vsock delivers from a guest's
    /// CID to the host's. A host that is itself a VM is called under its own, by its siblings too.
    pub(super) fn between(from: u32, to: u32) -> Self {
        if from > VMADDR_CID_HOST && to == VMADDR_CID_HOST {
            Self::Cid(from)
        } else {
            Self::Outsider(from)
        }
    }

    pub(super) fn of(stream: &UnixStream) -> Self {
        let pid = stream.peer_cred().ok().and_then(|peer| peer.pid());
        let pidfd = match getsockopt(stream, sockopt::PeerPidfd) {
            Ok(pidfd) => Some(pidfd),
            Err(Errno::ENOPROTOOPT) => None,
            Err(_) => return Self::Unidentified,
        };
        let accepted = Instant::now();
        pid.map_or(Self::Unidentified, |pid| Self::Process {
            pid,
            pidfd,
            accepted,
        })
    }

    /// The known VMs that this peer could be.
    pub(super) fn among_known(&self, agent: &Agent) -> Vec<Arc<Vm>> {
        match self {
            Self::Cid(cid) => agent.registry.by_cid(*cid),
            Self::Process {
                pid,
                pidfd,
                accepted,
            } => {
                // Two live processes cannot share an id.
                let same = |vm: &Arc<Vm>| match pidfd {
                    Some(pidfd) => Process::lives(pidfd.as_fd()),
                    None => vm.process.age().is_ok_and(|age| age >= accepted.elapsed()),
                };
                agent
                    .registry
                    .by_pid(*pid)
                    .filter(same)
                    .into_iter()
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// The VM that this peer is, out of [`Peer::among_known`], or after a search if that is empty.
    pub(super) async fn identify(
        self,
        agent: &Arc<Agent>,
        mut vms: Vec<Arc<Vm>>,
    ) -> Result<Arc<Vm>, Refusal> {
        if vms.is_empty() {
            // One scan at a time, so that unknown callers cannot occupy every blocking thread.
            static LOCK: tokio::sync::Mutex<Option<Instant>> = tokio::sync::Mutex::const_new(None);
            let asked = Instant::now();
            let mut searched = LOCK.lock().await;
            if searched.is_none_or(|began| began < asked) {
                *searched = Some(Instant::now());
                if let Err(error) = agent.refresh_now().await {
                    tracing::error!("the search for VMs failed: {error}");
                }
            }
            vms = self.among_known(agent);
        }
        let cause = match (vms.pop(), vms.is_empty(), &self) {
            (Some(vm), true, _) => return Ok(vm),
            (Some(_), ..) => "more than one VM claims the caller's CID".to_owned(),
            (None, _, Self::Cid(cid)) => format!("no VM of an allowed user has CID {cid}"),
            (None, _, Self::Outsider(cid)) => {
                format!("the caller with CID {cid} is no guest of this host")
            }
            (None, ..) => "the calling process is no VMM of an allowed user".to_owned(),
        };
        agent.unknown_callers.fetch_add(1, Relaxed);
        let advice = "`vpapi-agent check` on the host says which VMs it knows";
        Err(Refusal::new(
            RefusalKind::UnknownVm,
            format!("{cause}; {advice}"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sibling_cannot_pass_for_a_nested_guest() {
        assert!(matches!(Peer::between(3, 2), Peer::Cid(3)));
        // A sibling, the hypervisor, and loopback.
        for (from, to) in [(3, 40), (2, 40), (1, 1), (1, 2)] {
            assert!(matches!(Peer::between(from, to), Peer::Outsider(_)));
        }
    }
}
