//! The rules for the kinds of code that a profile has found. Each has its own time, and is a loss even
//! without a baseline.

use super::case::Case;
use super::functions::most_grown;
use crate::human::duration;
use crate::record::{Hotspot, Kind};

pub struct CodeRule {
    pub id: &'static str,
    pub title: &'static str,
    /// When it applies, for the manual.
    pub when: &'static str,
    /// The time that it accounts for, and its evidence.
    pub find: fn(&Case) -> Option<(f64, String)>,
    pub change: &'static str,
}

pub const RULES: &[CodeRule] = &[
    CodeRule {
        id: "spinning",
        title: "Threads spun while they waited for each other",
        when: "A profile has samples in spin loops or in `sched_yield`",
        find: |case| {
            let (function, _) = most_grown(case, &[Kind::Spinning])?;
            let ns = growth(case, Kind::Spinning)?;
            let time = duration(function.kinds.of(&[Kind::Spinning]));
            Some((ns, format!("{} spun for {time}", function.told())))
        },
        change: "divide the work evenly, and have fewer barriers; on shared CPUs, set OMP_WAIT_POLICY=passive",
    },
    CodeRule {
        id: "unoptimised",
        title: "The code was built without optimisation",
        when: "Half of a function's samples are in code that keeps its variables on the stack",
        find: |case| {
            let (function, _) = most_grown(case, &[Kind::Unoptimised])?;
            if !is_mainly(function, Kind::Unoptimised) {
                return None;
            }
            let evidence = format!(
                "{} in {} keeps its variables on the stack, as -O0 does, and took {}",
                function.told(),
                function.file,
                duration(function.kinds.total())
            );
            Some((growth(case, Kind::Unoptimised)?, evidence))
        },
        change: "build it with -O2 (CMAKE_BUILD_TYPE=Release, cargo build --release)",
    },
    CodeRule {
        id: "narrow_vectors",
        title: "The code uses narrower vectors than the CPU has",
        when: "A function's floating point is narrower than the baseline's, or without one 128 bits wide, on a CPU that has more",
        find: narrow_vectors,
        change: "build it with -O3 -march=native, or take a library for this CPU; unset OPENBLAS_CORETYPE and MKL_ENABLE_INSTRUCTIONS",
    },
];

/// The real time that each nanosecond on a CPU has taken. On a busy machine, more work also waits more.
pub fn with_waiting(case: &Case) -> f64 {
    let Some(hotspots) = &case.hotspots[1] else {
        return 1.0;
    };
    let running_ns = hotspots.kinds.of(&Kind::USER) + hotspots.kinds.of(&[Kind::Kernel]);
    1.0 + hotspots.kinds.of(&[Kind::WaitingForCpu]) / running_ns.max(1.0)
}

fn is_mainly(function: &Hotspot, kind: Kind) -> bool {
    function.kinds.of(&[kind]) >= function.kinds.total() / 2.0
}

/// The time of one kind, less the baseline's.
fn growth(case: &Case, kind: Kind) -> Option<f64> {
    let before = match case.baseline {
        Some(_) => case.hotspots[0].as_ref()?.kinds.of(&[kind]),
        None => 0.0,
    };
    Some(case.hotspots[1].as_ref()?.kinds.of(&[kind]) - before)
}

/// Much code cannot be vectorised, and many CPUs gain little from 512 bits. So scalar code and 256 bits
/// count only against a baseline that was wider.
fn narrow_vectors(case: &Case) -> Option<(f64, String)> {
    let commonest = |side: usize| {
        let shares = case.hotspots[side].as_ref()?.kinds.shares();
        shares
            .into_iter()
            .find_map(|(kind, _)| kind.bits().map(|bits| (kind, bits)))
    };
    let (kind, bits) = commonest(1)?;
    let available = case.machine()?.settings.vector_bits()?;
    let before = match case.baseline {
        Some(_) => commonest(0)
            .map(|(_, bits)| bits)
            .filter(|&before| before > bits),
        None => None,
    };
    let is_narrow = before.is_some() || (case.baseline.is_none() && kind == Kind::Float128);
    let (function, _) = most_grown(case, &[kind])?;
    if !is_narrow || bits >= available || !is_mainly(function, kind) {
        return None;
    }
    let width = match kind {
        Kind::ScalarFloat => "no".to_owned(),
        _ => format!("{bits}-bit"),
    };
    let before = before.map_or(String::new(), |bits| format!(" (baseline: {bits})"));
    let evidence = format!(
        "{} uses {width} vectors{before}, and this CPU has {available}",
        function.told()
    );
    Some((growth(case, kind)?, evidence))
}
