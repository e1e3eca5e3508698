//! The agent on a KVM host in the lab.

use std::fs;

use anyhow::{Context, Result};
use vpapi_lab::{Arch, Cmd, Guest, GuestSpec, Host, Job};
use vpapi_snapshot::{Mode, Snapshot, Vm};
use vpapi_tests::{Places, checkout, host_spec};

use crate::prometheus::assert_every_query_has_data;
use crate::support::{HOSTILE, assert_near, count, eventually, snapshot, vm};

const MIB: u64 = 1 << 20;
const MONITOR: &str = "/run/first.qmp";
const CONFIG: &str = "version = 1
    [operator]
    [metrics]
    [blame]
    [metering]
    events = ['PAPI_TOT_INS']
    [energy]
    root = '/run/fixture'
    nvml = false
    interval_seconds = 3600";

/// A guest with a hostile name and a monitor socket, and one without thread names.
fn boot() -> Result<(Host, [Guest; 2])> {
    let guest = |name: &str, cid, arguments: [&str; 2]| GuestSpec {
        name: name.into(),
        cid,
        disk: true,
        tap: true,
        qemu_args: arguments.map(Into::into).into(),
        ..GuestSpec::default()
    };
    let guests = [
        guest(
            HOSTILE,
            3,
            ["-qmp", &format!("unix:{MONITOR},server=on,wait=off")],
        ),
        guest("second", 4, ["-name", "debug-threads=off"]),
    ];
    let spec = host_spec(Arch::Arm64, &["figures", "confine"])?;
    let (host, guests) = Host::boot_with(spec, guests)?;
    host.check(Cmd::sh(
        "zone=/run/fixture/sys/class/powercap/intel-rapl:0; mkdir -p $zone; cd $zone
         echo package-0 > name; echo 1000 > max_energy_range_uj; echo 0 > energy_uj",
    ))?;
    Ok((host, guests))
}

fn instructions(vm: &Vm, mode: Mode) -> Result<u64> {
    let event = vm
        .events
        .iter()
        .find(|event| event.mode == mode)
        .context("no such mode")?;
    Ok(event
        .count
        .value()
        .with_context(|| format!("{event:?}"))?
        .value)
}

/// Steal as the guest's own kernel reports it.
fn own_steal_ns(guest: &Guest) -> Result<u64> {
    let stat = guest.check(Cmd::new("cat").arg("/proc/stat"))?;
    Ok(stat
        .split_whitespace()
        .nth(8)
        .context("no steal")?
        .parse::<u64>()?
        * 10_000_000)
}

