//! Counts a thread by its share of its CPU, where switch records are forbidden or cost too much.

use vpapi_counters::clock;
use vpapi_protocol::Mark;

use super::ThreadTracker;
use crate::broker::client::{End, Input};
use crate::broker::switches::{cpu_share::CpuShare, ring::SwitchRing};
use crate::sys::thread;

/// With switches closer together than this on average, their records cost too much, and the
/// thread's share of its CPU takes their place. They come back at four times the interval.
const MIN_SWITCH_INTERVAL_NS: u64 = 100_000;

impl ThreadTracker {
    #[inline]
    pub fn uses_share(&self) -> bool {
        self.rings.is_empty() && self.share.is_some()
    }

    /// For after the rings have changed. It may allocate, and the agent hears of it with the next request.
    pub fn choose_detail(&mut self) {
        self.session.totals_only = self.rings.is_empty();
        self.share().into_iter().for_each(CpuShare::prepare);
    }

    #[inline]
    pub(super) fn share(&mut self) -> Option<&mut CpuShare> {
        self.share.as_mut().filter(|_| self.rings.is_empty())
    }

    /// Ends the measured thread's interval at its `mark`.
    #[inline(never)]
    pub(super) fn end_by_share(&mut self, mark: Mark, end: End) {
        let cpu = mark.cpu.unwrap_or_else(thread::cpu);
        let counts_kernel = self.options.domain.kernel;
        let share = self.share().filter(|_| end != End::Discard);
        let mut shared = share.and_then(|share| share.end(mark.before, cpu));
        if let Some(shared) = &mut shared {
            // The kernel also counts while the CPU is idle.
            shared.others.take_if(|_| counts_kernel);
            self.session.apply(Input::AssumeCpu(cpu));
        }
        self.session.apply_span(Input::CutAtMark);
        self.session.apply(Input::Interval(end, shared));
    }

    /// Ends an interval from another thread. Gives its end, and the mean time between switches.
    pub(super) fn end_share_for_others(&mut self) -> (u64, u64) {
        let (session, mut time) = (&mut self.session, clock::perf());
        let cut = |cpu| {
            time = session.brief_mark().after;
            let (ring, ongoing) = (0, false);
            session.apply(Input::AssumeCpu(cpu));
            session.apply_span(Input::Cut {
                ring,
                time,
                ongoing,
            });
        };
        let ended = (self.share.as_mut()).and_then(|share| share.end_for_others(cut));
        if ended.is_none() {
            self.session.apply(Input::Lost { ring: 0, time });
        }
        let (shared, interval_ns) = ended.unzip();
        self.session.apply(Input::Interval(End::Continue, shared));
        (time, interval_ns.unwrap_or(u64::MAX))
    }

    /// Ends an interval, and goes from switch records to the thread's share or back if their cost
    /// calls for that.
    pub(super) fn end_within_budget(&mut self) {
        if self.uses_share() {
            if self.end_share_for_others().1 >= 4 * MIN_SWITCH_INTERVAL_NS {
                self.flush();
                self.reopen_ring();
            }
            return;
        }
        let may_stop = !(self.counts_regions || self.options.domain.kernel);
        let is_costly = |ring: &SwitchRing| ring.interval_ns < MIN_SWITCH_INTERVAL_NS;
        let share = (self.share.as_mut()).filter(|_| may_stop && self.rings.iter().any(is_costly));
        // The share's first interval begins a little before the records end.
        let has_begun =
            share.is_some_and(|own| own.end_for_others(drop).is_some() && own.has_accounts());
        let time = self.end_for_others(!has_begun);
        if has_begun {
            // Even a disabled event adds to each switch.
            (self.rings, self.is_over_budget) = (Vec::new(), true);
            self.restart(time);
            self.choose_detail();
            self.session.learn_max_rates();
        }
    }

    /// Goes back to switch records, if they can be had.
    fn reopen_ring(&mut self) {
        let ring = SwitchRing::of_thread(self.owner_id);
        match ring.and_then(|mut ring| ring.set_enabled(true).map(|()| ring)) {
            Ok(ring) => {
                // The share's last interval ends a little after the records begin.
                let (time, _) = self.end_share_for_others();
                (self.rings, self.is_over_budget) = (vec![ring], false);
                self.subscribe();
                self.choose_detail();
                self.restart(time);
            }
            // The thread has ended, and the collector must not keep its process alive.
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => self.subscription = None,
            Err(_) => {}
        }
    }
}
