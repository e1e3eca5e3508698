//! One session's side of a VM's timelines: its marks, its clock and its sums. No IO.

mod by_time;
mod laps;
mod rhythm;

use std::collections::BTreeMap;

use arrayvec::ArrayVec;
use vpapi_protocol::limits::{MARK_TAGS, MAX_CPUS, MAX_LAPS};
use vpapi_protocol::{Edge, Mark, Resolve, Resolved, Span, trouble};

use super::attribution::{self, Attribution, Counter};
use super::clock::{Clock, Moment};
use super::effort::PLACING;
use super::timeline::Timeline;

/// A vCPU, by the id of its thread.
pub type Vcpu = i32;

/// The timelines of a VM's vCPUs, in the VMM's order.
pub trait Timelines {
    fn vcpus(&self) -> impl ExactSizeIterator<Item = Vcpu>;
    fn timeline(&self, vcpu: Vcpu) -> Option<&Timeline>;
}

/// Which vCPU is behind each of the guest's CPU numbers, as far as marks have shown.
#[derive(Debug, Default)]
pub struct CpuMap(BTreeMap<u32, Vcpu>);

impl CpuMap {
    pub fn get(&self, cpu: u32, mut vcpus: impl ExactSizeIterator<Item = Vcpu>) -> Option<Vcpu> {
        match self.0.get(&cpu) {
            _ if vcpus.len() == 1 => vcpus.next(),
            known => known
                .copied()
                .filter(|&known| vcpus.any(|vcpu| vcpu == known)),
        }
    }

    pub fn known(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }

    fn learn(&mut self, cpu: u32, vcpu: Vcpu) {
        if cpu < MAX_CPUS && self.0.insert(cpu, vcpu) != Some(vcpu) {
            self.0
                .retain(|&other, &mut theirs| other == cpu || theirs != vcpu);
        }
    }
}

/// An exit at one of the lane's mark instructions.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub vcpu: Vcpu,
    pub tag: u8,
    pub time: u64,
}

#[derive(Debug, Default)]
pub struct Lane {
    pub counters: Vec<Counter>,
    /// Nothing earlier is the session's to see.
    opened: u64,
    pub clock: Clock,
    /// The guest's time before its latest mark.
    latest_mark: u64,
    /// Since the previous request.
    hits: Vec<Hit>,
    /// Where the latest mark with each tag was.
    marks: [Option<Moment>; MARK_TAGS as usize],
    /// Those of them that only their times have placed, and that no span has used yet.
    timed: [Option<Mark>; MARK_TAGS as usize],
    /// Where each vCPU's ongoing span was cut.
    carried: BTreeMap<Vcpu, Moment>,
}

/// The host's times around a request.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// Before the previous reply was sent.
    pub replied: u64,
    /// After this request had arrived.
    pub arrived: u64,
}

impl Lane {
    pub fn new(counters: Vec<Counter>, opened: u64) -> Self {
        Self {
            counters,
            opened,
            ..Self::default()
        }
    }

    pub fn hit(&mut self, hit: Hit) {
        if self.hits.len() <= MAX_LAPS {
            self.hits.push(hit);
        }
    }

    /// The exits that later requests may name.
    pub fn pins(&self) -> impl Iterator<Item = u64> {
        let moments = self.marks.iter().flatten().chain(self.carried.values());
        self.hits
            .iter()
            .map(|hit| hit.time)
            .chain(moments.map(|moment| moment.at))
    }

    /// Finds the request's marks, and aligns the clocks by them. Returns how many it found.
    pub fn align(
        &mut self,
        request: &Resolve,
        arrival: Arrival,
        timelines: &impl Timelines,
        cpus: &mut CpuMap,
    ) -> u8 {
        self.clock
            .host_then_guest(arrival.replied, request.received);
        let mut hits = std::mem::take(&mut self.hits);
        let mut lost = ArrayVec::<&Mark, { MARK_TAGS as usize }>::new();
        let mut found = 0;
        for mark in request.marks.iter().filter(|mark| mark.tag < MARK_TAGS) {
            self.latest_mark = mark.before;
            let mut own = hits
                .iter()
                .filter(|hit| hit.tag == mark.tag && !mark.nudged);
            let (Some(hit), None) = (own.next(), own.next()) else {
                lost.push(mark);
                continue;
            };
            self.align_by(mark, hit, timelines);
            self.marks[usize::from(mark.tag)] = Some(Moment::exactly(hit.time));
            self.timed[usize::from(mark.tag)] = None;
            mark.cpu
                .into_iter()
                .for_each(|cpu| cpus.learn(cpu, hit.vcpu));
            found += 1;
        }
        self.clock.guest_then_host(request.sent, arrival.arrived);
        for mark in lost {
            self.marks[usize::from(mark.tag)] = Some(self.place_by_time(mark, timelines, cpus));
            self.timed[usize::from(mark.tag)] = Some(*mark);
        }
        hits.clear();
        self.hits = hits;
        found
    }