fn open_counters(host: &Host, agent: &Job) -> Result<usize> {
    let listing = host.check(
        Cmd::new("ls")
            .arg("-l")
            .arg(format!("/proc/{}/fd", agent.pid())),
    )?;
    // One of them traces the host's only CPU.
    Ok(listing.matches("[perf_event]").count() - 1)
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn two_guests_get_their_own_figures_while_a_third_comes_and_goes() -> Result<()> {
    let (host, guests) = boot()?;
    let agent = host.start_agent(CONFIG)?;
    // Instructions, MiB written to the disk, and MiB sent.
    let work = [(700_000_000, 16, 2), (900_000_000, 6, 4)];
    let mut sinks = Vec::new();
    for port in [5003, 5004] {
        sinks.push(host.spawn(Cmd::sh(format!("nc -l -p {port} -e dd of=/dev/null")))?);
    }
    let before = snapshot(&host)?;
    let steal_before = [own_steal_ns(&guests[0])?, own_steal_ns(&guests[1])?];
    let mut jobs = Vec::new();
    for (guest, (instructions, written, sent)) in guests.iter().zip(work) {
        let address = guest.host_address();
        let port = 5000 + guest.spec().cid;
        jobs.push(guest.spawn(Cmd::sh(format!(
            "set -e; ./figures {instructions}
             dd if=/dev/zero of=/dev/vda bs=1M count={written} oflag=direct
             nc {address} {port} -e dd if=/dev/zero bs=1M count={sent}"
        )))?);
    }

    let third = "-name third -accel kvm -machine virt,gic-version=host -cpu host -m 256 -nodefaults -display none -kernel /lab/vmlinuz";
    let mut third = host.spawn(
        Cmd::new("qemu-system-aarch64")
            .args(third.split(' '))
            .upstream(),
    )?;
    eventually("the third VM to run", || {
        host.check(Cmd::new("sleep").arg("0.2"))?;
        let counted =
            vm(&snapshot(&host)?, "third").and_then(|vm| instructions(vm, Mode::GuestKernel));
        Ok(counted.ok().filter(|&counted| counted > 0))
    })?;
    assert_eq!(open_counters(&host, &agent)?, 9);
    third.kill()?;
    for job in &mut jobs {
        let output = job.wait()?;
        assert_eq!(output.status, 0, "{output}");
    }
    host.check(Cmd::new("sleep").arg("0.5"))?;
    assert_eq!(open_counters(&host, &agent)?, 6);

    let steal_after = [own_steal_ns(&guests[0])?, own_steal_ns(&guests[1])?];
    let after = snapshot(&host)?;
    assert_eq!(after.vms.len(), 2);
    for (at, (looped, written, sent)) in work.into_iter().enumerate() {
        let name = &guests[at].spec().name;
        let before = vm(&before, name)?;
        let after = vm(&after, name)?;
        let moved = |total: &dyn Fn(&Vm) -> Option<u64>| {
            total(after)
                .zip(total(before))
                .map(|(after, before)| after - before)
                .with_context(|| format!("{after:#?}"))
        };
        println!("{name:?}, disk by {}:", after.disks[0].source);
        assert_near(
            "instructions",
            moved(&|vm| instructions(vm, Mode::GuestUser).ok())?,
            looped,
            0.5,
        );
        assert_near(
            "written",
            moved(&|vm| Some(vm.disk_bytes()?.1))?,
            written * MIB,
            5.0,
        );
        assert_near(
            "sent",
            moved(&|vm| Some(vm.net_bytes()?.1))?,
            sent * MIB,
            5.0,
        );
        assert_near(
            "steal",
            moved(&|vm| Some(vm.time.value()?.steal_ns))?,
            steal_after[at] - steal_before[at],
            3.0,
        );
        assert!(moved(&|vm| instructions(vm, Mode::Host).ok())? > 0);
        assert!(moved(&|vm| vm.exits.value()?.reasons.get("mmio").copied())? > 0);
    }
    assert_eq!(vm(&after, HOSTILE)?.disks[0].source, "qmp");
    assert_every_query_has_data(&host)
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_frozen_vm_leaves_the_others_visible() -> Result<()> {
    let (host, [first, _second]) = boot()?;
    let _agent = host.start_agent(CONFIG)?;
    let state = |what: &str, snapshot: Snapshot| {
        println!(
            "{what}: the snapshot took {} ns",
            snapshot.agent.collection_ns
        );
        assert!(vm(&snapshot, "second")?.time.value().is_some());
        let first = vm(&snapshot, HOSTILE)?;
        anyhow::Ok((first.frozen, first.disks[0].stale))
    };
    let answers = || Ok((state("running", snapshot(&host)?)? == (false, false)).then_some(()));
    snapshot(&host)?;
    eventually("the monitor to answer", answers)?;
    let signal = |name| {
        anyhow::Ok(host.check(Cmd::sh(format!("kill -{name} {}; sleep 0.1", first.pid()?)))?)
    };
    signal("STOP")?;
    assert_eq!(state("stopped", snapshot(&host)?)?, (true, true));
    signal("CONT")?;
    eventually("the monitor to answer again", answers)?;

    // A frozen control group shows in no process's state: the VMM is just silent.
    let freeze = "mkdir /sys/fs/cgroup/ice; cd /sys/fs/cgroup/ice; echo $1 > cgroup.procs; echo 1 > cgroup.freeze; sleep 0.1";
    host.check(Cmd::sh(freeze).arg(first.pid()?.to_string()))?;
    for _ in 0..2 {
        assert_eq!(state("silent", snapshot(&host)?)?, (false, true));
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_units_capabilities_are_enough_and_each_is_needed() -> Result<()> {
    let (host, [_first, guest]) = boot()?;
    let unit = fs::read_to_string(checkout().join("deploy/vpapi-agent.service"))?;
    let names = unit
        .lines()
        .find_map(|line| line.strip_prefix("AmbientCapabilities="))
        .context("none")?;
    let bit = |name| match name {
        "CAP_DAC_READ_SEARCH" => 1_u64 << 2,
        "CAP_SYS_PTRACE" => 1 << 19,
        "CAP_PERFMON" => 1 << 38,
        "CAP_BPF" => 1 << 39,
        other => panic!("{other} is new"),
    };
    let all: u64 = names.split(' ').map(bit).sum();
    host.write(
        "/run/agent.toml",
        CONFIG.replace("[metering]", "[policy]\nmetering = false\n[metering]"),
    )?;
    host.check(Cmd::sh("mkdir /run/vpapi; chown 900 /run/vpapi"))?;
    let works = |mask: u64| {
        let agent = format!(
            "ulimit -l 4194304; exec ./confine 900 {mask} vpapi-agent --config /run/agent.toml --listen vsock://any:7274"
        );
        let mut agent = host.spawn(Cmd::sh(agent))?;
        agent.wait_for("listening")?;
        let events = [
            "PAPI_TOT_INS",
            "vm:::steal_ns",
            "vm:::exits",
            "vm:::disk_write_bytes",
            "vm:::net_tx_bytes",
        ];
        let output = guest
            .run(Cmd::new("./figures").arg("1000000").args(events).brokered())?
            .stdout;
        let seen = snapshot(&host)?;
        // The lab's guests have no control groups of their own.
        let hidden = vm(&seen, "second").map(|vm| {
            vm.not_visible()
                .iter()
                .filter(|(figure, _)| figure != "pressure")
                .count()
        });
        println!(
            "mask {mask:#x}: {hidden:?} figures are hidden\n{output}",
            hidden = hidden.as_ref().ok()
        );
        agent.kill()?;
        anyhow::Ok(
            hidden.is_ok_and(|hidden| hidden == 0)
                && events.iter().all(|event| count(&output, event).is_ok()),
        )
    };
    assert!(works(all)?);
    // This kernel has no shared page, and the page has a test of its own.
    for name in names.split(' ').filter(|&name| name != "CAP_BPF") {
        assert!(!works(all - bit(name))?, "{name} is not needed");
    }
    // Debian's own setting.
    host.sysctl("kernel.perf_event_paranoid", 3)?;
    assert!(!works(all)?, "the manual says that level 3 must be lowered");
    Ok(())
}

#[test]
fn forwarded_vsock_is_served_and_a_dressed_up_process_is_not() -> Result<()> {
    let mut lab = Places::boot(&["figures", "forwarding_vmm"])?;
    lab.agent.kill()?;
    let host = &lab.host;
    host.check(Cmd::sh(
        "cp forwarding_vmm firecracker; mkdir -m 777 /run/own /run/other; chmod 666 /dev/kvm",
    ))?;
    let vmm = |name: &str| {
        Cmd::sh(format!(
            "cd /run/{name}; exec /job/firecracker --id {name} v.sock 7274 guest"
        ))
    };
    let mut own = host.spawn(vmm("own"))?;
    let mut other = host.spawn(vmm("other").unprivileged())?;
    own.wait_for("ready")?;
    other.wait_for("ready")?;
    let mut agent = host.start_agent("version = 1\n[operator]\n[broker]\nforwarded_port = 7274")?;
    agent.wait_for("user 1000, who is not in discovery.users")?;
    let seen = snapshot(host)?;
    assert_eq!(
        (
            vm(&seen, "own")?.identity.vmm.as_str(),
            vm(&seen, "own")?.vcpus.len()
        ),
        ("firecracker", 1)
    );
    assert!(vm(&seen, "other").is_err());

    // Even with a way to the agent's socket, the other is not believed.
    host.check(Cmd::sh("ln -s /run/own/v.sock_7274 /run/other/"))?;
    let read = |name: &str| {
        let figures = Cmd::new("./figures").args(["true", "vm:::run_ns"]);
        count(
            &host.check(figures.env("VPAPI_BROKER", format!("unix:///run/{name}/guest")))?,
            "vm:::run_ns",
        )
    };
    assert_eq!(read("own")?, 0, "its vCPU sleeps");
    assert!(read("other").is_err());
    own.kill()?;
    host.check(Cmd::sh("sleep 0.5; test ! -e /run/own/v.sock_7274"))?;
    Ok(())
}
