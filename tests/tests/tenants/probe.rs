//! `vpapi probe`. Exits are measured only in the lab.

use anyhow::Result;
use serde_json::Value;
use vpapi_lab::{Arch, Cmd};
use vpapi_tests::{Place, Places, host_spec, stdout};

use crate::support::*;

#[test]
fn every_figure_has_its_interval_and_two_records_compare() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let table = stdout(&mut vpapi_in(
        &folder,
        "probe --skip exit --rounds 6 -o here.json",
    )?)?;
    assert_eq!(table, stdout(&mut vpapi_in(&folder, "show here.json")?)?);
    let mut probe = read_json(folder.path().join("here.json"))?;
    let figures = probe["figures"].as_object().expect("figures");
    assert!(
        figures.len() >= 10 && !figures.contains_key("exit_ns"),
        "{probe}"
    );
    for figure in figures.values() {
        assert!(
            [&figure["low"], &figure["value"], &figure["high"]]
                .map(number)
                .is_sorted(),
            "{probe}"
        );
    }

    let latency = probe["figures"]["latency_ns"]
        .as_object_mut()
        .expect("a latency");
    for value in latency.values_mut() {
        *value = (1000.0 * number(value)).into();
    }
    // As an editor on Windows would save it.
    let other = format!("\u{feff}{probe:#}").replace('\n', "\r\n");
    std::fs::write(folder.path().join("there.json"), other)?;
    let output = stdout(&mut vpapi_in(&folder, "compare here.json there.json")?)?;
    let changed = Vec::from_iter(output.lines().filter(|line| line.contains("times as long")));
    assert!(
        matches!(changed[..], [line] if line.contains("memory latency") && line.contains("1000.0")),
        "{output}"
    );

    probe["version"] = 2.into();
    std::fs::write(folder.path().join("later.json"), probe.to_string())?;
    let refusal = run(&mut vpapi_in(&folder, "compare here.json later.json")?)?;
    assert_says(&refusal.stderr, "it is a probe of version 2");
    Ok(())
}

/// The emulator runs an instruction in each nanosecond, and its time-stamp counter counts those.
#[test]
fn the_clock_and_an_exit_are_the_emulators() -> Result<()> {
    let lab = Places::boot_with(host_spec(Arch::Amd64, &["exits"])?)?;
    let (guest, _) = lab.at(Place::Alone, "true");
    let probe = guest.check(Cmd::sh("vpapi probe --only clock,exit --rounds 6 --json"))?;
    let figures = &serde_json::from_str::<Value>(&probe)?["figures"];
    let ticks: f64 = guest.check(Cmd::new("./exits"))?.trim().parse()?;
    println!("{figures}, and an exit takes {ticks} ticks");
    assert_near(number(&figures["clock_hz"]["value"]), 1e9, 2.0);
    assert_near(number(&figures["exit_ns"]["value"]), ticks, 2.0);
    Ok(())
}
