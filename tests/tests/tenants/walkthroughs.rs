//! The commands of the manual's walk-throughs give the answers that the pages promise.

use anyhow::{Context, Result};
use vpapi_lab::{Arch, Cmd};
use vpapi_tests::{Places, Target, checkout, host_spec, stage, stdout};

use crate::support::*;

/// The page's blocks of shell commands, as one script.
fn commands(page: &str) -> Result<String> {
    let text = std::fs::read_to_string(checkout().join("docs").join(page))?;
    let blocks = text.split("```sh\n").skip(1);
    Ok(blocks
        .filter_map(|block| block.split("```").next())
        .collect())
}

/// Runs a page's commands where `make install PREFIX=$HOME/.local` has been run.
fn at_home(page: &str) -> Result<String> {
    let home = tempfile::tempdir()?;
    let script = format!(
        "exec 2>&1; trap 'kill $(jobs -p) 2> /dev/null || true' EXIT
         \"$CHECKOUT\"/packaging/install guest \"$STAGE\" ~/.local; PATH=~/.local/bin:$PATH\n{}",
        // Exits are measured only in the lab.
        commands(page)?.replace("vpapi probe", "vpapi probe --skip exit --rounds 6")
    );
    let mut shell = shell(&home, &script)?;
    stdout(
        shell
            .env("HOME", home.path())
            .env("STAGE", stage(Target::Native)?),
    )
}

#[test]
fn a_tenant_finds_the_rival_process() -> Result<()> {
    let output = at_home("slow-job.md")?;
    assert_says(&output, "Other processes took the job's CPUs");
    let advice = output.lines().rfind(|line| line.contains("Change: stop"));
    assert_says(advice.unwrap_or_default(), "yes");
    assert_says(&output, "slow.json against good.json");
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_tenant_goes_from_the_probe_to_the_function() -> Result<()> {
    let output = at_home("bare-metal-or-vm.md")?;
    println!("{output}");
    let (_, comparison) = output
        .split_once("vm.json against bare.json")
        .unwrap_or_default();
    for words in [
        "1. The code was built without optimisation",
        "relax in app",
        "less real time",
    ] {
        assert_says(comparison, words);
    }
    Ok(())
}

#[test]
fn a_developer_gets_each_regions_figures() -> Result<()> {
    let output = at_home("first-region.md")?;
    println!("{output}");
    for words in ["Region fill:", "Region sum:", "perf::PAGE-FAULTS"] {
        assert_says(&output, words);
    }
    Ok(())
}

#[test]
fn an_operator_finds_the_noisy_neighbour() -> Result<()> {
    let mut lab = Places::boot_with(host_spec(Arch::Amd64, &["tiny_vmm"])?)?;
    lab.agent.kill()?;
    let _vms = lab.host.spawn(Cmd::sh(
        "cp tiny_vmm qemu-kvm; ./qemu-kvm -name web & exec ./qemu-kvm -name batch -smp 4",
    ))?;
    // The second agent takes over the totals of the first.
    for _ in 0..2 {
        let output = lab.host.check(Cmd::sh(format!(
            "set -e\n{}\nwait",
            commands("noisy-neighbour.md")?
        )))?;
        println!("{output}");
        assert_says(&output, "the VM batch had its CPUs");
        let victim = output.lines().rfind(|line| line.starts_with("  web "));
        let (_, share) = victim
            .and_then(|line| line.split_once(" batch ("))
            .context("batch is not named")?;
        assert!(
            share.trim_end_matches("%)").parse::<u32>()? >= 90,
            "{output}"
        );
    }
    Ok(())
}
