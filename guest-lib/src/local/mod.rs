//! Counting on this machine: its PMU or vPMU, and its kernel.

mod diagnosis;
mod group_builder;
mod groups;
mod machine;
mod perf_meter;
mod stall;
mod usage;
mod vpmu;

use vpapi_counters::{catalog::Plan, machine::Machine};

pub(crate) use self::diagnosis::explain;
pub(crate) use self::groups::release_thread;
pub(crate) use self::machine::{
    has_legacy_amd_vpmu, has_mediated_vpmu, is_virtual, may_be_virtual, pmu, steal_accounting,
};
use self::perf_meter::PerfMeter;
use self::usage::UsageMeter;
use crate::meter::Meter;
use crate::{Error, ErrorKind, Options, Result, Source};

/// A meter on the PMU that this kernel drives.
pub(crate) struct Hardware {
    pub meter: Box<dyn Meter>,
    /// An event did not count in the trial run, so a vPMU may be filtering it.
    pub has_unseen_event: bool,
}

pub(crate) fn hardware(plan: &Plan, options: &Options) -> Result<Hardware> {
    let source = pmu();
    let mut natives = plan.counters.iter().map(|(native, _)| native);
    if has_legacy_amd_vpmu()
        && let Some(native) = natives.find(|native| !vpmu::is_right_under_k7_codes(native))
        && Machine::this().uses_k7_codes()
    {
        let cause = format!(
            "cannot count {}: this guest is shown an old AMD CPU, whose event codes mean other things on the host's (QEMU: -cpu host)",
            native.name
        );
        return Err(Error::new(ErrorKind::Unavailable, cause));
    }
    let meter = PerfMeter::open(plan, options, source)?;
    match options.source {
        Some(forced) if forced != source => {
            let cause =
                format!("the source is forced to be {forced}, and this machine's is {source}");
            Err(Error::new(ErrorKind::Unavailable, cause))
        }
        _ => Ok(Hardware {
            has_unseen_event: meter.has_unseen_event(),
            meter: Box::new(meter),
        }),
    }
}

/// A meter for the kernel's software events, without perf where that is forbidden.
pub(crate) fn software(plan: &Plan, options: &Options) -> Result<Box<dyn Meter>> {
    match PerfMeter::open(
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
