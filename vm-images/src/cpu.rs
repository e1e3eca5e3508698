//! The emulated host's CPU, and the QEMU that has it.

use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::recipe::{BUILD_EMULATOR, key};
use crate::{Arch, cache, tools};

/// Model 49 is Zen 2, the oldest for which we have presets.
const ZEN_2: &str =
    "EPYC,model=49,model-id=Emulated-Zen-2,svm=on,npt=on,perfctr-core=on,hypervisor=off";

/// A kind of real host that differs from the lab's usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Like {
    /// arm64 with FEAT_EVT: the mark instruction does not exit
    Graviton,
    /// amd64 with APICv: a guest's interrupt to itself does not exit
    Apicv,
    /// amd64 with no PMU. It runs in real time, and its CPUs run at once
    NoPmu,
    /// amd64 with 2 sockets of 2 cores of 2 threads, NUMA, and monitoring of cache and bandwidth
    TwoSockets,
}

/// An architecture, and how the host differs from its usual one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpu {
    pub arch: Arch,
    pub like: Option<Like>,
}

impl Cpu {
    pub fn validate(self) -> Result<()> {
        let (like, needs) = match self.like {
            None => return Ok(()),
            Some(Like::Graviton) => ("Graviton", Arch::Arm64),
            Some(Like::Apicv) => ("one with APICv", Arch::Amd64),
            Some(Like::TwoSockets) => ("one with two sockets", Arch::Amd64),
            Some(Like::NoPmu) => ("one with no PMU", Arch::Amd64),
        };
        if self.arch == needs {
            return Ok(());
        }
        let problem = format!("a host like {like} needs --arch {needs}");
        Err(Error::Invalid(problem))
    }

    pub fn has_pmu(self) -> bool {
        self.like != Some(Like::NoPmu)
    }

    /// The emulator. Both architectures' are built together, once.
    pub fn qemu(self) -> Result<PathBuf> {
        tools::require(&[("setpriv", "util-linux")])?;
        let name = format!("emulator-{}-{}", Arch::NATIVE, key(&[BUILD_EMULATOR]));
        let dir = cache::entry(&name, |out| {
            tools::require(&[
                ("bzip2", "bzip2"),
                ("dpkg-source", "dpkg-dev"),
                ("gcc", "gcc libc6-dev"),
                ("meson", "meson"),
                ("ninja", "ninja-build"),
                ("pkg-config", "pkgconf"),
                ("/usr/bin/glib-compile-resources", "libglib2.0-dev"),
                ("/usr/include/libfdt.h", "libfdt-dev"),
                ("/usr/include/pixman-1/pixman.h", "libpixman-1-dev"),
            ])?;
            BUILD_EMULATOR.run(&[out.as_ref()])
        })?;
        Ok(dir.join(self.arch.qemu()))
    }

    /// QEMU's options for a board and a CPU that can run KVM.
    pub fn options(self, memory_mib: u32) -> String {
        // One instruction lasts a nanosecond, and idle time is skipped. Both PMUs need that.
        let clock = "-icount shift=0,sleep=off";
        match self.arch {
            Arch::Arm64 => format!(
                "-machine virt,virtualization=on,gic-version=3 -cpu neoverse-n1,evt={} {clock}",
                self.like == Some(Like::Graviton)
            ),
            Arch::Amd64 if !self.has_pmu() => {
                "-machine q35 -cpu EPYC,svm=on,npt=on,topoext=off".into()
            }
            // Only this older board divides one file of memory between nodes.
            Arch::Amd64 if self.like == Some(Like::TwoSockets) => format!(
                "-machine pc-q35-5.0 -cpu {ZEN_2},topoext=on,level=15,sharing=on {clock} \
                 -smp sockets=2,cores=2,threads=2 \
                 -numa node,cpus=0-3,mem={0}M -numa node,cpus=4-7,mem={0}M",
                memory_mib / 2
            ),
            Arch::Amd64 => format!(
                "-machine q35 -cpu {ZEN_2},topoext=off,apicv={} {clock}",
                self.like == Some(Like::Apicv)
            ),
        }
    }

    /// The host's kernel command line.
    pub fn kernel_args(self) -> String {
        let mut args = self.arch.kernel_args("host");
        if self.arch == Arch::Amd64 && self.has_pmu() {
            // Under the instruction clock the TSC counts nanoseconds.
            args += " tsc_early_khz=1000000 tsc=reliable";
        }
        args
    }
}