    fn align_by(&mut self, mark: &Mark, hit: &Hit, timelines: &impl Timelines) {
        let timeline = timelines.timeline(hit.vcpu);
        let resumed = timeline.map_or(hit.time, |timeline| resumed(timeline, hit.time));
        self.clock.guest_then_host(mark.before, hit.time);
        self.clock.host_then_guest(resumed, mark.after);
    }

    /// The latest time that `span` can end at.
    pub fn horizon(&self, span: &Span) -> u64 {
        match span.to {
            Edge::Mark(tag) => self
                .marks
                .get(usize::from(tag))
                .copied()
                .flatten()
                .map_or(0, |moment| moment.high),
            Edge::Switch(time) | Edge::Time(time) | Edge::Ongoing(time) => {
                self.clock.place(time).high
            }
            Edge::Carried => 0,
        }
    }

    /// Sums over the request's spans, on timelines that are complete up to their ends.
    pub async fn resolve(
        &mut self,
        request: &Resolve,
        timelines: &impl Timelines,
        cpus: &CpuMap,
    ) -> Resolved {
        let mut resolved = Resolved::default();
        if self.clock.has_stepped() {
            resolved.trouble |= trouble::CLOCK_STEPPED;
        }
        if self.timed.iter().any(Option::is_some) {
            self.realign(&request.spans, timelines, cpus).await;
        }
        let mut attribution = Attribution::default();
        resolved.trouble |= (self.gather(&request.spans, timelines, cpus, &mut attribution)).await;
        let keep = |tally| resolved.tallies.push(tally);
        attribution.tally(&mut self.counters, keep).await;
        if request.complete {
            self.clock.forget_before(self.latest_mark.min(request.sent));
        }
        resolved
    }

    /// Adds `spans` to `attribution`, and returns the bits of their trouble.
    async fn gather<'a>(
        &mut self,
        spans: &[Span],
        timelines: &'a impl Timelines,
        cpus: &CpuMap,
        attribution: &mut Attribution<'a>,
    ) -> u32 {
        let mut bits = 0;
        for span in spans {
            if needs_clock(span) {
                attribution.effort.spend(2 * PLACING).await;
            }
            let placed = cpus.get(span.cpu, timelines.vcpus()).and_then(|vcpu| {
                let timeline = timelines.timeline(vcpu)?;
                Some((timeline, self.place(span, vcpu, timeline)?))
            });
            let Some((timeline, (from, to))) = placed else {
                bits |= trouble::UNPLACED;
                continue;
            };
            let vcpus = timelines.vcpus().len();
            let added = attribution.add(timeline, from, to, vcpus).await;
            let unfinished = timeline.open_since().is_some_and(|start| start < to.low);
            if added.is_err() || from.at < timeline.since() || unfinished {
                bits |= trouble::UNPLACED;
            }
        }
        bits
    }

    fn place(&mut self, span: &Span, vcpu: Vcpu, timeline: &Timeline) -> Option<(Moment, Moment)> {
        let moment = |edge| match edge {
            Edge::Mark(tag) => *self.marks.get(usize::from(tag))?,
            Edge::Switch(time) => Some(attribution::snap_switch(
                timeline,
                self.clock.place(time),
                true,
            )),
            Edge::Time(time) => Some(attribution::snap_switch(
                timeline,
                self.clock.place(time),
                false,
            )),
            Edge::Ongoing(time) => Some(self.clock.place(time)),
            Edge::Carried => self.carried.get(&vcpu).copied(),
        };
        let (from, to) = (moment(span.from)?.not_before(self.opened), moment(span.to)?);
        if !matches!(span.to, Edge::Ongoing(_)) {
            return Some((from, to));
        }
        let exit = timeline
            .first_ending_after(to.low)
            .checked_sub(1)
            .map(|index| timeline.runs()[index].end);
        let cut = exit.filter(|&exit| exit >= from.high).map(Moment::exactly);
        self.carried.insert(vcpu, cut.unwrap_or(from));
        Some((from, cut.unwrap_or(Moment::exactly(0))))
    }
}

fn needs_clock(span: &Span) -> bool {
    !matches!((span.from, span.to), (Edge::Mark(_), Edge::Mark(_)))
}

/// When the vCPU entered the guest again after its exit at `exit`, or some time before that.
fn resumed(timeline: &Timeline, exit: u64) -> u64 {
    let next = timeline
        .runs()
        .get(timeline.first_ending_after(exit))
        .map(|run| run.start);
    next.or(timeline.open_since()).unwrap_or(exit).max(exit)
}
