//! One side of a comparison.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::import;
use crate::record::Record;

pub struct Input {
    pub name: String,
    pub record: Record,
}

impl Input {
    /// One file, or several that are repeats of one job.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut name = paths[0].display().to_string();
        let mut record = import::read(&paths[0])?;
        let ranks = |record: &Record| record.job.as_ref().and_then(|job| job.ranks);
        for (index, path) in paths.iter().enumerate().skip(1) {
            let shown = path.display();
            ensure!(
                !paths[..index].contains(path),
                "{shown} is given twice, and is no repeat of itself"
            );
            let repeat = import::read(path)?;
            ensure!(
                repeat.command == record.command && ranks(&repeat) == ranks(&record),
                "{shown} is no repeat of {name}: its command or its number of ranks differs"
            );
            record.runs.extend(repeat.runs);
        }
        if paths.len() > 1 {
            name += &format!(" and {} more", paths.len() - 1);
        }
        Ok(Self { name, record })
    }

    /// Says so if one of its runs did not do all its work.
    pub fn failure(&self) -> Option<String> {
        let name = &self.name;
        for run in &self.record.runs {
            if run.status != 0 {
                return Some(format!(
                    "a run in {name} failed, with status {}",
                    run.status
                ));
            }
            // Only a run that is made of regions has calls.
            if run
                .values
                .get("calls")
                .is_some_and(|calls| calls.gap.is_some())
            {
                return Some(format!("a process in {name} did not finish"));
            }
            let is_of_all_ranks = self.record.job.is_some() || run.values.contains_key("calls");
            if run.missing_ranks > 0 && is_of_all_ranks {
                return Some(format!("{name} lacks {} of its ranks", run.missing_ranks));
            }
        }
        None
    }
}

pub fn regions(record: &Record) -> BTreeSet<&String> {
    record
        .runs
        .iter()
        .flat_map(|run| run.regions.keys())
        .collect()
}
