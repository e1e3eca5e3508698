//! `nvml:::`: the energy and the state of NVIDIA GPUs, under the names that PAPI gives them.

use vpapi_counters::energy::{Gpu, GpuClock, NvmlError, gpus};
use vpapi_protocol::Bounded;

use super::component::{Component, ComponentEvent};
use crate::meter::{Meter, Then};
use crate::{Error, ErrorKind, Options, Reading, Result, Source};

/// The driver moves a GPU's energy every 20 to 100 ms. This is what 1,500 W draw in 100 ms.
const STEP_MILLIJOULES: u64 = 150_000;

pub(super) struct Nvml;

#[derive(Clone, Copy)]
enum Quantity {
    /// Counted from the start.
    Energy,
    /// The driver's mean over a recent period, and the most that it can be.
    Mean(u64),
    /// As of the moment of reading.
    Level,
}

type Ask = fn(&Gpu) -> std::result::Result<u64, NvmlError>;

/// Each event's name, quantity, unit and description, and how to read it.
type Row = (&'static str, Quantity, &'static str, &'static str, Ask);

#[rustfmt::skip]
static EVENTS: [Row; 14] = [
    ("total_energy_consumption", Quantity::Energy, "mJ", "Energy of the whole GPU", Gpu::energy_mj),
    ("power", Quantity::Mean(u64::MAX), "mW", "Recent power of the whole GPU", Gpu::power_mw),
    ("gpu_utilization", Quantity::Mean(100), "%", "Recent share of time with a kernel running", |gpu| Ok(gpu.utilization()?[0])),
    ("memory_utilization", Quantity::Mean(100), "%", "Recent share of time with memory being read or written", |gpu| Ok(gpu.utilization()?[1])),
    ("total_memory", Quantity::Level, "bytes", "The GPU's memory", |gpu| Ok(gpu.memory()?[0])),
    ("unallocated_memory", Quantity::Level, "bytes", "Memory that is free", |gpu| Ok(gpu.memory()?[1])),
    ("allocated_memory", Quantity::Level, "bytes", "Memory that programs and the driver hold", |gpu| Ok(gpu.memory()?[2])),
    ("graphics_clock", Quantity::Level, "MHz", "The graphics clock", |gpu| gpu.clock_mhz(GpuClock::Graphics)),
    ("sm_clock", Quantity::Level, "MHz", "The multiprocessors' clock", |gpu| gpu.clock_mhz(GpuClock::Sm)),
    ("memory_clock", Quantity::Level, "MHz", "The memory's clock", |gpu| gpu.clock_mhz(GpuClock::Memory)),
    ("graphics_max_clock", Quantity::Level, "MHz", "The graphics clock at its highest", |gpu| gpu.max_clock_mhz(GpuClock::Graphics)),
    ("sm_max_clock", Quantity::Level, "MHz", "The multiprocessors' clock at its highest", |gpu| gpu.max_clock_mhz(GpuClock::Sm)),
    ("memory_max_clock", Quantity::Level, "MHz", "The memory's clock at its highest", |gpu| gpu.max_clock_mhz(GpuClock::Memory)),
    ("temperature", Quantity::Level, "degrees C", "The die's temperature", Gpu::temperature),
];

impl Quantity {
    /// Energy can be off by a step at either end.
    fn reading(self, value: u64) -> Reading {
        let (low, high) = match self {
            Self::Energy => (
                value.saturating_sub(STEP_MILLIJOULES),
                value.saturating_add(STEP_MILLIJOULES),
            ),
            Self::Mean(most) => (0, most),
            Self::Level => (value, value),
        };
        let mut reading = Reading::bounded(Bounded { low, value, high }, Source::Kernel);
        reading.quality.estimate = matches!(self, Self::Mean(_));
        reading
    }

    /// What `now` means for a count that began at `first`. A reset moves that even if it fails.
    fn value(self, first: &mut Option<u64>, now: Result<u64>, then: Then) -> Result<u64> {
        let start = *first;
        if then == Then::Reset {
            *first = now.as_ref().ok().copied();
        }
        let now = now?;
        match self {
            Self::Mean(_) | Self::Level => Ok(now),
            Self::Energy => start
                .and_then(|start| now.checked_sub(start))
                .ok_or(Error::new(
                    ErrorKind::NotCounted,
                    "the GPU's count of energy was reset, or was not known at the start",
                )),
        }
    }
}

#[derive(Clone, Copy)]
struct Event(&'static Gpu, &'static Row);

impl Event {
    fn name(self) -> String {
        let quantity = self.1.0;
        format!(
            "{}:device_{}:{quantity}",
            self.0.name.replace(' ', "_"),
            self.0.index
        )
    }

    fn read(self) -> std::result::Result<u64, NvmlError> {
        (self.1.4)(self.0)
    }
}

/// Those of the `wanted` events that this machine's GPUs can tell.
fn available(wanted: impl Fn(&Event) -> bool) -> Result<Vec<Event>> {
    let gpus = gpus().map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))?;
    let events = gpus
        .iter()
        .flat_map(|gpu| EVENTS.iter().map(move |row| Event(gpu, row)));
    if gpus.is_empty() {
        return Err(Error::new(ErrorKind::Unavailable, "there is no NVIDIA GPU"));
    }
    Ok(events
        .filter(|own| wanted(own) && own.read().is_ok())
        .collect())
}

