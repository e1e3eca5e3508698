//! The asynchronous runtime of each of the agent's two processes.

use std::io;

use tokio::runtime::{Builder, Runtime};

use crate::heap;

/// One with at most so many `workers`. Call it before starting any thread.
pub fn start(workers: usize) -> io::Result<Runtime> {
    heap::share_between_threads();
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread()
        .worker_threads(cpus.min(workers))
        // One VM's queue of requests must not keep another's from being noticed.
        .event_interval(4)
        .max_blocking_threads(8)
        .enable_all()
        .build()
}
