//! Our end of the runner, the program that starts jobs inside one machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use crate::Output;
use crate::emulator::Emulator;
use crate::error::{Error, Result};
use crate::wire::Report;

/// Lower job numbers are for the guests' QEMU processes, which live on through a snapshot.
const FIRST_JOB: u32 = 1000;

pub(crate) struct Runner {
    /// The machine's name.
    pub name: String,
    pub emulator: Arc<Emulator>,
    port: u32,
    /// Reports that their jobs have yet to take, oldest first.
    reports: Mutex<Vec<Report>>,
    /// If the machine is a guest whose QEMU has ended, this gives QEMU's output.
    qemu_exit: Box<dyn Fn() -> Option<Output> + Send + Sync>,
    next_job: AtomicU32,
}

impl Runner {
    pub fn new(
        name: &str,
        emulator: Arc<Emulator>,
        port: u32,
        qemu_exit: impl Fn() -> Option<Output> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            emulator,
            port,
            reports: Mutex::default(),
            qemu_exit: Box::new(qemu_exit),
            next_job: AtomicU32::new(FIRST_JOB),
        }
    }

    pub fn next_job(&self) -> u32 {
        self.next_job.fetch_add(1, Ordering::Relaxed)
    }

    /// The runner gets `message` once the lab runs again.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        self.check_alive()?;
        self.emulator.send(self.port, message)
    }

    /// The oldest report on `job` that has arrived. The lab does not run for it.
    pub fn take_report(&self, job: u32) -> Option<Report> {
        let mut reports = self.reports.lock();
        while let Some(report) = self.emulator.with_output(self.port, Report::take) {
            reports.push(report);
        }
        let index = reports.iter().position(|report| report.job == job)?;
        Some(reports.remove(index))
    }

    pub fn check_alive(&self) -> Result<()> {
        self.emulator.check()?;
        match (self.qemu_exit)() {
            Some(output) => Err(self.down(format!("its QEMU has ended\n{output}"))),
            None => Ok(()),
        }
    }

    /// The error for a machine that no longer answers.
    pub fn down(&self, detail: String) -> Error {
        let machine = self.name.clone();
        Error::Down { machine, detail }
    }
}
