//! `vpapi-lab run`, as a user calls it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use tempfile::{TempDir, tempdir};
use vpapi_lab::Output;

/// Runs the lab in `dir`, which is also its stage.
fn lab(dir: &TempDir, options: &str, command: &[&str]) -> Command {
    let mut lab = Command::new(env!("CARGO_BIN_EXE_vpapi-lab"));
    lab.current_dir(dir).env("VPAPI_STAGE", dir.path());
    lab.arg("run").args(options.split(' '));
    lab.arg("--").args(command);
    lab
}

fn run(dir: &TempDir, options: &str, command: &[&str]) -> Output {
    lab(dir, options, command).output().unwrap().into()
}

fn write_script(path: &Path, body: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn arguments_streams_and_status_come_through() {
    assert_all_comes_through("--arch arm64");
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn arguments_streams_and_status_come_through_on_amd64() {
    assert_all_comes_through("--arch amd64 --watchdog");
}

fn assert_all_comes_through(host: &str) {
    let script = r#"printf '[%s]' "$@"; echo problem >&2; exit 7"#;
    let command = ["sh", "-c", script, "sh", "a b", "it's \"$x\"", ""];
    for place in ["bare", "alone"] {
        let options = format!("{host} --place {place}");
        let output = run(&tempdir().unwrap(), &options, &command);
        assert_eq!(output.status, 7, "{options}: {output}");
        assert_eq!(output.stdout, r#"[a b][it's "$x"][]"#);
        let mut lines = output.stderr.lines();
        assert_eq!(lines.next_back(), Some("problem"));
        assert!(
            lines.all(|line| line.starts_with("vpapi-lab: ")),
            "{output}"
        );
    }
}

#[test]
fn files_go_in_and_results_come_out() {
    let dir = tempdir().unwrap();
    write_script(&dir.path().join("my tools/sub/go"), "cat data data > twice");
    let data: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    fs::write(dir.path().join("data"), &data).unwrap();
    std::os::unix::fs::symlink("my tools", dir.path().join("tools")).unwrap();

    let options = "--place alone --file tools --file data --output out";
    let output = run(&dir, options, &["tools/sub/go"]);
    assert_eq!(output.status, 0, "{output}");
    assert_eq!(
        fs::read(dir.path().join("out/twice")).unwrap(),
        data.repeat(2)
    );
}

#[test]
fn the_broker_place_starts_the_staged_agent() {
    let dir = tempdir().unwrap();
    let agent = dir.path().join("bin/vpapi-agent");
    let command = ["sh", "-c", "echo $VPAPI_BROKER"];

    write_script(&agent, "echo listening >&2; exec sleep 9999d");
    let output = run(&dir, "--place broker", &command);
    assert_eq!(output.stdout, "vsock://2:7274\n", "{output}");

    write_script(&agent, r#"cat "$4" >&2; exit 1"#);
    let output = run(&dir, "--place broker", &command);
    assert_eq!(output.status, 125);
    assert!(output.stderr.contains("kernel_domain = true"), "{output}");
}

#[test]
fn mistakes_are_named() {
    for (options, status, cause) in [
        ("--place bare --file absent", 125, "cannot read absent"),
        ("--place bare --stage absent", 125, "the stage absent"),
        ("--place alone --vcpus 0", 125, "1 to 64 CPUs"),
        ("--place vpmu --arch amd64 --like no-pmu", 125, "has no PMU"),
        ("--place bare --like apicv", 125, "needs --arch amd64"),
        ("--place bare --watchdog", 125, "only an amd64 host"),
        ("--place bare", 127, "cannot run nonesuch"),
    ] {
        let output = run(&tempdir().unwrap(), options, &["nonesuch"]);
        assert_eq!(output.status, status, "{options}: {output}");
        assert!(output.stderr.contains(cause), "{options}: {output}");
    }
}

#[test]
fn missing_packages_are_named() {
    let dir = tempdir().unwrap();
    let mut lab = lab(&dir, "--place bare", &["true"]);
    lab.env("PATH", dir.path())
        .env("VPAPI_LAB_CACHE", dir.path());
    let output = Output::from(lab.output().unwrap());
    assert_eq!(output.status, 125);
    assert!(output.stderr.contains("util-linux"), "{output}");
}

#[test]
fn the_emulator_dies_with_the_lab() {
    let dir = tempdir().unwrap();
    let mut lab = lab(&dir, "--place bare", &["sh", "-c", "while :; do :; done"]);
    let mut lab = lab
        .env("TMPDIR", dir.path())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let emulator = eventually(|| {
        let threads = fs::read_dir(format!("/proc/{}/task", lab.id())).ok()?;
        let children =
            threads.filter_map(|t| fs::read_to_string(t.ok()?.path().join("children")).ok());
        let children: String = children.collect();
        let mut pids = children.split_whitespace().map(String::from);
        pids.find(|pid| command_line(pid).contains("/qemu-system-aarch64\0-accel"))
    });
    lab.kill().unwrap();
    lab.wait().unwrap();
    let emulator = emulator.expect("the emulator never started");
    let gone = eventually(|| command_line(&emulator).is_empty().then_some(()));
    assert!(gone.is_some(), "process {emulator} lives on");
}

/// Empty once the process has ended.
fn command_line(pid: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

/// Patient enough for the images to be built meanwhile.
fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    (0..6000).find_map(|_| {
        sleep(Duration::from_millis(100));
        probe()
    })
}
