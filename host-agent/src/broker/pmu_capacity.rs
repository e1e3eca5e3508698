//! Whether a VM's counters fit on the host's PMU, beside pinned events such as the NMI watchdog's.

use std::collections::BTreeSet;
use std::io;

use vpapi_counters::catalog::{Encoding, Native};
use vpapi_counters::perf::trial;
use vpapi_protocol::{Refusal, RefusalKind};

/// Whether all of `events` can be counted at once, on each kind of core.
pub fn fits(events: impl Iterator<Item = Encoding> + Clone) -> io::Result<bool> {
    let hardware = events.filter(|event| !event.is_software());
    for pmu in BTreeSet::from_iter(hardware.clone().map(|event| event.pmu())) {
        let of_pmu: Vec<_> = hardware.clone().filter(|one| one.pmu() == pmu).collect();
        if !trial::fits(&of_pmu)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Refuses `newest` unless the `fixed` counters fit beside each of the groups that take turns.
/// So many of them are the operator's `meters`.
pub fn check(
    fixed: &[Encoding],
    multiplexed: &[Vec<Encoding>],
    newest: &Native,
    multiplex: bool,
    meters: usize,
) -> Result<(), Refusal> {
    let alone = multiplexed.is_empty().then(Vec::new);
    for group in multiplexed.iter().chain(&alone) {
        let fits = fits(fixed.iter().chain(group).copied()).map_err(|error| {
            let cause = format!("the agent cannot try the events on the PMU: {error}");
            Refusal::new(RefusalKind::Failed, cause)
        })?;
        if !fits {
            let remedy = if multiplex {
                "too few counters are free even to multiplex"
            } else {
                "multiplex the set"
            };
            let meters = match meters {
                0 => String::new(),
                count => format!(", the operator's {count} meters"),
            };
            let cause = format!(
                "{} does not fit on the host's PMU beside this VM's other events{meters} and any pinned ones, such as the NMI watchdog: {remedy}",
                newest.name
            );
            return Err(Refusal::new(RefusalKind::Conflict, cause));
        }
    }
    Ok(())
}
