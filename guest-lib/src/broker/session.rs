//! Carries one client's requests to the agent, and makes the marks that they need.

use std::borrow::Cow;

use rustix::thread::{Timespec, nanosleep};
use vpapi_counters::{affinity, clock};
use vpapi_protocol::limits::{MAX_CPUS, MAX_SPANS};
use vpapi_protocol::{
    CpuSet, Describe, GetMaxRates, LapsResolved, Layout, MAX_FRAME, Mark, Open, OpenedHead,
    ResolveLaps, Selection, Tally,
};

use super::client::{Client, End, Input, Request, Role};
use super::connection::{Connection, Port, disconnected};
use super::marker::{Marker, Method, TAGS_PER_ROLE};
use super::trace::Trace;
use crate::sys::mark;
use crate::{Config, Error, ErrorKind, Result};

/// A round trip in which neither side had to wait for a CPU takes less than this.
const QUICK_NS: u64 = 200_000;
const ALIGN_TRIES: usize = 16;
/// A mark that nothing interrupts takes less than this.
const BRIEF_NS: u64 = 20_000;
const SHORT_SLEEP: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000,
};

pub(super) struct Session {
    pub client: Client,
    pub marker: Marker,
    /// `None` after a failure, which ends the agent's counting too.
    pub connection: Option<Connection>,
    /// For how long the agent's timelines keep the present in full detail.
    pub detail_ms: u32,
    /// When the latest reply came.
    pub received: u64,
    /// The spans of later requests will not end at switches.
    pub totals_only: bool,
    /// What this connection has told the agent.
    described: Describe,
    was_quick: bool,
    /// The guest's CPUs whose vCPU the agent knows.
    known_cpus: CpuSet,
    open: Open,
    fingerprint: u64,
    port: Port,
    buffer: Vec<u8>,
    trace: Option<Box<Trace>>,
}

impl Session {
    pub fn new(selection: Selection, layout: &Layout, port: Port) -> Self {
        let mut marker = Marker::default();
        if Config::get().is_ok_and(|config| !config.marks) {
            marker.method = Method::Message;
        }
        let mark_table = mark::table();
        Self {
            client: Client::default(),
            marker,
            connection: None,
            detail_ms: u32::MAX,
            received: 0,
            totals_only: false,
            described: Describe::default(),
            was_quick: false,
            known_cpus: CpuSet::default(),
            trace: None,
            open: Open {
                selection,
                mark_table,
            },
            fingerprint: layout.fingerprint(),
            port,
            buffer: vec![0; MAX_FRAME],
        }
    }

    /// A session that counts nothing. Its marks align the clocks, and show which vCPU is which.
    pub fn without_counters() -> Self {
        Self::new(Selection::default(), &Layout::default(), Port::Any)
    }

    /// The only way into the client.
    #[inline(always)]
    pub fn apply(&mut self, input: Input) {
        self.client.apply(&input);
        if self.trace.is_some() {
            self.trace
                .take_if(move |trace| trace.append(&input).is_none());
        }
    }

    /// Applies an input that may end a span, and has the interval so far counted if no more fit.
    #[inline(always)]
    pub fn apply_span(&mut self, input: Input) {
        if self.client.queue.spans().len() == MAX_SPANS {
            self.make_room();
        }
        self.apply(input);
    }

    #[cold]
    fn make_room(&mut self) {
        self.mark(Role::Align);
        self.apply(Input::Interval(End::Continue, None));
        let _ = self.resolve(false, false);
    }

    /// Makes a request that is not about counts. A refusal keeps its words, so this allocates.
    pub fn call<R: vpapi_protocol::Request>(&mut self, request: &R) -> Result<R::Reply> {
        let connection = self.connection.as_mut().ok_or_else(disconnected)?;
        connection.call_as(request, &mut self.buffer, true)
    }

    /// Has the agent start the counters. `explained` lets a failure allocate its cause.
    pub fn open(&mut self, explained: bool) -> Result<()> {
        let was_connected = self.connection.is_some();
        if explained && !was_connected && !self.open.selection.events.is_empty() {
            self.trace = Trace::create();
        }
        match self.try_open(explained) {
            Err(error) if was_connected && error.kind() == ErrorKind::Broker => {
                self.try_open(explained)
            }
            outcome => outcome,
        }
        .inspect_err(|_| self.connection = None)
    }