impl Component for Nvml {
    fn name(&self) -> &'static str {
        "nvml"
    }

    fn description(&self) -> &'static str {
        "Energy, utilisation, memory, clocks and temperature of NVIDIA GPUs"
    }

    fn events(&self) -> Result<Vec<ComponentEvent>> {
        let describe = |event: Event| {
            let &(_, _, unit, description, _) = event.1;
            ComponentEvent {
                name: format!("nvml:::{}", event.name()),
                description: description.into(),
                unit: unit.into(),
            }
        };
        Ok(available(|_| true)?.into_iter().map(describe).collect())
    }

    fn open(&self, events: &[&str], _: &Options) -> Result<Box<dyn Meter>> {
        let is_named = |event: &Event, name: &&str| event.name().eq_ignore_ascii_case(name);
        let available = available(|event| events.iter().any(|name| is_named(event, name)))?;
        let find = |name: &&str| {
            let event = available.iter().find(|event| is_named(event, name));
            let unknown = || {
                Error::new(
                    ErrorKind::UnknownEvent,
                    format!("nvml has no event called {name:?} here"),
                )
            };
            Ok((*event.ok_or_else(unknown)?, None))
        };
        Ok(Box::new(Gpus(
            events.iter().map(find).collect::<Result<_>>()?,
        )))
    }
}

/// Each event, and what it read at the start, if it answered then.
struct Gpus(Vec<(Event, Option<u64>)>);

fn lost(_: NvmlError) -> Error {
    Error::new(ErrorKind::System, "a GPU no longer answers")
}

impl Meter for Gpus {
    fn source(&self) -> Source {
        Source::Kernel
    }

    fn start(&mut self) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|(event, first)| event.read().map(|now| *first = Some(now)).map_err(lost))
    }

    fn read(&mut self, then: Then, counts: &mut [Reading]) -> Result<()> {
        let mut outcome = Ok(());
        for ((event, first), count) in self.0.iter_mut().zip(counts) {
            let quantity = event.1.1;
            let value = quantity.value(first, event.read().map_err(lost), then);
            outcome = outcome.and(value.map(|value| *count = quantity.reading(value)));
        }
        outcome
    }
}

#[test]
fn energy_after_a_failed_reset_is_unknown_until_the_next() {
    let mut first = Some(100);
    let mut value = |now, then| Quantity::Energy.value(&mut first, now, then).ok();
    let silent = Err(Error::new(ErrorKind::System, "silent"));
    assert_eq!(value(silent, Then::Reset), None);
    assert_eq!(value(Ok(900), Then::Reset), None);
    assert_eq!(value(Ok(950), Then::Continue), Some(50));
}
