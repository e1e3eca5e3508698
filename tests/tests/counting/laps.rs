//! Through the broker, regions are marked at once and counted later.

use anyhow::Result;
use vpapi_lab::{AGENT_CONFIG, Cmd};
use vpapi_tests::{Measured, Places};

fn script(line: &str) -> Cmd {
    let script = format!("set -e; rm -rf papi_hl_output*; {line}; cat papi_hl_output*/*");
    Cmd::sh(script)
        .brokered()
        .env("PAPI_EVENTS", "PAPI_TOT_INS")
}

/// Checks that there are `count` regions, and gives the share of them that are within 1%.
/// Any other must say that it is not exact.
#[track_caller]
fn within_a_percent(what: &str, regions: &[Measured], count: usize) -> f64 {
    assert_eq!(regions.len(), count, "{what}");
    assert!(regions.iter().all(|region| region.source == "broker"));
    let (near, far): (Vec<_>, Vec<_>) = regions
        .iter()
        .partition(|region| region.error().abs() <= 1.0);
    let mut errors: Vec<_> = regions.iter().map(|region| region.error().abs()).collect();
    errors.sort_by(f64::total_cmp);
    let exact = regions.iter().filter(|region| region.is_exact()).count();
    println!(
        "{what}: {} of {count} within 1%, {exact} exact; median error {:.2}%, worst {:.2}%",
        near.len(),
        errors[count / 2],
        errors[count - 1]
    );
    for region in far {
        region.assert_allows(region.truth / 100);
    }
    near.len() as f64 / count as f64
}

#[test]
fn short_regions_read_true_however_they_are_marked() -> Result<()> {
    let lab = Places::boot(&["laps"])?;
    for (what, line, count) in [
        ("alone", "laps 500 100000", 500),
        ("fallback", "VPAPI_MARKS=off laps 300 100000", 300),
        ("stray exits", "laps 300 100000 strays", 300),
        (
            "two processes",
            "laps 300 100000 & laps 300 100000; wait",
            600,
        ),
        ("two threads", "laps 300 100000 threads", 600),
        ("nested", "laps 250 500000 nested", 251),
    ] {
        let regions = Measured::regions(&lab.plain.check(script(line))?)?;
        assert!(within_a_percent(what, &regions, count) >= 0.98, "{what}");
    }
    Ok(())
}

#[test]
fn long_regions_beside_a_neighbour_and_regions_without_perf_read_true() -> Result<()> {
    let lab = Places::boot(&["laps"])?;
    let long = Measured::regions(&lab.plain.check(script("laps 4 10000000 syscalls"))?)?;
    assert_eq!(within_a_percent("long", &long, 4), 1.0);

    lab.plain.sysctl("kernel.perf_event_paranoid", 3)?;
    lab.plain.check(Cmd::sh("rm -rf papi_hl_output*"))?;
    let blind = Measured::regions(&lab.plain.check(script("laps 300 100000").unprivileged())?)?;
    assert!(within_a_percent("without perf", &blind, 300) >= 0.9);
    Ok(())
}

#[test]
fn regions_that_the_agent_lost_have_a_gap_and_later_ones_are_right() -> Result<()> {
    let mut lab = Places::boot(&["laps"])?;
    let mut job = lab.plain.spawn(script("laps 2000 200000"))?;
    lab.host.check(Cmd::sh("usleep 200000"))?;
    lab.agent.kill()?;
    lab.agent = lab.host.start_agent(AGENT_CONFIG)?;
    let regions = Measured::regions(&job.wait()?.stdout)?;
    within_a_percent("restart", &regions, 2000);
    assert!(regions.iter().any(|region| region.gap != 0));
    assert!(regions.iter().filter(|region| region.is_exact()).count() > 1000);
    Ok(())
}
