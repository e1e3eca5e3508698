//! Gives freed memory back to the kernel. glibc would keep the most that a flood ever took.

#![allow(unsafe_code)]

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

const DELAY: Duration = Duration::from_secs(2);

/// Shrinks the heap after a delay, once for all calls until then. It needs a runtime.
pub fn shrink_soon() {
    static DUE: AtomicBool = AtomicBool::new(false);
    if !DUE.swap(true, Relaxed) {
        tokio::spawn(async {
            tokio::time::sleep(DELAY).await;
            DUE.store(false, Relaxed);
            // SAFETY: it takes no pointer, and locks each arena that it looks at.
            #[cfg(target_env = "gnu")]
            tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) });
        });
    }
}
