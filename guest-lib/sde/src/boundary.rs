//! What every exported function needs: the registry's lock, and pointers from C.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use crate::registry::Registry;
use crate::status::{BUG, Outcome, REENTERED, invalid};

/// Set by `PAPI_VERBOSE`. The header's `SDE_ERROR` reads it too.
#[unsafe(export_name = "_sde_be_verbose")]
pub static VERBOSE: AtomicI32 = AtomicI32::new(0);
/// Only the header's `SDEDBG` reads it.
#[unsafe(export_name = "_sde_debug")]
pub static DEBUG: AtomicI32 = AtomicI32::new(0);

static REGISTRY: Mutex<Registry> = Mutex::new(Registry::new());

type Guard = MutexGuard<'static, Registry>;

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static DURING_FORK: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
}

fn lock() -> Guard {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `fork` take the lock first, so that a child does not inherit it from another thread.
fn keep_unlocked_after_fork() {
    extern "C" fn before() {
        if !IS_INSIDE.replace(true) {
            DURING_FORK.set(Some(ManuallyDrop::new(lock())));
        }
    }
    extern "C" fn after() {
        if let Some(guard) = DURING_FORK.take() {
            drop(ManuallyDrop::into_inner(guard));
            IS_INSIDE.set(false);
        }
    }
    static ONCE: Once = Once::new();
    // SAFETY: the handlers take no arguments, and the library is never unloaded.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(after), Some(after));
    });
}

/// Runs `body` on the registry. A thread that is inside already gets an error, and does not wait.
pub fn with<T>(body: impl FnOnce(&mut Registry) -> Outcome<T>) -> Outcome<T> {
    if IS_INSIDE.replace(true) {
        return Err(REENTERED);
    }
    keep_unlocked_after_fork();
    let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut lock())));
    IS_INSIDE.set(false);
    outcome.unwrap_or(Err(BUG))
}

/// `SDE_OK`, or a failure's code.
pub fn status(outcome: Outcome) -> c_int {
    let Err(failure) = outcome else { return 0 };
    if VERBOSE.load(Relaxed) != 0 {
        let _ = writeln!(std::io::stderr(), "vpapi: libsde: {}", failure.cause);
    }
    failure.code
}

/// A `const char *` from C, which is null or a string.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn get(&self) -> Outcome<&CStr> {
        // SAFETY: only C makes a `Text`, by passing a string to one of our functions.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) });
        text.ok_or(invalid("a name or a description is a null pointer"))
    }
}

/// # Safety
///
/// `first` must be null, or point to `length` bytes.
pub unsafe fn bytes<'a>(first: *const c_void, length: usize) -> Outcome<&'a [u8]> {
    // SAFETY: by this function's contract.
    let bytes = || unsafe { std::slice::from_raw_parts(first.cast(), length) };
    ((!first.is_null()).then(bytes)).ok_or(invalid("the element is a null pointer"))
}
