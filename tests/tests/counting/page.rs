//! Brokered counts where the host answers marks in a shared page.

use anyhow::{Context, Result};
use vpapi_lab::{AGENT_CONFIG, Arch, Cmd, Guest, GuestSpec, Host, HostSpec, Job, Kernel, Signal};
use vpapi_tests::slowdowns::reads_around_functions;
use vpapi_tests::{Costs, Measured, command, host_spec};

/// More than the instructions of one read with its quality, or of one signal's handler.
const OWN_COST: i64 = 2_000;
/// Of a job that reads around functions of 100,000 instructions.
const SLOWDOWN: f64 = 1.15;
const GAP_BROKER_LOST: u32 = 3;

/// A host that answers in a page, with the agent running, and a guest that has one.
fn boot(programs: &[&str]) -> Result<(Host, Guest, Job)> {
    boot_with(programs, GuestSpec::default())
}

fn boot_with(programs: &[&str], guest: GuestSpec) -> Result<(Host, Guest, Job)> {
    let spec = HostSpec {
        kernel: Kernel::Latest,
        keep_stage: true,
        ..host_spec(Arch::Amd64, programs)?
    };
    let (host, [guest]) = Host::boot_with(spec, [guest])?;
    let agent = host.start_agent(AGENT_CONFIG)?;
    Ok((host, guest, agent))
}

/// Checks a reading of `page.c`.
fn check(reading: &Measured) -> Result<()> {
    reading.assert_allows(reading.name.parse::<i64>()? * OWN_COST + 10_000);
    Ok(())
}

#[test]
fn a_read_takes_one_exit() -> Result<()> {
    let (_host, guest, _agent) = boot(&["cost", "traced"])?;
    // A mean includes whatever else the host and the guest do in its tenth of a second.
    let mut runs = Vec::new();
    for _ in 0..5 {
        let cmd = command("cost perf::INSTRUCTIONS perf::CYCLES");
        let cmd = cmd.env("PAPI_EVENTS", "perf::INSTRUCTIONS,perf::CYCLES");
        runs.push(Costs::parse(&guest.check(cmd.brokered())?)?);
    }
    for (call, most) in [
        ("PAPI_read", 6_000),
        ("PAPI_start + PAPI_stop", 15_000),
        ("high-level region", 14_000),
    ] {
        let mut means = Vec::new();
        for costs in &runs {
            means.push(costs.of(call).context(call)?.mean);
        }
        means.sort_unstable();
        println!("{call}: {means:?}");
        assert!(means[2] <= most, "{call}: {means:?}");
    }
    let slowdown = reads_around_functions(&guest, Cmd::brokered)?;
    assert!(slowdown <= SLOWDOWN, "{slowdown}");
    let doctor = guest.check(command("vpapi doctor").brokered().unprivileged())?;
    assert!(doctor.contains("takes one exit"), "{doctor}");
    Ok(())
}

#[test]
fn signals_forks_and_many_threads_leave_the_counts_right() -> Result<()> {
    let (_host, guest, _agent) = boot(&["page"])?;
    for (kind, count) in [("signals", 1), ("fork", 2), ("threads", 300)] {
        let readings = Measured::all(&guest, Cmd::new("page").arg(kind).brokered())?;
        println!("{kind}: {:?}", readings[0]);
        assert_eq!(readings.len(), count);
        for reading in &readings {
            check(reading)?;
            assert!(reading.is_bounded(), "{reading:?}");
        }
    }
    Ok(())
}

#[test]
fn a_thread_that_keeps_its_vcpu_is_exact_without_perf_and_needs_no_request_for_steal() -> Result<()>
{
    let (host, guest, _agent) = boot(&["count", "page"])?;
    guest.sysctl("kernel.perf_event_paranoid", 3)?;
    let count = command("count -q -n 2000000 -r 100000");
    let reading = Measured::first(&guest, count.brokered().unprivileged())?;
    assert!(reading.is_exact(), "{reading:?}");
    reading.assert_allows(21 * OWN_COST);

    let time = || -> Result<(u64, u32)> {
        let output = guest.check(command("page time").brokered())?;
        let (ran_ns, sleeps) = output.trim().split_once(' ').context("no figures")?;
        println!("200 ms of work: {ran_ns} ns, with {sleeps} round trips");
        Ok((ran_ns.parse()?, sleeps.parse()?))
    };
    // Each of the 200 calls samples steal. Only one that follows a context switch asks the agent.
    assert!(time()?.1 < 20);
    let _neighbour = host.steal()?;
    // The first count's counters stay open for a while, and make each of the host's switches slower.
    host.check(command("usleep 3000000"))?;
    assert!(time()?.0.abs_diff(200_000_000) < 10_000_000);
    Ok(())
}

#[test]
fn a_count_survives_the_agent_a_pause_a_new_qemu_and_the_loss_of_the_device() -> Result<()> {
    let (host, guest, mut agent) = boot(&["survivor", "traced"])?;
    let wait = |ms: u32| host.check(command(&format!("usleep {ms}000")));
    for fault in ["agent", "pause", "move", "unplug"] {
        let mut program = guest.spawn(command("survivor").brokered())?;
        program.wait_for("started")?;
        wait(50)?;
        match fault {
            "agent" => {
                agent.kill()?;
                agent = host.start_agent(AGENT_CONFIG)?;
            }
            "pause" => {
                guest.monitor("stop")?;
                wait(300)?;
                guest.monitor("cont")?;
            }
            "move" => guest.save_and_restore()?,
            _ => {
                let remove = "echo 1 > $(dirname $(readlink /run/vpapi-page))/remove";
                guest.check(Cmd::sh(remove))?;
                guest.monitor("device_del page")?;
            }
        }
        wait(50)?;
        program.signal(Signal::USR1)?;
        let output = program.wait()?;
        let [during, after] = &Measured::parse(&output.stdout)?[..] else {
            panic!("{fault}: {output:?}")
        };
        println!("{fault}: {during:?}");
        during.assert_allows(during.truth / 100);
        if ["agent", "move"].contains(&fault) {
            assert_eq!(during.gap, GAP_BROKER_LOST);
        }
        after.assert_within(0.1, "broker");
        assert_eq!(after.gap, 0);
        if fault == "move" {
            assert!(reads_around_functions(&guest, Cmd::brokered)? <= SLOWDOWN);
        }
    }
    Ok(())
}

