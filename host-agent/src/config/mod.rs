//! The configuration file.
//!
//! ```
//! let error = vpapi_agent::config::Config::parse("version = 1\n[policy]\ncounters = -1\n");
//! assert!(error.unwrap_err().to_string().starts_with("line 3, key policy.counters: "));
//! ```

mod file;
mod policy;
mod values;

use std::{collections::BTreeSet, net::SocketAddr, num::NonZeroU32, path::PathBuf};

pub use file::ConfigError;
pub use policy::{Permissions, Policy};
use serde::Deserialize;
pub use values::{EventName, Listen, Pattern, Seconds, Users, Watts};
use vpapi_snapshot::Mode;

/// The file that is read when none is named, if it exists.
pub const DEFAULT_PATH: &str = "/etc/vpapi/agent.toml";
/// Where metrics are served, unless another address is given.
pub const DEFAULT_METRICS: &str = "127.0.0.1:9274";

/// Everything that an operator can set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    version: u32,
    /// Where guests reach the agent.
    pub broker: BrokerConfig,
    /// The socket for `vpapi top`. Without this table, none is opened.
    pub operator: Option<OperatorConfig>,
    /// The socket for Prometheus. Without this table, none is opened.
    pub metrics: Option<MetricsConfig>,
    /// Which processes are VMs.
    pub discovery: DiscoveryConfig,
    /// What is counted for the operator.
    pub metering: MeteringConfig,
    /// Divides steal by its causes. Without this table, the scheduler is not traced.
    pub blame: Option<BlameConfig>,
    /// How energy is measured and shared out.
    pub energy: EnergyConfig,
    /// What guests may ask for.
    pub policy: Policy,
}

/// `[broker]`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrokerConfig {
    /// The sockets for guests: `vsock://any:PORT` or `unix://PATH`. Default: none.
    pub listen: Vec<Listen>,
    /// The vsock port to serve for VMMs that forward vsock to Unix sockets. The agent listens at `UDS_PATH_PORT`. Default: none.
    pub forwarded_port: Option<u32>,
}

/// `[operator]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OperatorConfig {
    /// A Unix socket, for the agent's user and group. Default: `"/run/vpapi/operator.sock"`.
    pub socket: PathBuf,
}

impl Default for OperatorConfig {
    fn default() -> Self {
        Self {
            socket: vpapi_snapshot::DEFAULT_SOCKET.into(),
        }
    }
}

/// `[metrics]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MetricsConfig {
    /// The address of the HTTP server. Default: `"127.0.0.1:9274"`.
    pub listen: SocketAddr,
    /// Whether each vCPU gets series of its own. Default: `true`.
    pub per_vcpu: bool,
}

impl Default for MetricsConfig {
    fn default() -> Self {
        Self {
            listen: DEFAULT_METRICS.parse().expect("the default is an address"),
            per_vcpu: true,
        }
    }
}

/// `[discovery]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DiscoveryConfig {
    /// The users whose VMM processes are trusted: names, ids, or ranges such as "10000-19999". A user
    /// who is created later needs a reload. Default: root, libvirt-qemu and qemu.
    pub users: Vec<Users>,
    /// Time between searches for new VMs. A scrape or a new caller also starts one. Default: `5`.
    pub interval_seconds: Seconds,
    /// Whether to ask QEMU's monitor and libvirt about disks. Default: `true`.
    pub ask_vmm: bool,
    /// Processes that the operator vouches for.
    pub vm: Vec<Declared>,
}

impl Default for DiscoveryConfig {
    fn default() -> Self {
        let usual = ["root", "libvirt-qemu", "qemu"].into_iter();
        Self {
            users: usual.filter_map(|name| name.parse().ok()).collect(),
            interval_seconds: Seconds::whole(5),
            ask_vmm: true,
            vm: Vec::new(),
        }
    }
}

/// `[[discovery.vm]]`. A VM whose VMM the agent would not recognise.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    /// What to call it.
    pub name: String,
    /// A file that holds its process id while it runs. Whoever can write it is trusted.
    pub pid_file: PathBuf,
    /// The names of its vCPU threads, with `*` and `?`.
    pub vcpu_threads: Pattern,
    /// Its address on vhost-vsock. Default: none.
    pub cid: Option<u32>,
}

/// `[metering]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MeteringConfig {
    /// Counted on every vCPU, all the time. Default: `[]`.
    pub events: Vec<EventName>,
    /// A hardware event takes a counter for each of these. "all" counts the three as one.
    /// Default: `["guest_user", "guest_kernel", "host"]`.
    pub modes: BTreeSet<Mode>,
}

impl Default for MeteringConfig {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            modes: [Mode::GuestUser, Mode::GuestKernel, Mode::Host].into(),
        }
    }
}

/// `[blame]`. Above either rate, the agent traces only part of the time.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BlameConfig {
    /// Context switches on the whole host. This limits the agent's CPU time. Default: `50000`.
    pub switches_per_second: NonZeroU32,
    /// Context switches on any one CPU. This limits the cost to the guests there. Default: `2000`.
    pub switches_per_cpu_second: NonZeroU32,
}

impl Default for BlameConfig {
    fn default() -> Self {
        Self {
            switches_per_second: const { NonZeroU32::new(50_000).unwrap() },
            switches_per_cpu_second: const { NonZeroU32::new(2_000).unwrap() },
        }
    }
}

/// `[energy]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EnergyConfig {
    /// Whether to read meters at all. Default: `true`.
    pub enabled: bool,
    /// Time between readings, and so between changes of the figure that a guest sees. Keep it well
    /// below the time between two wraps. Default: `10`.
    pub interval_seconds: Seconds,
    /// What the CPU packages draw when idle. Default: the least that they drew while the host was under 5% busy.
    pub idle_watts: Option<Watts>,
    /// Whether to load NVIDIA's library, where it is installed. Default: `true`.
    pub nvml: bool,
    /// The folder that holds the `sys` in which to look for meters. Default: `"/"`.
    pub root: PathBuf,
}

impl Default for EnergyConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            interval_seconds: Seconds::whole(10),
            idle_watts: None,
            nvml: true,
            root: "/".into(),
        }
    }
}
