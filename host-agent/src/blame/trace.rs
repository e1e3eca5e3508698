//! Traces the host's scheduler. A CPU that switches too often is traced only part of the time, and
//! the others are not held back by it.

use std::{collections::BTreeMap, io, time::Duration};

use vpapi_counters::{clock, machine::Machine};
use vpapi_snapshot::Tracing;

use super::{
    rings::{BYTES_PER_SWITCH, Ring},
    waits::{Change, Event, Scheduler},
};
use crate::{config::BlameConfig, units::scale};

/// The least time between two readings of the rings. A busy CPU is traced for that long at a stretch.
const SHORTEST_NS: u64 = 50_000_000;
/// The most. Each reading begins with cold caches, so fewer cost less.
const LONGEST_NS: u64 = 250_000_000;
const SECOND_NS: u64 = 1_000_000_000;

pub struct Trace {
    pub scheduler: Scheduler,
    pub totals: Tracing,
    config: BlameConfig,
    cpus: Vec<Cpu>,
    /// When the online CPUs were last listed.
    cpus_listed: u64,
    ring_bytes: usize,
    /// Those that were too recent at the previous reading: another ring may get earlier ones.
    events: Vec<Event>,
    /// The time up to which `totals` go.
    pub read: u64,
}

struct Cpu {
    ring: Ring,
    /// As it was before the ring was opened.
    hotplug_generation: Option<u64>,
    state: State,
    /// Its switches in a second, when it was last traced.
    rate: u64,
    /// When its share of the configured rates would have allowed all its switches so far.
    allowed_at: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Traced,
    /// Its ring has overflowed, and is still enabled.
    Overflowed,
    Paused,
}

/// The highest rate that any CPU may have, if all together may have `total`.
fn fair_limit(mut rates: Vec<u64>, mut total: u64) -> u64 {
    rates.sort_unstable();
    for (at, &rate) in rates.iter().enumerate() {
        let share = total / (rates.len() - at) as u64;
        if rate > share {
            return share.max(1);
        }
        total -= rate;
    }
    u64::MAX
}

impl Trace {
    pub fn open(config: BlameConfig) -> io::Result<Self> {
        // Room for half a second.
        let switches = config.switches_per_cpu_second.get() as usize / 2;
        let ring_bytes = (switches * BYTES_PER_SWITCH)
            .next_power_of_two()
            .clamp(128 << 10, 4 << 20);
        let mut trace = Self {
            scheduler: Scheduler::default(),
            totals: Tracing::default(),
            config,
            cpus: Vec::new(),
            cpus_listed: 0,
            ring_bytes,
            events: Vec::new(),
            read: clock::perf(),
        };
        trace.follow_online_cpus()?;
        Ok(trace)
    }

    /// Opens a ring on each CPU that has come online, and closes those of CPUs that have gone.
    /// A ring stays silent for ever once its CPU has been offline, however briefly.
    fn follow_online_cpus(&mut self) -> io::Result<()> {
        self.cpus_listed = self.read;
        let machine = Machine::this();
        let mut without_ring = BTreeMap::new();
        for cpu in machine.cpus("online") {
            without_ring.insert(cpu, machine.hotplug_generation(cpu));
        }
        if without_ring.is_empty() {
            return Err(io::Error::other("the list of online CPUs cannot be read"));
        }
        self.cpus
            .retain(|cpu| without_ring.get(&cpu.ring.cpu) == Some(&cpu.hotplug_generation));
        for cpu in &self.cpus {
            without_ring.remove(&cpu.ring.cpu);
        }
        if without_ring.is_empty() {
            return Ok(());
        }
        let new = Vec::from_iter(without_ring.keys().copied());
        for ring in Ring::open_on(&new, self.ring_bytes)? {
            ring.set_enabled(true);
            self.scheduler.apply(Event {
                time: self.read,
                cpu: ring.cpu,
                change: Change::Traced(true),
            });
            self.cpus.push(Cpu {
                hotplug_generation: without_ring[&ring.cpu],
                ring,
                state: State::Traced,
                rate: 0,
                allowed_at: 0,
            });
        }
        Ok(())
    }

