//! A lane's batches of laps. A lap in which the thread kept its vCPU lies between two exits,
//! so it needs no clock, and the clock is aligned only for the others.

use vpapi_protocol::limits::MAX_LAP_TALLIES;
use vpapi_protocol::{Lap, LapsResolved, ResolveLaps, trouble};

use super::rhythm::{self, Beat};
use super::{Arrival, CpuMap, Hit, Lane, Timelines, needs_clock};
use crate::broker::attribution::Attribution;
use crate::broker::clock::Moment;
use crate::broker::effort::{Effort, PLACING};

/// Where a lap's mark was.
pub enum Placed {
    At(Hit),
    Near(Moment),
}

impl Placed {
    pub fn moment(&self) -> Moment {
        match *self {
            Self::At(hit) => Moment::exactly(hit.time),
            Self::Near(moment) => moment,
        }
    }
}

impl Lane {
    /// Finds the mark of each lap.
    pub async fn place_laps(
        &mut self,
        request: &ResolveLaps,
        arrival: Arrival,
        timelines: &impl Timelines,
        cpus: &mut CpuMap,
    ) -> Vec<Placed> {
        self.clock
            .host_then_guest(arrival.replied, request.received);
        // The spans name marks of their own request, which take over the tags.
        self.timed = Default::default();
        let mut hits = std::mem::take(&mut self.hits);
        hits.sort_by_key(|hit| hit.time);
        let marks = || request.laps.iter().map(|lap| &lap.mark);
        let one_to_one = hits.len() == request.laps.len()
            && marks()
                .zip(&hits)
                .all(|(mark, hit)| mark.tag == hit.tag && !mark.nudged);
        if one_to_one {
            let mut latest = None;
            for (mark, hit) in marks().zip(&hits) {
                let place = mark.cpu.map(|cpu| (cpu, hit.vcpu));
                if let Some((cpu, vcpu)) = place.filter(|_| place != latest) {
                    cpus.learn(cpu, vcpu);
                    latest = place;
                }
            }
            return hits.into_iter().map(Placed::At).collect();
        }
        // The marks are no instructions, or exits were lost, or other code ran at an address.
        self.clock.guest_then_host(request.sent, arrival.arrived);
        self.realign(&request.spans, timelines, cpus).await;
        let (mut beats, mut effort) = (Vec::with_capacity(request.laps.len()), Effort::default());
        for Lap { mark, .. } in &request.laps {
            let moment = self.place_by_time(mark, timelines, cpus);
            let vcpu = mark.cpu.and_then(|cpu| cpus.get(cpu, timelines.vcpus()));
            beats.push(Beat {
                before: mark.before,
                after: mark.after,
                timeline: vcpu.and_then(|vcpu| timelines.timeline(vcpu)),
                moment,
            });
            effort.spend(2 * PLACING).await;
        }
        for row in beats.chunks_mut(rhythm::ROW) {
            rhythm::follow(row);
            effort.spend(rhythm::STEPS).await;
        }
        marks()
            .zip(beats)
            .map(|(mark, Beat { moment: near, .. })| {
                let first = hits.partition_point(|hit| hit.time < near.low);
                let mut own = hits[first..]
                    .iter()
                    .take_while(|hit| hit.time <= near.high)
                    .filter(|hit| hit.tag == mark.tag && !mark.nudged);
                match (own.next(), own.next()) {
                    (Some(&hit), None) => Placed::At(hit),
                    _ => Placed::Near(near),
                }
            })
            .collect()
    }

    /// Sums over each lap, on timelines that are complete up to the last mark.
    pub async fn resolve_laps(
        &mut self,
        request: &ResolveLaps,
        placed: &[Placed],
        timelines: &impl Timelines,
        cpus: &CpuMap,
    ) -> LapsResolved {
        let mut resolved = LapsResolved {
            troubles: Vec::with_capacity(request.laps.len()),
            tallies: Vec::with_capacity(MAX_LAP_TALLIES),
        };
        let (mut attribution, mut rest) = (Attribution::default(), &request.spans[..]);
        let all_hit = placed.iter().all(|place| matches!(place, Placed::At(_)));
        // The marks before this one are known to the clock, or no longer of use to it.
        let mut aligned = 0;
        for (index, (lap, place)) in request.laps.iter().zip(placed).enumerate() {
            if let Some(latest) = self.marks.get_mut(usize::from(lap.mark.tag)) {
                *latest = Some(place.moment());
            }
            let spans;
            (spans, rest) = rest.split_at(rest.len().min(lap.spans.into()));
            let timed = !all_hit || spans.iter().any(needs_clock);
            // The next request may need the clock for the stretch between the last two marks.
            if all_hit && (timed || index + 1 == placed.len()) {
                let first = index.saturating_sub(1);
                if index > 0 {
                    self.clock.forget_before(request.laps[first].mark.before);
                }
                let unknown = aligned.max(first)..index + 1;
                self.align_by_laps(&request.laps[unknown.clone()], &placed[unknown], timelines);
                aligned = index + 1;
                attribution.effort.spend(PLACING).await;
            }
            if lap.spans > 0 {
                let mut bits = self.gather(spans, timelines, cpus, &mut attribution).await;
                if timed && self.clock.has_stepped() {
                    bits |= trouble::CLOCK_STEPPED;
                }
                resolved.troubles.push(bits);
                let keep = |tally| resolved.tallies.push(tally);
                attribution.tally(&mut self.counters, keep).await;
                attribution.clear();
            }
        }
        if let Some(last) = request.laps.last() {
            self.latest_mark = last.mark.before;
        }
        if request.complete {
            self.clock.forget_before(self.latest_mark.min(request.sent));
        }
        resolved
    }

    fn align_by_laps(&mut self, laps: &[Lap], placed: &[Placed], timelines: &impl Timelines) {
        for (lap, place) in laps.iter().zip(placed) {
            if let Placed::At(hit) = place {
                self.align_by(&lap.mark, hit, timelines);
            }
        }
    }
}
