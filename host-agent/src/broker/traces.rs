//! Attribution on constructed traces, which have what the lab lacks: bursty events, switches
//! with no exit, and clocks that drift apart.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use vpapi_protocol::{Edge, Mark, Resolve, Span, Tally};

use super::attribution::Counter;
use super::effort::finish;
use super::lane::{Arrival, CpuMap, Hit, Lane, Timelines, Vcpu};
use super::timeline::Timeline;

const VCPU: Vcpu = 77;
/// Events in a nanosecond at most.
const CEILING: u64 = 4;
const START: u64 = 1_000_000_000;

impl Timelines for Timeline {
    fn vcpus(&self) -> impl ExactSizeIterator<Item = Vcpu> {
        [VCPU].into_iter()
    }

    fn timeline(&self, _: Vcpu) -> Option<&Timeline> {
        Some(self)
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Whoever has the vCPU runs, and counts this many events in each nanosecond.
    Work { ns: u64, rate: u64 },
    /// The vCPU exits, and stays away for a while.
    Exit { away_ns: u64 },
    /// The measured thread loses the vCPU, or gets it back.
    Switch { by_interrupt: bool },
    /// The guest hands over what it has, if the thread is running.
    Collect,
}

fn step() -> impl Strategy<Value = Step> {
    let ns = prop_oneof![1..2_000u64, 1..4_000_000u64];
    prop_oneof![
        8 => (ns, 0..=CEILING).prop_map(|(ns, rate)| Step::Work { ns, rate }),
        4 => prop_oneof![500..3_000u64, 500..5_000_000u64].prop_map(|away_ns| Step::Exit { away_ns }),
        4 => any::<bool>().prop_map(|by_interrupt| Step::Switch { by_interrupt }),
        1 => Just(Step::Collect),
    ]
}

/// How the guest marks its edges.
#[derive(Clone, Copy, Debug)]
enum Marks {
    Instructions,
    /// By messages that cause no exit, on a host where a reply waits this long for the vCPU.
    Nudges {
        reply_ns: u64,
    },
}

/// A host and a guest that play steps, and keep the truth on the side.
struct Play {
    timeline: Timeline,
    lane: Lane,
    request: Resolve,
    now: u64,
    drift_ppm: i64,
    marks: Marks,
    replied: u64,
    /// The open run's start and count.
    run: (u64, u64),
    /// Where the thread's open span began.
    from: Option<Edge>,
    truth: u64,
    total: Tally,
}

impl Play {
    fn new(drift_ppm: i64, ceiling: Option<f64>) -> Self {
        Self::with(Marks::Instructions, drift_ppm, ceiling)
    }

    fn with(marks: Marks, drift_ppm: i64, ceiling: Option<f64>) -> Self {
        let mut play = Self {
            timeline: Timeline::new(START),
            lane: Lane::new(vec![Counter::new(0, ceiling)], START),
            request: Resolve::default(),
            now: START + 40_000,
            drift_ppm,
            marks,
            replied: START,
            run: (START + 40_000, 0),
            from: None,
            truth: 0,
            total: Tally::default(),
        };
        play.timeline.enter(play.now);
        play.await_reply();
        play.request.received = play.guest_time();
        play.from = Some(play.mark(0));
        play
    }

    fn guest_time(&self) -> u64 {
        let since = self.now - START;
        (5_000_000 + since).saturating_add_signed(since.cast_signed() * self.drift_ppm / 1_000_000)
    }

    fn exit(&mut self, away_ns: u64) {
        self.now += 1;
        self.timeline.exit(self.now);
        self.now += away_ns;
        self.timeline.enter(self.now);
        let run = self.timeline.run_entered_at(self.run.0);
        run.unwrap().credit(0, self.run.1);
        self.run = (self.now, 0);
    }

    fn await_reply(&mut self) {
        self.exit(match self.marks {
            Marks::Instructions => 30_000,
            Marks::Nudges { reply_ns } => reply_ns,
        });
    }

    fn mark(&mut self, tag: u8) -> Edge {
        let nudged = matches!(self.marks, Marks::Nudges { .. });
        let before = self.guest_time();
        self.now += 300;
        if !nudged {
            self.lane.hit(Hit {
                vcpu: VCPU,
                tag,
                time: self.now + 1,
            });
            self.exit(2_000);
        }
        self.now += 900;
        self.request.marks.push(Mark {
            tag,
            nudged,
            cpu: Some(0),
            before,
            after: self.guest_time(),
        });
        Edge::Mark(tag)
    }

    fn end_span(&mut self, to: Edge) {
        self.request
            .spans
            .extend(self.from.take().map(|from| Span { cpu: 0, from, to }));
    }

