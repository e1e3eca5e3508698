//! Real, virtual and stolen time, in nanoseconds.
//!
//! ```
//! use vpapi::time;
//!
//! let (real, ran) = (time::real_nsec(), time::virtual_nsec());
//! std::thread::sleep(std::time::Duration::from_millis(5));
//! assert!(time::virtual_nsec() - ran < time::real_nsec() - real);
//! ```
//!
//! Each clock has an arbitrary origin. Virtual and stolen time belong to the calling thread,
//! and their bounds speak of the time since its first call.

mod ledger;
mod look;
mod thread_clock;

use std::cell::{Cell, RefCell};

use vpapi_counters::clock;

use self::thread_clock::ThreadClock;
use crate::meter::signed;
use crate::{Bounds, Error, ErrorKind, Reading, Result, Source, local};

thread_local! {
    static CLOCK: RefCell<Option<ThreadClock>> = const { RefCell::new(None) };
    /// The latest virtual time, for a signal handler that interrupts the clock.
    static LATEST: Cell<u64> = const { Cell::new(0) };
}

/// Time as a clock on the wall shows it pass. It never steps.
#[inline]
pub fn real_nsec() -> i64 {
    clock::monotonic().cast_signed()
}

/// How long the calling thread has really run, without steal. It never runs backwards.
#[inline]
pub fn virtual_nsec() -> i64 {
    if !local::is_virtual() {
        return clock::thread().cast_signed();
    }
    with_clock(false, |_| ());
    LATEST.get().cast_signed()
}

/// [`virtual_nsec`] with its source and quality.
pub fn virtual_time() -> Reading {
    if !local::is_virtual() {
        return Reading::exact(virtual_nsec(), Source::Kernel);
    }
    with_clock(false, ThreadClock::ran).unwrap_or_else(|| {
        let mut stale = Reading::exact(signed(LATEST.get()), Source::Kernel);
        stale.quality.bounds = Some(Bounds { low: 0, high: None });
        stale
    })
}

/// How long the calling thread was ready to run while the host ran something else.
pub fn stolen_time() -> Result<Reading> {
    if !local::is_virtual() {
        return Ok(Reading::exact(0, Source::Kernel));
    }
    let cause = "steal is not known: this guest has no steal clock, and no broker answers";
    with_clock(true, ThreadClock::stolen)
        .flatten()
        .ok_or(Error::new(ErrorKind::Unavailable, cause))
}

/// Brings the thread's clock up to date and asks it, unless this call interrupts another.
#[inline]
fn with_clock<T>(fresh: bool, ask: impl FnOnce(&ThreadClock) -> T) -> Option<T> {
    CLOCK.with(|clock| {
        let mut slot = clock.try_borrow_mut().ok()?;
        let clock = match &mut *slot {
            Some(clock) if clock.is_current() => clock,
            slot => slot.insert(ThreadClock::new()),
        };
        LATEST.set(clock.advance(fresh));
        Some(ask(clock))
    })
}
