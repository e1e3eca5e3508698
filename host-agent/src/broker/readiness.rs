//! Waiting for a descriptor inside the runtime.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::io::{Interest, unix::AsyncFd};

/// Registers `descriptor` with the current runtime.
pub fn of(descriptor: Arc<OwnedFd>) -> Option<AsyncFd<Arc<OwnedFd>>> {
    // SAFETY: the `Arc` keeps the one descriptor open for as long as the `AsyncFd` holds it.
    unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }.ok()
}
