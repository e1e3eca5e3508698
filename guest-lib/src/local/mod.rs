//! Counting on this machine: its PMU or vPMU, and its kernel.

mod counters;
mod diagnosis;
mod direct;
mod groups;
mod usage;

use std::sync::OnceLock;

use vpapi_counters::{catalog::Plan, machine::Machine};

use self::counters::Counters;
pub(crate) use self::diagnosis::explain;
pub use self::direct::Direct;
pub(crate) use self::groups::release_thread;
use self::usage::UsageMeter;
use crate::meter::Meter;
use crate::sys::descriptors;
use crate::{Error, ErrorKind, Options, Result, Source};

/// Whether this is a guest. While the machine cannot be read, it is taken for one.
pub(crate) fn is_virtual() -> bool {
    static VIRTUAL: OnceLock<bool> = OnceLock::new();
    match VIRTUAL.get() {
        Some(&known) => known,
        None => {
            descriptors::to_spare().is_err()
                || *VIRTUAL.get_or_init(|| Machine::this().is_virtual())
        }
    }
}

/// What the PMU that this kernel drives is called.
pub(crate) fn pmu() -> Source {
    if is_virtual() {
        Source::Vpmu
    } else {
        Source::Pmu
    }
}

/// A meter on the PMU that this kernel drives.
pub(crate) fn hardware(plan: &Plan, options: &Options) -> Result<Box<dyn Meter>> {
    let source = pmu();
    let meter = Counters::open(plan, options, source)?;
    match options.source {
        Some(forced) if forced != source => {
            let cause =
                format!("the source is forced to be {forced}, and this machine's is {source}");
            Err(Error::new(ErrorKind::Unavailable, cause))
        }
        _ => Ok(Box::new(meter)),
    }
}

/// A meter for the kernel's software events, without perf where that is forbidden.
pub(crate) fn software(plan: &Plan, options: &Options) -> Result<Box<dyn Meter>> {
    match Counters::open(
        plan,
        &Options {
            multiplex: false,
            ..*options
        },
        Source::Kernel,
    ) {
        Ok(meter) => Ok(Box::new(meter)),
        Err(error) => Ok(Box::new(UsageMeter::new(plan, options).ok_or(error)?)),
    }
}
