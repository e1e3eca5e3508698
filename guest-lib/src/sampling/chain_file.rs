//! A recording of call chains that the caller has found by itself.

use std::io;
use std::path::Path;

use perf_event::events::Software;
use perf_event::{Builder, SampleFlag};

use super::file::Writer;
use super::{Mapping, Origin, Pace, Settings, Summary, synthetic};
use crate::Source;

/// A `perf.data` file whose samples each stand for some nanoseconds.
pub struct ChainFile {
    writer: Writer,
    summary: Summary,
}

impl ChainFile {
    /// Begins the file, for an event of this name that is sampled about `frequency` times a second.
    pub fn create(path: &Path, event: &str, frequency: u64) -> io::Result<Self> {
        let mut clock = Builder::new(Software::CPU_CLOCK);
        clock
            .sample(synthetic::FIELDS | SampleFlag::CALLCHAIN)
            .sample_id_all(true)
            .sample_frequency(frequency)
            .include_kernel();
        let settings = Settings::new(event, Pace::Frequency(frequency));
        Ok(Self {
            writer: Writer::create(path, &settings, &[*clock.attrs()])?,
            summary: Summary::new(Source::Kernel),
        })
    }

    /// Records a thread's name.
    pub fn name(&mut self, origin: Origin, name: &str) {
        self.writer
            .push(0, &synthetic::named(origin, name.as_bytes()));
    }

    /// Records code that a process has mapped.
    pub fn map(&mut self, origin: Origin, mapping: &Mapping, inode: u64) {
        self.writer
            .push(0, &synthetic::mapped(origin, mapping, inode));
    }

    /// Each part of the chain is an instruction pointer, and then return addresses.
    pub fn sample(&mut self, origin: Origin, ns: u64, kernel: &[u64], user: &[u64]) {
        self.summary.samples += 1;
        self.writer
            .push(0, &synthetic::sample_with_chain(origin, ns, kernel, user));
    }

    /// Moves the records to the file, which can then be read.
    pub fn flush(&mut self, is_finished: bool) -> io::Result<()> {
        self.writer.flush(&self.summary, is_finished)
    }
}
