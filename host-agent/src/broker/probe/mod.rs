//! The perf events on one vCPU's thread, whose records go to attribution.
//!
//! An ungrouped `kvm_exit` event gives each exit's time, and on x86 a `kvm_cpuid` event each mark's
//! token. In each group of counters a `kvm_entry` event samples the group. All write to one ring. Where the vCPU exits too often for
//! that, a [`Filter`] takes the place of both.

mod budget;
mod filter;
mod ring;
mod tap;

use std::borrow::Cow;
use std::io;
use std::os::fd::BorrowedFd;

use perf_event::events::{Software, Tracepoint};
use perf_event::{Builder, Clock, Counter, SampleFlag};
use vpapi_attribution::{Event, GroupValues, Record, VcpuId, Vm};
use vpapi_counters::catalog::{Domain, Encoding};
use vpapi_counters::clock;
use vpapi_counters::perf::{self, GROUP_FORMAT, GroupRead};

use self::filter::Filter;
pub use self::filter::{Detail, Wanted};
pub use self::ring::RING_RECORDS;
use self::ring::{Item, Ring};
use self::tap::Tap;
use super::guest::{Guest, Meter, Sharing};
use super::pmu_capacity;
use super::tracepoints::Tracepoints;

/// Counters in a multiplexed group. Small groups pack any PMU well.
const MULTIPLEXED_GROUP: usize = 3;
/// How often to look for the exit that reading a running vCPU's counters forces.
const READ_TRIES: usize = 200;

/// Takes a probe's records.
pub trait Sink {
    fn apply(&mut self, event: &Event);
    /// What has come of them so far.
    fn vm(&self) -> &Vm;

    #[inline(always)]
    fn record(&mut self, vcpu: VcpuId, record: Record) {
        self.apply(&Event::Record { vcpu, record });
    }
}

/// How a counter gets its place on the PMU.
#[derive(Clone, Copy)]
pub enum Placement<'a> {
    /// It has one of its own all the time.
    Fixed,
    /// It takes that of this VM's meter of the same thing, which then reads it too.
    Shared(&'a dyn Guest),
    /// It takes turns. Its group must fit beside these events, and beside all that take no turns.
    Multiplexed(&'a [Encoding]),
}

pub struct Probe {
    pub vcpu: VcpuId,
    /// Since they were last taken: records that were read, and records that the kernel dropped.
    pub read: u64,
    pub lost: u64,
    /// While it is there, `exits`, `taps` and the group's `entries` are disabled.
    filter: Option<Filter>,
    /// Declared before the ring that they write to, so that they are closed first.
    groups: Vec<Group>,
    taps: Vec<Tap>,
    exits: Ring,
    /// When the count of exits began that [`Probe::is_over_budget`] goes by, and that count.
    recent_exits: (u64, u64),
    tracepoints: Tracepoints,
    /// Picks the one multiplexed group that is enabled. Without it, they all are.
    turn: Option<usize>,
    /// Room for a group's ids and counts.
    members: Vec<(u64, u64)>,
}

struct Group {
    members: Vec<Member>,
    /// Attribution knows the group by this event's id.
    entries: Counter,
    /// It counts nothing. A leader cannot be disabled without its group, and `entries` must be.
    leader: Counter,
    pmu: u32,
    multiplexed: bool,
    enabled: bool,
}

struct Member {
    event: Counter,
    encoding: Encoding,
    /// The index of the VM's counter that it counts for.
    counter: usize,
    sharing: Option<Sharing>,
}

impl Drop for Member {
    /// A BPF map can keep the event alive for a while, and it must not keep its place on the PMU.
    fn drop(&mut self) {
        // The meter goes back to its own counter first, so that it misses nothing.
        self.sharing = None;
        let _ = perf::set_enabled(&self.event, false);
    }
}

/// A counter of what `vcpu` does in its guest, and of nothing that the host does.
pub fn guest_only(encoding: Encoding, domain: Domain, vcpu: VcpuId) -> Builder<'static> {
    let mut builder = perf::builder(encoding, domain);
    builder
        .observe_pid(vcpu)
        .exclude_host(true)
        .clockid(Clock::MONOTONIC_RAW)
        .enabled(true);
    builder
}

