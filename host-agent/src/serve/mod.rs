//! The agent's sockets.

mod callers;
mod guests;
mod socket_file;

use std::{io, time::Duration};

pub use guests::GuestListener;

/// Waits out a failed `accept`, which mostly means that descriptors have run out.
async fn back_off(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    tokio::time::sleep(Duration::from_secs(1)).await;
}
