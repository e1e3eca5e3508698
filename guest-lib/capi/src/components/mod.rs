//! PAPI's components by number: `perf_event` is 0, those of vpapi follow, and `sysdetect` is last.
//!
//! That one has no events. Tools look for it before they use the device queries.

mod info;
mod survey;

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use info::{info, publish_defaults};
pub use survey::{Cache, Listing, available_domains, listing};

use crate::abi::*;
use crate::boundary::{Outcome, fail};
use crate::library;

/// The component of every event that has no `:::` in its name.
pub const CPU: usize = 0;

/// One bit for each component that the program has switched off. As in PAPI, it stays off.
static SWITCHED_OFF: AtomicU64 = AtomicU64::new(0);

pub fn count() -> usize {
    2 + vpapi::components().len()
}

/// `None` for the first component and the last.
fn provider(component: usize) -> Option<&'static dyn vpapi::Component> {
    vpapi::components().get(component.checked_sub(1)?).copied()
}

pub fn name(component: usize) -> &'static str {
    match provider(component) {
        Some(own) => own.name(),
        None if component == CPU => "perf_event",
        None => "sysdetect",
    }
}

fn description(component: usize) -> &'static str {
    match provider(component) {
        Some(own) => own.description(),
        None if component == CPU => {
            "The CPU's counters, read here or on the host, and the kernel's"
        }
        None => "Describes the CPU, through PAPI_get_dev_attr",
    }
}

pub fn from_number(number: c_int) -> Outcome<usize> {
    match usize::try_from(number) {
        Ok(component) if component < count() => Ok(component),
        _ => fail(
            PAPI_ENOCMP,
            format!("there is no component number {number}"),
        ),
    }
}

pub fn from_name(wanted: &str) -> Outcome<usize> {
    match (0..count()).find(|&component| name(component).eq_ignore_ascii_case(wanted.trim())) {
        Some(component) => Ok(component),
        None => fail(PAPI_ENOCMP, format!("no component is called {wanted:?}")),
    }
}

pub fn of_event(event: &str) -> Outcome<usize> {
    let Some((component, _)) = event.split_once(":::") else {
        return Ok(CPU);
    };
    from_name(component).or_else(|failure| fail(PAPI_ENOEVNT, failure.cause().to_owned()))
}

pub fn disable(component: Outcome<usize>) -> Outcome {
    if library::level() != PAPI_NOT_INITED {
        return fail(
            PAPI_ENOINIT,
            "components can be disabled only before PAPI_library_init",
        );
    }
    SWITCHED_OFF.fetch_or(1 << component?, Relaxed);
    Ok(())
}

pub fn disable_from_environment() {
    let names = std::env::var("PAPI_DISABLE_COMPONENTS").unwrap_or_default();
    // Lists that were written for PAPI name components that we do not have.
    for component in names.split([',', ':']).flat_map(from_name) {
        SWITCHED_OFF.fetch_or(1 << component, Relaxed);
    }
}

pub fn require_allowed(component: usize) -> Outcome {
    if SWITCHED_OFF.load(Relaxed) & 1 << component != 0 {
        let cause = format!(
            "PAPI_disable_component or PAPI_DISABLE_COMPONENTS switched {} off",
            name(component)
        );
        return fail(PAPI_ECMP_DISABLED, cause);
    }
    Ok(())
}

/// PAPI keeps a set to one component. Ours, `vm`, may join any other.
pub fn require_compatible(own: usize, added: usize) -> Outcome {
    let (own, added) = (name(own), name(added));
    if own != added && ![own, added].contains(&"vm") {
        let cause =
            format!("the event set counts events of {own}: use another for those of {added}");
        return fail(PAPI_EINVAL, cause);
    }
    Ok(())
}

/// `PAPI_DOM_ALL` becomes all that can be counted. Any other mode that cannot fails with `refusal`.
pub fn check_domain(component: usize, domain: c_int, refusal: c_int) -> Outcome<c_int> {
    if domain == PAPI_DOM_USER {
        return Ok(domain);
    }
    let (available, cause) = available_domains(component);
    match domain {
        PAPI_DOM_ALL => Ok(available),
        _ if domain & !available == 0 => Ok(domain),
        _ => fail(refusal, cause),
    }
}

pub fn available_granularities(component: usize) -> c_int {
    match component {
        CPU => PAPI_GRN_THR | PAPI_GRN_SYS,
        _ => PAPI_GRN_THR,
    }
}

pub fn check_granularity(component: usize, granularity: c_int) -> Outcome {
    if granularity.count_ones() != 1 || granularity & !available_granularities(component) != 0 {
        let cause = "the granularity must be PAPI_GRN_THR, or for perf_event PAPI_GRN_SYS";
        return fail(PAPI_EINVAL, cause);
    }
    Ok(())
}
