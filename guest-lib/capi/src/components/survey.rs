//! What each component can do here. It is found out on first use, and kept until shutdown.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::Arc;

use vpapi::{Domain, Options};

use super::CPU;
use crate::abi::*;
use crate::boundary::Outcome;
use crate::library::state;

/// An event, as a component lists it.
pub struct Listed {
    /// The full name.
    pub name: String,
    pub description: String,
    pub unit: String,
    /// The names and descriptions of its unit masks.
    pub masks: Vec<(String, String)>,
}

pub struct Listing {
    pub events: Vec<Listed>,
    /// Indices into `events`, by name in capitals, with and without the PMU in front.
    by_name: BTreeMap<String, usize>,
}

impl Listing {
    fn new(events: Vec<Listed>) -> Self {
        let mut by_name = BTreeMap::new();
        for (index, event) in events.iter().enumerate() {
            let name = event.name.to_ascii_uppercase();
            if let Some((_, bare)) = name.rsplit_once("::") {
                by_name.entry(bare.to_owned()).or_insert(index);
            }
            by_name.insert(name, index);
        }
        Self { events, by_name }
    }

    /// The index of the event that `name` is or begins with, and the masks and modifiers after it.
    pub fn find<'a>(&self, name: &'a str) -> Option<(usize, &'a str)> {
        let upper = name.to_ascii_uppercase();
        let colons = upper.rmatch_indices(':').map(|(at, _)| at);
        std::iter::once(name.len()).chain(colons).find_map(|end| {
            let index = self.by_name.get(&upper[..end])?;
            Some((*index, name[end..].trim_start_matches(':')))
        })
    }
}

pub struct Cache {
    listings: BTreeMap<usize, Outcome<Arc<Listing>>>,
    domains: Option<(c_int, Cow<'static, str>)>,
    /// The components whose `PAPI_component_info_t` is up to date.
    pub(super) published: BTreeSet<usize>,
}

impl Cache {
    pub const fn new() -> Self {
        Self {
            listings: BTreeMap::new(),
            domains: None,
            published: BTreeSet::new(),
        }
    }
}

/// The component's events, or why it is disabled.
pub fn listing(component: usize) -> Outcome<Arc<Listing>> {
    super::require_allowed(component)?;
    if let Some(known) = state().components.listings.get(&component) {
        return known.clone();
    }
    let found = list(component).map(|events| Arc::new(Listing::new(events)));
    let listings = &mut state().components.listings;
    listings.entry(component).or_insert(found).clone()
}

fn list(component: usize) -> Outcome<Vec<Listed>> {
    if component == CPU {
        query_any(&Options::default())?;
        let events = vpapi::native_events().into_iter().map(|event| Listed {
            name: event.name,
            description: event.description,
            unit: String::new(),
            masks: event.masks,
        });
        return Ok(events.collect());
    }
    let Some(own) = super::provider(component) else {
        return Ok(Vec::new());
    };
    let events = own.events()?.into_iter().map(|event| Listed {
        name: event.name,
        description: event.description,
        unit: event.unit,
        masks: Vec::new(),
    });
    Ok(events.collect())
}

const HARDWARE_PROBE: &str = "perf::INSTRUCTIONS";
const SOFTWARE_PROBE: &str = "perf::PAGE-FAULTS";

/// Names an event that can be counted, a hardware event if there is one.
fn query_any(options: &Options) -> vpapi::Result<&'static str> {
    match vpapi::query(HARDWARE_PROBE, options) {
        Ok(_) => Ok(HARDWARE_PROBE),
        Err(error) => vpapi::query(SOFTWARE_PROBE, options)
            .map(|_| SOFTWARE_PROBE)
            .or(Err(error)),
    }
}

/// The `PAPI_DOM_*` bits that can be counted, and why the others cannot.
pub fn available_domains(component: usize) -> (c_int, Cow<'static, str>) {
    let all = (
        PAPI_DOM_USER | PAPI_DOM_KERNEL | PAPI_DOM_SUPERVISOR,
        Cow::Borrowed("Linux has no counters for PAPI_DOM_OTHER"),
    );
    if component != CPU {
        return all;
    }
    if let Some(known) = &state().components.domains {
        return known.clone();
    }
    let mut options = Options::default();
    let probe = query_any(&options).unwrap_or(SOFTWARE_PROBE);
    options.domain = Domain::ALL;
    let found = match vpapi::query(probe, &options) {
        Ok(_) => all,
        Err(error) => (all.0 & !PAPI_DOM_KERNEL, error.to_string().into()),
    };
    state().components.domains.insert(found).clone()
}
