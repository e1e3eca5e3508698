//! The causes for which a VM's threads were stalled: memory and IO.

use vpapi_snapshot::Vm;

use super::cause::{Cause, Remedy};
use super::commands;
use super::window::{Window, settings};
use crate::human::with_unit;

fn bytes(bytes: f64) -> String {
    with_unit("bytes", bytes)
}

pub fn causes(window: &Window, vm: &Vm) -> Vec<Cause> {
    let Some(pressure) = vm.pressure.value() else {
        return Vec::new();
    };
    let share = |ns: u64| Some(ns as f64 / window.length_ns());
    let limits = settings(vm);
    let (text, remedy) = match &limits.memory_limit {
        Some(limit) => {
            let size = bytes(limit.value.parse().unwrap_or(0.0));
            let text = format!(
                "it was stalled for memory, under a limit of {size} in {}",
                limit.file
            );
            (
                text,
                (
                    "Raise the limit, or lift it".into(),
                    Some(commands::lift(vm, limit)),
                ),
            )
        }
        None => (
            "it was stalled for memory, of which the host is short".into(),
            free_memory(window),
        ),
    };
    let memory = Cause::new("memory", Some(vm), share(pressure.memory_ns), text, remedy);
    let (text, remedy) = match &limits.io_limit {
        Some(limit) => {
            let text = format!(
                "it waited for disks, under the limit \"{}\" in {}",
                limit.value, limit.file
            );
            (
                text,
                (
                    "Raise the limit, or lift it".into(),
                    Some(commands::lift(vm, limit)),
                ),
            )
        }
        None => (
            "it waited for the host's disks".into(),
            relieve_disks(window, Some(vm)),
        ),
    };
    // A wait for swap is in both accounts.
    let io_ns = pressure.io_ns.saturating_sub(pressure.memory_ns);
    vec![
        memory,
        Cause::new("io", Some(vm), share(io_ns), text, remedy),
    ]
}

/// A stall of one VM under its own limit is in the host's account too, and is not the host's trouble.
pub fn of_host(window: &Window) -> Vec<Cause> {
    let Some(pressure) = window.growth.hardware.pressure else {
        return Vec::new();
    };
    let share = |ns: u64| Some(ns as f64 / window.length_ns());
    let mut memory_ns = pressure.memory_ns;
    let mut io_ns = pressure.io_ns;
    for vm in window.vms() {
        let own = vm.pressure.value().copied().unwrap_or_default();
        if settings(vm).memory_limit.is_some() {
            memory_ns = memory_ns.saturating_sub(own.memory_ns);
        }
        if settings(vm).io_limit.is_some() {
            io_ns = io_ns.saturating_sub(own.io_ns);
        }
    }
    vec![
        Cause::new(
            "memory",
            None,
            share(memory_ns),
            "tasks were stalled for memory".into(),
            free_memory(window),
        ),
        Cause::new(
            "io",
            None,
            share(io_ns),
            "tasks waited for disks".into(),
            relieve_disks(window, None),
        ),
    ]
}

fn free_memory(window: &Window) -> Remedy {
    let sizes = window
        .vms()
        .iter()
        .filter_map(|vm| Some((vm.memory.value()?.resident_bytes, vm)));
    match sizes.max_by_key(|(size, _)| *size) {
        Some((size, largest)) => (
            format!(
                "Move a VM to another host. {} has most memory, {}",
                largest.identity.name,
                bytes(size as f64)
            ),
            commands::migrate(largest),
        ),
        None => ("Free some of the host's memory".into(), None),
    }
}

fn relieve_disks(window: &Window, victim: Option<&Vm>) -> Remedy {
    let traffic = window
        .vms()
        .iter()
        .filter_map(|vm| Some((vm.disk_bytes().map(|(read, written)| read + written)?, vm)));
    let Some((moved @ 1.., heaviest)) = traffic.max_by_key(|(moved, _)| *moved) else {
        return (
            "No VM's disks were seen to be busy. Look at the host's own IO, with iotop".into(),
            None,
        );
    };
    let rate = bytes(moved as f64 * 1e9 / window.length_ns());
    if victim.is_some_and(|victim| victim.id == heaviest.id) {
        return (
            format!("Its own {rate}/s were the most of any VM. Give it faster storage"),
            None,
        );
    }
    let advice = format!(
        "{} moved most, {rate}/s. If they share a disk, limit it with `virsh blkdeviotune`, or move it",
        heaviest.identity.name
    );
    (advice, commands::migrate(heaviest))
}
