//! Where a sampler's records go: a file, a callback, or both.

use std::cell::Cell;
use std::path::PathBuf;

use vpapi_counters::clock;

use super::file::Writer;
use super::{Origin, Sample, Summary, mapped_files, synthetic};
use crate::{Error, Result};

/// Takes each sample, on the sampler's own thread or in the call that flushes or stops it.
pub type Callback = Box<dyn FnMut(&Sample) + Send>;

thread_local!(static IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

/// Whether the calling thread is running a [`Callback`].
pub(super) fn in_callback() -> bool {
    IN_CALLBACK.get()
}

pub(super) struct Output {
    pub summary: Summary,
    writer: Option<Writer>,
    callback: Option<Callback>,
    /// Why the file ends early.
    failure: Option<Error>,
}

impl Output {
    pub fn new(summary: Summary, writer: Option<Writer>, callback: Option<Callback>) -> Self {
        Self {
            summary,
            writer,
            callback,
            failure: None,
        }
    }

    /// A record that only the file needs.
    pub fn record(&mut self, bytes: &[u8]) {
        self.write(0, bytes);
    }

    fn write(&mut self, event: usize, bytes: &[u8]) {
        if let Some(writer) = &mut self.writer {
            writer.push(event, bytes);
        }
    }

    pub fn sample(&mut self, sample: &Sample, bytes: &[u8]) {
        self.summary.samples += 1;
        self.write(sample.event, bytes);
        if let Some(callback) = &mut self.callback {
            IN_CALLBACK.set(true);
            callback(sample);
            IN_CALLBACK.set(false);
        }
    }

    pub fn lose(&mut self, count: u64) {
        if count > 0 {
            self.summary.lost = self.summary.lost.saturating_add(count);
            self.record(&synthetic::lost(clock::perf(), count));
        }
    }

    /// Records the names and the code that the threads of a process had before the sampling.
    pub fn describe(&mut self, process: u32, threads: &[i32]) {
        if self.writer.is_none() {
            return;
        }
        // `/proc` may belong to another PID namespace, where only `self` is sure to be right.
        let folder = if process == std::process::id() {
            "/proc/self".into()
        } else {
            format!("/proc/{process}")
        };
        for (index, thread) in threads.iter().enumerate() {
            let origin = Origin {
                process,
                thread: thread.cast_unsigned(),
                time: clock::perf(),
                cpu: None,
            };
            let read = |name| std::fs::read(format!("{folder}/task/{thread}/{name}"));
            let name = read("comm").unwrap_or_default();
            self.record(&synthetic::named(origin, name.trim_ascii_end()));
            if index == 0 {
                let task = PathBuf::from(format!("{folder}/task/{thread}"));
                for (mut mapping, inode) in mapped_files::code_mappings(&task) {
                    mapped_files::add_build_id(&task, &mut mapping, inode);
                    self.record(&synthetic::mapped(origin, &mapping, inode));
                }
            }
        }
    }

    /// After one failure the file stays as it is, and every later flush fails too.
    pub fn flush(&mut self, finished: bool) -> Result<()> {
        if let Some(writer) = &mut self.writer
            && let Err(error) = writer.flush(&self.summary, finished)
        {
            self.writer = None;
            self.failure = Some(Error::system("write the samples", error));
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}
