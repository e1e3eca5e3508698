//! The figures of `docs/evidence.md`, over 10^9 cycles.

use anyhow::Result;
use vpapi_lab::{AGENT_CONFIG, Arch, GuestSpec, Host, HostSpec, Like};
use vpapi_tests::{Place, Places, command, host_spec};

use crate::lab::record;
use crate::support::{Sampled, THIRDS, assert_thirds, neighbour, shares};

const WORK: u64 = 1_000_000_000;

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_profile_is_within_two_points_beside_busy_neighbours() -> Result<()> {
    let lab = Places::boot(&["sampled"])?;
    let _on_the_host = lab.host.steal()?;
    for place in Place::COUNTING {
        let _beside = (place != Place::Bare)
            .then(|| neighbour(lab.at(place, "").0))
            .transpose()?;
        assert_thirds(&record(&lab, place, "-e PAPI_TOT_CYC", WORK)?, 2.0);
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_thousand_thresholds_give_a_thousand_calls() -> Result<()> {
    let lab = Places::boot(&["sampled"])?;
    let line = format!("sampled {WORK} overflow PAPI_TOT_CYC 1000000");
    for (place, percent) in [(Place::Bare, 1), (Place::Vpmu, 1), (Place::Broker, 3)] {
        let sampled = Sampled::at(&lab, place, &line)?;
        sampled.assert_calls(1000, percent);
        sampled.assert_thirds(2.0);
        let threads = "sampled 100000000 threads PAPI_TOT_CYC 300000";
        Sampled::at(&lab, place, threads)?.assert_calls(1000, percent);
    }
    let _neighbours = (lab.host.steal()?, neighbour(&lab.plain)?);
    let crowded = Sampled::at(&lab, Place::Broker, &line)?;
    crowded.assert_calls(1000, 3);
    crowded.assert_thirds(2.0);
    assert!(crowded.doubtful < 10);
    // The neighbours interrupt many of the marks that align the clocks.
    let software = format!("sampled {WORK} software PAPI_TOT_CYC 1000000");
    for sampled in [crowded, Sampled::at(&lab, Place::Broker, &software)?] {
        assert!(sampled.counted.abs_diff(WORK) < WORK / 200, "{sampled:?}");
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn samples_follow_threads_across_vcpus() -> Result<()> {
    let spec = GuestSpec {
        vcpus: 2,
        pmu: false,
        ..GuestSpec::default()
    };
    let (host, [guest]) = Host::boot_with(host_spec(Arch::Arm64, &["sampled"])?, [spec])?;
    let _agent = host.start_agent(AGENT_CONFIG)?;
    let _neighbour = neighbour(&guest)?;
    let script = "taskset 1 sampled 100000000 & taskset 2 sampled 100000000; wait";
    guest.check(
        command("vpapi record -c 200000 -- sh -c")
            .arg(script)
            .brokered(),
    )?;
    let report = guest.check(command("vpapi report"))?;
    print!("{report}");
    assert!(!report.contains("missing"));
    assert_thirds(&shares(&report), 2.0);
    let line = "sampled 100000000 threads PAPI_TOT_CYC 300000";
    Sampled::parse(&guest.check(command(line).brokered())?)?.assert_calls(1000, 3);
    Ok(())
}

/// That host runs on this machine's time, so only the order is sure.
#[test]
#[ignore = "slow: run by make test-slow"]
fn a_host_with_no_pmu_samples_a_clock_through_the_broker() -> Result<()> {
    let spec = HostSpec {
        like: Some(Like::NoPmu),
        ..host_spec(Arch::Amd64, &["sampled"])?
    };
    let (host, [guest]) = Host::boot_with(spec, [GuestSpec::default()])?;
    let _agent = host.start_agent(AGENT_CONFIG)?;
    let record = command("vpapi record -e perf::TASK-CLOCK -F 200 -- sampled 2000000000");
    guest.check(record.brokered().env("VPAPI_SOURCE", "broker"))?;
    let report = guest.check(command("vpapi report"))?;
    let shares = shares(&report);
    let [sixty, thirty, ten] = THIRDS.map(|(name, _)| shares[name]);
    assert!(report.contains("from the broker"), "{report}");
    assert!(
        sixty > thirty && thirty > ten && sixty + thirty + ten > 90.0,
        "{report}"
    );
    Ok(())
}
