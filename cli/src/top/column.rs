//! The columns of `top`.

use vpapi_snapshot::{Snapshot, printable};

use crate::human::si;

pub const IPC_EVENTS: [&str; 2] = ["PAPI_TOT_INS", "PAPI_TOT_CYC"];

/// Percentages are of one CPU. Counts and bytes are per second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Name,
    Vcpus,
    Run,
    Steal,
    /// The share of each vCPU's time that others took.
    Victim,
    /// The sum of those shares that it took from other VMs.
    Culprit,
    Overhead,
    Throttled,
    /// A metered event, in the guest.
    Event(String),
    Ipc,
    Memory,
    Exits,
    Read,
    Written,
    Received,
    Sent,
    Watts,
}

impl Column {
    pub fn heading(&self) -> String {
        let heading = match self {
            Self::Name => "VM",
            Self::Vcpus => "VCPUS",
            Self::Run => "RUN%",
            Self::Steal => "STEAL%",
            Self::Victim => "VICTIM%",
            Self::Culprit => "CULPRIT%",
            Self::Ipc => "IPC",
            Self::Memory => "MEM",
            Self::Overhead => "HOST%",
            Self::Throttled => "QUOTA%",
            Self::Event(name) => {
                let short = name
                    .trim_start_matches("perf::")
                    .trim_start_matches("PAPI_");
                return format!(
                    "{}/s",
                    printable(short).chars().take(10).collect::<String>()
                );
            }
            Self::Exits => "EXITS/s",
            Self::Read => "READ/s",
            Self::Written => "WRITE/s",
            Self::Received => "RX/s",
            Self::Sent => "TX/s",
            Self::Watts => "WATTS",
        };
        heading.to_owned()
    }

    pub fn show(&self, value: f64) -> String {
        match self {
            Self::Run
            | Self::Steal
            | Self::Victim
            | Self::Culprit
            | Self::Overhead
            | Self::Throttled
            | Self::Watts => {
                format!("{value:.1}")
            }
            Self::Ipc => format!("{value:.2}"),
            _ => si(value),
        }
    }
}

/// The columns for this host, the most telling first.
pub fn columns(snapshot: &Snapshot) -> Vec<Column> {
    use Column::*;
    let mut columns = vec![Name, Vcpus, Run, Steal];
    columns.extend(
        snapshot
            .agent
            .tracing
            .iter()
            .flat_map(|_| [Victim, Culprit]),
    );
    columns.extend([Overhead, Throttled]);
    for event in snapshot.vms.iter().flat_map(|vm| &vm.events) {
        let column = Event(event.event.clone());
        if !columns.contains(&column) {
            columns.push(column);
        }
    }
    let is_metered = |name: &&str| columns.contains(&Event((*name).to_owned()));
    columns.extend(IPC_EVENTS.iter().all(is_metered).then_some(Ipc));
    columns.extend([Memory, Exits, Read, Written, Received, Sent]);
    columns.extend(snapshot.energy.value().map(|_| Watts));
    columns
}
