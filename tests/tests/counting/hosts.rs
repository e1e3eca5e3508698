//! Hosts on which some of the exits that the broker would use do not happen.

use anyhow::Result;
use vpapi_lab::{AGENT_CONFIG, Arch, Cmd, GuestSpec, Host, HostSpec, Like};
use vpapi_tests::{Measured, NEIGHBOURS, command, host_spec};

/// More than the instructions besides the loop: the library's, and those of 20 calls to sleep.
const OWN_COST: i64 = 5000;

/// Checks the bounds beside each neighbour. Gives what `selftest` says, and the interrupts to
/// itself for which the guest exited.
fn count_beside_neighbours(arch: Arch, like: Option<Like>, percent: f64) -> Result<(String, u64)> {
    let spec = HostSpec {
        like,
        ..host_spec(arch, &["count"])?
    };
    let (host, [guest]) = Host::boot_with(spec, [GuestSpec::default()])?;
    let selftest = host.check(command("vpapi-agent selftest"))?;
    let _agent = host.start_agent(AGENT_CONFIG)?;
    let trace = |script: &str| host.check(Cmd::sh(script).dir("/sys/kernel/tracing"));
    if arch == Arch::Amd64 {
        trace("cd events/kvm/kvm_msr; echo 'ecx == 0x83f' > filter; echo 1 > enable")?;
    }
    for neighbour in NEIGHBOURS {
        for (seed, how) in ["", " -z 20"].into_iter().enumerate() {
            let line = format!("count -n 50000000 -N {neighbour} -s {seed}{how}");
            let count = Measured::first(&guest, command(&line).brokered())?;
            count.assert_within(percent, "broker");
            count.assert_allows(OWN_COST);
            count.assert_width(100.0);
        }
    }
    Ok((
        selftest,
        trace("grep -c kvm_msr trace || true")?.trim().parse()?,
    ))
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn bounds_hold_where_marks_do_not_trap() -> Result<()> {
    let (selftest, _) = count_beside_neighbours(Arch::Arm64, Some(Like::Graviton), 1.0)?;
    assert!(selftest.contains("they do not exit"), "{selftest}");
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn bounds_hold_where_switches_do_not_exit() -> Result<()> {
    let (_, usual) = count_beside_neighbours(Arch::Amd64, None, 1.0)?;
    // Here a switch between two ticks falls inside a run, which is then shared out by an estimate.
    let (_, with_apicv) = count_beside_neighbours(Arch::Amd64, Some(Like::Apicv), 2.0)?;
    assert!(
        usual > 100 && with_apicv == 0,
        "{usual} and {with_apicv} exits"
    );
    Ok(())
}
