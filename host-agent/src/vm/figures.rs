//! The figures that a guest reads about itself, as `vm:::NAME`.

use vpapi_counters::host::{Resctrl, TaskStat};
use vpapi_protocol::{Figure, FigureInfo, Refusal, RefusalKind};
use vpapi_snapshot::{Device, DiskIo, NetIo, StealCause, Time};

use super::{Namespaces, Vm, accounts::Traffic};
use crate::{config::Permissions, energy::EnergyTotals};

#[derive(Clone, Copy)]
enum Source {
    Time(fn(Time) -> u64),
    Steal(StealCause),
    Exits,
    Overhead,
    Agent,
    Disk(fn(&DiskIo) -> Option<u64>),
    Net(fn(&NetIo) -> Option<u64>),
    Energy,
    Traffic(fn(Traffic) -> u64),
}

/// Name, unit, description and source.
#[rustfmt::skip]
const FIGURES: &[(&str, &str, &str, Source)] = &[
    ("run_ns", "ns", "Time for which the VM's vCPUs had a host CPU", Source::Time(|time| time.run_ns)),
    ("steal_ns", "ns", "Time for which the VM's vCPUs waited for a host CPU", Source::Time(|time| time.steal_ns)),
    ("steal_quota_ns", "ns", "Steal while the VM had used up its CPU quota on the host", Source::Steal(StealCause::Quota)),
    ("steal_own_threads_ns", "ns", "Steal while another of the VM's threads had the host's CPU", Source::Steal(StealCause::OwnThreads)),
    ("steal_other_vms_ns", "ns", "Steal while other VMs had the host's CPU", Source::Steal(StealCause::OtherVms)),
    ("steal_host_ns", "ns", "Steal while the host's own processes had its CPU", Source::Steal(StealCause::Host)),
    ("steal_agent_ns", "ns", "Steal while vpapi's agent had the host's CPU", Source::Steal(StealCause::Agent)),
    ("exits", "", "Exits from guest mode, by KVM's statistics", Source::Exits),
    ("host_overhead_ns", "ns", "CPU time of KVM and the VMM outside guest mode, by clock ticks", Source::Overhead),
    ("agent_ns", "ns", "Time that the agent has spent on this VM's counts and requests", Source::Agent),
    ("disk_read_bytes", "bytes", "Bytes read from the VM's disks", Source::Disk(|io| Some(io.read_bytes))),
    ("disk_write_bytes", "bytes", "Bytes written to the VM's disks", Source::Disk(|io| Some(io.write_bytes))),
    ("disk_read_ops", "", "Reads from the VM's disks", Source::Disk(|io| io.read_ops)),
    ("disk_write_ops", "", "Writes to the VM's disks", Source::Disk(|io| io.write_ops)),
    ("net_rx_bytes", "bytes", "Bytes that the VM received through its taps", Source::Net(|io| Some(io.rx_bytes))),
    ("net_tx_bytes", "bytes", "Bytes that the VM sent through its taps", Source::Net(|io| Some(io.tx_bytes))),
    ("net_rx_packets", "", "Packets that the VM received through its taps", Source::Net(|io| Some(io.rx_packets))),
    ("net_tx_packets", "", "Packets that the VM sent through its taps", Source::Net(|io| Some(io.tx_packets))),
    ("energy_uj", "uJ", "The VM's share of the CPU packages' energy, by a model, in coarse steps", Source::Energy),
    ("memory_traffic_bytes", "bytes", "The VM's traffic between L3 cache and memory, in steps of a second", Source::Traffic(|traffic| traffic.own_bytes)),
    ("others_memory_traffic_bytes", "bytes", "That of all others who use the same caches, in steps of a second", Source::Traffic(|traffic| traffic.others_bytes)),
];

/// Each figure's name, unit and description.
pub fn figure_catalogue() -> impl Iterator<Item = [&'static str; 3]> {
    FIGURES
        .iter()
        .map(|&(name, unit, description, _)| [name, unit, description])
}

/// The numbers of the figures that policy allows.
pub(crate) fn allowed(permissions: &Permissions, has_blame: bool) -> Vec<usize> {
    let is_allowed = |&number: &usize| match FIGURES[number].3 {
        Source::Energy => permissions.energy,
        Source::Steal(_) => permissions.blame && has_blame,
        Source::Traffic(_) => permissions.blame && Resctrl::is_mounted("/".as_ref()),
        _ => true,
    };
    (0..FIGURES.len()).filter(is_allowed).collect()
}

