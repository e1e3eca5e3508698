//! What to boot.

use std::path::PathBuf;

use crate::Arch;
use crate::error::{Error, Result};

/// An emulated host.
#[derive(Clone, Debug)]
pub struct HostSpec {
    /// Its architecture, and that of its guests.
    pub arch: Arch,
    /// On arm64, counts are exact only with one CPU: all share one instruction clock.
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
            cpus: 1,
            memory_mib: 3072,
            stage: None,
            keep_stage: false,
            files: Vec::new(),
        }
    }
}

impl HostSpec {
    pub(crate) fn validate(&self) -> Result<()> {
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
    /// Whether it has a vPMU. Only arm64 has one to give.
    pub pmu: bool,
    /// Whether it has a 64 MiB virtio disk, `/dev/vda`, backed by a file in the host's memory.
    pub disk: bool,
    /// Whether it has `eth0`, on a tap of the host's, through vhost-net.
    pub tap: bool,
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
            disk: false,
            tap: false,
            kernel_args: String::new(),
            qemu_args: Vec::new(),
        }
    }
}

impl GuestSpec {
    pub(crate) fn validate(&self, arch: Arch) -> Result<()> {
        check_cpus(self.vcpus)?;
        check_memory("a guest", self.memory_mib, 256)?;
        if self.pmu && arch == Arch::Amd64 {
            let problem = "the amd64 lab has no PMU, so its guests cannot have a vPMU: use arm64";
            return Err(Error::Invalid(problem.into()));
        }
        Ok(())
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
