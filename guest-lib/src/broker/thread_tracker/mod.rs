//! Tells the client when and where the measured code ran.
//!
//! A thread's own read is a mark, a round trip and another mark. What lies between the two marks
//! is the library's and is not counted, so waiting for the reply costs no exactness.

mod by_share;

use std::sync::{Mutex, Weak};
use std::time::Duration;

use vpapi_counters::{affinity, clock};
use vpapi_protocol::Mark;

use super::client::{End, Input, Role};
use super::session::Session;
use super::switches::{cpu_share::CpuShare, ring::SwitchRing};
use crate::collector::{self, Collect, Subscription};
use crate::meter::{Boundary, Overhead, RegionCounter, signed};
use crate::sys::lock::{lock, lock_soon};
use crate::sys::thread;
use crate::{Error, ErrorKind, Gap, Options, Reading, Result, Target};

/// Between regions, the switch records are checked against the kernel's count this often.
const CHECK_INTERVAL_NS: u64 = 1_000_000;

pub(super) struct ThreadTracker {
    pub session: Session,
    pub options: Options,
    pub counters: usize,
    /// Empty where the guest forbids perf, and while they cost too much. Then `share` stands in.
    pub rings: Vec<SwitchRing>,
    /// For a set that counts its own thread.
    pub share: Option<CpuShare>,
    /// That thread's ring has been closed, because it cost too much.
    pub is_over_budget: bool,
    /// Regions are counted, for which `share` would cost more than the rings.
    pub counts_regions: bool,
    /// For [`Target::Guest`], in place of rings: the CPUs whose time is all one span.
    pub whole_cpus: Vec<u32>,
    /// The thread that opened the rings, and its id.
    pub owner: u64,
    pub owner_id: i32,
    /// For the collector, which has this too.
    pub shared: Weak<Mutex<Self>>,
    pub subscription: Option<Subscription>,
    pub running: bool,
    /// A limit of the process's is why there are no rings.
    pub is_limited: bool,
    /// The switch records are checked again at the first mark after this time.
    pub next_check: u64,
}

impl ThreadTracker {
    pub fn counts_own_thread(&self) -> bool {
        self.options.target == Target::Caller && !self.options.inherit
    }

    /// Whether the calling thread is all that is measured.
    pub fn is_measured(&self) -> bool {
        self.counts_own_thread() && self.owner == thread::serial()
    }

    /// How many sources of spans there are, besides the measured thread's marks.
    pub fn sources(&self) -> usize {
        self.rings.len() + self.whole_cpus.len()
    }

    pub fn open_rings(&mut self) -> Result<()> {
        if self.options.target == Target::Guest {
            let cpus = affinity::usable().map_err(|error| Error::system("list the CPUs", error))?;
            self.whole_cpus = cpus.collect();
            return Ok(());
        }
        let rings = SwitchRing::open(&self.options);
        self.is_limited = (rings.as_ref()).is_err_and(|error| error.kind() == ErrorKind::Limit);
        self.rings = match rings {
            Err(_) if self.counts_own_thread() => Vec::new(),
            rings => rings?,
        };
        self.share = self.counts_own_thread().then(CpuShare::new);
        self.session.marker.forget_thread();
        (self.owner, self.owner_id) = (thread::serial(), rustix::thread::gettid().as_raw_pid());
        self.is_over_budget = false;
        Ok(())
    }

    /// Has the collector empty the rings.
    pub fn subscribe(&mut self) {
        let rings = self.rings.iter().filter_map(|own| own.event.as_deref());
        self.subscription =
            (self.shared.upgrade()).and_then(|own| collector::subscribe(own, rings));
        (self.rings.iter_mut()).for_each(SwitchRing::close_descriptor);
    }

    pub fn reset(&mut self) {
        let (counters, multiplex) = (self.counters, self.options.multiplex);
        self.session.apply(Input::Reset {
            counters,
            multiplex,
        });
    }

    /// Forgets what the rings have recorded before `time`.
    pub fn restart(&mut self, time: u64) {
        for ring in &mut self.rings {
            ring.drain(time, drop);
            ring.force_exits(true);
        }
        let rings = self.sources();
        self.session.apply(Input::Restart { rings, time });
        for (ring, cpu) in self.whole_cpus.iter().copied().map(Some).enumerate() {
            self.session.apply(Input::Running { ring, cpu });
        }
    }

    /// After a failure, opens the session again. The stretch in between stays a gap.
    pub fn reconnect(&mut self) -> Result<()> {
        if self.session.connection.is_none() {
            self.session.open(false)?;
            let now = self.session.brief_mark().after;
            self.restart(now);
        }
        Ok(())
    }

    /// The measured thread's count goes on from here. The mark is the last thing that it does.
    #[inline(always)]
    pub fn begin(&mut self) {
        if self.is_measured() {
            match self.share() {
                Some(share) => share.begin(),
                None => self.rings[0].force_exits(true),
            }
            self.session.mark(Role::Begin);
        }
    }