/// A disabled event that samples each hit of a tracepoint, which lies in the kernel.
pub fn sampling(tracepoint: u64, vcpu: VcpuId, sample: SampleFlag) -> Builder<'static> {
    let mut builder = Builder::new(Tracepoint::with_id(tracepoint));
    builder
        .observe_pid(vcpu)
        .include_kernel()
        .clockid(Clock::MONOTONIC_RAW)
        .read_format(GROUP_FORMAT);
    builder
        .sample_period(1)
        .sample(SampleFlag::IDENTIFIER | SampleFlag::TIME | sample);
    builder
}

impl Probe {
    pub fn open(vcpu: VcpuId, tracepoints: Tracepoints, sink: &mut impl Sink) -> io::Result<Self> {
        let exits = Ring::open(sampling(tracepoints.exit, vcpu, SampleFlag::RAW), None)?;
        let mut taps = Vec::new();
        for hits in tracepoints.marks.beside_exits() {
            let event = sampling(hits.tracepoint, vcpu, SampleFlag::RAW).build()?;
            taps.push(Tap::new(event, &hits, &exits)?);
        }
        let time = clock::perf();
        let probe = Self {
            vcpu,
            read: 0,
            lost: 0,
            filter: None,
            groups: Vec::new(),
            taps,
            exits,
            recent_exits: (time, 0),
            tracepoints,
            turn: None,
            members: Vec::new(),
        };
        probe.enable_exits(true)?;
        sink.record(vcpu, Record::Begin { time });
        Ok(probe)
    }

    fn enable_exits(&self, enabled: bool) -> io::Result<()> {
        for tap in &self.taps {
            perf::set_enabled(&tap.event, enabled)?;
        }
        perf::set_enabled(self.exits.event(), enabled)
    }

