//! The state that all of the agent's tasks share.

use std::{
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
};

use parking_lot::{Mutex, RwLock};
use tokio::{
    net::unix::pipe,
    task::{JoinError, spawn_blocking},
    time::sleep,
};
use vpapi_counters::machine::Machine;
use vpapi_protocol::{Refusal, RefusalKind};

use crate::{
    blame::Blame,
    broker::CounterBudget,
    config::{Config, Permissions},
    discovery::Registry,
    energy::{EnergyAccounting, EnergyTotals},
    history::History,
    pmu,
    separation::{BrokerProcess, Facts},
    state_file::StateFile,
    vm::{Vm, figures},
};

/// Firecracker and Cloud Hypervisor drop a guest's connections beyond 1,023, with no cause. Below
/// that, the agent can still say why it refuses one, and the guest's other services keep some.
const FORWARDED_CONNECTIONS: usize = 960;

/// Sockets that the agent has for single VMs. They open and close as VMs come and go.
pub trait VmListeners: Send {
    /// Listens on `port` for each of `vms` that forwards vsock. It needs a runtime.
    fn update(&mut self, agent: &Arc<Agent>, vms: &[Arc<Vm>], port: Option<u32>);

    /// Stops listening for a VM.
    fn forget(&mut self, id: u64);
}

/// A running agent.
pub struct Agent {
    config: RwLock<Arc<Config>>,
    energy: RwLock<Arc<EnergyTotals>>,
    forwarded: Mutex<Box<dyn VmListeners>>,
    pub(crate) state_file: StateFile,
    pub(crate) history: Mutex<History>,
    /// The VMs.
    pub registry: Registry,
    /// The causes of their steal, or why the scheduler cannot be traced. `None` if it is not to be.
    pub blame: Option<Result<Blame, String>>,
    /// Serves their guests.
    pub broker: BrokerProcess,
    /// Whether the latest reload was refused.
    pub reload_failed: AtomicBool,
    /// Callers that were no known VM.
    pub unknown_callers: AtomicU64,
}

impl Agent {
    /// An agent that knows no VM yet.
    pub fn new(
        config: Config,
        energy: EnergyTotals,
        forwarded: Box<dyn VmListeners>,
        broker: BrokerProcess,
    ) -> Arc<Self> {
        let blame = config.blame.map(|settings| {
            let blame = Blame::open(settings, broker.pid())
                .map_err(|error| format!("the scheduler cannot be traced: {error}"));
            blame.inspect_err(|cause| tracing::warn!("{cause}; see `vpapi-agent check`"))
        });
        let state_file = StateFile::of(&config);
        Arc::new(Self {
            blame,
            config: RwLock::new(Arc::new(config)),
            energy: RwLock::new(Arc::new(energy)),
            forwarded: Mutex::new(forwarded),
            registry: Registry::resuming(state_file.load()),
            state_file,
            broker,
            history: Mutex::default(),
            reload_failed: AtomicBool::default(),
            unknown_callers: AtomicU64::default(),
        })
    }

    /// The causes of steal, if they are being traced.
    pub fn blame(&self) -> Option<&Blame> {
        self.blame.as_ref()?.as_ref().ok()
    }

    /// The current configuration.
    pub fn config(&self) -> Arc<Config> {
        self.config.read().clone()
    }

    /// Puts another configuration in force, for open sessions too.
    pub fn reconfigure(&self, config: Config) {
        *self.config.write() = Arc::new(config);
        for vm in self.registry.vms() {
            self.broker.update(vm.id, || self.facts(&vm));
        }
    }

    /// What policy allows `vm`, if it is to be served at all.
    pub(crate) fn permissions(&self, vm: &Vm) -> Result<Permissions, Refusal> {
        let permissions = self.config().policy.permissions(&vm.last_layout().identity);
        if !permissions.serve {
            let cause = "the host's policy does not serve this VM";
            return Err(Refusal::new(RefusalKind::Forbidden, cause));
        }
        Ok(permissions)
    }

    /// What the broker is to know of `vm`.
    pub(crate) fn facts(&self, vm: &Vm) -> Facts {
        let identity = &vm.last_layout().identity;
        let permissions = self.config().policy.permissions(identity);
        let mut connection_limit = permissions.connections;
        if vm.vmm.forwards_vsock() {
            connection_limit = connection_limit.min(FORWARDED_CONNECTIONS);
        }
        Facts {
            name: vpapi_snapshot::printable(&identity.name).into_owned(),
            connection_limit,
            halts_in_guest: vm.command.halts_in_guest,
            budget: self.counter_budget(vm),
            meters: vm.meters(),
            figures: figures::allowed(&permissions, self.blame().is_some()),
            permissions,
        }
    }

