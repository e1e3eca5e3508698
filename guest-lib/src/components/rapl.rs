//! `rapl:::` and `powercap:::`: the CPU's energy, under the names that PAPI gives it.
//!
//! A guest has no such counters. There, the first package stands for the VM's share.

use std::{env, path::PathBuf, time::Instant};

use vpapi_counters::energy::{Odometer, ValueFile, Zone, zones};

use super::totals::{Gauge, Totals};
use super::vm::Figures;
use super::{Component, ComponentEvent};
use crate::config::Config;
use crate::meter::{Meter, signed};
use crate::{Bounds, Error, ErrorKind, Options, Reading, Result, Source};

/// The agent's figure for a VM's share.
const SHARE: &str = "energy_uj";
/// No zone draws more, which bounds how soon its counter can wrap around.
const MOST_MICROWATTS: u64 = 2_000_000_000;

/// One of two spellings of the same counters.
pub(super) struct Energy {
    name: &'static str,
    unit: &'static str,
    per_microjoule: i64,
    /// The name of a zone in a package of this number.
    event: fn(&Zone, u32) -> Option<String>,
    /// The name of the first package.
    first: &'static str,
}

pub(super) static RAPL: Energy = Energy {
    name: "rapl",
    unit: "nJ",
    per_microjoule: 1000,
    event: |zone, package| {
        let domain = match zone.name.as_str() {
            _ if zone.is_package() => "PACKAGE",
            "core" => "PP0",
            "uncore" => "PP1",
            "dram" => "DRAM",
            "psys" => "PSYS",
            _ => return None,
        };
        Some(format!("{domain}_ENERGY:PACKAGE{package}"))
    },
    first: "PACKAGE_ENERGY:PACKAGE0",
};

pub(super) static POWERCAP: Energy = Energy {
    name: "powercap",
    unit: "uJ",
    per_microjoule: 1,
    event: |zone, _| {
        let subzone = zone.subzone.map(|subzone| format!("_SUBZONE{subzone}"));
        Some(format!(
            "ENERGY_UJ:ZONE{}{}",
            zone.number,
            subzone.unwrap_or_default()
        ))
    },
    first: "ENERGY_UJ:ZONE0",
};

impl Energy {
    /// Each zone after its event's name. The dies of one package share a name.
    fn zones(&self) -> Vec<(String, Zone)> {
        let root = env::var_os("VPAPI_ENERGY_ROOT").map_or("/".into(), PathBuf::from);
        let mut package = 0;
        let named = zones(&root).into_iter().filter_map(|zone| {
            if zone.subzone.is_none() {
                package = zone
                    .name
                    .split('-')
                    .nth(1)
                    .and_then(|number| number.parse().ok())
                    .unwrap_or(0);
            }
            Some(((self.event)(&zone, package)?, zone))
        });
        named.collect()
    }

    fn share(&self, count: usize) -> Result<Figures> {
        if Config::get()?.broker.is_none() {
            let cause = "this machine has no RAPL zones in /sys/class/powercap, and no broker to give a VM its share";
            return Err(Error::new(ErrorKind::Unavailable, cause));
        }
        Figures::select(&vec![SHARE; count])
    }

    fn unknown(&self, event: &str) -> Error {
        Error::new(
            ErrorKind::UnknownEvent,
            format!("{} has no event called {event:?} here", self.name),
        )
    }

    fn meter(&self, gauge: impl Gauge + 'static, count: usize) -> Box<dyn Meter> {
        Box::new(Totals::new(Scaled(gauge, self.per_microjoule), count))
    }
}

