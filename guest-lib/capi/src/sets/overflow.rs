//! An event set's thresholds under PAPI's rules, and what a signal does at each.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::time::Duration;

use vpapi::sampling::{Handler, Overflows, Summary, Threshold, Thresholds};

use super::{Set, slots};
use crate::abi::*;
use crate::boundary::{Outcome, Pointer, fail};
use crate::library::state;
use crate::sampling::Histogram;

/// `PAPI_overflow_handler_t`.
pub type Function = extern "C" fn(c_int, u64, u64, *mut c_void);

/// What happens when an event passes its threshold.
#[derive(Clone)]
pub enum Action {
    /// A set has one function: the latest that was given.
    Call(Option<Function>),
    Count(Arc<Histogram>),
}

#[derive(Clone)]
struct Wish {
    code: c_int,
    every: u64,
    action: Action,
}

#[derive(Default)]
pub struct Overflowing {
    wanted: Wanted,
    running: Option<Overflows>,
    summary: Option<Summary>,
}

#[derive(Clone, Default)]
struct Wanted {
    handle: c_int,
    wishes: Vec<Wish>,
    function: Option<Function>,
    software: bool,
    tick: Duration,
}

/// One run's copy of what is wanted, with the set's codes in their order.
struct Caller(Wanted, Vec<c_int>);

impl Handler for Caller {
    fn is_ready(&self) -> bool {
        !slots::is_in_use_here(self.0.handle)
    }

    fn read(&self, values: &mut [i64]) -> bool {
        slots::read(self.0.handle, Pointer::array(values)) == PAPI_OK
    }

    fn overflow(&self, event: usize, address: u64, context: *mut c_void) {
        let Self(wanted, codes) = self;
        let wish = wanted.wishes.iter().find(|wish| wish.code == codes[event]);
        match (wish.map(|wish| &wish.action), wanted.function) {
            (Some(Action::Count(histogram)), _) => histogram.count(address),
            (_, Some(function)) => function(wanted.handle, address, 1 << event, context),
            _ => {}
        }
    }
}

impl Wanted {
    fn thresholds(&self, codes: &[c_int]) -> Thresholds {
        let threshold = |wish: &Wish| {
            let event = codes.iter().position(|&code| code == wish.code)?;
            let every = wish.every;
            Some(Threshold { event, every })
        };
        Thresholds {
            events: self.wishes.iter().filter_map(threshold).collect(),
            software: self.software,
            tick: self.tick,
        }
    }
}

impl Set {
    /// Gives an event a threshold, or with 0 takes it away. On a failure nothing changes.
    pub fn set_threshold(
        &mut self,
        (handle, code): (c_int, c_int),
        threshold: c_int,
        software: bool,
        action: impl FnOnce() -> Outcome<Action>,
    ) -> Outcome {
        self.component()?;
        self.require_stopped()?;
        if !self.counts_caller() {
            return fail(PAPI_EINVAL, "an attached event set cannot overflow");
        }
        if !self.codes().contains(&code) {
            return fail(PAPI_ENOEVNT, "the event is not in the event set");
        }
        let own = self.overflowing.as_ref();
        let mut wanted = own.map(|own| own.wanted.clone()).unwrap_or_default();
        let had = wanted.wishes.len();
        wanted.wishes.retain(|wish| wish.code != code);
        match u64::try_from(threshold) {
            Err(_) => return fail(PAPI_EINVAL, "the threshold is negative"),
            Ok(0) if wanted.wishes.len() == had => {
                return fail(PAPI_EINVAL, "the event has no threshold to take away");
            }
            Ok(0) => {
                self.forget_threshold(code);
                return Ok(());
            }
            Ok(_) if had > 0 && software != wanted.software => {
                let cause = "a set overflows either in software or not, for all its events";
                return fail(PAPI_ECNFLCT, cause);
            }
            Ok(every) => {
                let action = action()?;
                if let Action::Call(function) = action {
                    wanted.function = function.or(wanted.function.filter(|_| had > 0));
                    if wanted.function.is_none() {
                        return fail(PAPI_EINVAL, "the handler is a null pointer");
                    }
                }
                wanted.wishes.push(Wish {
                    code,
                    every,
                    action,
                });
            }
        }
        (wanted.handle, wanted.software) = (handle, software);
        wanted.tick = state().defaults.tick();
        wanted.thresholds(self.codes()).check(&mut self.inner)?;
        self.overflowing.get_or_insert_default().wanted = wanted;
        Ok(())
    }

    pub(super) fn forget_threshold(&mut self, code: c_int) {
        if let Some(own) = &mut self.overflowing {
            own.wanted.wishes.retain(|wish| wish.code != code);
        }
    }

    /// The bits of `PAPI_state`.
    pub(super) fn overflow_state(&self) -> c_int {
        let wishes = self.overflowing.iter().flat_map(|own| &own.wanted.wishes);
        wishes.fold(0, |state, wish| match wish.action {
            Action::Call(_) => state | PAPI_OVERFLOWING,
            Action::Count(_) => state | PAPI_OVERFLOWING | PAPI_PROFILING,
        })
    }

    pub fn overflow_summary(&self) -> Outcome<&Summary> {
        self.require_stopped()?;
        match self
            .overflowing
            .as_ref()
            .and_then(|own| own.summary.as_ref())
        {
            Some(summary) => Ok(summary),
            None => fail(PAPI_ENOTRUN, "the event set has not run with a threshold"),
        }
    }

    #[cold]
    #[allow(unsafe_code)]
    pub(super) fn start_overflowing(&mut self) -> Outcome {
        let codes = self.codes().to_vec();
        let own = self.overflowing.get_or_insert_default();
        (own.running, own.summary) = (None, None);
        let thresholds = own.wanted.thresholds(&codes);
        if thresholds.events.is_empty() {
            self.overflowing = None;
            thresholds.check(&mut self.inner)?;
            return Ok(self.inner.start()?);
        }
        let caller = Box::new(Caller(own.wanted.clone(), codes));
        // SAFETY: reading a set and counting in a bucket are safe in a signal handler, and
        // PAPI's callers know that their function runs in one.
        own.running = Some(unsafe { Overflows::start(&mut self.inner, &thresholds, caller) }?);
        Ok(())
    }
}

/// `PAPI_stop`. The last overflows come once the set is free again, so that they can read it.
#[inline(always)]
pub fn stop(handle: c_int, values: Pointer<i64>) -> Outcome {
    let mut running = None;
    let stopped = slots::with(handle, |set| {
        let stopped = set.stop(values);
        running = set.overflowing.as_mut().and_then(|own| own.running.take());
        stopped
    });
    if let Some(running) = running {
        finish(handle, running);
    }
    stopped
}

#[cold]
fn finish(handle: c_int, running: Overflows) {
    let summary = running.finish();
    let _ = slots::with(handle, |set| {
        if let Some(own) = &mut set.overflowing {
            own.summary = Some(summary);
        }
        Ok(())
    });
}
