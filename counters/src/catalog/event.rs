//! What a name resolves to.

use perf_event_open_sys::bindings as sys;
use serde::{Deserialize, Serialize};

/// The processor modes in which a counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Domain {
    /// Count in user mode.
    pub user: bool,
    /// Count in kernel mode.
    pub kernel: bool,
}

impl Domain {
    /// User mode alone: the default.
    pub const USER: Self = Self {
        user: true,
        kernel: false,
    };
    /// Kernel mode alone.
    pub const KERNEL: Self = Self {
        user: false,
        kernel: true,
    };
    /// Both modes.
    pub const ALL: Self = Self {
        user: true,
        kernel: true,
    };
}

impl Default for Domain {
    fn default() -> Self {
        Self::USER
    }
}

/// The fields of `perf_event_attr` that choose an event on one PMU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Encoding {
    /// `type`.
    pub kind: u32,
    /// `config`.
    pub config: u64,
    /// `config1`.
    pub config1: u64,
    /// `config2`.
    pub config2: u64,
}

impl Encoding {
    /// An encoding that needs neither `config1` nor `config2`.
    pub const fn new(kind: u32, config: u64) -> Self {
        Self {
            kind,
            config,
            config1: 0,
            config2: 0,
        }
    }

    /// The kernel's generic hardware event `config`, on the default PMU.
    pub const fn hardware(config: u32) -> Self {
        Self::new(sys::PERF_TYPE_HARDWARE, config as u64)
    }

    /// Whether the kernel counts it without a PMU.
    pub fn is_software(&self) -> bool {
        [sys::PERF_TYPE_SOFTWARE, sys::PERF_TYPE_TRACEPOINT].contains(&self.kind)
    }

    /// Tells apart the core PMUs of a hybrid CPU, whose events cannot share a group.
    /// It is 0 for the default one.
    pub fn pmu(&self) -> u32 {
        let pmu = match self.kind {
            sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE => (self.config >> 32) as u32,
            kind => kind,
        };
        if pmu < sys::PERF_TYPE_MAX { 0 } else { pmu }
    }
}

/// Something that one counter counts, on each kind of core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Native {
    /// A name that resolves to it.
    pub name: String,
    /// One for each core PMU. A thread's count is their sum.
    pub encodings: Vec<Encoding>,
    /// The modes that the name's modifiers ask for, in place of the event set's.
    pub domain: Option<Domain>,
}

impl Native {
    /// Whether the kernel counts it without a PMU.
    pub fn is_software(&self) -> bool {
        self.encodings.iter().all(Encoding::is_software)
    }

    /// Whether it is the kernel's software event `config`.
    pub fn is_software_event(&self, config: u32) -> bool {
        self.encodings == [Encoding::new(sys::PERF_TYPE_SOFTWARE, config.into())]
    }

    /// Whether it is one of the kernel's two software clocks.
    pub fn is_clock(&self) -> bool {
        self.is_software_event(sys::PERF_COUNT_SW_TASK_CLOCK)
            || self.is_software_event(sys::PERF_COUNT_SW_CPU_CLOCK)
    }

    /// Whether it is the kernel's generic hardware event `config`.
    pub fn is_hardware_event(&self, config: u32) -> bool {
        self.encodings.iter().all(|encoding| {
            encoding.kind == sys::PERF_TYPE_HARDWARE
                && encoding.config & u64::from(u32::MAX) == u64::from(config)
        })
    }

    /// Whether it happens only inside the kernel, so that user mode alone would read zero.
    pub fn is_kernel_only(&self) -> bool {
        use sys::{
            PERF_COUNT_SW_CGROUP_SWITCHES, PERF_COUNT_SW_CONTEXT_SWITCHES,
            PERF_COUNT_SW_CPU_MIGRATIONS,
        };
        [
            PERF_COUNT_SW_CONTEXT_SWITCHES,
            PERF_COUNT_SW_CPU_MIGRATIONS,
            PERF_COUNT_SW_CGROUP_SWITCHES,
        ]
        .into_iter()
        .any(|config| self.is_software_event(config))
            || (self.encodings.iter()).any(|encoding| encoding.kind == sys::PERF_TYPE_TRACEPOINT)
    }
}

/// One part of an [`Event`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    /// What the count is multiplied by.
    pub weight: i64,
    /// What is counted.
    pub native: Native,
}

/// A weighted sum of native events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// At least one.
    pub terms: Vec<Term>,
}

/// A native event, as lists show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeInfo {
    /// Its name, with its PMU in front.
    pub name: String,
    /// What it counts.
    pub description: String,
    /// The names and descriptions of its unit masks.
    pub masks: Vec<(String, String)>,
}

/// Why a name does not resolve.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CatalogError {
    /// No event has this name.
    #[error("no event is called {0:?}")]
    Unknown(String),
    /// The event exists, and a modifier or unit mask is wrong.
    #[error("{name:?}: {cause}")]
    Modifier {
        /// The whole name.
        name: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The name is known or may be, but not on this machine.
    #[error("{name:?} is not available: {cause}")]
    Unavailable {
        /// The whole name.
        name: String,
        /// What is missing.
        cause: String,
    },
}

impl CatalogError {
    pub(super) fn modifier(name: &str, cause: impl Into<String>) -> Self {
        Self::Modifier {
            name: name.to_owned(),
            cause: cause.into(),
        }
    }

    pub(super) fn unavailable(name: &str, cause: impl Into<String>) -> Self {
        Self::Unavailable {
            name: name.to_owned(),
            cause: cause.into(),
        }
    }
}
