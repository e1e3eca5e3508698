//! Noticing that this process is the child of a `fork`.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Names one process in a line of forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    /// That of the calling process.
    pub fn now() -> Self {
        static WATCHING: AtomicBool = AtomicBool::new(false);
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        call_in_child(&WATCHING, in_child);
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether no fork lies between then and now.
    #[inline(always)]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// Has the child of each `fork` call `handler`, unless `arranged` says that it will already.
/// The handler must be safe in a signal handler, and safe to run twice.
pub fn call_in_child(arranged: &AtomicBool, handler: extern "C" fn()) {
    // No lock here: a child would inherit it.
    if !arranged.load(Ordering::Acquire) {
        // SAFETY: the handler takes no arguments, and libc forgets it if we are unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(handler)) };
        arranged.store(true, Ordering::Release);
    }
}

/// A global that a child makes anew, since a thread that it did not inherit may hold its locks.
pub struct PerProcess<T>(AtomicPtr<(Generation, T)>, PhantomData<T>);

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    pub fn get(&'static self) -> &'static T {
        loop {
            let seen = self.0.load(Ordering::Acquire);
            // SAFETY: the pointer is null, or comes from a box that is never freed.
            if let Some((generation, value)) = unsafe { seen.as_ref() }
                && generation.is_current()
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((Generation::now(), T::default())));
            if self
                .0
                .compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire)
                .is_err()
            {
                // SAFETY: the box was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