    /// Ends the measured thread's interval at a new mark. Also says whether switch records had
    /// to be read after the mark.
    #[inline(always)]
    pub fn end(&mut self, end: End) -> (Mark, bool) {
        let mark = self.session.mark(Role::End);
        if self.uses_share() {
            self.end_by_share(mark, end);
            return (mark, false);
        }
        let switched = self.drain(0, mark.after) != 0;
        if end == End::Continue || mark.after >= self.next_check {
            self.check_switches(mark.after);
        }
        self.session.apply_span(Input::CutAtMark);
        self.session.apply(Input::Interval(end, None));
        (mark, switched)
    }

    /// For the measured thread, just before its count begins.
    pub fn count_switches_from_now(&mut self) {
        for ring in &mut self.rings {
            ring.drain(u64::MAX, drop);
            ring.count_switches_from_now();
        }
    }

    /// Spans are believed only if the kernel's own count of the thread's switches agrees with them.
    #[inline(never)]
    fn check_switches(&mut self, now: u64) {
        self.next_check = now + CHECK_INTERVAL_NS;
        if (self.rings.first_mut()).is_some_and(SwitchRing::misses_switches) {
            self.session.apply(Input::Contradicted);
        }
    }

    /// Gives estimates their cause, if it is one that the user can remove.
    pub fn explain(&self, counts: &mut [Reading]) {
        if self.is_limited {
            let estimates = counts.iter_mut().filter(|count| count.quality.estimate);
            estimates.for_each(|count| count.add_gap(Gap::ResourceLimit));
        }
    }

    /// Ends an interval of code that goes on running. `ongoing` is as in [`Input::Cut`].
    /// Returns when the last span was cut.
    pub fn end_for_others(&mut self, ongoing: bool) -> u64 {
        if self.uses_share() {
            return self.end_share_for_others().0;
        }
        let mut time = self.session.brief_mark().after;
        for ring in 0..self.sources() {
            // The clock comes first. An empty ring vouches only for the time before it was read, and
            // this thread can lose its CPU afterwards, while the measured code goes on switching.
            let before = clock::perf();
            time = self.drain(ring, u64::MAX).max(before);
            self.session.apply_span(Input::Cut {
                ring,
                time,
                ongoing,
            });
        }
        self.session.apply(Input::Interval(End::Continue, None));
        time
    }

    /// Hands the client a ring's records up to `limit`. Returns the last one's time, or 0.
    #[inline(always)]
    fn drain(&mut self, ring: usize, limit: u64) -> u64 {
        let (session, mut latest) = (&mut self.session, 0);
        let Some(own) = self.rings.get_mut(ring) else {
            return 0;
        };
        let is_unknown = own.cpu.is_some() && session.client.is_unknown(ring);
        let running = is_unknown.then(|| own.running_on());
        let lost = own.drain(limit, |switch| {
            latest = switch.time;
            session.apply_span(Input::Switch { ring, switch });
        });
        if lost {
            let time = clock::perf().min(limit);
            session.apply(Input::Lost { ring, time });
        } else if let Some(cpu) = running {
            session.apply(Input::Running { ring, cpu });
        }
        latest
    }

    /// Has the intervals that have ended counted.
    fn flush(&mut self) {
        if self.session.client.queue.has_intervals() {
            let _ = self.session.resolve(true, false);
        }
    }
}

impl RegionCounter for Mutex<ThreadTracker> {
    #[inline]
    fn boundary(&self, counted: bool, overhead: Overhead) -> Boundary {
        let tracker = &mut *lock(self);
        if overhead == Overhead::Before {
            tracker.drain(0, u64::MAX);
        }
        let (mark, switched) = tracker.end(if counted { End::Finish } else { End::Discard });
        let client = &tracker.session.client;
        let due = client.queue.is_due(client.finished.len());
        // The next interval begins at the same mark, unless much of our work comes after that.
        // If the mark has been sent to make room, the rest of its interval cannot wait.
        let mut again = (due && client.queue.is_full()) || tracker.session.received > mark.before;
        if again {
            tracker.flush();
        }
        again |= switched && overhead == Overhead::Before;
        again |= tracker.share().is_some_and(|share| !share.advance());
        let (ended, mut began) = (signed(mark.before), signed(mark.after));
        if again {
            tracker.begin();
            began = signed(clock::perf());
        }
        Boundary { ended, began, due }
    }

    fn fetch(&self, counts: &mut Vec<Reading>) {
        if let Some(mut tracker) = lock_soon(self) {
            tracker.flush();
            let first = counts.len();
            counts.append(&mut tracker.session.client.finished);
            tracker.explain(&mut counts[first..]);
        }
    }

    fn resume(&self) {
        let mut tracker = lock(self);
        if tracker.reconnect().is_ok() {
            tracker.reset();
        }
        tracker.begin();
    }
}

impl Collect for Mutex<ThreadTracker> {
    fn collect(&self) -> Option<Duration> {
        // If the set is being read, that does the same work.
        let mut tracker = self.try_lock().ok().filter(|tracker| tracker.running)?;
        tracker.flush();
        if tracker.session.connection.is_some() {
            tracker.end_within_budget();
            tracker.flush();
        }
        tracker.reconnect().ok()?;
        Some(Duration::from_millis(tracker.session.detail_ms.into()) / 2)
    }
}
