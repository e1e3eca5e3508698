//! One thread's open regions.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::columns::Columns;
use super::doubt::Doubt;
use super::log::Log;
use super::probe::{Probe, Scope};
use crate::{Error, ErrorKind, Result};

struct Open {
    id: usize,
    /// By index into the row. It stays empty, with no allocation, while all is exact.
    doubts: Vec<Option<Doubt>>,
}

impl Open {
    fn add(&mut self, index: usize, doubt: Doubt) {
        self.doubts.resize(self.doubts.len().max(index + 1), None);
        let sum = &mut self.doubts[index];
        *sum = Some(sum.map_or(doubt, |sum| sum.plus(doubt)));
    }
}

pub struct Recorder {
    columns: &'static Columns,
    /// For each index into a row, whether the result is the value and not its change.
    instant: Vec<bool>,
    probe: Option<Probe>,
    open: Vec<Open>,
    /// Only the writing of the report contends for it.
    log: Arc<Mutex<Log>>,
}

fn lock(log: &Mutex<Log>) -> MutexGuard<'_, Log> {
    log.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes a sample, and charges the doubts about the stretch before it to the regions around it.
fn sample(probe: &mut Probe, open: &mut [Open]) -> Result<()> {
    let outcome = probe.sample();
    for &(index, scope, doubt) in &probe.doubts {
        if let Scope::Lap = scope {
            open.iter_mut().for_each(|region| region.add(index, doubt));
        }
    }
    outcome
}

/// Turns a row of totals at a region's beginning into its results so far.
fn settle(row: &mut [i64], now: &[i64], instant: &[bool]) {
    for ((value, &now), &instant) in row.iter_mut().zip(now).zip(instant) {
        *value = if instant {
            now
        } else {
            now.wrapping_sub(*value)
        };
    }
}

impl Recorder {
    pub fn new(columns: &'static Columns, log: Arc<Mutex<Log>>) -> Self {
        let instant = columns.iter().map(|(_, column)| column.instant);
        Self {
            columns,
            instant: [false].into_iter().chain(instant).collect(),
            probe: None,
            open: Vec::new(),
            log,
        }
    }

    pub fn begin(&mut self, name: &str) -> Result<()> {
        let probe = match &mut self.probe {
            Some(probe) => probe,
            none => none.insert(Probe::start(self.columns)?),
        };
        // All that may allocate comes before the sample, and so outside the region.
        let mut log = lock(&self.log);
        let id = log.push(
            name,
            self.open.last().map(|parent| parent.id),
            self.instant.len(),
        );
        self.open.reserve(1);
        sample(probe, &mut self.open)?;

        log.row(id, self.instant.len())
            .copy_from_slice(&probe.values);
        let mut region = Open {
            id,
            doubts: Vec::new(),
        };
        for &(index, scope, doubt) in &probe.doubts {
            if matches!(scope, Scope::Total) && !self.instant[index] {
                region.add(index, doubt.negated());
            }
        }
        self.open.push(region);
        Ok(())
    }

    pub fn read(&mut self, name: &str) -> Result<()> {
        let probe = self.probe.as_mut().ok_or_else(stopped)?;
        sample(probe, &mut self.open)?;
        let mut log = lock(&self.log);
        let id = innermost(&self.open, &log, name)?;
        let mut row = log.row(id, self.instant.len()).to_vec();
        settle(&mut row, &probe.values, &self.instant);
        log.reads.push((id, row));
        Ok(())
    }

    /// If the counters cannot be read, the region is closed all the same, and left out.
    pub fn end(&mut self, name: &str) -> Result<()> {
        let probe = self.probe.as_mut().ok_or_else(stopped)?;
        let sampled = sample(probe, &mut self.open);
        let mut log = lock(&self.log);
        let id = innermost(&self.open, &log, name)?;
        let mut region = self.open.remove(self.open.len() - 1);
        sampled?;

        settle(
            log.row(id, self.instant.len()),
            &probe.values,
            &self.instant,
        );
        log.regions[id].ended = true;
        for &(index, scope, doubt) in &probe.doubts {
            if let Scope::Total = scope {
                region.add(index, doubt);
            }
        }
        for (index, doubt) in region.doubts.into_iter().enumerate() {
            let value = log.row(id, self.instant.len())[index];
            log.qualities
                .extend(doubt.map(|doubt| (id, index, doubt.around(value))));
        }
        Ok(())
    }

    pub fn stop(&mut self) -> bool {
        self.open.clear();
        self.probe.take().is_some()
    }
}

fn stopped() -> Error {
    Error::new(
        ErrorKind::NotRunning,
        "this thread's counters for regions are stopped",
    )
}

fn innermost(open: &[Open], log: &Log, name: &str) -> Result<usize> {
    let cause = match open.last() {
        Some(region) if log.name(region.id) == name => return Ok(region.id),
        Some(region) => format!(
            "the innermost open region is {:?}, not {name:?}",
            log.name(region.id)
        ),
        None => format!("no region is open in this thread, so {name:?} is not"),
    };
    Err(Error::new(ErrorKind::Invalid, cause))
}
