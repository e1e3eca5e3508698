//! The counters that one VM's sessions share, on every one of its vCPUs.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use perf_event::SampleFlag;
use perf_event_open_sys::bindings as sys;
use rustix::event::epoll::{self, EventData, EventFlags};
use vpapi_attribution::{CYCLES, Event, VcpuId};
use vpapi_counters::catalog::{Domain, Encoding, Native, Plan};
use vpapi_protocol::{Refusal, RefusalKind};

use super::attribution::Attribution;
use super::counter::Counter;
use super::guest::{Guest, Meter};
use super::probe::{self, Detail, Placement, Probe, Sink, Wanted};
use super::refusals::explain;
use super::sampler::streams::Streams;
use super::tracepoints::Tracepoints;
use super::{max_rate, pmu_capacity};

/// Counters outlive their last user by this long, since opening them takes milliseconds.
const IDLE_TIME: Duration = Duration::from_secs(1);
/// A pool counts as idle once it has had no session for this long.
const UNUSED_TIME: Duration = Duration::from_millis(5);
/// The agent's own counter of cycles leaves this many free, for pinned events that come later.
const SPARE_COUNTERS: usize = 2;

pub struct CounterPool {
    pub probes: Vec<Probe>,
    /// It takes the probes' records.
    pub attribution: Attribution,
    pub streams: Streams,
    /// A counter keeps its index for as long as it is open.
    counters: Vec<Option<Counter>>,
    /// The operator's counters, as of the latest time that one was opened here.
    meters: Vec<Meter>,
    /// Sessions that need the timelines.
    users: usize,
    released: Instant,
    /// How many turns the agent has given, while it gives them.
    turn: Option<usize>,
    /// Becomes readable when a probe's ring fills up.
    rings: Arc<OwnedFd>,
}

impl CounterPool {
    pub fn new(rings: Arc<OwnedFd>, attribution: Attribution) -> Self {
        Self {
            probes: Vec::new(),
            attribution,
            streams: Streams::default(),
            counters: Vec::new(),
            meters: Vec::new(),
            users: 0,
            released: Instant::now(),
            turn: None,
            rings,
        }
    }

    /// The counters that are open, over all vCPUs.
    pub fn held(&self) -> usize {
        (self.counters.iter().flatten().count() + self.streams.natives().count())
            * self.probes.len()
    }

    /// Whether no session has used it for some time.
    pub fn is_idle(&self) -> bool {
        self.users == 0 && self.released.elapsed() >= UNUSED_TIME
    }

    fn is_used(&self, index: usize) -> bool {
        matches!(&self.counters[index], Some(counter) if counter.users > 0)
    }

    /// Whether that counter is open, and no session uses it.
    fn is_unused(&self, index: usize) -> bool {
        self.counters[index].is_some() && !self.is_used(index)
    }

    /// A multiplexed set also shares a counter that takes no turns, if that is in use anyway.
    fn find(&self, native: &Native, domain: Domain, multiplex: bool) -> Option<usize> {
        self.counters.iter().position(|counter| {
            counter.as_ref().is_some_and(|counter| {
                counter.native.encodings == native.encodings
                    && counter.domain == domain
                    && (counter.multiplexed == multiplex
                        || (multiplex && (counter.shared || counter.users > 0)))
            })
        })
    }

    /// Whether `plan` is counted already, so that [`CounterPool::acquire`] would not block.
    pub fn has(&self, plan: &Plan, multiplex: bool) -> bool {
        let found: Option<Vec<_>> = plan
            .counters
            .iter()
            .map(|(native, domain)| self.find(native, *domain, multiplex))
            .collect();
        !self.probes.is_empty()
            && found.is_some_and(|found| {
                (0..self.counters.len())
                    .all(|index| !self.is_unused(index) || found.contains(&index))
            })
    }

    /// Whether `plan` could be counted beside what is in use. It starts no counter on a vCPU.
    pub fn check(&self, plan: &Plan, multiplex: bool, guest: &dyn Guest) -> Result<(), Refusal> {
        let vcpu = vcpus(guest)?[0];
        tracepoints(vcpu, guest)?;
        let is_used = |native: &Native, domain| {
            self.find(native, domain, multiplex)
                .is_some_and(|index| self.is_used(index))
        };
        let new = (plan.counters.iter()).filter(|(native, domain)| !is_used(native, *domain));
        let meters = guest.meters();
        let new = new.map(|(native, domain)| Counter::new(native, *domain, multiplex, &meters));
        self.check_room(&Vec::from_iter(new), vcpu, guest)
    }

