//! PAPI 7.2, from conda-forge.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use crate::{checkout, skip, stdout};

/// The folder with its `bin`, `lib` and `include`. Without micromamba, the test is skipped.
pub fn papi() -> Result<Option<PathBuf>> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _alone = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    let prefix = checkout().join("target/conda-papi");
    if !prefix.join("bin/papi_avail").exists() {
        let micromamba = || Command::new("micromamba");
        if micromamba().arg("--version").output().is_err() {
            skip("micromamba, which installs PAPI 7.2, is not on PATH");
            return Ok(None);
        }
        let create = ["create", "-yq", "-c", "conda-forge", "papi=7.2", "-p"];
        stdout(micromamba().args(create).arg(&prefix))?;
    }
    Ok(Some(prefix))
}
