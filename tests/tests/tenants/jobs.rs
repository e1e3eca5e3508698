//! A job's processes stay together, two jobs stay apart, and a part is not shown as the whole.

use anyhow::Result;
use vpapi_tests::slowdowns::stat_run;
use vpapi_tests::{Measured, Places, stdout};

use crate::support::*;

/// `rank JOB RANK RANKS COMMAND...` runs the command as Slurm would.
const RANK: &str = "rank() { SLURM_JOB_ID=$1 SLURM_STEP_ID=0 SLURM_PROCID=$2 SLURM_STEP_NUM_TASKS=$3 \"${@:4}\"; }";

#[test]
fn ranks_go_to_their_own_jobs_folder_whenever_they_run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = "rank 7 0 3 mortal 1 return; sleep 1.2; rank 7 1 3 mortal 2 return
                  rank 8 1 2 mortal 20 return; rank 7 2 3 mortal 3 return; rank 8 0 2 mortal 10 return
                  vpapi compare papi_hl_output-7.0 papi_hl_output";
    let compared = stdout(&mut job(&folder, &format!("{RANK}; {script}"))?)?;
    let calls = |name| calls_in(folder.path().join(name), "step");
    assert_eq!(calls("papi_hl_output-7.0")?, [1, 2, 3]);
    assert_eq!(calls("papi_hl_output")?, [10, 20]);
    assert_says(&compared, "processes with regions differs: 3 and 2");
    Ok(())
}

#[test]
fn without_a_launchers_id_a_rank_that_comes_again_begins_a_new_run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = "for run in 1 2; do for rank in 1 0; do
                    PMI_RANK=$rank PMI_SIZE=2 mortal $run return; sleep 0.6; done; done
                  for run in 3 4; do SLURM_JOB_ID=9 SLURM_PROCID=0 mortal $run return; sleep 0.05; done
                  vpapi compare . .";
    assert_says(&stdout(&mut job(&folder, script)?)?, "(4 and 4 runs)");
    assert_eq!(calls_in(folder.path().join("papi_hl_output"), "step")?, [4]);
    Ok(())
}

#[test]
fn the_ranks_of_stat_make_one_record_and_those_of_record_a_file_each() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = "export PAPI_OUTPUT_DIRECTORY=shared
                  for n in 0 1 2; do rank 7 $n 3 vpapi stat -o run.json -- mortal 1$n kill & done
                  for n in 0 1; do rank 7 $n 2 vpapi record -- true & done; wait
                  for n in 0 1; do rank 8 $n 6 vpapi stat -o more.json -- true; done
                  vpapi compare run.json more.json";
    let compared = stdout(&mut job(&folder, &format!("{RANK}; {script}"))?)?;
    assert_says(&compared, "number of ranks differs: 3 and 6");
    let run = &read_json(folder.path().join("run.json"))?["runs"][0];
    assert!(run["missing_ranks"].is_null() && run["ranks"][2]["rank"] == 2);
    assert_eq!(run["regions"]["step"]["calls"]["value"], 10 + 11 + 12);
    assert_says(&compared, "no figures from 4 of its ranks");
    let exists = |name| folder.path().join(name).exists();
    assert!(!exists("run.rank1.json") && exists("more.rank1.json"));
    assert!(exists("perf.data") && exists("perf.rank1.data") && !exists("perf.data.old"));
    Ok(())
}

#[test]
fn the_work_of_a_child_that_nobody_waits_for_is_in_the_cpu_time() -> Result<()> {
    const WORK_NS: i64 = 400_000_000;
    let lab = Places::boot(&["mortal"])?;
    for ending in ["orphan", "ignored"] {
        let script = format!("vpapi stat -o /tmp/run.json -- mortal {WORK_NS} {ending}");
        let values = &stat_run(&lab.host, false, &script)?["values"];
        // It is an estimate, from the task clock.
        Measured::of_record(&values["corrected_cpu_ns"], WORK_NS)?.assert_within(2.0, "kernel");
        // The kernel's own accounts lack a child that has not ended yet, or that it has reaped.
        let accounted = number(&values["user_ns"]["value"]) + number(&values["system_ns"]["value"]);
        assert!(
            accounted > 390e6 || values["user_ns"]["gap"].is_string(),
            "{values}"
        );
    }
    Ok(())
}
