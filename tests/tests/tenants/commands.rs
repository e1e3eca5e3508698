//! `stat` and `exec` in a shell: exit statuses, signals and streams.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use vpapi_tests::{KillOnDrop, Program, Target, stdout};

use crate::support::*;

#[test]
fn stat_passes_on_the_status_and_stops_repeating_at_a_failure() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let stat = |script| run(vpapi_in(&folder, "stat -r 3 -o run.json -- sh -c")?.arg(script));
    for (script, status, runs) in [("echo out", 0, 3), ("exit 7", 7, 1), ("kill -9 $$", 137, 1)] {
        let output = stat(script)?;
        let record = read_json(folder.path().join("run.json"))?;
        assert_eq!(output.status, status, "{output}");
        assert_eq!(
            output.stdout,
            if status == 0 { "out\nout\nout\n" } else { "" }
        );
        assert_says(&output.stderr, &format!("run {runs} of 3"));
        let failure = format!("The command failed, with status {status}.");
        assert_eq!(output.stderr.contains(&failure), status != 0, "{output}");
        assert_eq!(record["runs"].as_array().map(Vec::len), Some(runs));
    }
    assert_eq!(fs::read_dir(&folder)?.count(), 1, "a draft was left");
    Ok(())
}

#[test]
fn stat_refuses_mistakes_before_it_runs_anything() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (line, status, cause) in [
        ("stat -e PAPI_TOT_INZ -- touch ran", 1, "PAPI_TOT_INZ"),
        (
            "stat -o nowhere/run.json -- touch ran",
            1,
            "nowhere/run.json",
        ),
        ("stat -r 0 -- touch ran", 2, "--repeats"),
        ("stat -- ./missing", 127, "missing"),
        ("exec -- ./missing", 127, "missing"),
        ("exec --lib . -- touch ran", 1, "libpapi"),
    ] {
        let output = run(&mut vpapi_in(&folder, line)?)?;
        assert_eq!(output.status, status, "{line}: {output}");
        assert_says(&output.stderr, cause);
    }
    assert_eq!(fs::read_dir(&folder)?.count(), 0);
    Ok(())
}

#[test]
fn stat_prints_intervals_and_passes_on_a_signal() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut command = vpapi_in(&folder, "stat -I 10 -r 5 -o run.json -- sleep 600")?;
    let mut stat = KillOnDrop(command.stderr(Stdio::piped()).spawn()?);
    let mut lines = BufReader::new(stat.0.stderr.take().expect("piped")).lines();
    // The first interval shows that the command runs.
    assert_says(&lines.next().expect("an interval")?, " s  ");
    kill_process(Pid::from_child(&stat.0), Signal::TERM)?;
    assert_says(&lines.collect::<Result<String, _>>()?, "real time");
    assert_eq!(stat.0.wait()?.code(), Some(143));
    assert_eq!(
        read_json(folder.path().join("run.json"))?["runs"][0]["status"],
        143
    );
    Ok(())
}

#[test]
fn exec_wins_over_a_run_path_and_stat_collects_the_regions() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let debian = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let run_path = format!("-Wl,--disable-new-dtags,-rpath,{debian}");
    let program = Program::new("named")
        .flag(&run_path)
        .build(Target::Native)?;
    let mut ldd = vpapi_tests::native("ldd")?;
    assert_says(&stdout(ldd.arg(&program))?, &format!("{debian}/libpapi"));

    let mut stat = vpapi_in(&folder, "stat -o run.json --")?;
    let vpapi = stat.get_program().to_owned();
    stat.arg(vpapi)
        .arg("exec")
        .arg(program)
        .args(["a", "b", "a"]);
    stdout(stat.env("NAP_MS", "5").env_remove("LD_LIBRARY_PATH"))?;
    let region = &read_json(folder.path().join("run.json"))?["runs"][0]["regions"]["a"];
    assert_eq!(region["calls"]["value"], 2);
    assert!(number(&region["wall_ns"]["value"]) >= 10e6);
    // Only our library knows a region's time without steal.
    assert_eq!(region["corrected_cpu_ns"]["source"], "kernel");
    Ok(())
}
