//! Interference with no steal: who shares a VM's cores, its L3 cache and its memory.
//!
//! The host can see who shares, and that the VM's IPC has fallen. A fall is put down only to a
//! neighbour that came with it.

use std::collections::{BTreeMap, BTreeSet};

use vpapi_snapshot::{HostCpu, Snapshot, Vm};

use super::cause::{Cause, Remedy};
use super::commands;
use super::ipc::{IpcChange, is_running, same};
use super::window::{Window, node, settings};
use crate::human::with_unit;

/// From this share of a VM's time on, a busy SMT sibling matters.
const BUSY_SIBLING: f64 = 0.2;
/// From so many bytes in a second on, a neighbour's traffic to memory matters.
const HEAVY_TRAFFIC: f64 = 1e9;
/// From this share on, a neighbour's part of the cache matters, and memory on another node.
const MUCH: f64 = 0.5;
/// A neighbour is new if it does this many times what it did when the IPC was best.
const GROWN: f64 = 2.0;

#[derive(Clone, Copy, PartialEq)]
enum Resource {
    Core,
    Bandwidth,
    Cache,
}

impl Resource {
    fn id(self) -> &'static str {
        match self {
            Self::Core => "shared_core",
            Self::Bandwidth => "memory_bandwidth",
            Self::Cache => "cache",
        }
    }

    /// How much of it others take from `vm` in a stretch, and the VM that takes most.
    fn measure<'a>(self, stretch: &'a Snapshot, vm: &Vm) -> Option<(f64, Option<&'a Vm>)> {
        match self {
            Self::Core => siblings(stretch, vm),
            Self::Bandwidth => traffic(stretch, vm),
            Self::Cache => occupancy(stretch, vm),
        }
    }

    /// The least amount that matters.
    fn least(self) -> f64 {
        match self {
            Self::Core => BUSY_SIBLING,
            Self::Bandwidth => HEAVY_TRAFFIC,
            Self::Cache => MUCH,
        }
    }

    /// What a neighbour did that took this `amount`.
    fn taken(self, amount: f64) -> String {
        let percent = 100.0 * amount;
        match self {
            Self::Core => {
                format!("ran on the other threads of its cores {percent:.0}% of the time")
            }
            Self::Bandwidth => {
                let bytes = with_unit("bytes", amount);
                format!("moved {bytes}/s between its L3 cache and memory")
            }
            Self::Cache => format!("filled {percent:.0}% of its L3 cache"),
        }
    }
}

pub fn causes(window: &Window, vm: &Vm) -> Vec<Cause> {
    if !is_running(&window.growth, vm) {
        return Vec::new();
    }
    let ipc = IpcChange::of(window, vm);
    let mut unexplained_fall = ipc
        .as_ref()
        .filter(|ipc| ipc.is_a_fall())
        .map(IpcChange::fall);
    let mut causes = Vec::new();
    for resource in [Resource::Core, Resource::Bandwidth, Resource::Cache] {
        let Some((amount, other)) = resource.measure(&window.growth, vm) else {
            continue;
        };
        if amount.is_nan() || amount < resource.least() {
            continue;
        }
        let before = ipc
            .as_ref()
            .and_then(|ipc| resource.measure(ipc.best_stretch, same(ipc.best_stretch, vm)?));
        let is_new = before.is_some_and(|(before, _)| amount >= GROWN * before);
        let share = if is_new {
            unexplained_fall.take()
        } else {
            None
        };
        let name = other.map(|other| other.identity.name.as_str());
        let is_said = name.is_some()
            && causes
                .iter()
                .any(|said: &Cause| said.culprit.as_deref() == name);
        // A new neighbour that brought no fall does no harm, and every host has some work of its own.
        if share.is_none() && (is_new || is_said || name.is_none()) {
            continue;
        }
        let who = name.map_or(
            "the host's processes, or VMs that are not pinned or monitored,".into(),
            |name| format!("the VM {name}"),
        );
        let text = format!("{who} {}", resource.taken(amount));
        let remedy = separate(window, vm, other, resource == Resource::Core);
        let cause = Cause::new(resource.id(), Some(vm), share, text, remedy);
        causes.push(match name {
            Some(name) => cause.by(name),
            None => cause,
        });
    }
    causes.extend(remote_memory(vm));
    causes
}

