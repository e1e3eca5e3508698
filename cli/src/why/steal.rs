//! The causes for which a VM was ready to run, and had no CPU.

use vpapi_snapshot::{Blame, StealCause, Vm};

use super::cause::{Cause, Remedy};
use super::commands;
use super::window::{Window, node, ready_ns, settings};
use crate::blame;

/// From this share of all CPUs' time on, no CPU is to be had.
const FULL: f64 = 0.9;
/// On a full host, one VM or process is still named if it took this much of what a VM lost to others.
const MAINLY: f64 = 0.75;
/// So many VMs, and so many processes, are named.
const MOST_CULPRITS: usize = 3;

pub fn causes(window: &Window, vm: &Vm) -> Vec<Cause> {
    let share = |ns: u64| Some(window.share(vm, ns as f64));
    let Some(blame) = blame::of(vm) else {
        let steal_ns = vm.time.value().map_or(0, |time| time.steal_ns);
        let throttled_ns = vm.throttled_ns.value().map_or(0, |&ns| ns.min(steal_ns));
        let text = "it waited for a CPU, and the agent does not trace who had it";
        let advice =
            "Put [blame] into the agent's configuration; `vpapi-agent check` says if it can work";
        let untraced = Cause::new(
            "steal",
            Some(vm),
            share(steal_ns - throttled_ns),
            text.into(),
            (advice.into(), None),
        );
        return vec![quota(vm, share(throttled_ns)), untraced];
    };
    let of = |cause| share(blame.steal_ns.of(cause));
    let plain = |id, cause, text: &str, advice: &str| {
        Cause::new(id, Some(vm), of(cause), text.into(), (advice.into(), None))
    };
    let mut causes = vec![
        quota(vm, of(StealCause::Quota)),
        own_threads(window, vm, of(StealCause::OwnThreads)),
        plain(
            "agent",
            StealCause::Agent,
            "vpapi's agent had its CPUs",
            "Run the agent on CPUs that no VM uses, with AllowedCPUs in its unit",
        ),
        plain(
            "idle_cpu",
            StealCause::IdleCpu,
            "its CPUs were slow to wake, or a quota in cgroup version 1 held it back",
            "Limit the CPUs' sleep states, or look at cpu.cfs_quota_us",
        ),
        plain(
            "steal",
            StealCause::Unknown,
            "it waited for a CPU while the agent was sampling",
            "Raise the rates under [blame] in the agent's configuration",
        ),
    ];
    let mut by_others = by_others(window, vm, blame);
    // On a full host, vCPUs that may run anywhere also land behind each other.
    if let [full] = &mut by_others[..]
        && full.id == "overcommitted"
        && settings(vm).cpus.len() >= vm.vcpu_count
    {
        causes.retain(|cause| cause.id != "own_threads");
        full.share = full
            .share
            .zip(of(StealCause::OwnThreads))
            .map(|(a, b)| a + b);
    }
    causes.extend(by_others);
    causes
}

/// An overcommitted host, with the share of all VMs' time that it cost.
pub fn of_host(window: &Window) -> Option<Cause> {
    let of = |vm: &Vm| {
        blame::of(vm)
            .map(|blame| blame::by_others(&blame.steal_ns))
            .or(vm.time.value().map(|time| time.steal_ns))
    };
    let lost_ns: u64 = window.vms().iter().filter_map(of).sum();
    overcommitted(
        window,
        None,
        lost_ns as f64 / (window.demand() * window.length_ns()),
    )
}

fn overcommitted(window: &Window, vm: Option<&Vm>, share: f64) -> Option<Cause> {
    if window.busy_share() < FULL || window.demand() <= window.cpus().len() as f64 {
        return None;
    }
    let others = window
        .vms()
        .iter()
        .filter(|other| vm.is_none_or(|vm| vm.id != other.id));
    let largest = others.max_by(|a, b| ready_ns(a).total_cmp(&ready_ns(b)))?;
    let text = format!(
        "the host is overcommitted: its VMs wanted {:.1} CPUs, and it has {}",
        window.demand(),
        window.cpus().len()
    );
    let advice = format!(
        "Move VMs to another host. {} wanted most, {:.1} CPUs",
        largest.identity.name,
        ready_ns(largest) / window.length_ns()
    );
    Some(Cause::new(
        "overcommitted",
        vm,
        Some(share),
        text,
        (advice, commands::migrate(largest)),
    ))
}

fn quota(vm: &Vm, share: Option<f64>) -> Cause {
    let limit = settings(vm).cpu_limit.as_ref();
    let cpus = limit.and_then(|limit| {
        let (quota, period) = limit.value.split_once(' ')?;
        Some(quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?)
    });
    let text = match limit.zip(cpus) {
        Some((limit, cpus)) => {
            format!("a quota of {cpus:.2} CPUs, in {}, held it back", limit.file)
        }
        None => "a CPU quota held it back, which has been lifted since".into(),
    };
    let command = limit.map(|limit| commands::lift(vm, limit));
    Cause::new(
        "quota",
        Some(vm),
        share,
        text,
        (
            "No neighbour is to blame. Raise the quota, or lift it".into(),
            command,
        ),
    )
}

