//! From a handle to its event set in a few instructions.
//!
//! Each handle has a slot with a lock of its own, so threads that use different sets share
//! nothing. The lock names its holder, so a signal handler that interrupts a call on the same set
//! gets an error and not a deadlock.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use vpapi::internal::this_thread;

use super::Set;
use crate::abi::{PAPI_ECNFLCT, PAPI_ENOEVST};
use crate::boundary::{Failure, Outcome, Values, fail};
use crate::state::MAX_SETS;

/// How long a call waits for another thread's call on the same set.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const FREE: usize = 0;

#[repr(align(64))]
struct Slot {
    holder: AtomicUsize,
    set: UnsafeCell<Option<Box<Set>>>,
}

// SAFETY: only the thread that has put itself in `holder` touches `set`, and a `Set` is `Send`.
unsafe impl Sync for Slot where Set: Send {}

/// Slots that were never used take no memory.
static SLOTS: [Slot; MAX_SETS] = [const {
    Slot {
        holder: AtomicUsize::new(FREE),
        set: UnsafeCell::new(None),
    }
}; MAX_SETS];

impl Slot {
    #[inline(always)]
    fn try_lock(&self) -> Result<usize, usize> {
        self.holder
            .compare_exchange(FREE, this_thread(), Acquire, Relaxed)
    }

    #[cold]
    fn wait(&self) -> Outcome {
        let began = Instant::now();
        while let Err(holder) = self.try_lock() {
            if holder == this_thread() {
                let cause = "a signal handler interrupted another call on the same event set";
                return fail(PAPI_ECNFLCT, cause);
            }
            match began.elapsed() {
                waited if waited > LOCK_TIMEOUT => {
                    return fail(PAPI_ECNFLCT, "another thread is using the event set");
                }
                waited if waited.as_micros() < 100 => std::thread::yield_now(),
                waited => std::thread::sleep(waited.min(Duration::from_millis(10))),
            }
        }
        Ok(())
    }
}

struct SlotGuard<'a>(&'a Slot);

impl Drop for SlotGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.holder.store(FREE, Release);
    }
}

#[cold]
pub fn no_such_set() -> Failure {
    Failure::new(
        PAPI_ENOEVST,
        "the handle names no event set: it was never created, or was destroyed",
    )
}

/// Gives `body` sole use of the handle's slot, or else gives `refuse` the reason.
#[inline(always)]
fn with_lock<T>(
    handle: c_int,
    refuse: impl FnOnce(Failure) -> T,
    body: impl FnOnce(&mut Option<Box<Set>>) -> T,
) -> T {
    let Some(slot) = SLOTS.get(handle.cast_unsigned() as usize) else {
        return refuse(no_such_set());
    };
    if slot.try_lock().is_err()
        && let Err(failure) = slot.wait()
    {
        return refuse(failure);
    }
    let _guard = SlotGuard(slot);
    // SAFETY: this call holds the slot's lock until `_guard` is dropped.
    body(unsafe { &mut *slot.set.get() })
}

/// Gives `body` sole use of the handle's slot, full or empty.
pub fn with_slot<T>(
    handle: c_int,
    body: impl FnOnce(&mut Option<Box<Set>>) -> Outcome<T>,
) -> Outcome<T> {
    with_lock(handle, Err, body)
}

/// Gives `body` sole use of the handle's event set.
#[inline(always)]
pub fn with<T>(handle: c_int, body: impl FnOnce(&mut Set) -> Outcome<T>) -> Outcome<T> {
    with_lock(handle, Err, |slot| {
        body(slot.as_mut().ok_or_else(no_such_set)?)
    })
}

/// `PAPI_read`, if it needs no waiting and no system call. Nothing in it can panic or fail.
#[inline(always)]
pub fn read_quickly(handle: c_int, values: Values) -> bool {
    let slot = SLOTS.get(handle.cast_unsigned() as usize);
    let Some(slot) = slot.filter(|slot| slot.try_lock().is_ok()) else {
        return false;
    };
    let _guard = SlotGuard(slot);
    // SAFETY: this call holds the slot's lock until `_guard` is dropped.
    let set = unsafe { &mut *slot.set.get() };
    set.as_mut().is_some_and(|set| {
        (values.of_unless_null(&set.inner)).is_some_and(|values| set.inner.read_quickly(values))
    })
}

/// `PAPI_read`. A failure becomes its code at once, so that success is a register, not an `Outcome`.
#[inline(always)]
pub fn read(handle: c_int, values: Values) -> c_int {
    with_lock(handle, Failure::record, |slot| match slot {
        Some(set) => set.read(values),
        None => no_such_set().record(),
    })
}

/// Whether the calling thread is in a call on the handle's set.
pub fn is_in_use_here(handle: c_int) -> bool {
    let slot = SLOTS.get(handle.cast_unsigned() as usize);
    slot.is_some_and(|slot| slot.holder.load(Relaxed) == this_thread())
}

/// Frees a slot whose holder did not survive a fork. Its set may be half changed, so it is lost.
///
/// # Safety
///
/// The process must have only the calling thread.
pub unsafe fn break_lock(index: usize) {
    let slot = &SLOTS[index];
    if ![FREE, this_thread()].contains(&slot.holder.load(Relaxed)) {
        // SAFETY: the holder does not exist in this process, and no other thread does.
        unsafe { slot.set.get().write(None) };
        slot.holder.store(FREE, Release);
    }
}
