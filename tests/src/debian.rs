//! Programs from Debian's packages, for the machines of the lab.

use std::process::Command;

use anyhow::Result;
use vpapi_lab::Arch;

use crate::{checkout, stdout};

const PACKAGES: [&str; 4] = ["ngspice", "openmpi-bin", "pigz", "tree-ppuzzle"];

/// A tar archive, to be unpacked at a machine's root. It is made once.
pub fn debian_programs(arch: Arch) -> Result<Vec<u8>> {
    let archive = checkout().join(format!("target/debian-programs-{arch}.tar"));
    if !archive.exists() {
        let mut script = Command::new(checkout().join("tests/debian-programs"));
        stdout(script.arg(arch.name()).arg(&archive).args(PACKAGES))?;
    }
    Ok(std::fs::read(archive)?)
}
