//! Today's programs read all that is in the files of the released ones.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::{fs, thread};

use anyhow::{Context, Result};
use serde_json::{Map, Value};
use vpapi_tests::released::path;
use vpapi_tests::{staged_command, stdout, vpapi};

fn read_json(name: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(path(name))?)?)
}

#[track_caller]
fn object(json: &Value) -> &Map<String, Value> {
    (json.as_object()).unwrap_or_else(|| panic!("{json} is no object"))
}

/// What `vpapi compare` finds in a file, by comparing it with itself.
fn compare(name: &str) -> Result<Value> {
    let file = path(name);
    let json = stdout(vpapi()?.args(["compare", "--json"]).args([&file, &file]))?;
    Ok(serde_json::from_str::<Value>(&json)?["comparisons"][0].take())
}

/// A figure of a whole run or a region in a comparison, by the name that the file gives it.
fn figure<'a>(scope: &'a Value, name: &str) -> &'a Value {
    match name {
        "wall_ns" | "real_time_nsec" => &scope["wall_ns"],
        "PAPI_TOT_INS" => &scope["figures"]["instructions"],
        "PAPI_TOT_CYC" => &scope["figures"]["cycles"],
        _ => &scope["figures"][name],
    }
}

/// `runs` has the figures of one region, or of the whole, for each run.
fn assert_means(scope: &Value, runs: &[&Value]) {
    assert!(object(runs[0]).len() > 1);
    for (name, first) in object(runs[0]) {
        let values = runs.iter().filter_map(|run| run[name]["value"].as_f64());
        let mean = values.sum::<f64>() / runs.len() as f64;
        let shown = figure(scope, name);
        assert_eq!(shown["baseline"], mean, "{name}");
        if name != "wall_ns" {
            // An exact figure has only a value and a source.
            let exact = runs.iter().all(|run| object(&run[name]).len() == 2);
            assert_eq!(shown["exact"], exact, "{name}");
            assert_eq!(shown["sources"][0], first["source"], "{name}");
        }
    }
}

#[test]
fn compare_reads_every_figure_of_a_run_record() -> Result<()> {
    let record = read_json("files/1417a50/run.json")?;
    let runs = record["runs"].as_array().context("no runs")?;
    let comparison = compare("files/1417a50/run.json")?;
    assert_eq!(comparison["runs"][0], runs.len());
    let wholes: Vec<_> = runs.iter().map(|run| &run["values"]).collect();
    assert_means(&comparison["whole"], &wholes);
    let waits = comparison["whole"]["causes"][4]["parts"]
        .as_array()
        .context("no parts")?;
    assert!(waits.len() == 4 && waits.iter().all(|part| part["ns"].is_null()));
    for region in ["solve", "save"] {
        let values: Vec<_> = runs.iter().map(|run| &run["regions"][region]).collect();
        assert_means(&comparison["regions"][region], &values);
    }
    Ok(())
}

#[test]
fn compare_reads_every_region_of_a_high_level_report() -> Result<()> {
    let mut reports = fs::read_dir(path("files/1417a50/papi_hl_output"))?;
    let report = fs::read(reports.next().context("no report")??.path())?;
    let thread = &serde_json::from_slice::<Value>(&report)?["threads"]["0"];
    let comparison = compare("files/1417a50/papi_hl_output")?;
    assert_eq!(object(&comparison["regions"]).len(), 2);
    for (id, region) in object(&thread["regions"]) {
        let text = |key: &str| region[key].as_str().unwrap_or_default();
        let scope = &comparison["regions"][text("name")];
        for name in ["real_time_nsec", "PAPI_TOT_INS", "PAPI_TOT_CYC"] {
            let shown = figure(scope, name);
            assert_eq!(shown["baseline"], text(name).parse::<f64>()?, "{name}");
            if name.starts_with("PAPI") {
                assert_eq!(shown["sources"][0], "broker");
                assert_eq!(shown["exact"], thread["quality"][id][name].is_null());
            }
        }
    }
    Ok(())
}

#[test]
fn report_reads_every_sample_of_a_recording_and_its_symbols() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let recording = path("files/1417a50/perf.data");
    let mut perf = std::process::Command::new("perf");
    perf.env("HOME", folder.path()).env("DEBUGINFOD_URLS", "");
    let samples = stdout(perf.args(["script", "-F", "period", "-i"]).arg(&recording))?;
    let samples = samples.lines().count();

    // Under an empty root, the names of functions can only come from the file itself.
    let mut report = vpapi()?;
    report.arg("report").arg(&recording);
    let report = stdout(report.arg("--root").arg(folder.path()))?;
    let heading = format!(": {samples} samples of PAPI_TOT_CYC from the broker, 0 lost\n");
    assert!(report.contains(&heading), "{report}");
    // `sampled.c` spends these shares of its cycles in functions that are named for them.
    for (function, truth) in [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)] {
        let row = report.lines().find(|row| row.ends_with(function));
        let share = row.and_then(|row| row.split('%').next()?.trim().parse::<f64>().ok());
        assert!((share.context(function)? - truth).abs() < 3.0, "{report}");
    }
    Ok(())
}

