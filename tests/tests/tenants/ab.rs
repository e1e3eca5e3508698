//! `vpapi ab`, and several records as the repeats of `compare`.

use anyhow::Result;
use serde_json::Value;
use vpapi_lab::{Arch, Cmd};
use vpapi_tests::{Place, Places, host_spec, stdout};

use crate::support::*;

#[test]
fn three_percent_more_work_fail_the_gate_on_time_and_on_a_count() -> Result<()> {
    let lab = Places::boot_with(host_spec(Arch::Amd64, &["planted"])?)?;
    for (on, amount, status, percent) in [
        ("real", 206, 3, 3.0),
        ("PAPI_TOT_INS", 206, 3, 3.0),
        ("cpu", 200, 0, 0.0),
    ] {
        let script = format!(
            "vpapi ab --json --on {on} --fail-above 2 'planted compute 200000000' 'planted compute {amount}000000'"
        );
        let (machine, cmd) = lab.send(Place::Broker, Cmd::sh(format!("PATH=$PATH:$PWD; {script}")));
        let output = machine.run(cmd)?;
        assert_eq!(output.status, status, "{output}");
        let found = number(&serde_json::from_str::<Value>(&output.stdout)?["percent"]["value"]);
        assert!((found - percent).abs() < 0.5, "{output}");
    }
    Ok(())
}

#[test]
fn the_order_varies_and_the_runs_are_kept_when_one_fails() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = "vpapi ab --within 0 -o a.json b.json 'printf a >> log' 'printf b >> log; [ $(wc -c < log) -lt 61 ]'";
    let output = run(&mut job(&folder, script)?)?;
    assert_eq!(output.status, 1);
    assert_says(&output.stderr, "failed with status 1");
    let log = std::fs::read(folder.path().join("log"))?;
    let pairs = std::collections::BTreeSet::from_iter(log.chunks_exact(2));
    assert_eq!(Vec::from_iter(pairs), [b"ab", b"ba"]);
    let runs = &read_json(folder.path().join("b.json"))?["runs"];
    assert_eq!(runs.as_array().map(Vec::len), Some(30));
    Ok(())
}

#[test]
fn several_records_are_repeats() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (name, seconds) in [("a1", 1), ("a2", 1), ("b1", 2), ("b2", 2)] {
        std::fs::write(
            folder.path().join(name),
            constructed_record(seconds * 1_000_000_000, 1000),
        )?;
    }
    let runs = read_json(folder.path().join("a1"))?["runs"]
        .as_array()
        .map_or(0, Vec::len)
        * 2;
    let output = stdout(&mut vpapi_in(&folder, "compare a1 a2 --vs b1 b2")?)?;
    assert_says(
        &output,
        &format!("b1 and 1 more against a1 and 1 more ({runs} and {runs} runs)"),
    );
    assert_says(&output, "slower");
    assert_says(
        &run(&mut vpapi_in(&folder, "compare a1 a1 --vs b1")?)?.stderr,
        "given twice",
    );
    Ok(())
}
