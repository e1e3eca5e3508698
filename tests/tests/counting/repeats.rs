//! `vpapi-lab run` gives the same bytes for the same command, files, stage and seed.

use std::fs;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use tempfile::TempDir;
use vpapi_lab::{Arch, HostSpec, Output};
use vpapi_tests::{Target, host_spec, stage};

/// It prints nanoseconds, bounds that depend on where switches fall, and random numbers.
const SCRIPT: &str = "count -n 20000000 -t 2 -N sleep; cat /proc/sys/kernel/random/uuid";

/// A stage with only what the script needs, since copying the rest would be most of each run.
fn small_stage(arch: Arch) -> Result<TempDir> {
    let small = tempfile::tempdir()?;
    for (folder, file) in [("bin", "vpapi-agent"), ("lib", "libpapi.so.7.0")] {
        let to = small.path().join(folder);
        fs::create_dir(&to)?;
        fs::copy(stage(arch)?.join(folder).join(file), to.join(file))?;
    }
    Ok(small)
}

fn start(spec: &HostSpec, stage: &TempDir, seed: u32) -> Result<Child> {
    let mut lab = Command::new(vpapi_tests::stage(Target::Native)?.join("bin/vpapi-lab"));
    lab.args([
        "run",
        "--place",
        "broker",
        "--steal",
        "--arch",
        spec.arch.name(),
    ]);
    lab.arg("--seed").arg(seed.to_string());
    lab.args(["--date", "2026-06-01"]);
    lab.arg("--stage").arg(stage.path());
    lab.arg("--file").args(&spec.files);
    lab.args(["--", "sh", "-ec", SCRIPT]);
    Ok(lab.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

fn finish(lab: Child) -> Result<String> {
    let output = Output::from(lab.wait_with_output()?);
    assert_eq!(output.status, 0, "{output}");
    assert!(output.stdout.contains(r#""source":"broker""#), "{output}");
    Ok(output.stdout)
}

fn assert_repeats(arch: Arch) -> Result<()> {
    let spec = host_spec(arch, &["count"])?;
    let seed = spec.seed()?;
    let stage = small_stage(arch)?;
    let alone = finish(start(&spec, &stage, seed)?)?;
    let side_by_side = [start(&spec, &stage, seed)?, start(&spec, &stage, seed)?];
    let with_another_seed = start(&spec, &stage, seed.wrapping_add(1))?;
    for lab in side_by_side {
        assert_eq!(finish(lab)?, alone);
    }
    let other = finish(with_another_seed)?;
    assert_ne!(other.lines().nth(1), alone.lines().nth(1), "the real time");
    Ok(())
}

#[test]
fn a_brokered_run_under_steal_repeats_on_arm64() -> Result<()> {
    assert_repeats(Arch::Arm64)
}

#[test]
fn a_brokered_run_under_steal_repeats_on_x86() -> Result<()> {
    assert_repeats(Arch::Amd64)
}