    fn try_open(&mut self, explained: bool) -> Result<()> {
        self.apply(Input::Disconnected);
        self.marker.missed_interrupt = false;
        if self.connection.is_none() {
            self.described = Describe::default();
        }
        let dial = || Connection::dial_from(self.port, explained);
        let mut connection = self.connection.take().map_or_else(dial, Ok)?;
        let head: OpenedHead = connection.call_as(&self.open, &mut self.buffer, explained)?;
        if head.fingerprint != self.fingerprint {
            let cause = "the host now counts these events differently: add them anew";
            return Err(Error::new(ErrorKind::Unavailable, cause));
        }
        (self.connection, self.received) = (Some(connection), clock::perf());
        (self.marker.slot, self.known_cpus) = (head.lane, head.known_cpus);
        if matches!(self.marker.method, Method::Untested) {
            let exits = head.marks_exit || {
                self.mark(Role::Align);
                self.send_marks()? > 0
            };
            self.marker.method = if exits {
                Method::Instruction
            } else {
                Method::Message
            };
        }
        self.describe()?;
        self.align()
    }

    /// Tells the agent what kind of requests follow, if that has changed. An older agent samples
    /// every exit anyway.
    #[inline]
    pub fn describe(&mut self) -> Result<()> {
        let now = Describe {
            totals_only: self.totals_only,
            marks_interrupt: self.marker.edges_trap(),
        };
        if std::mem::replace(&mut self.described, now) == now {
            return Ok(());
        }
        let connection = self.connection.as_mut().ok_or_else(disconnected)?;
        match connection.call(&now, &mut self.buffer) {
            Err(error) if error.kind() != ErrorKind::Unavailable => Err(error),
            _ => Ok(()),
        }
    }

    /// Asks how fast the counters can count, unless that is known. It allocates.
    pub fn learn_max_rates(&mut self) {
        if self.client.max_rates().is_empty()
            && let Ok(rates) = self.call(&GetMaxRates(self.open.selection.clone()))
        {
            self.apply(Input::MaxRates(rates.0.into()));
        }
    }

    /// Causes an exit, and queues its description.
    #[inline(always)]
    pub fn mark(&mut self, role: Role) -> Mark {
        let mark = self.marker.mark(role, self.connection.as_mut());
        self.apply(Input::Mark(mark, role));
        mark
    }

    /// Queues a mark that aligns the clocks. It does so no better than it was brief, so one that
    /// was interrupted is made again, while the request has a tag to spare.
    pub fn brief_mark(&mut self) -> Mark {
        loop {
            let mark = self.mark(Role::Align);
            let aligning = (self.client.queue.marks()).filter(|mark| mark.tag >= TAGS_PER_ROLE);
            let is_last = aligning.count() + 1 >= TAGS_PER_ROLE.into();
            if is_last || mark.nudged || mark.after.saturating_sub(mark.before) < BRIEF_NS {
                return mark;
            }
        }
    }

    /// Queues a mark on `cpu` if the agent does not know its vCPU. The thread moves there for a
    /// moment. If it may not, the agent reports the CPU's spans as a gap.
    pub fn introduce(&mut self, cpu: u32) -> Result<()> {
        if self.known_cpus.contains(cpu) || cpu >= MAX_CPUS {
            return Ok(());
        }
        if self.client.queue.is_short() && self.client.queue.marks().len() >= TAGS_PER_ROLE.into() {
            self.send_marks()?;
        }
        self.known_cpus.insert(cpu);
        let mark = affinity::visit(cpu, || {
            let mut mark = self.marker.mark(Role::Align, self.connection.as_mut());
            if mark.nudged {
                // The timer that ends a sleep exits even where the message did not.
                let _ = nanosleep(&SHORT_SLEEP);
                mark.after = clock::perf();
            }
            mark
        });
        mark.inspect(|&mark| self.apply(Input::Mark(mark, Role::Align)));
        Ok(())
    }

