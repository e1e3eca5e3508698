//! The ledger of one run, and the JSON of `stat`, `show` and `report`.

use std::net::TcpListener;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use vpapi_tests::{Program, Target, stdout};

use crate::support::*;

const SLEEPS: [&str; 7] = [
    "disk", "memory", "network", "pipe", "lock", "timer", "device",
];

/// The summary of `command`, after the shell has run `before`.
fn summary(folder: &Path, before: &str, command: &str) -> Result<Value> {
    let script = format!("{before} vpapi stat --json -o run.json -- {command} 2>&1 > /dev/null");
    let summary: Value = serde_json::from_str(&stdout(&mut job(folder, &script)?)?)?;
    assert_eq!(summary["format"], "vpapi-summary");
    let shown = stdout(&mut vpapi_in(folder, "show --json run.json")?)?;
    assert_eq!(
        summary["ledger"],
        serde_json::from_str::<Value>(&shown)?["ledger"]
    );
    Ok(summary)
}

fn lines(summary: &Value) -> &[Value] {
    summary["ledger"]["lines"].as_array().expect("a ledger")
}

#[track_caller]
fn finding<'a>(summary: &'a Value, id: &str) -> &'a Value {
    let findings = summary["findings"].as_array().expect("findings");
    let found = findings.iter().find(|finding| finding["id"] == id);
    found.unwrap_or_else(|| panic!("no {id} in {summary:#}"))
}

#[test]
fn each_sleep_is_in_its_own_line_and_a_peer_is_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let peer = silent.local_addr()?;
    let request = format!("curl -s --noproxy '*' http://{peer}");
    for (kind, command) in [
        ("timer", "sleep 9"),
        ("pipe", "cat <&3"),
        ("lock", "flock . flock . true"),
        ("network", &request),
    ] {
        let command = format!("timeout 1.5 {command}");
        let before = "rm -f fifo; mkfifo fifo; exec 3<> fifo; !";
        let summary = summary(folder.path(), before, &command)?;
        let all_ns: f64 = lines(&summary).iter().map(|line| number(&line["ns"])).sum();
        let wall_ns = &summary["record"]["runs"][0]["values"]["wall_ns"]["value"];
        assert_near(all_ns, number(wall_ns), 0.001);
        let is_sleep = |line: &&Value| SLEEPS.iter().any(|kind| line["cause"] == *kind);
        let sleeps = lines(&summary).iter().filter(is_sleep);
        let longest = sleeps.max_by(|a, b| number(&a["ns"]).total_cmp(&number(&b["ns"])));
        assert_eq!(longest.expect("lines")["cause"], kind, "{summary:#}");
        if kind == "network" {
            assert_says(
                &finding(&summary, "network")["evidence"].to_string(),
                &peer.to_string(),
            );
        }
    }
    Ok(())
}

#[test]
fn a_job_that_waits_for_its_gpu_or_starves_it_is_told_so() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let planted = Program::new("planted").build(Target::Native)?;
    let build = "gcc -shared -fPIC -o libnvidia-ml.so.1 \"$CHECKOUT\"/tests/programs/fake_nvml.c
        cp libnvidia-ml.so.1 libcuda.so.1; echo 0 > energy";
    stdout(&mut job(&folder, build)?)?;
    for (id, percent) in [("gpu", 95), ("gpu_starved", 10)] {
        let before =
            format!("LD_LIBRARY_PATH=$PWD FAKE_NVML_ENERGY=energy FAKE_NVML_BUSY={percent}");
        let spin = format!(
            "env LD_PRELOAD=libcuda.so.1 {} compute 6000000000",
            planted.display()
        );
        finding(&summary(folder.path(), &before, &spin)?, id);
    }
    Ok(())
}

#[test]
fn a_profile_has_its_functions_in_json() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let planted = Program::new("planted").build(Target::Native)?;
    let script = "vpapi record -e perf::TASK-CLOCK -- $PLANTED compute 2000000000 > /dev/null; vpapi report --json";
    let json: Value =
        serde_json::from_str(&stdout(job(&folder, script)?.env("PLANTED", planted))?)?;
    assert_eq!(json["format"], "vpapi-profile");
    let hottest = &json["profile"]["functions"][0];
    assert_says(&hottest["file"].to_string(), "planted");
    assert!(number(&hottest["percent"]) > 80.0, "{json:#}");
    Ok(())
}
