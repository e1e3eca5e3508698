//! An event set under PAPI's rules: its events, and counting them.

use std::ffi::c_int;

use vpapi::{ErrorKind, EventSet, Target};
use vpapi_counters::catalog::PresetName;

use super::overflow::Overflowing;
use super::settings::Settings;
use crate::abi::*;
use crate::boundary::{Outcome, Pointer, fail, guard};
use crate::{components, events};

pub struct Set {
    pub(super) inner: EventSet,
    /// `None` until the set has a component.
    pub(super) settings: Option<Settings>,
    /// `None` until an event gets a threshold.
    pub(super) overflowing: Option<Box<Overflowing>>,
    codes: Vec<c_int>,
    /// What a read of the stopped set gives.
    stopped: Vec<i64>,
    /// Why `stopped` does not hold the latest run's counts, if its stop failed.
    lost: Option<ErrorKind>,
    starter: usize,
}

impl Set {
    pub(super) fn new() -> Self {
        Self {
            inner: EventSet::new(),
            settings: None,
            overflowing: None,
            codes: Vec::new(),
            stopped: Vec::new(),
            lost: None,
            starter: 0,
        }
    }

    pub fn inner(&self) -> &EventSet {
        &self.inner
    }

    pub fn set_own_costs(&mut self, costs: Option<&[vpapi::OwnCost]>) -> Outcome {
        self.inner.set_own_costs(costs);
        Ok(())
    }

    pub fn codes(&self) -> &[c_int] {
        &self.codes
    }

    pub fn require_stopped(&self) -> Outcome {
        if self.inner.is_running() {
            return fail(
                PAPI_EISRUN,
                "the event set is running: call PAPI_stop first",
            );
        }
        Ok(())
    }

    pub fn add(&mut self, name: &str) -> Outcome {
        self.require_stopped()?;
        let component = components::of_event(name)?;
        components::require_allowed(component)?;
        let before = self.settings;
        match before {
            Some(own) => components::require_compatible(own.component, component)?,
            None => self.assign(component)?,
        }
        if let Err(error) = self.inner.add(name) {
            // As in PAPI, a preset binds the set even if it cannot be counted.
            if PresetName::find(name).is_none() {
                self.settings = before;
            }
            return Err(error.into());
        }
        self.codes.push(events::intern(name, component));
        self.stopped.push(0);
        Ok(())
    }

    pub fn remove(&mut self, code: c_int) -> Outcome {
        self.require_stopped()?;
        let Some(index) = self.codes.iter().position(|&own| own == code) else {
            return fail(PAPI_EINVAL, "the event is not in the event set");
        };
        let name = self
            .inner
            .events()
            .nth(index)
            .unwrap_or_default()
            .to_owned();
        self.inner.remove(&name)?;
        self.codes.remove(index);
        self.stopped.remove(index);
        self.forget_threshold(code);
        Ok(())
    }

    /// Makes it as it was when it was created.
    pub fn clean_up(&mut self) -> Outcome {
        self.require_stopped()?;
        *self = Self::new();
        Ok(())
    }

    pub(super) fn counts_caller(&self) -> bool {
        self.inner.options().target == Target::Caller
    }

    pub(super) fn is_counting(&self, thread: usize, component: usize) -> bool {
        self.inner.is_running()
            && self.counts_caller()
            && self.starter == thread
            && self.component().is_ok_and(|own| own == component)
    }

    pub(super) fn start(&mut self, thread: usize) -> Outcome {
        self.require_stopped()?;
        if self.codes.is_empty() {
            return fail(PAPI_EINVAL, "the event set has no events");
        }
        self.starter = thread;
        if self.overflowing.is_some() {
            return self.start_overflowing();
        }
        Ok(self.inner.start()?)
    }

    /// Gives `PAPI_OK`, or the code of a failure that it has recorded.
    #[inline(always)]
    pub(super) fn read(&mut self, values: Pointer<i64>) -> c_int {
        let Ok(slice) = values.slice(self.inner.len()) else {
            return self.read_again(None, values);
        };
        match self.inner.read_values(slice) {
            Ok(()) => PAPI_OK,
            Err(error) => self.read_again(Some(error), values),
        }
    }

    /// Finds PAPI's answer where vpapi refuses, or where `values` is null.
    #[cold]
    #[inline(never)]
    fn read_again(&self, refusal: Option<vpapi::Error>, values: Pointer<i64>) -> c_int {
        guard(|| {
            self.component()?;
            let values = values.slice(self.stopped.len())?;
            if let Some(error) = refusal.filter(|error| error.kind() != ErrorKind::NotRunning) {
                return Err(error.into());
            }
            self.require_counts()?;
            values.copy_from_slice(&self.stopped);
            Ok(())
        })
    }

    fn require_counts(&self) -> Outcome {
        let cause = "the event set's counts could not be had when it was stopped";
        self.lost
            .map_or(Ok(()), |kind| Err(vpapi::Error::new(kind, cause).into()))
    }

    pub fn accumulate(&mut self, values: Pointer<i64>) -> Outcome {
        self.component()?;
        let values = values.slice(self.codes.len())?;
        if self.inner.is_running() {
            return Ok(self.inner.accumulate(values)?);
        }
        self.require_counts()?;
        for (value, stopped) in values.iter_mut().zip(&mut self.stopped) {
            *value = value.wrapping_add(std::mem::take(stopped));
        }
        Ok(())
    }

    pub fn reset(&mut self) -> Outcome {
        self.component()?;
        if self.inner.is_running() {
            return Ok(self.inner.reset()?);
        }
        self.stopped.fill(0);
        self.lost = None;
        Ok(())
    }

    pub fn write(&mut self, values: Pointer<i64>) -> Outcome {
        self.component()?;
        let values = values.slice(self.codes.len())?;
        if self.inner.is_running() {
            return Ok(self.inner.write(values)?);
        }
        self.stopped.copy_from_slice(values);
        self.lost = None;
        Ok(())
    }

    pub fn stop(&mut self, values: Pointer<i64>) -> Outcome {
        self.component()?;
        if let Err(error) = self.inner.stop(&mut self.stopped) {
            if error.kind() != ErrorKind::NotRunning {
                self.lost = Some(error.kind());
            }
            return Err(error.into());
        }
        self.lost = None;
        if !values.is_null() {
            values
                .slice(self.codes.len())?
                .copy_from_slice(&self.stopped);
        }
        Ok(())
    }
}

#[test]
fn a_set_whose_stop_failed_has_no_counts_until_it_is_reset() {
    let mut child = std::process::Command::new("sleep")
        .arg("60")
        .spawn()
        .unwrap();
    let (mut set, target) = (Set::new(), Target::Thread(int(child.id())));
    set.add("io:::rchar").unwrap();
    set.change_options(|options| options.target = target)
        .unwrap();
    set.start(0).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();

    let code = set.stop(Pointer::NULL).unwrap_err().code();
    assert_eq!(set.read(Pointer::array(&mut [0])), code);
    assert!(set.accumulate(Pointer::array(&mut [0])).is_err());
    set.reset().unwrap();
    assert_eq!(set.read(Pointer::array(&mut [0])), PAPI_OK);
}
