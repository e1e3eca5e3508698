//! A profile of real time of which only the hot functions are kept, for `stat --profile`.

use std::time::Instant;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::code::Classifier;
use super::hotspots;
use super::real_time::{Profiler, Running};
use super::replay::Replay;
use super::symbols::Symbols;
use crate::record::Hotspots;
use crate::terminal::say;

const UNWRITABLE: &str = "cannot write the profile to a temporary file";

/// It is prepared, then running, and then stopped.
pub struct Brief<Stage> {
    file: NamedTempFile,
    stage: Stage,
}

impl Brief<Profiler> {
    /// A child that `is_new` has no descendants yet.
    pub fn prepare(pid: i32, is_new: bool) -> Result<Self> {
        let file = NamedTempFile::new().context(UNWRITABLE)?;
        let stage = Profiler::create(file.path(), pid, is_new, None).context(UNWRITABLE)?;
        Ok(Self { file, stage })
    }

    pub fn start(self, start: Instant) -> Result<Brief<Running>> {
        Ok(Brief {
            file: self.file,
            stage: self.stage.start(start)?,
        })
    }
}

impl Brief<Running> {
    pub fn stop(self, end: Instant) -> Brief<Result<Option<String>>> {
        Brief {
            file: self.file,
            stage: self.stage.stop(end).context(UNWRITABLE),
        }
    }
}

impl Brief<Result<Option<String>>> {
    /// A failure is only printed, so that the run's other figures are not lost with it.
    pub fn hotspots(self) -> Option<Hotspots> {
        let read = self.stage.and_then(|refusal| {
            if let Some(cause) = refusal {
                say(format_args!(
                    "vpapi: some of the time was not seen: {cause}\n"
                ));
            }
            let mut replay = Replay::new(Symbols::of_this_machine());
            replay.classifier = Some(Classifier::default());
            replay.read(self.file.path())?;
            Ok(hotspots::of(&replay.finish()))
        });
        read.inspect_err(|error| say(format_args!("vpapi: there is no profile: {error:#}\n")))
            .ok()
    }
}
