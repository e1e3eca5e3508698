//! All that the broker keeps for one VM: its counters, and its sessions' lanes.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use vpapi_counters::{catalog::Plan, clock};
use vpapi_protocol::limits::{MARK_LANES, MARK_STRIDE, MARK_TAGS};
use vpapi_protocol::{
    CpuSet, LapsResolved, OpenedHead, Refusal, RefusalKind, Resolve, ResolveLaps, Resolved, Span,
    Times, VcpuTime, VmTimes,
};

use super::attribution::Counter;
use super::bank::Bank;
use super::clock::Clock;
use super::effort::Effort;
use super::lane::{Arrival, CpuMap, Hit, Lane, Timelines, Vcpu};
use super::probe::{Drained, Listener, RING_RECORDS};
use super::{Guest, ceiling};

const LANE_BYTES: u64 = MARK_TAGS as u64 * MARK_STRIDE;

/// A session's claim on a lane and on counters.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// The guest address of the lane's first mark instruction.
    address: u64,
}

/// Lanes by the guest address of their first instruction. No two overlap.
#[derive(Default)]
struct Lanes(BTreeMap<u64, Lane>);

impl Listener for Lanes {
    fn mark(&mut self, vcpu: Vcpu, address: u64, time: u64) {
        if let Some((first, lane)) = self.0.range_mut(..=address).next_back()
            && let Ok(tag @ ..MARK_TAGS) = u8::try_from((address - first) / MARK_STRIDE)
        {
            lane.hit(Hit { vcpu, tag, time });
        }
    }

    fn pins(&self) -> Vec<u64> {
        let mut pins: Vec<_> = self.0.values().flat_map(Lane::pins).collect();
        pins.sort_unstable();
        pins
    }
}

impl Lanes {
    /// The first lane of the table at `table` whose addresses no session uses.
    fn free(&self, table: u64) -> Option<(u16, u64)> {
        let lanes = (0..MARK_LANES)
            .map_while(|lane| Some((lane, table.checked_add(u64::from(lane) * LANE_BYTES)?)));
        lanes
            .filter(|_| self.0.len() < MARK_LANES.into())
            .find(|&(_, address)| {
                self.0
                    .range(
                        address.saturating_sub(LANE_BYTES - 1)
                            ..=address.saturating_add(LANE_BYTES - 1),
                    )
                    .next()
                    .is_none()
            })
    }
}

pub struct Vm {
    pub bank: Bank,
    /// Since it was last taken.
    pub drained: Drained,
    lanes: Lanes,
    cpus: CpuMap,
    marks_exit: bool,
}

impl Vm {
    pub fn new(rings: Arc<OwnedFd>) -> Self {
        Self {
            bank: Bank::new(rings),
            drained: Drained::default(),
            lanes: Lanes::default(),
            cpus: CpuMap::default(),
            marks_exit: false,
        }
    }

    /// Starts counting `plan` for a session. It blocks unless the bank has the counters.
    pub fn open(
        &mut self,
        plan: &Plan,
        multiplex: bool,
        table: u64,
        guest: &dyn Guest,
    ) -> Result<(Ticket, OpenedHead), Refusal> {
        let (lane, address) = self.lanes.free(table).ok_or_else(|| {
            Refusal::new(
                RefusalKind::Limit,
                format!("a VM runs at most {MARK_LANES} event sets at once"),
            )
        })?;
        // Records from before now belong to the lane's and the slots' earlier users.
        self.drain();
        let slots = self.bank.acquire(plan, multiplex, guest)?;
        let counters = slots
            .into_iter()
            .zip(&plan.counters)
            .map(|(slot, (native, _))| Counter::new(slot, ceiling::of(native)));
        self.lanes
            .0
            .insert(address, Lane::new(counters.collect(), clock::raw()));

        let vcpus = self.bank.probes.len();
        let known = self
            .cpus
            .known()
            .chain(0..1)
            .filter(|&cpu| self.cpus.get(cpu, self.bank.vcpus()).is_some());
        let known_cpus: CpuSet = known.collect();
        let head = OpenedHead {
            lane,
            marks_exit: self.marks_exit,
            fingerprint: 0,
            vcpus: u32::try_from(vcpus).unwrap_or(u32::MAX),
            known_cpus,
        };
        Ok((Ticket { address }, head))
    }

    pub fn close(&mut self, ticket: Ticket) {
        if let Some(lane) = self.lanes.0.remove(&ticket.address) {
            self.bank.release(
                &lane
                    .counters
                    .iter()
                    .map(|counter| counter.slot)
                    .collect::<Vec<_>>(),
            );
        }
    }