    /// Whether the VM may hold the `new` counters beside those in use, and they all fit beside the meters.
    fn check_room(&self, new: &[Counter], vcpu: VcpuId, guest: &dyn Guest) -> Result<(), Refusal> {
        let used = self
            .counters
            .iter()
            .flatten()
            .filter(|counter| counter.users > 0);
        let all = used.chain(new);
        let held = all
            .clone()
            .map(|counter| (&counter.native, counter.multiplexed));
        let sampled = self.streams.natives().map(|native| (native, false));
        check_budget(&Vec::from_iter(held.chain(sampled)), guest)?;
        for Counter { native, domain, .. } in new {
            for &encoding in &native.encodings {
                let mut builder = probe::guest_only(encoding, *domain, vcpu);
                let opened = builder.enabled(false).build();
                opened.map_err(|error| explain(&native.name, &error))?;
            }
        }
        let Some(newest) = new.iter().rfind(|counter| !counter.shared).or(new.last()) else {
            return Ok(());
        };
        let meters = guest.meters();
        let mut fixed = self.streams.encodings();
        fixed.extend(meters.iter().map(|meter| meter.encoding));
        for counter in all.filter(|counter| !counter.multiplexed && !counter.shared) {
            fixed.extend(&counter.native.encodings);
        }
        let is_used = |index| self.is_used(index);
        let probe = self.probes.first();
        let mut groups = probe.map_or_else(Vec::new, |probe| probe.multiplexed_groups(is_used));
        // A new counter that takes turns can have a group to itself.
        let taking_turns = new.iter().filter(|counter| counter.multiplexed);
        groups.extend(taking_turns.map(|counter| counter.native.encodings.clone()));
        pmu_capacity::check(
            &fixed,
            &groups,
            &newest.native,
            newest.multiplexed,
            meters.len(),
        )
    }

    /// Makes room to sample `counter` beside what is in use, or says why there is none.
    pub fn make_room_to_sample(
        &mut self,
        counter: &(Native, Domain),
        guest: &dyn Guest,
    ) -> Result<(), Refusal> {
        let counter = Counter::new(&counter.0, counter.1, false, &[]);
        self.check_room(&[counter], vcpus(guest)?[0], guest)?;
        self.close_idle(&[]);
        self.stop_counting_cycles();
        Ok(())
    }

    /// Whether some counters take turns while others must be on the PMU all the time. The kernel
    /// would make them all take turns, so the agent gives the turns instead.
    fn needs_turns(&self) -> bool {
        let counters = || self.counters.iter().flatten();
        let fixed = counters()
            .filter(|counter| !counter.multiplexed)
            .map(|counter| &counter.native);
        counters().any(|counter| counter.multiplexed)
            && (!self.meters.is_empty()
                || (fixed.chain(self.streams.natives())).any(|native| !native.is_software()))
    }

    /// Gives the next group its turn if [`CounterPool::needs_turns`], and leaves that to the kernel if not.
    pub fn next_turn(&mut self) {
        self.turn = (self.needs_turns()).then(|| self.turn.map_or(0, |turn| turn + 1));
        for probe in &mut self.probes {
            probe.set_turn(self.turn);
        }
    }

    /// Whether [`CounterPool::next_turn`] has something to do.
    pub fn is_giving_turns(&self) -> bool {
        self.turn.is_some()
    }

    /// Starts whatever `plan` needs, and gives each of its counters' index.
    pub fn acquire(
        &mut self,
        plan: &Plan,
        multiplex: bool,
        guest: &dyn Guest,
    ) -> Result<Vec<usize>, Refusal> {
        let is_new = !self.has(plan, multiplex);
        if is_new {
            self.check(plan, multiplex, guest)?;
            self.meters = guest.meters();
            // Idle counters would crowd these, or make them take turns.
            let wanted: Vec<_> = plan
                .counters
                .iter()
                .filter_map(|(native, domain)| self.find(native, *domain, multiplex))
                .collect();
            self.close_idle(&wanted);
            self.stop_counting_cycles();
            self.follow_vcpus(guest)?;
        }
        let counters = plan.counters.iter().map(|(native, domain)| {
            match self.find(native, *domain, multiplex) {
                Some(index) => Ok(index),
                None => self.open(
                    Counter::new(native, *domain, multiplex, &self.meters),
                    guest,
                ),
            }
        });
        let counters = counters.collect::<Result<Vec<_>, _>>()?;
        self.count_users(&counters, 1);
        if is_new {
            self.count_cycles(guest);
        }
        Ok(counters)
    }