impl Component for Energy {
    fn name(&self) -> &'static str {
        self.name
    }

    fn description(&self) -> &'static str {
        "Energy of the CPU's packages and their parts; in a VM, its share of the host's"
    }

    fn events(&self) -> Result<Vec<ComponentEvent>> {
        let event = |name: &str, description| ComponentEvent {
            name: format!("{}:::{name}", self.name),
            description,
            unit: self.unit.to_owned(),
        };
        let mut events: Vec<ComponentEvent> = Vec::new();
        for (name, zone) in self.zones() {
            open(&zone)?;
            let new = event(&name, format!("Energy of the zone {}", zone.name));
            if events.iter().all(|known| known.name != new.name) {
                events.push(new);
            }
        }
        if events.is_empty() {
            self.share(1)?;
            events.push(event(
                self.first,
                "This VM's share of the host's packages, by a model, in coarse steps".into(),
            ));
        }
        Ok(events)
    }

    fn open(&self, events: &[&str], _: &Options) -> Result<Box<dyn Meter>> {
        let zones = self.zones();
        if zones.is_empty() {
            let share = self.share(events.len())?;
            return match events
                .iter()
                .find(|event| !event.eq_ignore_ascii_case(self.first))
            {
                Some(other) => Err(self.unknown(other)),
                None => Ok(self.meter(share, events.len())),
            };
        }
        let counters = events.iter().map(|event| {
            let own = zones
                .iter()
                .filter(|(name, _)| name.eq_ignore_ascii_case(event));
            let own: Vec<_> = own.map(|(_, zone)| open(zone)).collect::<Result<_>>()?;
            if own.is_empty() {
                Err(self.unknown(event))
            } else {
                Ok(own)
            }
        });
        let gauge = Zones {
            counters: counters.collect::<Result<_>>()?,
            read_at: Instant::now(),
            unsure: false,
        };
        Ok(self.meter(gauge, events.len()))
    }
}

struct Counter {
    file: ValueFile,
    odometer: Odometer,
    range_uj: u64,
}

fn open(zone: &Zone) -> Result<Counter> {
    let opened = zone.open().and_then(|file| Ok((file.read()?, file)));
    let (first, file) = opened.map_err(|error| match error.kind() {
        std::io::ErrorKind::PermissionDenied => Error::new(
            ErrorKind::Forbidden,
            format!("{error}; only root may read energy, unless the file's mode is changed"),
        ),
        _ => Error::new(
            ErrorKind::Unavailable,
            format!("cannot read the zone {}: {error}", zone.name),
        ),
    })?;
    Ok(Counter {
        file,
        odometer: Odometer::new(first, Some(zone.range_uj)),
        range_uj: zone.range_uj,
    })
}

/// For each event, the zones whose sum it is.
struct Zones {
    counters: Vec<Vec<Counter>>,
    read_at: Instant,
    /// Two readings were so far apart that a whole wrap may be missing.
    unsure: bool,
}

impl Gauge for Zones {
    fn source(&self) -> Source {
        Source::Kernel
    }

    fn totals(&mut self, totals: &mut [Reading]) -> Result<u64> {
        let seconds = std::mem::replace(&mut self.read_at, Instant::now())
            .elapsed()
            .as_secs();
        for (total, counters) in totals.iter_mut().zip(&mut self.counters) {
            let mut sum = 0;
            for counter in counters {
                let now = counter.file.read().map_err(|_| {
                    Error::new(ErrorKind::System, "a powercap zone can no longer be read")
                })?;
                sum += counter.odometer.advance(now);
                self.unsure |= seconds.saturating_mul(MOST_MICROWATTS) > counter.range_uj;
            }
            *total = Reading::exact(signed(sum), Source::Kernel);
            total.quality.bounds = self.unsure.then_some(Bounds {
                low: total.value,
                high: None,
            });
        }
        Ok(0)
    }
}

/// A gauge in a smaller unit.
struct Scaled<G>(G, i64);

impl<G: Gauge> Gauge for Scaled<G> {
    fn source(&self) -> Source {
        self.0.source()
    }

    fn totals(&mut self, totals: &mut [Reading]) -> Result<u64> {
        let epoch = self.0.totals(totals)?;
        let scale = |value: i64| value.saturating_mul(self.1);
        for total in totals {
            total.value = scale(total.value);
            total.quality.bounds = (total.quality.bounds).map(|Bounds { low, high }| Bounds {
                low: scale(low),
                high: high.map(scale),
            });
        }
        Ok(epoch)
    }
}
