//! The counters of the operator's `[metering]` events on one vCPU.
//!
//! They are never pinned, so a vPMU's counters have priority. The broker gets what they leave,
//! and where it counts the same as one of them, the two share a counter.

use std::{io, os::fd::OwnedFd};

use vpapi_counters::{
    catalog::{self, Encoding, Event},
    machine::Machine,
};
use vpapi_snapshot::{Count, EventCount, Mode, Seen};

use super::meter_counter::MeterCounter;
use crate::{broker::Meter, config::EventName, pmu, units::scale};

/// A counter that was enabled this long without getting onto the PMU reads as an error.
const STARVED_NS: u64 = 100_000_000;

/// What is to be counted on a VM.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MeteredEvents {
    /// The events.
    pub events: Vec<EventName>,
    /// The modes to count hardware events in.
    pub modes: Vec<Mode>,
    /// Why hardware events must not be opened.
    pub obstacle: Option<&'static str>,
}

/// The counters of one thread.
#[derive(Default)]
pub struct VcpuCounters {
    wanted: MeteredEvents,
    rows: Vec<Row>,
}

struct Row {
    event: String,
    mode: Mode,
    terms: Result<Vec<Term>, String>,
}

struct Term {
    weight: i64,
    /// One for each kind of core.
    counters: Vec<MeterCounter>,
    scaler: MultiplexScaler,
}

impl VcpuCounters {
    /// Opens and closes counters on `thread` to match `wanted`. Events that stay keep their counts.
    pub fn configure(&mut self, wanted: &MeteredEvents, thread: i32) {
        if self.wanted == *wanted {
            return;
        }
        let mut old = std::mem::take(&mut self.rows);
        old.retain(|row| row.terms.is_ok() && wanted.obstacle.is_none());
        for EventName(name) in &wanted.events {
            if self.rows.iter().any(|row| row.event == *name) {
                continue;
            }
            let event = catalog::resolve(name).map_err(|error| error.to_string());
            let is_software =
                |event: &Event| event.terms.iter().all(|term| term.native.is_software());
            let software = event.as_ref().is_ok_and(is_software);
            let modes = if software {
                &[Mode::All][..]
            } else {
                &wanted.modes[..]
            };
            for &mode in modes {
                let kept = old
                    .extract_if(.., |row| row.event == *name && row.mode == mode)
                    .next();
                let flaw =
                    || (mode == Mode::Host).then(|| pmu::host_mode_flaw(&Machine::this()))?;
                let terms = || match wanted.obstacle.or_else(flaw) {
                    Some(cause) if !software => Err(cause.to_owned()),
                    _ => open(event.as_ref()?, mode, thread)
                        .map_err(|error| explain(&error, software)),
                };
                let event = name.clone();
                self.rows.push(kept.unwrap_or_else(|| Row {
                    event,
                    mode,
                    terms: terms(),
                }));
            }
        }
        self.wanted = wanted.clone();
    }

    fn counters(&mut self) -> impl Iterator<Item = &mut MeterCounter> {
        let terms = self
            .rows
            .iter_mut()
            .flat_map(|row| row.terms.iter_mut().flatten());
        terms.flat_map(|term| &mut term.counters)
    }

    /// How many counters are open.
    pub fn held(&mut self) -> usize {
        self.counters().count()
    }

    /// Those that take a place on a PMU.
    pub fn meters(&mut self) -> Vec<Meter> {
        let meters = self.counters().map(|counter| counter.meter);
        meters
            .filter(|meter| !meter.encoding.is_software())
            .collect()
    }

    /// Has `meter` read the broker's counter `shared`, or with `None` its own again.
    pub fn share(&mut self, meter: Meter, shared: Option<OwnedFd>) -> io::Result<()> {
        let counter = self.counters().find(|counter| counter.meter == meter);
        counter.ok_or(io::ErrorKind::NotFound)?.share(shared)
    }

