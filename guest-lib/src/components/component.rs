//! What every component provides.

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

    /// Events for which this differs need different meters. The lowest is read first.
    #[doc(hidden)]
    fn meter_of(&self, _event: &str) -> u8 {
        0
    }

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

/// The error for an event that `component` does not have.
pub(super) fn unknown(component: &dyn Component, event: &str) -> Error {
    let name = format!("{}:::{event}", component.name());
    Error::new(
        ErrorKind::UnknownEvent,
        format!("no event is called {name:?}"),
    )
}
