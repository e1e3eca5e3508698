//! `vpapi record` and `vpapi report` on this machine, beside Debian's perf.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process_group};
use vpapi_lab::Output;
use vpapi_tests::{Program, Target, checkout, stdout};

use crate::support::{folder_with, perf, shares, vpapi};

const RECORD: &str = "record -e perf::TASK-CLOCK -c 250000";
const PERF_REPORT: &str = "report --stdio --no-children -g none --sort sym";

fn build(folder: &Path, line: &str) -> Result<()> {
    let sources = checkout().join("tests/programs/languages/");
    let mut words = line.split(' ').map(|word| match word.strip_prefix('@') {
        Some(source) => sources.join(source),
        None => word.into(),
    });
    let mut compiler = Command::new(words.next().unwrap_or_default());
    stdout(compiler.args(words).current_dir(folder)).map(drop)
}

#[test]
fn perf_finds_the_same_functions_in_four_languages() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    for line in [
        "gcc -O2 -shared -fPIC -s @spin.c -o libspin.so",
        "gfortran -O0 -shared -fPIC @solver.f90 -o libsolver.so",
        "rustc -O -Cpanic=abort --crate-type=cdylib @engine.rs",
        "g++ -O2 -fPIE -pie @main.cpp -L. -lspin -lsolver -lengine -Wl,-rpath,$ORIGIN -o app",
    ] {
        build(folder, line)?;
    }
    // Through a shell, so that the program is a child.
    let mut record = vpapi(folder, &format!("{RECORD} -- sh -c"))?;
    stdout(record.arg("./app 30000000; true"))?;
    let report = stdout(&mut vpapi(folder, "report")?)?;
    let ours = shares(&report);
    let theirs = shares(&perf(folder, PERF_REPORT)?);
    let script = perf(folder, "script -F comm,event,ip,sym")?;
    println!("{report}{theirs:?}");
    for (name, in_perf) in [
        ("shapes::Circle<long>::area", "shapes::Circle<long>::area"),
        ("solver::relax", "__solver_MOD_relax"),
        ("engine::piston::turn", "engine::piston::turn"),
        ("spin", "spin"),
    ] {
        let lines = script.lines().filter(|line| line.ends_with(in_perf));
        let in_script = 100.0 * lines.count() as f64 / script.lines().count() as f64;
        assert!(ours[name] > 1.0, "{name}");
        assert!((ours[name] - theirs[in_perf]).abs() < 0.06, "{name}");
        assert!((ours[name] - in_script).abs() < 0.06, "{name}");
    }
    assert!(script.contains("app perf::TASK-CLOCK:"), "{script}");

    // The names outlast the files.
    build(folder, "gcc -O0 -shared -fPIC @spin.c -o libspin.so")?;
    fs::remove_file(folder.join("app"))?;
    assert_eq!(stdout(&mut vpapi(folder, "report")?)?, report);
    Ok(())
}

#[test]
fn perfs_own_recording_gives_stacks_a_graph_and_a_difference() -> Result<()> {
    let folder = folder_with(&Program::new("sampled"))?;
    let folder = folder.path();
    let libraries = vpapi_tests::stage(Target::Native)?.join("lib");
    let work = format!(
        "env LD_LIBRARY_PATH={} ./sampled 500000000",
        libraries.display()
    );
    perf(
        folder,
        &format!("record -e task-clock:u -c 250000 -g -o theirs -- {work}"),
    )?;
    let ours = shares(&stdout(&mut vpapi(folder, "report theirs")?)?);
    let theirs = shares(&perf(folder, &format!("{PERF_REPORT} -i theirs"))?);
    assert!(
        (ours["thirty"] - theirs["thirty"]).abs() < 0.06,
        "{ours:?} {theirs:?}"
    );

    stdout(&mut vpapi(folder, &format!("{RECORD} -g -- {work}"))?)?;
    let folded = stdout(&mut vpapi(folder, "report --folded --flamegraph a.svg")?)?;
    let has = |line: &str| line.starts_with("sampled;") && line.contains(";thirds;sixty ");
    assert!(folded.lines().any(has), "{folded}");
    assert!(fs::read_to_string(folder.join("a.svg"))?.contains("<title>sixty ("));
    let difference = stdout(&mut vpapi(folder, "report --diff theirs")?)?;
    let row = difference.lines().find(|row| row.ends_with(" sixty"));
    let words = Vec::from_iter(row.unwrap_or_default().split_whitespace());
    assert!(
        matches!(words[..], [_, "ms" | "s", _, "ms" | "s", ..]),
        "{difference}"
    );
    Ok(())
}

#[test]
fn a_recording_that_was_killed_opens() -> Result<()> {
    let folder = folder_with(&Program::new("sampled"))?;
    let folder = folder.path();
    let file = folder.join("perf.data");
    // Each CPU's records are written in turn, so after a migration a cut could keep samples and lose their mappings.
    let cpu = rustix::thread::sched_getcpu();
    let line = format!("{RECORD} -- taskset -c {cpu} ./sampled 1000000000000000");
    let mut record = vpapi(folder, &line)?;
    let mut record = record.process_group(0).stdout(Stdio::null()).spawn()?;
    // The header has the size of the records, and gets it only once they are written.
    let recorded = || {
        let size = *fs::read(&file).ok()?.get(48..)?.first_chunk()?;
        Some(u64::from_ne_bytes(size))
    };
    while recorded() < Some(20_000) && record.try_wait()?.is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    kill_process_group(Pid::from_child(&record), Signal::KILL)?;
    record.wait()?;

    let report = stdout(&mut vpapi(folder, "report")?)?;
    assert!(report.contains("did not come to its end"), "{report}");
    for report in [report, perf(folder, PERF_REPORT)?] {
        assert!(shares(&report).get("sixty") > Some(&90.0), "{report}");
    }
    fs::write(&file, &fs::read(&file)?[..10_003])?;
    assert!(shares(&stdout(&mut vpapi(folder, "report")?)?)["sixty"] > 90.0);
    Ok(())
}

#[test]
fn a_run_that_fails_to_start_leaves_the_earlier_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let file = folder.join("perf.data");
    fs::write(&file, "earlier")?;
    for (line, status, cause) in [
        (format!("{RECORD} -- ./missing"), 127, "cannot run"),
        ("record -e NO_SUCH_EVENT -- true".into(), 1, "NO_SUCH_EVENT"),
        (format!("{RECORD} -o . -- true"), 1, "not a regular file"),
        ("report".into(), 1, "not in perf.data format"),
    ] {
        let output = Output::from(vpapi(folder, &line)?.output()?);
        assert!(
            output.status == status && output.stderr.contains(cause),
            "{line}: {output}"
        );
        assert_eq!(fs::read(&file)?, b"earlier");
    }
    let status = vpapi(folder, &format!("{RECORD} -- false"))?
        .output()?
        .status;
    assert_eq!(status.code(), Some(1));
    assert_eq!(fs::read(folder.join("perf.data.old"))?, b"earlier");
    Ok(())
}