    /// Sends the client's queue, and hands it the answer or the failure. `complete` says that no
    /// later span begins before the last mark, and `release` that the counting ends here.
    pub fn resolve(&mut self, complete: bool, release: bool) -> Result<()> {
        self.try_resolve(complete, release).inspect_err(|_| {
            self.connection = None;
            self.apply(Input::Disconnected);
        })
    }

    /// Sends a new mark, by which the broker aligns the clocks, and tells it which vCPU each of
    /// `cpus` is. It is for callers that find their spans or samples by themselves.
    pub fn synchronise(
        &mut self,
        cpus: impl IntoIterator<Item = u32>,
        complete: bool,
    ) -> Result<()> {
        self.brief_mark();
        cpus.into_iter().try_for_each(|cpu| self.introduce(cpu))?;
        self.resolve(complete, false)
    }

    fn try_resolve(&mut self, complete: bool, release: bool) -> Result<()> {
        self.describe()?;
        // A mark without an address need not exit, so it may not show its CPU.
        for mark in self.client.queue.marks().filter(|mark| !mark.nudged) {
            mark.cpu.inspect(|&cpu| self.known_cpus.insert(cpu));
        }
        for index in 0..self.client.queue.spans().len() {
            self.introduce(self.client.queue.spans()[index].cpu)?;
        }
        if self.client.queue.spans().len() > 1 || !self.was_quick {
            self.align()?;
        }
        let spans = Input::Sent(Cow::Borrowed(self.client.queue.spans()));
        self.trace.take_if(|trace| trace.append(&spans).is_none());
        let connection = self.connection.as_mut().ok_or_else(disconnected)?;
        match self.client.queue.request() {
            Request::One(request) => {
                (request.complete, request.release) = (complete, release);
                let sent = clock::perf();
                (request.received, request.sent) = (self.received, sent);
                let reply = connection.call(request, &mut self.buffer)?;
                self.note_reply(sent);
                self.detail_ms = reply.detail_ms;
                self.answer(&[reply.trouble], &reply.tallies);
                Ok(())
            }
            Request::Many(request) => {
                request.complete = complete;
                (request.received, request.sent) = (self.received, clock::perf());
                let reply = connection.call(request, &mut self.buffer)?;
                self.received = clock::perf();
                self.answer(&reply.troubles, &reply.tallies);
                self.align()
            }
        }
    }

    /// Sends laps that are not the client's. Their CPUs must have been introduced.
    pub fn resolve_laps(&mut self, request: &mut ResolveLaps) -> Result<LapsResolved> {
        (request.received, request.sent) = (self.received, clock::perf());
        let reply = self.call(request)?;
        self.received = clock::perf();
        Ok(reply)
    }

    fn answer(&mut self, troubles: &[u32], tallies: &[Tally]) {
        if troubles.iter().any(|&bits| bits != 0) {
            self.known_cpus = CpuSet::default();
        }
        self.apply(Input::Answered(troubles.into(), tallies.into()));
    }

    /// Where marks have no addresses, only round trips align the clocks, and each no better than
    /// it was quick.
    fn align(&mut self) -> Result<()> {
        for _ in 0..ALIGN_TRIES {
            if self.marker.has_addresses() || self.send_marks().map(|_| self.was_quick)? {
                break;
            }
        }
        Ok(())
    }

    /// Makes a round trip without spans, and returns how many marks the agent found by address.
    fn send_marks(&mut self) -> Result<u8> {
        let connection = self.connection.as_mut().ok_or_else(disconnected)?;
        let (request, sent) = (self.client.queue.marks_request(), clock::perf());
        (request.received, request.sent) = (self.received, sent);
        let reply = connection.call(request, &mut self.buffer)?;
        self.note_reply(sent);
        self.apply(Input::MarksAnswered);
        Ok(reply.marks_found)
    }

    fn note_reply(&mut self, sent: u64) {
        self.received = clock::perf();
        self.was_quick = self.received - sent < QUICK_NS;
    }
}
