//! Running programs on this machine, on our library.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use vpapi_lab::Output;

use crate::{Target, stage};

/// A command that finds our libpapi first, and none of the settings of whoever runs the tests.
pub fn native(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if ["PAPI_", "VPAPI_"]
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        {
            command.env_remove(name);
        }
    }
    command.env("VPAPI_BROKER", "none");
    command.env("LD_LIBRARY_PATH", stage(Target::Native)?.join("lib"));
    Ok(command)
}

/// Runs a command that must exit with 0, and returns its standard output.
pub fn stdout(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}; try scripts/setup"))?;
    let output = Output::from(output);
    ensure!(
        output.status == 0,
        "{command:?} exited with {}:\n{output}",
        output.status
    );
    Ok(output.stdout)
}
