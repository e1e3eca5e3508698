//! What the agent costs with 20 and 200 stand-in VMs of 8 threads, scraped every 15 s: idle, and
//! with blame while they switch. Blame needs root and a mounted tracefs.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use vpapi_tests::{LocalAgent, StandIn, asked_parts, http_get};

const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
const SCRAPES: u32 = 3;

/// Six counters on each thread, as two hardware events would take, on any machine.
const METERING: &str = "[metering]
events = ['perf::TASK-CLOCK', 'perf::CPU-CLOCK', 'perf::CS', 'perf::MIGRATIONS', 'perf::MINOR-FAULTS', 'perf::MAJOR-FAULTS']";

/// All the switches are on this machine's few CPUs, so the limit for one CPU is lifted.
const BLAME: &str = "[blame]\nswitches_per_cpu_second = 50000";
const SAMPLING: &str = "[blame]\nswitches_per_cpu_second = 5000";
/// Each row's name, its VMs, and its configuration of metering and of blame.
const ROWS: [(&str, u32, &str, &str); 5] = [
    ("few", 20, METERING, ""),
    ("metering", 200, METERING, ""),
    ("blame", 200, "", BLAME),
    ("both", 200, METERING, BLAME),
    ("sampling", 200, "", SAMPLING),
];
/// The time between two wakeups of a thread that gives nearly 50,000 switches a second.
const NAP_US: u32 = 50_000;

fn main() -> Result<()> {
    println!(
        "row       VMs  switches/s  % traced  descriptors  % of a core  peak MB  locked kB  scrape ms  series"
    );
    let is_asked = asked_parts(&ROWS.map(|row| row.0))?;
    for (name, count, metering, blame) in ROWS.into_iter().filter(|row| is_asked(row.0)) {
        let nap = (!blame.is_empty()).then_some(NAP_US);
        let vms = (0..count).map(|n| StandIn::start(&format!("vm-{n}"), 8));
        let mut vms = vms.collect::<Result<Vec<_>>>()?;
        let config = format!("{metering}\n{blame}");
        let agent = LocalAgent::start(&config, &vms.iter().collect::<Vec<_>>(), &[])?;
        let held = agent.snapshot()?.agent;
        let status = |key: &str| {
            let mut kilobytes = 0.0;
            for pid in [agent.pid(), agent.broker_pid()?] {
                let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
                let line = status
                    .lines()
                    .find_map(|line| line.strip_prefix(key))
                    .context("no such key")?;
                kilobytes += line.trim_end_matches("kB").trim().parse::<f64>()? * 1.024;
            }
            anyhow::Ok(kilobytes)
        };
        let scrape = || {
            let began = Instant::now();
            let page = http_get(&agent.metrics, "/metrics")?;
            anyhow::Ok((page, began.elapsed()))
        };

        let order = nap.map(|us| format!("nap {us}"));
        for (vm, order) in vms.iter_mut().zip(order.iter().cycle()) {
            vm.send(order)?;
        }
        let first = scrape()?;
        let began = Instant::now();
        let mut last = first.clone();
        for done in 1..=SCRAPES {
            if nap.is_none() {
                for vm in &mut vms {
                    vm.send("spin 0")?;
                }
            }
            thread::sleep((SCRAPE_INTERVAL * done).saturating_sub(began.elapsed()));
            last = scrape()?;
        }
        let seconds = began.elapsed().as_secs_f64();
        let growth = |metric: &str| {
            let [before, after] = [&first.0, &last.0].map(|page| {
                let line = page.lines().find_map(|line| line.strip_prefix(metric));
                line.and_then(|value| value.trim().parse::<f64>().ok())
            });
            after
                .zip(before)
                .map_or(f64::NAN, |(after, before)| after - before)
        };
        let traced = growth("vpapi_agent_blame_traced_seconds_total");
        println!(
            "{name:8}  {count:3}  {:10.0}  {:8.0}  {:11}  {:11.2}  {:7.1}  {:9.0}  {:9}  {:6}",
            growth("vpapi_agent_blame_switches_total") / traced,
            100.0 * traced / seconds,
            held.descriptors,
            100.0 * growth("vpapi_agent_cpu_seconds_total") / seconds,
            status("VmHWM:")? / 1e3,
            status("VmLck:")? + status("VmPin:")?,
            last.1.as_millis(),
            last.0.lines().filter(|line| !line.starts_with('#')).count(),
        );
    }
    Ok(())
}
