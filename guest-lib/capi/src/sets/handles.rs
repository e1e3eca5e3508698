//! Which handles are in use, and by whom.

use std::cell::Cell;
use std::ffi::c_int;

use super::{Set, slots};
use crate::abi::*;
use crate::boundary::{Outcome, fail};
use crate::library::{self, state};
use crate::threads::{self, ThreadId};

/// The thread that created each handle's set. Programs index arrays by handle, so the lowest free
/// one is used first.
pub struct Handles(Vec<Option<ThreadId>>);

impl Handles {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    fn take(&mut self, creator: ThreadId) -> Outcome<c_int> {
        let free = self.0.iter().position(Option::is_none);
        let index = free.unwrap_or(self.0.len());
        if index == slots::CAPACITY {
            return fail(PAPI_ENOMEM, format!("there are {index} event sets already"));
        }
        self.0.resize(self.0.len().max(index + 1), None);
        self.0[index] = Some(creator);
        Ok(int(index))
    }

    fn give_back(&mut self, handle: c_int) {
        if let Some(creator) = self.0.get_mut(handle.unsigned_abs() as usize) {
            *creator = None;
        }
    }

    pub fn rename_creator(&mut self, old: ThreadId, new: ThreadId) {
        let own = self.0.iter_mut().flatten().filter(|id| **id == old);
        own.for_each(|id| *id = new);
    }
}

pub fn create() -> Outcome<c_int> {
    library::require_init()?;
    let creator = threads::register();
    let handle = state().handles.take(creator)?;
    slots::with_slot(handle, |slot| {
        *slot = Some(Box::new(Set::new()));
        Ok(handle)
    })
}

/// Destroys a set that is stopped and empty.
pub fn destroy(handle: c_int) -> Outcome {
    slots::with_slot(handle, |slot| {
        let Some(set) = slot else {
            return Err(slots::no_such_set());
        };
        set.require_stopped()?;
        if !set.codes().is_empty() {
            return fail(
                PAPI_EINVAL,
                "the event set has events: call PAPI_cleanup_eventset first",
            );
        }
        *slot = None;
        Ok(())
    })?;
    state().handles.give_back(handle);
    Ok(())
}

/// Destroys the sets of the chosen creators, whatever their state.
pub fn discard(chosen: impl Fn(ThreadId) -> bool) {
    let creators = state().handles.0.clone();
    for (handle, creator) in (0..).zip(creators) {
        if creator.is_some_and(&chosen) && slots::with_slot(handle, |slot| Ok(slot.take())).is_ok()
        {
            state().handles.give_back(handle);
        }
    }
}

thread_local! {
    /// For each component, the set that this thread last started on itself.
    static STARTED: [Cell<c_int>; 32] = const { [const { Cell::new(PAPI_NULL) }; 32] };
}

/// Starts a set. As in PAPI, a thread counts itself with one set of each component at a time.
pub fn start(handle: c_int) -> Outcome {
    let me = vpapi::internal::this_thread();
    let (component, own) = slots::with(handle, |set| Ok((set.component()?, set.counts_caller())))?;
    if own {
        let last = STARTED.with(|started| started[component].get());
        let running = |set: &mut Set| Ok(set.is_counting(me, component));
        if last != handle && last != PAPI_NULL && slots::with(last, running).unwrap_or(false) {
            let cause = format!("this thread is running event set {last} of the same component");
            return fail(PAPI_EISRUN, cause);
        }
        STARTED.with(|started| started[component].set(handle));
    }
    slots::with(handle, |set| set.start(me))
}

/// To be called in a fork's child, before it can start a thread.
#[allow(unsafe_code)]
pub fn recover_from_fork() {
    for index in 0..state().handles.0.len() {
        // SAFETY: the child of a fork has one thread.
        unsafe { slots::break_lock(index) };
    }
}