    /// Becomes readable when the ring that is in use fills up.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        let ring = self
            .filter
            .as_ref()
            .map_or(&self.exits, |filter| &filter.ring);
        perf::descriptor(ring.event())
    }

    /// Counts `encoding` for the VM's `counter` from now on.
    pub fn add(
        &mut self,
        counter: usize,
        (encoding, domain): (Encoding, Domain),
        placement: Placement,
        sink: &mut impl Sink,
    ) -> io::Result<()> {
        self.record_all(sink)?;
        let multiplexed_beside = match placement {
            Placement::Multiplexed(beside) => Some(beside),
            _ => None,
        };
        let multiplexed = multiplexed_beside.is_some();
        let pmu = encoding.pmu();
        let has_room = |group: &Group, sampled: &[Encoding]| {
            let beside = self
                .groups
                .iter()
                .filter(|other| !other.multiplexed)
                .chain([group]);
            let all = beside
                .flat_map(Group::encodings)
                .chain(sampled.iter().copied());
            group.members.len() < MULTIPLEXED_GROUP
                && pmu_capacity::fits(all.chain([encoding])).unwrap_or_default()
        };
        let found = self.groups.iter().position(|group| {
            (group.multiplexed, group.pmu) == (multiplexed, pmu)
                && multiplexed_beside.is_none_or(|sampled| has_room(group, sampled))
        });
        let index = found.unwrap_or(self.groups.len());
        if found.is_none() {
            let mut leader = Builder::new(Software::DUMMY)
                .observe_pid(self.vcpu)
                .clockid(Clock::MONOTONIC_RAW)
                .read_format(GROUP_FORMAT)
                .enabled(!multiplexed)
                .build()?;
            let entries = sampling(self.tracepoints.entry, self.vcpu, SampleFlag::READ)
                .enabled(true)
                .build_with_group(&mut leader)?;
            // Before Linux 6.2 this fails once a member has moved the group to a PMU.
            perf::redirect(&entries, self.exits.event())?;
            self.groups.push(Group {
                members: Vec::new(),
                entries,
                leader,
                pmu,
                multiplexed,
                enabled: false,
            });
        }
        let group = &mut self.groups[index];
        let mut builder = guest_only(encoding, domain, self.vcpu);
        if let Placement::Shared(_) = placement {
            builder.enabled(false).read_format(Meter::FORMAT);
        }
        let event = builder.build_with_group(&mut group.leader)?;
        let record = Record::Added {
            group: group.entries.id(),
            multiplexed,
            id: event.id(),
            counter,
        };
        sink.record(self.vcpu, record);
        // When a group's first hardware event moves it to the PMU, the kernel puts its leader back
        // in the state that it was opened in.
        if group.enabled || (found.is_none() && (!multiplexed || self.turn.is_none())) {
            perf::set_enabled(&group.leader, true)?;
            group.enabled = true;
        }
        let mut sharing = None;
        if let Placement::Shared(guest) = placement {
            sharing = guest.share(
                self.vcpu,
                Meter::like(encoding, domain),
                perf::descriptor(&event),
            );
            perf::set_enabled(&event, true)?;
        }
        group.members.push(Member {
            event,
            encoding,
            counter,
            sharing,
        });
        Ok(())
    }

    /// Whether it has an event for the VM's `counter`.
    pub fn counts(&self, counter: usize) -> bool {
        let mut members = self.groups.iter().flat_map(|group| &group.members);
        members.any(|member| member.counter == counter)
    }

    /// The id and the descriptor of the event for the VM's `counter`, if it has just one, which takes no turns.
    pub fn event_of(&self, counter: usize) -> Option<(u64, BorrowedFd<'_>)> {
        let fixed = self.groups.iter().filter(|group| !group.multiplexed);
        let members = fixed.flat_map(|group| &group.members);
        let mut events = members.filter(|member| member.counter == counter);
        match (events.next(), events.next()) {
            (Some(Member { event, .. }), None) => Some((event.id(), perf::descriptor(event))),
            _ => None,
        }
    }

    /// What each multiplexed group counts, for the counters that are `wanted`.
    pub fn multiplexed_groups(&self, wanted: impl Fn(usize) -> bool) -> Vec<Vec<Encoding>> {
        let encodings = |group: &Group| {
            let members = group.members.iter().filter(|member| wanted(member.counter));
            members.map(|member| member.encoding).collect()
        };
        let multiplexed = self.groups.iter().filter(|group| group.multiplexed);
        multiplexed.map(encodings).collect()
    }

    /// Enables only the multiplexed group whose `turn` it is on each PMU, or else all of them.
    pub fn set_turn(&mut self, turn: Option<usize>) {
        self.turn = turn;
        let is_wanted = |(index, group): (usize, &Group)| {
            let shares_turns = |other: &&Group| other.multiplexed && other.pmu == group.pmu;
            let turns = self.groups.iter().filter(shares_turns).count();
            let place = self.groups[..index].iter().filter(shares_turns).count();
            !group.multiplexed || turn.is_none_or(|turn| turn % turns == place)
        };
        let wanted: Vec<_> = self.groups.iter().enumerate().map(is_wanted).collect();
        // One group leaves the PMU before the next asks for it.
        for enable in [false, true] {
            for (group, _) in
                (self.groups.iter_mut().zip(&wanted)).filter(|(_, is_wanted)| **is_wanted == enable)
            {
                if group.enabled != enable && perf::set_enabled(&group.leader, enable).is_ok() {
                    group.enabled = enable;
                }
            }
        }
    }

    /// Closes the events of `counter`, also after [`Probe::add`] has failed for it.
    pub fn remove(&mut self, counter: usize, sink: &mut impl Sink) {
        // If this fails, the vCPU has ended.
        let _ = self.record_all(sink);
        self.groups.retain_mut(|group| {
            group.members.retain(|member| member.counter != counter);
            !group.members.is_empty()
        });
        sink.record(self.vcpu, Record::Removed { counter });
    }

    /// Hands over at most `most` of the ring's records. Returns whether the ring is empty.
    pub fn drain(&mut self, most: usize, sink: &mut impl Sink) -> bool {
        self.drain_until(u64::MAX, most, sink)
    }

    /// Like [`Probe::drain`]. It drops the first exit at or after `until`, and all that follows.
    fn drain_until(&mut self, until: u64, most: usize, sink: &mut impl Sink) -> bool {
        let vcpu = self.vcpu;
        let tracepoints = &self.tracepoints;
        let members = &mut self.members;
        let read = &mut self.read;
        let lost = &mut self.lost;
        if let Some(filter) = &mut self.filter {
            let group = filter.group;
            let ring = &mut filter.ring;
            let taps = &filter.taps;
            let own_tracepoint = filter.tracepoint;
            let off_pmu_ns = &mut filter.off_pmu_ns;
            return ring.drain(most, |item| match item {
                Item::Sample { id, time, body } if time < until => {
                    let Some(counts) = GroupRead::parse(body) else {
                        return;
                    };
                    *read += 1;
                    let tapped = Tap::tracepoint_of(taps, id);
                    let tracepoint = tapped.unwrap_or(own_tracepoint);
                    let exit = tracepoints
                        .marks
                        .record(tracepoint, time, &body[counts.size()..]);
                    let off_pmu_ns = &mut off_pmu_ns[1 + usize::from(tapped.is_some())];
                    let values = values(group, counts, members);
                    // It takes no samples while it is off the PMU.
                    if std::mem::replace(off_pmu_ns, values.off_pmu_ns) != values.off_pmu_ns {
                        sink.record(vcpu, Record::Lost);
                    }
                    sink.record(vcpu, exit);
                    sink.record(vcpu, Record::Entry { time, values });
                }
                Item::Sample { .. } => {}
                Item::Lost(count) => {
                    *lost += count;
                    sink.record(vcpu, Record::Lost);
                }
            });
        }
        let exits = self.exits.event().id();
        let taps = &self.taps;
        let recent = &mut self.recent_exits.1;
        let mut is_past = false;
        self.exits.drain(most, |item| match item {
            _ if is_past => {}
            Item::Sample { id, time, .. } if id == exits && time >= until => is_past = true,
            Item::Sample { id, time, body } if id == exits => {
                *read += 1;
                *recent += 1;
                sink.record(vcpu, tracepoints.marks.record(tracepoints.exit, time, body));
            }
            Item::Sample { id, time, body } => {
                *read += 1;
                if let Some(tracepoint) = Tap::tracepoint_of(taps, id) {
                    sink.record(vcpu, tracepoints.marks.record(tracepoint, time, body));
                } else if let Some(counts) = GroupRead::parse(body) {
                    let values = values(id, counts, members);
                    sink.record(vcpu, Record::Entry { time, values });
                }
            }
            Item::Lost(count) => {
                *lost += count;
                sink.record(vcpu, Record::Lost);
            }
        })
    }

    /// Reads the groups that have yet to give the counts of runs that began before `time`.
    pub fn read_groups(&mut self, time: u64, sink: &mut impl Sink) {
        if self.filter.is_some() {
            return self.read_filtered_group(time, sink);
        }
        let mut buffer = [0; GroupRead::MAX_BYTES];
        let vcpu = self.vcpu;
        let mut previous = None;
        for _ in 0..READ_TRIES + self.groups.len() {
            let wanted = self.group_to_read(time, sink);
            let Some(group) = (self.groups.iter()).find(|group| Some(group.entries.id()) == wanted)
            else {
                return;
            };
            if std::mem::replace(&mut previous, wanted) == wanted {
                std::thread::yield_now();
            }
            let id = group.entries.id();
            sink.record(vcpu, Record::Reading { group: id });
            let Ok(read) = GroupRead::read(&group.leader, &mut buffer) else {
                return;
            };
            self.drain(RING_RECORDS, sink);
            sink.record(vcpu, Record::Read(values(id, read, &mut self.members)));
        }
    }

    /// Ends the open run with a read of the group, if it began before `time`.
    fn read_filtered_group(&mut self, time: u64, sink: &mut impl Sink) {
        let before = clock::perf();
        let mut buffer = [0; GroupRead::MAX_BYTES];
        let Ok(read) = GroupRead::read(&self.groups[0].leader, &mut buffer) else {
            return;
        };
        let after = clock::perf();
        self.drain(RING_RECORDS, sink);
        // A sample since `time` serves as well, and may be newer than the read.
        if self.group_to_read(time, sink).is_none() {
            return;
        }
        let Some(filter) = &mut self.filter else {
            return;
        };
        let values = values(filter.group, read, &mut self.members);
        if std::mem::replace(&mut filter.off_pmu_ns[0], values.off_pmu_ns) != values.off_pmu_ns {
            sink.record(self.vcpu, Record::Lost);
        }
        sink.record(
            self.vcpu,
            Record::Exit {
                time: after,
                mark: None,
            },
        );
        let time = before;
        sink.record(self.vcpu, Record::Entry { time, values });
    }

    fn group_to_read(&self, time: u64, sink: &impl Sink) -> Option<u64> {
        sink.vm().vcpus().get(self.vcpu)?.group_to_read(time)
    }
}

#[inline]
fn values<'a>(group: u64, read: GroupRead, members: &'a mut Vec<(u64, u64)>) -> GroupValues<'a> {
    members.clear();
    // The first two are the leader and the tracepoint of entries.
    members.extend(read.members().skip(2));
    let off_pmu_ns = read.enabled_ns.wrapping_sub(read.running_ns);
    GroupValues {
        group,
        off_pmu_ns,
        members: Cow::Borrowed(members),
    }
}

impl Group {
    fn encodings(&self) -> impl Iterator<Item = Encoding> + Clone {
        self.members.iter().map(|member| member.encoding)
    }
}
