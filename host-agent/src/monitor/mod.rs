//! Disk statistics from the VMM itself, which are the closest to the guest's own.
//!
//! A VMM may hang, so it is asked in a task of its own, and nobody waits for it for long.

mod libvirt;
mod qmp;

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use vpapi_snapshot::{Device, DiskIo};

use crate::{discovery::Vmm, vm::Vm};

/// How long anybody waits for an answer.
pub const PATIENCE: Duration = Duration::from_millis(250);
/// When a question is given up.
const DEADLINE: Duration = Duration::from_secs(10);
/// How long a VMM is left alone after that, or after an error.
const REST: Duration = Duration::from_secs(60);

/// What one VMM has answered.
#[derive(Default)]
pub struct Monitor(Mutex<State>);

#[derive(Default)]
struct State {
    /// The latest answer, and when it came.
    answer: Option<(Instant, Vec<Device<DiskIo>>)>,
    /// When the open question was asked, and a channel that closes when it is settled.
    open: Option<(Instant, watch::Receiver<()>)>,
    /// The previous answer took longer than [`PATIENCE`].
    slow: bool,
    failed: Option<Instant>,
}

impl Monitor {
    /// Whether there is anybody to ask about `vm`.
    pub fn exists(vm: &Vm) -> bool {
        vm.vmm == Vmm::Qemu
            && (vm.last_layout().domain.is_some() || !vm.command.monitors.is_empty())
    }

    /// Asks, unless a question is open. The future ends with the answer or with the patience,
    /// and at once if the VMM is known to be slow.
    pub fn ask(vm: &Arc<Vm>) -> impl Future<Output = ()> + use<> {
        let mut state = vm.monitor.0.lock();
        let resting = state.failed.is_some_and(|at| at.elapsed() < REST);
        if state.open.is_none() && !resting && Self::exists(vm) {
            let (settled, receiver) = watch::channel(());
            state.open = Some((Instant::now(), receiver));
            tokio::spawn(converse(vm.clone(), settled));
        }
        let open = state.open.clone().filter(|_| !state.slow);
        async move {
            if let Some((asked, mut settled)) = open {
                // Either way, `Monitor::disks` tells how fresh the answer is.
                let _ = timeout(PATIENCE.saturating_sub(asked.elapsed()), settled.changed()).await;
            }
        }
    }

    /// The latest answer. It is stale if it came before `since`.
    pub fn disks(&self, since: Instant) -> Option<Vec<Device<DiskIo>>> {
        let (at, mut disks) = self.0.lock().answer.clone()?;
        disks.iter_mut().for_each(|disk| disk.stale = at < since);
        Some(disks)
    }
}

async fn converse(vm: Arc<Vm>, _settled: watch::Sender<()>) {
    let (asked, layout) = (Instant::now(), vm.last_layout());
    let question = async {
        match &layout.domain {
            // libvirt keeps QEMU's monitor to itself.
            Some(domain) => libvirt::disks(domain).await,
            None => qmp::disks(&vm).await,
        }
    };
    let answer = timeout(DEADLINE, question).await;
    let mut state = vm.monitor.0.lock();
    (state.open, state.slow) = (None, asked.elapsed() > PATIENCE);
    match answer.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
        Ok(disks) => (state.answer, state.failed) = (Some((Instant::now(), disks)), None),
        Err(error) => {
            if state.failed.replace(Instant::now()).is_none() && vm.process.is_alive() {
                let cause = error.to_string();
                tracing::warn!(vm = ?layout.identity.name, ?cause, "the VMM gives no disk statistics");
            }
        }
    }
}
