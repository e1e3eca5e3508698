//! A meter whose counters are on the host.
//!
//! A thread's own read is: a mark, a round trip, another mark. What lies between the two marks
//! is the library's and is not counted, so waiting for the reply costs no exactness.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use vpapi_counters::clock;
use vpapi_protocol::{Edge, Mark, Span};

use super::account::{Account, Shared};
use super::blind::Blind;
use super::collector::{self, Collect};
use super::link::located;
use super::session::{Purpose, Session};
use super::spans::Tracker;
use super::watch::Watch;
use crate::meter::{Meter, Then};
use crate::sys::thread;
use crate::{Error, ErrorKind, Gap, Options, Reading, Result, Source, Target};

pub(super) struct BrokerMeter {
    /// Shared with the collector alone.
    state: Arc<Mutex<State>>,
    subscription: Option<collector::Subscription>,
}

struct State {
    books: Books,
    options: Options,
    /// Empty where the guest forbids perf.
    watches: Vec<Watch>,
    /// The thread that opened the watches.
    owner: u64,
    /// Without watches: the owner's state at its latest mark.
    blind: Option<(Blind, Mark)>,
    running: bool,
}

/// Where spans go in and counts add up.
struct Books {
    session: Session,
    account: Account,
    /// The first failure since the session was opened.
    failure: Option<Error>,
    detail_ms: u32,
}

impl Books {
    fn push(&mut self, span: Option<Span>) {
        if span.is_some_and(|span| self.session.push(span)) {
            self.settle(false, false, None);
        }
    }

    fn settle(&mut self, complete: bool, release: bool, shared: Option<Shared>) {
        match self.session.resolve(complete, release) {
            Ok(resolved) => {
                self.account.add(&resolved, shared);
                self.detail_ms = resolved.detail_ms;
            }
            Err(error) => {
                self.account.lose(Gap::BrokerLost);
                self.failure.get_or_insert(error);
            }
        }
    }

    /// Turns a watch's records up to `limit` into spans, and returns the time of the last.
    fn take(&mut self, watch: &mut Watch, limit: u64) -> u64 {
        let mut latest = 0;
        let running_on = watch
            .tracker
            .is_unknown()
            .then(|| watch.running_on())
            .flatten();
        let lost = watch.drain(|tracker, switch| {
            if switch.time <= limit {
                latest = switch.time;
                self.push(tracker.switch(switch));
            }
        });
        if lost {
            self.account.lose(Gap::LostRecords);
            watch.tracker = Tracker::since(clock::raw().min(limit));
        } else if watch.is_bound() {
            watch.tracker.learn(running_on);
        }
        latest
    }
}

impl State {
    fn follows_own_thread(&self) -> bool {
        self.options.target == Target::Caller && !self.options.inherit
    }

    fn is_own_read(&self) -> bool {
        self.follows_own_thread() && self.owner == thread::serial()
    }

    fn watch(&mut self) -> Result<()> {
        self.watches = match Watch::open(&self.options) {
            Err(_) if self.follows_own_thread() => Vec::new(),
            watches => watches?,
        };
        self.owner = thread::serial();
        Ok(())
    }

    /// Counts from now on. For the measured thread itself, the mark is the last thing done.
    #[inline(always)]
    fn resume(&mut self) {
        if self.is_own_read() {
            let blind = self.watches.is_empty().then(Blind::now);
            let mark = self.books.session.mark(Purpose::Edge);
            match self.watches.first_mut() {
                Some(watch) => {
                    watch.tracker = Tracker::from_mark(mark, mark.cpu.unwrap_or_default())
                }
                None => self.blind = blind.zip(Some(mark)),
            }
        }
    }

    /// Forgets all that the watches have seen.
    fn watch_from_now(&mut self) {
        let now = self.books.session.mark(Purpose::Aside).after;
        for watch in &mut self.watches {
            watch.drain(|_, _| {});
            watch.tracker = Tracker::since(now);
        }
    }

    /// Settles up to a mark that the measured thread makes now.
    #[inline(always)]
    fn settle_own(&mut self, release: bool) {
        let mark = self.books.session.mark(Purpose::Edge);
        let (books, to, mut shared) = (&mut self.books, Edge::Mark(mark.tag), None);
        if let Some(watch) = self.watches.first_mut() {
            // A switch during the mark is taken as it is, and then the mark is no edge.
            let latest = books.take(watch, mark.after);
            let to = if latest >= mark.before {
                Edge::Time(mark.after)
            } else {
                to
            };
            watch
                .tracker
                .learn(Some(mark.cpu.unwrap_or_else(thread::cpu)));
            books.push(watch.tracker.cut(to, to));
        } else if let Some((blind, first)) = self.blind {
            shared = blind.shared_since(books.session.vcpus());
            let from = if first.cpu == mark.cpu {
                Edge::Mark(first.tag)
            } else {
                Edge::Time(first.after)
            };
            books.push(Some(Span {
                cpu: mark.cpu.unwrap_or_else(thread::cpu),
                from,
                to,
            }));
        }
        books.settle(true, release, shared);
    }

