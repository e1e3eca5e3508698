//! The rows of `top`, as numbers.

use vpapi_snapshot::{Vcpu, Vm, in_guest, printable};

use super::column::{Column, IPC_EVENTS, columns};
use super::state::State;
use crate::blame;

/// A VM, or one of its vCPUs.
pub struct Row {
    pub vm: u64,
    pub vcpu: Option<u32>,
    pub name: String,
    /// One for each column.
    pub values: Vec<Option<f64>>,
}

/// The rows, in the order that the user chose.
pub fn rows(state: &State) -> Vec<Row> {
    let columns = columns(&state.latest.now);
    let by = columns
        .iter()
        .position(|column| *column == state.sort)
        .unwrap_or(0);
    let order = |a: &Row, b: &Row| {
        let largest_first = b.values[by]
            .partial_cmp(&a.values[by])
            .unwrap_or(std::cmp::Ordering::Equal);
        let order = largest_first.then_with(|| (a.vcpu, &a.name).cmp(&(b.vcpu, &b.name)));
        if state.reversed {
            order.reverse()
        } else {
            order
        }
    };
    let vm_row = |vm: &Vm| Row {
        vm: vm.id,
        vcpu: None,
        name: match (printable(&vm.identity.name), vm.state) {
            (name, _) if vm.frozen => format!("{name} (frozen)"),
            (name, vpapi_snapshot::State::Paused) => format!("{name} (paused)"),
            (name, _) => name.into(),
        },
        values: columns
            .iter()
            .map(|column| of_vm(state, vm, column))
            .collect(),
    };
    let mut vms: Vec<_> = state
        .latest
        .now
        .vms
        .iter()
        .map(|vm| (vm_row(vm), vm))
        .collect();
    vms.sort_by(|(a, _), (b, _)| order(a, b));

    let mut rows = Vec::new();
    for (row, vm) in vms {
        rows.push(row);
        let first = rows.len();
        let vcpus = if state.expanded.contains(&vm.id) {
            &vm.vcpus[..]
        } else {
            &[]
        };
        rows.extend(vcpus.iter().map(|vcpu| {
            Row {
                vm: vm.id,
                vcpu: Some(vcpu.index),
                name: vcpu_name(vcpu),
                values: columns
                    .iter()
                    .map(|column| of_vcpu(state, vm, vcpu, column))
                    .collect(),
            }
        }));
        rows[first..].sort_by(order);
    }
    rows
}

fn vcpu_name(vcpu: &Vcpu) -> String {
    let place = vcpu.place.map(|place| {
        let node = place
            .node
            .map(|node| format!(" node {node}"))
            .unwrap_or_default();
        format!(
            " on {}{node}{}",
            place.cpu,
            if place.shares_core { " SMT" } else { "" }
        )
    });
    format!("  vCPU {}{}", vcpu.index, place.unwrap_or_default())
}

fn percent(ns_per_second: Option<f64>) -> Option<f64> {
    Some(ns_per_second? / 1e7)
}

fn ipc(rate: impl Fn(&str) -> Option<f64>) -> Option<f64> {
    let [instructions, cycles] = IPC_EVENTS.map(rate);
    Some(instructions? / cycles.filter(|&cycles| cycles > 0.0)?)
}

fn of_vm(state: &State, vm: &Vm, column: &Column) -> Option<f64> {
    let ends = state.latest.vm(vm.id);
    let rate = |total: &dyn Fn(&Vm) -> Option<u64>| state.latest.rate(ends, total);
    match column {
        Column::Name => None,
        Column::Vcpus => Some(vm.vcpu_count as f64),
        Column::Run => percent(rate(&|vm| Some(vm.time.value()?.run_ns))),
        Column::Steal => percent(rate(&|vm| Some(vm.time.value()?.steal_ns))),
        Column::Victim => percent(rate(&|vm| Some(blame::by_others(&blame::of(vm)?.steal_ns))))
            .map(|sum| sum / vm.vcpu_count.max(1) as f64),
        Column::Culprit => percent(rate(&|vm| Some(blame::of(vm)?.caused_ns))),
        Column::Ipc => ipc(|name| rate(&|vm| in_guest(&vm.events, name))),
        Column::Memory => Some(vm.memory.value()?.resident_bytes as f64),
        Column::Overhead => percent(rate(&|vm| vm.host_overhead_ns.value().copied())),
        Column::Throttled => percent(rate(&|vm| vm.throttled_ns.value().copied())),
        Column::Event(name) => rate(&|vm| in_guest(&vm.events, name)),
        Column::Exits => rate(&|vm| Some(vm.exits.value()?.total)),
        Column::Read | Column::Written
            if ends.is_some_and(|(before, now)| !same_disks(before, now)) =>
        {
            None
        }
        Column::Read => rate(&|vm| Some(vm.disk_bytes()?.0)),
        Column::Written => rate(&|vm| Some(vm.disk_bytes()?.1)),
        Column::Received => rate(&|vm| Some(vm.net_bytes()?.0)),
        Column::Sent => rate(&|vm| Some(vm.net_bytes()?.1)),
        Column::Watts => state
            .energy
            .watts(state.energy.vm(vm.id), |vm| vm.energy_uj.value().copied()),
    }
}

/// Totals from two sources, or old ones, give no rate.
fn same_disks(before: &Vm, now: &Vm) -> bool {
    let mut pairs = before.disks.iter().zip(&now.disks);
    before.disks.len() == now.disks.len()
        && pairs.all(|(a, b)| a.source == b.source && !a.stale && !b.stale)
}

fn of_vcpu(state: &State, vm: &Vm, vcpu: &Vcpu, column: &Column) -> Option<f64> {
    let before = state
        .latest
        .vm(vm.id)?
        .0
        .vcpus
        .iter()
        .find(|before| before.thread == vcpu.thread)?;
    let rate =
        |total: &dyn Fn(&Vcpu) -> Option<u64>| state.latest.rate(Some((before, vcpu)), total);
    match column {
        Column::Run => percent(rate(&|vcpu| Some(vcpu.time.value()?.run_ns))),
        Column::Steal => percent(rate(&|vcpu| Some(vcpu.time.value()?.steal_ns))),
        Column::Victim => percent(rate(&|vcpu| vcpu.steal_ns.as_ref().map(blame::by_others))),
        Column::Ipc => ipc(|name| rate(&|vcpu| in_guest(&vcpu.events, name))),
        Column::Event(name) => rate(&|vcpu| in_guest(&vcpu.events, name)),
        Column::Exits => rate(&|vcpu| Some(vcpu.exits.as_ref()?.total)),
        _ => None,
    }
}
