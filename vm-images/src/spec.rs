//! What to boot.

use std::env;
use std::path::PathBuf;

use crate::cpu::Cpu;
use crate::error::{Error, Result};
use crate::{Arch, Kernel, Like};

/// The environment variable with the seed of each host that is not given one.
pub const SEED_VARIABLE: &str = "VPAPI_LAB_SEED";

/// An emulated host.
#[derive(Clone, Debug)]
pub struct HostSpec {
    /// Its architecture, and that of its guests.
    pub arch: Arch,
    /// How it differs from the usual host of that architecture.
    pub like: Option<Like>,
    /// Its kernel.
    pub kernel: Kernel,
    /// The kernel of its guests, if that is another.
    pub guest_kernel: Option<Kernel>,
    /// Decides all that is left to chance. `None` is [`SEED_VARIABLE`], or else 0.
    pub seed: Option<u32>,
    /// Whether the NMI watchdog holds a counter, as on a stock x86 host.
    pub watchdog: bool,
    /// They share one instruction clock, so on arm64 counts are exact only with one.
    pub cpus: u32,
    /// Its memory, which also holds its files and its guests. Unused memory costs nothing.
    pub memory_mib: u32,
    /// A folder whose `bin` and `lib` go to the host and to every guest.
    pub stage: Option<PathBuf>,
    /// Keep the stage in a snapshot too. That takes 1.5 GB more, and pays from the second start.
    pub keep_stage: bool,
    /// Files and folders for the working folder of the host and of every guest.
    pub files: Vec<PathBuf>,
}

impl Default for HostSpec {
    /// An arm64 host with one CPU, and nothing of ours on it.
    fn default() -> Self {
        Self {
            arch: Arch::Arm64,
            like: None,
            kernel: Kernel::default(),
            guest_kernel: None,
            seed: None,
            watchdog: false,
            cpus: 1,
            memory_mib: 3072,
            stage: None,
            keep_stage: false,
            files: Vec::new(),
        }
    }
}

impl HostSpec {
    /// The seed that it will run with.
    pub fn seed(&self) -> Result<u32> {
        if let Some(seed) = self.seed {
            return Ok(seed);
        }
        let Some(text) = env::var_os(SEED_VARIABLE) else {
            return Ok(0);
        };
        text.to_string_lossy().parse().map_err(|cause| {
            Error::Invalid(format!("{SEED_VARIABLE}={text:?} is not a seed: {cause}"))
        })
    }

    pub(crate) fn cpu(&self) -> Cpu {
        Cpu {
            arch: self.arch,
            like: self.like,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        self.cpu().validate()?;
        if self.watchdog && !(self.arch == Arch::Amd64 && self.cpu().has_pmu()) {
            let problem = "only an amd64 host with a PMU has an NMI watchdog";
            return Err(Error::Invalid(problem.into()));
        }
        if self.like == Some(Like::TwoSockets) && self.cpus != 8 {
            return Err(Error::Invalid("a host with two sockets has 8 CPUs".into()));
        }
        check_cpus(self.cpus)?;
        check_memory("the host", self.memory_mib, 1024)
    }
}

/// A KVM guest of the emulated host.
#[derive(Clone, Debug)]
pub struct GuestSpec {
    /// QEMU's `-name`.
    pub name: String,
    /// Its vsock address: 3 or more, and its own.
    pub cid: u32,
    /// Its number of vCPUs.
    pub vcpus: u32,
    /// Its memory, which also holds its files.
    pub memory_mib: u32,
    /// Whether it has a vPMU.
    pub pmu: bool,
    /// On amd64, the unit mask and number of an event that the host keeps the vPMU from counting.
    pub filtered_event: Option<u16>,
    /// Whether it has a 64 MiB virtio disk, `/dev/vda`, backed by a file in the host's memory.
    pub disk: bool,
    /// Whether it has `eth0`, on a tap of the host's, through vhost-net.
    pub tap: bool,
    /// Whether it has a shared page. That takes amd64, the latest kernel on the host, and no vPMU.
    pub page: bool,
    /// More words for its kernel's command line.
    pub kernel_args: String,
    /// More arguments for its QEMU.
    pub qemu_args: Vec<String>,
}

impl Default for GuestSpec {
    /// `guest`, at CID 3, with one vCPU and no vPMU.
    fn default() -> Self {
        Self {
            name: "guest".into(),
            cid: 3,
            vcpus: 1,
            memory_mib: 512,
            pmu: false,
            filtered_event: None,
            disk: false,
            tap: false,
            page: true,
            kernel_args: String::new(),
            qemu_args: Vec::new(),
        }
    }
}

impl GuestSpec {
    pub(crate) fn validate(&self, cpu: Cpu) -> Result<()> {
        check_cpus(self.vcpus)?;
        check_memory("a guest", self.memory_mib, 256)?;
        let problem = if self.pmu && !cpu.has_pmu() {
            "this host has no PMU, so its guests cannot have a vPMU"
        } else if self.filtered_event.is_some() && !(self.pmu && cpu.arch == Arch::Amd64) {
            "events can be filtered only from a vPMU on amd64"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem.into()))
    }
}

fn check_cpus(count: u32) -> Result<()> {
    if (1..=64).contains(&count) {
        return Ok(());
    }
    let problem = format!("a machine in the lab has 1 to 64 CPUs, not {count}");
    Err(Error::Invalid(problem))
}

fn check_memory(machine: &str, mib: u32, least: u32) -> Result<()> {
    if mib >= least {
        return Ok(());
    }
    let problem = format!("{machine} needs at least {least} MiB of memory, not {mib}");
    Err(Error::Invalid(problem))
}