    fn resolve(&mut self) {
        (self.request.sent, self.request.complete) = (self.guest_time(), true);
        self.exit(30_000);
        let (arrival, mut cpus) = (
            Arrival {
                replied: self.replied,
                arrived: self.now,
            },
            CpuMap::default(),
        );
        self.lane
            .align(&self.request, arrival, &self.timeline, &mut cpus);
        let (resolved, _) = finish(self.lane.resolve(&self.request, &self.timeline, &cpus));
        assert_eq!((resolved.trouble, resolved.tallies[0].missed_ns), (0, 0));
        self.total.value += resolved.tallies[0].value;
        self.total.below += resolved.tallies[0].below;
        self.total.above += resolved.tallies[0].above;
        self.replied = self.now;
        self.await_reply();
        self.request = Resolve {
            received: self.guest_time(),
            ..Resolve::default()
        };
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Work { ns, rate } => {
                self.now += ns;
                self.run.1 += ns * rate;
                self.truth += self.from.map_or(0, |_| ns * rate);
            }
            Step::Exit { away_ns } => self.exit(away_ns),
            Step::Switch { by_interrupt } => {
                let edge = if by_interrupt {
                    Edge::Switch
                } else {
                    Edge::Time
                }(self.guest_time());
                match self.from {
                    Some(_) => self.end_span(edge),
                    None => self.from = Some(edge),
                }
            }
            Step::Collect if self.from.is_some() => {
                self.mark(4);
                self.end_span(Edge::Ongoing(self.guest_time()));
                self.resolve();
                self.from = Some(Edge::Carried);
            }
            Step::Collect => {}
        }
    }

    /// The truth, and what the broker made of it.
    fn through(mut self, steps: impl IntoIterator<Item = Step>) -> (u64, Tally) {
        steps.into_iter().for_each(|step| self.step(step));
        let last = self.mark(1);
        self.end_span(last);
        self.resolve();
        (self.truth, self.total)
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_truth_lies_inside_the_bounds(
        steps in prop::collection::vec(step(), 0..200),
        drift_ppm in prop_oneof![Just(500i64), Just(-500), -500..=500i64],
        ceiling in prop::option::of(Just(CEILING as f64)),
        reply_ns in prop::option::of(30_000..20_000_000u64),
    ) {
        let marks = reply_ns.map_or(Marks::Instructions, |reply_ns| Marks::Nudges { reply_ns });
        let (truth, tally) = Play::with(marks, drift_ppm, ceiling).through(steps);
        prop_assert!((tally.value - tally.below..=tally.value + tally.above).contains(&truth), "{truth} {tally:?}");
    }

    #[test]
    fn a_thread_that_keeps_its_vcpu_is_exact(steps in prop::collection::vec(step(), 0..200), drift_ppm in -500..=500i64) {
        let steps = steps.into_iter().filter(|step| !matches!(step, Step::Switch { .. }));
        let (truth, tally) = Play::new(drift_ppm, None).through(steps);
        prop_assert_eq!((tally.value, tally.below, tally.above), (truth, 0, 0));
    }
}

#[test]
fn time_slices_are_told_apart_under_drift_whatever_the_neighbours_rate() {
    let slice = |rate| {
        let tick = [
            Step::Exit { away_ns: 1_000_000 },
            Step::Work { ns: 5_000, rate: 0 },
            Step::Switch { by_interrupt: true },
        ];
        [Step::Work {
            ns: 4_000_000,
            rate,
        }]
        .into_iter()
        .chain(tick)
    };
    for theirs in [0, CEILING] {
        let steps = (0..100).flat_map(|_| slice(2).chain(slice(theirs)));
        let (truth, tally) = Play::new(500, Some(CEILING as f64)).through(steps);
        assert_eq!(tally.value, truth);
        assert!(tally.below.max(tally.above) < truth / 200, "{tally:?}");
    }
}

#[test]
fn a_crowded_host_aligns_the_clocks_that_slow_round_trips_cannot() {
    let work = |ns, rate| Step::Work { ns, rate };
    let tick = [
        Step::Exit {
            away_ns: 12_000_000,
        },
        work(20_000, 0),
        Step::Switch { by_interrupt: true },
    ];
    let slice = |rate| [work(4_000_000, rate)].into_iter().chain(tick);
    let steps = (0..10).flat_map(|_| slice(1).chain(slice(3)));
    let marks = Marks::Nudges {
        reply_ns: 8_000_000,
    };
    let play = Play::with(marks, 0, Some(CEILING as f64));
    let (truth, tally) = play.through(steps.chain([work(3_500_000, 1)]));
    assert!(
        tally.value.abs_diff(truth) < truth / 1000,
        "{truth} {tally:?}"
    );
}

#[test]
fn work_on_a_long_timeline_comes_in_slices() {
    let mut play = Play::new(0, None);
    (0..10_000).for_each(|_| play.exit(1_000));
    let last = play.mark(1);
    play.end_span(last);
    let (arrival, mut cpus) = (
        Arrival {
            replied: START,
            arrived: play.now,
        },
        CpuMap::default(),
    );
    (play.lane).align(&play.request, arrival, &play.timeline, &mut cpus);
    let (_, slices) = finish(play.lane.resolve(&play.request, &play.timeline, &cpus));
    assert!(slices > 20, "{slices}");
}
