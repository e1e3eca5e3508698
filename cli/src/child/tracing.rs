//! Keeps the profiler's ptrace apart from waits for children. The kernel reports on a traced thread
//! as if it were a child.

use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use vpapi::internal::lock;

static TRACING: Mutex<()> = Mutex::new(());
static WAITING_SINCE: Mutex<Option<Instant>> = Mutex::new(None);

/// To be held while a thread is traced.
pub fn begin() -> MutexGuard<'static, ()> {
    lock(&TRACING)
}

/// Waits until no thread is traced. That lasts for as long as the guard.
pub fn suspend() -> MutexGuard<'static, ()> {
    wait_for_tracer(|| lock(&TRACING))
}

/// Calls `wait`, and keeps a traced thread that is blocked from holding that up for ever.
pub fn wait_for_tracer<T>(wait: impl FnOnce() -> T) -> T {
    *lock(&WAITING_SINCE) = Some(Instant::now());
    let outcome = wait();
    *lock(&WAITING_SINCE) = None;
    outcome
}

/// Whether the tracer has held up another thread for a second, and must let go of a blocked thread.
#[cfg(target_arch = "x86_64")]
pub fn must_end() -> bool {
    lock(&WAITING_SINCE).is_some_and(|since| since.elapsed().as_secs() >= 1)
}
