//! All that the agent's two processes say to each other.

use serde::{Deserialize, Serialize};
use vpapi_protocol::Refusal;

use crate::broker::{CounterBudget, Meter, Stats};
use crate::config::Permissions;

/// From the main process. Only [`Order::Report`] gets an answer.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// What holds for a VM from now on. The first for each VM brings its channel.
    Describe { id: u64, facts: Box<Facts> },
    /// Brings a connection, of this VM or to be refused.
    Serve {
        vm: Result<u64, Refusal>,
        privileged: bool,
    },
    /// The VM has ended.
    Forget(u64),
    /// Asks for a [`Report`] with this number.
    Report(u64),
}

/// What the broker needs to know of a VM at each request.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub name: String,
    pub permissions: Permissions,
    pub connection_limit: usize,
    pub halts_in_guest: bool,
    pub budget: Result<CounterBudget, Refusal>,
    pub meters: Vec<Meter>,
    /// The numbers of the figures that it may read.
    pub figures: Vec<usize>,
}

/// The broker's load.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    pub number: u64,
    pub stats: Stats,
    /// Each VM's id, and the time that the broker has worked for it.
    pub busy_ns: Vec<(u64, u64)>,
}

/// From the broker, about the VM whose channel it comes on. Each answer is a `Result` with a [`Refusal`].
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Gets the ids of its vCPUs' threads.
    Threads,
    /// Gets the `schedstat` file of one of them.
    SchedFile(i32),
    /// Gets the memory of its shared page, if it has one.
    SharedPage,
    /// Gets the maps of the BPF program that answers in shared pages.
    PageMaps,
    /// Gets KVM's tracepoints.
    Tracepoints,
    /// Gets a new file for a trace, if `VPAPI_TRACE` asks for one.
    TraceFile,
    /// Gets the figures with these numbers.
    Figures { numbers: Vec<usize>, busy_ns: u64 },
    /// Brings a disabled counter on a vCPU's thread, which is to stand in for the meter's own.
    Share(i32, Meter),
    /// Ends that.
    Unshare(i32, Meter),
}
