//! The library, and what the machines offer once they are resumed from a snapshot.

use std::process::Command;
use std::time::Duration;

use vpapi_lab::{Arch, Cmd, Error, GuestSpec, Host, HostSpec, Machine, Result, Signal};

fn host(arch: Arch) -> HostSpec {
    HostSpec {
        arch,
        ..HostSpec::default()
    }
}

fn number(machine: &Machine, cmd: Cmd) -> Result<u64> {
    Ok(machine.check(cmd)?.trim().parse().unwrap())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_pmu_counts_on_the_host_and_through_a_vpmu() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let program = dir.path().join("count");
    let mut gcc = Command::new(Arch::Arm64.compiler());
    gcc.args(["-O2", "tests/count.c", "-o"]).arg(&program);
    assert!(gcc.status().unwrap().success());
    let spec = HostSpec {
        files: vec![program],
        ..HostSpec::default()
    };

    let vpmu = GuestSpec {
        pmu: true,
        ..GuestSpec::default()
    };
    let (host, [guest]) = Host::boot_with(spec.clone(), [vpmu])?;
    for machine in [&*host, &*guest] {
        let count = number(machine, Cmd::new("count").unprivileged())?;
        assert!(count.abs_diff(100_000_000) < 100, "{count}");
        machine.sysctl("kernel.perf_event_paranoid", 3)?;
        let refused = machine.run(Cmd::new("count").unprivileged())?;
        assert!(refused.stderr.contains("Permission denied"), "{refused}");
    }

    let (_host, [alone]) = Host::boot_with(spec, [GuestSpec::default()])?;
    assert_eq!(alone.run(Cmd::new("count"))?.status, 1);
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_neighbour_steals_from_the_guest() -> Result<()> {
    let work = "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done";
    let steal = Cmd::new("awk").args(["NR == 1 {print $9}", "/proc/stat"]);
    for arch in [Arch::Arm64, Arch::Amd64] {
        let (host, [guest]) = Host::boot_with(host(arch), [GuestSpec::default()])?;
        let _neighbour = host.steal()?;
        let before = number(&guest, steal.clone())?;
        guest.check(Cmd::sh(work))?;
        assert!(number(&guest, steal.clone())? > before, "{arch}");
    }
    Ok(())
}

#[test]
fn a_guest_has_debians_papi_and_its_kernels_config() -> Result<()> {
    let (_host, [guest]) = Host::boot_with(host(Arch::Arm64), [GuestSpec::default()])?;
    let version = guest.check(Cmd::new("papi_version").upstream())?;
    assert!(version.contains("7.0.0"), "{version}");
    let config = guest.check(Cmd::sh("grep PARAVIRT= /boot/config-$(uname -r)"))?;
    assert_eq!(config, "CONFIG_PARAVIRT=y\n");
    Ok(())
}

#[test]
fn jobs_can_be_watched_signalled_and_timed_out() -> Result<()> {
    let host = Host::boot(host(Arch::Arm64))?;
    let script = "trap 'echo bye; exit 3' TERM; echo $$; echo ready >&2; sleep 9999d & wait";
    let mut job = host.spawn(Cmd::sh(script))?;
    let pid = job.wait_for("ready")?.stdout;
    assert_eq!(pid, format!("{}\n", job.pid()));
    assert!(job.is_running()?);
    job.signal(Signal::TERM)?;
    let output = job.wait()?;
    assert_eq!((output.status, output.stdout), (3, pid + "bye\n"));

    let dropped = host.spawn(Cmd::new("sleep").arg("9999d"))?.pid();
    assert!(host.read(&format!("/proc/{dropped}/stat")).is_err());

    let endless = Cmd::sh("while :; do :; done").timeout(Duration::from_millis(200));
    assert!(matches!(host.run(endless), Err(Error::Timeout { .. })));
    assert_eq!(host.run(Cmd::sh("kill -SEGV $$"))?.status, 139);
    Ok(())
}

#[test]
fn every_start_is_fresh() -> Result<()> {
    let first = Host::boot(host(Arch::Arm64))?;
    first.write("notes/a", "text")?;
    assert_eq!(first.read("notes/a")?, b"text");
    assert!(Host::boot(host(Arch::Arm64))?.read("notes/a").is_err());
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_second_guest_has_a_disk_and_a_tap_and_survives_a_new_qemu() -> Result<()> {
    let (host, [first]) = Host::boot_with(host(Arch::Arm64), [GuestSpec::default()])?;
    let clash = host.start_guest(GuestSpec::default()).err().unwrap();
    assert!(clash.to_string().contains("guest cid"), "{clash}");

    let second = host.start_guest(GuestSpec {
        name: "it's, \"odd\"".into(),
        cid: 4,
        vcpus: 2,
        disk: true,
        tap: true,
        ..GuestSpec::default()
    })?;
    let threads = host.check(Cmd::sh(format!("cat /proc/{}/task/*/comm", second.pid()?)))?;
    assert!(threads.contains("CPU 1/KVM"), "{threads}");
    assert_eq!(second.monitor("info name")?.trim(), second.spec().name);
    assert_eq!(second.read("/sys/block/vda/size")?, b"131072\n");
    second.check(Cmd::sh("printf kept | dd of=/dev/vda conv=fsync"))?;

    let old_qemu = second.pid()?;
    let mut job = second.spawn(Cmd::new("sleep").arg("9999d"))?;
    second.save_and_restore()?;
    assert_ne!(second.pid()?, old_qemu);
    assert!(job.is_running()?);
    assert_eq!(second.check(Cmd::sh("head -c 4 /dev/vda"))?, "kept");
    second.check(Cmd::sh(format!("ping -c 1 {}", second.host_address())))?;

    second.monitor("stop")?;
    assert!(second.monitor("info status")?.contains("paused"));
    second.stop()?;
    assert!(matches!(
        second.run(Cmd::new("true")),
        Err(Error::Down { .. })
    ));
    assert_eq!(first.check(Cmd::new("hostname"))?, "guest\n");
    Ok(())
}
