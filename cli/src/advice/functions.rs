//! Names the function behind a finding.

use super::case::Case;
use crate::causes::Cause;
use crate::human::duration;
use crate::record::{Hotspot, Kind};

/// A function is named if it has this share of a finding's time.
const NAMED: f64 = 0.2;

/// The kinds of time in which a cause shows.
fn kinds_of(cause: Cause) -> &'static [Kind] {
    use Cause::*;
    match cause {
        User | MoreInstructions | SlowerInstructions | Mpi => &Kind::USER,
        Kernel | HostOverhead => &[Kind::Kernel],
        Disk | Memory | Network | Pipe | Lock | Timer | Device | Waiting | OtherWaiting
        | Unknown => &[Kind::Blocked],
        _ => &[],
    }
}

/// A function's time of these kinds in the baseline. `None` without a baseline that has a profile.
pub fn time_before(case: &Case, function: &Hotspot, kinds: &[Kind]) -> Option<f64> {
    let before = case.hotspots[0].as_ref()?.find(&function.name);
    Some(before.map_or(0.0, |before| before.kinds.of(kinds)))
}

/// The function whose time of these kinds has grown most, and by how much.
pub fn most_grown<'a>(case: &'a Case, kinds: &[Kind]) -> Option<(&'a Hotspot, f64)> {
    let growth = |function: &'a Hotspot| {
        let before = time_before(case, function, kinds).unwrap_or(0.0);
        (function, function.kinds.of(kinds) - before)
    };
    let all = case.hotspots[1].as_ref()?.functions.iter().map(growth);
    all.max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The end of the evidence for a finding of `ns`, which is the sum of these `times`.
pub fn naming(case: &Case, times: &[(Cause, f64)], ns: f64) -> Option<String> {
    let notable = times.iter().filter(|(_, part_ns)| *part_ns >= NAMED * ns);
    let mut kinds: Vec<_> = notable
        .flat_map(|&(cause, _)| kinds_of(cause))
        .copied()
        .collect();
    kinds.sort_unstable();
    kinds.dedup();
    let (function, _) = most_grown(case, &kinds).filter(|(_, growth)| *growth >= NAMED * ns)?;
    let mut told = format!(
        "; {} took {}",
        function.told(),
        duration(function.kinds.of(&kinds))
    );
    if let Some(before) = time_before(case, function, &kinds) {
        told += &format!(" (baseline: {})", duration(before));
    }
    if let Some(&(kind, 0.5..)) = function.kinds.shares().first()
        && Kind::USER.contains(&kind)
    {
        told += &format!(", mostly on {}", kind.label());
    }
    Some(told)
}
