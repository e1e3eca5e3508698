//! A guest thread's clock without steal, from one look at steal to the next.

use std::sync::OnceLock;

use vpapi_counters::{clock, machine::Machine};

use super::ledger::{Fuzzy, Ledger, Stretch};
use super::look::Look;
use super::pace::Pace;
use crate::meter::signed;
use crate::sys::{fork::Generation, thread};
use crate::{Bounds, Gap, Reading, Source};

/// A stretch is booked for good once it is this many times its source's grain. Shorter ones
/// would lose the steal that a coarse source reports late.
const GRAINS: u64 = 50;

#[derive(Clone, Copy)]
pub(super) struct ThreadClock {
    generation: Generation,
    anchor: Anchor,
    /// All before the anchor.
    booked: Ledger,
    /// All up to the latest look.
    current: Ledger,
    source: Source,
    gap: Option<Gap>,
}

/// The look that the open stretch began with.
#[derive(Clone, Copy)]
struct Anchor {
    look: Option<Look>,
    cpu: u32,
    wall_ns: u64,
    look_ns: u64,
    /// The thread's clock after the look, plus the time of every look since.
    cpu_ns: u64,
    /// Likewise for its context switches.
    switches: u64,
}

impl Anchor {
    /// Looks at steal for the CPU that `previous` was on and for this one.
    fn take(previous: Option<u32>) -> Self {
        let (cpu, wall_ns) = (thread::cpu(), clock::raw());
        let look = Look::take([previous.unwrap_or(cpu), cpu]);
        let (switches, cpu_ns) = (thread::usage().switches, clock::thread());
        Self {
            look,
            cpu,
            wall_ns,
            look_ns: clock::raw() - wall_ns,
            cpu_ns,
            switches,
        }
    }
}

impl ThreadClock {
    pub fn new(pace: &Pace) -> Self {
        static ACCOUNTING: OnceLock<Ledger> = OnceLock::new();
        let mut booked = *ACCOUNTING.get_or_init(|| Ledger {
            accounting: Machine::this().steal_accounting(),
            ..Ledger::default()
        });
        // The first look may have to connect, which is no part of any stretch.
        Look::take([thread::cpu(); 2]);
        let anchor = Anchor::take(None);
        booked.ran.value = anchor.cpu_ns;
        pace.restart(anchor.cpu_ns, anchor.cpu_ns);
        Self {
            generation: Generation::now(),
            anchor,
            booked,
            current: booked,
            source: anchor.look.map_or(Source::Kernel, |look| look.source),
            gap: anchor.look.is_none().then_some(Gap::NoStealClock),
        }
    }

    pub fn is_current(&self) -> bool {
        self.generation.is_current()
    }

    /// Looks at steal, when the thread's clock says `now`.
    pub fn look(&mut self, now: u64, pace: &Pace) {
        let switches = thread::usage().switches;
        let (old, new) = (self.anchor, Anchor::take(Some(self.anchor.cpu)));
        let (wall_ns, cpu_ns) = (new.wall_ns - old.wall_ns, now.saturating_sub(old.cpu_ns));
        let pair = old
            .look
            .zip(new.look)
            .filter(|(old, new)| (old.source, old.epoch) == (new.source, new.epoch));
        let stretch = pair.and_then(|(before, after)| {
            Some(Stretch {
                wall_ns,
                cpu_ns,
                look_ns: old.look_ns,
                switched: switches != old.switches,
                own: [before.times.cpus[1]?, after.times.cpus[0]?],
                all: (after.times.vcpus > 1)
                    .then_some([before.times.all.steal_ns, after.times.all.steal_ns]),
                grain_ns: after.grain_ns,
            })
        });
        self.current = self.booked;
        match &stretch {
            Some(stretch) => self.current.add(stretch),
            None => {
                self.current.add_blind(wall_ns, cpu_ns);
                let had_broker = [old.look, new.look]
                    .iter()
                    .flatten()
                    .any(|look| look.source == Source::Broker);
                self.gap = self.gap.or(Some(if had_broker {
                    Gap::BrokerLost
                } else {
                    Gap::NoStealClock
                }));
            }
        }
        if stretch.is_none_or(|stretch| wall_ns >= GRAINS * stretch.grain_ns) {
            (self.anchor, self.booked) = (new, self.current);
        } else {
            self.anchor.look_ns += new.look_ns;
            self.anchor.cpu_ns += new.cpu_ns - now;
            self.anchor.switches += new.switches - switches;
        }
        self.source = new.look.map_or(Source::Kernel, |look| look.source);
        pace.restart(new.cpu_ns, self.current.ran.value);
    }

    /// The virtual time as of the latest call.
    pub fn ran(&self, pace: &Pace) -> Reading {
        let ran = self.current.ran;
        let high = (ran.value + ran.above + pace.stale()).max(pace.latest());
        self.reading(ran.value - ran.below, pace.latest(), high)
    }

    /// The stolen time as of the latest look, unless steal has never been seen.
    pub fn stolen(&self) -> Option<Reading> {
        let Fuzzy {
            value,
            below,
            above,
        } = self.current.stolen;
        self.anchor
            .look
            .map(|_| self.reading(value - below, value, value + above))
    }

    fn reading(&self, low: u64, value: u64, high: u64) -> Reading {
        let mut reading = Reading::exact(signed(value), self.source);
        reading.quality.bounds = (low < high).then_some(Bounds {
            low: signed(low),
            high: Some(signed(high)),
        });
        reading.quality.estimate = self.current.estimate;
        reading.quality.gap = self
            .gap
            .or(self.current.implausible.then_some(Gap::Implausible));
        reading
    }
}