    /// An x86 CPU's highest clock is far above its usual one, so bounds go by each run's own cycles
    /// while there is a counter to spare. It gives way to any that a session wants.
    fn count_cycles(&mut self, guest: &dyn Guest) {
        let cycles = Encoding::hardware(sys::PERF_COUNT_HW_CPU_CYCLES);
        let counters = || self.counters.iter().flatten();
        let used = counters().flat_map(|counter| counter.native.encodings.iter().copied());
        let used = used.chain(self.other_encodings());
        let is_plain = |counter: &Counter| {
            !counter.multiplexed
                && counter
                    .native
                    .encodings
                    .iter()
                    .all(|encoding| encoding.pmu() == cycles.pmu())
        };
        if cfg!(target_arch = "x86_64")
            && counters().any(|counter| max_rate::per_cycle(&counter.native).is_some())
            && counters().all(is_plain)
            && self.streams.natives().next().is_none()
            && (guest.counter_budget()).is_ok_and(|budget| budget.at_once > counters().count())
            && pmu_capacity::fits(used.chain([cycles; 1 + SPARE_COUNTERS])).unwrap_or(false)
        {
            let sink = &mut self.attribution;
            let add = |probe: &mut Probe| {
                probe.add(CYCLES, (cycles, Domain::ALL), Placement::Fixed, sink)
            };
            if self.probes.iter_mut().try_for_each(add).is_err() {
                self.stop_counting_cycles();
            }
        }
    }

    fn stop_counting_cycles(&mut self) {
        for probe in &mut self.probes {
            if probe.counts(CYCLES) {
                probe.remove(CYCLES, &mut self.attribution);
            }
        }
    }

    pub fn release(&mut self, counters: &[usize]) {
        self.count_users(counters, -1);
        self.released = Instant::now();
    }

    fn count_users(&mut self, counters: &[usize], change: isize) {
        self.users = self.users.saturating_add_signed(change);
        for &index in counters {
            if let Some(counter) = &mut self.counters[index] {
                counter.users = counter.users.saturating_add_signed(change);
            }
        }
    }

    /// What else has a place on the PMU: the events that are sampled, and the meters that share nothing.
    fn other_encodings(&self) -> Vec<Encoding> {
        let is_shared = |meter: &Meter| {
            let mut shared = self
                .counters
                .iter()
                .flatten()
                .filter(|counter| counter.shared);
            shared.any(|counter| counter.equal_meters().any(|equal| equal == *meter))
        };
        let meters = self.meters.iter().filter(|meter| !is_shared(meter));
        meters
            .map(|meter| meter.encoding)
            .chain(self.streams.encodings())
            .collect()
    }

    fn open(&mut self, counter: Counter, guest: &dyn Guest) -> Result<usize, Refusal> {
        let index = self
            .counters
            .iter()
            .position(Option::is_none)
            .unwrap_or_else(|| {
                self.counters.push(None);
                self.counters.len() - 1
            });
        self.counters[index] = Some(counter.clone());
        // First, so that the counters never compete for the PMU.
        self.next_turn();
        let others = self.other_encodings();
        let opened = (self.probes.iter_mut()).try_for_each(|probe| {
            counter.open_on(probe, index, &others, guest, &mut self.attribution)
        });
        if let Err(error) = opened {
            self.close(index);
            return Err(explain(&counter.native.name, &error));
        }
        Ok(index)
    }

    fn close(&mut self, index: usize) {
        self.counters[index] = None;
        for probe in &mut self.probes {
            probe.remove(index, &mut self.attribution);
        }
    }

    fn close_idle(&mut self, but: &[usize]) {
        for index in (0..self.counters.len()).filter(|index| !but.contains(index)) {
            if self.is_unused(index) {
                self.close(index);
            }
        }
    }

    /// Puts probes on vCPUs that were plugged in, and takes them off those that are gone.
    fn follow_vcpus(&mut self, guest: &dyn Guest) -> Result<(), Refusal> {
        let vcpus = vcpus(guest).inspect_err(|_| self.keep_probes(&[]))?;
        let followed = vcpus.iter().try_for_each(|&vcpu| {
            if !self.probes.iter().any(|probe| probe.vcpu == vcpu) {
                let probe = self.probe(vcpu, tracepoints(vcpu, guest)?, guest);
                self.probes
                    .push(probe.map_err(|error| explain("a vCPU's exits", &error))?);
            }
            Ok(())
        });
        self.keep_probes(&vcpus);
        followed
    }

