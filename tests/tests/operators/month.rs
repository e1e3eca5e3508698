//! A seeded month of a small fleet, as Prometheus would hold it, is billed right or says what is missing.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::prometheus::Prometheus;
use crate::usage::usage;

/// 2026-09-29. The period is the 30 days from two days later.
const START: u64 = 1_790_640_000;
const STEP: u64 = 300;
const DAY: u64 = 86_400 / STEP;
const PERIOD: std::ops::Range<u64> = 2 * DAY..32 * DAY;
const END: u64 = 33 * DAY;
const HOSTS: usize = 3;
const TOLERANCE: f64 = 0.005;

/// One VMM's process. A migration ends one, and starts another with the same UUID.
struct Life {
    tenant: usize,
    host: usize,
    first: u64,
    /// The CPU time that the kernel has counted at each step from `first` on.
    seconds: Vec<u64>,
}

impl Life {
    fn last(&self) -> u64 {
        self.first + self.seconds.len() as u64 - 1
    }

    fn at(&self, step: u64) -> u64 {
        let index = step.clamp(self.first, self.last()) - self.first;
        self.seconds[usize::try_from(index).expect("it is small")]
    }
}

/// Each tenant's VM starts, stops, is resized and migrates.
fn lives(random: &mut Rng) -> Vec<Life> {
    let mut lives = Vec::new();
    for tenant in 0..8 {
        let mut first = random.u64(0..4 * DAY);
        while first < END {
            let mut vcpus = 2;
            let mut seconds = vec![0];
            for _ in 0..random.u64(DAY / 2..14 * DAY).min(END - first) {
                if random.u64(0..500) == 0 {
                    vcpus = random.u64(1..=8);
                }
                seconds.push(seconds[seconds.len() - 1] + random.u64(0..=vcpus * STEP));
            }
            let life = Life {
                tenant,
                host: random.usize(0..HOSTS),
                first,
                seconds,
            };
            let pause = if random.bool() { 0 } else { random.u64(1..DAY) };
            first = life.last() + pause + u64::from(life.last() == END);
            lives.push(life);
        }
    }
    lives
}

fn step_of(date: &str) -> Result<u64> {
    let time = humantime::parse_rfc3339(date)?.duration_since(std::time::UNIX_EPOCH)?;
    Ok((time.as_secs() - START) / STEP)
}

fn bill_a_month(seed: u64) -> Result<[usize; 2]> {
    let mut random = Rng::with_seed(seed);
    let lives = lives(&mut random);
    // An agent is killed or its host cannot be reached, for minutes or for days. Its totals go on.
    let mut outages = Vec::new();
    for longest in [3, 3, 12, DAY, DAY, 3 * DAY, 3 * DAY] {
        let from = random.u64(0..END);
        outages.push((random.usize(0..HOSTS), from..from + random.u64(1..longest)));
    }
    let is_scraped = |host, step| {
        !outages
            .iter()
            .any(|(down, steps)| *down == host && steps.contains(&step))
    };
    let relabelled = random.u64(PERIOD);
    let second_replica = random.u64(0..END / 2)..random.u64(END / 2..END);

    let mut samples = String::new();
    for (metric, labels) in [
        ("info", ""),
        ("start_time_seconds", ""),
        ("run_seconds_total", ""),
        ("state", ",state=\"ended\""),
    ] {
        for (id, life) in lives.iter().enumerate() {
            for (replica, steps) in [("one", 0..END), ("two", second_replica.clone())] {
                for step in (life.first..=life.last())
                    .filter(|step| steps.contains(step) && is_scraped(life.host, *step))
                {
                    let value = match metric {
                        "state" if step != life.last() => continue,
                        "start_time_seconds" => START + life.first * STEP,
                        "run_seconds_total" => life.at(step),
                        _ => 1,
                    };
                    let Life { tenant, host, .. } = life;
                    let target = format!(
                        "instance=\"{host}.{}\",replica=\"{replica}\"",
                        step < relabelled
                    );
                    let own = format!("vm=\"t{tenant}\",vm_id=\"{id}\",uuid=\"u{tenant}\"{labels}");
                    writeln!(
                        samples,
                        "vpapi_vm_{metric}{{{own},{target}}} {value} {}",
                        START + step * STEP
                    )?;
                }
            }
        }
    }
    let prometheus = Prometheus::holding(&(samples + "# EOF\n"))?;
    let rows = usage(&prometheus, "--since 2026-10-01 --until 2026-10-31")?;
    let rows: BTreeMap<_, _> = rows.iter().map(|row| (row["vm"].clone(), row)).collect();

    let mut counts = [0; 2];
    for tenant in 0..8 {
        let row = rows
            .get(&format!("t{tenant}"))
            .context("a tenant has no row")?;
        let mut missing = Vec::new();
        for stretch in row["missing"].split_whitespace() {
            let (from, to) = stretch.split_once('/').context("no stretch")?;
            missing.push(step_of(from)?..step_of(to)?);
        }
        let mut truth = 0;
        for life in lives.iter().filter(|life| life.tenant == tenant) {
            // What is said to be missing is one life's: the first or the last part of it that was not scraped.
            let seen: Vec<_> = (life.first..=life.last())
                .filter(|&step| is_scraped(life.host, step))
                .collect();
            let seen = seen
                .iter()
                .filter(|step| (PERIOD.start + 1..=PERIOD.end).contains(step));
            let Some((&first, &last)) = seen.clone().min().zip(seen.max()) else {
                continue;
            };
            let from = if missing.contains(&(PERIOD.start..first)) {
                first
            } else {
                PERIOD.start
            };
            let to = if missing.contains(&(last..PERIOD.end)) {
                last
            } else {
                PERIOD.end
            };
            truth += life.at(to) - life.at(from);
        }
        let error = row["cpu_seconds"].parse::<f64>()? / truth as f64 - 1.0;
        assert!(error.abs() <= TOLERANCE, "seed {seed}: {error} in {row:?}");
        counts[usize::from(!missing.is_empty())] += 1;
    }
    Ok(counts)
}

#[test]
fn each_tenant_is_billed_within_half_a_percent_but_for_what_is_said_to_be_missing() -> Result<()> {
    let [whole, partial] = bill_a_month(1)?;
    assert!(whole > 0 && partial > 0, "{whole} and {partial}");
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn so_it_is_in_ten_more_months() -> Result<()> {
    (2..12).try_for_each(|seed| {
        bill_a_month(seed).map(|counts| println!("whole and partial: {counts:?}"))
    })
}
