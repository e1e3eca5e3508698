//! The broker under older kernels: on both sides, and on either side beside the usual one.

use anyhow::Result;
use vpapi_lab::{AGENT_CONFIG, Arch, Cmd, GuestSpec, Host, HostSpec, Kernel};
use vpapi_tests::{Measured, command, host_spec};

/// How a kernel's release begins.
fn release(kernel: Kernel) -> &'static str {
    match kernel {
        Kernel::V6_1Oldest => "6.1.0-",
        Kernel::V6_12_88 => "6.12.88+",
        _ => "6.12.",
    }
}

fn assert_brokers(on_host: Kernel, in_guest: Kernel) -> Result<()> {
    let spec = HostSpec {
        kernel: on_host,
        guest_kernel: Some(in_guest),
        ..host_spec(Arch::Amd64, &["count", "laps"])?
    };
    let (host, [guest]) = Host::boot_with(spec, [GuestSpec::default()])?;
    for (machine, kernel) in [(&*host, on_host), (&*guest, in_guest)] {
        let running = machine.check(command("uname -r"))?;
        assert!(running.starts_with(release(kernel)), "{running}");
    }
    let _agent = host.start_agent(AGENT_CONFIG)?;
    let _neighbour = host.steal()?;

    // Each read is a round trip with short messages, and adds 600 instructions.
    let reads = command("count -n 100000000 -r 5000000 -N sleep").brokered();
    let count = Measured::first(&guest, reads)?;
    count.assert_within(0.05, "broker");
    count.assert_allows(20 * 1_500);
    count.assert_width(5.0);

    // Regions go in long messages.
    let script = "PAPI_EVENTS=PAPI_TOT_INS laps 500 1000000 && cat papi_hl_output/*";
    let regions = Measured::regions(&guest.check(Cmd::sh(script).brokered())?)?;
    assert_eq!(regions.len(), 500);
    for region in regions {
        region.assert_allows(3_000);
        region.assert_width(20.0);
    }
    Ok(())
}

fn assert_brokers_on_each_side(older: Kernel) -> Result<()> {
    assert_brokers(older, older)?;
    assert_brokers(older, Kernel::default())?;
    assert_brokers(Kernel::default(), older)
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_broker_counts_with_linux_6_12_88_on_each_side() -> Result<()> {
    assert_brokers_on_each_side(Kernel::V6_12_88)
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn the_broker_counts_with_the_oldest_linux_6_1_on_each_side() -> Result<()> {
    assert_brokers_on_each_side(Kernel::V6_1Oldest)
}
