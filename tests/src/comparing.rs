//! Measuring `tests/programs/job.c` in the lab, and comparing its runs outside.

use std::fs;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::{Place, Places, Program, Target, command, native, stage, stdout};

/// The staged `vpapi` of this machine, which has no broker to dial.
pub fn vpapi() -> Result<Command> {
    native(stage(Target::Native)?.join("bin/vpapi"))
}

/// What one run of the job does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// In the lab, each lasts a nanosecond.
    pub instructions: u64,
    /// How many of them are square roots, which on amd64 last 7 ns.
    pub square_roots: u64,
    /// Direct writes to the guest's disk.
    pub writes: u32,
}

/// Run records from the lab, in a folder outside it.
pub struct Records<'a> {
    /// How many runs each record has.
    pub repeats: u32,
    lab: &'a Places,
    folder: TempDir,
}

impl<'a> Records<'a> {
    /// Gives the job to the host and to the guest without a vPMU.
    pub fn new(lab: &'a Places) -> Result<Self> {
        let job = Program::new("job").build(lab.host.arch())?;
        lab.host.put(&job)?;
        lab.plain.put(&job)?;
        let folder = tempfile::tempdir()?;
        Ok(Self {
            repeats: 3,
            lab,
            folder,
        })
    }

    /// Runs the job under `vpapi stat`, and keeps the record as `file`.
    pub fn take(&self, file: &str, place: Place, work: Work) -> Result<()> {
        let line = format!("vpapi stat -r {} -o {file} -- job", self.repeats);
        let (machine, cmd) = self.lab.at(place, &line);
        let cmd = cmd.env("JOB_INSTRUCTIONS", work.instructions.to_string());
        let cmd = cmd.env("JOB_SQUARE_ROOTS", work.square_roots.to_string());
        machine.check(cmd.env("JOB_WRITES", work.writes.to_string()))?;
        Ok(fs::write(
            self.folder.path().join(file),
            machine.read(file)?,
        )?)
    }

    /// What `vpapi compare` prints with these arguments.
    pub fn compare(&self, arguments: &[&str]) -> Result<String> {
        stdout(
            vpapi()?
                .current_dir(&self.folder)
                .arg("compare")
                .args(arguments),
        )
    }
}

/// The end of the demo: a job that is slower in a VM for two reasons, and what `compare` finds.
pub fn explain_a_slow_vm(lab: &Places) -> Result<String> {
    let work = |instructions| Work {
        instructions,
        ..Work::default()
    };
    let records = Records::new(lab)?;
    records.take("bare.json", Place::Bare, work(200_000_000))?;
    let _neighbour = lab.host.steal()?;
    records.take("vm.json", Place::Broker, work(260_000_000))?;
    // In the lab, so that the demo needs no build for this machine.
    lab.host.write("vm.json", lab.plain.read("vm.json")?)?;
    Ok(format!(
        "A job on bare metal, and then in a VM with 30% more to do and a busy neighbour:\n\n\
         $ vpapi stat -r 3 -o bare.json -- job\n\
         $ vpapi stat -r 3 -o vm.json -- job\n\
         $ vpapi compare bare.json vm.json\n{}",
        lab.host.check(command("vpapi compare bare.json vm.json"))?
    ))
}
