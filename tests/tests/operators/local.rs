//! Configuration, policy and metering, with stand-in VMs on Unix sockets.

use std::fs;

use anyhow::Result;
use vpapi_snapshot::Query;
use vpapi_tests::{LocalAgent, StandIn, checkout, http_get, skip, staged_command};

use crate::support::{HOSTILE, HOSTILE_SHOWN, assert_near, count, eventually, figures, vm};

/// Whether a program that calls through `socket` can read its VM's run time.
pub fn is_served(socket: &std::path::Path) -> Result<bool> {
    let address = format!("unix://{}", socket.display());
    let output = figures(
        &[("VPAPI_BROKER", address.as_ref())],
        "true",
        &["vm:::run_ns"],
    )?;
    Ok(count(&output, "vm:::run_ns").is_ok())
}

#[test]
fn a_bad_reload_keeps_the_old_policy() -> Result<()> {
    let mut guest = StandIn::start("tenant", 1)?;
    let mut agent = LocalAgent::start("", &[&guest], &[])?;
    let socket = agent.path("guest");
    guest.send(&format!(
        "relay {} {}",
        socket.display(),
        agent.path("broker").display()
    ))?;
    assert!(is_served(&socket)?);
    assert!(
        !is_served(&agent.path("broker"))?,
        "a process that is no VM was served"
    );

    agent.reload("[[policy.rule]]\nname = 'ten*'\nserve = false")?;
    assert!(!is_served(&socket)?);

    let complaint = agent.reload("[policy]\nserve = true\ncounters = 'many'")?;
    assert!(
        complaint.contains("agent.toml: line 4, key policy.counters"),
        "{complaint}"
    );
    assert!(!is_served(&socket)?);
    assert!(agent.snapshot()?.agent.reload_failed);

    agent.reload("")?;
    assert!(is_served(&socket)? && !agent.snapshot()?.agent.reload_failed);
    Ok(())
}

#[test]
fn a_vm_cannot_read_the_operators_socket() -> Result<()> {
    let mut guest = StandIn::start("tenant", 1)?;
    let agent = LocalAgent::start("", &[&guest], &[])?;
    guest.send(&format!(
        "relay {} {}",
        agent.path("guest").display(),
        agent.path("operator").display()
    ))?;
    let ask = |name| Query::default().ask(&agent.path(name));
    assert!(ask("guest").is_err() && ask("operator").is_ok());
    Ok(())
}

#[test]
fn a_window_holds_only_its_own_work() -> Result<()> {
    let mut guest = StandIn::start("tenant", 1)?;
    let agent = LocalAgent::start("", &[&guest], &[])?;
    guest.send("spin 600")?;
    agent.snapshot()?;
    let began = std::time::Instant::now();
    guest.send("spin 300")?;
    let window_ns = Some(began.elapsed().as_nanos().try_into()?);
    let answer = Query {
        window_ns,
        explain: false,
    }
    .ask(&agent.path("operator"))?;
    let growth = answer.now.since(&answer.earlier[0]);
    assert_near(
        "run time",
        vm(&growth, "tenant")?.time.value().unwrap().run_ns,
        300_000_000,
        5.0,
    );
    assert!(
        agent
            .vpapi(&["vms", "--since", "1s"])?
            .starts_with("In the last")
    );
    let top = agent.vpapi(&["top", "--batch", "-n", "2", "-d", "0.1", "--since", "1s"])?;
    assert_eq!(top.matches("tenant").count(), 2, "{top}");
    Ok(())
}

#[test]
fn each_vm_is_metered_until_it_stops() -> Result<()> {
    let mut busy = StandIn::start(HOSTILE, 2)?;
    let idle = StandIn::start("idle", 3)?;
    let mut agent = LocalAgent::start(
        "[metering]\nevents = ['perf::TASK-CLOCK']",
        &[&busy, &idle],
        &[],
    )?;
    let before = agent.snapshot()?;
    if let Err(cause) = vm(&before, "idle")?.events[0].count.get() {
        skip(cause);
        return Ok(());
    }
    busy.send("spin 200")?;
    let after = agent.snapshot()?;
    let run = |snapshot, name| anyhow::Ok(vm(snapshot, name)?.time.value().unwrap().run_ns);
    assert_near(
        "run time",
        run(&after, HOSTILE)? - run(&before, HOSTILE)?,
        400_000_000,
        5.0,
    );
    let clock = |name| anyhow::Ok(vm(&after, name)?.events[0].count.value().unwrap().value);
    // The task clock includes what this machine's own hypervisor steals.
    assert!(clock(HOSTILE)? >= 380_000_000);
    assert_eq!((clock("idle")?, after.agent.metering_counters), (0, 5));

    for text in [
        agent.vpapi(&["vms"])?,
        agent.vpapi(&["vms", "--json"])?,
        http_get(&agent.metrics, "/metrics")?,
    ] {
        assert!(
            !text.contains('\x1b') && !text.contains("1\n\x1b"),
            "{text}"
        );
    }
    assert!(agent.vpapi(&["vms"])?.contains(HOSTILE_SHOWN));

    let counters = |agent: &LocalAgent| {
        let targets = fs::read_dir(format!("/proc/{}/fd", agent.pid()))?
            .flatten()
            .flat_map(|fd| fs::read_link(fd.path()));
        anyhow::Ok(
            targets
                .filter(|target| target.as_os_str() == "anon_inode:[perf_event]")
                .count(),
        )
    };
    drop(idle);
    eventually("the stopped VM's counters to close", || {
        Ok((counters(&agent)? == 2).then_some(()))
    })?;
    assert!(vm(&agent.snapshot()?, "idle").is_err());
    assert!(http_get(&agent.metrics, "/metrics")?.contains(",state=\"ended\"} 1"));
    agent.reload("")?;
    eventually("metering to end", || {
        Ok((counters(&agent)? == 0).then_some(()))
    })
}

#[test]
fn check_accepts_the_shipped_configuration_and_names_a_mistake() -> Result<()> {
    let check = |path: &std::path::Path| {
        anyhow::Ok(
            staged_command("vpapi-agent")?
                .arg("check")
                .arg("--config")
                .arg(path)
                .output()?,
        )
    };
    let shipped = checkout().join("deploy/agent.toml");
    let good = check(&shipped)?;
    assert!(
        good.status.success()
            && String::from_utf8(good.stdout)?.contains("metrics at 127.0.0.1:9274")
    );

    let text = fs::read_to_string(shipped)?;
    let line = 1 + text
        .lines()
        .position(|line| line.starts_with("kernel_domain"))
        .unwrap();
    let file = tempfile::NamedTempFile::new()?;
    fs::write(
        &file,
        format!(
            "\u{feff}{}",
            text.replace("kernel_domain", "kernel")
                .replace('\n', "\r\n")
        ),
    )?;
    let bad = check(file.path())?;
    let complaint = String::from_utf8(bad.stderr)?;
    assert!(
        !bad.status.success() && complaint.contains(&format!("line {line}, key policy.kernel:")),
        "{complaint}"
    );
    Ok(())
}
