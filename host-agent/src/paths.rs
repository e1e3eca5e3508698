//! Paths for calls that take no descriptor.

use std::{os::fd::AsRawFd, path::PathBuf};

/// A path that leads to whatever `descriptor` refers to, while it stays open.
pub fn of_descriptor(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}
