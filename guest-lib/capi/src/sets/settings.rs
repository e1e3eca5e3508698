//! An event set's options, from PAPI's terms to vpapi's.

use std::ffi::{c_int, c_uint, c_ulong};

use vpapi::{Options, Target};

use super::Set;
use crate::abi::*;
use crate::boundary::{Outcome, fail};
use crate::components::{self, CPU};
use crate::library::state;

/// The options as the caller gave them, so that it can read them back.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub component: usize,
    pub domain: c_int,
    pub granularity: c_int,
    pub inherit: c_int,
    /// The time slice and the flags.
    pub multiplex: Option<(c_int, c_int)>,
    pub thread: Option<i32>,
    pub cpu: Option<c_uint>,
}

impl Settings {
    fn applied_to(&self, mut options: Options) -> Options {
        options.domain = crate::options::domain(self.domain);
        options.target = match (self.thread, self.cpu) {
            (Some(thread), _) => Target::Thread(thread),
            (_, Some(cpu)) => Target::Cpu(cpu),
            _ if self.granularity == PAPI_GRN_SYS => {
                Target::Cpu(int(rustix::thread::sched_getcpu()).unsigned_abs())
            }
            _ => Target::Caller,
        };
        options.inherit = self.inherit != 0;
        options.multiplex = self.multiplex.is_some();
        options
    }
}

impl Set {
    #[inline]
    pub fn settings(&self) -> Outcome<&Settings> {
        match &self.settings {
            Some(settings) => Ok(settings),
            None => fail(
                PAPI_ENOCMP,
                "the event set has no component: add an event, or call PAPI_assign_eventset_component",
            ),
        }
    }

    #[inline]
    pub fn component(&self) -> Outcome<usize> {
        Ok(self.settings()?.component)
    }

    /// Binds the set to a component, and takes that component's defaults.
    pub fn assign(&mut self, component: usize) -> Outcome {
        if self.settings.is_some() {
            return fail(PAPI_EINVAL, "the event set has a component already");
        }
        let defaults = state().defaults.of(component);
        self.apply(Settings {
            component,
            domain: defaults.domain,
            granularity: defaults.granularity,
            inherit: defaults.inherit,
            multiplex: None,
            thread: None,
            cpu: None,
        })
    }

    fn apply(&mut self, settings: Settings) -> Outcome {
        self.change_options(|options| *options = settings.applied_to(*options))?;
        self.settings = Some(settings);
        Ok(())
    }

    /// Changes the options of a stopped set, or leaves them all as they were.
    pub fn change_options(&mut self, change: impl FnOnce(&mut Options)) -> Outcome {
        self.require_stopped()?;
        let mut options = self.inner.options();
        change(&mut options);
        Ok(self.inner.set_options(options)?)
    }

    fn change(&mut self, change: impl FnOnce(&mut Settings) -> Outcome) -> Outcome {
        let mut settings = *self.settings()?;
        self.require_stopped()?;
        change(&mut settings)?;
        self.apply(settings)
    }

    /// For the options that only the CPU's component has.
    fn change_cpu_option(&mut self, change: impl FnOnce(&mut Settings) -> Outcome) -> Outcome {
        if self.component()? != CPU {
            return fail(PAPI_ECMP, "only the component perf_event has this option");
        }
        self.change(change)
    }

    pub fn state(&self) -> c_int {
        let bit = |on: bool, bit| if on { bit } else { 0 };
        let running = self.inner.is_running();
        let settings = self.settings.map_or(0, |settings| {
            bit(settings.multiplex.is_some(), PAPI_MULTIPLEXING)
                | bit(settings.thread.is_some(), PAPI_ATTACHED)
                | bit(settings.cpu.is_some(), PAPI_CPU_ATTACHED)
        });
        bit(running, PAPI_RUNNING) | bit(!running, PAPI_STOPPED) | settings | self.overflow_state()
    }

    pub fn set_domain(&mut self, domain: c_int) -> Outcome {
        let domain = components::check_domain(self.component()?, domain, PAPI_EINVAL_DOM)?;
        self.change(|settings| {
            settings.domain = domain;
            Ok(())
        })
    }

    pub fn set_granularity(&mut self, granularity: c_int) -> Outcome {
        components::check_granularity(self.component()?, granularity)?;
        self.change(|settings| {
            settings.granularity = granularity;
            Ok(())
        })
    }

    pub fn set_multiplex(&mut self, slice_ns: c_int, flags: c_int) -> Outcome {
        self.change(
            |settings| match settings.multiplex.replace((slice_ns, flags)) {
                Some(_) => fail(PAPI_EINVAL, "the event set is multiplexed already"),
                None if slice_ns < 0 => fail(PAPI_EINVAL, "the time slice is negative"),
                None => Ok(()),
            },
        )
    }

    pub fn set_inherit(&mut self, inherit: c_int) -> Outcome {
        self.change_cpu_option(|settings| {
            settings.inherit = inherit;
            not_on_a_cpu(settings)
        })
    }

    pub fn attach(&mut self, thread: c_ulong) -> Outcome {
        self.change_cpu_option(|settings| {
            let Ok(thread @ 0..) = i32::try_from(thread) else {
                return fail(PAPI_EINVAL, format!("{thread} is no kernel id of a thread"));
            };
            if settings.thread.replace(thread).is_some() {
                return fail(PAPI_EINVAL, "the event set is attached already");
            }
            not_on_a_cpu(settings)?;
            if thread != 0 && !std::path::Path::new(&format!("/proc/{thread}")).exists() {
                return fail(
                    PAPI_EINVAL,
                    format!("there is no thread or process {thread}"),
                );
            }
            Ok(())
        })
    }

    pub fn detach(&mut self) -> Outcome {
        self.change_cpu_option(|settings| {
            not_on_a_cpu(settings)?;
            match settings.thread.take() {
                Some(_) => Ok(()),
                None => fail(PAPI_EINVAL, "the event set is not attached"),
            }
        })
    }

    pub fn attach_cpu(&mut self, cpu: c_uint) -> Outcome {
        self.change_cpu_option(|settings| {
            settings.cpu = Some(cpu);
            match settings.thread {
                Some(_) => fail(PAPI_EINVAL, "the event set is attached to a thread"),
                None => Ok(()),
            }
        })
    }
}

fn not_on_a_cpu(settings: &Settings) -> Outcome {
    match settings.cpu {
        Some(_) => fail(PAPI_ECMP, "the event set is attached to a CPU"),
        None => Ok(()),
    }
}