fn own_threads(window: &Window, vm: &Vm, share: Option<f64>) -> Cause {
    let allowed = &settings(vm).cpus;
    let text = format!(
        "its own threads waited for each other (vCPUs: {}, host CPUs that it may use: {})",
        vm.vcpu_count,
        allowed.len()
    );
    let missing = vm.vcpu_count.saturating_sub(allowed.len());
    let more = window.free_cpus(missing, node(vm), |cpu| !allowed.contains(&cpu.number));
    let command = more.map(|more| commands::pin(vm, &[&allowed[..], &more].concat()));
    Cause::new(
        "own_threads",
        Some(vm),
        share,
        text,
        (
            "Give it a host CPU for each vCPU, and one for its IO".into(),
            command,
        ),
    )
}

fn by_others(window: &Window, vm: &Vm, blame: &Blame) -> Vec<Cause> {
    let share = |ns: u64| window.share(vm, ns as f64);
    let running = blame.culprits.iter().filter_map(|culprit| {
        let other = window.vms().iter().find(|other| other.id == culprit.id)?;
        Some((culprit.steal_ns, other))
    });
    let mut neighbours: Vec<_> = running.collect();
    neighbours.sort_by_key(|(ns, _)| std::cmp::Reverse(*ns));
    let mut processes: Vec<_> = blame.host_processes.iter().collect();
    processes.sort_by_key(|(_, process)| std::cmp::Reverse(process.steal_ns));

    let mut of_vms_ns = blame.steal_ns.of(StealCause::OtherVms);
    let mut of_host_ns = blame.steal_ns.of(StealCause::Host);
    let worst_ns = neighbours
        .first()
        .map(|worst| worst.0)
        .max(processes.first().map(|worst| worst.1.steal_ns));
    if (worst_ns.unwrap_or(0) as f64) < MAINLY * (of_vms_ns + of_host_ns) as f64
        && let Some(cause) = overcommitted(window, Some(vm), share(of_vms_ns + of_host_ns))
    {
        return vec![cause];
    }

    let mut causes = Vec::new();
    for &(ns, other) in neighbours.iter().take(MOST_CULPRITS) {
        of_vms_ns = of_vms_ns.saturating_sub(ns);
        let name = &other.identity.name;
        let text = format!("the VM {name} had its CPUs");
        causes.push(
            Cause::new(
                "other_vm",
                Some(vm),
                Some(share(ns)),
                text,
                part_from(window, vm, other),
            )
            .by(name),
        );
    }
    for (name, process) in processes.into_iter().take(MOST_CULPRITS) {
        of_host_ns = of_host_ns.saturating_sub(process.steal_ns);
        let remedy = remove_process(window, vm, name, process.pid);
        let text = format!("the host's process {name} ({}) had its CPUs", process.pid);
        causes.push(
            Cause::new(
                "host_process",
                Some(vm),
                Some(share(process.steal_ns)),
                text,
                remedy,
            )
            .by(name),
        );
    }
    for (id, ns, text, advice) in [
        (
            "other_vms",
            of_vms_ns,
            "further VMs had its CPUs, each little, or VMs that have ended",
            "Give it CPUs of its own",
        ),
        (
            "host_processes",
            of_host_ns,
            "further processes of the host's had its CPUs",
            "Keep the host's services off the VMs' CPUs, with AllowedCPUs for system.slice",
        ),
    ] {
        causes.push(Cause::new(
            id,
            Some(vm),
            Some(share(ns)),
            text.into(),
            (advice.into(), None),
        ));
    }
    causes
}

/// How to get `other` off the CPUs of `vm`.
fn part_from(window: &Window, vm: &Vm, other: &Vm) -> Remedy {
    let name = &other.identity.name;
    match window.free_cpus(other.vcpu_count, node(other), |cpu| {
        !settings(vm).cpus.contains(&cpu.number)
    }) {
        Some(cpus) => (
            format!("Pin {name} to CPUs that were free"),
            Some(commands::pin(other, &cpus)),
        ),
        None => (
            format!("Too few other CPUs were free. Move {name} to another host, or cap it"),
            commands::cap(other),
        ),
    }
}

/// How to get the host's process `name` off the CPUs of `vm`.
fn remove_process(window: &Window, vm: &Vm, name: &str, pid: i32) -> Remedy {
    // The kernel refuses to change the affinity of these threads.
    if name.starts_with("kworker/") || name.starts_with("ksoftirqd/") {
        let advice =
            "It is the kernel's own work. Keep interrupts and workqueues off the VM's CPUs";
        return (advice.into(), None);
    }
    match window.free_cpus(1, None, |cpu| !settings(vm).cpus.contains(&cpu.number)) {
        Some(cpus) => (
            "Move it to a CPU that was free".into(),
            Some(commands::pin_process(pid, &cpus)),
        ),
        None => (
            "Stop it, or let it run only when no VM wants to".into(),
            Some(format!("chrt -a --idle -p 0 {pid}")),
        ),
    }
}
