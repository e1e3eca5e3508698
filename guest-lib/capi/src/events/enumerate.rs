//! Stepping through the events, as `PAPI_enum_event` does.

use std::ffi::c_int;

use vpapi_counters::catalog::PresetName;

use super::describe::preset_kinds;
use super::{Event, intern, query};
use crate::abi::*;
use crate::boundary::{Outcome, fail};
use crate::components::{self, CPU};

/// What a modifier asks for, whatever the caller's version numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    First,
    Next,
    NextAvailable,
    /// The next preset with this `PAPI_PRESET_BIT_*`.
    NextOfKind(c_int),
    /// The first preset of a component other than the CPU's. There is none.
    FirstElsewhere,
    NextMask,
}

impl Step {
    fn decode(modifier: c_int, version: Version) -> Option<Self> {
        let old = (0..=16).find(|&old| version.modifier(old) == modifier);
        Some(match (old, modifier) {
            (Some(PAPI_ENUM_EVENTS), _) => Self::Next,
            (Some(PAPI_ENUM_FIRST), _) => Self::First,
            (Some(2), _) => Self::NextAvailable,
            (Some(3..=14), _) => Self::NextOfKind(1 << modifier),
            (Some(_), _) => Self::NextMask,
            // The three that 7.2 added.
            (None, 2) => Self::FirstElsewhere,
            (None, 16) => Self::Next,
            (None, 17) => Self::NextAvailable,
            (None, _) => return None,
        })
    }
}

/// The code after `code`. Without a component, it is the code's own.
pub fn step(code: c_int, modifier: c_int, component: Option<usize>) -> Outcome<c_int> {
    let Some(step) = Step::decode(modifier, Version::current()) else {
        return fail(
            PAPI_EINVAL,
            format!("{modifier} is no modifier for listing events"),
        );
    };
    match code & PAPI_UE_MASK {
        PAPI_PRESET_MASK if component.unwrap_or(CPU) == CPU => step_preset(code, step),
        PAPI_PRESET_MASK => fail(PAPI_ENOEVNT, "only the component perf_event has presets"),
        PAPI_NATIVE_MASK => step_native(code, step, component),
        PAPI_UE_MASK => step_user(code, step),
        _ => fail(
            PAPI_EINVAL,
            "start from PAPI_PRESET_MASK or PAPI_NATIVE_MASK",
        ),
    }
}

fn step_preset(code: c_int, step: Step) -> Outcome<c_int> {
    let wanted = |preset: &&PresetName| match step {
        Step::First => true,
        _ if preset.code <= code.cast_unsigned() => false,
        Step::Next => true,
        Step::NextAvailable => query(preset.name).is_ok(),
        Step::NextOfKind(bit) => preset_kinds(preset.name, Version::current()) & bit != 0,
        Step::FirstElsewhere | Step::NextMask => false,
    };
    match Version::current().presets().iter().find(wanted) {
        Some(preset) => Ok(preset.code.cast_signed()),
        None => fail(PAPI_ENOEVNT, "there are no more presets"),
    }
}

fn step_user(code: c_int, step: Step) -> Outcome<c_int> {
    let first = match step {
        Step::First => 0,
        _ => (code & !PAPI_UE_MASK).unsigned_abs() as usize + 1,
    };
    let mut later = vpapi::internal::user_events().enumerate().skip(first);
    match later.find(|(_, event)| step != Step::NextAvailable || query(&event.name).is_ok()) {
        Some((index, _)) => Ok(PAPI_UE_MASK | int(index)),
        None => fail(PAPI_ENOEVNT, "there are no more user-defined events"),
    }
}

fn step_native(code: c_int, step: Step, component: Option<usize>) -> Outcome<c_int> {
    let current = (step != Step::First)
        .then(|| Event::from_code(code))
        .transpose()?;
    let component = component
        .or(current.as_ref().map(Event::component))
        .unwrap_or(CPU);
    let listing = components::listing(component)
        .or_else(|failure| fail(PAPI_ENOCMP, failure.cause().to_owned()))?;
    let place = current
        .as_ref()
        .and_then(|event| listing.find(event.name()));
    let next = match (step, place) {
        (Step::First, _) => listing.events.first().map(|event| event.name.clone()),
        // Tools pass PAPI_PRESET_ENUM_AVAIL for native events too.
        (Step::Next | Step::NextAvailable, Some((index, _))) => listing
            .events
            .get(index + 1)
            .map(|event| event.name.clone()),
        (Step::NextMask, Some((index, mask))) => {
            let event = &listing.events[index];
            let mut masks = event.masks.iter().map(|(name, _)| name);
            if !mask.is_empty() {
                masks.find(|name| name.eq_ignore_ascii_case(mask));
            }
            masks.next().map(|mask| format!("{}:{mask}", event.name))
        }
        _ => None,
    };
    match next {
        Some(name) => Ok(intern(&name, component)),
        None => fail(PAPI_EINVAL, "there are no more events"),
    }
}