#[test]
fn a_stopped_set_gives_its_counters_up() -> Result<()> {
    let (host, guest, mut agent) = boot(&["standby", "count"])?;
    agent.kill()?;
    let _agent = host.start_agent("version = 1\n[policy]\ncounters = 1")?;
    let mut first = guest.spawn(command("standby").brokered())?;
    first.wait_for("stopped")?;
    Measured::first(
        &guest,
        command("count -e PAPI_BR_INS -n 2000000").brokered(),
    )?;
    first.signal(Signal::USR1)?;
    let readings = Measured::parse(&first.wait()?.stdout)?;
    assert_eq!(readings.len(), 2);
    for reading in readings {
        reading.assert_within(0.1, "broker");
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_thread_is_counted_on_a_hot_plugged_vcpu() -> Result<()> {
    let guest = GuestSpec {
        qemu_args: vec!["-smp".into(), "1,maxcpus=2".into()],
        ..GuestSpec::default()
    };
    let (_host, guest, _agent) = boot_with(&["page", "traced"], guest)?;
    let mut program = guest.spawn(command("page migrate").brokered())?;
    program.wait_for("started")?;
    let plugged = guest.monitor("device_add host-x86_64-cpu,socket-id=0,core-id=1,thread-id=0")?;
    assert_eq!(plugged, "");
    let online = "until echo 1 > /sys/devices/system/cpu/cpu1/online; do sleep 0.1; done";
    guest.check(Cmd::sh(online))?;
    let reading = Measured::parse(&program.wait()?.stdout)?.remove(0);
    println!("{reading:?}");
    check(&reading)?;
    guest.check(Cmd::sh("taskset -p 2 1"))?;
    assert!(reads_around_functions(&guest, Cmd::brokered)? <= SLOWDOWN);
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_guest_that_abuses_its_page_harms_no_other_and_learns_nothing_forbidden() -> Result<()> {
    let (host, quiet, mut agent) = boot(&["rogue", "count"])?;
    agent.kill()?;
    let mut agent = host.start_agent("version = 1")?;
    let rogue = host.start_guest(GuestSpec {
        name: "rogue".into(),
        cid: 4,
        ..GuestSpec::default()
    })?;

    // Only root may count the guest's kernel, so that session is not answered where all can read.
    let mut sets = Vec::new();
    for (guest, line) in [
        (&rogue, "count -w"),
        (&rogue, "count -w -k"),
        (&quiet, "count -w"),
    ] {
        let mut set = guest.spawn(command(line).brokered())?;
        set.wait_for("started")?;
        set.signal(Signal::STOP)?;
        sets.push(set);
    }
    let answers = rogue.check(command("rogue answers 0").unprivileged())?;
    assert_eq!(answers.lines().last(), Some("1"));
    drop(sets);

    let resident_kib = || -> Result<u64> {
        let script = "awk '/RssAnon/ {print $2}' /proc/$(pidof vpapi-broker)/status";
        Ok(host.check(Cmd::sh(script))?.trim().parse()?)
    };
    let before = resident_kib()?;
    let mut abuse = rogue.spawn(command("rogue page 8"))?;
    abuse.wait_for("ready")?;
    for guest in [&quiet, &rogue] {
        let reading = Measured::first(guest, command("count -n 200000000 -r 1000000").brokered())?;
        println!("{}: {reading:?}", guest.spec().name);
        reading.assert_allows(200 * OWN_COST);
        if guest.spec().cid == quiet.spec().cid {
            reading.assert_within(0.2, "broker");
        }
    }
    let after = resident_kib()?;
    println!("the agent had {before} KiB, and has {after}");
    assert!(after < before + 8 * 1024);
    assert!(abuse.is_running()?, "{}", abuse.peek()?);
    assert!(agent.is_running()?);
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_units_capabilities_give_a_page_and_without_that_for_bpf_vsock_serves() -> Result<()> {
    /// `CAP_DAC_READ_SEARCH`, `CAP_SYS_PTRACE` and `CAP_PERFMON`.
    const OTHERS: u64 = 1 << 2 | 1 << 19 | 1 << 38;
    const BPF: u64 = 1 << 39;
    let (host, guest, mut agent) = boot(&["confine", "count"])?;
    host.write("/tmp/agent.toml", AGENT_CONFIG)?;
    for mask in [OTHERS | BPF, OTHERS] {
        agent.kill()?;
        let line = format!(
            "ulimit -l 4194304; exec confine 900 {mask} vpapi-agent --config /tmp/agent.toml --listen vsock://any:7274"
        );
        agent = host.spawn(Cmd::sh(line))?;
        agent.wait_for("listening")?;
        Measured::first(&guest, command("count -n 2000000").brokered())?
            .assert_within(0.1, "broker");
        let doctor = guest.check(command("vpapi doctor").brokered())?;
        assert_eq!(
            doctor.contains("takes one exit"),
            mask & BPF != 0,
            "{doctor}\n{}",
            agent.peek()?
        );
    }
    Ok(())
}