/// The CPUs on which a VM's vCPUs last ran.
fn places<'a>(stretch: &'a Snapshot, vm: &Vm) -> impl Iterator<Item = &'a HostCpu> {
    let used: BTreeSet<_> = vm
        .vcpus
        .iter()
        .filter_map(|vcpu| Some(vcpu.place?.cpu))
        .collect();
    stretch
        .hardware
        .cpus
        .iter()
        .filter(move |cpu| used.contains(&cpu.number))
}

fn others<'a>(stretch: &'a Snapshot, vm: &Vm) -> impl Iterator<Item = &'a Vm> {
    let id = vm.id;
    stretch.vms.iter().filter(move |other| other.id != id)
}

/// The share of the time in which the other threads of a VM's cores ran something else.
fn siblings<'a>(stretch: &'a Snapshot, vm: &Vm) -> Option<(f64, Option<&'a Vm>)> {
    // Where a vCPU last ran says little of a VM that may run anywhere.
    let allowed = &settings(vm).cpus;
    if allowed.len() > 2 * vm.vcpu_count || allowed.len() >= stretch.hardware.cpus.len() {
        return None;
    }
    let own: BTreeMap<_, _> = places(stretch, vm)
        .map(|cpu| (cpu.number, cpu.core))
        .collect();
    let is_sibling = |cpu: &&HostCpu| {
        !own.contains_key(&cpu.number) && own.values().any(|&core| core == cpu.core)
    };
    let busy_ns_of = |cpu: &HostCpu| stretch.monotonic_ns.saturating_sub(cpu.idle_ns);
    let busy: BTreeMap<_, _> = stretch
        .hardware
        .cpus
        .iter()
        .filter(is_sibling)
        .map(|cpu| (cpu.number, busy_ns_of(cpu)))
        .collect();
    let mut busy_ns: u64 = busy.values().sum();
    if allowed.iter().any(|cpu| busy.contains_key(cpu)) {
        // Its own vCPUs may have run on those threads before they moved.
        let vcpu_times = vm.vcpus.iter().filter_map(|vcpu| vcpu.time.value());
        let run_ns: u64 = vcpu_times.map(|time| time.run_ns).sum();
        let elsewhere_ns = run_ns.saturating_sub(places(stretch, vm).map(busy_ns_of).sum());
        busy_ns = busy_ns.saturating_sub(elsewhere_ns);
    }
    let there_ns = |other: &Vm| -> u64 {
        let there = other.vcpus.iter().filter(|vcpu| {
            vcpu.place
                .is_some_and(|place| busy.contains_key(&place.cpu))
        });
        there
            .filter_map(|vcpu| Some(vcpu.time.value()?.run_ns))
            .sum()
    };
    let worst = others(stretch, vm).max_by_key(|other| there_ns(other));
    let share = busy_ns as f64 / stretch.monotonic_ns as f64 / own.len().max(1) as f64;
    Some((
        share.min(1.0),
        worst.filter(|other| 2 * there_ns(other) > busy_ns),
    ))
}

fn caches(stretch: &Snapshot, vm: &Vm) -> BTreeSet<u32> {
    places(stretch, vm).filter_map(|cpu| cpu.cache).collect()
}

/// What the worst VM has of `all`, or what all others have if no VM has much of it.
fn worst<'a>(
    stretch: &'a Snapshot,
    vm: &Vm,
    all: u64,
    of: impl Fn(&Vm) -> Option<u64>,
) -> Option<(f64, Option<&'a Vm>)> {
    let of_others = all.saturating_sub(of(vm)?) as f64;
    let parts = others(stretch, vm).filter_map(|other| Some((of(other)?, other)));
    Some(match parts.max_by_key(|(part, _)| *part) {
        Some((part, other)) if part as f64 > of_others / 4.0 => (part as f64, Some(other)),
        _ => (of_others, None),
    })
}

