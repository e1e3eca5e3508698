//! The options that belong to no event set.

use std::collections::BTreeMap;
use std::ffi::c_int;

use crate::abi::*;
use crate::boundary::{Outcome, fail};
use crate::components;
use crate::library::{self, state};

/// What a new event set of one component starts with.
#[derive(Clone, Copy)]
pub struct ComponentDefaults {
    pub domain: c_int,
    pub granularity: c_int,
    pub inherit: c_int,
}

pub struct Defaults {
    changed: BTreeMap<usize, ComponentDefaults>,
    pub(super) debug: DebugOption,
    /// Its period is that of overflow in software. The rest is kept for programs that read it back.
    pub(super) timer: TimerOption,
}

impl Defaults {
    pub const fn new() -> Self {
        Self {
            changed: BTreeMap::new(),
            debug: DebugOption {
                level: PAPI_QUIET,
                handler: 0,
            },
            timer: TimerOption {
                itimer_num: libc::ITIMER_PROF,
                itimer_sig: libc::SIGPROF,
                ns: 10_000_000,
                flags: 0,
            },
        }
    }

    /// How often overflow in software looks at the counts.
    pub fn tick(&self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.timer.ns.unsigned_abs().into())
    }

    pub fn of(&self, component: usize) -> ComponentDefaults {
        self.changed
            .get(&component)
            .copied()
            .unwrap_or(ComponentDefaults {
                domain: PAPI_DOM_USER,
                granularity: PAPI_GRN_THR,
                inherit: 0,
            })
    }

    /// The options under which to ask whether an event can be counted.
    pub fn options(&self, component: usize) -> vpapi::Options {
        let mut options = vpapi::Options::default();
        options.domain = domain(self.of(component).domain);
        options
    }

    pub fn time_slice_ns(&self) -> c_int {
        self.timer.ns
    }
}

pub fn domain(bits: c_int) -> vpapi::Domain {
    vpapi::Domain {
        user: bits & PAPI_DOM_USER != 0,
        kernel: bits & PAPI_DOM_KERNEL != 0,
    }
}

pub fn change_defaults(component: usize, change: impl FnOnce(&mut ComponentDefaults)) {
    let mut state = state();
    let mut defaults = state.defaults.of(component);
    change(&mut defaults);
    state.defaults.changed.insert(component, defaults);
    components::publish_defaults(&state, component);
}

pub(super) fn check_domain_bits(domain: c_int, refusal: c_int) -> Outcome {
    match domain {
        1..=PAPI_DOM_ALL => Ok(()),
        _ => fail(refusal, format!("{domain:#x} is no sum of PAPI_DOM_* bits")),
    }
}

pub fn set_default_domain(domain: c_int, component: c_int) -> Outcome {
    library::require_init()?;
    check_domain_bits(domain, PAPI_EINVAL)?;
    let component = components::from_number(component)?;
    let domain = components::check_domain(component, domain, PAPI_ENOSUPP)?;
    change_defaults(component, |defaults| defaults.domain = domain);
    Ok(())
}

pub fn set_default_granularity(granularity: c_int, component: c_int) -> Outcome {
    library::require_init()?;
    let component = components::from_number(component)?;
    components::check_granularity(component, granularity)?;
    change_defaults(component, |defaults| defaults.granularity = granularity);
    Ok(())
}

/// Without a handler, the present one stays.
pub fn set_debug(level: c_int, handler: Option<usize>) -> Outcome {
    if !(PAPI_QUIET..=PAPI_VERB_ESTOP).contains(&level) {
        return fail(PAPI_EINVAL, format!("{level} is no debug level"));
    }
    let debug = &mut state().defaults.debug;
    debug.level = level;
    debug.handler = handler.unwrap_or(debug.handler);
    Ok(())
}

pub(super) fn set_timer(ns: c_int, change: impl FnOnce(&mut TimerOption)) -> Outcome {
    if ns < 0 {
        return fail(PAPI_EINVAL, "the interval is negative");
    }
    let timer = &mut state().defaults.timer;
    change(timer);
    if ns > 0 {
        timer.ns = ns;
    }
    Ok(())
}
