//! `vpapi vms`.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use vpapi_snapshot::{Answer, Snapshot, State, StealCause, Tracing, Vm, printable, printable_json};

use crate::{
    agent::{self, Agent},
    blame,
    human::{self, si},
    table::Table,
};

/// The options.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    agent: Agent,
    /// Count only the last TIME, such as 10m [default: each VM's whole life]
    #[arg(long, value_name = "TIME", value_parser = agent::window, conflicts_with = "json")]
    since: Option<Duration>,
    /// Print all that the agent sees, as JSON
    #[arg(long)]
    json: bool,
}

/// Prints one snapshot.
pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Answer { earlier, now } = arguments.agent.ask(arguments.since, false)?;
    let text = if arguments.json {
        printable_json(&now)?
    } else if let Some(start) = earlier.last() {
        let growth = now.since(start);
        format!(
            "In the last {}:\n{}",
            human::window(growth.monotonic_ns),
            table(&growth)
        )
    } else {
        table(&now)
    };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

fn table(snapshot: &Snapshot) -> String {
    if snapshot.vms.is_empty() {
        return Vec::from_iter(
            ["No VM is running.".into()]
                .into_iter()
                .chain(ignored(snapshot)),
        )
        .join("\n");
    }
    let heading = [
        "VM", "KIND", "STATE", "PID", "CID", "VCPUS", "MEM B", "RUN s", "STEAL s", "EXITS",
        "READ B", "WRITE B", "RX B", "TX B", "ENERGY J",
    ];
    let mut table = Table::new("<<<>>>>>>>>>>>>");
    table.row(&heading);
    for vm in &snapshot.vms {
        table.row(&row(vm));
    }
    let mut lines = vec![format!(
        "{table}\n- not visible, or no such device   ~ estimate"
    )];
    lines.extend(causes(snapshot));
    lines.extend(ignored(snapshot));
    lines.push(blame_table(snapshot));
    lines.join("\n")
}

fn ignored(snapshot: &Snapshot) -> Vec<String> {
    let ignored = snapshot.ignored.iter();
    let ignored = ignored.map(|vm| {
        format!(
            "Process {} is ignored: {}",
            vm.pid,
            printable(&vm.explanation)
        )
    });
    let hidden = Some(snapshot.agent.hidden_processes).filter(|&count| count > 0);
    let hidden = hidden.map(|count| {
        format!("The agent may not look at {count} processes; see `vpapi-agent check`.")
    });
    ignored.chain(hidden).collect()
}

/// The VMs that lost most to others come first.
fn blame_table(snapshot: &Snapshot) -> String {
    let Some(tracing) = snapshot.agent.tracing else {
        return "\nThe causes of steal are not traced; see `vpapi-agent check`.".into();
    };
    let mut vms: Vec<_> = (snapshot.vms.iter())
        .filter_map(|vm| Some((vm, blame::of(vm)?)))
        .collect();
    let lost_ns = |vm: &Vm, steal| blame::by_others(steal) / vm.vcpu_count.max(1) as u64;
    vms.sort_by_key(|(vm, blamed)| std::cmp::Reverse(lost_ns(vm, &blamed.steal_ns)));
    let has_some =
        |cause: &StealCause| vms.iter().any(|(_, blamed)| blamed.steal_ns.of(*cause) > 0);
    let causes: Vec<_> = StealCause::ALL.into_iter().filter(has_some).collect();
    let mut heads = vec!["VM".into(), "VICTIM s".into(), "CULPRIT s".into()];
    heads.extend(
        causes
            .iter()
            .map(|&cause| blame::label(cause).to_uppercase()),
    );
    heads.push("WORST NEIGHBOUR".into());
    let mut table = Table::of(format!("<{}<", ">".repeat(2 + causes.len())), &[heads]);
    for (vm, blamed) in &vms {
        let all: u64 = blamed.steal_ns.0.values().sum();
        let share = |ns: u64, of: u64| format!("{:.0}%", 100.0 * ns as f64 / of.max(1) as f64);
        let mut cells = vec![vm.identity.name.clone()];
        cells.extend(
            [lost_ns(vm, &blamed.steal_ns), blamed.caused_ns].map(|ns| si(ns as f64 / 1e9)),
        );
        cells.extend(
            causes
                .iter()
                .map(|&cause| share(blamed.steal_ns.of(cause), all)),
        );
        let neighbours = blamed.culprits.iter().filter_map(|culprit| {
            let other = snapshot.vms.iter().find(|vm| vm.id == culprit.id)?;
            (other.state == State::Running).then(|| (culprit.steal_ns, other.identity.name.clone()))
        });
        let processes = blamed
            .host_processes
            .iter()
            .map(|(name, process)| (process.steal_ns, format!("the host's {name}")));
        let worst = neighbours.chain(processes).filter(|(ns, _)| *ns > 0).max();
        cells.extend(
            worst.map(|(ns, name)| format!("{name} ({})", share(ns, blamed.recent_steal_ns))),
        );
        table.row(&cells);
    }
    let sampled = blame::sampling(Tracing::default(), tracing).map(|note| format!("\nThe {note}."));
    format!(
        "\nSteal while the agent ran, and the shares of its causes:\n{table}\n\
         VICTIM: lost to others, per vCPU   CULPRIT: taken from other VMs, per vCPU of theirs\n\
         WORST NEIGHBOUR: its share goes back no further than the agent's latest start{}",
        sampled.unwrap_or_default()
    )
}

fn row(vm: &Vm) -> [String; 15] {
    let show = |value: Option<u64>, unit: f64, estimate: bool| match value {
        Some(value) => format!(
            "{}{}",
            if estimate { "~" } else { "" },
            si(value as f64 / unit)
        ),
        None => "-".into(),
    };
    let time = vm.time.value();
    let disk = vm.disk_bytes();
    let net = vm.net_bytes();
    let rough = vm.disks.iter().any(|disk| disk.estimate || disk.stale);
    [
        printable(&vm.identity.name).into(),
        (vm.identity.manager.as_ref())
            .unwrap_or(&vm.identity.vmm)
            .clone(),
        vm.state.name().into(),
        vm.pid.to_string(),
        vm.cid.map_or("-".into(), |cid| cid.to_string()),
        vm.vcpu_count.to_string(),
        show(
            vm.memory.value().map(|memory| memory.resident_bytes),
            1.0,
            false,
        ),
        show(time.map(|time| time.run_ns), 1e9, false),
        show(time.map(|time| time.steal_ns), 1e9, false),
        show(vm.exits.value().map(|exits| exits.total), 1.0, false),
        show(disk.map(|(read, _)| read), 1.0, rough),
        show(disk.map(|(_, written)| written), 1.0, rough),
        show(net.map(|(received, _)| received), 1.0, false),
        show(net.map(|(_, sent)| sent), 1.0, false),
        show(vm.energy_uj.value().copied(), 1e6, true),
    ]
}

/// Each cause once, with the VMs that it holds for unless that is all of them.
fn causes(snapshot: &Snapshot) -> Vec<String> {
    let mut causes = std::collections::BTreeMap::<_, Vec<_>>::new();
    for vm in &snapshot.vms {
        for cause in vm.not_visible() {
            causes
                .entry(cause)
                .or_default()
                .push(vm.identity.name.as_str());
        }
    }
    let line = |((figure, cause), vms): ((String, &str), Vec<&str>)| {
        let whose = if vms.len() == snapshot.vms.len() {
            String::new()
        } else {
            format!(" of {}", vms.join(", "))
        };
        printable(&format!("  {figure}{whose}: {cause}")).into_owned()
    };
    causes.into_iter().map(line).collect()
}
