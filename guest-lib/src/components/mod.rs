//! Events that are not perf events. Their names are `COMPONENT:::EVENT`.

mod nvml;
mod rapl;
mod totals;
mod vm;

use crate::meter::Meter;
use crate::{Error, ErrorKind, Result};

/// A family of events with one provider.
pub trait Component: Sync {
    /// What stands before `:::` in its events' names.
    fn name(&self) -> &'static str;

    /// What it measures.
    fn description(&self) -> &'static str;

    /// Its events, or why it has none here.
    fn events(&self) -> Result<Vec<ComponentEvent>>;

    /// A meter with one counter for each of `events`, which lack the component's name.
    #[doc(hidden)]
    fn open(&self, events: &[&str]) -> Result<Box<dyn Meter>>;
}

/// One event of a [`Component`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ComponentEvent {
    /// Its whole name, with the component's in front.
    pub name: String,
    /// What it counts.
    pub description: String,
    /// Such as `ns` or `bytes`; empty for a plain count.
    pub unit: String,
}

/// Every component, whether or not it works here.
pub fn components() -> &'static [&'static dyn Component] {
    static ALL: [&dyn Component; 4] = [&vm::Vm, &rapl::RAPL, &rapl::POWERCAP, &nvml::Nvml];
    &ALL
}

/// The component that `name` belongs to and the rest of the name, or `None` for a perf event.
pub(crate) fn split(name: &str) -> Result<(Option<&'static dyn Component>, &str)> {
    match name.split_once(":::") {
        None => Ok((None, name)),
        Some((prefix, event)) if prefix.eq_ignore_ascii_case("perf_event") => Ok((None, event)),
        Some((prefix, event)) => {
            let found = components()
                .iter()
                .find(|component| component.name().eq_ignore_ascii_case(prefix));
            let unknown = || {
                Error::new(
                    ErrorKind::UnknownEvent,
                    format!("no component is called {prefix:?}"),
                )
            };
            Ok((Some(*found.ok_or_else(unknown)?), event))
        }
    }
}
