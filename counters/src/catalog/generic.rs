//! The kernel's own event names, which need no table for the CPU.

use perf_event_open_sys::bindings::*;

use super::{CatalogError, Domain, Encoding, Native, NativeInfo};

const HW: u32 = PERF_TYPE_HARDWARE;
const SW: u32 = PERF_TYPE_SOFTWARE;

/// Type, config, names (the first is the usual one) and description.
#[rustfmt::skip]
const EVENTS: &[(u32, u32, &[&str], &str)] = &[
    (HW, PERF_COUNT_HW_CPU_CYCLES, &["CYCLES", "CPU-CYCLES", "PERF_COUNT_HW_CPU_CYCLES"], "Processor cycles"),
    (HW, PERF_COUNT_HW_INSTRUCTIONS, &["INSTRUCTIONS", "PERF_COUNT_HW_INSTRUCTIONS"], "Instructions retired"),
    (HW, PERF_COUNT_HW_CACHE_REFERENCES, &["CACHE-REFERENCES", "PERF_COUNT_HW_CACHE_REFERENCES"], "Cache accesses, at a level that the CPU's driver picks"),
    (HW, PERF_COUNT_HW_CACHE_MISSES, &["CACHE-MISSES", "PERF_COUNT_HW_CACHE_MISSES"], "Cache misses, at a level that the CPU's driver picks"),
    (HW, PERF_COUNT_HW_BRANCH_INSTRUCTIONS, &["BRANCHES", "BRANCH-INSTRUCTIONS", "PERF_COUNT_HW_BRANCH_INSTRUCTIONS"], "Branches retired"),
    (HW, PERF_COUNT_HW_BRANCH_MISSES, &["BRANCH-MISSES", "PERF_COUNT_HW_BRANCH_MISSES"], "Branches that were mispredicted"),
    (HW, PERF_COUNT_HW_BUS_CYCLES, &["BUS-CYCLES", "PERF_COUNT_HW_BUS_CYCLES"], "Bus cycles"),
    (HW, PERF_COUNT_HW_STALLED_CYCLES_FRONTEND, &["STALLED-CYCLES-FRONTEND", "IDLE-CYCLES-FRONTEND", "PERF_COUNT_HW_STALLED_CYCLES_FRONTEND"], "Cycles in which the front end delivered nothing"),
    (HW, PERF_COUNT_HW_STALLED_CYCLES_BACKEND, &["STALLED-CYCLES-BACKEND", "IDLE-CYCLES-BACKEND", "PERF_COUNT_HW_STALLED_CYCLES_BACKEND"], "Cycles in which the back end accepted nothing"),
    (HW, PERF_COUNT_HW_REF_CPU_CYCLES, &["REF-CYCLES", "PERF_COUNT_HW_REF_CPU_CYCLES"], "Cycles at the processor's fixed reference rate"),
    (SW, PERF_COUNT_SW_CPU_CLOCK, &["CPU-CLOCK", "PERF_COUNT_SW_CPU_CLOCK"], "Nanoseconds on a CPU, by the CPU's clock"),
    (SW, PERF_COUNT_SW_TASK_CLOCK, &["TASK-CLOCK", "PERF_COUNT_SW_TASK_CLOCK"], "Nanoseconds on a CPU, by the task's clock"),
    (SW, PERF_COUNT_SW_PAGE_FAULTS, &["PAGE-FAULTS", "FAULTS", "PERF_COUNT_SW_PAGE_FAULTS"], "Page faults"),
    (SW, PERF_COUNT_SW_CONTEXT_SWITCHES, &["CONTEXT-SWITCHES", "CS", "PERF_COUNT_SW_CONTEXT_SWITCHES"], "Times that the thread left its CPU"),
    (SW, PERF_COUNT_SW_CPU_MIGRATIONS, &["CPU-MIGRATIONS", "MIGRATIONS", "PERF_COUNT_SW_CPU_MIGRATIONS"], "Moves to another CPU"),
    (SW, PERF_COUNT_SW_PAGE_FAULTS_MIN, &["MINOR-FAULTS", "PERF_COUNT_SW_PAGE_FAULTS_MIN"], "Page faults that needed no IO"),
    (SW, PERF_COUNT_SW_PAGE_FAULTS_MAJ, &["MAJOR-FAULTS", "PERF_COUNT_SW_PAGE_FAULTS_MAJ"], "Page faults that needed IO"),
];

pub(super) fn list() -> impl Iterator<Item = NativeInfo> {
    EVENTS.iter().map(|&(_, _, names, description)| NativeInfo {
        name: format!("perf::{}", names[0]),
        description: description.to_owned(),
        masks: Vec::new(),
    })
}

/// `[perf::]NAME` or a raw `rHEX`, with `:u` and `:k` modifiers. `None` for any other name.
pub(super) fn resolve(name: &str) -> Result<Option<Native>, CatalogError> {
    let upper = name.to_ascii_uppercase();
    let bare = ["PERF::", "PERF_RAW::"]
        .iter()
        .find_map(|pmu| upper.strip_prefix(pmu));
    let mut parts = bare.unwrap_or(&upper).split(':');
    let base = parts.next().unwrap_or_default();
    let known = EVENTS.iter().find(|(_, _, names, _)| names.contains(&base));
    let raw = base
        .strip_prefix('R')
        .and_then(|hex| u64::from_str_radix(hex, 16).ok());
    let encoding = match (known, raw) {
        (Some(&(kind, config, ..)), _) => Encoding::new(kind, config.into()),
        (None, Some(config)) => Encoding::new(PERF_TYPE_RAW, config),
        (None, None) => return Ok(None),
    };
    let mut domain = None;
    for modifier in parts {
        let domain: &mut Domain = domain.get_or_insert(Domain {
            user: false,
            kernel: false,
        });
        match modifier {
            "U" | "U=1" => domain.user = true,
            "K" | "K=1" => domain.kernel = true,
            "U=0" | "K=0" => {}
            _ => {
                let cause = format!("the modifier {modifier:?} is not known");
                return Err(CatalogError::Modifier {
                    name: name.to_owned(),
                    cause,
                });
            }
        }
    }
    Ok(Some(Native {
        name: name.to_owned(),
        encodings: vec![encoding],
        domain,
    }))
}
