//! The main loop of the broker's process.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::Result;
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use vpapi_protocol::{Refusal, RefusalKind};

use super::channel::Channel;
use super::messages::{Order, Report};
use super::remote_guest::RemoteGuest;
use crate::broker::{Broker, Caller, Guest};
use crate::{heap, privileges, runtime};

const WORKERS: usize = 4;

/// Obeys the main process, which is at the other end of the standard input, until that ends.
pub fn run_broker() -> Result<()> {
    privileges::become_broker()?;
    rustix::thread::set_name(c"vpapi-broker")?;
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    let mut control = Channel::new(socket, Channel::OF_CONTROL);
    let runtime = runtime::start(WORKERS)?;
    let entered = runtime.enter();
    // A signal to the whole group is for the main process. With a handler, it does nothing here.
    for kind in [
        SignalKind::hangup(),
        SignalKind::interrupt(),
        SignalKind::terminate(),
    ] {
        drop(signal(kind)?);
    }

    let broker = Broker::new();
    let mut guests = HashMap::<u64, Arc<RemoteGuest>>::new();
    while let Ok((order, mut descriptors)) = control.receive() {
        match (order, descriptors.pop()) {
            (Order::Describe { id, facts }, Some(socket)) => {
                guests.insert(id, Arc::new(RemoteGuest::new(id, *facts, socket)));
            }
            (Order::Describe { id, facts }, None) => {
                if let Some(guest) = guests.get(&id) {
                    guest.update(*facts);
                }
            }
            (Order::Serve { vm, privileged }, Some(stream)) => {
                let ended = || Refusal::new(RefusalKind::UnknownVm, "the VM has ended");
                let guest = vm.and_then(|id| {
                    Ok(guests.get(&id).ok_or_else(ended)?.clone() as Arc<dyn Guest>)
                });
                tokio::spawn(serve(broker.clone(), stream, Caller { guest, privileged }));
            }
            (Order::Serve { .. }, None) => tracing::warn!("the broker has run out of descriptors"),
            (Order::Forget(id), _) => {
                guests.remove(&id);
                broker.forget(id);
            }
            (Order::Report(number), _) => {
                let report = Report {
                    number,
                    stats: broker.stats(),
                    busy_ns: guests
                        .iter()
                        .map(|(&id, guest)| (id, guest.busy_ns()))
                        .collect(),
                };
                control.send(&report, &[])?;
            }
        }
    }
    drop(entered);
    runtime.shutdown_background();
    Ok(())
}

async fn serve(broker: Arc<Broker>, stream: OwnedFd, caller: Caller) {
    // It is only read and written, which works alike for vsock.
    if let Ok(stream) = UnixStream::from_std(stream.into()) {
        broker.serve(stream, caller).await;
    }
    heap::shrink_soon();
}
