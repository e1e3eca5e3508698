//! What the broker needs to know about a VM.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use perf_event::ReadFormat;
use serde::{Deserialize, Serialize};
use vpapi_counters::catalog::{Domain, Encoding};
use vpapi_protocol::{Figure, FigureInfo, Refusal, VcpuTime};

use super::tracepoints::Tracepoints;

/// One running VM. Every call is quick, but for a reading of disks that waits for the VMM.
pub trait Guest: Send + Sync {
    /// Tells this VM from every other that the agent has seen or will see.
    fn id(&self) -> u64;

    /// The VM's name, for the log.
    fn name(&self) -> String;

    /// The thread ids of its vCPUs as of now. An error once the VM has ended.
    fn vcpu_threads(&self) -> io::Result<Vec<i32>>;

    /// Each of those, with its run time and steal.
    fn vcpu_times(&self) -> io::Result<Vec<(i32, VcpuTime)>>;

    /// The memory of its shared page, or why that is unfit. `None` if it has none.
    fn shared_page(&self) -> io::Result<Option<File>> {
        Ok(None)
    }

    /// The maps of the program that answers in shared pages, which are the same for all VMs.
    fn page_maps(&self) -> io::Result<Vec<OwnedFd>> {
        Ok(Vec::new())
    }

    /// KVM's tracepoints, which are the same for all VMs.
    fn tracepoints(&self) -> Result<Tracepoints, Refusal>;

    /// A file for a trace of its attribution, if one is wanted.
    fn trace_file(&self) -> io::Result<Option<File>> {
        Ok(None)
    }

    /// The operator's hardware counters on each of its vCPUs. A guest gets what they leave.
    fn meters(&self) -> Vec<Meter> {
        Vec::new()
    }

    /// Has `meter` on `vcpu` give up its place on the PMU, and read the disabled `counter` instead.
    fn share(&self, _vcpu: i32, _meter: Meter, _counter: BorrowedFd) -> Option<Sharing> {
        None
    }

    /// Whether an idle vCPU stops its CPU without an exit. A run's cycles then say nothing of its clock.
    fn halts_in_guest(&self) -> bool {
        false
    }

    /// Whether policy lets the VM count the event that it names so.
    fn allows_event(&self, name: &str) -> bool;

    /// Whether policy lets any process of the VM count in the guest's kernel.
    fn allows_kernel_domain(&self) -> bool;

    /// How many connections policy lets the VM have.
    fn connection_limit(&self) -> usize;

    /// Whether policy lets the VM's processes see where its vCPUs are, which shows each other's code.
    fn allows_sampling(&self) -> bool;

    /// How many counters the VM may hold on each vCPU, or why it may hold none.
    fn counter_budget(&self) -> Result<CounterBudget, Refusal>;

    /// Notes that the agent has worked for the VM for this long.
    fn charge(&self, _ns: u64) {}

    /// The figures that the VM may read about itself.
    fn figures(&self) -> Vec<FigureInfo>;

    /// Some of [`Guest::figures`], or why one cannot be had.
    fn read_figures(&self, names: &[String]) -> Result<Vec<Figure>, Refusal>;
}

/// One of the operator's hardware counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meter {
    /// Its event.
    pub encoding: Encoding,
    /// The modes of the guest that it counts. `None` if it counts the host too.
    pub guest_domain: Option<Domain>,
}

impl Meter {
    /// What a read of a meter's counter gives.
    pub const FORMAT: ReadFormat =
        ReadFormat::TOTAL_TIME_ENABLED.union(ReadFormat::TOTAL_TIME_RUNNING);

    /// The one that counts just what a guest's counter does.
    pub fn like(encoding: Encoding, domain: Domain) -> Self {
        let guest_domain = Some(domain);
        Self {
            encoding,
            guest_domain,
        }
    }
}

/// While this lives, a meter reads one of the broker's counters.
pub struct Sharing(Box<dyn FnMut() + Send + Sync>);

impl Sharing {
    /// `end` gives the meter its own counter back.
    pub fn until_dropped(end: impl FnMut() + Send + Sync + 'static) -> Self {
        Self(Box::new(end))
    }
}

impl Drop for Sharing {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Limits on the hardware counters behind one VM's sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterBudget {
    /// Counters in all, multiplexed ones included.
    pub total: usize,
    /// Counters that are not multiplexed.
    pub at_once: usize,
}
