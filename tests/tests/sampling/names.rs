//! Where a report finds names, and its views by line, thread and rank.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use vpapi_tests::{Program, checkout, stdout};

use crate::support::{cell, folder_with, perf, share_under, vpapi};

const RECORD: &str = "record -e perf::TASK-CLOCK -c 250000";

fn shell(folder: &Path, script: &str) -> Result<String> {
    stdout(Command::new("sh").args(["-ec", script]).current_dir(folder))
}

fn report(folder: &Path, options: &str) -> Result<String> {
    stdout(vpapi(folder, format!("report {options}").trim())?.env("HOME", folder))
}

#[test]
fn a_stripped_program_has_its_names_from_wherever_they_were_put() -> Result<()> {
    let link = "objcopy --strip-all --add-gnu-debuglink=job.sym nested job";
    for (flag, script) in [
        ("-Wl,--build-id", link.to_owned()),
        ("-Wl,--build-id=none", format!("{link}; mkdir .debug; mv job.sym .debug")),
        ("-g", "objcopy -g job.sym; xz job.sym; objcopy -S --add-section .gnu_debugdata=job.sym.xz nested job".into()),
    ] {
        let folder = folder_with(&Program::new("nested").flag(flag))?;
        let folder = folder.path();
        shell(folder, &format!("objcopy --only-keep-debug nested job.sym; {script}; rm nested"))?;
        perf(folder, "record -o perf.data -N -e cpu-clock:u ./job 50000000")?;
        assert!(cell(&report(folder, "")?, "innermost", "share")? > 90.0, "{script}");
        if script.contains("debuglink") {
            // Another program's symbols are never used.
            shell(folder, "cp /bin/sh $(find . -name job.sym)")?;
            assert!(cell(&report(folder, "")?, "[job]", "share")? > 90.0, "{script}");
        }
    }
    Ok(())
}

#[test]
fn perfs_cache_and_a_jit_compilers_map_give_names() -> Result<()> {
    let folder = folder_with(&Program::new("nested"))?;
    let folder = folder.path();
    let map = stdout(&mut vpapi(
        folder,
        &format!("{RECORD} -o jit -- ./nested 50000000 jit"),
    )?)?;
    fs::remove_file(map.trim())?;
    assert!(cell(&report(folder, "jit")?, "compiled code", "share")? > 90.0);

    perf(
        folder,
        "record -o perf.data -e cpu-clock:u ./nested 50000000",
    )?;
    fs::remove_file(folder.join("nested"))?;
    assert!(cell(&report(folder, "")?, "innermost", "share")? > 90.0);
    fs::remove_dir_all(folder.join(".debug"))?;
    assert!(report(folder, "")?.contains("no names from"));
    Ok(())
}

#[test]
fn lines_inlined_functions_threads_and_ranks_are_told_apart() -> Result<()> {
    let folder = folder_with(&Program::new("nested").flag("-gz"))?;
    let folder = folder.path();
    for (rank, work) in [("0", "50000000 threads"), ("1", "10000000")] {
        let mut record = vpapi(
            folder,
            &format!("{RECORD} --call-graph dwarf -- ./nested {work}"),
        )?;
        stdout(
            record
                .env("OMPI_COMM_WORLD_RANK", rank)
                .env("OMPI_COMM_WORLD_SIZE", "2"),
        )?;
    }
    let source = fs::read_to_string(checkout().join("tests/programs/nested.c"))?;
    let line = 1 + source
        .lines()
        .position(|line| line.contains("the hot line"))
        .context("no line")?;
    let hot = format!("count_to (inlined) nested.c:{line}");
    assert!(cell(&report(folder, "--lines")?, &hot, "share")? > 90.0);
    let folded = report(folder, "--inline --folded perf.rank1.data")?;
    assert_eq!(
        share_under(&folded, "main;middle;innermost", "count_to (inlined)"),
        1.0,
        "{folded}"
    );

    let threads = report(folder, "--by thread")?;
    for (thread, function) in [(" nested/", " innermost ("), (" helper/", " helper (")] {
        assert!(
            threads
                .lines()
                .any(|row| row.contains(thread) && row.contains(function)),
            "{threads}"
        );
    }
    let ranks = report(folder, "--by rank")?;
    assert!(ranks.starts_with("perf.data and 1 more:"), "{ranks}");
    assert!(
        ranks.find("  rank 0  ").context("no rank 0")?
            < ranks.find("  rank 1  ").context("no rank 1")?
    );

    shell(folder, "strip nested")?;
    assert!(report(folder, "--lines")?.contains("no lines or inlined functions from"));
    Ok(())
}
