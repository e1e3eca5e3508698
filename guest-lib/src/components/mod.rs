//! Events that are not perf events. Their names are `COMPONENT:::EVENT`.

#[cfg(test)]
mod fixture;
mod io;
mod lines;
mod net;
mod nvml;
mod rapl;
mod stealtime;
mod totals;
mod vm;

use crate::meter::Meter;
use crate::{Error, ErrorKind, Options, Result};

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
    fn open(&self, events: &[&str], options: &Options) -> Result<Box<dyn Meter>>;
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
    static ALL: [&dyn Component; 8] = [
        &vm::Vm,
        &rapl::RAPL,
        &rapl::POWERCAP,
        &nvml::Nvml,
        &stealtime::StealTime,
        &io::Io::Process,
        &net::Net,
        &io::Io::Thread,
    ];
    &ALL
}

fn unknown(component: &dyn Component, event: &str) -> Error {
    let name = format!("{}:::{event}", component.name());
    Error::new(
        ErrorKind::UnknownEvent,
        format!("no event is called {name:?}"),
    )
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
