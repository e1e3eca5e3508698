//! A meter whose counters are on the host.

use std::sync::{Arc, Mutex, Weak};

use vpapi_protocol::{Check, MAX_FRAME, Selection};

use super::client::{End, Input};
use super::connection::{Connection, Port, located};
use super::queries::ask;
use super::session::Session;
use super::switches::ring::SwitchRing;
use super::thread_tracker::ThreadTracker;
use crate::collector;
use crate::meter::{Meter, Part, RegionCounter, Then};
use crate::sys::{lock::lock, thread};
use crate::throttle::Throttle;
use crate::{Error, ErrorKind, Options, Reading, Result, Source, Target};

struct BrokerMeter {
    /// Shared with the collector, and with whoever counts regions.
    tracker: Arc<Mutex<ThreadTracker>>,
    throttle: Throttle,
}

/// Each event as a sum of (weight, index of a counter).
pub(super) type Formulas = Vec<Vec<(i64, usize)>>;

/// A session for `names` and its counters' names, if the agent can count them together.
pub(super) fn plan(names: &[&str], options: &Options) -> Result<(Session, Vec<String>, Formulas)> {
    let request = Check(Selection {
        events: names.iter().map(|&name| name.to_owned()).collect(),
        user: options.domain.user,
        kernel: options.domain.kernel,
        multiplex: options.multiplex,
    });
    let (layout, port) = match ask(&request) {
        // The policy may allow more to a process that can bind a privileged port.
        Err(refusal) if refusal.kind() == ErrorKind::Forbidden => {
            let mut connection = Connection::dial_from(Port::Privileged, true).or(Err(refusal))?;
            let layout = connection.call_as(&request, &mut vec![0; MAX_FRAME], true);
            (layout.map_err(located)?, Port::Privileged)
        }
        layout => (layout?, Port::Any),
    };
    let widen =
        |terms: &Vec<(i64, u16)>| terms.iter().map(|term| (term.0, term.1.into())).collect();
    let formulas: Formulas = layout.formulas.iter().map(widen).collect();
    let counters = layout.counters.len();
    let is_sound =
        |terms: &Vec<(_, _)>| !terms.is_empty() && terms.iter().all(|term| term.1 < counters);
    if formulas.len() != names.len() || !formulas.iter().all(is_sound) {
        let cause = "the broker's formulas do not match the events";
        return Err(Error::new(ErrorKind::Broker, cause));
    }
    let session = Session::new(request.0, &layout, port);
    Ok((session, layout.counters, formulas))
}

/// A meter for `names`, if the agent can count them together.
pub(crate) fn part(names: &[&str], options: &Options) -> Result<Part> {
    let (session, counters, formulas) = plan(names, options)?;
    let mut tracker = ThreadTracker {
        session,
        options: *options,
        counters: counters.len(),
        rings: Vec::new(),
        share: None,
        is_over_budget: false,
        counts_regions: false,
        whole_cpus: Vec::new(),
        owner: 0,
        owner_id: 0,
        shared: Weak::new(),
        subscription: None,
        running: false,
        is_limited: false,
        next_check: 0,
    };
    if !tracker.counts_own_thread() {
        // Started first, the collector is not among the children that are counted.
        collector::start();
        tracker.open_rings()?;
    }
    let tracker = Arc::new_cyclic(|shared| {
        tracker.shared = shared.clone();
        Mutex::new(tracker)
    });
    let meter = Box::new(BrokerMeter {
        tracker,
        throttle: Throttle::default(),
    });
    Ok(Part {
        meter,
        counters,
        formulas,
    })
}

impl Meter for BrokerMeter {
    fn source(&self) -> Source {
        Source::Broker
    }

    fn start(&mut self) -> Result<()> {
        let mut tracker = lock(&self.tracker);
        let is_new_thread =
            tracker.options.target == Target::Caller && tracker.owner != thread::serial();
        if is_new_thread || tracker.is_over_budget {
            tracker.subscription = None;
            tracker.open_rings()?;
        }
        if tracker.subscription.is_none() && tracker.sources() > 0 {
            tracker.subscribe();
        }
        let has_no_rings = tracker.rings.is_empty();
        tracker.choose_detail();
        tracker.session.open(true).map_err(located)?;
        if has_no_rings {
            tracker.session.learn_max_rates();
        } else if cfg!(target_arch = "aarch64") && tracker.is_measured() {
            // Unlike a message, this always traps, so the agent can tell which exit it was.
            tracker.session.marker.avoid_messages();
        }
        let enabled = (tracker.rings.iter_mut()).try_for_each(|ring| ring.set_enabled(true));
        enabled.map_err(|error| Error::system("watch context switches", error))?;
        tracker.reset();
        tracker.running = true;
        // The mark that begins a thread's own count is made once, and may be interrupted.
        let is_needed = !tracker.is_measured() || tracker.session.marker.has_addresses();
        let now = is_needed.then(|| tracker.session.brief_mark().after);
        tracker.restart(now.unwrap_or(0));
        if tracker.is_measured() {
            tracker.count_switches_from_now();
        }
        tracker.begin();
        Ok(())
    }

    fn read(&mut self, then: Then, counts: &mut [Reading]) -> Result<()> {
        let (tracker, stop) = (&mut *lock(&self.tracker), then == Then::Stop);
        let mut outcome = Ok(());
        if tracker.is_measured() {
            tracker.end(End::Continue);
            (tracker.rings.iter_mut()).for_each(|ring| ring.force_exits(false));
        } else if tracker.sources() == 0 && !tracker.is_over_budget {
            let cause = "kernel.perf_event_paranoid lets only the thread that started these events read them";
            outcome = Err(Error::new(ErrorKind::Forbidden, cause));
        } else {
            tracker.end_for_others(false);
        }
        if outcome.is_ok() && (self.throttle.watch(|| tracker.session.resolve(true, stop))).is_err()
        {
            outcome = tracker.reconnect();
        }
        let outcome = outcome.and_then(|()| tracker.session.client.report(counts));
        tracker.explain(counts);
        if then == Then::Reset {
            tracker.reset();
        }
        if stop {
            tracker.running = false;
            (tracker.rings.iter_mut()).for_each(|ring| drop(ring.set_enabled(false)));
        } else if tracker.session.connection.is_some() {
            tracker.begin();
        } else {
            tracker.session.apply(Input::Disconnected);
        }
        outcome
    }

    fn max_rate(&self, counter: usize) -> Option<u64> {
        *lock(&self.tracker)
            .session
            .client
            .max_rates()
            .get(counter)?
    }

    fn follows_switches(&self) -> bool {
        !lock(&self.tracker).rings.is_empty()
    }

    fn is_throttled(&mut self) -> bool {
        self.throttle.is_active()
    }

    fn region_counter(&self) -> Option<Arc<dyn RegionCounter>> {
        let mut tracker = Some(lock(&self.tracker)).filter(|tracker| tracker.is_measured())?;
        tracker.session.marker.avoid_messages()?;
        tracker.counts_regions = true;
        Some(self.tracker.clone())
    }

    fn abandon(self: Box<Self>) {
        // The collector may have held the lock at the fork. Then the state is left as it is.
        let Ok(mut tracker) = self.tracker.try_lock() else {
            return std::mem::forget(Arc::clone(&self.tracker));
        };
        tracker.rings.drain(..).for_each(SwitchRing::abandon);
        tracker.session.marker.abandon();
    }
}