/// Panics unless `today` has all that `released` has. Objects may have gained fields.
fn assert_includes(today: &Value, released: &Value, at: &str) {
    match released {
        Value::Object(fields) => {
            for (name, field) in fields {
                assert!(today.get(name).is_some(), "{at}.{name} is gone");
                assert_includes(&today[name], field, &format!("{at}.{name}"));
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                assert_includes(&today[index], item, &format!("{at}[{index}]"));
            }
        }
        _ => assert_eq!(today, released, "{at}"),
    }
}

#[test]
fn recover_reads_every_region_of_a_journal() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let journals = folder.path().join("vpapi_journal");
    fs::create_dir(&journals)?;
    for entry in fs::read_dir(path("files/32ccf52/vpapi_journal"))? {
        let entry = entry?;
        fs::copy(entry.path(), journals.join(entry.file_name()))?;
    }
    let written = stdout(vpapi()?.arg("recover").current_dir(&folder))?;
    let mut reports = BTreeMap::<OsString, Value>::new();
    for line in written.lines() {
        let report = folder.path().join(line);
        let name = report.file_name().context("no name")?;
        reports.insert(
            name.to_owned(),
            serde_json::from_slice(&fs::read(&report)?)?,
        );
    }
    assert_eq!(reports.len(), 2, "{written}");
    for (name, today) in reports {
        let released = fs::read(path("files/32ccf52/recovered").join(name))?;
        let mut released: Value = serde_json::from_slice(&released)?;
        // Its wording may change.
        let report = released.as_object_mut().context("no report")?;
        report.remove("vpapi_incomplete");
        assert!(today["vpapi_incomplete"].is_string());
        assert_includes(&today, &released, "");
    }
    Ok(())
}

/// In `mpi_job.c`, rank 3 slept for three seconds while the others waited.
fn assert_shows_the_late_rank(name: &str) -> Result<()> {
    let shown = stdout(vpapi()?.arg("show").arg(path(name)))?;
    let row = shown.lines().find(|row| row.trim().starts_with("node0"));
    let cells: Vec<_> = row.context(shown.clone())?.split_whitespace().collect();
    assert_eq!(cells[1], "3", "{shown}");
    assert!((cells[2].parse::<f64>()? - 3.0).abs() < 0.1, "{shown}");
    Ok(())
}

#[test]
fn compare_and_show_read_the_figures_ranks_and_calls_of_a_job_record() -> Result<()> {
    let name = "files/32ccf52/job.json";
    let run = &read_json(name)?["runs"][0];
    assert_means(&compare(name)?["whole"], &[&run["values"]]);
    assert_shows_the_late_rank(name)?;

    let page = tempfile::NamedTempFile::new()?;
    stdout(
        vpapi()?
            .args(["show", "--html"])
            .arg(page.path())
            .arg(path(name)),
    )?;
    let page = fs::read_to_string(page)?;
    for function in object(&run["mpi"]["functions"]).keys() {
        assert!(page.contains(function), "{function}");
    }
    Ok(())
}

#[test]
fn compare_and_show_read_every_rank_of_an_mpi_summary() -> Result<()> {
    let name = "files/1417a50/mpi.json";
    let summary = read_json(name)?;
    let ranks = summary["ranks"].as_array().context("no ranks")?;
    let whole = &compare(name)?["whole"];
    for (stored, shown) in [
        ("virtual_ns", "corrected_cpu_ns"),
        ("steal_ns", "steal_ns"),
        ("perf::PAGE-FAULTS", "perf::PAGE-FAULTS"),
    ] {
        let values = ranks
            .iter()
            .filter_map(|rank| rank["values"][stored]["value"].as_f64());
        assert_eq!(
            figure(whole, shown)["baseline"],
            values.sum::<f64>(),
            "{stored}"
        );
    }
    assert_shows_the_late_rank(name)
}

#[test]
fn vms_reads_every_field_of_a_snapshot() -> Result<()> {
    let released = read_json("files/1417a50/vms.json")?;
    assert_eq!(released["vms"].as_array().map(Vec::len), Some(2));
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("operator");
    let listener = UnixListener::bind(&socket)?;
    let answer = released.to_string();
    thread::spawn(move || listener.accept()?.0.write_all(answer.as_bytes()));
    let today = stdout(vpapi()?.args(["vms", "--json", "--socket"]).arg(socket))?;
    assert_includes(&serde_json::from_str(&today)?, &released, "");
    Ok(())
}

/// The agent refuses a key that it does not know.
#[test]
fn the_agent_accepts_the_shipped_configuration_and_one_with_every_key() -> Result<()> {
    for (file, port) in [
        ("files/1417a50/agent.toml", 9274),
        ("inputs/agent.toml", 9275),
    ] {
        let mut agent = staged_command("vpapi-agent")?;
        let findings = stdout(agent.args(["check", "--config"]).arg(path(file)))?;
        let metrics = format!("metrics at 127.0.0.1:{port}");
        assert!(findings.contains(&metrics), "{findings}");
    }
    Ok(())
}

/// The library refuses a key that it does not know.
#[test]
fn the_library_accepts_a_configuration_with_every_key() -> Result<()> {
    let mut doctor = vpapi()?;
    doctor.env("VPAPI_CONFIG", path("inputs/guest.toml"));
    let findings = stdout(doctor.arg("doctor").env_remove("VPAPI_BROKER"))?;
    for setting in ["unix:///nonexistent/broker.sock", "1234 ms"] {
        assert!(findings.contains(setting), "{findings}");
    }
    Ok(())
}
