//! Virtual time between two looks at steal, when it moves with the thread's own clock.

use std::cell::Cell;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

/// Steal shows as a jump in the thread's clock. A smaller one between two calls is not worth
/// a look, and goes into the bounds until the next.
const JUMP_NS: u64 = 250_000;
/// However often the clock is read, steal is looked at after this much CPU time.
const STALE_NS: u64 = 10_000_000;

/// All cells, so that a signal handler may use it at any moment.
pub(super) struct Pace {
    /// The thread's clock at the latest call, and when a look is due at the latest.
    called: Cell<u64>,
    due: Cell<u64>,
    /// The thread's clock less the virtual time.
    offset: Cell<u64>,
    latest: Cell<u64>,
}

impl Pace {
    pub const fn new() -> Self {
        Self {
            called: Cell::new(0),
            due: Cell::new(0),
            offset: Cell::new(0),
            latest: Cell::new(0),
        }
    }

    /// The virtual time when the thread's clock says `now`, unless it is time for a look.
    #[inline(always)]
    pub fn advance(&self, now: u64) -> Option<u64> {
        let steady = now < self.due.get() && now.wrapping_sub(self.called.get()) < JUMP_NS;
        steady.then(|| {
            self.called.set(now);
            let value = self.latest.get().max(now.wrapping_sub(self.offset.get()));
            self.latest.set(value);
            value
        })
    }

    /// Goes on from a look, after which the thread's clock said `now` and the virtual one `ran`.
    pub fn restart(&self, now: u64, ran: u64) {
        self.due.set(0);
        compiler_fence(SeqCst);
        self.latest.set(self.latest.get().max(ran));
        self.called.set(now);
        self.offset.set(now.wrapping_sub(ran));
        compiler_fence(SeqCst);
        self.due.set(now + STALE_NS);
    }

    /// Starts anew, as the thread's clock does in the child of a `fork`.
    pub fn forget(&self) {
        self.due.set(0);
        self.latest.set(0);
    }

    /// The latest virtual time.
    pub fn latest(&self) -> u64 {
        self.latest.get()
    }

    /// The CPU time from the latest look to the latest call.
    pub fn stale(&self) -> u64 {
        (self.called.get() + STALE_NS).saturating_sub(self.due.get())
    }
}

#[test]
fn a_jump_or_a_long_stretch_calls_for_a_look_and_time_never_falls() {
    let pace = Pace::new();
    assert_eq!(pace.advance(5), None);
    pace.restart(1000, 600);
    assert_eq!((pace.advance(1100), pace.stale()), (Some(700), 100));
    assert_eq!(pace.advance(1100 + JUMP_NS), None);
    pace.restart(2000, 650);
    assert_eq!(pace.advance(2010), Some(700));
    let steps = (2010..)
        .step_by(100_000)
        .take_while(|&now| pace.advance(now).is_some());
    assert_eq!(steps.count(), 100);
}
