//! `vpapi vms`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use vpapi_snapshot::{Snapshot, Vm, printable};

use crate::{agent::Agent, human::si, json, table::Table};

/// The options.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    agent: Agent,
    /// Print all that the agent sees, as JSON
    #[arg(long)]
    json: bool,
}

/// Prints one snapshot.
pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let snapshot = arguments.agent.snapshot()?;
    let text = if arguments.json {
        json::text(&snapshot)?
    } else {
        table(&snapshot)
    };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

fn table(snapshot: &Snapshot) -> String {
    if snapshot.vms.is_empty() {
        return "No VM is running. `vpapi-agent check` says if one is being ignored.".into();
    }
    let heading = [
        "VM", "KIND", "PID", "CID", "VCPUS", "RUN s", "STEAL s", "EXITS", "READ B", "WRITE B",
        "RX B", "TX B", "ENERGY J",
    ];
    let mut table = Table::new("<<>>>>>>>>>>>");
    table.row(&heading);
    snapshot.vms.iter().for_each(|vm| table.row(&row(vm)));
    let mut lines = vec![format!(
        "{table}\n- not visible, or no such device   ~ estimate"
    )];
    lines.extend(causes(snapshot));
    lines.join("\n")
}

fn row(vm: &Vm) -> [String; 13] {
    let show = |value: Option<u64>, unit: f64, estimate: bool| match value {
        Some(value) => format!(
            "{}{}",
            if estimate { "~" } else { "" },
            si(value as f64 / unit)
        ),
        None => "-".into(),
    };
    let (time, disk, net) = (vm.time.value(), vm.disk_bytes(), vm.net_bytes());
    let rough = vm.disks.iter().any(|disk| disk.estimate || disk.stale);
    let frozen = if vm.frozen { " (frozen)" } else { "" };
    [
        printable(&vm.identity.name).into(),
        format!(
            "{}{frozen}",
            vm.identity.manager.as_ref().unwrap_or(&vm.identity.vmm)
        ),
        vm.pid.to_string(),
        vm.cid.map_or("-".into(), |cid| cid.to_string()),
        vm.vcpu_count.to_string(),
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
