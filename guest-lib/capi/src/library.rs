//! The library's life: initialisation, fork and shutdown, and the state that all threads share.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, Once};

use crate::abi::*;
use crate::boundary::{Outcome, fail};
use crate::uninterrupted::Uninterrupted;
use crate::{components, events, options, rates, sets, threads};

/// All that `PAPI_shutdown` forgets. No counting call touches it.
pub struct State {
    pub codes: events::Codes,
    pub components: components::Cache,
    pub defaults: options::Defaults,
    pub handles: sets::Handles,
    pub threads: threads::Threads,
}

impl State {
    const fn new() -> Self {
        Self {
            codes: events::Codes::new(),
            components: components::Cache::new(),
            defaults: options::Defaults::new(),
            handles: sets::Handles::new(),
            threads: threads::Threads::new(),
        }
    }
}

static STATE: Mutex<State> = Mutex::new(State::new());
static LEVEL: AtomicI32 = AtomicI32::new(PAPI_NOT_INITED);

/// Hold it briefly: never while waiting for an event set, the kernel, the broker or the caller.
pub fn state() -> Uninterrupted<State> {
    watch_forks();
    Uninterrupted::lock(&STATE)
}

/// A sum of the `PAPI_*_INITED` bits.
pub fn level() -> c_int {
    LEVEL.load(Ordering::Acquire)
}

pub fn raise_level(bits: c_int) {
    LEVEL.fetch_or(bits, Ordering::AcqRel);
}

pub fn require_init() -> Outcome {
    if level() == PAPI_NOT_INITED {
        return fail(PAPI_ENOINIT, "call PAPI_library_init first");
    }
    Ok(())
}

/// Initialises the library for a caller that was built for the version `number`.
pub fn init(number: c_int) -> Outcome<c_int> {
    let Some(version) = Version::from_number(number) else {
        let cause = format!("{number:#x} is not the PAPI_VER_CURRENT of 6.0, 7.0, 7.1 or 7.2");
        return fail(PAPI_EINVAL, cause);
    };
    match Version::stated() {
        Some(first) if first != version && level() != PAPI_NOT_INITED => {
            let (first, second) = (first.name(), version.name());
            let cause =
                format!("this process already uses PAPI {first}, so it cannot use {second}");
            return fail(PAPI_EINVAL, cause);
        }
        _ => version.state(),
    }
    ensure_init();
    Ok(number)
}

/// Initialises the library, unless it is. It opens nothing: events and sources are found on use.
pub fn ensure_init() {
    if level() != PAPI_NOT_INITED {
        return;
    }
    components::disable_from_environment();
    threads::register();
    raise_level(PAPI_LOW_LEVEL_INITED);
}

pub fn shutdown() {
    if LEVEL.swap(PAPI_NOT_INITED, Ordering::AcqRel) == PAPI_NOT_INITED {
        return;
    }
    rates::release();
    sets::discard(|_| true);
    let mut state = state();
    threads::forget_given_ids();
    // A set that another thread would not let go of keeps its handle.
    let handles = std::mem::replace(&mut state.handles, sets::Handles::new());
    *state = State {
        handles,
        ..State::new()
    };
    drop(state);
    vpapi::release_thread();
}

thread_local! {
    static HELD_ACROSS_FORK: Cell<Option<Uninterrupted<State>>> = const { Cell::new(None) };
}

/// A child has only the thread that forked, so no other may hold our locks at that moment.
#[allow(unsafe_code)]
fn watch_forks() {
    extern "C" fn before() {
        let _ = HELD_ACROSS_FORK.try_with(|held| held.set(Some(state())));
    }
    extern "C" fn in_parent() {
        let _ = HELD_ACROSS_FORK.try_with(Cell::take);
    }
    extern "C" fn in_child() {
        in_parent();
        sets::recover_from_fork();
        threads::recover_from_fork();
    }
    static ONCE: Once = Once::new();
    // SAFETY: the handlers take no arguments, and the library is never unloaded.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
}
