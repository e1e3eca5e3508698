//! Waiting for a descriptor inside the runtime.
#![allow(unsafe_code)]

use std::{io, os::fd::OwnedFd};

use tokio::io::{Interest, unix::AsyncFd};

/// Registers `descriptor` with the current runtime.
pub fn of(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor, so that stays open and the same.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}
