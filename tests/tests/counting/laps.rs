//! Through the broker, regions are marked at once and counted later.

use anyhow::{Context, Result};
use serde_json::Value;
use vpapi_lab::{AGENT_CONFIG, Cmd};
use vpapi_tests::Places;

/// A region of `laps.c`, whose name is its length.
#[derive(Debug)]
struct Region {
    truth: i64,
    value: i64,
    /// `null` if the value is exact.
    quality: Value,
}

impl Region {
    fn error(&self) -> f64 {
        100.0 * (self.value - self.truth) as f64 / self.truth as f64
    }
}

fn script(line: &str) -> Cmd {
    let script = format!("set -e; rm -rf papi_hl_output*; {line}; cat papi_hl_output*/*");
    Cmd::sh(script)
        .brokered()
        .env("PAPI_EVENTS", "PAPI_TOT_INS")
}

fn regions(reports: &str) -> Result<Vec<Region>> {
    let number = |value: &Value| value.as_str()?.parse().ok();
    let mut regions = Vec::new();
    for report in serde_json::Deserializer::from_str(reports).into_iter::<Value>() {
        let report = report?;
        assert_eq!(
            report["event_definitions"]["PAPI_TOT_INS"]["source"],
            "broker"
        );
        for thread in report["threads"]
            .as_object()
            .context("no threads")?
            .values()
        {
            for (id, region) in thread["regions"].as_object().context("no regions")? {
                regions.push(Region {
                    truth: number(&region["name"]).context("no name")?,
                    value: number(&region["PAPI_TOT_INS"]).context("no count")?,
                    quality: thread["quality"][id]["PAPI_TOT_INS"].clone(),
                });
            }
        }
    }
    Ok(regions)
}

/// Checks that there are `count` regions, and gives the share of them that are within 1%.
/// Any other must say that it is not exact.
#[track_caller]
fn within_a_percent(what: &str, regions: &[Region], count: usize) -> f64 {
    assert_eq!(regions.len(), count, "{what}");
    let (near, far): (Vec<_>, Vec<_>) = regions
        .iter()
        .partition(|region| region.error().abs() <= 1.0);
    let mut errors: Vec<_> = regions.iter().map(|region| region.error().abs()).collect();
    errors.sort_by(f64::total_cmp);
    let exact = regions
        .iter()
        .filter(|region| region.quality.is_null())
        .count();
    println!(
        "{what}: {} of {count} within 1%, {exact} exact; median error {:.2}%, worst {:.2}%",
        near.len(),
        errors[count / 2],
        errors[count - 1]
    );
    for region in far {
        let bound = |key| {
            region.quality[key]
                .as_str()
                .and_then(|bound| bound.parse::<i64>().ok())
        };
        let holds = bound("low").is_some_and(|low| low <= region.truth + region.truth / 100)
            && bound("high").is_none_or(|high| high >= region.truth);
        assert!(holds, "{what}: {region:?}");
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
        let regions = regions(&lab.plain.check(script(line))?)?;
        assert!(within_a_percent(what, &regions, count) >= 0.98, "{what}");
    }
    Ok(())
}

#[test]
fn long_regions_beside_a_neighbour_and_regions_without_perf_read_true() -> Result<()> {
    let lab = Places::boot(&["laps"])?;
    let long = regions(&lab.plain.check(script("laps 4 10000000 syscalls"))?)?;
    assert_eq!(within_a_percent("long", &long, 4), 1.0);

    lab.plain.sysctl("kernel.perf_event_paranoid", 3)?;
    lab.plain.check(Cmd::sh("rm -rf papi_hl_output*"))?;
    let blind = regions(&lab.plain.check(script("laps 300 100000").unprivileged())?)?;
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
    let regions = regions(&job.wait()?.stdout)?;
    within_a_percent("restart", &regions, 2000);
    assert!(
        regions
            .iter()
            .any(|region| region.quality["gap"].is_string())
    );
    assert!(
        regions
            .iter()
            .filter(|region| region.quality.is_null())
            .count()
            > 1000
    );
    Ok(())
}