    /// Settles for code that goes on running meanwhile. Unless `to_now`, its open spans are
    /// settled only up to their latest exits, which adds nothing to the bounds.
    fn settle_others(&mut self, to_now: bool, release: bool) {
        self.books.session.mark(Purpose::Aside);
        for watch in &mut self.watches {
            let now = clock::raw().max(self.books.take(watch, u64::MAX));
            if watch.tracker.is_unknown() && to_now {
                self.books.account.lose(Gap::LostRecords);
            }
            let (to, next) = if to_now {
                (Edge::Time(now), Edge::Time(now))
            } else {
                (Edge::Ongoing(now), Edge::Carried)
            };
            self.books.push(watch.tracker.cut(to, next));
        }
        self.books.settle(true, release, None);
    }

    /// After a failure, opens the session again. The stretch in between stays a gap.
    fn recover(&mut self) -> Result<()> {
        if self.books.failure.is_some() {
            self.books.session.open(false)?;
            self.books.failure = None;
            self.watch_from_now();
        }
        Ok(())
    }
}

impl Collect for Mutex<State> {
    fn collect(&self) -> Option<u32> {
        // If the meter's own thread is reading, that does the same work.
        let mut state = self.try_lock().ok().filter(|state| state.running)?;
        if state.books.failure.is_none() {
            state.settle_others(false, false);
        }
        state.recover().ok()?;
        Some(state.books.detail_ms)
    }
}

impl BrokerMeter {
    pub fn new(session: Session, counters: usize, options: &Options) -> Result<Self> {
        let books = Books {
            session,
            account: Account::new(counters),
            failure: None,
            detail_ms: u32::MAX,
        };
        let mut state = State {
            books,
            options: *options,
            watches: Vec::new(),
            owner: 0,
            blind: None,
            running: false,
        };
        if !state.follows_own_thread() {
            // Started first, the collector is not among the children that are counted.
            collector::wake_up();
            state.watch()?;
        }
        Ok(Self {
            state: Arc::new(Mutex::new(state)),
            subscription: None,
        })
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Meter for BrokerMeter {
    fn source(&self) -> Source {
        Source::Broker
    }

    fn start(&mut self) -> Result<()> {
        let mut state = lock(&self.state);
        if state.options.target == Target::Caller && state.owner != thread::serial() {
            self.subscription = None;
            state.watch()?;
        }
        if self.subscription.is_none() && !state.watches.is_empty() {
            let rings = state.watches.iter().map(|watch| watch.ring.as_counter());
            self.subscription = collector::subscribe(self.state.clone(), rings);
        }
        state.books.session.open(true).map_err(located)?;
        state
            .watches
            .iter_mut()
            .try_for_each(|watch| watch.set_enabled(true))
            .map_err(|error| Error::system("watch context switches", error))?;
        state.books.account.clear();
        (state.books.failure, state.running) = (None, true);
        if !state.is_own_read() {
            state.watch_from_now();
        }
        state.resume();
        Ok(())
    }

    fn read(&mut self, then: Then, counts: &mut [Reading]) -> Result<()> {
        let mut state = lock(&self.state);
        let stop = then == Then::Stop;
        let mut outcome = Ok(());
        if state.is_own_read() {
            state.settle_own(stop);
        } else if state.watches.is_empty() {
            let cause = "kernel.perf_event_paranoid lets only the thread that started these events read them";
            outcome = Err(Error::new(ErrorKind::Forbidden, cause));
        } else {
            state.settle_others(true, stop);
        }
        let recovered = if state.watches.is_empty() && outcome.is_err() {
            Ok(())
        } else {
            state.recover()
        };
        outcome = outcome
            .and(recovered.clone())
            .and_then(|()| state.books.account.report(state.options.multiplex, counts));
        if then == Then::Reset {
            state.books.account.clear();
        }
        if stop {
            state.running = false;
            state
                .watches
                .iter_mut()
                .for_each(|watch| drop(watch.set_enabled(false)));
        } else if recovered.is_ok() {
            state.resume();
        } else {
            state.books.account.lose(Gap::BrokerLost);
        }
        outcome
    }

    fn abandon(self: Box<Self>) {
        // The collector may have held the lock at the fork. Then the state is left as it is.
        match self.state.try_lock() {
            Ok(mut state) => state.watches.drain(..).for_each(Watch::abandon),
            Err(_) => std::mem::forget(Arc::clone(&self.state)),
        }
    }
}
