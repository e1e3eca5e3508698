//! The descriptions of the kernel's tracepoints.

use std::{fs, io};

const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

/// The text of a tracepoint's `format` file.
pub struct Format(pub String);

impl Format {
    /// `name` is such as `kvm/kvm_exit`.
    pub fn read(name: &str) -> io::Result<Self> {
        let from = |mount: &str| fs::read_to_string(format!("{mount}/events/{name}/format"));
        (from(MOUNTS[0]).or_else(|error| from(MOUNTS[1]).or(Err(error)))).map(Self)
    }

    /// The number that perf knows it by.
    pub fn id(&self) -> Option<u64> {
        (self.0.lines()).find_map(|line| line.strip_prefix("ID: ")?.parse().ok())
    }

    /// Where a field lies in its records.
    pub fn offset(&self, field: &str) -> Option<usize> {
        let (_, rest) = self.0.split_once(&format!(" {field};\toffset:"))?;
        rest.split_once(';')?.0.parse().ok()
    }
}
