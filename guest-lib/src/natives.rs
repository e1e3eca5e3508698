//! The native events of the CPU that counts for this machine.

use vpapi_counters::{catalog, machine::Machine};

use crate::{Config, NativeInfo, Source, broker, local};

/// The native events of the CPU that counts for this machine: the host's, through a broker.
/// [`query`](crate::query) tells which of them can be counted.
pub fn native_events() -> Vec<NativeInfo> {
    let forced = Config::get().is_ok_and(|config| config.source == Some(Source::Broker));
    if (forced || !Machine::this().has_pmu() || local::has_legacy_amd_vpmu())
        && let Ok(events) = broker::native_events()
    {
        return events;
    }
    catalog::natives()
}
