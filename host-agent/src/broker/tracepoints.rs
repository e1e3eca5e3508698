//! KVM's tracepoints: their ids, their filters, and how to read a mark from their records.

#[cfg_attr(target_arch = "aarch64", path = "tracepoints/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "tracepoints/x86_64.rs")]
mod arch;

use std::io;

pub use self::arch::Marks;
use crate::tracefs::Format;

/// The tracepoints that give a vCPU's timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Tracepoints {
    pub(crate) entry: u64,
    pub(crate) exit: u64,
    pub(crate) marks: Marks,
}

impl Tracepoints {
    /// Reads them from tracefs.
    pub fn find() -> io::Result<Self> {
        let unknown = || io::Error::other("they have an unknown format");
        let id = |name| Format::read(name)?.id().ok_or_else(unknown);
        Ok(Self {
            entry: id("kvm/kvm_entry")?,
            exit: id("kvm/kvm_exit")?,
            marks: Marks::parse(&Format::read(Marks::TRACEPOINT)?).ok_or_else(unknown)?,
        })
    }
}
