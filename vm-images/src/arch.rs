//! The two architectures, and all that differs between them.

use std::fmt;

/// The architecture of an emulated host and its guests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Arch {
    /// Neoverse N1, whose PMU counts instructions and cycles
    #[default]
    Arm64,
    /// Zen 2, whose PMU also counts branches, loads, stores and floating point
    Amd64,
}

impl Arch {
    /// That of the machine outside the lab.
    pub(crate) const NATIVE: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::Amd64
    };

    /// Debian's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Arm64 => "arm64",
            Self::Amd64 => "amd64",
        }
    }

    /// The C compiler for it, native or cross.
    pub fn compiler(self) -> &'static str {
        match self {
            Self::Arm64 => "aarch64-linux-gnu-gcc",
            Self::Amd64 => "x86_64-linux-gnu-gcc",
        }
    }

    pub(crate) fn compiler_packages(self) -> &'static str {
        match self {
            _ if self == Self::NATIVE => "gcc libc6-dev",
            Self::Arm64 => "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
            Self::Amd64 => "gcc-x86-64-linux-gnu libc6-dev-amd64-cross",
        }
    }

    pub(crate) fn qemu(self) -> &'static str {
        match self {
            Self::Arm64 => "qemu-system-aarch64",
            Self::Amd64 => "qemu-system-x86_64",
        }
    }

    pub(crate) fn guest_board(self) -> &'static str {
        match self {
            Self::Arm64 => "-machine virt,gic-version=3",
            Self::Amd64 => "-machine q35",
        }
    }

    /// The kernel command line of the machine called `name`.
    pub(crate) fn kernel_args(self, name: &str) -> String {
        let console = match self {
            Self::Arm64 => "ttyAMA0",
            Self::Amd64 => "ttyS0 no_timer_check",
        };
        // The watchdog is turned on later, on a host that is to have it. Newer kernels sample
        // memory with DAMON every 5 ms, which makes idle time slow to emulate.
        format!(
            "console={console} quiet loglevel=3 panic=-1 nowatchdog cryptomgr.notests \
             damon_stat.enabled=0 vpapi_lab={name}"
        )
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