    /// The switches in a second that each CPU may have traced.
    fn limit(&self) -> u64 {
        let of_cpu = self.config.switches_per_cpu_second.get().into();
        let rates = self.cpus.iter().map(|cpu| cpu.rate.min(of_cpu)).collect();
        fair_limit(rates, self.config.switches_per_second.get().into()).min(of_cpu)
    }

    /// Brings `scheduler` up to date.
    pub fn catch_up(&mut self) {
        let now = clock::perf();
        let began = std::mem::replace(&mut self.read, now);
        let limit = self.limit();
        let mut traced_ns = 0;
        for cpu in self
            .cpus
            .iter_mut()
            .filter(|cpu| cpu.state == State::Traced)
        {
            let drained = cpu.ring.drain(&mut self.events);
            let end = drained.lost_from.unwrap_or(now).clamp(began, now);
            let mut switches = drained.switches;
            self.totals.switches += switches;
            traced_ns += end - began;
            if drained.lost_from.is_some() {
                cpu.state = State::Overflowed;
                self.events.push(Event {
                    time: end,
                    cpu: cpu.ring.cpu,
                    change: Change::Traced(false),
                });
                // The switches that the ring dropped were traced too, and are likely to be as many.
                switches = scale(switches, now - began, end - began)
                    .clamp(switches, switches.max(10 * limit));
            }
            if now - began >= SHORTEST_NS / 2 {
                cpu.rate = scale(switches, SECOND_NS, now - began);
            }
            // Up to one second of unused budget is kept for a burst.
            let covered_from = cpu.allowed_at.max(began);
            cpu.allowed_at = cpu.allowed_at.max(began.saturating_sub(SECOND_NS))
                + scale(switches, SECOND_NS, limit);
            // These events also stand for the pause that they cause.
            let covered_ns = cpu.allowed_at.max(now).saturating_sub(covered_from);
            self.scheduler
                .set_traced_share(cpu.ring.cpu, end - began, covered_ns);
        }
        self.events.sort_by_key(|event| event.time);
        let complete = self.events.partition_point(|event| event.time <= now);
        for event in self.events.drain(..complete) {
            self.scheduler.apply(event);
        }
        traced_ns /= self.cpus.len().max(1) as u64;
        self.totals.traced_ns += traced_ns;
        self.totals.skipped_ns += now - began - traced_ns;
    }

    /// Catches up, and pauses or resumes each CPU. Returns when to call it again.
    pub fn advance(&mut self) -> Duration {
        self.catch_up();
        if self.read - self.cpus_listed >= SECOND_NS
            && let Err(error) = self.follow_online_cpus()
        {
            tracing::debug!(%error, "cannot trace a new CPU");
        }
        let now = self.read;
        let capacity = (self.ring_bytes / BYTES_PER_SWITCH) as u64;
        let mut wait_ns = LONGEST_NS;
        for cpu in &mut self.cpus {
            let number = cpu.ring.cpu;
            let pause_ns = cpu.allowed_at.saturating_sub(now);
            let was_paused = cpu.state == State::Paused;
            if cpu.state == State::Overflowed || (!was_paused && pause_ns > 0) {
                cpu.ring.set_enabled(false);
                cpu.ring.drain(&mut Vec::new());
                cpu.state = State::Paused;
                self.events.retain(|event| event.cpu != number);
                self.scheduler.apply(Event {
                    time: now,
                    cpu: number,
                    change: Change::Traced(false),
                });
            }
            if cpu.state == State::Paused && pause_ns == 0 {
                cpu.ring.set_enabled(true);
                cpu.state = State::Traced;
                self.scheduler.apply(Event {
                    time: now,
                    cpu: number,
                    change: Change::Traced(true),
                });
            }
            wait_ns = wait_ns.min(match cpu.state {
                // Uneven pauses do not fall into step with a quota's period.
                State::Paused => pause_ns + SHORTEST_NS * (now % 64) / 64,
                // Until the ring is half full.
                _ => scale(capacity / 2, SECOND_NS, cpu.rate.max(1)),
            });
        }
        Duration::from_nanos(wait_ns.max(SHORTEST_NS))
    }
}

#[test]
fn quiet_cpus_keep_their_rates_and_busy_ones_share_the_rest() {
    assert_eq!(fair_limit(vec![900, 10, 50, 5000], 1000), 470);
    assert_eq!(fair_limit(vec![900, 10], 1000), u64::MAX);
}
