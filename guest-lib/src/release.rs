//! Freeing what the library keeps for one thread.

use crate::{broker, local, time};

/// Closes what the library keeps open for the calling thread. It reopens it when needed.
pub fn release_thread() {
    time::release_thread();
    broker::close_idle();
    local::release_thread();
}
