//! `vpapi-agent resctrl`: gives each VM a monitoring group. Only root may, so the agent cannot.
//!
//! It changes no allocation, and leaves alone each thread that has a monitoring group already, or a
//! control group that holds only its VM, as libvirt makes them.

use std::{fs, io, path::Path, thread, time::Duration};

use anyhow::{Result, ensure};
use tracing::warn;
use vpapi_counters::host::Resctrl;
use vpapi_snapshot::{DEFAULT_SOCKET, Query, Vm};

/// The names of our groups begin with this, and end with a VM's unique id.
const PREFIX: &str = "vpapi-";
const INTERVAL: Duration = Duration::from_secs(60);

/// The options.
#[derive(clap::Args)]
pub struct Arguments {
    /// The agent's socket for operators, which says what VMs there are
    #[arg(long, default_value = DEFAULT_SOCKET, value_name = "PATH")]
    socket: std::path::PathBuf,
    /// Bring the groups up to date once, and exit
    #[arg(long)]
    once: bool,
}

/// Keeps the groups up to date.
pub fn run(arguments: &Arguments) -> Result<()> {
    ensure!(
        Resctrl::is_mounted(Path::new("/")),
        "resctrl is not mounted, or this CPU cannot monitor: mount -t resctrl resctrl /sys/fs/resctrl"
    );
    loop {
        match Query::default().ask(&arguments.socket) {
            Ok(answer) => update(&answer.now.vms),
            Err(error) if arguments.once => return Err(error.into()),
            Err(error) => warn!("{error}"),
        }
        if arguments.once {
            return Ok(());
        }
        thread::sleep(INTERVAL);
    }
}

fn update(vms: &[Vm]) {
    for group in Resctrl::control_groups(Path::new("/"))
        .iter()
        .flat_map(Resctrl::monitoring_groups)
    {
        if let Some(id) = group.name().and_then(|name| name.strip_prefix(PREFIX))
            && vms.iter().all(|vm| vm.unique_id != id)
            && let Err(error) = fs::remove_dir(group.folder())
        {
            warn!("cannot remove {}: {error}", group.folder().display());
        }
    }
    for vm in vms {
        // The kernel says "no space" when the CPU has no monitoring id left.
        if let Err(error) = monitor(vm) {
            warn!(vm = ?vm.identity.name, "cannot give it a monitoring group: {error}");
        }
    }
}

fn monitor(vm: &Vm) -> io::Result<()> {
    if vm.unique_id.contains('/') {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let process = Path::new("/proc").join(vm.pid.to_string());
    for vcpu in &vm.vcpus {
        let present = Resctrl::of(
            Path::new("/"),
            &process.join(format!("task/{}", vcpu.thread)),
        )?;
        if present.name().is_some() || present.holds_only(&process) {
            continue;
        }
        let folder = present
            .with_name(Some(&format!("{PREFIX}{}", vm.unique_id)))
            .folder();
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("tasks"), vcpu.thread.to_string())?;
    }
    Ok(())
}
