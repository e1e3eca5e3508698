//! Runs a kernel for a slice of time, on one CPU or on several at once.

use std::io;
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use vpapi_counters::affinity;
use vpapi_counters::host::Topology;

use crate::record::probe::Figure;

/// A figure, and what measures it once within a slice of time.
pub struct Timed<'a> {
    pub figure: Figure,
    pub measure: Box<dyn FnMut(Duration) -> Result<f64> + 'a>,
}

impl<'a> Timed<'a> {
    pub fn new(figure: Figure, measure: impl FnMut(Duration) -> Result<f64> + 'a) -> Self {
        let measure = Box::new(measure);
        Self { figure, measure }
    }
}

/// Repeats `batch`, which returns how many units of work it has done. Gives the units in a second.
pub fn rate(slice: Duration, mut batch: impl FnMut() -> usize) -> f64 {
    let start = Instant::now();
    let mut units = 0;
    loop {
        units += batch();
        let elapsed = start.elapsed();
        if elapsed >= slice {
            return units as f64 / elapsed.as_secs_f64();
        }
    }
}

/// One thread for each of some CPUs.
#[derive(Clone)]
pub struct Team {
    pub cpus: Vec<u32>,
}

impl Team {
    /// Under a `quota` of CPUs it has no more threads than it takes to use them.
    pub fn of_allowed_cpus(quota: Option<f64>) -> Result<Self> {
        let mut cpus = Vec::from_iter(affinity::allowed()?);
        let topology = Topology::read("/".as_ref()).0;
        // Whole cores come first.
        cpus.sort_by_key(|cpu| topology.get(cpu).is_some_and(|place| place.core != *cpu));
        if let Some(quota) = quota {
            cpus.truncate(usize::try_from(crate::record::whole(
                quota.ceil().max(1.0),
            ))?);
        }
        Ok(Self { cpus })
    }

    pub fn len(&self) -> usize {
        self.cpus.len()
    }

    pub fn first(&self, count: usize) -> Self {
        let cpus = self.cpus.iter().copied().take(count).collect();
        Self { cpus }
    }

    /// Gives each thread one of `inputs`, and starts them together.
    pub fn run<I: Send, O: Send>(
        &self,
        inputs: impl IntoIterator<Item = I>,
        work: impl Fn(I) -> O + Sync,
    ) -> Result<Vec<O>> {
        let inputs: Vec<_> = self.cpus.iter().zip(inputs).collect();
        let start = Barrier::new(inputs.len());
        let member = |cpu: u32, input| {
            // It must reach the barrier even if its CPU has been taken away.
            let outcome = affinity::visit(cpu, || {
                start.wait();
                work(input)
            });
            if outcome.is_none() {
                start.wait();
            }
            outcome.with_context(|| format!("cannot run on CPU {cpu}"))
        };
        // Nobody goes to the barrier unless all threads could be created.
        let is_complete = &OnceLock::new();
        thread::scope(|scope| {
            let spawn = |(&cpu, input)| {
                thread::Builder::new().spawn_scoped(scope, move || {
                    ensure!(*is_complete.wait(), "a thread is missing");
                    member(cpu, input)
                })
            };
            let threads: io::Result<Vec<_>> = inputs.into_iter().map(spawn).collect();
            is_complete.get_or_init(|| threads.is_ok());
            let threads = threads.context("cannot start a thread for each CPU")?;
            let joined = threads.into_iter().map(|thread| thread.join());
            joined
                .map(|outcome| outcome.map_err(|_| anyhow!("a thread has failed"))?)
                .collect()
        })
    }

    /// The sum of all threads' rates.
    pub fn rate(&self, slice: Duration, batch: impl Fn() -> usize + Sync) -> Result<f64> {
        Ok(self.run(&self.cpus, |_| rate(slice, &batch))?.iter().sum())
    }
}
