//! The causes for which a VM's threads were stalled: memory and IO.

use vpapi_snapshot::{DiskIo, Limit, Pressure, Vm};

use super::cause::{Cause, Remedy};
use super::commands;
use super::window::{Window, settings};
use crate::human::with_unit;

/// A control group with this share of its limit on memory has reached it.
const FULL: f64 = 0.9;

fn bytes(bytes: f64) -> String {
    with_unit("bytes", bytes)
}

/// A wait for swap is in the accounts of both memory and IO.
fn io_without_swap_ns(pressure: &Pressure) -> u64 {
    pressure.io_ns.saturating_sub(pressure.memory_ns)
}

/// Its limit on memory, unless that has room to spare.
fn memory_limit(vm: &Vm) -> Option<&Limit> {
    let limits = settings(vm);
    let limit = limits.memory_limit.as_ref()?;
    let used = limits.memory_under_limit_bytes? as f64;
    (used >= FULL * limit.value.parse::<f64>().ok()?).then_some(limit)
}

/// Its limit on IO, unless the VMs under that limit moved too little to be held up for so long.
fn io_limit<'a>(all: &[Vm], vm: &'a Vm) -> Option<&'a Limit> {
    let limit = settings(vm).io_limit.as_ref()?;
    let stalled_seconds = io_without_swap_ns(vm.pressure.value()?) as f64 / 1e9;
    let mut disks = Vec::new();
    for other in all {
        if settings(other).io_limit.as_ref() == Some(limit) {
            disks.extend(other.disks.iter().map(|disk| disk.io.value()));
        }
    }
    // A stall with no bytes to show for it means IO that the agent does not see.
    let has_moved = |io: &&DiskIo| io.read_bytes > 0 || io.write_bytes > 0;
    if !disks.iter().flatten().any(has_moved) {
        return Some(limit);
    }
    let may_be_reached = |(key, rate): (&str, &str)| {
        let Ok(rate) = rate.parse::<f64>() else {
            return false;
        };
        let of_disk = |io: &DiskIo| match key {
            "rbps" => Some(io.read_bytes),
            "wbps" => Some(io.write_bytes),
            "riops" => io.read_ops,
            _ => io.write_ops,
        };
        let moved: Option<u64> = disks.iter().map(|io| of_disk((*io)?)).sum();
        moved.is_none_or(|moved| moved as f64 >= rate * stalled_seconds / 2.0)
    };
    let mut rates = limit
        .value
        .split(' ')
        .filter_map(|word| word.split_once('='));
    rates.any(may_be_reached).then_some(limit)
}

pub fn causes(window: &Window, vm: &Vm) -> Vec<Cause> {
    let Some(pressure) = vm.pressure.value() else {
        return Vec::new();
    };
    let share = |ns: u64| Some(ns as f64 / window.length_ns());
    let lift = |limit| {
        let advice = "Raise the limit, or lift it".into();
        (advice, Some(commands::lift(vm, limit)))
    };
    let (text, remedy) = match memory_limit(vm) {
        Some(limit) => {
            let size = bytes(limit.value.parse().unwrap_or(0.0));
            let file = &limit.file;
            let text = format!("it was stalled for memory, under a limit of {size} in {file}");
            (text, lift(limit))
        }
        None => (
            "it was stalled for memory, of which the host is short".into(),
            free_memory(window),
        ),
    };
    let memory = Cause::new("memory", Some(vm), share(pressure.memory_ns), text, remedy);
    let (text, remedy) = match io_limit(window.vms(), vm) {
        Some(limit) => {
            let Limit { file, value } = limit;
            let text = format!("it waited for disks, under the limit \"{value}\" in {file}");
            (text, lift(limit))
        }
        None => (
            "it waited for the host's disks".into(),
            relieve_disks(window, Some(vm)),
        ),
    };
    let io_ns = io_without_swap_ns(pressure);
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
    let mut io_ns = io_without_swap_ns(&pressure);
    for vm in window.vms() {
        let own = vm.pressure.value().copied().unwrap_or_default();
        if memory_limit(vm).is_some() {
            memory_ns = memory_ns.saturating_sub(own.memory_ns);
        }
        if io_limit(window.vms(), vm).is_some() {
            io_ns = io_ns.saturating_sub(io_without_swap_ns(&own));
        }
    }
    let memory = "tasks were stalled for memory".into();
    let io = "tasks waited for disks".into();
    vec![
        Cause::new(
            "memory",
            None,
            share(memory_ns),
            memory,
            free_memory(window),
        ),
        Cause::new("io", None, share(io_ns), io, relieve_disks(window, None)),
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

#[cfg(test)]
mod tests {
    use vpapi_snapshot::{Device, Seen, Settings};

    use super::*;

    /// A VM that was stalled for a second on memory, and for another on disks.
    fn stalled(used_bytes: u64, read_bytes: u64) -> Vm {
        let limit = |value: &str| {
            Some(Limit {
                file: String::new(),
                value: value.into(),
            })
        };
        let disk = Device {
            name: "vda".into(),
            source: "vmm".into(),
            estimate: false,
            stale: false,
            io: Seen::Value(DiskIo {
                read_bytes,
                ..DiskIo::default()
            }),
        };
        Vm {
            pressure: Seen::Value(Pressure {
                cpu_ns: 0,
                memory_ns: 1_000_000_000,
                io_ns: 2_000_000_000,
            }),
            disks: vec![disk],
            settings: Some(Settings {
                memory_limit: limit("1000"),
                memory_under_limit_bytes: Some(used_bytes),
                io_limit: limit("8:0 rbps=1000 wbps=max riops=max wiops=max"),
                ..Settings::default()
            }),
            ..Vm::default()
        }
    }

    #[test]
    fn only_a_limit_that_is_reached_is_blamed() {
        for (amount, is_blamed) in [(990, true), (100, false)] {
            let all = [stalled(amount, amount)];
            assert_eq!(memory_limit(&all[0]).is_some(), is_blamed);
            assert_eq!(io_limit(&all, &all[0]).is_some(), is_blamed);
        }
        let unseen = [stalled(0, 0)];
        assert!(io_limit(&unseen, &unseen[0]).is_some());
    }
}