    /// Closes the probes of all but `vcpus`, and tells attribution which are left.
    fn keep_probes(&mut self, vcpus: &[VcpuId]) {
        self.probes.retain(|probe| vcpus.contains(&probe.vcpu));
        let probed = |&vcpu: &VcpuId| self.probes.iter().any(|probe| probe.vcpu == vcpu);
        let left = vcpus.iter().copied().filter(probed).collect();
        self.attribution.apply(&Event::Vcpus(left));
    }

    fn probe(
        &mut self,
        vcpu: VcpuId,
        tracepoints: Tracepoints,
        guest: &dyn Guest,
    ) -> io::Result<Probe> {
        let others = self.other_encodings();
        let sink = &mut self.attribution;
        let mut probe = Probe::open(vcpu, tracepoints, sink)?;
        probe.set_turn(self.turn);
        for (index, counter) in self.counters.iter().enumerate() {
            if let Some(counter) = counter {
                counter.open_on(&mut probe, index, &others, guest, sink)?;
            }
        }
        watch(&self.rings, &probe)?;
        Ok(probe)
    }

    /// Takes stale filters off, and gives one to each of the vCPUs that are `over_budget`.
    pub fn filter_exits(&mut self, wanted: &Wanted, over_budget: &[VcpuId]) {
        let sink = &mut self.attribution;
        for probe in &mut self.probes {
            let changed = if probe.has_stale_filter(wanted) {
                probe.record_all(sink)
            } else if wanted.detail < Detail::All && over_budget.contains(&probe.vcpu) {
                (probe.start_filter(wanted, sink)).and_then(|()| watch(&self.rings, probe))
            } else {
                Ok(())
            };
            if let Err(error) = changed {
                tracing::debug!(%error, "cannot change which exits are sampled");
            }
        }
    }

    /// Closes what has not been wanted for a while, and follows the vCPUs otherwise.
    pub fn maintain(&mut self, guest: &dyn Guest) {
        if self.released.elapsed() >= IDLE_TIME {
            self.close_idle(&[]);
            if self.counters.iter().all(Option::is_none) {
                self.stop_counting_cycles();
            }
            if self.users == 0 {
                self.keep_probes(&[]);
            }
        }
        if self.users > 0
            && let Err(refusal) = self.follow_vcpus(guest)
        {
            tracing::debug!(vm = ?guest.name(), cause = %refusal, "cannot follow the vCPUs");
        }
    }
}

/// Has `rings` become readable when the ring of `probe` fills up.
fn watch(rings: &OwnedFd, probe: &Probe) -> io::Result<()> {
    let data = EventData::new_u64(0);
    let flags = EventFlags::IN | EventFlags::ET;
    Ok(epoll::add(rings, probe.descriptor(), data, flags)?)
}

/// Whether policy lets the VM hold these counters, each with whether it takes turns.
fn check_budget(counters: &[(&Native, bool)], guest: &dyn Guest) -> Result<(), Refusal> {
    let hardware = || counters.iter().filter(|(native, _)| !native.is_software());
    if hardware().next().is_none() {
        return Ok(());
    }
    let budget = guest.counter_budget()?;
    if hardware().count() > budget.total
        || hardware().filter(|(_, multiplexed)| !multiplexed).count() > budget.at_once
    {
        let cause = format!(
            "this VM may hold {} counters at once, and {} with multiplexing",
            budget.at_once, budget.total
        );
        return Err(Refusal::new(RefusalKind::Conflict, cause));
    }
    Ok(())
}

/// The VM's vCPUs: at least one.
pub fn vcpus(guest: &dyn Guest) -> Result<Vec<VcpuId>, Refusal> {
    let vcpus = guest.vcpu_threads().ok().filter(|vcpus| !vcpus.is_empty());
    vcpus.ok_or_else(|| {
        Refusal::new(
            RefusalKind::Unavailable,
            "the agent finds no vCPU thread in this VM's process",
        )
    })
}

/// KVM's tracepoints, once this process has shown that it may sample them.
fn tracepoints(vcpu: VcpuId, guest: &dyn Guest) -> Result<Tracepoints, Refusal> {
    static FOUND: OnceLock<Tracepoints> = OnceLock::new();
    if let Some(found) = FOUND.get() {
        return Ok(*found);
    }
    let found = guest.tracepoints()?;
    probe::sampling(found.exit, vcpu, SampleFlag::RAW)
        .build()
        .map_err(|error| explain("a vCPU's exits", &error))?;
    Ok(*FOUND.get_or_init(|| found))
}
