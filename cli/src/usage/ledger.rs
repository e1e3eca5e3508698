//! What each VM used in a period.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{growth::Period, missing::Stretch, prometheus::Labels};

const INSTRUCTIONS: &str = r#"event=~"(?i)PAPI_TOT_INS|(perf::)?instructions",mode!="host""#;
/// A count of instructions that covers less than this share of the CPU time is an estimate.
const COVERED: f64 = 0.995;

/// Each figure's name in CSV, its heading in the table, its metric and its matchers.
#[rustfmt::skip]
pub const FIGURES: [(&str, &str, (&str, &str)); 8] = [
    ("cpu_seconds", "CPU s", ("vpapi_vm_run_seconds_total", "")),
    ("steal_seconds", "STEAL s", ("vpapi_vm_steal_seconds_total", "")),
    ("instructions", "INSTRUCTIONS", ("vpapi_vm_events_total", INSTRUCTIONS)),
    ("disk_read_bytes", "READ B", ("vpapi_vm_disk_bytes_total", r#"direction="read""#)),
    ("disk_write_bytes", "WRITE B", ("vpapi_vm_disk_bytes_total", r#"direction="write""#)),
    ("net_rx_bytes", "RX B", ("vpapi_vm_network_bytes_total", r#"direction="receive""#)),
    ("net_tx_bytes", "TX B", ("vpapi_vm_network_bytes_total", r#"direction="transmit""#)),
    ("energy_joules", "ENERGY J", ("vpapi_vm_energy_joules_total", "")),
];

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub value: f64,
    pub is_estimate: bool,
}

/// One VMM process, from its start to its end.
pub struct Usage {
    /// The labels of its `vpapi_vm_info`.
    pub names: Labels,
    pub start_time: Option<f64>,
    /// One for each of [`FIGURES`].
    pub amounts: Vec<Option<Amount>>,
    /// The parts of the period in which it may have used more.
    pub missing: Vec<Stretch>,
}

/// A `vm_id`.
type Key = Option<String>;

fn key(labels: &Labels) -> Key {
    labels.get("vm_id").cloned()
}

pub fn read(period: &Period) -> Result<Vec<Usage>> {
    let starts = period.last("vpapi_vm_start_time_seconds")?;
    let starts: BTreeMap<_, _> = starts
        .iter()
        .filter_map(|series| Some((key(&series.labels), series.samples.first()?.1)))
        .collect();
    let is_new = |labels: &Labels| {
        starts
            .get(&key(labels))
            .is_some_and(|&at| at >= period.from as f64)
    };
    let of = |counter| totals(period, counter, is_new);
    let figures = FIGURES.iter().map(|figure| of(figure.2));
    let figures = figures.collect::<Result<Vec<_>>>()?;
    // Each mode has the same times, so one stands for all.
    let one_mode = format!(r#"{INSTRUCTIONS},mode!="guest_kernel""#);
    let enabled = of(("vpapi_vm_event_enabled_seconds_total", &one_mode))?;
    let running = of(("vpapi_vm_event_running_seconds_total", &one_mode))?;

    let mut vms = BTreeMap::<Key, Labels>::new();
    for series in period.last("vpapi_vm_info")? {
        vms.entry(key(&series.labels))
            .or_default()
            .extend(series.labels);
    }
    let seen_at_start = period.seen_at_start()?;
    let seen_to_end = period.seen_to_end()?;
    let usage = |(key, names): (Key, Labels)| {
        let id = key.clone().unwrap_or_default();
        let has_start = is_new(&names) || seen_at_start.contains(&id);
        let has_end = seen_to_end.contains(&id);
        let mut missing = Vec::new();
        if !(has_start && has_end) {
            let (first, last) = period.scraped(&id)?;
            missing.extend((!has_start).then_some((period.from, first)));
            missing.extend((!has_end).then_some((last, period.to)));
        }
        let mut amounts: Vec<_> = figures
            .iter()
            .map(|by_vm| by_vm.get(&key).copied())
            .collect();
        if let [Some(cpu), _, Some(instructions), ..] = &mut amounts[..] {
            // The kernel counts CPU time all along, and the agent counts only while it knows the VM.
            let share = |times: &BTreeMap<_, Amount>| Some(times.get(&key)?.value / cpu.value);
            if let Some(share) = share(&enabled).filter(|&share| share > 0.0 && share < COVERED) {
                instructions.value /= share;
            }
            instructions.is_estimate |= share(&running).is_none_or(|share| share < COVERED);
        }
        let start_time = starts.get(&key).copied();
        for amount in amounts.iter_mut().flatten() {
            amount.is_estimate |= !missing.is_empty();
        }
        Ok(Usage {
            names,
            start_time,
            amounts,
            missing,
        })
    };
    vms.into_iter().map(usage).collect()
}

/// Sums a VM's devices and modes. Two sources, and two names of an event, count the
/// same thing, so the larger sum is taken.
fn totals(
    period: &Period,
    counter: (&str, &str),
    is_new: impl Fn(&Labels) -> bool,
) -> Result<BTreeMap<Key, Amount>> {
    let mut sums = BTreeMap::<_, Amount>::new();
    for (labels, growth) in period.growth(counter, is_new)? {
        let label = |name| labels.get(name).cloned().unwrap_or_default();
        let source = label("source");
        let is_by_host = source.starts_with("vmm_") || source == "block_device";
        let origin = match &*source {
            "qmp" | "libvirt" => "the VMM",
            _ => "the kernel",
        };
        let account = (origin, label("event"));
        let sum = sums.entry((key(&labels), account)).or_default();
        sum.value += growth.value;
        sum.is_estimate |= growth.is_partial || is_by_host || counter.0.contains("energy");
    }
    let mut totals = BTreeMap::<_, Amount>::new();
    for ((key, _), sum) in sums {
        let total = totals.entry(key).or_insert(sum);
        *total = if sum.value > total.value { sum } else { *total };
    }
    Ok(totals)
}