    fn counter_budget(&self, vm: &Vm) -> Result<CounterBudget, Refusal> {
        let total = self.permissions(vm)?.counters;
        let of_host = pmu::host_obstacle().or_else(|| pmu::timeline_flaw(&Machine::this()));
        if let Some(cause) = pmu::obstacle(&vm.command, of_host) {
            return Err(Refusal::new(RefusalKind::Unavailable, cause));
        }
        let at_once = match usize::from(self.config().policy.reserved_for_vpmu) {
            0 => total,
            reserved => total.min(pmu::free_counters().saturating_sub(reserved)),
        };
        Ok(CounterBudget { total, at_once })
    }

    /// The energy totals as of the latest periodic reading. A caller cannot trigger a reading.
    pub fn energy(&self) -> Arc<EnergyTotals> {
        self.energy.read().clone()
    }

    /// Rescans for VMs, and opens and closes their counters and sockets. It blocks, and needs a
    /// runtime.
    pub fn refresh(self: &Arc<Self>) {
        let config = self.config();
        let changes = self.registry.refresh(&config.discovery);
        for vm in &changes.gone {
            self.release(vm);
        }
        for vm in changes.new {
            tokio::spawn(self.clone().release_on_exit(vm));
        }
        let vms = self.registry.vms();
        let obstacle = pmu::host_obstacle();
        for vm in &vms {
            vm.update_metering(&config, obstacle);
            self.broker.update(vm.id, || self.facts(vm));
        }
        self.blame().inspect(|blame| blame.track(&vms));
        self.forwarded
            .lock()
            .update(self, &vms, config.broker.forwarded_port);
    }

    /// [`Agent::refresh`], off the runtime's threads.
    pub async fn refresh_now(self: &Arc<Self>) -> Result<(), JoinError> {
        let agent = self.clone();
        spawn_blocking(move || agent.refresh()).await
    }

    /// Calls [`Agent::refresh`] periodically, if metering, blame or forwarded vsock needs new VMs
    /// found before anybody asks about them.
    pub async fn refresh_periodically(self: Arc<Self>) -> Result<(), JoinError> {
        loop {
            let config = self.config();
            let interval = config.discovery.interval_seconds.0;
            // A scrape refreshes too, which postpones the next one here.
            if let Some(wait) = self
                .registry
                .age()
                .and_then(|age| interval.checked_sub(age))
            {
                sleep(wait).await;
                continue;
            }
            if !config.metering.events.is_empty()
                || self.blame().is_some()
                || config.broker.forwarded_port.is_some()
            {
                self.refresh_now().await?;
            }
            sleep(interval).await;
        }
    }

    /// Reads the scheduler's trace for ever, if there is one. It blocks.
    pub fn trace(&self) {
        while let Some(blame) = self.blame() {
            std::thread::sleep(blame.advance());
        }
    }

    /// Reads the energy meters at intervals.
    pub async fn read_energy_periodically(
        self: Arc<Self>,
        mut accounting: EnergyAccounting,
    ) -> Result<(), JoinError> {
        while accounting.has_meters() {
            let agent = self.clone();
            let update = move || {
                agent.refresh();
                accounting.update(&agent.registry.vms(), &agent.config().energy);
                *agent.energy.write() = Arc::new(accounting.totals());
                accounting
            };
            accounting = spawn_blocking(update).await?;
            sleep(self.config().energy.interval_seconds.0).await;
        }
        Ok(())
    }

    /// Waits for the VMM of `vm` to exit, and then closes what is held for it.
    async fn release_on_exit(self: Arc<Self>, vm: Arc<Vm>) {
        // A pipe's receiver is the safe way to wait for any descriptor; it is never read.
        let pidfd = vm.process.as_fd().try_clone_to_owned();
        // If the wait fails, the next refresh releases the VM.
        if let Ok(ended) = pidfd.and_then(pipe::Receiver::from_owned_fd_unchecked)
            && ended.readable().await.is_ok()
        {
            spawn_blocking(move || {
                self.registry.remove(&vm);
                self.release(&vm);
            });
        }
    }

    fn release(&self, vm: &Vm) {
        self.broker.forget(vm.id);
        self.forwarded.lock().forget(vm.id);
    }
}
