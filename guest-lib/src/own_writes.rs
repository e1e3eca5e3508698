//! What the journal's writes add to the kernel's counts of IO, so that `io:::` can leave it out.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crate::sys::{fork::PerProcess, thread};

/// How often, and after what pause, a reader tries again that has met a write.
const RETRIES: usize = 200;
const RETRY_PAUSE: Duration = Duration::from_micros(100);

/// Bytes written, calls, and bytes dirtied for storage.
pub(crate) type Writes = [u64; 3];

#[derive(Default)]
struct Process {
    begun: AtomicU64,
    ended: AtomicU64,
    totals: [AtomicU64; 3],
}

static PROCESS: PerProcess<Process> = PerProcess::new();

thread_local! {
    static THREAD: Cell<Writes> = const { Cell::new([0; 3]) };
}

/// Runs `write`, which makes one system call and returns the bytes that it wrote.
pub(crate) fn count(write: impl FnOnce() -> std::io::Result<usize>) -> std::io::Result<usize> {
    let dirtied = || thread::usage().map_or(0, |usage| usage.dirtied_bytes);
    let process = PROCESS.get();
    let before = dirtied();
    process.begun.fetch_add(1, SeqCst);
    let written = write();
    let bytes = written.as_ref().map_or(0, |&bytes| bytes as u64);
    let more = [bytes, 1, dirtied().saturating_sub(before)];
    THREAD.set(std::array::from_fn(|index| {
        THREAD.get()[index] + more[index]
    }));
    for (total, more) in process.totals.iter().zip(more) {
        total.fetch_add(more, SeqCst);
    }
    process.ended.fetch_add(1, SeqCst);
    written
}

/// The calling thread's totals.
pub(crate) fn of_thread() -> Writes {
    THREAD.get()
}

/// Calls `read` with the process's totals, and again if a write overlapped the call. Also says
/// whether the last call was undisturbed.
pub(crate) fn of_process<T>(mut read: impl FnMut(Writes) -> T) -> (T, bool) {
    let process = PROCESS.get();
    let mut left = RETRIES;
    loop {
        let ended = process.ended.load(SeqCst);
        let outcome = read(process.totals.each_ref().map(|total| total.load(SeqCst)));
        let is_undisturbed = process.begun.load(SeqCst) == ended;
        if is_undisturbed || left == 0 {
            return (outcome, is_undisturbed);
        }
        left -= 1;
        std::thread::sleep(RETRY_PAUSE);
    }
}
