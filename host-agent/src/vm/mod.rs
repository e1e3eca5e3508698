//! One VM, and what the host can see of it.

mod disks;
mod exits;
mod figures;
mod layout;
mod network;
mod served;
mod totals;
mod vcpu;

use std::{io, sync::Arc};

pub use layout::Layout;
pub use network::Namespaces;
use parking_lot::Mutex;
pub use served::Served;
pub use vcpu::Vcpu;
use vpapi_counters::host::{KvmDebugStats, TaskStat};
use vpapi_snapshot::Time;

use crate::{
    discovery::{Command, Process, Vmm},
    units::{nanos, ticks},
};

/// A VM that discovery believes in.
pub struct Vm {
    /// Never used again while the agent runs.
    pub id: u64,
    /// Its VMM's process.
    pub process: Process,
    /// The kind of VMM.
    pub vmm: Vmm,
    /// The user ids of the process, when it was found.
    pub users: Vec<u32>,
    /// What its command line says.
    pub command: Command,
    layout: Mutex<layout::Cache>,
    debug_stats: Mutex<Option<KvmDebugStats>>,
    totals: Mutex<totals::Totals>,
    /// Its share of energy so far, once the model has given it one.
    pub energy_uj: Mutex<Option<u64>>,
}

impl Vm {
    /// Inspects `process`.
    pub fn new(id: u64, process: Process, vmm: Vmm, users: Vec<u32>) -> io::Result<Self> {
        let command = Command::parse(&vmm, process.pid(), &process.arguments()?);
        let vm = Self {
            id,
            process,
            vmm,
            users,
            command,
            layout: Mutex::default(),
            debug_stats: Mutex::default(),
            totals: Mutex::default(),
            energy_uj: Mutex::default(),
        };
        vm.layout.lock().inspect(&vm)?;
        Ok(vm)
    }

    /// What it is made of, looked at again if it seems to have changed.
    pub fn layout(&self) -> Arc<Layout> {
        self.layout.lock().current(self)
    }

    /// What it was made of when that was last looked at.
    pub fn last_layout(&self) -> Arc<Layout> {
        self.layout.lock().last()
    }

    /// Lets go of its threads and descriptors, whoever still refers to it.
    pub fn close(&self) {
        self.layout.lock().close();
    }

    /// Whether it runs and is still believed in.
    pub fn is_open(&self) -> bool {
        self.layout.lock().is_open() && self.process.is_alive()
    }

    /// The sum of its vCPUs' `times`, and of the vCPUs that it once had.
    pub fn total_time(&self, times: &[(i32, Time)]) -> Result<Time, String> {
        if times.is_empty() {
            return Err("no vCPU thread of the VM can be read yet".into());
        }
        let mut totals = self.totals.lock();
        let mut sum = |figure, part: fn(&Time) -> u64| {
            totals.sum(
                figure,
                times
                    .iter()
                    .map(|(thread, time)| (thread.to_string(), part(time))),
            )
        };
        Ok(Time {
            run_ns: sum("run", |time| time.run_ns),
            steal_ns: sum("steal", |time| time.steal_ns),
        })
    }

    /// CPU time of the whole VMM outside guest mode, given the `stat` of its process.
    pub fn host_overhead_ns(&self, stat: &TaskStat) -> io::Result<u64> {
        let overhead = self
            .process
            .cpu_time()?
            .saturating_sub(ticks(stat.guest_ticks));
        Ok(self
            .totals
            .lock()
            .sum("overhead", [(String::new(), nanos(overhead))]))
    }
}
