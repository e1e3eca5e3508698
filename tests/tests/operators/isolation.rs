//! In the lab, one guest can neither hurt another nor learn about it.

use anyhow::{Context, Result};
use vpapi_lab::{Cmd, Job, Signal};
use vpapi_tests::{Place, Places, command};

use crate::support::{count, snapshot};

const CONNECTIONS: usize = 64;

fn restart_agent(lab: &mut Places, policy: &str) -> Result<()> {
    lab.agent.kill()?;
    lab.agent = (lab.host).start_agent(&format!("version = 1\n[operator]\n{policy}"))?;
    Ok(())
}

/// Starts `tests/programs/rogue.c` in the guest that the other tests give a vPMU.
fn rogue(lab: &Places, kind: &str, connections: usize) -> Result<Job> {
    let mut rogue = lab
        .vpmu
        .spawn(command(&format!("rogue {kind} {connections}")))?;
    rogue.wait_for("ready")?;
    Ok(rogue)
}

#[test]
fn a_guest_gets_no_figure_of_another_and_no_forbidden_event() -> Result<()> {
    const WORK: u64 = 100_000_000;
    let mut lab = Places::boot(&["rogue", "figures", "refusal"])?;
    restart_agent(
        &mut lab,
        "[[policy.rule]]\nname = 'vpmu'\nevents = ['PAPI_TOT_INS']",
    )?;
    let in_spy = |cmd: Cmd| cmd.brokered().env("VPAPI_SOURCE", "broker");

    // While the other guest works, the spy watches every CPU number and its own VM's figures.
    let figures = ["vm:::run_ns", "vm:::exits"];
    let wait = "echo waiting >&2; cat /run/done";
    lab.vpmu.check(command("mkfifo /run/done"))?;
    let mut watcher = (lab.vpmu).spawn(in_spy(Cmd::new("figures").arg(wait).args(figures)))?;
    watcher.wait_for("waiting")?;
    let mut spy = rogue(&lab, "spy", 1)?;
    let work = format!("figures {WORK} PAPI_TOT_INS PAPI_TOT_CYC vm:::run_ns");
    let worked = lab.plain.check(command(&work).brokered())?;
    assert!(count(&worked, "PAPI_TOT_CYC")? >= WORK && count(&worked, "vm:::run_ns")? >= WORK);
    spy.signal(Signal::USR1)?;
    lab.vpmu.check(Cmd::sh(": > /run/done"))?;
    let spied = spy.wait()?.stdout;
    let watched = watcher.wait()?.stdout;
    let spied: u64 = spied.lines().last().context("no count")?.parse()?;
    println!("beside {WORK} instructions, the spy saw {spied}, and\n{watched}");
    assert!(spied > 0 && spied < WORK / 100);
    assert!(count(&watched, "vm:::run_ns")? < WORK / 4);

    // The other guest's devices are not the spy's, and a forbidden event has no other name.
    for (event, cause) in [
        ("vm:::disk_write_bytes", "no disk"),
        ("vm:::net_tx_bytes", "no tap"),
        ("vm:::energy_uj", "policy"),
        ("PAPI_TOT_CYC", "policy"),
        ("perf::CPU-CYCLES", "policy"),
        ("r11", "policy"),
        ("cpu_cycles", "policy"),
        ("PAPI_TOT_INS:k", "policy"),
    ] {
        let causes = lab
            .vpmu
            .check(in_spy(Cmd::new("refusal").arg(event).unprivileged()))?;
        assert!(
            causes.lines().all(|line| line.contains(cause)),
            "{event}: {causes}"
        );
    }

    // The guest's root may count its kernel, and still no forbidden event.
    let kernel = lab
        .vpmu
        .check(in_spy(Cmd::new("figures").args(["ls /", "PAPI_TOT_INS:k"])))?;
    assert!(count(&kernel, "PAPI_TOT_INS:k")? > 1000);
    let causes = lab.vpmu.check(in_spy(command("refusal PAPI_TOT_CYC")))?;
    assert!(causes.contains("policy"), "{causes}");
    Ok(())
}

/// The lab's host has one CPU. Priorities stand in for a CPU of the quiet guest's own, and for
/// one of the agent's: what is left is the wait inside the agent.
#[test]
#[ignore = "slow: run by make test-slow"]
fn a_rogue_guest_does_not_hurt_a_quiet_one() -> Result<()> {
    let mut lab = Places::boot(&["rogue", "latency", "count", "priority"])?;
    restart_agent(&mut lab, &format!("[policy]\nconnections = {CONNECTIONS}"))?;
    let cap = "mkdir /sys/fs/cgroup/agent; cd /sys/fs/cgroup/agent
               echo +memory > ../cgroup.subtree_control; echo 64M > memory.max; echo $1 > cgroup.procs";
    let broker = lab.host.check(command("pidof vpapi-broker"))?;
    (lab.host).check(Cmd::sh(format!("set -e; {cap}")).arg(broker.trim()))?;
    for (rank, guest) in [("first", &lab.plain), ("last", &lab.vpmu)] {
        (lab.host).check(command(&format!("priority {rank} {}", guest.pid()?)))?;
    }
    let beside = |kind: &str, connections| -> Result<u64> {
        let mut rogue = rogue(&lab, kind, connections)?;
        let latency = lab.plain.check(command("latency").brokered())?;
        let reading = lab
            .measure(Place::Broker, "count -n 20000000 -z 20")?
            .remove(0);
        println!("{kind}: median and 99th percentile {}", latency.trim());
        reading.assert_within(0.1, "broker");
        assert!(rogue.is_running()?, "{}", rogue.peek()?);
        let admitted = format!("{} admitted", connections.min(CONNECTIONS));
        assert!(rogue.kill()?.stdout.starts_with(&admitted));
        Ok(latency
            .split_whitespace()
            .nth(1)
            .context("no latency")?
            .parse()?)
    };
    let at_rest = || -> Result<_> {
        lab.host.check(command("sleep 5"))?;
        let agent = snapshot(&lab.host)?.agent;
        println!("at rest: {agent:?}");
        // Its resident size also grows by each page of code that has run once.
        let status = lab.host.check(command(&format!(
            "grep RssAnon /proc/{}/status",
            broker.trim()
        )))?;
        let kib: u64 = status
            .split_whitespace()
            .nth(1)
            .context("no size")?
            .parse()?;
        println!("{kib} KiB of heap and stacks");
        Ok((agent, kib))
    };

    let usual = beside("spin", 1)?;
    let (before, kib_before) = at_rest()?;
    let mut hurt = Vec::new();
    for (kind, connections) in [
        ("flood", 8),
        ("exits", 1),
        ("stall", CONNECTIONS),
        ("deaf", 8),
        ("sessions", 10 * CONNECTIONS),
        ("resolve", 8),
    ] {
        let latency = beside(kind, connections)?;
        hurt.extend((latency > 2 * usual).then_some((kind, latency)));
    }
    let (after, kib_after) = at_rest()?;
    assert_eq!((after.descriptors, after.sessions), (before.descriptors, 0));
    assert!(kib_after < kib_before + 1024);
    assert_eq!(hurt, [], "usually {usual} ns");
    Ok(())
}
