//! The stage: vpapi's own programs and library, built for one of the lab's architectures.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use crate::error::{Doing, Error, Result};
use crate::{Arch, tools};

/// The stage for `arch` of the checkout that this program lies in, built if it is missing.
pub fn default_stage(arch: Arch) -> Result<PathBuf> {
    let program = env::current_exe().doing("find this program")?;
    let checkout = program
        .ancestors()
        .find(|dir| dir.join("scripts/stage").is_file() && dir.join("vm-images").is_dir())
        .ok_or_else(|| {
            Error::Invalid(format!(
                "{} is not inside a checkout of vpapi: name a stage with --stage or VPAPI_STAGE",
                program.display()
            ))
        })?;
    let stage = checkout.join("target/lab").join(arch.name());
    if !stage.is_dir() {
        eprintln!("vpapi-lab: building vpapi for {arch}");
        let mut script = Command::new(checkout.join("scripts/stage"));
        tools::run_script("scripts/stage", script.arg(arch.name()))?;
    }
    Ok(stage)
}
