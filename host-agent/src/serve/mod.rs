//! The agent's sockets.

mod callers;
mod forwarded;
mod guests;
mod metrics;
mod operator;
mod quiet;
mod socket_file;

use std::{io, sync::Arc, time::Duration};

pub use forwarded::Forwarded;
pub use guests::GuestListener;
pub use metrics::MetricsListener;
pub use operator::OperatorListener;
use tokio::{sync::Semaphore, time::timeout};

/// Connections that may wait to be accepted.
const BACKLOG: i32 = 1024;

/// Waits out a failed `accept`, which mostly means that descriptors have run out.
async fn back_off(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    tokio::time::sleep(Duration::from_secs(1)).await;
}

/// The readers of snapshots on one socket. Each may hold one in memory.
struct Clients(Arc<Semaphore>);

impl Default for Clients {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(Self::MOST)))
    }
}

impl Clients {
    const MOST: usize = 16;
    const PATIENCE: Duration = Duration::from_secs(20);

    /// Runs `conversation` for a while, or drops it if there are too many.
    fn serve(&self, conversation: impl Future<Output = io::Result<()>> + Send + 'static) {
        if let Ok(place) = self.0.clone().try_acquire_owned() {
            tokio::spawn(async move {
                let ended = timeout(Self::PATIENCE, conversation).await;
                tracing::trace!(?ended, "a reader has left");
                drop(place);
            });
        }
    }
}
