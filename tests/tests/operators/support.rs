//! What these tests share.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use vpapi_lab::{Cmd, Machine};
use vpapi_snapshot::{Snapshot, Vm};
use vpapi_tests::{Program, Target, staged_command};

/// A name that would end a label, a line and the screen.
pub const HOSTILE: &str = "a\"} 1\n\x1b[2J\\";
/// The same, as it is to be shown.
pub const HOSTILE_SHOWN: &str = r#"a"} 1\n\u{1b}[2J\"#;

/// Gives `tiny_vmm` a name that the agent knows.
pub const AS_QEMU: &str = "cp tiny_vmm qemu-kvm";

/// Tries until `attempt` gives something.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        ensure!(
            began.elapsed() < Duration::from_secs(180),
            "gave up waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Prints a figure beside its truth, and demands that they agree to `percent`.
pub fn assert_near(what: &str, value: u64, truth: u64, percent: f64) {
    let error = (value as f64 / truth as f64 - 1.0) * 100.0;
    println!("{what}: {value} of {truth} ({error:+.3}%)");
    assert!(
        error.abs() <= percent,
        "{what}: {value} is not within {percent}% of {truth}"
    );
}

pub fn vm<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a Vm> {
    let found = snapshot.vms.iter().find(|vm| vm.identity.name == name);
    found.with_context(|| format!("no VM is called {name:?}: {snapshot:#?}"))
}

/// What the agent on a host in the lab sees.
pub fn snapshot(host: &Machine) -> Result<Snapshot> {
    Ok(Snapshot::from_json(
        host.check(Cmd::new("vpapi").args(["vms", "--json"]))?
            .as_bytes(),
    )?)
}

/// Its metrics.
pub fn scrape(host: &Machine) -> Result<String> {
    Ok(host.check(Cmd::new("wget").args(["-qO-", "http://127.0.0.1:9274/metrics"]))?)
}

/// Runs `figures.c` on this machine.
pub fn figures(environment: &[(&str, &Path)], work: &str, events: &[&str]) -> Result<String> {
    let mut command = staged_command(Program::new("figures").build(Target::Native)?)?;
    let output = command
        .envs(environment.iter().copied())
        .arg(work)
        .args(events)
        .output()?;
    ensure!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

/// What `figures.c` printed for `event`.
pub fn count(output: &str, event: &str) -> Result<u64> {
    let count = output
        .lines()
        .find_map(|line| line.strip_prefix(event)?.trim().parse().ok());
    count.with_context(|| format!("no count of {event} in: {output}"))
}
