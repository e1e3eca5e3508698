//! Runs one program against our libpapi and Debian's, in the same boot, and prints the costs.

use std::collections::HashMap;

use anyhow::{Context, Result};
use vpapi_tests::{Place, Places, table, thousands};

/// Each call's name, median and 99th percentile, from the output of `cost.c`.
fn costs(output: &str) -> Result<Vec<(String, (i64, i64))>> {
    let row = |line: &str| {
        let [name, median, tail] = line.split('\t').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some((name.to_owned(), (median.parse().ok()?, tail.parse().ok()?)))
    };
    output
        .lines()
        .map(|line| row(line).with_context(|| format!("cannot read {line:?}")))
        .collect()
}

fn main() -> Result<()> {
    let lab = Places::boot(&["cost"])?;
    let mut rows = table(
        &["place", "call", "vpapi", "p99", "PAPI 7.0", "p99", "ratio"],
        2,
    );
    for place in Place::ALL {
        eprintln!("measuring: {}", place.title());
        // Upstream has no presets for the lab's CPU.
        let (machine, cmd) = lab.at(place, "cost perf::INSTRUCTIONS perf::CYCLES");
        let ours = costs(&machine.check(cmd.clone())?)?;
        let theirs: HashMap<_, _> = costs(&machine.check(cmd.upstream())?)?
            .into_iter()
            .collect();
        for (call, (median, tail)) in ours {
            let upstream = match theirs.get(&call) {
                _ if call.starts_with("floor") => Default::default(),
                Some(&(other, other_tail)) => [
                    thousands(other),
                    thousands(other_tail),
                    format!("{:.1}x", other as f64 / median as f64),
                ],
                None => ["cannot".into(), String::new(), String::new()],
            };
            rows.add_row(
                [
                    place.title().into(),
                    call,
                    thousands(median),
                    thousands(tail),
                ]
                .into_iter()
                .chain(upstream),
            );
        }
    }
    println!(
        "\nInstructions for each call in the arm64 lab: medians, and 99th percentiles.\n\n{rows}\n"
    );
    println!(
        "The lab does not trap a guest's reads of its vPMU. Real hosts do, so there they cost more."
    );
    Ok(())
}
