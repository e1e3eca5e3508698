//! A thread's own run time from the broker, for a thread that shares its vCPU while the host steals.
//!
//! Steal is known by the vCPU, and falls unevenly on its threads. The broker's timeline says which
//! of them lost it, at the cost of an event set.

use std::cell::RefCell;

use crate::meter::{Meter, Then};
use crate::sys::fork::Generation;
use crate::{Options, Reading, Source, broker};

struct Running(Option<Box<dyn Meter>>, Generation);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(meter) = self.0.take_if(|_| !self.1.is_current()) {
            meter.abandon();
        }
    }
}

thread_local!(static RUNNING: RefCell<Option<Running>> = const { RefCell::new(None) });

fn with<T>(call: impl FnOnce(&mut Option<Running>) -> Option<T>) -> Option<T> {
    RUNNING.try_with(|own| call(&mut *own.try_borrow_mut().ok()?)).ok()?
}

/// Starts the calling thread's clock, and returns whether it can be had. It allocates.
pub(super) fn start() -> bool {
    let start = |running: &mut Option<Running>| {
        let mut meter = broker::part(&["perf::TASK-CLOCK"], &Options::default()).ok()?.meter;
        meter.start().ok().filter(|()| meter.follows_switches())?;
        *running = Some(Running(Some(meter), Generation::now()));
        Some(())
    };
    with(start).is_some()
}

/// The run time since the start or the previous call.
pub(super) fn take() -> Option<Reading> {
    with(|running| {
        let (meter, mut ran) = (running.as_mut()?.0.as_mut()?, [Reading::exact(0, Source::Broker)]);
        meter.read(Then::Reset, &mut ran).ok().map(|()| ran[0])
    })
}

/// Frees what [`start`] has opened.
pub(super) fn stop() {
    with(Option::take);
}