/// Describes the figure with this `number`.
pub(crate) fn info(number: usize) -> Option<FigureInfo> {
    let &(name, unit, description, _) = FIGURES.get(number)?;
    Some(FigureInfo {
        name: name.to_owned(),
        description: description.to_owned(),
        unit: unit.to_owned(),
    })
}

/// The number of the figure that a guest calls `name`.
pub(crate) fn number(name: &str) -> Result<usize, Refusal> {
    let found = FIGURES
        .iter()
        .position(|figure| figure.0.eq_ignore_ascii_case(name));
    found.ok_or_else(|| {
        Refusal::new(
            RefusalKind::UnknownEvent,
            format!("the host has no figure called {name:?}"),
        )
    })
}

/// Reads one figure of `vm`, whose disks and causes of steal are as `disks` and `steal` say.
pub(crate) fn read(
    vm: &Vm,
    permissions: &Permissions,
    energy: &EnergyTotals,
    number: usize,
    disks: impl FnOnce() -> Result<Vec<Device<DiskIo>>, String>,
    steal: impl FnOnce(StealCause) -> Option<u64>,
) -> Result<Figure, Refusal> {
    let Some(&(name, _, _, source)) = FIGURES.get(number) else {
        return Err(Refusal::new(
            RefusalKind::BadRequest,
            "there is no such figure",
        ));
    };
    let figure = |estimate| move |value| Figure { value, estimate };
    let found = match source {
        Source::Time(part) => {
            let layout = vm.layout();
            let read = layout.vcpus.iter().filter(|vcpu| vcpu.time().is_ok());
            let is_partial = read.count() < layout.vcpu_count();
            let time = layout.total_time().map_err(str::to_owned);
            time.map(part).map(figure(is_partial))
        }
        Source::Steal(_) | Source::Traffic(_) if !permissions.blame => {
            return Err(Refusal::new(
                RefusalKind::Forbidden,
                "the host's policy does not let this VM read what others take from it",
            ));
        }
        Source::Steal(cause) => (steal(cause).map(figure(true)))
            .ok_or_else(|| "its agent does not trace the scheduler ([blame])".to_owned()),
        Source::Traffic(part) => vm.coarse_traffic().map(part).map(figure(true)),
        Source::Exits => vm.exit_total().map(figure(false)),
        Source::Overhead => TaskStat::read(vm.process.folder())
            .and_then(|stat| vm.host_overhead_ns(&stat))
            .map(figure(true))
            .map_err(|error| error.kind().to_string()),
        Source::Agent => Ok(figure(true)(vm.agent_ns())),
        Source::Disk(part) => disks().and_then(|disks| sum(vm, name, "disk", &disks, part)),
        Source::Net(part) => sum(
            vm,
            name,
            "tap",
            &vm.nics(&vm.layout(), &mut Namespaces::default()),
            part,
        ),
        Source::Energy if !permissions.energy => {
            return Err(Refusal::new(
                RefusalKind::Forbidden,
                "the host's policy does not let this VM read its energy",
            ));
        }
        Source::Energy => energy.of_vm(vm.id).map(figure(true)).map_err(str::to_owned),
    };
    // A VM that has ended may have left its process id to another, whose figures were read.
    let found = if vm.is_open() {
        found
    } else {
        Err("the VM has ended".to_owned())
    };
    found.map_err(|cause| {
        Refusal::new(
            RefusalKind::Unavailable,
            format!("the host cannot see {name}: {cause}"),
        )
    })
}

/// A sum is refused unless every device is visible.
fn sum<T>(
    vm: &Vm,
    figure: &str,
    kind: &str,
    devices: &[Device<T>],
    part: fn(&T) -> Option<u64>,
) -> Result<Figure, String> {
    if devices.is_empty() {
        return Err(format!("the VM has no {kind} that the host knows of"));
    }
    let value = |device: &Device<T>| {
        let cause =
            "only the VMM counts these, and it is not asked (policy.exact_disks) or has no monitor";
        Ok((device.name.clone(), part(device.io.get()?).ok_or(cause)?))
    };
    let parts = devices
        .iter()
        .map(value)
        .collect::<Result<Vec<_>, String>>()?;
    Ok(Figure {
        value: vm
            .lifetime
            .lock()
            .sum_of_parts(&format!("{figure} {}", devices[0].source), parts),
        estimate: devices.iter().any(|device| device.estimate || device.stale),
    })
}
