//! The scripts in `recipe/`. They are part of this program, so that it runs outside a checkout.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::error::{Doing, Result};
use crate::{cache, tools};

/// The paths and contents of a script and of the files that it reads. The script is first.
#[derive(Clone, Copy)]
pub(crate) struct Step(&'static [(&'static str, &'static str)]);

macro_rules! step {
    ($($path:literal),+) => { Step(&[$(($path, include_str!(concat!("../recipe/", $path)))),+]) };
}

pub(crate) const FETCH: Step = step!["fetch", "apt.sh", "packages"];
pub(crate) const FETCH_KERNEL: Step = step!["fetch-kernel", "apt.sh"];
pub(crate) const BUILD_IMAGE: Step = step![
    "build",
    "check.h",
    "emulator/link.h",
    "init",
    "relay.c",
    "runner.c",
    "spin.c",
    "vpmu.c"
];
pub(crate) const BUILD_EMULATOR: Step = step![
    "emulator/compile",
    "apt.sh",
    "emulator/apicv.c",
    "emulator/connect.py",
    "emulator/count.c.inc",
    "emulator/countdown.c.inc",
    "emulator/lab.h",
    "emulator/link.c",
    "emulator/link.h",
    "emulator/pmu.c",
    "emulator/sharing.c"
];

/// Changes whenever a file of these steps does.
pub(crate) fn key(steps: &[Step]) -> String {
    let files = steps.iter().flat_map(|step| step.0);
    cache::digest(files.map(|(_, content)| content))
}

impl Step {
    /// Runs the script, with all its files beside it in one folder.
    pub fn run(self, args: &[&OsStr]) -> Result<()> {
        let folder = tempfile::tempdir().doing("make a temporary folder")?;
        let place = |path| (folder.path()).join(Path::new(path).file_name().unwrap_or_default());
        for (path, content) in self.0 {
            fs::write(place(path), content).doing("write the recipe")?;
        }
        let (script, _) = &self.0[0];
        let mut bash = Command::new("bash");
        bash.arg(place(script)).args(args);
        tools::run_script(&format!("the recipe's {script} step"), &mut bash)
    }
}
