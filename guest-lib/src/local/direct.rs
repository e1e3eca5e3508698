//! The shortest way from a counter to its value.

use std::sync::Arc;

use vpapi_counters::perf::{UserCount, UserPage};

/// One counter as its own thread reads it, with no system call.
pub struct Direct {
    page: Arc<UserPage>,
    base: UserCount,
    latest: i64,
}

impl Direct {
    pub(super) fn new(page: Arc<UserPage>, base: UserCount) -> Self {
        Self {
            page,
            base,
            latest: 0,
        }
    }

    /// Gives the count since the base, unless the counter has left the PMU since then.
    #[inline(always)]
    pub(crate) fn read(&mut self, value: &mut i64) -> bool {
        match self.page.read() {
            Some(now) if now.off_ns == self.base.off_ns => {
                self.latest = now.count.wrapping_sub(self.base.count).cast_signed();
                *value = self.latest;
                true
            }
            _ => false,
        }
    }

    pub(crate) fn latest(&self) -> i64 {
        self.latest
    }
}
