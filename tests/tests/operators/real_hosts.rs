//! The agent on a stock x86 host, and its checks on every kind.

use std::fs;

use anyhow::Result;
use vpapi_lab::{Arch, Cmd, Host, HostSpec, Like};
use vpapi_snapshot::Mode;
use vpapi_tests::{Place, Places, checkout, command, host_spec};

use crate::support::{assert_near, count, snapshot, vm};

fn with_watchdog(programs: &[&str]) -> Result<HostSpec> {
    Ok(HostSpec {
        watchdog: true,
        ..host_spec(Arch::Amd64, programs)?
    })
}

#[test]
fn the_shipped_metering_fits_beside_the_watchdog() -> Result<()> {
    let mut lab = Places::boot_with(with_watchdog(&["loop"])?)?;
    let shipped = fs::read_to_string(checkout().join("deploy/agent.toml"))?;
    lab.agent.kill()?;
    lab.agent = lab.host.start_agent(&shipped)?;
    snapshot(&lab.host)?;
    let (guest, job) = lab.at(Place::Alone, "loop 200000000");
    guest.check(job)?;
    let seen = snapshot(&lab.host)?;
    let events = &vm(&seen, "guest")?.events;
    assert_eq!(events.len(), 4);
    for event in events {
        let count = event.count.value().expect("a count");
        assert_eq!(count.running_ns, count.enabled_ns, "{event:?}");
        if (&*event.event, event.mode) == ("PAPI_TOT_INS", Mode::GuestUser) {
            assert_near("instructions", count.value, 200_000_000, 0.5);
        }
    }

    let check = || lab.host.check(command("vpapi-agent check"));
    let report = check()?;
    for line in ["ok  metering", "ok  exits", "5 free counters", "NO  vPMU"] {
        assert!(report.contains(line), "{report}");
    }
    let without_modes = "sed -i /^modes/d /etc/vpapi/agent.toml";
    let lock_down =
        "cd /sys/kernel; mount -t securityfs none security; echo integrity > security/lockdown";
    lab.host
        .check(Cmd::sh(format!("{without_modes}; {lock_down}")))?;
    let report = check()?;
    for line in ["NO  metering", "NO  exits", "locked down"] {
        assert!(report.contains(line), "{report}");
    }
    Ok(())
}

#[test]
fn a_guest_shares_the_meters_counters_gets_what_is_left_and_cannot_stop_them() -> Result<()> {
    const LOOP: u64 = 200_000_000;
    let mut lab = Places::boot_with(with_watchdog(&["figures"])?)?;
    lab.agent.kill()?;
    lab.agent = lab
        .host
        .start_agent(&fs::read_to_string(checkout().join("deploy/agent.toml"))?)?;
    let metered = || {
        let seen = snapshot(&lab.host)?;
        let guest = vm(&seen, "guest")?;
        for count in guest
            .events
            .iter()
            .map(|event| event.count.value().expect("a count"))
        {
            assert_near("counted time", count.running_ns, count.enabled_ns, 0.1);
        }
        anyhow::Ok((
            guest.events[0].count.value().expect("a count").value,
            guest.agent_ns,
        ))
    };
    let figures = |events: &[&str]| {
        lab.plain.run(
            Cmd::new("./figures")
                .arg(LOOP.to_string())
                .args(events)
                .brokered(),
        )
    };
    // The meters have nothing to count until the guest has run.
    snapshot(&lab.host)?;
    lab.plain.check(Cmd::new("./figures").arg("1000000"))?;
    let (before, _) = metered()?;
    // Of six counters, the watchdog has one and the meters four.
    let events = ["PAPI_TOT_INS", "PAPI_TOT_CYC", "PAPI_BR_INS", "PAPI_BR_MSP"];
    let output = figures(&events[..3])?.stdout;
    assert_near("the guest's count", count(&output, events[0])?, LOOP, 0.01);
    assert_near("its branches", count(&output, events[2])?, LOOP / 2, 0.01);
    assert_near(
        "the meter while it shares",
        metered()?.0 - before,
        LOOP,
        1.0,
    );
    let refused = figures(&events)?;
    assert!(
        refused.to_string().contains("the operator's 4 meters"),
        "{refused}"
    );
    lab.host.check(command("sleep 3"))?;
    let (before, _) = metered()?;
    lab.plain
        .check(Cmd::new("./figures").arg(LOOP.to_string()))?;
    let (after, agent_ns) = metered()?;
    assert_near("the meter afterwards", after - before, LOOP, 1.0);
    assert!(agent_ns > 0);
    Ok(())
}

#[test]
fn selftest_passes_with_a_pmu_and_says_so_without() -> Result<()> {
    let no_pmu = HostSpec {
        like: Some(Like::NoPmu),
        ..host_spec(Arch::Amd64, &[])?
    };
    for (spec, status, words) in [
        (host_spec(Arch::Arm64, &[])?, 0, "6 of the 6 free counters"),
        (with_watchdog(&[])?, 0, "5 of the 5 free counters"),
        (no_pmu, 3, "NO COUNTERS: this host has no PMU"),
    ] {
        let host = Host::boot(spec)?;
        let output = host.run(command("vpapi-agent selftest"))?;
        let report = host.check(command("vpapi-agent check"))?;
        println!("{output}\n{report}");
        assert_eq!(output.status, status);
        for words in [words, "ns per exit", "kernel  6.12"] {
            assert!(output.stdout.contains(words));
        }
        assert_eq!(
            output.stdout.contains("instructions before one"),
            status == 0
        );
        assert!(report.contains("ok  KVM"));
        assert_eq!(report.contains("ok  PMU"), status == 0);
    }
    Ok(())
}
