//! What the host's kernel and hardware allow.

use std::{fs, path::Path};

use perf_event::{Builder, events::Software};
use rustix::thread::{CapabilitySet, capabilities};
use vpapi_counters::{catalog, host::SchedFile, machine::Machine, perf::trial};

use super::finding::{Finding, finding};
use crate::{
    blame::Blame,
    broker::{LoadedProgram, Tracepoints},
    config::{Config, EventName, Listen},
    energy::EnergyAccounting,
    pmu,
    vm::{LOCKED_DOWN, is_locked_down},
};

fn either(works: bool, yes: &'static str, no: &'static str) -> Result<&'static str, &'static str> {
    if works { Ok(yes) } else { Err(no) }
}

/// Looks at the host under `config`. `who` says whose rights this process has.
pub fn findings(config: &Config, who: &str) -> Vec<Finding> {
    let exists = |path: &str| Path::new(path).exists();
    let tracepoints = Tracepoints::find()
        .map_err(|error| format!("KVM's tracepoints cannot be read in tracefs: {error}"));
    let schedstat = SchedFile::open("/proc/thread-self".as_ref());
    let mut all = vec![
        sockets(config),
        finding(
            "KVM",
            either(
                exists("/sys/class/misc/kvm"),
                "it is loaded",
                "it is not loaded",
            ),
            "Turn on virtualisation in the firmware, and load kvm_intel or kvm_amd.",
        ),
        finding(
            "vsock",
            either(
                exists("/sys/module/vhost_vsock"),
                "vhost_vsock is loaded",
                "QEMU's guests cannot reach the broker",
            ),
            "Run `modprobe vhost_vsock`, and give each VM a vsock device.",
        ),
        privileges(who),
        perf(),
        hardware(),
        finding(
            "timeline",
            tracepoints.map(|_| "KVM's tracepoints can be read"),
            "The broker counts only with them: load KVM, mount tracefs, and grant CAP_DAC_READ_SEARCH.",
        ),
        exits(),
        finding(
            "steal",
            schedstat.map(|_| "the scheduler counts each thread's waiting"),
            "Use a kernel built with CONFIG_SCHED_INFO.",
        ),
        blame(config),
        energy(config),
    ];
    if cfg!(target_arch = "x86_64") {
        all.push(finding(
            "shared page",
            LoadedProgram::obstacle().map_or(Ok("guests that have one read in one exit"), Err),
            "Without it, each of a guest's reads takes a round trip, at over 20 times the cost.",
        ));
    }
    all.extend(metering(config));
    all.extend(amd_vpmu());
    all
}

fn sockets(config: &Config) -> Finding {
    let guests = config
        .broker
        .listen
        .iter()
        .map(|Listen(address)| format!("guests at {address}"));
    let places: Vec<_> = guests
        .chain(
            config
                .broker
                .forwarded_port
                .map(|port| format!("forwarded vsock port {port}")),
        )
        .chain(
            config
                .operator
                .iter()
                .map(|operator| format!("operators at {}", operator.socket.display())),
        )
        .chain(
            config
                .metrics
                .iter()
                .map(|metrics| format!("metrics at {}", metrics.listen)),
        )
        .collect();
    let outcome = if places.is_empty() {
        Err("none is configured")
    } else {
        Ok(places.join(", "))
    };
    finding(
        "sockets",
        outcome,
        "Add [broker], [operator] or [metrics] to the configuration.",
    )
}

