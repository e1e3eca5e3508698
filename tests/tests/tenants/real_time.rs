//! Profiles of real time, with perf and as a user who may not use it.

use std::net::TcpListener;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use vpapi_lab::{Arch, Cmd};
use vpapi_tests::{Place, Places, Program, Target, host_spec, stdout};

use crate::support::*;

/// What to put before `vpapi`. Root without its capabilities may not sample the kernel either.
fn users() -> Vec<&'static str> {
    if rustix::process::geteuid().is_root() {
        vec!["", "setpriv --bounding-set=-all"]
    } else {
        vec![""]
    }
}

/// The profile of a run, which must add up to its real time.
fn profile(folder: &Path, user: &str, command: &str) -> Result<Value> {
    let script = format!("{user} vpapi stat --profile -o run.json -- {command} || [ $? = 124 ]");
    stdout(&mut job(folder, &script)?)?;
    Ok(checked(&read_json(folder.join("run.json"))?))
}

fn checked(record: &Value) -> Value {
    let run = &record["runs"][0];
    let kinds = run["profile"]["kinds"].as_object().expect("kinds");
    assert_near(
        kinds.values().map(number).sum(),
        number(&run["values"]["wall_ns"]["value"]),
        5.0,
    );
    run["profile"].clone()
}

/// The longest function, whoever else may have had the CPUs.
fn hottest(profile: &Value) -> &str {
    let names = profile["functions"].as_array().expect("functions").iter();
    let mut names = names.filter_map(|function| function["name"].as_str());
    names
        .find(|name| *name != "[waiting for a CPU]")
        .expect("a function")
}

#[test]
fn the_top_line_is_the_function_or_the_call_that_took_the_time() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let port = silent.local_addr()?.port();
    let planted = Program::new("planted").build(Target::Native)?;
    let compute = format!("{} compute 4000000000", planted.display());
    let client = format!("timeout 1 bash -c 'cat < /dev/tcp/127.0.0.1/{port}'");
    for user in users() {
        for (command, expected) in [
            (&*compute, "main"),
            (
                "dd if=/dev/urandom of=/dev/null bs=1M count=300",
                "[kernel: read]",
            ),
            ("sh -c 'sleep 0.5 | cat'", "[blocked: clock_nanosleep]"),
            (&*client, "[blocked: read]"),
        ] {
            let profile = profile(folder.path(), user, command)?;
            assert_eq!(hottest(&profile), expected, "{user}: {profile:#}");
        }
    }
    Ok(())
}

#[test]
fn blocked_time_has_its_callers_and_perf_reads_the_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let planted = Program::new("planted").build(Target::Native)?;
    let script = "vpapi record --real-time -- $PLANTED naps 5000; vpapi report --folded
        perf script -F event | sort -u";
    let output = stdout(job(&folder, script)?.env("PLANTED", planted))?;
    let is_asleep =
        |line: &str| line.contains(";main;") && line.contains("[blocked: clock_nanosleep] ");
    assert!(output.lines().any(is_asleep), "{output}");
    assert_says(&output, "real-time:");
    Ok(())
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_job_does_not_notice_that_it_is_sampled() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = Program::new("undisturbed").build(Target::Native)?;
    for user in users() {
        let script = format!("{user} vpapi record --real-time -F 5000 -- $PROGRAM");
        assert_eq!(
            stdout(job(&folder, &script)?.env("PROGRAM", &program))?,
            "undisturbed\n"
        );
    }
    Ok(())
}

#[test]
fn a_profile_ends_while_a_write_that_it_has_stopped_stays_blocked() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for user in users() {
        let script = format!(
            "mkfifo fifo
            {{ head -c 150M > /dev/null; touch stalled; exec sleep 600; }} < fifo & reader=$!
            {user} dd if=/dev/zero of=fifo bs=200M count=1 & writer=$!
            wait_for_stall='until [ -e stalled ]; do sleep 0.1; done'
            timeout -s KILL 60 {user} vpapi record --real-time -F 5000 -p $writer -- sh -c \"$wait_for_stall\" || status=$?
            kill $reader $writer; rm fifo stalled; exit ${{status:-0}}"
        );
        stdout(&mut job(folder.path(), &script)?)?;
        assert!(folder.path().join("perf.data").exists());
    }
    Ok(())
}

#[test]
fn an_ordinary_user_gets_a_profile_where_perf_is_forbidden() -> Result<()> {
    for arch in [Arch::Amd64, Arch::Arm64] {
        let lab = Places::boot_with(host_spec(arch, &["planted"])?)?;
        let (guest, _) = lab.at(Place::Alone, "true");
        guest.check(Cmd::sh("echo 3 > /proc/sys/kernel/perf_event_paranoid"))?;
        for (work, expected) in [
            ("./planted compute 300000000", "main"),
            ("sleep 0.3", "[blocked: clock_nanosleep]"),
        ] {
            let script =
                format!("vpapi stat --profile -o /tmp/run.json -- {work} >&2; cat /tmp/run.json");
            let record = guest.check(Cmd::sh(script).unprivileged())?;
            let profile = checked(&serde_json::from_str(&record)?);
            assert_eq!(hottest(&profile), expected, "{profile:#}");
        }
    }
    Ok(())
}
