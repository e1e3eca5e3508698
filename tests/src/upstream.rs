//! PAPI's own tests, from Debian's papi-examples: building them, and running them on either library.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use vpapi_lab::{Cmd, Output, WORK_DIR, shell_status};

use crate::{Target, checkout, stage};

const FOLDERS: [&str; 3] = ["ctests", "ftests", "validation_tests"];

/// Programs that PAPI's own runner leaves out: other tests' helpers, and those without an end.
const NOT_TESTS: [&str; 6] = [
    "ctests/attach_target",
    "ctests/burn",
    "ctests/omptough",
    "ctests/pthrtough2",
    "ctests/timer_overflow",
    "validation_tests/memleak_check",
];

/// The status that timeout(1) gives.
pub const TIMED_OUT: i32 = 124;

/// Which libpapi a test runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// The staged one.
    Ours,
    /// Debian's.
    Upstream,
}

/// How much work the tests do between their checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// As they are written.
    Full,
    /// As `tests/upstream/shorten.sed` makes it.
    Short,
}

/// What a test says of itself. Skips, and failures in Fortran, exit with 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It printed `PASSED`, and nothing worse.
    Passed,
    /// It printed `SKIPPED`, or ended without a verdict.
    Skipped,
    /// It printed `FAILED`, or crashed.
    Failed,
    /// It ran out of time.
    Timeout,
}

impl Verdict {
    /// The verdict in a test's output.
    pub fn of(output: &Output) -> Self {
        let said = |word| output.stdout.contains(word);
        if output.status == TIMED_OUT {
            Self::Timeout
        } else if output.status != 0 || said("FAILED") {
            Self::Failed
        } else if said("PASSED") && !said("SKIPPED") {
            Self::Passed
        } else {
            Self::Skipped
        }
    }
}

/// The tests, built for one target.
#[derive(Debug)]
pub struct Suite {
    /// The folder of programs, to be put in the lab's working folder.
    pub folder: PathBuf,
    /// Such as `ctests/zero`.
    pub tests: Vec<String>,
}

impl Suite {
    /// Builds the named tests, or with none, all.
    pub fn build(target: Target, workload: Workload, only: &[&str]) -> Result<Self> {
        let mut out = checkout().join("target/upstream").join(target.name());
        let mut script = Command::new(checkout().join("tests/upstream/build"));
        if workload == Workload::Short {
            out.as_mut_os_string().push("-short");
            script.arg("--short");
        }
        script.arg(match target {
            Target::Native => "gcc",
            Target::Lab(arch) => arch.compiler(),
        });
        script
            .arg(stage(target)?.join("lib/libpapi.so"))
            .arg(&out)
            .args(only);
        let output = Output::from(script.output().context("cannot run tests/upstream/build")?);
        ensure!(output.status == 0, "cannot build PAPI's tests:\n{output}");

        let folder = out.join("suite");
        let mut tests: Vec<String> = only.iter().map(|&test| test.into()).collect();
        if only.is_empty() {
            for group in FOLDERS {
                for entry in fs::read_dir(folder.join(group))? {
                    tests.push(format!("{group}/{}", entry?.file_name().display()));
                }
            }
            tests.retain(|test| !NOT_TESTS.contains(&test.as_str()));
            tests.sort();
        }
        Ok(Self { folder, tests })
    }

    /// Runs a test on this machine, in a folder of its own.
    pub fn run_here(&self, test: &str, library: Library, limit: Duration) -> Result<Output> {
        let (group, name) = test.split_once('/').context("a test is FOLDER/NAME")?;
        let scratch = tempfile::tempdir()?;
        // Some tests start their neighbours by a relative path.
        for entry in fs::read_dir(self.folder.join(group))? {
            let entry = entry?;
            std::os::unix::fs::symlink(entry.path(), scratch.path().join(entry.file_name()))?;
        }
        let mut command = crate::native("timeout")?;
        command.args(["-k1", &limit.as_secs().to_string()]);
        command.arg(Path::new(".").join(name)).arg("TESTS_QUIET");
        if library == Library::Upstream {
            command.env_remove("LD_LIBRARY_PATH");
        }
        // Tests that skip leave stopped children behind, which would hold a pipe open for ever.
        let path = scratch.path().join("output");
        let log = fs::File::create(&path)?;
        command
            .current_dir(&scratch)
            .stdout(log.try_clone()?)
            .stderr(log);
        let mut child = command.process_group(0).spawn()?;
        let group = Pid::from_child(&child);
        waitid(
            WaitId::Pid(group),
            WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
        )?;
        kill_process_group(group, Signal::KILL)?;
        Ok(Output {
            status: shell_status(child.wait()?),
            stdout: String::from_utf8_lossy(&fs::read(path)?).into(),
            stderr: String::new(),
        })
    }

    /// The command that runs a test in the lab.
    pub fn lab_command(test: &str, library: Library) -> Cmd {
        let (group, name) = test.split_once('/').unwrap_or(("ctests", test));
        let cmd = Cmd::new(format!("./{name}")).arg("TESTS_QUIET");
        let cmd = cmd.dir(&format!("{WORK_DIR}/suite/{group}"));
        match library {
            Library::Ours => cmd,
            Library::Upstream => cmd.upstream(),
        }
    }
}