/// Others' bytes in a second between a VM's caches and memory.
fn traffic<'a>(stretch: &'a Snapshot, vm: &Vm) -> Option<(f64, Option<&'a Vm>)> {
    let caches = caches(stretch, vm);
    let shared = stretch
        .hardware
        .caches
        .iter()
        .filter(|used| caches.contains(&used.cache));
    let all = shared.filter_map(|used| used.traffic_bytes).sum();
    let (bytes, other) = worst(stretch, vm, all, |vm| {
        vm.traffic_bytes(|cache| caches.contains(&cache))
    })?;
    Some((bytes * 1e9 / stretch.monotonic_ns as f64, other))
}

/// Others' share of what is in a VM's caches.
fn occupancy<'a>(stretch: &'a Snapshot, vm: &Vm) -> Option<(f64, Option<&'a Vm>)> {
    let caches = caches(stretch, vm);
    let sum = |all: &[vpapi_snapshot::CacheUse]| -> u64 {
        all.iter()
            .filter(|used| caches.contains(&used.cache))
            .filter_map(|used| used.occupancy_bytes)
            .sum()
    };
    let all = sum(&stretch.hardware.caches);
    let (bytes, other) = worst(stretch, vm, all, |vm| {
        Some(sum(vm.caches.as_ref()?.value()?))
    })?;
    // Lines stay in a cache that nobody else needs, so only a VM that runs there can be in the way.
    let is_there = |other: &Vm| {
        places(stretch, other).any(|cpu| cpu.cache.is_some_and(|cache| caches.contains(&cache)))
    };
    let other = other.filter(|other| is_running(stretch, other) && is_there(other));
    Some((
        if other.is_some() {
            bytes / all as f64
        } else {
            0.0
        },
        other,
    ))
}

/// How to get `other` away from the cores of `vm`, or else from its caches.
fn separate(window: &Window, vm: &Vm, other: Option<&Vm>, is_core: bool) -> Remedy {
    let own: Vec<_> = places(&window.growth, vm).collect();
    let is_apart = |cpu: &HostCpu| {
        own.iter().all(|place| {
            if is_core {
                place.core != cpu.core
            } else {
                place.cache != cpu.cache
            }
        })
    };
    let what = if is_core { "core" } else { "L3 cache" };
    let moved = other.unwrap_or(vm);
    let name = &moved.identity.name;
    match window.free_cpus(moved.vcpu_count, node(moved), is_apart) {
        Some(cpus) => (
            format!("Pin {name} to free CPUs on another {what}"),
            Some(commands::pin(moved, &cpus)),
        ),
        None => (
            format!("No other {what} has enough free CPUs. Move {name} to another host"),
            commands::migrate(moved),
        ),
    }
}

fn remote_memory(vm: &Vm) -> Option<Cause> {
    let nodes: BTreeSet<_> = vm
        .vcpus
        .iter()
        .filter_map(|vcpu| vcpu.place?.node)
        .collect();
    let memory = &settings(vm).memory_by_node;
    let all: u64 = memory.iter().map(|(_, bytes)| bytes).sum();
    let remote: u64 = memory
        .iter()
        .filter(|(node, _)| !nodes.contains(node))
        .map(|(_, bytes)| bytes)
        .sum();
    if nodes.is_empty() || remote as f64 <= MUCH * all as f64 {
        return None;
    }
    let text = format!(
        "{:.0}% of its memory is on NUMA nodes where none of its vCPUs runs",
        100.0 * remote as f64 / all as f64
    );
    let remedy = (
        "Move its memory to its vCPUs".into(),
        commands::move_memory(vm, &Vec::from_iter(nodes)),
    );
    Some(Cause::new("remote_memory", Some(vm), None, text, remedy))
}
