//! Findings that name a function, and the kind of its code.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use vpapi_tests::{Program, Target, stdout};

use crate::support::*;

/// The summary of `kinds WORK`, built with this level of optimisation.
fn summary(folder: &Path, level: &str, work: &str) -> Result<Value> {
    let program = Program::new("kinds").flag("-fopenmp").flag(level);
    let script = format!(
        "OMP_WAIT_POLICY=active vpapi stat --profile --json -- $KINDS {work} 2>&1 > /dev/null"
    );
    let output = stdout(job(folder, &script)?.env("KINDS", program.build(Target::Native)?))?;
    Ok(serde_json::from_str(&output)?)
}

/// The commonest kind of the function's time.
fn kind_in<'a>(summary: &'a Value, name: &str) -> &'a str {
    let functions = summary["record"]["runs"][0]["profile"]["functions"].as_array();
    let is_it = |function: &&Value| {
        function["name"]
            .as_str()
            .is_some_and(|own| own.contains(name))
    };
    let function = functions.and_then(|all| all.iter().find(is_it));
    let kinds = function.and_then(|function| function["kinds"].as_object());
    let kinds = kinds.unwrap_or_else(|| panic!("no {name} in {summary:#}"));
    let commonest = kinds.iter().max_by_key(|(_, ns)| ns.as_u64());
    commonest.map_or("", |(kind, _)| kind)
}

#[test]
fn each_kind_of_code_is_recognised() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (level, work, function, kind) in [
        ("-O2", "stream", "triad", "memory"),
        ("-O2", "vectors", "multiply", "float128"),
        ("-O0", "vectors", "multiply", "unoptimised"),
        ("-O0", "stream", "triad", "unoptimised"),
        ("-O2", "barrier", "libgomp", "spinning"),
    ] {
        assert_eq!(
            kind_in(&summary(folder.path(), level, work)?, function),
            kind
        );
    }
    Ok(())
}

/// A record of one function that takes `seconds` in this kind of code, on a CPU with AVX-512.
fn record(seconds: i64, kind: &str) -> String {
    let ns = seconds * 1_000_000_000;
    let value = |value: i64| serde_json::json!({"value": value, "source": "kernel"});
    let run = serde_json::json!({
        "values": {"wall_ns": value(ns), "user_ns": value(ns), "on_cpu_ns": value(ns), "system_ns": value(0),
            "max_resident_bytes": value(1 << 30)},
        "profile": {"samples": 200, "kinds": {kind: ns},
            "functions": [{"name": "solve<T>", "file": "app", "kinds": {kind: ns}}]},
    });
    let machine = serde_json::json!({"vector_extensions": ["avx", "avx512f"]});
    serde_json::json!({"format": "vpapi-run", "version": 1, "machine": machine, "runs": [run]})
        .to_string()
}

fn probe(gigabytes: f64) -> String {
    let value = gigabytes * 1e9;
    let figures = serde_json::json!({"triad_bytes_per_second": {"value": value, "low": 0.99 * value, "high": 1.01 * value}});
    serde_json::json!({"format": "vpapi-probe", "version": 1, "machine": {}, "threads": 1, "figures": figures}).to_string()
}

#[test]
fn a_comparison_names_the_function_and_the_cause() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let write = |name, text| std::fs::write(folder.path().join(name), text);
    write("fast.json", probe(20.0))?;
    write("slow.json", probe(10.0))?;
    for ([before, now], probes, title, evidence) in [
        (
            ["float512", "float128"],
            "fast",
            "narrower vectors",
            "solve<T> uses 128-bit vectors (baseline: 512), and this CPU has 512",
        ),
        (
            ["memory", "unoptimised"],
            "fast",
            "without optimisation",
            "solve<T> in app",
        ),
        (
            ["branch", "spinning"],
            "fast",
            "Threads spun",
            "solve<T> spun for 4.000 s",
        ),
        (
            ["memory", "memory"],
            "slow",
            "Memory is slower here",
            "100% longer here (memory triad: 10.0 GB/s",
        ),
        (
            ["memory", "memory"],
            "fast",
            "own code ran for longer",
            "solve<T> took 4.000 s (baseline: 2.000 s), mostly on memory",
        ),
        (
            ["branch", "branch"],
            "slow",
            "own code ran for longer",
            "solve<T> took",
        ),
    ] {
        write("a.json", record(2, before))?;
        write("b.json", record(4, now))?;
        let line =
            format!("compare a.json b.json --probes fast.json {probes}.json --html page.html");
        let output = stdout(&mut vpapi_in(&folder, &line)?)?;
        assert_says(
            output
                .lines()
                .find(|line| line.starts_with("1. "))
                .unwrap_or(&output),
            title,
        );
        assert_says(&output, evidence);
        assert_says(
            &std::fs::read_to_string(folder.path().join("page.html"))?,
            "<td>solve&lt;T&gt;</td>",
        );
    }
    Ok(())
}

#[test]
fn a_machine_with_fewer_cpus_is_not_called_slower() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let write = |name, json: Value| std::fs::write(folder.path().join(name), json.to_string());
    for (name, seconds) in [("a.json", 2), ("b.json", 4)] {
        let mut record: Value = serde_json::from_str(&record(seconds, "memory"))?;
        record["runs"][0]["values"]["peak_cpu_percent"] =
            serde_json::json!({"value": 200, "source": "kernel"});
        write(name, record)?;
    }
    for (name, threads, gigabytes) in [("large", 64, 200.0), ("small", 8, 25.0), ("slow", 64, 25.0)]
    {
        let mut probe: Value =
            serde_json::from_str(&probe(gigabytes).replace("triad_", "triad_all_"))?;
        probe["threads"] = threads.into();
        write(name, probe)?;
    }
    for (other, is_slower) in [("small", false), ("slow", true)] {
        let line = format!("compare a.json b.json --probes large {other}");
        let output = stdout(&mut vpapi_in(&folder, &line)?)?;
        assert_eq!(
            output.contains("Memory is slower here"),
            is_slower,
            "{output}"
        );
    }
    Ok(())
}