    /// The vCPU behind a guest's CPU, and a session's clock.
    pub fn placement(&mut self, ticket: Ticket, cpu: u32) -> Option<(Option<Vcpu>, &mut Clock)> {
        let lane = self.lanes.0.get_mut(&ticket.address)?;
        Some((self.cpus.get(cpu, self.bank.vcpus()), &mut lane.clock))
    }

    /// How many counters a session has.
    pub fn counters(&self, ticket: Ticket) -> usize {
        self.lanes
            .0
            .get(&ticket.address)
            .map_or(0, |lane| lane.counters.len())
    }

    /// Empties every ring in slices, between which the thread serves other VMs.
    pub async fn drain_politely(&mut self) {
        const RECORDS: usize = 32;
        const RECORD_STEPS: usize = 4;
        let mut effort = Effort::default();
        for probe in &mut self.bank.probes {
            for _ in 0..RING_RECORDS / RECORDS {
                if probe.timeline.room() <= RECORDS {
                    probe.timeline.compact(&self.lanes.pins()).await;
                }
                let taken = probe.drain_some(RECORDS, &mut self.lanes, &mut self.drained);
                effort.spend(taken * RECORD_STEPS).await;
                if taken < RECORDS {
                    break;
                }
            }
        }
    }

    /// Empties every ring.
    pub fn drain(&mut self) {
        for probe in &mut self.bank.probes {
            probe.drain(&mut self.lanes, &mut self.drained);
        }
    }

    pub async fn resolve(
        &mut self,
        ticket: Ticket,
        request: &Resolve,
        arrival: Arrival,
    ) -> Option<Resolved> {
        self.drain_politely().await;
        let lane = self.lanes.0.get_mut(&ticket.address)?;
        let marks_found = lane.align(request, arrival, &self.bank, &mut self.cpus);
        self.marks_exit |= marks_found > 0;

        self.settle(&request.spans, |lanes, span| {
            let lane = lanes.0.get(&ticket.address);
            lane.map_or(0, |lane| lane.horizon(span).min(arrival.arrived))
        });

        let mut resolved = self
            .lanes
            .0
            .get_mut(&ticket.address)?
            .resolve(request, &self.bank, &self.cpus)
            .await;
        let detail_ns = self
            .bank
            .probes
            .iter()
            .map(|probe| probe.timeline.detail_ns())
            .min()
            .unwrap_or(u64::MAX);
        resolved.marks_found = marks_found;
        resolved.detail_ms = u32::try_from(detail_ns / 1_000_000).unwrap_or(u32::MAX);
        Some(resolved)
    }

    pub async fn resolve_laps(
        &mut self,
        ticket: Ticket,
        request: &ResolveLaps,
        arrival: Arrival,
    ) -> Option<LapsResolved> {
        self.drain_politely().await;
        let lane = self.lanes.0.get_mut(&ticket.address)?;
        let placed = lane
            .place_laps(request, arrival, &self.bank, &mut self.cpus)
            .await;
        let horizon = placed.last().map_or(0, |last| last.moment().high);
        self.settle(&request.spans, |_, _| horizon.min(arrival.arrived));
        let lane = self.lanes.0.get_mut(&ticket.address)?;
        Some(
            lane.resolve_laps(request, &placed, &self.bank, &self.cpus)
                .await,
        )
    }

    /// Completes the timeline of each vCPU up to the `horizon` of the last span on it.
    fn settle(&mut self, spans: &[Span], horizon: impl Fn(&Lanes, &Span) -> u64) {
        for index in 0..self.bank.probes.len() {
            let vcpu = Some(self.bank.probes[index].vcpu);
            let last = spans
                .iter()
                .rfind(|span| self.cpus.get(span.cpu, self.bank.vcpus()) == vcpu);
            if let Some(span) = last {
                let horizon = horizon(&self.lanes, span);
                self.bank.probes[index].settle(horizon, &mut self.lanes, &mut self.drained);
            }
        }
    }

    pub fn times(&self, request: &Times, guest: &dyn Guest) -> std::io::Result<VmTimes> {
        let vcpus = guest.vcpu_threads()?;
        let wanted = request
            .cpus
            .map(|cpu| self.cpus.get(cpu, vcpus.iter().copied()));
        let mut times = VmTimes {
            vcpus: u32::try_from(vcpus.len()).unwrap_or(u32::MAX),
            all: VcpuTime::default(),
            cpus: [None; 2],
        };
        for vcpu in vcpus {
            let time = guest.vcpu_time(vcpu)?;
            times.all.run_ns += time.run_ns;
            times.all.steal_ns += time.steal_ns;
            times
                .cpus
                .iter_mut()
                .zip(wanted)
                .filter(|(_, wanted)| *wanted == Some(vcpu))
                .for_each(|(slot, _)| *slot = Some(time));
        }
        Ok(times)
    }
}
