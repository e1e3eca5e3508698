//! What a KVM host's kernel says about processes and devices. Every reader takes a path, so
//! that it runs on a fixture tree too.
//!
//! ```
//! let stat = vpapi_counters::host::TaskStat::read("/proc/thread-self".as_ref())?;
//! assert_eq!(stat.state, 'R');
//! # Ok::<(), std::io::Error>(())
//! ```

mod block;
mod cgroup;
mod kvm_stats;
mod limits;
mod mount;
mod net;
mod resctrl;
mod task;
pub(crate) mod text;
mod topology;

pub use block::BlockStat;
pub use cgroup::{Cgroup, stalled_ns};
pub use kvm_stats::{ExitCounts, KvmDebugStats, KvmStatsFile};
pub use mount::Mount;
pub use net::{Interface, interface_by_index, interfaces};
pub use resctrl::{CacheUsage, Resctrl};
pub use task::{
    SchedFile, SchedStat, StatLine, TaskIo, TaskMemory, TaskStat, busy_ticks, live_threads,
    task_ids,
};
pub use topology::{Cpu, Topology};
