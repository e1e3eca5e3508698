//! `vpapi why`: what slowed a VM in a window, who did it, and what to do.

mod cause;
mod commands;
mod exits;
mod ipc;
mod pressure;
mod sharing;
mod steal;
mod window;

use std::{
    fmt::Write as _,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde_json::json;
use vpapi_snapshot::{State, Vm, printable, printable_json};

use self::{cause::Cause, window::Window};
use crate::{
    agent::{self, Agent},
    human,
};

/// A cause that cost less than this share of a VM's time is left out.
const WORTH_SAYING: f64 = 0.03;
/// For the host, so many VMs are explained.
const MOST_VMS: usize = 10;

/// The options.
#[derive(clap::Args)]
pub struct Arguments {
    /// The VM's name or UUID [default: the host, and its VMs that lost most]
    vm: Option<String>,
    /// The window, which ends now
    #[arg(long, default_value = "10m", value_name = "TIME", value_parser = agent::window)]
    since: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: Agent,
}

/// Prints the causes, the largest first.
pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let answer = arguments.agent.ask(Some(arguments.since), true)?;
    let window = Window::of(&answer).context("the agent has no history yet")?;
    let (summary, causes) = match &arguments.vm {
        Some(name) => {
            let vm = find(&window, name)?;
            (summary(&window, vm), of_vm(&window, vm))
        }
        None => (summary_of_host(&window), of_host(&window)),
    };
    let mut text = String::new();
    if arguments.json {
        let seconds = window.length_ns() / 1e9;
        let all = json!({"format": "vpapi-why", "version": 1, "seconds": seconds, "summary": summary, "causes": causes});
        writeln!(text, "{}", printable_json(&all)?)?;
    } else {
        writeln!(text, "{}", printable(&summary))?;
        for (cause, number) in causes.iter().zip(1..) {
            write!(text, "\n{number}. {cause}")?;
        }
        if causes.is_empty() {
            writeln!(
                text,
                "Nothing that the host can see cost more than {:.0}%.",
                100.0 * WORTH_SAYING
            )?;
        }
    }
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn find<'a>(window: &'a Window, name: &str) -> Result<&'a Vm> {
    let is_it = |vm: &&Vm| {
        let identity = &vm.identity;
        let mut others = identity.uuid.iter().chain(&identity.instance_name);
        identity.name == name || others.any(|other| other.eq_ignore_ascii_case(name))
    };
    match Vec::from_iter(window.vms().iter().filter(is_it))[..] {
        [only] => Ok(only),
        [] => bail!("no running VM is called {name:?}; `vpapi vms` lists them"),
        _ => bail!("several VMs are called {name:?}; give the name that `vpapi vms` shows"),
    }
}

fn summary(window: &Window, vm: &Vm) -> String {
    let length = human::window(window.growth.monotonic_ns);
    let mut text = format!("{}, in the last {length}:", vm.identity.name);
    text += &match vm.time.get() {
        Ok(time) => format!(
            " it used {:.2} CPUs, and waited for {:.2} more.",
            time.run_ns as f64 / window.length_ns(),
            time.steal_ns as f64 / window.length_ns()
        ),
        Err(cause) => format!(" {cause}."),
    };
    if vm.state != State::Running {
        text += &format!(" It is {} now.", vm.state.name());
    }
    match ipc::IpcChange::of(window, vm) {
        Some(ipc) if ipc.is_a_fall() => {
            text + &format!(" Its IPC fell from {:.2} to {:.2}.", ipc.best, ipc.now)
        }
        _ => text,
    }
}

fn summary_of_host(window: &Window) -> String {
    let length = human::window(window.growth.monotonic_ns);
    format!(
        "{}, in the last {length}: its {} CPUs were {:.0}% busy, and its {} VMs wanted {:.2} CPUs.",
        window.growth.host,
        window.cpus().len(),
        100.0 * window.busy_share(),
        window.vms().len(),
        window.demand()
    )
}

/// Causes whose cost is not known come last.
fn largest_first(causes: &mut [Cause]) {
    causes.sort_by(|a, b| b.share.unwrap_or(0.0).total_cmp(&a.share.unwrap_or(0.0)));
}

fn of_vm(window: &Window, vm: &Vm) -> Vec<Cause> {
    let mut causes = steal::causes(window, vm);
    causes.extend(pressure::causes(window, vm));
    causes.extend(exits::cause(window, vm));
    causes.extend(sharing::causes(window, vm));
    causes.retain(|cause| cause.share.is_none_or(|share| share >= WORTH_SAYING));
    largest_first(&mut causes);
    causes
}

/// What is wrong with the host is said once, and then the first other cause of each VM.
fn of_host(window: &Window) -> Vec<Cause> {
    let mut of_host = Vec::from_iter(steal::of_host(window));
    of_host.extend(pressure::of_host(window));
    of_host.retain(|cause| cause.share >= Some(WORTH_SAYING));
    let is_new =
        |cause: &Cause| cause.share.is_some() && of_host.iter().all(|said| said.id != cause.id);
    let firsts = window
        .vms()
        .iter()
        .filter_map(|vm| of_vm(window, vm).into_iter().find(is_new));
    let mut firsts: Vec<_> = firsts.collect();
    largest_first(&mut firsts);
    firsts.truncate(MOST_VMS);
    of_host.extend(firsts);
    of_host
}
