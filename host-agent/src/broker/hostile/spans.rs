//! Any marks and spans, against a timeline whose first run is from before the session.

use vpapi_protocol::limits::MARK_TAGS;
use vpapi_protocol::{Resolve, ResolveLaps};

use crate::broker::attribution::Counter;
use crate::broker::effort::finish;
use crate::broker::lane::{Arrival, CpuMap, Hit, Lane, Timelines, Vcpu};
use crate::broker::timeline::Timeline;

/// What was counted before the session. No sum of later runs comes near it.
const EARLIER: u64 = 1 << 50;
const RUN_NS: u64 = 200;

struct Vcpus([Timeline; 2]);

impl Timelines for Vcpus {
    fn vcpus(&self) -> impl ExactSizeIterator<Item = Vcpu> {
        0..2
    }

    fn timeline(&self, vcpu: Vcpu) -> Option<&Timeline> {
        self.0.get(usize::try_from(vcpu).ok()?)
    }
}

impl Vcpus {
    /// Has each of them count `count` in one run from `now`, and returns its end.
    fn run(&mut self, now: u64, count: u64) -> u64 {
        for timeline in &mut self.0 {
            timeline.enter(now);
            timeline.exit(now + RUN_NS);
            timeline.run_entered_at(now).unwrap().credit(0, count);
        }
        now + RUN_NS
    }
}

/// A request about counts.
#[derive(Debug)]
pub enum Question {
    /// For one sum.
    Spans(Box<Resolve>),
    /// For a sum for each lap.
    Laps(ResolveLaps),
}

/// Resolves each request after one run for each tag, which ends in a mark if the tag's bit is set.
/// The bounds must make sense, and nothing from before the session may show.
pub fn resolve(requests: impl IntoIterator<Item = (u8, Question)>) {
    let mut vcpus = Vcpus([Timeline::new(0), Timeline::new(0)]);
    let mut now = vcpus.run(1, EARLIER);
    let counters = vec![Counter::new(0, None), Counter::new(0, Some(4.0))];
    let (mut lane, mut cpus) = (Lane::new(counters, now), CpuMap::default());
    for (marked, request) in requests {
        let replied = now;
        for tag in 0..MARK_TAGS {
            now = vcpus.run(now + 50, 100 * u64::from(tag));
            if marked >> tag & 1 == 1 {
                let vcpu = Vcpu::from(tag % 2);
                lane.hit(Hit {
                    vcpu,
                    tag,
                    time: now,
                });
            }
        }
        let arrival = Arrival {
            replied,
            arrived: now,
        };
        let tallies = match request {
            Question::Spans(request) => {
                lane.align(&request, arrival, &vcpus, &mut cpus);
                request.spans.iter().for_each(|span| _ = lane.horizon(span));
                finish(lane.resolve(&request, &vcpus, &cpus))
                    .0
                    .tallies
                    .to_vec()
            }
            Question::Laps(request) => {
                let (placed, _) = finish(lane.place_laps(&request, arrival, &vcpus, &mut cpus));
                let (resolved, _) = finish(lane.resolve_laps(&request, &placed, &vcpus, &cpus));
                let wanted = request.laps.iter().filter(|lap| lap.spans > 0).count();
                assert_eq!(resolved.troubles.len(), wanted);
                assert_eq!(resolved.tallies.len(), wanted * lane.counters.len());
                resolved.tallies
            }
        };
        for tally in tallies {
            assert!(tally.below <= tally.value, "{tally:?}");
            assert!(tally.value + tally.above < EARLIER / RUN_NS, "{tally:?}");
        }
        assert!(lane.pins().count() <= usize::from(MARK_TAGS) + vcpus.0.len());
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use vpapi_protocol::{Edge, Lap, Mark, Resolve, ResolveLaps, Span};

    use super::Question;

    fn time() -> impl Strategy<Value = u64> {
        prop_oneof![0..20_000u64, any::<u64>(), Just(0), Just(u64::MAX)]
    }

    fn edge() -> impl Strategy<Value = Edge> {
        prop_oneof![
            (0..10u8).prop_map(Edge::Mark),
            time().prop_map(Edge::Switch),
            time().prop_map(Edge::Time),
            time().prop_map(Edge::Ongoing),
            Just(Edge::Carried),
        ]
    }

    prop_compose! {
        fn mark()(tag in 0..10u8, nudged: bool, cpu in prop::option::of(0..4u32), before in time(), after in time()) -> Mark {
            Mark { tag, nudged, cpu, before, after }
        }
    }

    prop_compose! {
        fn request()(
            (received, sent, complete) in (time(), time(), any::<bool>()),
            laps in prop::collection::vec((mark(), 0..4u16), 0..=8),
            spans in prop::collection::vec((0..4u32, edge(), edge()), 0..12),
            in_laps: bool,
        ) -> Question {
            let spans = spans.into_iter().map(|(cpu, from, to)| Span { cpu, from, to }).collect();
            if in_laps {
                let laps = laps.into_iter().map(|(mark, spans)| Lap { mark, spans }).collect();
                return Question::Laps(ResolveLaps { received, sent, laps, spans, complete });
            }
            let marks = laps.into_iter().map(|(mark, _)| mark).collect();
            Question::Spans(Box::new(Resolve { received, sent, marks, spans, complete, release: false }))
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_span_reaches_before_the_session(requests in prop::collection::vec((any::<u8>(), request()), 1..6)) {
            super::resolve(requests);
        }
    }
}
