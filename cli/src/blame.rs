//! The words that `top` and `vms` have for the causes of steal.

use vpapi_snapshot::{Blame, StealByCause, StealCause, Tracing, Vm};

pub fn label(cause: StealCause) -> &'static str {
    match cause {
        StealCause::Quota => "its quota",
        StealCause::OwnThreads => "own threads",
        StealCause::OtherVms => "other VMs",
        StealCause::Host => "the host",
        StealCause::Agent => "the agent",
        StealCause::IdleCpu => "idle CPU",
        StealCause::Unknown => "unknown",
    }
}

pub fn of(vm: &Vm) -> Option<&Blame> {
    vm.blame.as_ref()?.value()
}

/// The steal that is not the VM's own doing.
pub fn by_others(steal: &StealByCause) -> u64 {
    let causes = [StealCause::OtherVms, StealCause::Host, StealCause::Agent];
    causes.map(|cause| steal.of(cause)).iter().sum()
}

/// Says so if the agent was sampling between `before` and `now`.
pub fn sampling(before: Tracing, now: Tracing) -> Option<String> {
    let traced = now.traced_ns.checked_sub(before.traced_ns)? as f64;
    let percent = 100.0 * traced / (traced + now.skipped_ns.checked_sub(before.skipped_ns)? as f64);
    (percent < 99.0).then(|| format!("causes of steal are sampled from {percent:.0}% of the time"))
}