    /// Each event in each mode.
    pub fn read(&mut self) -> Vec<EventCount> {
        let read = |row: &mut Row| {
            let count = match &mut row.terms {
                Err(cause) => Seen::hidden(cause),
                Ok(terms) => sum(terms).into(),
            };
            EventCount {
                event: row.event.clone(),
                mode: row.mode,
                count,
            }
        };
        self.rows.iter_mut().map(read).collect()
    }
}

fn open(event: &Event, mode: Mode, thread: i32) -> io::Result<Vec<Term>> {
    let counter = |&encoding: &Encoding| MeterCounter::open(encoding, mode, thread);
    let term = |term: &catalog::Term| {
        Ok(Term {
            weight: term.weight,
            counters: term
                .native
                .encodings
                .iter()
                .map(counter)
                .collect::<io::Result<_>>()?,
            scaler: MultiplexScaler::default(),
        })
    };
    event.terms.iter().map(term).collect()
}

fn explain(error: &io::Error, software: bool) -> String {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            "the agent may not count: see `vpapi-agent check`".into()
        }
        Some(libc::EMFILE) => "the agent has run out of descriptors".into(),
        _ if !software && !Machine::this().has_pmu() => "the host has no PMU".into(),
        _ => format!("the host cannot count it in this mode: {error}"),
    }
}

fn sum(terms: &mut [Term]) -> Result<Count, String> {
    let mut value = 0_i128;
    let mut enabled_ns = 0;
    let mut running_ns = u64::MAX;
    for term in terms {
        let mut raw = Count::default();
        for counter in &term.counters {
            let count = counter.read().map_err(|error| error.to_string())?;
            raw.value += count.value;
            raw.enabled_ns = raw.enabled_ns.max(count.enabled_ns);
            raw.running_ns += count.running_ns;
        }
        let scaled = term
            .scaler
            .advance(raw)
            .ok_or("other users of the PMU hold all its counters")?;
        value += i128::from(term.weight) * i128::from(scaled);
        enabled_ns = raw.enabled_ns.max(enabled_ns);
        running_ns = raw.running_ns.min(raw.enabled_ns).min(running_ns);
    }
    Ok(Count {
        value: value.max(0).try_into().unwrap_or(u64::MAX),
        enabled_ns,
        running_ns,
    })
}

/// Scales a multiplexed count by enabled / running time. Each increase is scaled by the times of
/// its own interval, so that the total never falls.
#[derive(Default)]
struct MultiplexScaler {
    last: Count,
    total: u64,
}

impl MultiplexScaler {
    fn advance(&mut self, raw: Count) -> Option<u64> {
        let enabled = raw.enabled_ns.saturating_sub(self.last.enabled_ns);
        let running = raw.running_ns.saturating_sub(self.last.running_ns);
        if running == 0 {
            return (enabled < STARVED_NS).then_some(self.total);
        }
        let step = raw.value.saturating_sub(self.last.value);
        self.total = self
            .total
            .saturating_add(scale(step, enabled.max(running), running));
        self.last = raw;
        Some(self.total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_scaled_and_a_starved_counter_has_no_value() {
        let mut scaler = MultiplexScaler::default();
        let mut advance = |value, enabled: u64, running: u64| {
            scaler.advance(Count {
                value,
                enabled_ns: enabled * STARVED_NS,
                running_ns: running * STARVED_NS,
            })
        };
        assert_eq!(advance(100, 4, 1), Some(400));
        assert_eq!(advance(110, 8, 5), Some(410));
        assert_eq!(advance(110, 9, 5), None);
        assert_eq!(advance(160, 10, 6), Some(510));
    }

    #[test]
    fn a_mediated_host_gets_no_hardware_counter() {
        let mut counters = VcpuCounters::default();
        let wanted = MeteredEvents {
            events: vec![EventName("perf::INSTRUCTIONS".into())],
            modes: vec![Mode::GuestUser, Mode::GuestKernel, Mode::Host],
            obstacle: Some(crate::pmu::MEDIATED),
        };
        counters.configure(&wanted, 0);
        assert_eq!(counters.held(), 0);
        let causes: Vec<_> = counters.read().into_iter().map(|row| row.count).collect();
        assert_eq!(causes, vec![Seen::hidden(crate::pmu::MEDIATED); 3]);
    }
}