fn privileges(who: &str) -> Finding {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [
        (
            CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN,
            "CAP_PERFMON",
        ),
        (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE"),
        (
            CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE,
            "CAP_DAC_READ_SEARCH",
        ),
    ];
    let missing: Vec<_> = needed
        .iter()
        .filter(|(any, _)| !held.intersects(*any))
        .map(|(_, name)| *name)
        .collect();
    let outcome = match missing.join(", ") {
        names if names.is_empty() => Ok(format!("{who} has the capabilities that it needs")),
        names => Err(format!("{who} lacks {names}")),
    };
    finding(
        "privileges",
        outcome,
        "The systemd unit grants them; run this check as root to see the rest.",
    )
}

fn perf() -> Finding {
    let level = Machine::this().perf_event_paranoid();
    let level = level.map_or("missing".into(), |level| level.to_string());
    let level = format!("kernel.perf_event_paranoid is {level}");
    let outcome = match Builder::new(Software::TASK_CLOCK)
        .exclude_kernel(false)
        .build()
    {
        Ok(_) => Ok(format!("events can be opened; {level}")),
        Err(error) => Err(format!(
            "events cannot be opened ({}); {level}",
            error.kind()
        )),
    };
    finding(
        "perf",
        outcome,
        "Run `sysctl kernel.perf_event_paranoid=2`, and put that in /etc/sysctl.d. The agent also needs CAP_PERFMON.",
    )
}

fn hardware() -> Finding {
    if let Some(cause) = pmu::host_obstacle() {
        let remedy =
            "The agent opens no hardware counter here. Steal, IO and software events need none.";
        return finding("PMU", Err::<&str, _>(cause), remedy);
    }
    if let Some(cause) = pmu::timeline_flaw(&Machine::this()) {
        let remedy = "Guests get no hardware events until the kernel is upgraded. Metering works.";
        return finding("PMU", Err::<&str, _>(cause), remedy);
    }
    let outcome = match pmu::free_counters() {
        0 => Err("no hardware event can be opened"),
        size => Ok(format!(
            "{size} free counters on each CPU; `vpapi-agent selftest` tries them on a guest"
        )),
    };
    finding(
        "PMU",
        outcome,
        "If this host is itself a VM, give it a vPMU. Steal, IO and software events need none.",
    )
}

/// Whether the metered events fit on the PMU at once, if there are any and it can count them.
fn metering(config: &Config) -> Option<Finding> {
    let resolve = |EventName(name): &EventName| catalog::resolve(name).ok();
    let events = config.metering.events.iter().filter_map(resolve);
    let natives = events.flat_map(|event| event.terms).map(|term| term.native);
    let once = natives
        .filter(|native| !native.is_software())
        .map(|native| native.encodings[0]);
    let all = once.collect::<Vec<_>>().repeat(config.metering.modes.len());
    if all.is_empty() || pmu::host_obstacle().is_some() {
        return None;
    }
    let counters = format!("its {} counters on each vCPU", all.len());
    let outcome = if trial::fits(&all).ok()? {
        Ok(format!("{counters} fit on the PMU at once"))
    } else {
        Err(format!(
            "{counters} do not fit on the PMU at once, so their counts are scaled"
        ))
    };
    Some(finding(
        "metering",
        outcome,
        "List fewer metering.events or metering.modes.",
    ))
}

/// Before QEMU 11, `pmu=off` does nothing on AMD.
fn amd_vpmu() -> Option<Finding> {
    let machine = Machine::this();
    let is_on = machine.kvm_parameter("enable_pmu")?;
    if !machine.is_amd() || !machine.has_pmu() {
        return None;
    }
    let outcome = either(
        !is_on,
        "guests have none, so they count only as the policy allows",
        "before QEMU 11 every AMD guest has one, even with pmu=off, and no policy applies to it",
    );
    Some(finding(
        "vPMU",
        outcome,
        "If guests are to count only through the broker, load kvm with enable_pmu=0.",
    ))
}

fn exits() -> Finding {
    let path = "/sys/kernel/debug/kvm/exits";
    let (outcome, remedy) = match fs::read(path) {
        Ok(_) => (Ok("KVM's statistics can be read in debugfs"), ""),
        Err(error) if is_locked_down(&error) => (
            Err(format!("{path}: {LOCKED_DOWN}")),
            "Only a VMM that keeps KVM's statistics open, as QEMU does from 7.1, shows its exits.",
        ),
        Err(error) => (
            Err(format!("{path}: {error}")),
            "Mount debugfs, and grant CAP_DAC_READ_SEARCH. A VMM that keeps them open needs neither.",
        ),
    };
    finding("exits", outcome, remedy)
}

fn blame(config: &Config) -> Finding {
    let Some(blame) = config.blame else {
        let remedy = "To learn who causes each VM's steal, add [blame] to the configuration.";
        return finding("blame", Err::<&str, _>("it is turned off"), remedy);
    };
    finding(
        "blame",
        Blame::open(blame, 0).map(|_| "the scheduler can be traced"),
        "Mount tracefs, allow perf as above, and leave the agent 128 KiB of locked memory for each CPU.",
    )
}

fn energy(config: &Config) -> Finding {
    let accounting = EnergyAccounting::open(&config.energy);
    let outcome = match (accounting.totals().host.get(), accounting.problems.first()) {
        (Ok(_), Some(problem)) => Err(problem.clone()),
        (Ok(energy), None) => Ok(energy
            .meters
            .iter()
            .map(|meter| meter.name.as_str())
            .collect::<Vec<_>>()
            .join(", ")),
        (Err(cause), _) => Err(cause.to_owned()),
    };
    finding(
        "energy",
        outcome,
        "Load intel_rapl_msr (AMD too) or acpi_power_meter, and grant CAP_DAC_READ_SEARCH.",
    )
}
